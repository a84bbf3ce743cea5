"""The operation of a call as the user wrote it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from semigemm.errors import ShapeError
from semigemm.passes.gradient.splitting import in_stages
from semigemm.passes.outputs import with_narrow_outputs, with_own_outputs
from semigemm.problem.graph import Graph
from semigemm.problem.operands import Array
from semigemm.problem.problem import Problem
from semigemm.problem.walk import Walk
from semigemm.runtime.bound import Bound, Request
from semigemm.runtime.gradients import with_gradients
from semigemm.runtime.operations.operation import Form, Operation, Solver, remembered
from semigemm.runtime.stage import CONTRACTION
from semigemm.scalar import dtypes


class Whole(Operation):
    """The inputs are the call's arrays. For each output that is given, there is a new one with its values.

    A framework that lacks some dtypes names `narrower` ones for the outputs.
    """

    def __init__(self, bound: Bound, narrower: Mapping[str, str]) -> None:
        _require_shapes(bound)
        super().__init__(bound, tuple(bound.arrays.values()))
        self._narrower = narrower

    def fastest(self) -> Form:
        bound = self.bound
        if bound.wanted:
            return self._finished(self._with_gradients(frozenset(), chooses=True))
        if bound.given_outputs:
            return self.in_stages(frozenset())
        if bound.method is CONTRACTION:
            return self._finished(Form(bound.graph))
        return self._finished(Form(Graph((), bound.graph.outputs), Solver(bound.graph, bound.method)))

    @remembered
    def in_stages(self, wanted: frozenset[str]) -> Form:
        bound = self.bound
        if bound.wanted:
            return self._finished(self._with_gradients(wanted, chooses=False))
        if bound.method.for_gradients:
            return self._finished(self._rewritten(wanted))
        if bound.request.has_indices and bound.has_recurrence:
            return self._finished(self._beside_walk(wanted))
        return self._finished(Form(in_stages(bound.graph, wanted)))

    def _with_gradients(self, wanted: frozenset[str], chooses: bool) -> Form:
        """The graph of `Program.grad`."""
        own = [array for operand in self.bound.wanted for array in operand.arrays]
        graph = in_stages(self.bound.graph, wanted.union(array.name for array in own))
        return Form(with_gradients(graph, own, self.bound.site, chooses))

    def _rewritten(self, wanted: frozenset[str]) -> Form:
        """A matrix function as ordinary statements, which may read its solution."""
        bound = self.bound
        assert bound.method.for_gradients
        statements, solution = bound.method.for_gradients(*bound.problems)
        graph = in_stages(Graph(tuple(statements), statements[-1].outputs), wanted)
        if not solution:
            return Form(graph)
        (problem,) = self._asking(Request(arg=True)).problems
        solver = Graph((replace(problem, outputs=solution[:-1]),), solution)
        graph = replace(graph, outputs=(*graph.outputs, *bound.winners))
        return Form(graph, Solver(solver, bound.method, must_check=True))

    def _beside_walk(self, wanted: frozenset[str]) -> Form:
        """The values have gradients, and the paths are found apart."""
        bound = self.bound
        graph = in_stages(self._asking(Request()).graph, wanted)
        count = len(bound.results[0].arrays)
        outputs = *graph.outputs[:count], *bound.winners, *graph.outputs[count:]
        solver = Graph(bound.graph.statements, bound.winners).pruned()
        return Form(replace(graph, outputs=outputs), Solver(solver))

    def _asking(self, request: Request) -> Bound:
        bound = self.bound
        return Bound(bound.script, bound.options, bound.key, bound.site.backend_for, bound.method, request)

    def _finished(self, form: Form) -> Form:
        infinities = {
            at: _infinities_in(array, self.bound.problems)
            for at, array in enumerate(self.bound.graph.outputs)
            if dtypes.is_integer(array.dtype) and not array.name.startswith("#")  # as winners' names do
        }
        graph = with_narrow_outputs(form.graph, self._narrower, infinities)
        return form._replace(graph=with_own_outputs(graph, self.bound.arrays))


def _infinities_in(array: Array, problems: Sequence[Problem]) -> frozenset[float]:
    """Those that the limits of an output of integers stand for."""
    for problem in problems:
        for field, output in enumerate(problem.outputs):
            if output.name == array.name:
                return problem.algebra.stored_as(field, array.dtype).bounds.infinities
    return frozenset()


def _require_shapes(bound: Bound) -> None:
    """A framework must know every output's shape before anything runs."""
    script, reason = bound.script, "which a traced call must know beforehand"
    if bound.unsized is not None:
        statement = script.statements[bound.unsized]
        name = statement.target.value
        if unmeasured := bound.problems[-1].unmeasured:
            index = next(iter(unmeasured))
            message = f"only the data can tell how far index {index} reaches, {reason}"
            advice = f"write ({index} in 0:n) with a number n, and leave out the other terms with where(…)"
            raise ShapeError(script.pointing(message, [statement.indices[index]], advice))
        message = f"only the data can tell the shape of {name}, {reason}"
        advice = (
            "give the axis an index of its own: for H[p[i]] := w[i], "
            "write (+) H[k] := where(p[i] == k, w[i], 0) (k in 0:n); in PyTorch, pass H and write +="
        )
        raise ShapeError(script.pointing(message, [statement.target], advice))
    for walk in bound.graph.statements:
        if isinstance(walk, Walk) and walk.is_measured:
            advice = (
                "call it outside the traced function, or take the gradient, which marks the winning terms"
            )
            raise ShapeError(f"only the data can tell the lengths of {walk.title}, {reason}\n    {advice}")

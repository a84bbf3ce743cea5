"""The operation that does the work of many calls of another."""

from collections.abc import Collection
from functools import cached_property

from semigemm.passes import batch
from semigemm.problem.copies import elementwise
from semigemm.problem.graph import Graph
from semigemm.problem.operands import Array
from semigemm.problem.problem import Problem
from semigemm.runtime.operations.operation import Form, Operation, remembered
from semigemm.runtime.stage import CONTRACTION


@remembered
def batched(single: Operation, places: tuple[int, ...], length: int) -> "Batched":
    """The operation whose inputs at these places have a first axis of this length."""
    return Batched(single, places, length)


class Batched(Operation):
    """Every result has the batch axis. An array of the tape has it only if it depends on the batch."""

    def __init__(self, single: Operation, places: tuple[int, ...], length: int) -> None:
        inputs = (batch.stacked(a, length) if at in places else a for at, a in enumerate(single.inputs))
        super().__init__(single.bound, tuple(inputs), single.order)
        self.arguments, self.results = single.arguments, single.results
        self._single, self._places, self._length = single, places, length

    @cached_property
    def has_axis(self) -> list[bool]:
        """For each output, whether it has the batch axis."""
        pairs = zip(self.outputs, self._single.outputs, strict=True)
        return [len(own.shape) > len(single.shape) for own, single in pairs]

    def fastest(self) -> Form:
        return self._batched(self._single.form, self._places)

    @remembered
    def in_stages(self, wanted: frozenset[str]) -> Form:
        return self._batched(
            self._single.in_stages(wanted), [at for at in self._places if at < self.arguments]
        )

    def _batched(self, form: Form, places: Collection[int]) -> Form:
        names, (graph, solver, large) = {self.inputs[at].name for at in places}, form
        if solver:
            solved = {array.name for array in solver.graph.outputs}
            reads_batch = not names.isdisjoint(solver.graph.inputs)
            # A matrix function's winners are not among what its statement says that it makes.
            given = names | solved if reads_batch and solver.method is not CONTRACTION else names
            changed, found = batch.batched(solver.graph, given, self._length)
            solver, names = solver._replace(graph=changed), names | (found & solved)
        graph, names = batch.batched(graph, names, self._length)
        statements, outputs = list(graph.statements), list(graph.outputs)
        for at, array in enumerate(outputs[: self.results]):
            if array.name not in names:
                outputs[at] = batch.stacked(array, self._length)._replace(name=f"repeated {array.name}")
                statements.append(_repeating(array, outputs[at]))
        return Form(Graph(tuple(statements), tuple(outputs)), solver, large and large * self._length)


def _repeating(array: Array, repeated: Array) -> Problem:
    return elementwise(f"repeat {array.name}", repeated, lambda entry, *at: array.at(*at))

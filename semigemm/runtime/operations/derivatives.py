"""The operations that differentiate another: a forward pass with a tape, a backward pass, and tangents."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from semigemm.passes.gradient import chain
from semigemm.passes.outputs import with_own_outputs
from semigemm.problem.copies import elementwise
from semigemm.problem.graph import Graph
from semigemm.problem.operands import Array
from semigemm.runtime.gradients import Passes, thresholds_of
from semigemm.runtime.operations.operation import Form, Operation, remembered
from semigemm.scalar import dtypes
from semigemm.scalar.build import const


def can_vary(operation: Operation, place: int) -> bool:
    """Whether the input at this place can have a gradient."""
    return place < operation.arguments and dtypes.kind(operation.inputs[place].dtype) > 1


@remembered
def derivative(operation: Operation, wanted: tuple[int, ...], may_tape: bool) -> "Derivative":
    return Derivative(operation, wanted, may_tape)


class Derivative:
    """The derivative of an operation by its inputs at the `wanted` places.

    `forward` gives the operation's outputs, and maybe more. Those at the places `taped` are the tape. Only a
    first derivative has one: with none, a backward pass works out again what it needs of the forward pass.
    """

    def __init__(self, operation: Operation, wanted: tuple[int, ...], may_tape: bool) -> None:
        self.operation, self.wanted = operation, wanted
        self.names = frozenset(operation.inputs[at].name for at in wanted)
        self.staged = operation.in_stages(self.names)
        graph, self.passes = self.staged.graph, None
        reached = graph.reached_from(self.names)
        self.varying = tuple(  # the places of the outputs that have a derivative
            at for at, a in enumerate(graph.outputs) if a.name in reached and dtypes.kind(a.dtype) > 1
        )
        self.forward, self.taped = operation, tuple[int, ...]()
        if may_tape and not operation.order and operation.results == len(operation.outputs):
            self.passes = Passes(graph, [operation.inputs[at] for at in wanted], operation.bound.site)
            given = {array.name for array in operation.inputs}
            if kept := sorted(array for array in self.passes.kept if array.name not in given):
                self.forward = Forward(self, tuple(dict.fromkeys((*graph.outputs, *kept))))
                self.taped = tuple(map(self.forward.outputs.index, kept))

    @property
    def tape(self) -> tuple[Array, ...]:
        return tuple(self.forward.outputs[at] for at in self.taped)

    @remembered
    def backward(self, seeded: tuple[int, ...], needed: tuple[int, ...]) -> "Backward":
        """The pass from the outputs at the `seeded` places, to the wanted inputs that are `needed`."""
        return Backward(self, seeded, needed)

    @cached_property
    def tangent(self) -> "Tangent":
        return Tangent(self)


class Forward(Operation):
    """The operation, with more outputs for the tape."""

    def __init__(self, derivative: Derivative, outputs: tuple[Array, ...]) -> None:
        plain = derivative.operation
        super().__init__(plain.bound, plain.inputs)
        self._derivative, self.outputs, self.results = derivative, outputs, plain.results

    def fastest(self) -> Form:
        (graph, solver, _), passes = self._derivative.staged, self._derivative.passes
        assert passes
        return Form(Graph(graph.statements, self.outputs), solver, passes.thresholds.large)

    def in_stages(self, wanted: frozenset[str]) -> Form:
        return self._derivative.operation.in_stages(wanted)


class Backward(Operation):
    """Takes the operation's arguments, the seeds and the tape, and gives the gradients.

    A complex gradient is the seed times the conjugate of the derivative.
    """

    def __init__(self, derivative: Derivative, seeded: tuple[int, ...], needed: tuple[int, ...]) -> None:
        plain, passes = derivative.operation, derivative.passes
        outputs = [derivative.staged.graph.outputs[at] for at in seeded]
        self.seeds = tuple(map(passes.seed_for, outputs)) if passes else _like(outputs, "seed", plain.order)
        arguments = *plain.inputs[: plain.arguments], *self.seeds
        super().__init__(plain.bound, (*arguments, *derivative.tape), plain.order + 1)
        self.arguments, self.outputs = len(arguments), tuple(plain.inputs[at] for at in needed)
        self._derivative, self._seeded, self._needed = derivative, seeded, needed

    def fastest(self) -> Form:
        derivative, passes = self._derivative, self._derivative.passes
        if passes is None:
            return self._after(derivative.staged, chooses=True)
        graph = passes.backward([derivative.staged.graph.outputs[at] for at in self._seeded], chooses=True)
        gradients = tuple(graph.outputs[derivative.wanted.index(at)] for at in self._needed)
        graph = with_own_outputs(Graph(graph.statements, gradients), _names(self.inputs))
        return Form(graph, large=passes.thresholds.large)

    @remembered
    def in_stages(self, wanted: frozenset[str]) -> Form:
        plain = self._derivative.operation
        own = wanted.intersection(_names(plain.inputs[: plain.arguments]))
        return self._after(plain.in_stages(own | self._derivative.names), chooses=False)

    def _after(self, forward: Form, chooses: bool) -> Form:
        """The forward pass, and then the backward pass."""
        graph, thresholds = forward.graph, thresholds_of(forward.graph, self.bound.site)
        seeds = {graph.outputs[at].name: seed for at, seed in zip(self._seeded, self.seeds, strict=True)}
        found = chain.backward(graph, self.outputs, seeds, thresholds, chooses)
        both = Graph((*graph.statements, *found.statements), found.outputs)
        return Form(with_own_outputs(both, _names(self.inputs[: self.arguments])), forward.solver)


class Tangent(Operation):
    """Takes the arguments, the wanted ones' tangents and the tape, and gives the outputs' tangents.

    A backward pass is linear in its seeds, and this is its `adjoint`'s gradient with respect to them. It has
    the tape only to hand it to that pass.
    """

    def __init__(self, derivative: Derivative) -> None:
        plain, self.adjoint = derivative.operation, derivative.backward(derivative.varying, derivative.wanted)
        self.derivative = derivative
        self.tangents = _like(self.adjoint.outputs, "tangent", plain.order)
        arguments = *plain.inputs[: plain.arguments], *self.tangents
        tape = _like(derivative.tape, "tape", plain.order)
        super().__init__(plain.bound, (*arguments, *tape), plain.order + 1)
        self.arguments, self.outputs = len(arguments), self.adjoint.seeds

    def fastest(self) -> Form:
        return self.in_stages(frozenset())

    @remembered
    def in_stages(self, wanted: frozenset[str]) -> Form:
        (graph, solver, _), seeds = self.adjoint.in_stages(wanted), self.adjoint.seeds
        tangents = dict(zip(_names(graph.outputs), self.tangents, strict=True))
        found = chain.backward(graph, seeds, tangents, thresholds_of(graph, self.bound.site), chooses=False)
        ones = (elementwise("stand in for a seed", seed, lambda *at: const(1)) for seed in seeds)
        whole = Graph((*ones, *graph.statements, *found.statements), found.outputs)
        return Form(with_own_outputs(whole, _names(self.inputs)), solver)


def _like(arrays: Sequence[Array], role: str, order: int) -> tuple[Array, ...]:
    """New arrays, with names that no operation of a lower order has."""
    return tuple(
        Array.contiguous(f"{role} {at} of order {order}", array.dtype, array.shape)
        for at, array in enumerate(arrays)
    )


def _names(arrays: Iterable[Array]) -> list[str]:
    return [array.name for array in arrays]

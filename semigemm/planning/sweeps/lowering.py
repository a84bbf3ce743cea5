"""Lowers an `Outline` to a `Sweep`: takes every size, stride and name out of the arithmetic."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce

from semigemm.planning.lowering import expanded_accumulator, flat
from semigemm.planning.sweeps.sweep import (
    Fold,
    Loop,
    Neighbour,
    Outline,
    Phase,
    Stencil,
    Store,
    Sweep,
    SweepSpec,
)
from semigemm.problem.operands import Array
from semigemm.scalar.build import apply, cast, const, rebuilt
from semigemm.scalar.expr import Expr, fold, loads_in, node, var
from semigemm.scalar.pairs import part_dtypes
from semigemm.semiring.accumulator import Accumulator

Rewrite = Callable[[Iterable[Expr]], tuple[Expr, ...]]


def lower_outline(outline: Outline, rewrite: Rewrite = tuple) -> Sweep:
    """`rewrite` is applied to the arithmetic first, that of the accumulators included."""
    lowering = _Lowering(outline, rewrite)
    batch, (steps,) = lowering.loops(outline.batch, "b"), lowering.loops([outline.steps], "step")
    phases = tuple(map(lowering.phase, outline.phases))
    stencil = outline.stencil and lowering.stencil(outline.stencil)
    kinds = [_part_dtype(array) for array in lowering.arrays.values()]
    count = len(kinds) - len(outline.locals)
    parameters = list(lowering.parameters)
    spec = SweepSpec(
        tuple(kinds[:count]),
        tuple(kinds[count:]),
        tuple(dtype for dtype, _, _ in parameters),
        batch,
        steps,
        phases,
        stencil,
    )
    values, names = tuple(value for _, _, value in parameters), tuple(name for _, name, _ in parameters)
    stored = dict.fromkeys(store.target.value for phase in outline.phases for store in phase.stores)
    buffers, writes = tuple(lowering.arrays)[:count], tuple(a for a in stored if a not in outline.locals)
    reaches = tuple(lowering.reaches.get(name, range(0)) for name in lowering.arrays)
    return Sweep(spec, buffers, writes, outline.locals, values, outline.title, names, reaches=reaches)


class _Lowering:
    """Numbers the buffers, the locals after them, and the parameters and results as they are met."""

    def __init__(self, outline: Outline, rewrite: Rewrite) -> None:
        results = {r.value for phase in outline.phases for each in phase.folds for r in each.results}
        targets = (store.target for phase in outline.phases for store in phase.stores)
        loads = loads_in([*(expr for phase in outline.phases for expr in phase.read), *targets])
        given = (
            load.value for load in loads if load.value not in results and load.value not in outline.locals
        )
        self.arrays = {array.name: array for array in (*given, *outline.locals)}
        self.parameters: dict[tuple[str, str, int | str], Expr] = {}  # by dtype, name and value
        self.reaches: dict[str, range] = {}  # by the arrays' names
        self._rewrite = rewrite
        self._indices: dict[str, Expr] = {}
        self._results: dict[Array, Expr] = {}

    def loops(self, loops: Sequence[Loop], prefix: str) -> tuple[Loop, ...]:
        lowered = []
        for at, loop in enumerate(loops):
            count, most = self._lowered([loop.count, loop.most])
            own = self._indices[loop.index.value] = var(
                prefix if prefix == "step" else f"{prefix}{at}", "int64"
            )
            lowered.append(Loop(own, count, most))
        return tuple(lowered)

    def phase(self, phase: Phase) -> Phase:
        cells, (guard,) = self.loops(phase.cells, "c"), self._lowered([phase.guard])
        folds, stores = tuple(map(self._fold, phase.folds)), list[Store]()
        for store in phase.stores:
            (condition,), targets = self._lowered([store.condition]), self._lowered([store.target])
            stores += (
                Store(*pair, condition) for pair in zip(targets, self._lowered([store.value]), strict=True)
            )
        return Phase(cells, guard, folds, tuple(stores))

    def stencil(self, stencil: Stencil) -> Stencil:
        phase, neighbours = self.phase(stencil.phase), list[Neighbour]()
        for value, result, up, left in stencil.neighbours:
            parts = zip(self._lowered([value]), self._lowered([result]), strict=True)
            neighbours += (Neighbour(*pair, up, left) for pair in parts)
        return Stencil(phase, tuple(neighbours))

    def _fold(self, given: Fold) -> Fold:
        loops, accumulator = self.loops(given.loops, "k"), given.accumulator
        lowered = partial(self._lowered, state=accumulator.dtypes if accumulator else ())
        if accumulator:
            parts = accumulator.init, accumulator.step, accumulator.merge, accumulator.finish
            init, step, merge, finish = map(self._rewrite, parts)
            accumulator = expanded_accumulator(Accumulator(init, step, merge, finish))
        guard, valid = lowered([given.guard, given.valid])
        results, outputs, otherwise, term = map(
            lowered, (given.results, given.outputs, given.otherwise, given.term)
        )
        return Fold(guard, results, outputs, otherwise, loops, term, valid, accumulator)

    def _lowered(self, roots: Iterable[Expr], state: Sequence[str] = ()) -> tuple[Expr, ...]:
        return fold(flat(self._rewrite(roots), state), self._visit)

    def _visit(self, expr: Expr, args: list[Expr]) -> Expr:
        if expr.op == "index":
            return self._indices[expr.value]
        if expr.op == "size":
            return self._parameter("int64", *expr.value)
        if expr.op == "scalar":
            return self._parameter(expr.dtype, expr.value, expr.value)
        if expr.op != "load":
            return rebuilt(expr, args)
        array = expr.value
        if array.name not in self.arrays:
            return self._results.setdefault(array, var(f"r{len(self._results)}", expr.dtype))
        self.reaches[array.name] = _reach(array, self.reaches.get(array.name, range(0)))
        addends = [const(array.offset, "int64")] if array.offset else []
        for axis, (subscript, stride) in enumerate(zip(args, array.strides, strict=True)):
            if stride == 1:
                addends.append(cast(subscript, "int64"))
            elif stride:
                own = self._parameter("int64", f"{array.name} stride {axis}", stride)
                addends.append(apply("mul", cast(subscript, "int64"), own))
        offset = reduce(partial(apply, "add"), addends or [const(0, "int64")])
        return node("load", (offset,), expr.dtype, list(self.arrays).index(array.name))

    def _parameter(self, dtype: str, name: str, value: int | str) -> Expr:
        new = node("parameter", (), dtype, len(self.parameters))
        return self.parameters.setdefault((dtype, name, value), new)


def _reach(array: Array, known: range) -> range:
    """The offsets from the lowest to the highest, of this view's elements and of those `known` already."""
    if 0 in array.shape:
        return known
    spans = [(length - 1) * stride for length, stride in zip(array.shape, array.strides, strict=True)]
    low, high = (array.offset + sum(end(span, 0) for span in spans) for end in (min, max))
    return range(min(low, known.start), max(high + 1, known.stop)) if known else range(low, high + 1)


def _part_dtype(array: Array) -> str:
    """An array of complex numbers or of int128 is read as one of its parts."""
    return part_dtypes(array.dtype)[0]

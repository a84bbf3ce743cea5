"""Bounds a sweep's indices and offsets at its sizes, to count in 32 bits and to load ahead of time safely.

An int64 expression that is proved to fit 32 bits gets the dtype `SHORT`:

    (step - 1) & last_slot, in int64        -->        the same in SHORT, and cast where int64 is needed
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from semigemm.planning.sweeps.sweep import Fold, Loop, Phase, Stencil, Store, Sweep, SweepSpec
from semigemm.scalar import dtypes
from semigemm.scalar.build import cast
from semigemm.scalar.expr import Expr, fold, node

SHORT = "int"
LONGEST_SHORT_LOOP = 2**30  # which leaves room for threads that count past its end

Interval = tuple[int, int]
_ANY: Interval = dtypes.limits("int64")
_BOUNDED = ("add", "sub", "mul", "neg", "min", "max", "and", "quot", "rem", "where")
_COMPARISONS = ("lt", "le", "eq", "ne")


class Shortened(NamedTuple):
    """A spec with `SHORT` positions, and what else the sizes prove of it.

    A load is *speculative* if it is made where the loop nest would not make it, though with each index
    below its loop's `most`.
    """

    spec: SweepSpec
    risky: frozenset[int]  # the buffers whose speculative loads must have their offsets clamped
    empty: frozenset[int]  # those that have no element to clamp them to
    changing: frozenset[int]  # those that are stored to, and so cannot be loaded ahead
    is_batch_short: bool  # whether the entries can be counted in 32 bits


class _Bounded(NamedTuple):
    expr: Expr  # in its own dtype, or in SHORT
    interval: Interval = _ANY


@lru_cache(maxsize=16)
def shortened(sweep: Sweep) -> Shortened:
    """Phases that can have no cell are left out."""
    spec, bounds = sweep.spec, Bounds(sweep)
    batch, (steps,) = bounds.loops(spec.batch), bounds.loops([spec.steps])
    phases = tuple(bounds.phase(phase) for phase in spec.phases if sweep.most(phase.cells))
    return bounds.of(replace(spec, batch=batch, steps=steps, phases=phases, stencil=None))


def shortened_stencil(sweep: Sweep, stencil: Stencil, spare_columns: int) -> Shortened:
    """A spec that has only the stencil, whose columns may run so far beyond their end."""
    bounds = Bounds(sweep)
    batch, (rows, columns) = bounds.loops(sweep.spec.batch), stencil.phase.cells
    cells = (*bounds.loops([rows]), *bounds.loops([columns], spare_columns))
    phase = replace(bounds.phase(replace(stencil.phase, cells=())), cells=cells)
    return bounds.of(replace(sweep.spec, batch=batch, phases=(), stencil=replace(stencil, phase=phase)))


def is_short(interval: Interval) -> bool:
    return interval[0] >= -(2**31) and interval[1] < 2**31


class Bounds:
    """Shortens expressions. Each is bounded by the loops that were shortened last."""

    def __init__(self, sweep: Sweep) -> None:
        self._sweep, self._risky = sweep, set[int]()
        self._indices: dict[Expr, _Bounded] = {}

    def of(self, spec: SweepSpec) -> Shortened:
        """A spec that has been shortened here, with what that showed."""
        stored = {store.target.value for phase in self._sweep.spec.phases for store in phase.stores}
        stored.update(range(len(spec.buffers), len(spec.buffers) + len(spec.locals)))
        empty = (buffer for buffer, reach in enumerate(self._sweep.reaches) if not reach)
        is_batch_short = self._sweep.sizes[0] < LONGEST_SHORT_LOOP
        return Shortened(spec, frozenset(self._risky), frozenset(empty), frozenset(stored), is_batch_short)

    def loops(self, loops: Iterable[Loop], beyond: int = 0) -> tuple[Loop, ...]:
        """The indices may run `beyond` their ends."""
        shortened = []
        for loop in loops:
            count, most = self._bounded([loop.count, loop.most])
            last = max(0, most.interval[1] - 1) + beyond
            dtype = SHORT if last < LONGEST_SHORT_LOOP else "int64"
            index = node("var", (), dtype, loop.index.value)
            self._indices[loop.index] = _Bounded(index, (0, last))
            shortened.append(Loop(index, count.expr, most.expr))
        return tuple(shortened)

    def phase(self, phase: Phase) -> Phase:
        cells, (guard,) = self.loops(phase.cells), self._values([phase.guard])
        folds = tuple(map(self._fold, phase.folds))
        return Phase(cells, guard, folds, tuple(Store(*self._values(store)) for store in phase.stores))

    def _fold(self, given: Fold) -> Fold:
        loops, (guard, valid) = self.loops(given.loops), self._values([given.guard, given.valid])
        outputs, otherwise, term = map(self._values, (given.outputs, given.otherwise, given.term))
        return Fold(guard, given.results, outputs, otherwise, loops, term, valid, given.accumulator)

    def _values(self, roots: Iterable[Expr]) -> tuple[Expr, ...]:
        return tuple(_widened(each.expr) for each in self._bounded(roots))

    def _bounded(self, roots: Iterable[Expr]) -> tuple[_Bounded, ...]:
        return fold(roots, self._visit)

    def _visit(self, expr: Expr, args: list[_Bounded]) -> _Bounded:
        if expr in self._indices:
            return self._indices[expr]
        if expr.op == "load":
            reach, (low, high) = self._sweep.reaches[expr.value], args[0].interval
            if low not in reach or high not in reach:
                self._risky.add(expr.value)
            return _Bounded(node("load", (args[0].expr,), expr.dtype, expr.value))
        given = tuple(arg.expr for arg in args)
        if expr.op in _COMPARISONS and all(arg.dtype == SHORT for arg in given):
            return _Bounded(node(expr.op, given, "bool"))
        wide = node(expr.op, tuple(map(_widened, given)), expr.dtype, expr.value)
        interval = self._interval(expr, [arg.interval for arg in args]) if expr.dtype == "int64" else _ANY
        if not is_short(interval):
            return _Bounded(wide, interval if _ANY[0] <= interval[0] and interval[1] <= _ANY[1] else _ANY)
        if expr.op == "cast":
            return _Bounded(node("cast", given, SHORT, SHORT), interval)
        if any(arg.dtype == "int64" for arg in given):
            return _Bounded(node("cast", (wide,), SHORT, SHORT), interval)
        return _Bounded(node(expr.op, given, SHORT, expr.value), interval)

    def _interval(self, expr: Expr, args: list[Interval]) -> Interval:
        if expr.op == "const":
            return expr.value, expr.value
        if expr.op == "parameter":
            value = self._sweep.parameters[expr.value]
            return _ANY if isinstance(value, str) else (int(value), int(value))
        if expr.op == "cast":
            source = expr.args[0].dtype
            return (
                (0, 1) if source == "bool" else dtypes.limits(source) if dtypes.is_integer(source) else _ANY
            )
        return _combined(expr.op, args) if expr.op in _BOUNDED else _ANY


def _combined(op: str, args: list[Interval]) -> Interval:
    """The bounds of an operation, before it wraps."""
    if op == "neg":
        return -args[0][1], -args[0][0]
    (a, b), (c, d) = args[-2:]
    match op:
        case "add":
            return a + c, b + d
        case "sub":
            return a - d, b - c
        case "mul":
            return min(a * c, a * d, b * c, b * d), max(a * c, a * d, b * c, b * d)
        case "min":
            return min(a, c), min(b, d)
        case "max":
            return max(a, c), max(b, d)
        case "where":
            return min(a, c), max(b, d)
        case "and" if a >= 0 or c >= 0:
            return 0, min(high for low, high in args if low >= 0)
        case "quot" if c > 0:
            return min(a, 0), max(b, 0) // c
        case "rem" if c > 0:
            return max(min(a, 0), 1 - d), min(max(b, 0), d - 1)
    return _ANY


def _widened(expr: Expr) -> Expr:
    return cast(expr, "int64") if expr.dtype == SHORT else expr

"""Cuts one long linear chain into chunks that run side by side.

    a[t,j] := a[t-1,i] * A[i,j] * E[t,j]

becomes three recurrences, each of about the square root of the steps:

1. `M[c,r,u,j]`, for all chunks `c` at once: the weight from state `r` at its start to `j`, `u` steps on.
   One more `r` stands for the pieces that read no cell, such as the base case.
2. `s[c+1,j] := s[c,r] * M[c,r,-1,j]`: the row before each chunk.
3. `a` itself, for all chunks at once, each from its own row.

This regroups the products, which is safe where times is a sum: no transfer can underflow. An infinity may
meet the zero in a new way, but then a row holds a NaN, and the chain is run as it was written.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from semigemm.passes.gradient.problems import contraction
from semigemm.passes.recurrent.helpers import reads_tables
from semigemm.problem.graph import Either, Statement
from semigemm.problem.operands import Array
from semigemm.problem.problem import Factor, Problem
from semigemm.problem.recurrence import Recurrence, Table, Tap, unguarded, whole_taps
from semigemm.problem.recurrent.order import ordered
from semigemm.scalar import dtypes
from semigemm.scalar.affine import Affine, affine, ceil_div, index, size
from semigemm.scalar.build import TRUE, apply, cast, const, rebuilt, substitute, where
from semigemm.scalar.expr import Expr, fold
from semigemm.scalar.linear import tidied
from semigemm.scalar.machine import both

LEAST_STEPS = 2048
_MOST_TERMS = (
    100_000  # of one step of all the transfers, beyond which the chain is bound by work, not waiting
)
_CHUNK, _SOURCE, _OFFSET = "#chunk", "#source", "#offset"


def in_chunks(recurrence: Recurrence) -> list[Statement]:
    if not _is_long_linear_chain(recurrence):
        return [recurrence]
    chunker = _Chunker(recurrence)
    transfers = chunker.transfers()
    rows = chunker.rows(*transfers.makes)
    (starts,) = rows.makes
    extents = {f"axis {axis}": length for axis, length in enumerate(starts.shape)}
    start, risk = starts.at(*map(index, extents)), Array.contiguous(f"NaNs in {starts.name}", "float32", ())
    look = contraction(
        f"look at {starts.name}", risk.at(), [Factor((cast(apply("ne", start, start), "float32"),))], extents
    )
    return [transfers, rows, look, Either(risk, 0, (chunker.cells(starts),), (recurrence,), recurrence.makes)]


def _is_long_linear_chain(recurrence: Recurrence) -> bool:
    """Whether each piece reads no cell, or is linear in the cells of the step before."""
    (table, *others), order = recurrence.tables, recurrence.order
    if others or table.adds or len(order.times) != 1 or recurrence.steps < LEAST_STEPS:
        return False
    (array, *fields), time = table.arrays, order.times[0][table.name]
    if fields or not dtypes.is_float(array.dtype) or len(time.coefficients) != 1 or 0 in array.shape:
        return False
    ((axis, step),) = time.coefficients.items()
    linear = [piece for piece in table.pieces if array.name in piece.reads]
    for piece in linear:
        cells = [element for element, _ in piece.factors if reads_tables(recurrence, element)]
        rest = replace(piece, factors=tuple(f for f in piece.factors if f.element not in cells))
        if len(cells) != 1 or cells[0][0].op != "load" or array.name in rest.reads or piece.finaliser:
            return False
        (load,) = cells[0]
        if affine(unguarded(load.args[table.axes.index(axis)])) != Affine(-step, {axis: 1}):
            return False
        if piece.algebra != linear[0].algebra or reads_tables(recurrence, load.args):
            return False
    if not (linear and linear[0].algebra.traits.times_is_sum and table.zero == linear[0].algebra.traits.zero):
        return False
    batch = {axes[table.name] for axes in order.batch}
    states = math.prod(n for name, n in table.extents.items() if name != axis and name not in batch)
    terms = max(math.prod(piece.extents.values()) for piece in linear) // table.extents[axis]
    return math.isinf(table.zero[0].real) and (states + 2) * terms <= _MOST_TERMS


class _Chunker:
    def __init__(self, recurrence: Recurrence) -> None:
        self._recurrence, (table,) = recurrence, recurrence.tables
        self._table, (self._array,) = table, table.arrays
        ((self._time, step),) = recurrence.order.times[0][table.name].coefficients.items()
        self._algebra = next(piece.algebra for piece in table.pieces if self._array.name in piece.reads)
        self._batch = [axes[table.name] for axes in recurrence.order.batch]
        self._states = [axis for axis in table.axes if axis != self._time and axis not in self._batch]
        steps, self._count = (
            table.extents[self._time],
            math.prod(map(table.extents.__getitem__, self._states)),
        )
        self._length = math.isqrt(steps // 2)
        chunks = ceil_div(steps, self._length)
        self._extents = table.extents | {_CHUNK: chunks, _SOURCE: self._count + 1, _OFFSET: self._length + 1}

        # Offset 0 of a chunk is the row before it. The last chunk may run past the end.
        taken = apply("add", apply("mul", index(_CHUNK), size("chunk length", self._length)), index(_OFFSET))
        total = size("steps of the chain", steps)
        self._now = apply("sub", taken, 1) if step > 0 else apply("sub", total, taken)
        self._is_step = both(apply("le", 1, index(_OFFSET)), apply("le", taken, total))

    def transfers(self) -> Recurrence:
        axes = (*self._batch, _CHUNK, _SOURCE, _OFFSET, *self._states)
        array, is_constant = (
            self._new("transfers", axes),
            apply("eq", index(_SOURCE), size("states", self._count)),
        )
        identity = where(
            apply("eq", index(_SOURCE), self._state_number()), *self._algebra.one, *self._algebra.zero
        )
        table = self._chunked(array, axes, identity, is_constant)
        ends = self._new("whole transfers", [axis for axis in axes if axis != _OFFSET])
        is_last = apply("eq", index(_OFFSET), size("chunk length", self._length))
        tap = Tap(
            table.name, ends.at(*(index(axis) for axis in axes if axis != _OFFSET)), table.element[0], is_last
        )
        return self._of(table, [tap])

    def rows(self, transfers: Array) -> Recurrence:
        axes = (*self._batch, _CHUNK, *self._states)
        array, batch, states = (
            self._new("starts", axes),
            [*map(index, self._batch)],
            [*map(index, self._states)],
        )
        before, source = apply("sub", index(_CHUNK), 1), index(_SOURCE)
        is_state = apply("lt", source, size("states", self._count))
        row = where(
            is_state,
            array.at(*batch, before, *self._state_at(where(is_state, source, 0))),
            *self._algebra.one,
        )
        factors = Factor((row,)), Factor((transfers.at(*batch, before, source, *states),))
        piece = self._piece(array, axes, factors, apply("le", 0, before), (_SOURCE,))
        table = Table(array.name, (array,), axes, (piece,), self._table.zero)
        return self._of(table, whole_taps(table))

    def cells(self, starts: Array) -> Recurrence:
        axes = (*self._batch, _CHUNK, _OFFSET, *self._states)
        array = self._new("chunks", axes)
        table = self._chunked(array, axes, starts.at(*(index(a) for a in axes if a != _OFFSET)), TRUE)
        taps = []
        for tap in self._recurrence.taps:
            condition, value, *at = self._moved(array, axes, 0, [tap.condition, tap.value, *tap.target.args])
            taps.append(Tap(table.name, tap.target.value.at(*at), value, both(self._is_step, condition)))
        return replace(
            self._of(table, taps), checks=self._recurrence.checks, extents=self._recurrence.extents
        )

    def _chunked(self, array: Array, axes: Sequence[str], start: Expr, is_constant: Expr) -> Table:
        """The table whose chunks begin with `start`. Pieces that read no cell count where `is_constant`."""
        pieces = [self._piece(array, axes, (Factor((start,)),), apply("eq", index(_OFFSET), 0))]
        for piece in self._table.pieces:
            moved = piece.rewritten(lambda roots: self._moved(array, axes, 1, roots))
            applies = TRUE if self._array.name in piece.reads else is_constant
            own = self._piece(array, axes, (), both(self._is_step, applies, moved.arrives))
            extents = dict(own.extents) | {
                name: n for name, n in piece.extents.items() if name not in piece.free
            }
            pieces.append(
                replace(
                    own,
                    title=piece.title,
                    extents=extents,
                    starts=dict.fromkeys(extents, 0),
                    reduced=piece.reduced,
                    algebra=piece.algebra,
                    factors=moved.factors,
                    finaliser=moved.finaliser,
                    checks=moved.checks if is_constant is TRUE else (),
                )
            )
        return Table(array.name, (array,), tuple(axes), tuple(pieces), self._table.zero)

    def _moved(self, array: Array, axes: Sequence[str], lag: int, roots: Iterable[Expr]) -> tuple[Expr, ...]:
        """Expressions of a cell of the chain, as those of a cell of `array`. They read `lag` steps behind."""

        def visit(expr: Expr, args: list[Expr]) -> Expr:
            if expr.op != "load" or expr.value != self._array:
                return rebuilt(expr, args)
            at: Mapping[str, Expr] = dict(zip(self._table.axes, args, strict=True))
            at = {**at, _OFFSET: apply("sub", index(_OFFSET), lag)}
            return array.at(*(at.get(axis, index(axis)) for axis in axes))

        now = apply("min", apply("max", self._now, 0), size("last step", self._extents[self._time] - 1))
        return tidied(substitute(fold(roots, visit), {index(self._time): now}))

    def _piece(
        self,
        array: Array,
        axes: Sequence[str],
        factors: tuple[Factor, ...],
        arrives: Expr,
        reduced: tuple[str, ...] = (),
    ) -> Problem:
        extents = {name: self._extents[name] for name in (*axes, *reduced)}
        starts, cell = dict.fromkeys(extents, 0), tuple(map(index, axes))
        parts = extents, starts, tuple(axes), reduced, self._algebra, factors, None, (array,), cell, ":="
        return Problem(array.name, *parts, arrives=arrives)

    def _of(self, table: Table, taps: Sequence[Tap]) -> Recurrence:
        title = f"{table.name}: {self._recurrence.title}"
        return Recurrence(title, *ordered([table]), tuple(taps), is_widened=self._recurrence.is_widened)

    def _new(self, role: str, axes: Sequence[str]) -> Array:
        return Array.contiguous(
            f"{role} of {self._table.name}", self._array.dtype, [self._extents[a] for a in axes]
        )

    def _state_number(self) -> Expr:
        """The cell's state, counted in row-major order."""
        number = const(0)
        for axis in self._states:
            number = apply(
                "add", apply("mul", number, size(f"length of {axis}", self._extents[axis])), index(axis)
            )
        return number

    def _state_at(self, number: Expr) -> list[Expr]:
        """The subscripts of the state that has this number."""
        subscripts = []
        for axis in reversed(self._states[1:]):
            length = size(f"length of {axis}", self._extents[axis])
            subscripts.append(apply("rem", number, length))
            number = apply("quot", number, length)
        return [number, *reversed(subscripts)] if self._states else []

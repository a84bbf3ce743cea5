"""Cuts a recurrence into windows along one axis, so that a backward pass need hold only one at a time.

The forward pass keeps a checkpoint between each two windows: the few rows that the later one reads of the
earlier. The backward pass makes each window again from its checkpoint, the last first. Along an axis of the
batch, no row reads another, and there are no checkpoints.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from semigemm.passes.gradient.recurrent.tables import Namer, holding, in_bounds, with_pieces
from semigemm.problem.operands import Array, size_of
from semigemm.problem.recurrence import Order, Recurrence, Table, Tap, guarded, unguarded, whole_taps
from semigemm.problem.recurrent.dependencies import dependencies_of
from semigemm.problem.recurrent.order import dimensions_of
from semigemm.scalar.affine import Affine, ceil_div, index, size
from semigemm.scalar.build import apply, rebuilt, substitute
from semigemm.scalar.expr import Expr, fold
from semigemm.scalar.linear import tidied
from semigemm.scalar.machine import both

_MOST_WINDOWS = 256  # each of which is planned apart


@dataclass(frozen=True)
class Cut:
    """`count` windows along each table's axis. A row reads up to `before` rows back, or `after` rows on."""

    recurrence: Recurrence
    axes: Mapping[str, str]
    before: int
    after: int
    count: int = 1

    @property
    def length(self) -> int:
        return max(table.extents[self.axes[table.name]] for table in self.recurrence.tables)

    @property
    def width(self) -> int:
        return ceil_div(self.length, self.count)

    @property
    def lag(self) -> int:
        return self.before + self.after

    @property
    def is_possible(self) -> bool:
        """Whether each window has rows, and reads only its neighbour's."""
        return self.lag <= self.width and self.width * (self.count - 1) < self.length

    @property
    def in_turn(self) -> range:
        """The windows in the order of the backward pass."""
        return range(self.count) if self.after else range(self.count)[::-1]

    @cached_property
    def checkpoints(self) -> dict[Array, Tap]:
        """For each array of the tables, the tap that fills its checkpoints."""
        found = {}
        for table in self.recurrence.tables if self.lag and self.count > 1 else ():
            axis, width = self.axes[table.name], size("width of a window", self.width)
            row = apply("add", index(axis), size("rows before a window", self.before))
            number, place = apply("sub", apply("quot", row, width), 1), apply("rem", row, width)
            is_kept = both(
                apply("lt", place, size("rows of a checkpoint", self.lag)),
                apply("le", width, row),
                apply("lt", row, size("end of the windows", self.width * self.count)),
            )
            shape = [self.count - 1, *(table.extents | {axis: self.lag}).values()]
            for array, cell in zip(table.arrays, table.element, strict=True):
                kept = Array.contiguous(f"checkpoints of {array.name} along {axis}", array.dtype, shape)
                found[array] = Tap(
                    table.name, kept.at(number, *substitute(table.cell, {index(axis): place})), cell, is_kept
                )
        return found

    def memory(self, whole: int) -> float:
        """The bytes for a pass that takes `whole` bytes uncut. Checkpoints have gradients too."""
        kept = size_of(tap.target.value for tap in self.checkpoints.values())
        return whole * (self.width + self.lag) / self.length + 2 * kept


def cuts_of(recurrence: Recurrence) -> Iterator[Cut]:
    """A cut for each axis that all the tables have, and along which every read goes one way."""
    dependencies = dependencies_of(recurrence.tables)
    for axes in dimensions_of(recurrence.tables, dependencies):
        if len(axes) == len(recurrence.tables):
            along = {name: Affine(0, {axis: 1}) for name, axis in axes.items()}
            before = max([0, *(each.greatest(each.lag(along)) for each in dependencies)])
            after = -min([0, *(each.least(each.lag(along)) for each in dependencies)])
            if not (before and after):
                yield Cut(recurrence, axes, int(before), int(after))


def best_cut(recurrence: Recurrence, whole: int, room: float) -> Cut | None:
    """The fewest windows that fit the room, or else those that come nearest. None if no cut saves memory."""
    cuts = (replace(cut, count=count) for cut in cuts_of(recurrence) for count in range(2, _MOST_WINDOWS + 1))
    saving = (cut for cut in cuts if cut.is_possible and cut.memory(whole) < whole)
    return min(saving, key=lambda cut: (max(cut.memory(whole), room), cut.count, cut.lag), default=None)


def with_kept(recurrence: Recurrence, read: Mapping[str, Array]) -> Recurrence:
    """The recurrence, which also leaves those of its tables and checkpoints that are read."""
    taps = [tap for table in recurrence.tables for tap in whole_taps(table)]
    prefixes = tuple(f"checkpoints of {name} along " for name in recurrence.owners)
    for array in (a for name, a in read.items() if name.startswith(prefixes) and a not in recurrence.makes):
        for cut in cuts_of(recurrence):
            taps += replace(cut, count=array.shape[0] + 1).checkpoints.values()
    kept = (tap for tap in taps if tap.target.value.name in read)
    return replace(recurrence, taps=tuple(dict.fromkeys((*recurrence.taps, *kept))))


class Window:
    """One window of a cut, as a recurrence over new arrays. They also hold the rows of its checkpoint."""

    def __init__(self, cut: Cut, number: int, unique: Namer) -> None:
        self._cut, self._number = cut, number
        self._own = range(number * cut.width, min((number + 1) * cut.width, cut.length))
        self._rows = range(max(self._own.start - cut.before, 0), min(self._own.stop + cut.after, cut.length))
        self._start = size("first row of the window", self._rows.start)
        self._names = {table.name: unique(f"window of {table.name}") for table in cut.recurrence.tables}
        self.arrays: dict[Array, Array] = {}  # for each of the whole recurrence's
        for table in cut.recurrence.tables:
            shape = list((table.extents | {cut.axes[table.name]: len(self._rows)}).values())
            for array in table.arrays:
                self.arrays[array] = Array.contiguous(unique(f"window of {array.name}"), array.dtype, shape)

    def recurrence(self) -> Recurrence:
        """Its taps say what the whole recurrence's have copied out of this window. They are not to be run."""
        cut, whole = self._cut, self._cut.recurrence
        tables = {table.name: table for table in whole.tables}
        copied = (
            *whole.taps,
            *(tap for t in whole.tables for tap in whole_taps(t)),
            *cut.checkpoints.values(),
        )
        taps = []
        for tap in dict.fromkeys(copied):
            table = tables[tap.table]
            position = self._moved(table, tap.target.args)
            cell = self.arrays[tap.value.value].at(*table.cell)
            taps.append(
                Tap(
                    self._names[tap.table],
                    tap.target.value.at(*position),
                    cell,
                    self._cover(table, tap.condition),
                )
            )

        def delayed(name: str, time: Affine) -> Affine:
            return time.plus(Affine(self._rows.start, {}), time.coefficients.get(cut.axes[name], 0))

        times = tuple(
            {self._names[name]: delayed(name, time) for name, time in each.items()}
            for each in whole.order.times
        )
        batch = tuple({self._names[name]: axis for name, axis in each.items()} for each in whole.order.batch)
        order = Order(batch, times)
        return replace(
            whole, tables=tuple(map(self._table, whole.tables)), order=order, taps=tuple(taps), checks=()
        )

    def _table(self, whole: Table) -> Table:
        cut, axis = self._cut, self._cut.axes[whole.name]
        table = replace(
            whole, name=self._names[whole.name], arrays=tuple(map(self.arrays.__getitem__, whole.arrays))
        )
        pieces = [
            replace(
                piece.rewritten(lambda roots: self._moved(whole, roots)),
                extents={**piece.extents, axis: len(self._rows)},
                subscripts=table.cell,
                arrives=self._cover(whole, piece.arrives),
                checks=(),
            )
            for piece in whole.pieces
        ]
        borrowed = (
            range(self._own.stop, self._rows.stop) if cut.after else range(self._rows.start, self._own.start)
        )
        if borrowed and whole.pieces:
            number = size("checkpoint", self._number if cut.after else self._number - 1)
            place = apply("sub", index(axis), size("first borrowed row", borrowed.start - self._rows.start))
            position = number, *substitute(table.cell, {index(axis): place})
            kept = [cut.checkpoints[array].target.value.at(*position) for array in whole.arrays]
            pieces.append(holding(table, kept, self._among(whole, borrowed)))
        return with_pieces(table, pieces)

    def _among(self, table: Table, rows: range) -> Expr:
        """Whether the cell lies in these rows of the whole table."""
        axis = self._cut.axes[table.name]
        low, high = (end - self._rows.start for end in (rows.start, min(rows.stop, table.extents[axis])))
        return both(
            apply("le", size("first row", low), index(axis)), apply("lt", index(axis), size("end", high))
        )

    def _cover(self, table: Table, condition: Expr) -> Expr:
        extents = table.extents | {self._cut.axes[table.name]: len(self._rows)}
        return both(self._among(table, self._own), *in_bounds(self._moved(table, [condition]), extents))

    def _moved(self, table: Table, roots: Iterable[Expr]) -> tuple[Expr, ...]:
        """Expressions of a cell of the whole table, in terms of the window's cell and arrays."""
        cut, row = self._cut, index(self._cut.axes[table.name])

        def visit(expr: Expr, args: list[Expr]) -> Expr:
            if expr.op != "load" or expr.value not in self.arrays:
                return apply("add", row, self._start) if expr is row else rebuilt(expr, args)
            source, array = cut.recurrence.owners[expr.value.name], self.arrays[expr.value]
            at = source.axes.index(cut.axes[source.name])
            args[at] = guarded(tidied([apply("sub", unguarded(args[at]), self._start)])[0], array, at)
            return array.at(*args)

        return fold(roots, visit)

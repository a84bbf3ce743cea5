"""Finds the stencil of a wavefront: its cell, in terms of neighbours at constant distances.

D[i,j] := min(D[i-1,j], D[i,j-1])        -->        cell = min(one up, one to the left)
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from semigemm.planning.sweeps import folds
from semigemm.planning.sweeps.placing import batch_loops
from semigemm.planning.sweeps.sweep import Fold, Loop, Neighbour, Phase, Stencil, Store, register
from semigemm.problem.recurrence import Recurrence, Table
from semigemm.problem.recurrent.dependencies import Dependency
from semigemm.scalar.affine import Affine, affine, index, size
from semigemm.scalar.build import apply, rebuilt, substitute
from semigemm.scalar.expr import Expr, fold, indices_in
from semigemm.scalar.linear import tidied
from semigemm.scalar.machine import both

Placer = Callable[[Iterable[Expr]], tuple[Expr, ...]]
"""Turns expressions of a table's axes into those of a sweep."""


class _Irregular(Exception):
    """A read is not of an earlier neighbour."""


def stencil_of(
    recurrence: Recurrence,
    cells: Mapping[Table, folds.Cell],
    dependencies: Sequence[Dependency],
    copies: Callable[[Table, Placer], Iterable[Store]],
) -> Stencil | None:
    """The stencil, if there is one. `copies` gives the stores by which a table's cell leaves the sweep."""
    if len(recurrence.order.times) != 1 or any(f.loops for cell in cells.values() for f in cell.folds):
        return None
    try:
        finder = _Finder(recurrence, cells)
        for each in dependencies:  # which tell a `clamp`, whose edges count, from a mere guard
            finder.distance(each.reader, each.source, each.position)
        return finder.stencil(copies)
    except _Irregular:
        return None


class _Finder:
    """Each table must have two axes besides the batch, both of which its time takes as the others' does."""

    def __init__(self, recurrence: Recurrence, cells: Mapping[Table, folds.Cell]) -> None:
        self._recurrence, self._cells, order = recurrence, cells, recurrence.order
        self._batch = {table: [axes[table.name] for axes in order.batch] for table in cells}
        self._axes = {table: [a for a in table.axes if a not in self._batch[table]] for table in cells}
        times = {table: order.times[0][table.name].coefficients for table in cells}
        signs = {tuple(times[table].get(axis, 0) for axis in axes) for table, axes in self._axes.items()}
        self._signs = signs.pop()
        if signs or tuple(map(abs, self._signs)) != (1, 1):
            raise _Irregular
        self._loops = []
        for at, name in enumerate(("rows", "columns")):
            longest = size(name, max(table.extents[axes[at]] for table, axes in self._axes.items()))
            self._loops.append(Loop(index(f"#{name}"), longest, longest))
        self._made: list[Table] = []
        self._neighbours: dict[Neighbour, None] = {}  # an ordered set

    def distance(self, reader: Table, source: Table, position: Sequence[Affine | None]) -> tuple[int, int]:
        """How far up, and how far to the left, the cell at this position lies."""
        forms, found = dict(zip(source.axes, position, strict=True)), []
        for own, theirs, sign in zip(self._axes[reader], self._axes[source], self._signs, strict=True):
            form = forms[theirs]
            if not form or form.coefficients != {own: 1} or form.constant * sign > 0:
                raise _Irregular
            found.append(abs(form.constant))
        return found[0], found[1]

    def stencil(self, copies: Callable[[Table, Placer], Iterable[Store]]) -> Stencil:
        all_folds, stores = list[Fold](), list[Store]()
        for table, cell in self._cells.items():
            placed = partial(self._placed, table)
            (inside,) = placed([self._inside(table)])
            own = (folds.mapped(each, placed) for each in cell.folds)
            all_folds += (replace(each, guard=both(inside, each.guard)) for each in own)
            self._made.append(table)
            stores += (s._replace(condition=both(inside, s.condition)) for s in copies(table, placed))
        phase = Phase(tuple(self._loops), both(), tuple(all_folds), tuple(stores))
        return Stencil(phase, tuple(self._neighbours))

    def _loops_by_axis(self, table: Table) -> dict[str, Loop]:
        loops = (*batch_loops(self._recurrence), *self._loops)
        return dict(zip((*self._batch[table], *self._axes[table]), loops, strict=True))

    def _inside(self, table: Table) -> Expr:
        """Whether a cell is within a table that is smaller than the others."""
        extents, loops = table.extents, self._loops_by_axis(table)
        short = (axis for axis, loop in loops.items() if extents[axis] < loop.most.value[1])
        return both(*(apply("lt", index(a), size(f"length of {a}", extents[a])) for a in short))

    def _placed(self, table: Table, roots: Iterable[Expr]) -> tuple[Expr, ...]:
        axes = {index(axis): loop.index for axis, loop in self._loops_by_axis(table).items()}
        for axis, loop, sign in zip(self._axes[table], self._loops, self._signs, strict=True):
            if sign < 0:
                axes[index(axis)] = apply("sub", apply("sub", loop.most, 1), loop.index)
        return tidied(substitute(fold(roots, partial(self._located, table)), axes))

    def _located(self, reader: Table, expr: Expr, args: list[Expr]) -> Expr:
        if expr.op != "load" or not (source := self._recurrence.owners.get(expr.value.name)):
            return rebuilt(expr, args)
        if source not in self._cells:
            raise _Irregular
        up, left = self.distance(reader, source, list(map(_wanted, args)))
        result = self._cells[source].value[[a.name for a in source.arrays].index(expr.value.name)]
        if not (up or left):
            if source not in self._made:
                raise _Irregular
            return result
        value = register(f"{expr.value.name} {up} up, {left} left", result.dtype)
        self._neighbours[Neighbour(value, result, up, left)] = None
        return value


def _wanted(subscript: Expr) -> Affine | None:
    """A subscript without whatever is left of the guard that keeps it within its axis."""
    while subscript.op in ("min", "max") and not indices_in([subscript.args[1]]):
        subscript = subscript.args[0]
    return affine(subscript)

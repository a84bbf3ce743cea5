"""Puts a table's cells into a sweep's loops: each time of the order takes the place of one axis.

D[i,j] at time i + j        -->        for step: for i in the anti-diagonal: j = step - i
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import prod
from typing import NamedTuple

from semigemm.planning.sweeps.loops import length_of, looping
from semigemm.planning.sweeps.sweep import Loop
from semigemm.problem.recurrence import Recurrence, Table
from semigemm.scalar.affine import Affine, index, size
from semigemm.scalar.build import apply, const, substitute
from semigemm.scalar.expr import Expr
from semigemm.scalar.facts import Facts
from semigemm.scalar.linear import solved, tidied
from semigemm.scalar.machine import both

STEP = index("#step")


class Placing(NamedTuple):
    """The loops over a table's cells of one step, and each axis in terms of the sweep's indices."""

    cells: tuple[Loop, ...]
    guard: Expr
    axes: dict[Expr, Expr]

    def placed(self, roots: Iterable[Expr]) -> tuple[Expr, ...]:
        """Expressions of the table's axes, as the sweep has them."""
        return tidied(substitute(roots, self.axes))


def batch_loops(recurrence: Recurrence) -> tuple[Loop, ...]:
    """A table may be shorter than these along an axis."""
    loops = []
    for at, axes in enumerate(recurrence.order.batch):
        longest = size(f"batch {at}", max(table.extents[axes[table.name]] for table in recurrence.tables))
        loops.append(Loop(index(f"#b{at}"), longest, longest))
    return tuple(loops)


def step_loop(recurrence: Recurrence) -> Loop:
    steps = size("steps", recurrence.steps)
    return Loop(STEP, steps, steps)


def time_of(time: Affine, axes: Sequence[str], cell: Sequence[Expr]) -> Expr:
    """The time at which a cell is made."""
    total = const(time.constant)
    for axis, at in zip(axes, cell, strict=True):
        total = apply("add", total, apply("mul", time.coefficients.get(axis, 0), at))
    return tidied([total])[0]


def by_length(table: Table) -> list[str]:
    """The axes in the order in which times replace them. The longest goes, so that few cells are live."""
    return sorted(reversed(table.axes), key=table.extents.__getitem__, reverse=True)


def placing_of(recurrence: Recurrence, table: Table) -> Placing:
    order, extents = recurrence.order, table.extents
    batch = {axes[table.name]: loop for axes, loop in zip(order.batch, batch_loops(recurrence), strict=True)}
    times = {f"#time {at}": span for at, span in enumerate(recurrence.spans)}

    # 1. Each time gives one axis, which must then lie within the table.
    equations = [
        (index(name), time_of(time[table.name], table.axes, table.cell))
        for name, time in zip(times, order.times, strict=True)
    ]
    values, unsolved = solved(equations, [axis for axis in by_length(table) if axis not in batch])
    conditions = list(unsolved)
    for timed, value in values.items():
        conditions += apply("le", 0, value), apply("lt", value, length_of(timed.value, extents[timed.value]))
    for axis, loop in batch.items():
        if extents[axis] < loop.most.value[1]:
            conditions.append(apply("lt", loop.index, length_of(axis, extents[axis])))

    # 2. The other axes are loops, whose ends keep it there.
    spans = ((Affine(-span.start, {n: 1}), Affine(span.stop - 1, {n: -1})) for n, span in times.items())
    facts = Facts().including(form for pair in spans for form in pair)
    across = {axis: extents[axis] for axis in table.axes if axis not in batch and index(axis) not in values}
    found = looping(across, conditions, facts, "#c")

    # 3. The step counts through all the times.
    now = dict(zip(map(index, times), _times(recurrence.spans), strict=True))
    axes = {index(axis): loop.index for axis, loop in batch.items()} | dict(found.changes)
    axes |= dict(zip(values, substitute(values.values(), found.changes), strict=True))
    cells = (replace(loop, count=tidied(substitute([loop.count], now))[0]) for loop in found.loops)
    guard, *positions = tidied(substitute([both(*found.conditions), *axes.values()], now))
    return Placing(tuple(cells), guard, dict(zip(axes, positions, strict=True)))


def _times(spans: Sequence[range]) -> list[Expr]:
    """Each time at the present step."""
    times = []
    for at, span in enumerate(spans):
        count = STEP
        if spans[at + 1 :]:
            count = apply("quot", count, size(f"steps in time {at}", prod(map(len, spans[at + 1 :]))))
        if at:
            count = apply("rem", count, size(f"length of time {at}", len(span)))
        times.append(apply("add", count, size(f"first time {at}", span.start)) if span.start else count)
    return times

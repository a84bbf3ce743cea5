"""A step's loops, regrouped as a schedule's kernel walks them: lines, outputs across a line, and depth."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from semigemm.cpu.runs import Runs, cut, round_up
from semigemm.cpu.schedule import Schedule
from semigemm.planning.step import Axis, KernelSpec, Layout, forms_in
from semigemm.scalar.expr import Expr, loads_in, walk

GATHER_LANES = 16  # the most lanes that are loaded or stored where they may lie apart

Pattern = tuple[int | None, ...]
"""For each form, what the next lane adds to it: 0, 1, or None for anything."""


@dataclass(frozen=True)
class Blocking:
    """One task computes a block of outputs, a run of `lines` by a run `across`, over a piece of `depth`."""

    schedule: Schedule
    lines: Runs
    across: Runs
    depth: Runs
    pattern: Pattern
    lane_axes: tuple[Axis, ...] = ()  # that `across` was cut from, where the family has a choice

    @property
    def blocks(self) -> int:
        return self.lines.count * self.across.count

    @property
    def pieces(self) -> int:
        return min(self.schedule.pieces, self.depth.count)

    @property
    def pitch(self) -> int:
        """The states kept for each line."""
        return 1 if self.schedule.family == "depth" else round_up(self.across.length, self.schedule.lanes)

    @cached_property
    def held(self) -> int:
        """The lines whose states are kept at once."""
        at_once = self.schedule.family == "packed" and self.depth.count == self.schedule.pieces == 1
        return round_up(1 if at_once else self.lines.length, self.schedule.rows)

    @property
    def capacity(self) -> int:
        """The states kept for a block, so that each field's start on a cache line."""
        return round_up(self.held * self.pitch, 64)


def offsets_in(roots: Iterable[Expr]) -> list[Expr]:
    """The offset of each load."""
    return [expr.args[0] for expr in loads_in(roots)]


def stored(spec: KernelSpec) -> list[Expr]:
    """The offsets that the stores write to and read from."""
    offsets = [store.offset for store in spec.stores]
    return offsets + offsets_in([*offsets, *(store.value for store in spec.stores)])


def lies_apart(offset: Expr, pattern: Pattern) -> bool:
    """Whether the lanes may be neither at one offset nor at consecutive ones."""
    return _moves(offset, pattern) and consecutive_form(offset, pattern) is None


def consecutive_form(offset: Expr, pattern: Pattern) -> Expr | None:
    """The form that puts the lanes at consecutive offsets, if all that is added to it is the same in each."""
    if any(expr.op == "var" for expr in walk([offset])):  # a state, which each lane has for itself
        return None
    while offset.op == "add" and not _moves(offset.args[1], pattern):
        offset = offset.args[0]
    return offset if offset.op == "form" and pattern[offset.value] == 1 else None


def _moves(offset: Expr, pattern: Pattern) -> bool:
    return any(pattern[form] != 0 for form in forms_in([offset]))


def pattern_of(runs: Runs, forms: int) -> Pattern:
    return tuple(stride if (stride := runs.stride(form)) in (0, 1) else None for form in range(forms))


def by_locality(axes: Iterable[Axis]) -> tuple[Axis, ...]:
    """The axes with those that jump furthest through memory outermost."""
    return tuple(sorted(axes, key=lambda axis: -sum(map(abs, axis.strides))))


def arrange(spec: KernelSpec, layout: Layout, schedule: Schedule, across: tuple[Axis, ...] = ()) -> Blocking:
    """The blocking for a schedule. The `outputs` family is told which axes its lanes lie `across`."""
    forms, (height, width, terms), lanes = len(spec.forms), schedule.block, schedule.lanes
    reduced = layout.depth if spec.accumulator.ranked else by_locality(layout.depth)  # arg needs k in order
    if schedule.family == "packed":
        rows = (*layout.batch, *by_locality(layout.rows))
        return Blocking(
            schedule,
            cut(rows, forms, height, within=len(layout.rows), grain=schedule.rows),
            cut(by_locality(layout.columns), forms, width, grain=lanes),
            cut(reduced, forms, terms, grain=GATHER_LANES),
            (None,) * forms,
        )
    others = [*layout.batch, *layout.rows, *layout.columns]
    for axis in across:
        others.remove(axis)
    along_one = schedule.family == "depth" and not schedule.whole and reduced and reduced[-1].extent >= lanes
    depth = cut(reduced, forms, terms, within=1 if along_one else None, grain=lanes)
    beside = cut(across, forms, width, grain=lanes)
    pattern = pattern_of(depth if schedule.family == "depth" else beside, forms)
    return Blocking(schedule, cut(by_locality(others), forms, height), beside, depth, pattern, across)

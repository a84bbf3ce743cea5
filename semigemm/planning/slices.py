"""Plans a problem as slices, each of which covers a part of the range of some indices.

    for each tile of the output:             # the cut indices that the output has
        begin                                #   totals = zero
        for each slice of the tile:          # the other cut indices
            add                              #   totals = totals ⊕ the slice's sum
        end                                  #   the overflow check, the finaliser, and the store or +=

Totals are in the algebra's working dtypes, so a partial sum neither overflows nor is rounded to a half.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod

from semigemm.planning import totals
from semigemm.planning.hypergraph import Groups
from semigemm.planning.lowering import lower
from semigemm.planning.nest import elementwise, fill
from semigemm.planning.output import entries_of, plan_output
from semigemm.planning.plan import Choice, Plan, Settings
from semigemm.planning.planner import plan
from semigemm.planning.precision import totalling
from semigemm.planning.rows.slices import kept_whole
from semigemm.planning.top.merging import merge_ranks
from semigemm.planning.totals import Totals
from semigemm.planning.windows import Mover, Position
from semigemm.problem.operands import Array
from semigemm.problem.problem import Check, Factor, Problem, arg_outputs
from semigemm.scalar.affine import affine, ceil_div
from semigemm.scalar.build import TRUE, const
from semigemm.scalar.expr import indices_in, loads_in

Shape = tuple[int, ...]
"""A slice's extent along each cut index."""


def cuttable(problem: Problem, arg: bool) -> list[str]:
    """The loops that can be cut: all but those whose tiles would not be boxes, as on a diagonal."""
    _, entries, subscripts = entries_of(problem)
    uses = Counter(name for subscript in subscripts for name in indices_in([subscript]))
    boxes = {
        name
        for position, length in zip(map(affine, subscripts), problem.outputs[0].shape, strict=True)
        for name, step in (position.coefficients.items() if position else ())
        if step == uses[name] == 1 and name != problem.rank and (not arg or problem.extents[name] == length)
    }
    loops = {*problem.free, *problem.reduced}  # a network's last stage also has the extents of earlier ones
    loops -= kept_whole(problem)
    return [name for name in problem.extents if name in loops and (name in boxes or name not in entries)]


@dataclass(frozen=True, eq=False)
class Slicing:
    """A problem whose indices in `widths` are cut into parts of at most that length."""

    problem: Problem
    order: Groups
    widths: Mapping[str, int]
    settings: Settings
    layout: Callable[[Array], Array] = lambda array: array  # of a window; by default, it stays in place
    _slices: dict[Shape, "Slice"] = field(default_factory=dict, init=False)

    @cached_property
    def counts(self) -> dict[str, int]:
        """The parts of each cut index, with the tiles' indices first."""
        names = sorted(self.widths, key=lambda name: name not in self._entries)
        return {name: max(1, ceil_div(self.problem.extents[name], self.widths[name] or 1)) for name in names}

    @cached_property
    def count(self) -> int:
        return prod(self.counts.values())

    @cached_property
    def per_tile(self) -> int:
        return prod(count for name, count in self.counts.items() if name not in self._entries)

    @property
    def full(self) -> "Slice":
        """The first slice, than which none is larger."""
        return self.slice(tuple(self.widths.values()))

    @property
    def may_overflow_late(self) -> bool:
        """Whether a tile may be refused after others have been written."""
        return self.count > self.per_tile and any(isinstance(action, Choice) for action in self.full.end)

    @cached_property
    def _entries(self) -> frozenset[str]:
        return frozenset(entries_of(self.problem)[1])

    def locate(self, number: int) -> tuple[Position, Shape]:
        position = {}
        for name, count in reversed(self.counts.items()):
            number, part = divmod(number, count)
            position[name] = part * self.widths[name]
        left = (self.problem.extents[name] - position[name] for name in self.widths)
        return position, tuple(map(min, self.widths.values(), left))

    def shapes(self) -> Iterator[Shape]:
        """The full shape, then those at the ends of indices that do not divide evenly."""
        ends = ((width, self.problem.extents[name] % width or width) for name, width in self.widths.items())
        return itertools.product(*map(dict.fromkeys, ends))

    def slice(self, shape: Shape) -> "Slice":
        if shape not in self._slices:
            self._slices[shape] = Slice(self, dict(zip(self.widths, shape, strict=True)))
        return self._slices[shape]


class Slice:
    """The plans for slices of one shape. They read `inputs`, keep `totals` and at last write `outputs`."""

    def __init__(self, slicing: Slicing, cut: Mapping[str, int]) -> None:
        whole = slicing.problem
        self._slicing, self._cut, self.shape = slicing, cut, tuple(cut.values())
        self._settings = replace(slicing.settings, overlapping=frozenset(), identical=frozenset())
        self._tracks_winners = self._settings.arg or bool(whole.rank)  # a top-k breaks its ties by them
        extents, entries, subscripts = entries_of(whole)
        self._extents, self._entries = {**extents, **cut}, tuple(entries)
        totalled = replace(whole, algebra=totalling(whole.algebra, slicing.per_tile))
        self.totals = Totals.of("total", totalled, self._extents, self._entries, self._tracks_winners)

        # The sum, as a problem of its own whose output is the totals.
        inner_extents = {name: n for statement in whole.inner for name, n in statement.extents.items()}
        mover = Mover(inner_extents | self._extents, cut, slicing.layout)
        inner = tuple(map(mover.moved_statement, whole.inner))
        self._sum = replace(
            whole,
            extents={**whole.extents, **cut},
            starts=dict.fromkeys(whole.starts, 0),
            factors=tuple(Factor(mover.moved(e), *mover.moved([valid])) for e, valid in whole.factors),
            finaliser=None,
            subscripts=tuple(
                at if name in whole.extents else mover.moved([at])[0] for name, at in entries.items()
            ),
            checks=tuple(_moved_check(check, mover) for check in whole.checks),
            arrives=mover.moved([whole.arrives])[0],
            inner=inner,
        )
        self.summed = mover.windows  # what the sum reads

        # The way from the totals to the output, as another.
        finaliser = whole.finaliser and mover.moved(whole.finaliser)
        narrow = [not cut.keys().isdisjoint(indices_in([subscript])) for subscript in subscripts]
        written = (*whole.outputs, *arg_outputs(whole) * self._settings.arg)
        boxes = [mover.box(f"{array.name}@out", array, subscripts, narrow) for array in written]
        self.inputs, self.outputs = mover.windows, tuple(window for window, _ in boxes)
        read = {load.value for load in loads_in(finaliser or ())}
        self.finalised = tuple(window for window in self.inputs if window.array in read)
        self._ending = replace(
            whole,
            extents=self._extents,
            free=self._entries,
            finaliser=finaliser,
            outputs=tuple(window.array for window in self.outputs[: len(whole.outputs)]),
            subscripts=boxes[0][1],
            inner=(),
        )
        is_as_large = prod(self.totals.values[0].shape) == prod(self.outputs[0].array.shape)
        self._covers = is_as_large and not self.totals.marks
        self.keeps_old = whole.assignment == "+=" or (whole.assignment == "=" and not self._covers)

    @cached_property
    def given(self) -> frozenset[str]:
        """The names of the arrays that whoever runs these plans provides."""
        windows = (window.array for window in (*self.inputs, *self.outputs))
        return frozenset(array.name for array in (*windows, *self.totals.arrays))

    @cached_property
    def others(self) -> Totals:
        """Where `merge` finds the totals of other slices."""
        return Totals.of("other", self.totals.problem, self._extents, self._entries, self._tracks_winners)

    @cached_property
    def alone(self) -> Plan:
        """Sets the totals to this slice's sum."""
        return self._summing(self.totals, ":=")

    @cached_property
    def merge(self) -> Plan:
        if self._sum.rank:
            return merge_ranks(self.totals, self.others)
        return totals.merge(self.totals, self.others)

    @cached_property
    def begin(self) -> Plan:
        return totals.clear(self.totals) if self._slicing.per_tile > 1 else []

    @cached_property
    def add(self) -> Plan:
        if self._slicing.per_tile == 1:
            return self.alone
        if not self.totals.winners:
            return self._summing(self.totals, "+=")
        return [*self._summing(self.others, ":="), *self.merge]

    @cached_property
    def end(self) -> Plan:
        ending = self._ending
        nest = elementwise("finish a tile", self._extents, self._entries, self.totals.element)
        winners = [window.array for window in self.outputs[len(ending.outputs) :]]
        unreached = [lower(fill([array], (const(-1, "int64"),))) for array in winners if not self._covers]
        targets = [array.at(*ending.subscripts) for array in winners]
        reached = self.totals.marks.is_set if self.totals.marks else TRUE
        return [
            *plan_output(ending, nest, replace(self._settings, arg=False), reached=reached),
            *unreached,
            *totals.write_winners(self.totals, targets),
        ]

    def _summing(self, into: Totals, assignment: str) -> Plan:
        """With `:=` the totals start afresh, and with `+=` they grow."""
        problem = replace(self._sum, outputs=into.values, assignment=assignment, totals=self._sum.algebra)
        steps = plan(problem, replace(self._settings, arg=self._tracks_winners), self._slicing.order)
        if into.marks:
            marking = into.marks.marking(problem, dict(zip(self._entries, problem.subscripts, strict=True)))
            steps = [*steps, *(into.marks.clearing() if assignment == ":=" else []), *marking]
        return totals.collecting_winners(into, arg_outputs(problem), steps, self._cut)


def _moved_check(check: Check, mover: Mover) -> Check:
    return check._replace(
        condition=mover.moved([check.condition])[0], witness=check.witness and mover.moved([check.witness])[0]
    )

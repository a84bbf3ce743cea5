"""Spares the terms that a mask such as `p[i] <= e < p[i+1]` leaves out, so that a nest costs what it needs.

    for i in rows:                                  for each group of rows of about one length:
        for e in all entries:            becomes        for i in the group:
            if p[i] <= e < p[i+1]: …                        for step in range(the group's longest):
                                                                e = p[i] + step
                                                                if e < p[i+1]: …

No row of a group is twice as long as another, so under half of the work is wasted, however skewed the rows.
The host sorts the rows into groups. Each group is then an ordinary step, for any back end.
The rows of a sparse matrix are known to follow one another, and have kernels of their own: see `rows`.
"""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import NamedTuple

import numpy as np

from semigemm.planning.lowering import lower
from semigemm.planning.nest import Nest, Write, elementwise, fill, temporaries, temporary
from semigemm.planning.plan import Choice, Host, Offer, Plan
from semigemm.planning.precision import scattering
from semigemm.planning.rows.lowering import starts_in
from semigemm.planning.rows.planner import plan_rows
from semigemm.problem.limits import Limits, conjuncts, limits_in
from semigemm.problem.operands import Array
from semigemm.scalar.affine import affine, ceil_div, index, size
from semigemm.scalar.build import all_of, apply, cast, const, substitute, where
from semigemm.scalar.expr import Expr, indices_in, loads_in, variables

# Sorting the rows pays only in a large nest whose rows could be long, and if it divides the work by much.
_LEAST_WORK, _LEAST_LENGTH, _LEAST_SAVING = 1 << 20, 8, 4
_MOST_GROUPS = 64  # one for each number of bits that a length may have


class _Group(NamedTuple):
    rows: int
    longest: int


def plan_masked(nest: Nest) -> Plan:
    """Runs the nest in groups of rows if that pays, and otherwise as one step."""
    return plan_ragged(nest) or [lower(nest)]


def plan_ragged(nest: Nest) -> Plan:
    """The nest's plan in groups of rows, or none if it has no mask for which that could pay."""
    found = limits_in(_conditions(nest)) if nest.work else []
    of_matrices = [limits for limits in found if starts_in(limits)]
    if len(of_matrices) == 1:
        return plan_rows(nest, of_matrices[0], lambda: _in_groups(nest, of_matrices) or [lower(nest)])
    return _in_groups(nest, of_matrices or found)


def _in_groups(nest: Nest, candidates: list[Limits]) -> Plan:
    if nest.work < _LEAST_WORK:
        return []
    found = [limits for limits in candidates if _may_pay(nest, limits)]
    limited = {limits.name for limits in found}

    def priority(limits: Limits) -> tuple[bool, bool, int]:
        """An index goes before those whose ends name it. A reduced one needs no scatter."""
        return not limited.isdisjoint(limits.rows), limits.name in nest.free, nest.volume(limits.rows)

    if not found:
        return []
    rows = _Rows(nest, min(found, key=priority))
    if not all(_is_padded(nest, limits) for limits in found):
        return rows.plan()
    step = lower(nest)
    return [Offer("mask", step, lambda: [step], rows.plan)]


def _is_padded(nest: Nest, limits: Limits) -> bool:
    """Whether some array holds every row at its full length, as a padded batch of sequences does."""
    indices = {limits.name, *limits.rows}
    loads = loads_in([*nest.term, *(write.target for write in nest.writes)])
    return any(indices <= {at.value for at in load.args if at.op == "index"} for load in loads)


def _conditions(nest: Nest) -> list[Expr]:
    """The conditions without which a term changes nothing."""
    is_any = nest.accumulator.operation == "or" and nest.term[0].dtype == "bool"
    return conjuncts(nest.valid, *nest.term) if is_any else conjuncts(nest.valid)


def _may_pay(nest: Nest, limits: Limits) -> bool:
    if not nest.locks and {limits.name, *limits.rows} <= set(nest.free):
        return False  # the outputs outside the mask must be written too
    extent, longest = nest.extents[limits.name], _longest(nest, limits)
    return extent >= _LEAST_LENGTH and (longest is None or _LEAST_SAVING * longest < extent)


def _longest(nest: Nest, limits: Limits) -> int | None:
    """The greatest length of a row, or None if that depends on the data."""
    starts = [affine(start) for start in (const(0), *limits.starts)]
    stops = [affine(stop) for stop in (const(nest.extents[limits.name]), *limits.stops)]
    if not all([*starts, *stops]):
        return None
    loops = {name: range(nest.extents[name]) for name in limits.rows}
    return min(stop.plus(start, -1).bounds(loops)[1] for stop in stops for start in starts if stop and start)


@dataclass(frozen=True)
class _Rows:
    """A nest in which `limits.name` runs over a part of its range, which differs from row to row."""

    nest: Nest
    limits: Limits

    def plan(self) -> Plan:
        nest, rows = self.nest, self.limits.rows
        ends, (start, stop) = temporaries(self._name("ends"), nest.extents, rows, ["int64"] * 2)
        measuring = elementwise("find the ends of the rows", nest.extents, rows, self._ends())
        groups = temporary(f"groups of {self.limits.name}", "int64", (_MOST_GROUPS, 2))
        tables = self._sorted, self._places
        buffers = (*nest.buffers, *(table.name for table in tables))
        return [
            lower(measuring.writing([start, stop])),
            Host(ends, (*tables, groups), _sort_by_length),
            Choice(groups, self._decide, self._branch, (self._usual_group(),), buffers, nest.written),
        ]

    @property
    def _count(self) -> int:
        return self.nest.volume(self.limits.rows)

    @property
    def _extent(self) -> int:
        return self.nest.extents[self.limits.name]

    @cached_property
    def _sorted(self) -> Array:
        """A column for each row, from short to long: its start, its stop, and the values of its indices."""
        return temporary(f"sorted of {self.limits.name}", "int64", (2 + len(self.limits.rows), self._count))

    @cached_property
    def _places(self) -> Array:
        """The column that each row has in `_sorted`."""
        shape = [self.nest.extents[name] for name in self.limits.rows]
        return temporary(f"places of {self.limits.name}", "int64", shape)

    def _name(self, part: str) -> str:
        return f"#{part} of {self.limits.name}"

    def _ends(self) -> tuple[Expr, Expr]:
        """A row's start and stop. It is empty if a condition on the row alone is false."""
        rows, extent = set(self.limits.rows), cast(size("extent", self._extent), "int64")
        start, stop = self.limits.ends(extent)
        exists = all_of(each for each in _conditions(self.nest) if rows.issuperset(indices_in([each])))
        return start, where(exists, stop, 0)

    def _usual_group(self) -> _Group:
        """What an explanation shows. Rows whose two ends both come from the data share out the range."""
        if (longest := _longest(self.nest, self.limits)) is None:
            are_shares = self.limits.starts and self.limits.stops
            longest = ceil_div(self._extent, self._count) if are_shares else self._extent
        return _Group(self._count, max(longest, 1))

    def _decide(self, found: np.ndarray) -> Hashable:
        groups = tuple(_Group(rows, longest) for rows, longest in found.tolist() if rows)
        saves = _LEAST_SAVING * sum(map(prod, groups)) < self._count * self._extent
        return groups if saves else None

    def _branch(self, groups: Hashable) -> Plan:
        if not isinstance(groups, tuple):
            return [lower(self.nest)]
        if self.nest.locks:
            return self._scatter(self.nest, groups)
        if self.limits.name in self.nest.reduced:
            return self._reduce_each_row(_unranked(self.nest), groups)
        return self._scatter_to_outputs(_unranked(self.nest), groups)

    def _scatter(self, nest: Nest, groups: Iterable[_Group]) -> Plan:
        """The groups of a scatter merge their terms into its table, one after another."""
        return [action for part, _ in self._parts(nest, groups) for action in plan_masked(part)]

    def _reduce_each_row(self, nest: Nest, groups: Iterable[_Group]) -> Plan:
        """Stores each row's states in sorted order, and then takes them to the outputs."""
        rows, accumulator = self.limits.rows, nest.accumulator
        others = [name for name in nest.free if name not in rows]
        extents = {**nest.extents, self._name("row"): self._count}
        states, _ = temporaries(
            self._name("states"), extents, [self._name("row"), *others], accumulator.dtypes
        )
        plan: Plan = []
        for part, place in self._parts(replace(nest, writes=()), groups):
            targets = [array.at(place, *map(index, others)) for array in states]
            plan += plan_masked(part.writing(targets, accumulator.state))
        place = self._places.at(*map(index, rows))
        stored = [array.at(place, *map(index, others)) for array in states]
        return [*plan, *self._finish(stored, [name for name in rows if name in nest.reduced])]

    def _scatter_to_outputs(self, nest: Nest, groups: Iterable[_Group]) -> Plan:
        """Here the index is an output's, and the terms of several rows may meet in one output."""
        loops = tuple(dict.fromkeys((*nest.free, *self.limits.rows)))
        reduced = tuple(name for name in nest.reduced if name not in loops)
        nest = scattering(replace(nest, free=loops, reduced=reduced), self.nest.free)
        accumulator = nest.accumulator
        states, stored = temporaries(self._name("states"), nest.extents, self.nest.free, accumulator.dtypes)
        # An element that kernels hold as a pair takes two offsets.
        locks = temporary(f"locks of {self.limits.name}", "int32", (2 * prod(states[0].shape),))
        return [
            lower(fill(states, accumulator.init)),
            lower(fill([locks], (const(0, "int32"),))),
            *self._scatter(replace(nest, locks=locks).writing(stored, accumulator.state), groups),
            *self._finish(stored, ()),
        ]

    def _finish(self, states: Iterable[Expr], reduced: Iterable[str]) -> Plan:
        """Merges these states over the `reduced` indices, and makes the nest's own writes."""
        nest = self.nest
        term = tuple(map(cast, states, nest.accumulator.dtypes))
        merging = Nest(
            "finish the rows", nest.extents, nest.free, tuple(reduced), term, nest.accumulator.merging()
        )
        return [lower(replace(merging, writes=nest.writes, auxiliary=True))]

    def _parts(self, nest: Nest, groups: Iterable[_Group]) -> Iterable[tuple[Nest, Expr]]:
        """The nest of each group, with the column that its row has in `_sorted`."""
        name, rows = self.limits.name, self.limits.rows
        row, step, first = self._name("row"), self._name("step"), 0
        free = (row, *(step if each == name else each for each in nest.free if each not in rows))
        reduced = tuple(step if each == name else each for each in nest.reduced if each not in rows)
        others = all_of(each for each in conjuncts(nest.valid) if each not in self.limits.conditions)
        for group in groups:
            place = apply("add", index(row), size("first row", first))
            start, stop, *digits = (self._sorted.at(const(at), place) for at in range(2 + len(rows)))
            position = apply("add", start, index(step))
            values = dict(zip(map(index, rows), digits, strict=True))
            values[index(name)] = apply("min", position, size("last", self._extent - 1))
            part = replace(
                _substituted(replace(nest, valid=others), values),
                extents={**nest.extents, row: group.rows, step: group.longest},
                free=free,
                reduced=reduced,
                shared=True,
            )
            yield replace(part, valid=all_of([apply("lt", position, stop), part.valid])), place
            first += group.rows


def _substituted(nest: Nest, values: Mapping[Expr, Expr]) -> Nest:
    valid, *term = substitute((nest.valid, *nest.term), values)
    writes = tuple(Write(*substitute(write, values)) for write in nest.writes)
    return replace(nest, valid=valid, term=tuple(term), writes=writes)


def _unranked(nest: Nest) -> Nest:
    """With arg, the nest whose terms carry their own positions, so that they may come in any order."""
    accumulator = nest.accumulator
    if not accumulator.ranked:
        return nest
    position = const(0)
    for name in nest.reduced:
        position = apply(
            "add", apply("mul", position, size(f"{name}.extent", nest.extents[name])), index(name)
        )
    values = {
        **dict(zip(accumulator.state, accumulator.init, strict=True)),
        **dict(zip(variables("t", accumulator.ranked.dtypes), nest.term, strict=True)),
        accumulator.position: cast(position, accumulator.position.dtype),
    }
    return replace(nest, term=substitute(accumulator.step, values), accumulator=accumulator.merging())


def _sort_by_length(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fills `_sorted`, `_places`, and each group's count of rows and greatest length."""
    lengths = np.maximum(stops - starts, 1).ravel()  # an empty row takes one step, which has no term
    bits = np.frexp(lengths - 1)[1].astype(np.uint8)
    order = np.argsort(bits, kind="stable")
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    groups = np.zeros((2, _MOST_GROUPS), np.int64)
    groups[0] = np.bincount(bits, minlength=_MOST_GROUPS)
    np.maximum.at(groups[1], bits, lengths)
    digits = np.unravel_index(order, starts.shape) if starts.ndim else ()
    return np.stack([starts.ravel()[order], stops.ravel()[order], *digits]), places, groups.T

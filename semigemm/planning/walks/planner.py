"""Plans a walk as one sweep.

for each derivation:
    start at its cell of the output
    for step in steps:
        visit the cell: note its position on its table's trail, and find its links
        take the next cell from the frontier
    write each trail out backwards
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from math import prod

from semigemm.planning.lowering import check_countable
from semigemm.planning.plan import Plan
from semigemm.planning.sweeps.folds import mapped
from semigemm.planning.sweeps.lowering import lower_outline
from semigemm.planning.sweeps.placing import STEP
from semigemm.planning.sweeps.sweep import Fold, Loop, Outline, Phase, Store, register
from semigemm.planning.walks.frontier import Chain, Tournament, assigning, local
from semigemm.planning.walks.visits import visit_of
from semigemm.problem.walk import IS_OUTPUT, NOWHERE, SEED, STREAM, Link, Walk
from semigemm.scalar.affine import index, size
from semigemm.scalar.build import FALSE, TRUE, apply, cast, const, substitute, where
from semigemm.scalar.expr import Expr, node
from semigemm.scalar.machine import both
from semigemm.scalar.noise import substream


def plan_walk(walk: Walk) -> Plan:
    if not prod(walk.entries):
        return []
    check_countable(walk.title, prod(walk.entries) * walk.steps)
    return [replace(lower_outline(_Outliner(walk).outline()), auxiliary=True)]


def _loop(name: str, count: int) -> Loop:
    turns = size(f"count of {name}", count)
    return Loop(index(f"#{name}"), turns, turns)


class _Outliner:
    def __init__(self, walk: Walk) -> None:
        self._walk, self._axes = walk, max(len(stop.extents) for stop in walk.stops)
        self._batch = tuple(_loop(f"entry {at}", length) for at, length in enumerate(walk.entries))
        self._entry = tuple(loop.index for loop in self._batch)
        self._frontier = Tournament(walk, self._axes) if walk.branches > 1 else Chain(self._axes)
        self._listed = local("cells listed", len(walk.paths))
        longest = max((length for stop in walk.stops for length in stop.extents.values()), default=0)
        dtype = "int32" if longest < 2**31 else "int64"
        self._trails = [
            local(f"trail of {path.name}", max(path.length, 1), path.axes, dtype=dtype) for path in walk.paths
        ]

    def outline(self) -> Outline:
        walk, frontier = self._walk, self._frontier
        visits = (
            self._visit(number) for number in reversed(range(len(walk.stops))) if self._has_cells(number)
        )
        phases = self._start(), *visits, *frontier.advance(), *self._endings()
        steps = replace(_loop("steps", walk.steps), index=STEP)
        return Outline(
            walk.title, self._batch, steps, phases, (*frontier.locals, self._listed, *self._trails)
        )

    def _has_cells(self, stop: int) -> bool:
        return all(self._walk.stops[stop].extents.values())

    def _start(self) -> Phase:
        cell = self._entry[self._walk.samples is not None :]
        root = Link(const(self._walk.root), (*cell, *[const(0)] * (self._axes - len(cell))))
        state = self._frontier.start(root)
        state |= {self._listed.at(const(at)): const(0) for at in range(len(self._walk.paths))}
        return assigning("start", apply("eq", STEP, 0), list(state), list(state.values()))

    def _visit(self, number: int) -> Phase:
        walk, frontier, stop = self._walk, self._frontier, self._walk.stops[number]
        paths = [at for at, path in enumerate(walk.paths) if path.stop == number]

        # 1. Read the state, which the stores will change.
        given = [*frontier.here.position[: len(stop.extents)], *(self._listed.at(const(at)) for at in paths)]
        if walk.samples is not None:
            given.append(self._stream(number))
        state = tuple(register(f"state {at} at {stop.name}", x.dtype) for at, x in enumerate(given))
        reading = [Fold(TRUE, state, tuple(given), tuple(const(0, x.dtype) for x in state))] if state else []
        cell = state[: len(stop.extents)]
        known = dict(zip(stop.cell, cell, strict=True))
        known[IS_OUTPUT] = apply("eq", STEP, 0) if number == walk.root else FALSE
        if walk.samples is not None:
            known[STREAM] = state[-1]

        # 2. Find the links, and list the cell.
        visit = visit_of(walk, stop, self._axes)
        folds = (mapped(fold, partial(substitute, replacements=known)) for fold in visit.folds)
        stores = []
        for at in paths:
            row, is_listed = state[len(cell)], both(visit.counts, frontier.is_new)
            rows = size(f"rows of {stop.name}", self._trails[at].shape[0])
            for axis, position in enumerate(cell):
                target = self._trails[at].at(apply("min", row, apply("sub", rows, 1)), const(axis))
                stores.append(Store(target, cast(position, target.dtype), is_listed))
            stores.append(Store(self._listed.at(const(at)), apply("add", row, 1), is_listed))
        for array, winner in zip(walk.winners, visit.winners, strict=False):
            stores.append(Store(array.at(*self._entry), winner, apply("eq", STEP, 0)))
        for kept, link in zip(frontier.found, visit.links, strict=True):
            stores += map(Store, (kept.stop, *kept.position), (link.stop, *link.position))
        return Phase((), apply("eq", frontier.here.stop, number), (*reading, *folds), tuple(stores))

    def _stream(self, stop: int) -> Expr:
        """The random bits of this visit. They do not depend on how many steps or rows the walk is given."""
        stream = cast(node("scalar", (), "int64", SEED), "uint64")
        for number in (*self._entry, apply("add", apply("mul", STEP, len(self._walk.stops)), stop)):
            stream = substream(stream, number)
        return stream

    def _endings(self) -> Iterable[Phase]:
        walk = self._walk
        is_last = apply("eq", STEP, size("last step", walk.steps - 1))
        for at, (path, listing, trail) in enumerate(
            zip(walk.paths, walk.listings, self._trails, strict=True)
        ):
            rows = _loop(f"rows of the path of {path.name}", path.length)
            listed = apply("min", self._listed.at(const(at)), rows.count)
            row, stores = apply("sub", apply("sub", listed, 1), rows.index), []
            for axis in map(const, range(path.axes)):
                position = cast(trail.at(apply("max", row, 0), axis), "int64")
                value = where(apply("lt", row, 0), NOWHERE, position)
                stores.append(Store(listing.at(*self._entry, rows.index, axis), value))
            if stores:
                yield Phase((replace(rows, count=where(is_last, rows.count, 0)),), TRUE, (), tuple(stores))
        if walk.is_measured:
            values = [
                *(self._listed.at(const(at)) for at in range(len(walk.paths))),
                self._frontier.is_unfinished,
            ]
            targets = [walk.tallies.at(*self._entry, const(at)) for at in range(len(values))]
            yield assigning("tally", is_last, targets, values)

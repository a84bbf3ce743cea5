"""Plans a walk as two sweeps, each with an entry of the batch for each derivation.

start at the derivation's cell of the output
for step in steps:
    visit the cell: note its position on its table's trail, and find its links
    take the next cell from the frontier

for row in rows:
    copy each trail to its path, backwards
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import prod

from semigemm.planning.lowering import check_countable
from semigemm.planning.nest import temporary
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

_IS_FIRST = apply("eq", STEP, 0)


def plan_walk(walk: Walk) -> Plan:
    if not prod(walk.entries):
        return []
    check_countable(walk.title, prod(walk.entries) * walk.steps)
    outliner = _Outliner(walk)
    outlines = (outline for outline in (outliner.walking(), outliner.listing()) if outline.phases)
    return [replace(lower_outline(outline), auxiliary=True) for outline in outlines]


def _loop(name: str, count: int) -> Loop:
    turns = size(f"count of {name}", count)
    return Loop(index(f"#{name}"), turns, turns)


def _steps(count: int) -> Loop:
    return replace(_loop("steps", count), index=STEP)


class _Outliner:
    def __init__(self, walk: Walk) -> None:
        self._walk, self._axes = walk, max(len(stop.extents) for stop in walk.stops)
        self._batch = tuple(_loop(f"entry {at}", length) for at, length in enumerate(walk.entries))
        self._entry = tuple(loop.index for loop in self._batch)
        self._frontier = Tournament(walk, self._axes) if walk.branches > 1 else Chain(self._axes)
        self._counters = local("cells listed", len(walk.paths))
        self._listed = [self._counters.at(const(at)) for at in range(len(walk.paths))]
        longest = max((length for stop in walk.stops for length in stop.extents.values()), default=0)
        dtype = "int32" if longest < 2**31 else "int64"
        self._trails = [
            temporary(f"trail of {path.name}", dtype, (*walk.entries, max(path.length, 1), path.axes))
            for path in walk.paths
        ]

    def walking(self) -> Outline:
        walk, frontier = self._walk, self._frontier
        cell = list(self._entry)
        if walk.samples is not None:
            del cell[walk.batches]
        root = Link(const(walk.root), (*cell, *[const(0)] * (self._axes - len(cell))))
        state = frontier.start(root) | dict.fromkeys(self._listed, const(0))
        phases = [assigning("start", _IS_FIRST, state)]

        stops = (number for number, stop in enumerate(walk.stops) if all(stop.extents.values()))
        phases += *map(self._visit, reversed(list(stops))), *frontier.advance()

        tallies = {self._tally(at): x for at, x in enumerate([*self._listed, frontier.is_unfinished])}
        phases.append(assigning("tally", apply("eq", STEP, size("last step", walk.steps - 1)), tallies))
        own = (*frontier.locals, self._counters)
        return Outline(walk.title, self._batch, _steps(walk.steps), tuple(phases), own)

    def listing(self) -> Outline:
        walk, phases = self._walk, []
        for at, (path, trail) in enumerate(zip(walk.paths, self._trails, strict=True)):
            rows, stores = _loop(f"rows of {path.name}", path.length), []
            row = apply("sub", apply("min", self._tally(at), rows.count), apply("add", rows.index, 1))
            for axis in map(const, range(path.axes)):
                position = cast(trail.at(*self._entry, apply("max", row, 0), axis), "int64")
                target = walk.listings[at].at(*self._entry, rows.index, axis)
                stores.append(Store(target, where(apply("lt", row, 0), NOWHERE, position)))
            if stores and path.length:
                phases.append(Phase((rows,), TRUE, (), tuple(stores)))
        return Outline(f"list {walk.title}", self._batch, _steps(1), tuple(phases), ())

    def _tally(self, at: int) -> Expr:
        return self._walk.tallies.at(*self._entry, const(at))

    def _visit(self, number: int) -> Phase:
        walk, frontier, stop = self._walk, self._frontier, self._walk.stops[number]

        # 1. Read the cell's position, which the stores may change.
        given = dict(zip(stop.cell, frontier.here.position, strict=False))
        if walk.samples is not None:
            given[STREAM] = self._stream(number)
        known = {name: register(f"{name} at {stop.name}", x.dtype) for name, x in given.items()}
        zeros = tuple(const(0, x.dtype) for x in given.values())
        folds = [Fold(TRUE, tuple(known.values()), tuple(given.values()), zeros)] if given else []
        known[IS_OUTPUT] = _IS_FIRST if number == walk.root else FALSE

        # 2. Find its links. A back end takes a search to be rare if its guard reads a result, so none does.
        visit = visit_of(walk, stop, self._axes)
        for fold in visit.folds:
            (guard,) = substitute([fold.guard], given if fold.loops else known)
            folds.append(replace(mapped(fold, partial(substitute, replacements=known)), guard=guard))

        # 3. List the cell, and hand on the links.
        stores = list[Store]()
        for at in (at for at, path in enumerate(walk.paths) if path.stop == number):
            stores += self._noting(
                at, [known[axis] for axis in stop.cell[walk.batches :]], both(visit.counts, frontier.is_new)
            )
        for array, winner in zip(walk.winners, visit.winners, strict=False):
            stores.append(Store(array.at(*self._entry), winner, _IS_FIRST))
        for kept, link in zip(frontier.found, visit.links, strict=True):
            stores += map(Store, (kept.stop, *kept.position), (link.stop, *link.position))
        return Phase((), apply("eq", frontier.here.stop, number), tuple(folds), tuple(stores))

    def _noting(self, path: int, cell: Sequence[Expr], condition: Expr) -> list[Store]:
        """Adds a cell to a trail. Those that a guessed length has no room for are still counted."""
        trail, listed = self._trails[path], self._listed[path]
        row = apply("min", listed, size(f"last row of {trail.name}", trail.shape[-2] - 1))
        targets = (trail.at(*self._entry, row, const(axis)) for axis in range(len(cell)))
        stores = [
            Store(target, cast(at, trail.dtype), condition) for target, at in zip(targets, cell, strict=True)
        ]
        return [*stores, Store(listed, apply("add", listed, 1), condition)]

    def _stream(self, stop: int) -> Expr:
        """The random bits of this visit. They do not depend on how many steps or rows the walk is given."""
        stream = cast(node("scalar", (), "int64", SEED), "uint64")
        for number in (*self._entry, apply("add", apply("mul", STEP, len(self._walk.stops)), stop)):
            stream = substream(stream, number)
        return stream

"""Keeps the cells that a walk has still to visit, and says which one is next.

A `Chain` has one such cell at a time. A `Tournament` has any number, and gives out the latest first, so a
cell is visited only after all that are derived from it, and its repeats come together.
"""

from collections.abc import Mapping

from semigemm.planning.sweeps.sweep import Fold, Loop, Phase, Store, register
from semigemm.problem.operands import Array
from semigemm.problem.walk import NOWHERE, Link, Walk
from semigemm.scalar.affine import index, size
from semigemm.scalar.build import FALSE, TRUE, apply, cast, const, substitute, where
from semigemm.scalar.expr import Expr
from semigemm.scalar.machine import both
from semigemm.semiring.accumulator import Element, folding

_NOWHERE = const(NOWHERE, "int64")


def local(name: str, *shape: int, dtype: str = "int64") -> Array:
    return Array.contiguous(f"#{name}", dtype, shape)


def assigning(name: str, guard: Expr, values: Mapping[Expr, Expr]) -> Phase:
    """The phase that works out all of the values, and then stores each to the load that is its key."""
    results = tuple(register(f"{name} {at}", target.dtype) for at, target in enumerate(values))
    outputs = tuple(cast(value, result.dtype) for value, result in zip(values.values(), results, strict=True))
    fold = Fold(TRUE, results, outputs, tuple(const(0, result.dtype) for result in results))
    return Phase((), guard, (fold,), tuple(map(Store, values, results)))


def _link_in(array: Array, *row: Expr) -> Link:
    """The link that is held along an array's last axis."""
    stop, *position = (array.at(*row, const(at)) for at in range(array.shape[-1]))
    return Link(stop, tuple(position))


def _fields(link: Link) -> Element:
    return link.stop, *link.position


class Chain:
    """A visit to the cell `here` stores its links to `found`. That cell `is_new` unless just listed."""

    def __init__(self, axes: int) -> None:
        cell = local("cell", 1 + axes)
        self.locals: tuple[Array, ...] = (cell,)
        self.here = _link_in(cell)
        self.found: tuple[Link, ...] = (self.here,)
        self.is_new, self.is_unfinished = TRUE, apply("le", 0, self.here.stop)

    def start(self, root: Link) -> dict[Expr, Expr]:
        """The value that each element of its locals starts with."""
        return dict(zip(_fields(self.here), _fields(root), strict=True))

    def advance(self) -> list[Phase]:
        """The phases that follow each visit."""
        return []


class Tournament(Chain):
    """Each waiting cell has a slot. A binary tree over the slots holds the greatest rank under each node.

    A visit's first link takes the slot of the visited cell, and its other links take new slots. Nothing is
    cleared: a node is read only once some slot under it has been used.
    """

    def __init__(self, walk: Walk, axes: int) -> None:
        super().__init__(axes)
        self._walk, self._depth = walk, (walk.steps * (walk.branches - 1)).bit_length()
        slots, found, state = 1 << self._depth, local("links", walk.branches, 1 + axes), local("frontier", 4)
        self._waiting, self._tree = local("waiting", slots, 1 + axes), local("tournament", 2 * slots, 2)
        self.locals = (*self.locals, found, state, self._waiting, self._tree)
        self.found = tuple(_link_in(found, const(at)) for at in range(walk.branches))
        self._slot, self._used, self._rank, self._earlier = (state.at(const(at)) for at in range(4))
        self.is_new, self.is_unfinished = apply("ne", self._rank, self._earlier), apply("le", 0, self._rank)

    def start(self, root: Link) -> dict[Expr, Expr]:
        state = {self._slot: const(0), self._used: const(1), self._earlier: _NOWHERE}
        state[self._rank] = self._rank_of(root)
        return super().start(root) | state | {link.stop: _NOWHERE for link in self.found}

    def advance(self) -> list[Phase]:
        first, *others = self.found
        phases, used = [self._placing(0, first, self._slot, self._used, TRUE)], self._used
        for number, link in enumerate(others, 1):
            leads_on = apply("le", 0, link.stop)
            phases.append(self._placing(number, link, used, used, leads_on))
            used = apply("add", used, cast(leads_on, "int64"))

        # The latest cell is next. Each repeat of it is a sample's own, but the best derivation is known.
        rank, slot = (self._tree.at(const(1), const(at)) for at in range(2))
        latest = _link_in(self._waiting, slot)
        is_known = apply("eq", rank, self._rank) if self._walk.samples is None else FALSE
        state = {self._slot: slot, self._used: used, self._rank: rank, self._earlier: self._rank}
        state |= zip(
            _fields(self.here), (where(is_known, _NOWHERE, latest.stop), *latest.position), strict=True
        )
        state |= {link.stop: _NOWHERE for link in self.found}
        return [*phases, assigning("next", self.is_unfinished, state)]

    def _placing(self, number: int, link: Link, slot: Expr, used: Expr, guard: Expr) -> Phase:
        """Puts a link in a slot. Each node above it is then the best of it and of the siblings on the way."""
        level, below, leaves = index("#level"), index("#below"), size("slots", 1 << self._depth)
        levels, leaf = size("levels", self._depth + 1), apply("add", leaves, slot)
        sibling = apply("xor", apply("shr", leaf, below), 1)
        is_used = apply("lt", apply("sub", apply("shl", sibling, below), leaves), used)
        accumulator = folding((_NOWHERE, const(0, "int64")), _later)
        best = tuple(register(f"best for link {number}.{at}", "int64") for at in range(2))
        outputs = _later(accumulator.finish, (self._rank_of(link), slot))
        term = tuple(self._tree.at(sibling, const(at)) for at in range(2))
        loop = Loop(below, level, levels)
        fold = Fold(TRUE, best, outputs, accumulator.init, (loop,), term, is_used, accumulator)
        stores = [Store(self._tree.at(apply("shr", leaf, level), const(at)), best[at]) for at in range(2)]
        pairs = zip(_fields(_link_in(self._waiting, slot)), _fields(link), strict=True)
        stores += (Store(target, value, apply("eq", level, 0)) for target, value in pairs)
        count = where(both(self.is_unfinished, guard), levels, 0)
        return Phase((Loop(level, count, levels),), TRUE, (fold,), tuple(stores))

    def _rank_of(self, link: Link) -> Expr:
        rank = _NOWHERE
        for number, stop in enumerate(self._walk.stops):
            (own,) = substitute([stop.rank], dict(zip(stop.cell, link.position, strict=False)))
            rank = where(apply("eq", link.stop, number), own, rank)
        return rank


def _later(a: Element, b: Element) -> Element:
    """Of two pairs of a rank and a slot, the one with the greater rank. Equal ranks are one cell."""
    return tuple(where(apply("lt", a[0], b[0]), y, x) for x, y in zip(a, b, strict=True))

"""A walk: the statement that follows each output's derivation back through the statements before it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple

from semigemm.problem.operands import Array
from semigemm.problem.problem import Problem
from semigemm.scalar.affine import index
from semigemm.scalar.expr import Expr, loads_in, var

NOWHERE = -1
"""The number of no stop, and the position of no cell."""

SEED = "#seed"
"""The name, among a call's scalars, of the number from which all its samples are drawn."""

HAS_WINNER = var("has winner", "bool")
"""In a link: whether the piece has a term that counts. If so, each reduced index stands for that term's."""

IS_OUTPUT = var("is output", "bool")
"""In a way's `counts`: whether this is the cell at which the walk starts."""

STREAM = var("stream", "uint64")
"""In a link: random bits that belong to this visit alone."""


class Link(NamedTuple):
    """A cell that another is derived from: the number of its stop, or `NOWHERE`, and its position there."""

    stop: Expr
    position: tuple[Expr, ...]


class Way(NamedTuple):
    """How the cells at which a piece arrives are derived. The piece's free indices are its stop's axes.

    If the way `selects`, one term of the piece's reduction is found first. The `winners` already hold its
    indices, if there are any such arrays. The links may also read the reduction's value, as `piece.result`.
    """

    piece: Problem
    counts: Expr  # false for a cell with no derivation, as one that is NaN or the semiring's zero
    links: tuple[Link, ...]
    selects: bool
    winners: tuple[Array, ...] = ()


@dataclass(frozen=True, eq=False)
class Stop:
    """An array that derivations may pass through: a table of a recurrence, or a statement's output."""

    name: str
    extents: Mapping[str, int]  # of its axes
    ways: tuple[Way, ...]
    rank: Expr  # a number for each cell, which is greater than that of any cell that it is derived from

    @property
    def cell(self) -> tuple[Expr, ...]:
        return tuple(map(index, self.extents))


class Path(NamedTuple):
    """The output that lists a table's cells, in `length` rows. The table may be no stop of the walk."""

    name: str
    stop: int
    axes: int
    length: int


@dataclass(frozen=True, eq=False)
class Walk:
    """Starts at each cell of `stops[root]`, and visits the cells that it is derived from, the latest first.

    It takes the best term of each reduction or, for each of its `samples`, a random one. It makes at most
    `steps` visits. If `is_measured`, the steps and the paths' lengths are guesses: see `tallies`.
    """

    stops: tuple[Stop, ...]
    root: int
    reported: tuple[Problem | None, int]  # the root's piece whose winners are outputs, and how many they are
    paths: tuple[Path, ...]
    steps: int
    is_measured: bool
    samples: int | None = None
    batches: int = 0  # how many first axes of every stop are a batch's, which no path lists

    assignment: ClassVar[str] = ":="

    @property
    def title(self) -> str:
        names = ", ".join(path.name for path in self.paths)
        return f"the {'paths' if self.samples is None else 'sampled paths'} through {names}"

    @property
    def entries(self) -> tuple[int, ...]:
        """The shape of the array of derivations."""
        shape = tuple(self.stops[self.root].extents.values())
        return (
            shape if self.samples is None else (*shape[: self.batches], self.samples, *shape[self.batches :])
        )

    @property
    def branches(self) -> int:
        """The most cells that one cell is derived from."""
        return max((len(way.links) for stop in self.stops for way in stop.ways), default=0)

    @cached_property
    def winners(self) -> tuple[Array, ...]:
        return tuple(Array.contiguous(f"#winner {n}", "int64", self.entries) for n in range(self.reported[1]))

    @cached_property
    def listings(self) -> tuple[Array, ...]:
        return tuple(
            Array.contiguous(f"#path of {path.name}", "int64", (*self.entries, path.length, path.axes))
            for path in self.paths
        )

    @cached_property
    def tallies(self) -> Array:
        """For each derivation, the rows that each path needs, and then 1 if the steps were too few."""
        return Array.contiguous("#tallies", "int64", (*self.entries, len(self.paths) + 1))

    @cached_property
    def reads(self) -> dict[str, Array]:
        """The arrays that must exist before it runs, by name."""
        found: dict[str, Array] = {}
        for way in (way for stop in self.stops for way in stop.ways):
            found |= replace(way.piece, checks=()).reads
            found.update((load.value.name, load.value) for load in loads_in([way.counts]))
            found.update((array.name, array) for array in way.winners)
        return found

    @property
    def makes(self) -> tuple[Array, ...]:
        return (*self.winners, *self.listings)

    @property
    def outputs(self) -> tuple[Array, ...]:
        return (*self.makes, self.tallies) if self.is_measured else self.makes

    def resized(self, steps: int, lengths: tuple[int, ...]) -> "Walk":
        paths = (path._replace(length=length) for path, length in zip(self.paths, lengths, strict=True))
        return replace(self, steps=steps, paths=tuple(paths))

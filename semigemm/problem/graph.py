"""A graph of statements: what every pass takes and gives."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, TypeVar

from semigemm.problem.operands import Array
from semigemm.problem.problem import Problem
from semigemm.problem.recurrence import Recurrence
from semigemm.problem.walk import Walk


@dataclass(frozen=True, eq=False)
class Either:
    """Runs `then` if the number in `risk` is at most `most`, and `otherwise` if it is greater or NaN.

    Each branch leaves the arrays `makes`, and may do so by keeping one that was there before.
    """

    risk: Array
    most: float
    then: tuple["Statement", ...]
    otherwise: tuple["Statement", ...]
    makes: tuple[Array, ...]

    @cached_property
    def reads(self) -> dict[str, Array]:
        found = {self.risk.name: self.risk}
        for branch in (self.then, self.otherwise):
            found |= Graph(branch, self.makes).inputs
        return found


Leaf = Problem | Recurrence
Statement = Leaf | Either | Walk


class Uses(Protocol):
    """Anything that reads some arrays and makes others, as a statement does."""

    @property
    def reads(self) -> Collection[str]: ...

    @property
    def makes(self) -> tuple[Array, ...]: ...


S = TypeVar("S", bound=Uses)


@dataclass(frozen=True, eq=False)
class Graph:
    """Statements in the order in which they run. Each reads inputs, and what earlier ones have made.

    An array that a statement makes, and that is not among the `outputs`, is a temporary.
    """

    statements: tuple[Statement, ...]
    outputs: tuple[Array, ...]

    @cached_property
    def inputs(self) -> dict[str, Array]:
        """The arrays that must exist before the graph runs, by name."""
        found = {array.name: array for array in self.outputs}
        for statement in reversed(self.statements):
            for array in statement.makes:
                found.pop(array.name, None)
            found.update(statement.reads)
        return found

    @property
    def leaves(self) -> Iterator[Leaf]:
        """Every statement that is not a choice or a walk, those in branches included."""
        for statement in self.statements:
            if isinstance(statement, Either):
                yield from Graph((*statement.then, *statement.otherwise), ()).leaves
            elif not isinstance(statement, Walk):
                yield statement

    @property
    def problems(self) -> Iterator[Problem]:
        """The leaves that are not recurrences."""
        return (leaf for leaf in self.leaves if isinstance(leaf, Problem))

    def mapped(self, change: Callable[[Problem], Problem]) -> "Graph":
        """The graph with each of its problems changed."""

        def changed(statement: Statement) -> Statement:
            if not isinstance(statement, Either):
                return change(statement) if isinstance(statement, Problem) else statement
            then, otherwise = (tuple(map(changed, part)) for part in (statement.then, statement.otherwise))
            return replace(statement, then=then, otherwise=otherwise)

        return Graph(tuple(map(changed, self.statements)), self.outputs)

    def reached_from(self, names: Iterable[str]) -> set[str]:
        """These arrays, and all that are computed from them."""
        reached = set(names)
        for leaf in self.leaves:
            if not reached.isdisjoint(leaf.reads):
                reached.update(array.name for array in leaf.outputs)
        return reached

    def pruned(self) -> "Graph":
        """The graph without the statements that no output needs."""
        needed, kept = {array.name for array in self.outputs}, []
        for statement in reversed(self.statements):
            written = statement.outputs if isinstance(statement, Problem) else ()
            if any(array.name in needed for array in (*written, *statement.makes)):
                kept.append(statement)
                needed.update(statement.reads)
        return Graph(tuple(reversed(kept)), self.outputs)


def with_last_uses(statements: Sequence[S], kept: Iterable[Array]) -> list[tuple[S, tuple[Array, ...]]]:
    """Each statement, and the temporaries that can be freed once it has run."""
    made = {array.name: array for statement in statements for array in statement.makes}
    needed, result = {array.name for array in kept}, []
    for statement in reversed(statements):
        used = dict.fromkeys((*statement.reads, *(array.name for array in statement.makes)))
        result.append((statement, tuple(made[name] for name in used if name in made and name not in needed)))
        needed.update(used)
    return result[::-1]

"""A graph of statements: what every pass takes and gives."""

from collections.abc import Iterator
from dataclasses import dataclass

from semigemm.problem.operands import Array
from semigemm.problem.problem import Problem


@dataclass(frozen=True, eq=False)
class Graph:
    """Statements in the order in which they run. Each reads operands, and what earlier ones have written.

    An array that a statement makes, and that is not among the `outputs`, is a temporary.
    """

    statements: tuple[Problem, ...]
    outputs: tuple[Array, ...]

    def __iter__(self) -> Iterator[Problem]:
        return iter(self.statements)

"""What the compiler knows of a sparse matrix: its pattern, and the dense arrays that hold it.

A pattern is stored by compressed rows. The entries of row `i` are those from `starts[i]` up to
`starts[i+1]`, and their `columns` rise. A matrix that is stored by columns is the transpose of such a one.
"""

import enum
from dataclasses import dataclass

from semigemm.problem.operands import Array


class Role(enum.Enum):
    """What one of a pattern's arrays holds."""

    STARTS = "starts"  # the first entry of each row, and then the number of entries
    COLUMNS = "columns"  # the column of each entry
    ROWS = "rows"  # the row of each entry
    LONGEST = "longest row"  # a number: the most entries that one row has
    ORDER = "order"  # of a transpose: where each entry is in the pattern that it comes from
    TERMS = "starts of terms"  # of a product: the first term of each entry, and then the number of terms
    LEFT = "left entries"  # of a product: the entry of the first pattern that each term multiplies
    RIGHT = "right entries"  # and that of the second


@dataclass(frozen=True)
class Pattern:
    """The places of a matrix that hold an entry.

    An operand's pattern has no `sources`. A transpose has one, and a product has two.
    """

    name: str
    shape: tuple[int, int]
    sources: tuple["Pattern", ...] = ()
    is_checked: bool = True  # if not, its columns may be anything, and must be kept within their axis

    @property
    def transposed(self) -> "Pattern":
        return Pattern(f"{self.name} transposed", (self.shape[1], self.shape[0]), (self,))

    def times(self, other: "Pattern") -> "Pattern":
        return Pattern(f"({self.name} times {other.name})", (self.shape[0], other.shape[1]), (self, other))


@dataclass(frozen=True)
class Part:
    """One array of a pattern. A call receives it as an operand of this `name`."""

    role: Role
    pattern: Pattern

    @property
    def name(self) -> str:
        return f"{self.role.value} of {self.pattern.name}"


@dataclass(frozen=True)
class Sparse:
    """A sparse operand or result. Its values are an array with one axis, along the pattern's entries."""

    pattern: Pattern
    is_transposed: bool  # whether the pattern's rows are its columns

    @property
    def shape(self) -> tuple[int, int]:
        rows, columns = self.pattern.shape
        return (columns, rows) if self.is_transposed else (rows, columns)


class MissingParts(Exception):
    """Asks the caller to bind again, with these among the operands."""

    def __init__(self, *parts: Part) -> None:
        self.parts = parts


_PREFIXES = ("values of ", *(f"{role.value} of " for role in Role))


def values_name(operand: str) -> str:
    return f"values of {operand}"


def is_part(name: str) -> bool:
    """Whether this names an array of a sparse operand. No text can hold such a name."""
    return name.startswith(_PREFIXES)


def holds_starts(array: Array) -> bool:
    """Whether the array cuts a range into rows that follow one another."""
    return array.name.startswith(f"{Role.STARTS.value} of ")


def holds_pattern(array: Array) -> bool:
    """Whether the array is one of a pattern's."""
    return is_part(array.name) and not array.name.startswith(values_name(""))


def holds_order(array: Array) -> bool:
    """Whether the array is a transpose's order, in which no entry is repeated."""
    return array.name.startswith(f"{Role.ORDER.value} of ")

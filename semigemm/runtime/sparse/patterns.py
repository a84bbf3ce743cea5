"""Work on the patterns of sparse matrices: looking for faults, transposing, and multiplying."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

from semigemm.errors import DomainError
from semigemm.runtime.libraries import library_of
from semigemm.runtime.libraries.base import TRACED


class Compressed(NamedTuple):
    """A pattern's arrays, which are contiguous: see `problem.sparse`."""

    shape: tuple[int, int]
    starts: Any
    columns: Any


class Findings(NamedTuple):
    """What a look at a pattern has found. Each field means something only if those before it are true."""

    has_rows: bool  # whether the starts run from 0 to the number of entries, and never fall
    is_inside: bool  # whether every column is within the shape
    is_sorted: bool  # whether the columns of each row rise, so that none is repeated
    longest: int  # the most entries of a row


Surveyor = Callable[[int, int, int], Callable[[], Findings]]
"""Starts to look at a pattern, given the addresses of its starts and columns, and the stream that makes them.

The result waits for the findings, once. Nothing is read out of bounds, whatever the arrays hold.
"""


class Product(NamedTuple):
    """The pattern of a product, and the terms of its entries, in the order of the index that is summed."""

    pattern: Compressed
    terms: Any  # where each entry's terms start
    left: Any  # the first pattern's entry in each term
    right: Any


class Patterns(ABC):
    """The operations on patterns, for the arrays of one library."""

    @abstractmethod
    def surveyor(self, like: Compressed) -> Surveyor:
        """What looks at any pattern with the shape, lengths, dtypes and device of this one."""

    def start_survey(self, pattern: Compressed) -> Callable[[], Findings]:
        library = library_of(pattern.starts)
        (signature, starts, _), (_, columns, _) = (library.view(array, "a pattern") for array in pattern[1:])
        if signature.device is TRACED:
            raise DomainError("a call with a sparse matrix cannot be traced by PyTorch")
        stream = 0 if signature.device == "cpu" else library.stream(pattern.starts, signature.device)
        return self.surveyor(pattern)(starts, columns, stream)

    def survey(self, pattern: Compressed) -> Findings:
        return self.start_survey(pattern)()

    @abstractmethod
    def rows(self, pattern: Compressed) -> Any:
        """The row of each entry."""

    @abstractmethod
    def transposed(self, pattern: Compressed) -> tuple[Compressed, Any]:
        """The transpose, and the place that each of its entries has in the pattern."""

    @abstractmethod
    def product(self, first: Compressed, second: Compressed) -> Product: ...


def index_dtype(*limits: int) -> str:
    """The narrower dtype that holds numbers up to these."""
    return "int32" if max(limits) < 2**31 - 2 else "int64"

"""What the runtime needs from a library of sparse matrices, and the checks that all of them share."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from semigemm.errors import DomainError, ShapeError
from semigemm.runtime.forks import imported
from semigemm.runtime.sparse.patterns import Compressed, Findings, Patterns
from semigemm.scalar import dtypes


class Stored(NamedTuple):
    """A matrix by compressed rows or columns. Its arrays may be the user's, and are never written."""

    pattern: Compressed
    values: Any
    is_transposed: bool  # whether the pattern's rows are the matrix's columns
    is_vouched_for: bool  # whether its library says that it is sorted, and has no duplicates


class Format(ABC):
    """The adapter for one matrix."""

    def __init__(self, matrix: Any, name: str) -> None:
        self.matrix, self.name = matrix, name
        if len(matrix.shape) != 2:
            raise ShapeError(
                f"{name} is sparse, so it must have two axes, but its shape is {tuple(matrix.shape)}"
            )

    @property
    @abstractmethod
    def patterns(self) -> Patterns:
        """What works on its pattern."""

    @abstractmethod
    def own(self) -> Stored | None:
        """The matrix's own arrays just as they are, if it is compressed by rows or columns."""

    @abstractmethod
    def stored(self) -> Stored:
        """Those arrays or a conversion of the matrix, with lengths and dtypes that kernels can take."""

    @abstractmethod
    def tidied(self, stored: Stored) -> Stored:
        """A copy whose rows are sorted, with duplicates combined as the library combines them."""

    @abstractmethod
    def adopted(self, array: Any) -> Any:
        """An array on the matrix's device, as one of its library's, with no copy."""

    @abstractmethod
    def built(self, pattern: Compressed, values: Any, is_transposed: bool, copy: bool) -> Any:
        """A new matrix of the library, which takes the pattern's arrays as its own unless told to `copy`."""

    def storable(self, winners: Any) -> Any:
        """Winners of int64, in a dtype that the library's matrices can hold."""
        return winners

    def malformed(self, fault: str) -> DomainError:
        return DomainError(f"{self.name} is not a well-formed sparse matrix: {fault}")

    def check_arrays(self, values: Any, *indices: Any) -> None:
        """Refuses arrays that no kernel could read safely."""
        if any(len(array.shape) != 1 for array in (values, *indices)):
            raise self.malformed("its values and its indices must each have one axis")
        for dtype in (
            dtypes.name_of(array.dtype, f"the dtype of {self.name}'s indices") for array in indices
        ):
            if not dtypes.is_integer(dtype):
                raise self.malformed(f"its indices must be integers, but are {dtype}")
        if len(values) != len(indices[-1]):
            raise self.malformed(f"it has {len(values):,} values for {len(indices[-1]):,} indices")

    def check_compressed(self, stored: Stored) -> Stored:
        pattern = stored.pattern
        self.check_arrays(stored.values, pattern.starts, pattern.columns)
        if len(pattern.starts) != pattern.shape[0] + 1:
            lines = f"{pattern.shape[0]:,} {'columns' if stored.is_transposed else 'rows'}"
            raise self.malformed(
                f"it has {len(pattern.starts):,} pointers for {lines}, and needs one more than those"
            )
        if len(pattern.columns) and not pattern.shape[1]:  # no kernel could keep such an index in bounds
            raise self._outside(stored)
        return stored

    def check_coordinates(self, values: Any, rows: Any, columns: Any) -> None:
        """A library's conversion trusts these, and would write anywhere."""
        for indices, length, line in zip((rows, columns), self.matrix.shape, ("row", "column"), strict=True):
            self.check_arrays(values, indices)
            if len(indices) and not 0 <= int(indices.min()) <= int(indices.max()) < length:
                raise self.malformed(f"a {line} index is outside 0:{length}")

    def check_findings(self, stored: Stored, findings: Findings) -> None:
        if not findings.has_rows:
            entries = f"its {len(stored.values):,} entries"
            raise self.malformed(f"its pointers must run from 0 to the number of {entries}, and never fall")
        if not findings.is_inside:
            raise self._outside(stored)

    def _outside(self, stored: Stored) -> DomainError:
        line = "row" if stored.is_transposed else "column"
        return self.malformed(f"a {line} index is outside 0:{stored.pattern.shape[1]}")


def host_patterns() -> Patterns:
    patterns: Patterns = imported("semigemm.cpu.rows.patterns").PATTERNS
    return patterns


def device_patterns(operations: Any) -> Patterns:
    """What works on patterns that lie on a GPU, with these `sorting.Operations`."""
    patterns: Patterns = imported("semigemm.cuda.rows.patterns").DevicePatterns(operations)
    return patterns

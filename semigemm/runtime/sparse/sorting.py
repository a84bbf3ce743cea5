"""Works on patterns with an array library's own sorts and sums, so that they stay on their GPU."""

from typing import Any, Protocol

from semigemm.runtime.sparse.patterns import Compressed, Product


class Operations(Protocol):
    """The few functions of NumPy that are needed, which CuPy has too. New arrays are on one device."""

    def arange(self, stop: int, /) -> Any: ...
    def zeros(self, length: int, /, dtype: Any) -> Any: ...
    def argsort(self, keys: Any, /, *, kind: str) -> Any: ...
    def searchsorted(self, ordered: Any, values: Any, /, *, side: str) -> Any: ...
    def flatnonzero(self, flags: Any, /) -> Any: ...
    def asarray(self, array: Any, /, dtype: Any) -> Any: ...


class SortingPatterns:
    """The methods of `Patterns` that make new arrays."""

    def __init__(self, operations: Operations) -> None:
        self._xp = operations

    def rows(self, pattern: Compressed) -> Any:
        return self._owners(pattern.starts, len(pattern.columns))

    def transposed(self, pattern: Compressed) -> tuple[Compressed, Any]:
        (rows, width), order = pattern.shape, self._xp.argsort(pattern.columns, kind="stable")
        starts = self.starts_of(pattern.columns[order], width)
        return Compressed((width, rows), starts, self.rows(pattern)[order]), order

    def product(self, first: Compressed, second: Compressed) -> Product:
        # 1. Every term, by its row and then by the index that is summed.
        xp, other_starts = self._xp, self._wide(second.starts)
        before = xp.zeros(len(first.columns) + 1, dtype="int64")
        before[1:] = (other_starts[1:] - other_starts[:-1])[first.columns].cumsum(0)
        total = int(before[-1])
        left = self._owners(before, total)
        right = xp.arange(total) + (other_starts[first.columns] - before[:-1])[left]

        # 2. Sorted by their places, the terms of an entry lie together and keep their order.
        shape, columns = (first.shape[0], second.shape[1]), second.columns[right]
        if shape[0] * shape[1] < 2**63:
            order = xp.argsort((self.rows(first) * shape[1])[left] + columns, kind="stable")
        else:
            order = xp.argsort(columns, kind="stable")
            order = order[xp.argsort(self.rows(first)[left[order]], kind="stable")]

        # 3. An entry opens where a row does, and where the column changes.
        columns, row_starts = columns[order], before[first.starts]
        opens = xp.zeros(total + 1, dtype="bool")
        opens[1:-1] = columns[1:] != columns[:-1]
        opens[row_starts] = True
        terms = xp.flatnonzero(opens)
        pattern = Compressed(shape, xp.searchsorted(terms, row_starts, side="left"), columns[terms[:-1]])
        return Product(pattern, terms, left[order], right[order])

    def starts_of(self, rows: Any, count: int) -> Any:
        """Where each of so many rows starts, given the row of each entry in rising order."""
        return self._xp.searchsorted(self._wide(rows), self._xp.arange(count + 1), side="left")

    def _owners(self, starts: Any, count: int) -> Any:
        """The row that each of so many entries lies in."""
        return self._xp.searchsorted(self._wide(starts), self._xp.arange(count), side="right") - 1

    def _wide(self, array: Any) -> Any:
        return self._xp.asarray(array, dtype="int64")

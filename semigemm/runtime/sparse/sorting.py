"""Works on patterns with an array library's own sorts and sums, so that they stay on their GPU."""

from typing import Any, Protocol

from semigemm.runtime.sparse.patterns import Compressed, Findings, Patterns, Product


class Operations(Protocol):
    """The few functions of NumPy that are needed, which CuPy has too. New arrays are on one device."""

    def arange(self, stop: int, /) -> Any: ...
    def zeros(self, length: int, /, dtype: Any) -> Any: ...
    def argsort(self, keys: Any, /, *, kind: str) -> Any: ...
    def searchsorted(self, ordered: Any, values: Any, /, *, side: str) -> Any: ...
    def flatnonzero(self, flags: Any, /) -> Any: ...
    def stack(self, arrays: list[Any], /) -> Any: ...
    def asarray(self, array: Any, /, dtype: Any) -> Any: ...


class SortingPatterns(Patterns):
    def __init__(self, operations: Operations) -> None:
        self._xp = operations

    def survey(self, pattern: Compressed) -> Findings:
        xp, starts, columns = self._xp, self._wide(pattern.starts), pattern.columns
        lengths = starts[1:] - starts[:-1]
        falls = xp.zeros(len(columns) + 1, dtype="bool")
        falls[1:-1] = columns[1:] <= columns[:-1]
        falls[starts.clip(0, len(columns))] = False  # a row may start with any column
        zero = xp.zeros(1, dtype="int64")
        ends = (end for each in (starts, lengths, columns) for end in _extremes(each if len(each) else zero))
        numbers = [self._wide(number) for number in (starts[0], starts[-1], falls.any(), *ends)]
        first, last, has_falls, least, most, shortest, longest, low, high = xp.stack(numbers).tolist()
        has_rows = first == least == 0 and last == most == len(columns) and shortest >= 0
        return Findings(
            has_rows, not len(columns) or 0 <= low <= high < pattern.shape[1], not has_falls, longest
        )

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
        right = xp.arange(total) - before[left] + other_starts[first.columns[left]]

        # 2. Sorted by column and then by row, the terms of an entry lie together and keep their order.
        rows, columns = self.rows(first)[left], self._wide(second.columns[right])
        order = xp.argsort(columns, kind="stable")
        order = order[xp.argsort(rows[order], kind="stable")]
        rows, columns = rows[order], columns[order]
        opens = ~xp.zeros(total + 1, dtype="bool")
        opens[1:-1] = (rows[1:] != rows[:-1]) | (columns[1:] != columns[:-1])
        terms, shape = xp.flatnonzero(opens), (first.shape[0], second.shape[1])
        pattern = Compressed(shape, self.starts_of(rows[terms[:-1]], shape[0]), columns[terms[:-1]])
        return Product(pattern, terms, left[order], right[order])

    def starts_of(self, rows: Any, count: int) -> Any:
        """Where each of so many rows starts, given the row of each entry in rising order."""
        return self._xp.searchsorted(self._wide(rows), self._xp.arange(count + 1), side="left")

    def _owners(self, starts: Any, count: int) -> Any:
        """The row that each of so many entries lies in."""
        return self._xp.searchsorted(self._wide(starts), self._xp.arange(count), side="right") - 1

    def _wide(self, array: Any) -> Any:
        return self._xp.asarray(array, dtype="int64")


def _extremes(array: Any) -> tuple[Any, Any]:
    return array.min(), array.max()

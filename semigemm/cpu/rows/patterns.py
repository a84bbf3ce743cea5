"""Kernels that look at a sparse matrix's pattern, or make a new one. They know nothing of its values."""

import struct
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from semigemm.cpu import backend, kernels
from semigemm.cpu.processor import host
from semigemm.errors import HostMemoryError
from semigemm.runtime.sparse.patterns import Compressed, Findings, Patterns, Product, Surveyor, index_dtype

_TERMS_AT_ONCE = 1 << 22  # of a product, between two looks for Ctrl-C

_SURVEY = """
    # 1. A row may start with any column, so a fall there is no fault.
    falls, longest = 0, 0
    top, count = broadcast(UNSIGNED(0), LANES), broadcast(int32(0), LANES)
    for block in range(0, rows, 256):
        begin = int64(load(starts, block))
        start = begin
        for row in range(block, minimum(block + 256, rows)):
            stop = int64(load(starts, row + 1))
            if (start < 0) | (stop < start) | (entries < stop):
                return
            longest = maximum(longest, stop - start)
            start = stop

        # 2. As an unsigned number, a negative column is the greatest of all.
        for first in range(begin, start, LANES):
            prefetch(columns, first + 2048, LANES)
            live = prefix(start - first, LANES)
            top = maximum(top, UNSIGNED(load(columns, first, live)))
            if first > 0:
                fell = load(columns, first, live) <= load(columns, first - 1, live)
                count = count + int32(fell & mask(live))
            elif start > 1:
                rest = prefix(minimum(start, LANES) - 1, LANES)
                count = count + int32((load(columns, 1, rest) <= load(columns, 0, rest)) & mask(rest))
        for row in range(block, minimum(block + 256, rows)):
            at = int64(load(starts, row))
            if (0 < at) & (at < load(starts, row + 1)):
                falls -= int64(load(columns, at) <= load(columns, at - 1))
    store(found, 0, int64((load(starts, 0) == 0) & (load(starts, rows) == entries)))
    store(found, 1, longest)
    store(found, 2, falls)
    store(found, 3, int64(count))
    store(found, 3 + LANES, int64(top))
"""

_TRANSPOSE = """
    # 1. Count each column's entries, two places on, so that the last step leaves the starts behind.
    for entry in range(entries):
        at = int64(load(columns, entry)) + 2
        store(new_starts, at, load(new_starts, at) + 1)
    for at in range(2, width + 2):
        store(new_starts, at, load(new_starts, at) + load(new_starts, at - 1))

    # 2. Deal the entries out to their columns.
    for row in range(rows):
        for entry in range(int64(load(starts, row)), int64(load(starts, row + 1))):
            prefetch(new_starts, int64(load(columns, minimum(entry + 48, entries - 1))) + 1, 1)
            later = int64(load(new_starts, int64(load(columns, minimum(entry + 24, entries - 1))) + 1))
            prefetch(new_columns, later, 1)
            prefetch(order, later, 1)
            at = int64(load(columns, entry)) + 1
            place = int64(load(new_starts, at))
            store(new_starts, at, place + 1)
            store(new_columns, place, row)
            store(order, place, entry)
"""

# Three levels of bits mark the columns that a row has reached, so that they can be read in rising order.
_PRODUCT = """
    made, term = int64(load(new_starts, first_row)), int64(load(terms, int64(load(new_starts, first_row))))
    for row in range(first_row, last_row):
        # 1. Count the terms in each column.
        start, stop = int64(load(starts, row)), int64(load(starts, row + 1))
        for entry in range(start, stop):
            prefetch(other_starts, int64(load(columns, minimum(entry + 16, entries - 1))), 1)
            later = int64(load(columns, minimum(entry + 8, entries - 1)))
            prefetch(other_columns, int64(load(other_starts, later)), 16)
            middle = int64(load(columns, entry))
            for other in range(int64(load(other_starts, middle)), int64(load(other_starts, middle + 1))):
                column = int64(load(other_columns, other))
                store(counts, column, load(counts, column) + 1)
                store(low, column >> 6, load(low, column >> 6) | (1 << (column & 63)))
                store(mid, column >> 12, load(mid, column >> 12) | (1 << ((column >> 6) & 63)))
                store(high, column >> 18, load(high, column >> 18) | (1 << ((column >> 12) & 63)))

        # 2. Each marked column becomes an entry, and its count becomes the place of its next term.
        first = made
        for top in range(highs):
            highs_left = load(high, top)
            store(high, top, 0)
            while highs_left:
                group, highs_left = top * 64 + lowest(highs_left), highs_left & (highs_left - 1)
                mids_left = load(mid, group)
                store(mid, group, 0)
                while mids_left:
                    part, mids_left = group * 64 + lowest(mids_left), mids_left & (mids_left - 1)
                    lows_left = load(low, part)
                    store(low, part, 0)
                    while lows_left:
                        column, lows_left = part * 64 + lowest(lows_left), lows_left & (lows_left - 1)
                        count = int64(load(counts, column))
                        store(counts, column, term)
                        store(new_columns, made, column)
                        made, term = made + 1, term + count
                        store(terms, made, term)
        store(new_starts, row + 1, made)

        # 3. Deal the terms out to their entries.
        for entry in range(start, stop):
            middle = int64(load(columns, entry))
            for other in range(int64(load(other_starts, middle)), int64(load(other_starts, middle + 1))):
                column = int64(load(other_columns, other))
                place = int64(load(counts, column))
                store(counts, column, place + 1)
                store(left, place, entry)
                store(right, place, other)
        for at in range(first, made):
            store(counts, int64(load(new_columns, at)), 0)
"""

_LANES = 16


class HostPatterns(Patterns):
    """Takes any arrays of the host, and gives NumPy's. Only a surveyor takes an unchecked pattern."""

    def surveyor(self, like: Compressed) -> Surveyor:
        (rows, width), starts, columns = _in_numpy(like)
        entries, limit = len(columns), min(width, int(np.iinfo(columns.dtype).max) + 1)
        kinds = ("starts", starts.dtype.name), ("columns", columns.dtype.name), ("found", "int64")
        constants = f"LANES, UNSIGNED = {_LANES}, u{columns.dtype.name}"
        kernel = _kernel(_SURVEY, constants, (*kinds, ("rows", ""), ("entries", "")))

        def findings(starts: int, columns: int) -> Findings:
            found = np.zeros(3 + 2 * _LANES, np.int64)
            kernel(struct.pack("5Q", starts, columns, found.ctypes.data, rows, entries), b"")
            has_rows, longest, falls, *lanes = found.tolist()
            is_inside = not entries or 0 <= min(lanes[_LANES:]) <= max(lanes[_LANES:]) < limit
            return Findings(bool(has_rows), is_inside, (falls + sum(lanes[:_LANES])) % 2**32 == 0, longest)

        return lambda starts, columns, stream: partial(findings, starts, columns)

    def rows(self, pattern: Compressed) -> Any:
        numbers = np.arange(pattern.shape[0], dtype=index_dtype(*pattern.shape))
        return np.repeat(numbers, np.diff(np.asarray(pattern.starts)))

    def transposed(self, pattern: Compressed) -> tuple[Compressed, Any]:
        pattern = _in_numpy(pattern)
        (rows, width), entries = pattern.shape, len(pattern.columns)
        dtype = index_dtype(rows, width, entries)
        starts, columns, order = (
            np.zeros(width + 2, dtype),
            np.empty(entries, dtype),
            np.empty(entries, dtype),
        )
        old = {
            "starts": pattern.starts,
            "columns": pattern.columns,
            "rows": rows,
            "width": width,
            "entries": entries,
        }
        _run(_TRANSPOSE, new_starts=starts, new_columns=columns, order=order, **old)
        return Compressed((width, rows), starts[:-1], columns), order

    def product(self, first: Compressed, second: Compressed) -> Product:
        first, second = _in_numpy(first), _in_numpy(second)
        rows, width = first.shape[0], second.shape[1]
        before = np.zeros(len(first.columns) + 1, np.int64)  # the terms before each entry of the first
        np.cumsum(np.diff(second.starts)[first.columns], out=before[1:])
        total = int(before[-1])
        dtype = index_dtype(rows, width, total, len(first.columns), len(second.columns))
        if (needed := 2 * total * np.dtype(dtype).itemsize) > (free := backend.get().free_memory()):
            message = f"a product of sparse matrices needs {needed:,} bytes to list its {total:,} terms"
            raise HostMemoryError(f"{message}, but the host has {free:,}; multiply some rows at a time")

        # Memory that is never written costs nothing, so there is room for an entry for each term.
        starts, terms = np.zeros(rows + 1, dtype), np.zeros(total + 1, dtype)
        columns, left, right = (np.empty(total, dtype) for _ in range(3))
        marks = {
            name: np.zeros((width >> shift) + 1, np.int64)
            for name, shift in (("low", 6), ("mid", 12), ("high", 18))
        }
        arrays = {
            "starts": first.starts, "columns": first.columns, "other_starts": second.starts,
            "other_columns": second.columns, "new_starts": starts, "new_columns": columns, "terms": terms,
            "left": left, "right": right, "counts": np.zeros(width, dtype), **marks,
        }  # fmt: skip
        cuts = np.searchsorted(before[first.starts], range(_TERMS_AT_ONCE, total, _TERMS_AT_ONCE)).tolist()
        for begin, end in zip([0, *cuts], [*cuts, rows], strict=True):
            _run(
                _PRODUCT,
                **arrays,
                first_row=begin,
                last_row=end,
                highs=len(marks["high"]),
                entries=len(first.columns),
            )
        count = int(starts[-1])
        return Product(Compressed((rows, width), starts, columns[:count]), terms[: count + 1], left, right)


def _in_numpy(pattern: Compressed) -> Compressed:
    return Compressed(pattern.shape, np.asarray(pattern.starts), np.asarray(pattern.columns))


def _run(body: str, **arguments: Any) -> None:
    """Runs a kernel whose body calls these contiguous arrays and numbers by their names."""
    kinds = tuple(
        (name, value.dtype.name if isinstance(value, np.ndarray) else "") for name, value in arguments.items()
    )
    words = [value.ctypes.data if isinstance(value, np.ndarray) else value for value in arguments.values()]
    _kernel(body, "", kinds)(struct.pack(f"{len(words)}Q", *words), b"")


@lru_cache(maxsize=64)
def _kernel(body: str, constants: str, kinds: Sequence[tuple[str, str]]) -> Any:
    lines = ["from semigemm.cpu.primitives import *", constants, "@kernel", "def compute(call, setup):"]
    for at, (name, dtype) in enumerate(kinds):
        lines.append(
            f"    {name} = " + (f"pointer(word(call, {at}), {dtype})" if dtype else f"word(call, {at})")
        )
    return kernels.load("\n".join(lines) + body, host()).function("compute")


PATTERNS = HostPatterns()

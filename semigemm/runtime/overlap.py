"""Finds the inputs whose memory an output overlaps."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from semigemm.errors import ShapeError
from semigemm.problem.operands import Array
from semigemm.runtime.layouts import byte_range, host_view


class Overlaps(NamedTuple):
    """See `Settings`. An output that is also read counts as overlapping itself."""

    overlapping: frozenset[str] = frozenset()
    identical: frozenset[str] = frozenset()


_NONE = Overlaps()


class OverlapFinder:
    """With `copied`, kernels get a copy of each array, so different arrays never overlap."""

    def __init__(self, arrays: Mapping[str, Array], outputs: Sequence[str], copied: bool) -> None:
        ranges = {name: byte_range(array) for name, array in arrays.items()} if outputs else {}
        self._fields = list(combinations((arrays[name] for name in outputs), 2))
        self._pairs = []
        for output in outputs:
            low, high = ranges[output]
            for name in [output] if copied else arrays:
                (first, end), same_layout = ranges[name], arrays[name][1:] == arrays[output][1:]
                self._pairs.append((output, name, low - end, high - first, same_layout))

    def __call__(self, addresses: Mapping[str, int]) -> Overlaps:
        """Raises if two fields of the output share an element."""
        for a, b in self._fields:  # NumPy compares addresses and reads nothing, so they may be a device's
            if np.shares_memory(host_view(a, addresses[a.name]), host_view(b, addresses[b.name])):
                raise ShapeError(f"{a.name} and {b.name} cannot both be written to: they share memory")
        overlapping, shifted = set(), set()
        for output, name, low, high, same_layout in self._pairs:
            gap = addresses[name] - addresses[output]
            if low < gap < high:
                if gap or not same_layout or name in overlapping:
                    shifted.add(name)
                overlapping.add(name)
        if not overlapping:
            return _NONE
        return Overlaps(frozenset(overlapping), frozenset(overlapping - shifted))

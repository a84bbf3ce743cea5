"""Finds the inputs whose memory an output overlaps."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from semigemm.problem.operands import Array
from semigemm.runtime.layouts import byte_range


class Overlaps(NamedTuple):
    """See `Settings`. An output that is also read counts as overlapping itself."""

    overlapping: frozenset[str] = frozenset()
    identical: frozenset[str] = frozenset()


class OverlapFinder:
    """With `copied`, kernels get a copy of each array, so different arrays never overlap."""

    def __init__(self, arrays: Mapping[str, Array], outputs: Sequence[str], copied: bool) -> None:
        ranges = {name: byte_range(array) for name, array in arrays.items()} if outputs else {}
        self._pairs = []
        for output in outputs:
            low, high = ranges[output]
            for name in [output] if copied else arrays:
                (first, end), same_layout = ranges[name], arrays[name][1:] == arrays[output][1:]
                self._pairs.append((output, name, low - end, high - first, same_layout))

    def __call__(self, addresses: Mapping[str, int]) -> Overlaps:
        overlapping, shifted = set(), set()
        for output, name, low, high, same_layout in self._pairs:
            gap = addresses[name] - addresses[output]
            if low < gap < high:
                if gap or not same_layout or name in overlapping:
                    shifted.add(name)
                overlapping.add(name)
        return Overlaps(frozenset(overlapping), frozenset(overlapping - shifted))

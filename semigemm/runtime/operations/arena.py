"""Hands out the parts of one block of a framework's memory, for the temporaries of one run."""

import weakref
from typing import Any

from semigemm.runtime.placement import Allocator
from semigemm.scalar.affine import ceil_div

ALIGNMENT = 256  # bytes


class _Lease:
    """Keeps a part of the block in use for as long as it lives."""


class Arena:
    """An `Allocator` for work on one stream. What does not fit the block comes from `otherwise`."""

    def __init__(self, address: int, size: int, otherwise: Allocator) -> None:
        self._start, self._stop, self._otherwise = _aligned(address), address + size, otherwise
        self._parts: list[tuple[int, int, weakref.ref[_Lease]]] = []  # in the order of their addresses

    def __call__(self, size: int) -> tuple[Any, int]:
        self._parts = [part for part in self._parts if part[2]() is not None]
        address, place = self._start, 0
        for start, stop, _ in self._parts:
            if address + size <= start:
                break
            address, place = _aligned(stop), place + 1
        if address + size > self._stop:
            return self._otherwise(size)
        lease = _Lease()
        self._parts.insert(place, (address, address + size, weakref.ref(lease)))
        return lease, address


def room_for(peak: int) -> int:
    """The size of a block for temporaries that take `peak` bytes at once, with some to spare for gaps."""
    return peak and peak + peak // 8 + 32 * ALIGNMENT


def _aligned(address: int) -> int:
    return ALIGNMENT * ceil_div(address, ALIGNMENT)

"""Gives one address to memory that is mapped twice, as by two `np.memmap`s of one file.

Overlap is found by comparing addresses, and two mappings of the same bytes have different ones.
"""

import sys
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from semigemm.runtime.libraries import library_of

# Each file is given a stretch of addresses above any real one. Nothing is ever read at them.
_FIRST_FILE, _FILE_SIZE = 1 << 60, 1 << 50

# Reading the process's mappings takes about a millisecond, so a lender's memory is looked up only once
# if no file is behind it.
_not_in_a_file: WeakKeyDictionary[Any, range] = WeakKeyDictionary()


class _Region(NamedTuple):
    """One mapping of this process. Shared memory counts as a file."""

    addresses: range
    file: tuple[bytes, int] | None  # its device and inode
    offset: int  # of the first address, in the file


def comparable(
    addresses: Mapping[str, int], owners: Mapping[str, Any], outputs: Sequence[str]
) -> Mapping[str, int]:
    """The host arrays' addresses, changed so that they overlap an output's wherever the memory does."""
    suspects = []
    for name in outputs:
        lender = _lender(owners[name])
        if (
            lender is not None
            and not _is_in_no_file(lender, addresses[name])
            and _other_borrowers(lender, owners)
        ):
            suspects.append(name)
    if not suspects:
        return addresses
    if sys.platform != "linux":
        return _assuming_overlap(addresses, owners, suspects)
    lines = Path("/proc/self/maps").read_bytes().splitlines()
    regions = {name: _region_at(address, lines) for name, address in addresses.items()}
    for name in suspects:
        if regions[name].file is None:
            with suppress(TypeError):  # a lender that has no weak references is looked up each time
                _not_in_a_file[_lender(owners[name])] = regions[name].addresses
    files = [regions[name].file for name in suspects if regions[name].file]
    changed = dict(addresses)
    for name, region in regions.items():
        if region.file in files:
            start_of_file = _FIRST_FILE + files.index(region.file) * _FILE_SIZE
            changed[name] = start_of_file + region.offset + addresses[name] - region.addresses.start
    return changed


def _is_in_no_file(lender: Any, address: int) -> bool:
    """Whether an earlier call has found that."""
    try:
        return address in _not_in_a_file.get(lender, ())
    except TypeError:
        return False


def _other_borrowers(lender: Any, owners: Mapping[str, Any]) -> list[str]:
    """The arrays that borrow from another lender, which may be a second mapping."""
    lenders = {name: _lender(owner) for name, owner in owners.items()}
    return [name for name, other in lenders.items() if other is not None and other is not lender]


def _lender(owner: Any) -> Any:
    """The object at the end of a chain of views, or None if an array library allocated the memory."""
    while (behind := library_of(owner).lender(owner)) is not owner:
        if behind is None:
            return None
        owner = behind
    return owner


def _assuming_overlap(
    addresses: Mapping[str, int], owners: Mapping[str, Any], outputs: Sequence[str]
) -> Mapping[str, int]:
    """Only Linux lists its mappings. Elsewhere, each input that may be one is put just inside the output."""
    changed = dict(addresses)
    for output in outputs:
        for name in _other_borrowers(_lender(owners[output]), owners):
            if name not in outputs:
                changed[name] = addresses[output] + 1
    return changed


def _region_at(address: int, lines: Sequence[bytes]) -> _Region:
    """The lines are in order of address, and read `7f00-7f80 rw-s 00001000 08:01 1234 /the/path`."""
    before = bisect_right(lines, address, key=lambda line: int(line.partition(b"-")[0], 16))
    span, _, offset, device, inode, *_ = lines[before - 1].split()
    addresses = range(*(int(end, 16) for end in span.split(b"-")))
    is_file = int(inode) != 0 and address in addresses  # an empty array may point anywhere
    return _Region(addresses, (device, int(inode)) if is_file else None, int(offset, 16))

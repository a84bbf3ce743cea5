"""Gives the arrays that a kernel keeps for itself their places, in shared memory or in global scratch."""

from collections.abc import Iterable
from typing import NamedTuple

from semigemm.cuda.sweeps.module import SweepModule
from semigemm.scalar.affine import ceil_div
from semigemm.scalar.dtypes import itemsize

MOST_SCRATCH = 2**30  # bytes, beyond which fewer teams run at once; there is always one
_ALIGNMENT = 16
SPARE = _ALIGNMENT  # bytes


class Area(NamedTuple):
    """An array of which each team or block has its own copy. Its words are named after its `key`."""

    key: str
    dtype: str
    is_shared: bool
    is_interleaved: bool = False  # whether the copies' elements alternate, so that a warp's loads coalesce
    has_spare: bool = False  # whether there is an unused element before each copy: see `races`
    registers: int = 0  # its length, if each thread keeps a copy in registers instead

    def declare(self, out: SweepModule, name: str, copy: str) -> None:
        """Points `name` at copy number `copy`."""
        if self.registers:
            out(f'{name} = registers(1, {self.registers}, "{self.dtype}")')
            return
        out.takes(f"{self.key}_START", f"{self.key}_PITCH")
        start = f"{self.key}_START + {copy} * {self.key}_PITCH"
        if self.is_shared:
            note = ""
            if not self.is_interleaved:
                start, note = (
                    f"({start}) & -{_ALIGNMENT}",
                    "  # the mask only shows that wide loads are aligned",
                )
            out(f'{name} = shared({start}, 0, "{self.dtype}"){note}')
        else:
            out(f'{name} = pointer(SCRATCH + {start}, "{self.dtype}")')


class Memory:
    """Places areas one after another, and collects the words that say where."""

    def __init__(self) -> None:
        self.shared = self.scratch = 0  # bytes
        self.words: dict[str, int] = {}

    def place(self, area: Area, elements: int, copies: int) -> None:
        size = itemsize(area.dtype)
        spare = SPARE if area.has_spare else 0
        pitch = size if area.is_interleaved else padded(spare + elements * size)
        total = padded(elements * size * copies) if area.is_interleaved else pitch * copies
        start = self.shared if area.is_shared else self.scratch
        self.words |= {f"{area.key}_START": start + spare, f"{area.key}_PITCH": pitch}
        if area.is_shared:
            self.shared += total
        else:
            self.scratch += total


def padded(size: int) -> int:
    """An odd multiple of the alignment, so that neighbouring copies start in different banks."""
    return (ceil_div(size, _ALIGNMENT) | 1) * _ALIGNMENT


def fitting(sizes: Iterable[int], room: int) -> list[bool]:
    """Which arrays of so many bytes go into the room, if the smallest go first."""
    sizes, fits = list(sizes), set()
    for at in sorted(range(len(sizes)), key=sizes.__getitem__):
        if (room := room - sizes[at]) >= 0:
            fits.add(at)
    return [at in fits for at in range(len(sizes))]

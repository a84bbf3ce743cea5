"""Twins of the copy engine, its barriers and `wgmma`, after the PTX manual's layouts.

A box is junk from the moment that it is fetched, and lands as late as it may. A product reads shared memory
both when it starts and when it is waited for, and raises if that has changed; its sums are junk in between.
"""

import ctypes
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from semigemm.cuda.kernels.module import MAP_WORDS, TensorMap
from semigemm.cuda.simulator.memory import Pointer, junk

_MAP = struct.Struct(f"<9q{8 * (MAP_WORDS - 9)}x")
_LINE, _PATTERN = (
    128,
    1024,
)  # bytes: in a swizzled line, and in the eight lines after which the swizzle repeats


def encoded(tensor: TensorMap, address: int) -> bytes:
    """A tensor map in the simulator's own format. It refuses what the driver would."""
    is_aligned = not any(size % 16 for size in (address, *tensor.strides))
    is_sized = all(0 < extent <= 2**32 for extent in tensor.extents) and all(
        0 <= s < 2**40 for s in tensor.strides
    )
    if not is_aligned or not is_sized or 2 * tensor.box[0] != _LINE or max(tensor.box) > 256:
        raise RuntimeError(f"the copy engine cannot read {tensor} at {address:#x}")
    return _MAP.pack(address, *tensor.extents, *tensor.strides, *tensor.box)


def box_at(words: Sequence[int], word: int, corner: Sequence[int]) -> np.ndarray:
    """The lines of a box, with zeros past the array's edges."""
    if word % 8 or corner[0] % 8:
        raise RuntimeError("a tensor map must be aligned to 64 bytes, and a box's corner to 16")
    address, *numbers = words[word : word + 9]
    extents, strides, box = numbers[:3], numbers[3:5], numbers[5:]
    lines, count = np.zeros((box[1], box[0]), np.uint16), min(box[0], extents[0] - corner[0])
    if count > 0 and 0 <= corner[2] < extents[2]:
        for line in range(min(box[1], extents[1] - corner[1])):
            start = address + 2 * corner[0] + (corner[1] + line) * strides[0] + corner[2] * strides[1]
            lines[line, :count] = np.frombuffer(ctypes.string_at(start, 2 * count), np.uint16)
    return lines


def _swizzled(offsets: np.ndarray) -> np.ndarray:
    """The elements at which shared memory keeps the halves that would lie at these byte offsets."""
    return (offsets ^ (offsets >> 7 & 7) << 4) // 2


def put_box(memory: Any, to: int, lines: np.ndarray) -> None:
    if to % _PATTERN:
        raise RuntimeError(f"a swizzled box must be aligned to {_PATTERN} bytes")
    np.frombuffer(memory, np.uint16)[_swizzled(to + 2 * np.arange(lines.size))] = lines.ravel()


def junk_like(lines: np.ndarray) -> np.ndarray:
    return np.frombuffer(junk(lines.nbytes), np.uint16)


@dataclass
class Barrier:
    """An `mbarrier`. A phase ends when it waits for no arrival and for no byte."""

    arrivals: int
    arrived: int = 0
    expected_bytes: int = 0
    phase: int = 0

    def note(self, arrivals: int = 0, expected_bytes: int = 0) -> None:
        self.arrived += arrivals
        self.expected_bytes += expected_bytes
        if self.arrived > self.arrivals:
            raise RuntimeError("a barrier has more arrivals than its phase expects")
        if self.arrived == self.arrivals and not self.expected_bytes:
            self.arrived, self.phase = 0, self.phase + 1

    def has_passed(self, parity: int) -> bool:
        return self.phase % 2 != parity


def matrix_at(memory: Any, start: int, fields: int, is_transposed: bool, rows: range) -> np.ndarray:
    """The bits of these rows, by 16 terms, of the matrix that a descriptor names."""
    if fields >> 62 != 1 or start % 16:
        raise RuntimeError("only aligned matrices with the swizzle of 128 bytes are simulated")
    leading, stride = 16 * (fields >> 16 & 0x3FFF), 16 * (fields >> 32 & 0x3FFF)
    row, term = np.array(rows)[:, None], np.arange(16)
    if is_transposed:
        offsets = row // 64 * leading + row % 64 * 2 + term // 8 * stride + term % 8 * _LINE
    else:
        offsets = row // 8 * stride + row % 8 * _LINE + term * 2
    return np.frombuffer(memory, np.uint16)[_swizzled(start + offsets)]


def matrix_in(words: Sequence[tuple[Pointer, Any]]) -> np.ndarray:
    """The bits of the 16 × 16 matrix of which each lane of a warp holds four words."""
    held = b"".join(ctypes.string_at(matrix.at(at, 16, 4), 16) for matrix, at in words)
    return np.frombuffer(held, np.uint16).reshape(8, 4, 2, 2, 2).transpose(3, 0, 2, 1, 4).reshape(16, 16)


def _values(bits: np.ndarray, dtype: str) -> np.ndarray:
    floats = bits.view(np.float16) if dtype == "float16" else (bits.astype(np.uint32) << 16).view(np.float32)
    return floats.astype(np.float64)


Sides = Callable[[], tuple[np.ndarray, np.ndarray]]


@dataclass
class Products:
    """The products that one warp has started. Each gives it 16 rows of its warpgroup's 64."""

    groups: list[list[Callable[[], None]]] = field(default_factory=lambda: [[]])  # the last is open
    latest: dict[int, np.ndarray] = field(default_factory=dict)  # by the address of unfinished sums
    is_fenced: bool = False

    def start(self, sums: Sequence[Pointer], row: int, adds: bool, sides: Sides, dtype: str) -> None:
        if not self.is_fenced:
            raise RuntimeError("a product needs `begin_products` after the registers were last used")
        pitch, key = sums[0].pitch, sums[0].at((row, 0), 4)
        cells = [np.frombuffer(own.memory, np.float32)[row * pitch : (row + 2) * pitch] for own in sums]
        left, right = sides()
        product = _values(left, dtype) @ _values(right, dtype).T
        by_lane = product.reshape(2, 8, -1, 4, 2).transpose(1, 3, 0, 2, 4).reshape(len(sums), -1)
        before = self.latest.get(key, np.array(cells)) if adds else 0
        result = self.latest[key] = (before + by_lane).astype(np.float32)
        for own in cells:
            own[:] = np.nan

        def finish() -> None:
            if not all(map(np.array_equal, sides(), (left, right))):
                raise RuntimeError("a side of a product changed before the product was waited for")
            if self.latest[key] is result:
                for own, values in zip(cells, self.latest.pop(key), strict=True):
                    own[:] = values

        self.groups[-1].append(finish)

    def wait(self, pending: int) -> None:
        self.is_fenced = False
        while len(self.groups) > pending + 1:
            for finish in self.groups.pop(0):
                finish()

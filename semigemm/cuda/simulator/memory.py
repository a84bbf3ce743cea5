"""Twins of the primitives that touch memory. They check the alignment and the bounds that they can."""

import ctypes
from functools import partial
from typing import Any

import numpy as np

from semigemm.scalar.dtypes import itemsize

Index = int | tuple[int, int]
_JUNK = b"\x7b"  # fills what nothing has written: a huge number in every dtype


class Pointer:
    """Elements of one dtype at a host address. `memory` is the buffer that bounds them, if that is known."""

    def __init__(self, address: int, dtype: str, pitch: int = 0, memory: Any = None) -> None:
        self.address, self.dtype, self.pitch, self.memory = address, dtype, pitch, memory
        self.itemsize = itemsize(dtype)
        self._stored = np.dtype({"bfloat16": "uint16"}.get(dtype, dtype))

    def at(self, index: Index, size: int, alignment: int | None = None) -> int:
        """The address of `size` bytes."""
        offset = int(index[0]) * self.pitch + int(index[1]) if isinstance(index, tuple) else int(index)
        address = self.address + offset * self.itemsize
        if address % (alignment or size):
            raise RuntimeError(f"an access of {size} bytes is misaligned")
        if (
            self.memory is not None
            and not 0 <= address - ctypes.addressof(self.memory) <= len(self.memory) - size
        ):
            raise IndexError(f"{index} is outside shared memory or a matrix of registers")
        return address

    def __getitem__(self, index: Index) -> Any:
        value = np.frombuffer(ctypes.string_at(self.at(index, self.itemsize), self.itemsize), self._stored)[0]
        if self.dtype == "bfloat16":
            return np.uint32(int(value) << 16).view(np.float32)
        return np.float32(value) if self.dtype == "float16" else value

    def __setitem__(self, index: Index, value: Any) -> None:
        ctypes.memmove(self.at(index, self.itemsize), self.encoded(value), self.itemsize)

    def encoded(self, value: Any) -> bytes:
        if self.dtype == "bfloat16":
            bits = int(np.float32(value).view(np.uint32))
            value = 0x7FFF if value != value else bits + 0x7FFF + (bits >> 16 & 1) >> 16
        return np.array(value).astype(self._stored).tobytes()


def junk(size: int) -> Any:
    """A buffer that is aligned to 16 bytes."""
    whole = bytearray(_JUNK * (size + 16))
    start = -ctypes.addressof(ctypes.c_char.from_buffer(whole)) % 16
    return (ctypes.c_char * size).from_buffer(whole, start)


def pointer(word: int, dtype: str) -> Pointer:
    return Pointer(int(word), dtype)


def registers(rows: int, columns: int, dtype: str) -> Pointer:
    memory = junk(rows * columns * itemsize(dtype))
    return Pointer(ctypes.addressof(memory), dtype, columns, memory)


def reinterpret(word: int, dtype: str) -> Any:
    return np.frombuffer(np.int64(word).tobytes(), dtype)[0]


def _rounded(dtype: str, value: Any) -> Any:
    cell = registers(1, 1, dtype)
    cell[0] = value
    return cell[0]


rounded_to_float16, rounded_to_bfloat16 = partial(_rounded, "float16"), partial(_rounded, "bfloat16")


def copy(target: Pointer, to: Index, source: Pointer, at: Index, size: int) -> None:
    ctypes.memmove(target.at(to, size), source.at(at, size), size)


def atomic_add(array: Pointer, at: Index, value: Any) -> None:
    """As on a GPU, where it flushes subnormal float32 numbers to zero."""

    def flushed(x: Any) -> Any:
        return x * 0 if isinstance(x, np.float32) and abs(x) < np.finfo(x).smallest_normal else x

    array[at] = flushed(flushed(array[at]) + flushed(value))


def compare_and_swap(array: Pointer, at: Index, old: Any, new: Any) -> bool:
    unchanged = array.encoded(array[at]) == array.encoded(old)
    if unchanged:
        array[at] = new
    return unchanged


def ticket(counters: Pointer, at: Index) -> Any:
    counters[at] += 1
    return counters[at] - 1


def reload(array: Pointer, at: Index) -> Any:
    return array[at]


def prefetch(array: Pointer, at: int) -> None:
    """Loads the element, so that a place outside the array is noticed."""
    array[at]


def fence() -> None:
    """One thread runs at a time, so there is nothing to order."""

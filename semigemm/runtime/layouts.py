"""Where an array's elements lie: the bytes that it spans, and the layout of its copy on a device."""

import ctypes

import numpy as np

from semigemm.problem.operands import Array
from semigemm.scalar import dtypes


def byte_range(array: Array) -> tuple[int, int]:
    """The bytes that the array spans, relative to its element 0."""
    if 0 in array.shape:
        return 0, 0
    reaches = [stride * (length - 1) for stride, length in zip(array.strides, array.shape, strict=True)]
    size = dtypes.itemsize(array.dtype)
    return size * sum(r for r in reaches if r < 0), size * (1 + sum(r for r in reaches if r > 0))


def packed(array: Array) -> Array:
    """The layout of the array's copy on the device: no gaps, the same order of axes, broadcasts kept."""
    strides, size = [0] * len(array.shape), 1
    for axis in reversed(_stored_axes(array)):
        strides[axis], size = size, size * array.shape[axis]
    return array._replace(strides=tuple(strides))


def stored_size(array: Array) -> int:
    """The bytes of the array's copy on the device."""
    return byte_range(packed(array))[1]


def host_view(array: Array, address: int) -> np.ndarray:
    """The array's memory as untyped elements, along the axes that its copy stores."""
    (low, high), axes, size = byte_range(array), _stored_axes(array), dtypes.itemsize(array.dtype)
    dtype = np.dtype(f"u{size}" if size <= 8 else "c16")
    if low == high:
        return np.empty(0, dtype)
    memory = memoryview((ctypes.c_char * (high - low)).from_address(address + low))
    return np.ndarray(
        [array.shape[a] for a in axes], dtype, memory, -low, [size * array.strides[a] for a in axes]
    )


def _stored_axes(array: Array) -> list[int]:
    axes = [axis for axis, stride in enumerate(array.strides) if stride or not array.shape[axis]]
    return sorted(axes, key=lambda axis: -abs(array.strides[axis]))

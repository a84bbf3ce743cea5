"""Copies host arrays to a device and back, for `device="cuda"`."""

import ctypes

import numpy as np

from semigemm.problem.operands import Array
from semigemm.runtime.backend import Backend, Frame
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


def upload(array: Array, address: int, backend: Backend, frame: Frame) -> None:
    """Copies a host array to new device memory, which the frame then knows by the array's name."""
    values = np.ascontiguousarray(_host_view(array, address))
    frame.owners[f"#copy of {array.name}"], frame.addresses[array.name] = frame.allocate(
        max(1, values.nbytes)
    )
    backend.write(frame.addresses[array.name], values, frame.stream)


def download(array: Array, address: int, backend: Backend, frame: Frame) -> None:
    host = _host_view(array, address)
    values = host if host.flags.c_contiguous else np.empty(host.shape, host.dtype)
    backend.read(frame.addresses[array.name], values, frame.stream)
    if values is not host:
        host[...] = values


def _stored_axes(array: Array) -> list[int]:
    axes = [axis for axis, stride in enumerate(array.strides) if stride or not array.shape[axis]]
    return sorted(axes, key=lambda axis: -abs(array.strides[axis]))


def _host_view(array: Array, address: int) -> np.ndarray:
    """The array's memory as untyped elements, along the axes that its copy stores."""
    (low, high), axes, size = byte_range(array), _stored_axes(array), dtypes.itemsize(array.dtype)
    dtype = np.dtype(f"u{size}" if size <= 8 else "c16")
    if low == high:
        return np.empty(0, dtype)
    memory = memoryview((ctypes.c_char * (high - low)).from_address(address + low))
    return np.ndarray(
        [array.shape[a] for a in axes], dtype, memory, -low, [size * array.strides[a] for a in axes]
    )

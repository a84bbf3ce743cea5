"""Copies host arrays to a device and back, for `device="cuda"`."""

import ctypes
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np

from semigemm.planning.windows import Position, Window
from semigemm.problem.operands import Array
from semigemm.runtime.backend import Frame
from semigemm.runtime.executable import Executable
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


def run(executable: Executable, frame: Frame, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
    """Runs on packed copies of host arrays. An output whose old values matter must be an input too."""
    host, backend = dict(frame.addresses), executable.backend
    for array in {array.name: array for array in (*inputs, *outputs)}.values():
        size = max(1, stored_size(array))
        frame.owners[f"#copy of {array.name}"], frame.addresses[array.name] = frame.allocate(size)
    for array in inputs:
        values = np.ascontiguousarray(_host_view(array, host[array.name]))
        backend.write(frame.addresses[array.name], values, frame.stream)
    executable(frame)
    for array in outputs:
        view = _host_view(array, host[array.name])
        values = view if view.flags.c_contiguous else np.empty(view.shape, view.dtype)
        backend.read(frame.addresses[array.name], values, frame.stream)
        if values is not view:
            view[...] = values


class HostArrays:
    """A call's arrays on the host, as views of untyped elements whose row-major order is the packed one."""

    def __init__(self, arrays: Mapping[str, Array], addresses: Mapping[str, int]) -> None:
        self._placed = {name: (array, addresses[name]) for name, array in arrays.items()}

    def view(self, window: Window, position: Position) -> np.ndarray:
        array, address = self._placed[window.source]
        shift = window.offset(position, array.strides) * dtypes.itemsize(array.dtype)
        return _host_view(array._replace(shape=window.array.shape), address + shift)

    def overlap(self, outputs: Iterable[str], windows: Sequence[Window]) -> bool:
        read = [self._whole(window.source) for window in windows]
        return any(np.may_share_memory(self._whole(name), other) for name in outputs for other in read)

    @contextmanager
    def working_copies(self, names: Sequence[str]) -> Iterator["HostArrays"]:
        """The same arrays, with copies in place of the named ones. They are written back on success."""
        copies, working = {name: self._whole(name).copy() for name in names}, HostArrays({}, {})
        working._placed = self._placed | {
            name: (packed(self._placed[name][0]), copy.ctypes.data) for name, copy in copies.items()
        }
        yield working
        for name, copy in copies.items():
            self._whole(name)[...] = copy

    def _whole(self, name: str) -> np.ndarray:
        return _host_view(*self._placed[name])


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

"""Copies host arrays to a device and back, for `device="cuda"`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np

from semigemm.planning.windows import Position, Window
from semigemm.problem.operands import Array
from semigemm.runtime.backend import Frame
from semigemm.runtime.executable import Executable
from semigemm.runtime.layouts import host_view, packed, stored_size
from semigemm.scalar import dtypes


def run(executable: Executable, frame: Frame, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
    """Runs on packed copies of host arrays. An output whose old values matter must be an input too."""
    host, backend = dict(frame.addresses), executable.backend
    for array in {array.name: array for array in (*inputs, *outputs)}.values():
        size = max(1, stored_size(array))
        frame.owners[f"#copy of {array.name}"], frame.addresses[array.name] = frame.allocate(size)
    for array in inputs:
        values = np.ascontiguousarray(host_view(array, host[array.name]))
        backend.write(frame.addresses[array.name], values, frame.stream)
    executable(frame)
    for array in outputs:
        view = host_view(array, host[array.name])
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
        return host_view(array._replace(shape=window.array.shape), address + shift)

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
        return host_view(*self._placed[name])

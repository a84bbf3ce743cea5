"""CuPy's arrays."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import cupy

from semigemm.errors import DeviceError, DomainError
from semigemm.runtime.libraries.base import Library, Signature, View, ordinal, require_version
from semigemm.runtime.streams import Stream
from semigemm.scalar import dtypes


class CuPy(Library):
    name = "CuPy"

    def view(self, array: Any, name: str) -> View:
        dtype = dtypes.name_of(array.dtype, f"the dtype of {name}")
        if array.data.ptr % array.dtype.alignment or any(stride % array.itemsize for stride in array.strides):
            raise DomainError(f"{name} is not aligned to its dtype, {dtype}; pass a copy")
        strides = tuple(stride // array.itemsize for stride in array.strides)
        return Signature(self, f"cuda:{array.device.id}", dtype, array.shape, strides), array.data.ptr, array

    def empty(self, shape: tuple[int, ...], dtype: str, device: str) -> tuple[Any, int]:
        try:
            with cupy.cuda.Device(ordinal(device)):
                array = cupy.empty(shape, dtype)
        except cupy.cuda.memory.OutOfMemoryError as error:
            raise DeviceError(f"{device} is out of memory: {error}") from error
        return array, array.data.ptr

    def stream(self, array: Any, device: str) -> int:
        return cupy.cuda.get_current_stream(ordinal(device)).ptr

    @contextmanager
    def using(self, stream: Stream, device: str) -> Iterator[None]:
        require_version("CuPy", cupy.__version__, (14, 0), "make the stream current and drop stream=")
        with cupy.cuda.Device(ordinal(device)), cupy.cuda.Stream.from_external(stream):
            yield

    def cached_memory(self, device: str) -> int:
        with cupy.cuda.Device(ordinal(device)):
            return cupy.get_default_memory_pool().free_bytes()


LIBRARY = CuPy()

"""Tables in a GPU's memory that belong to no array library. A user never sees one.

With NumPy's arrays and `device="cuda"`, a tree's leaves are copied to the GPU once, as these. Steps then make
more of them, so only the results travel back.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from math import prod
from typing import Any, cast

import numpy as np

from semigemm.problem.operands import Array
from semigemm.runtime.backend import Backend
from semigemm.runtime.libraries import BY_TYPE
from semigemm.runtime.libraries.base import Library, Signature, View
from semigemm.runtime.libraries.numpy import NUMPY
from semigemm.runtime.streams import Stream
from semigemm.scalar import dtypes

_ALIGNMENT = 16  # bytes, which the widest element needs
_LARGEST_PACKED = 1 << 16  # bytes of an array that shares its copy with others


class Resident:
    """An array on a GPU. `owner` keeps its memory alive."""

    __slots__ = ("address", "dtype", "owner", "shape", "signature")

    def __init__(self, signature: Signature, address: int, owner: Any) -> None:
        self.signature, self.address, self.owner = signature, address, owner
        self.shape, self.dtype = signature.shape, signature.dtype

    @property
    def home(self) -> "Residence":
        return cast(Residence, self.signature.library)

    def __getitem__(self, position: Any) -> "Resident":
        """A view by slices and new axes. NumPy works out its layout, on an array that is never read."""
        whole = np.lib.stride_tricks.as_strided(np.empty(1, np.uint8), self.shape, self.signature.strides)
        part = whole[position]
        offset = (part.ctypes.data - whole.ctypes.data) * dtypes.itemsize(self.dtype)
        signature = self.signature._replace(shape=part.shape, strides=part.strides)
        return Resident(signature, self.address + offset, self.owner)

    def reshape(self, shape: tuple[int, ...]) -> "Resident":
        """A contiguous array's elements in another shape."""
        return Resident(_signature(self.home, shape, self.dtype), self.address, self.owner)

    @staticmethod
    def joined(parts: Sequence["Resident"]) -> "Resident":
        """Contiguous arrays end to end. Only short vectors are joined, so they go by way of the host."""
        home = parts[0].home
        return home.copy(np.concatenate([home.read(part) for part in parts]))


class Residence(Library):
    """The memory of one back end, as it is used on one stream."""

    name = "semigemm"

    def __init__(self, backend: Backend, stream: Stream | None) -> None:
        self.backend, self._handle = backend, stream.handle if stream else 0

    @staticmethod
    def view(array: Resident, name: str) -> View:
        return array.signature, array.address, array

    def empty(self, shape: tuple[int, ...], dtype: str, device: str) -> tuple[Any, int]:
        return self.maker(shape, dtype, device)()

    def maker(self, shape: tuple[int, ...], dtype: str, device: str) -> Callable[[], tuple[Any, int]]:
        signature, size = _signature(self, shape, dtype), prod(shape) * dtypes.itemsize(dtype)

        def empty() -> tuple[Resident, int]:
            owner, address = self.backend.allocate(max(size, 1), self._handle)
            return Resident(signature, address, owner), address

        return empty

    def stream(self, array: Any, device: str) -> int:
        return self._handle

    def vector(self, size: int, dtype: str, address: int, owner: Any) -> Resident:
        """A view of memory that another library owns."""
        return Resident(_signature(self, (size,), dtype), address, owner)

    def read(self, array: Resident) -> np.ndarray:
        """A contiguous array's copy on the host."""
        values = np.empty(array.shape, array.dtype)
        self.backend.read(array.address, values, self._handle)
        return values

    def copy(self, array: np.ndarray) -> Resident:
        """A copy of a host array whose bytes are in native order."""
        resident, address = self.empty(array.shape, array.dtype.name, self.backend.name)
        self.backend.write(address, np.ascontiguousarray(array), self._handle)
        return resident

    def copies(self, arrays: Sequence[np.ndarray]) -> list[Resident]:
        """A copy of each host array. Small ones travel together, and a repeated one travels once."""
        found, packed, places = {}, bytearray(), {}
        for key, given in {id(array): array for array in arrays}.items():
            signature, _, array = NUMPY.view(given, "an operand")
            if array.nbytes > _LARGEST_PACKED:
                found[key] = self.copy(array)
            else:
                places[key] = _signature(self, signature.shape, signature.dtype), len(packed)
                packed += array.tobytes() + bytes(-array.nbytes % _ALIGNMENT)
        parcel = self.copy(np.frombuffer(packed, np.uint8))
        for key, (signature, offset) in places.items():
            found[key] = Resident(signature, parcel.address + offset, parcel)
        return [found[id(array)] for array in arrays]


residence: Callable[..., Residence] = lru_cache(maxsize=64)(Residence)
BY_TYPE[Resident] = Residence  # type: ignore[assignment]  # each array's signature has its own instance


@lru_cache(maxsize=4096)
def _signature(home: Residence, shape: tuple[int, ...], dtype: str) -> Signature:
    return Signature(home, home.backend.name, dtype, shape, Array.contiguous("", dtype, shape).strides)

"""Results for arrays whose library is known only by the protocol that it speaks."""

from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from semigemm.errors import DomainError
from semigemm.problem.operands import Array
from semigemm.runtime.backend import Backend
from semigemm.runtime.libraries import capsules
from semigemm.runtime.libraries.base import Library, Signature, ordinal, wait
from semigemm.runtime.libraries.numpy import NUMPY
from semigemm.runtime.streams import Stream
from semigemm.scalar import dtypes


@dataclass(frozen=True, eq=False)
class DeviceArray:
    """A finished result on a GPU, which any library can take without a copy: by DLPack or the CUDA array
    interface."""

    shape: tuple[int, ...]
    dtype: str
    device: str
    _strides: tuple[int, ...] = field(repr=False)
    _address: int = field(repr=False)
    _owner: Any = field(repr=False)

    @property
    def T(self) -> "DeviceArray":
        return replace(self, shape=self.shape[::-1], _strides=self._strides[::-1])

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self.dtype == "bfloat16":
            raise AttributeError("the CUDA array interface has no bfloat16; use DLPack")
        return {
            "version": 3,
            "data": (0 if 0 in self.shape else self._address, False),
            "shape": self.shape,
            "strides": tuple(dtypes.itemsize(self.dtype) * stride for stride in self._strides),
            "typestr": np.dtype(self.dtype).str,
            "stream": None,
        }

    def __dlpack_device__(self) -> tuple[int, int]:
        return capsules.CUDA, ordinal(self.device)

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError(f"this array can only be shared where it is, on {self.device}")
        contents = capsules.Contents(self._address, self.dtype, self.shape, self._strides, True)
        return capsules.on_device(self, contents, ordinal(self.device), max_version)


class Foreign(Library):
    """New arrays come from the back end, and are finished when the call returns."""

    has_pool = follows_streams = False
    _backend: Backend

    def served_by(self, backend: Backend, chosen: Stream | None) -> Self:
        served = copy(self)
        served._backend = backend
        return served

    def empty(self, shape: tuple[int, ...], dtype: str, device: str) -> tuple[Any, int]:
        if device == "cpu":
            return NUMPY.empty(shape, dtype, device)
        layout = Array.contiguous("", dtype, shape)
        owner, address = self._backend.allocate(max(1, layout.nbytes), 0)
        wait(self._backend, 0)  # so that any stream may use it
        return DeviceArray(shape, dtype, device, layout.strides, address, owner), address

    def written(self, array: Any, owner: Any) -> None:
        """Kernels wrote the array itself."""

    def shares_stream(self, other: Library) -> bool:
        return False

    def _checked(self, contents: capsules.Contents, device: str, name: str) -> Signature:
        address, dtype, shape, strides, writable = contents
        dtype = dtypes.name_of(dtype, f"the dtype of {name}")
        if address % dtypes.itemsize(dtypes.real_part(dtype)):
            raise DomainError(f"{name} is not aligned to its dtype, {dtype}; pass a copy")
        return Signature(self, device, dtype, shape, strides, writable)

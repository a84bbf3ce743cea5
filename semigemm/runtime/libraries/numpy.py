"""NumPy's arrays, and whatever NumPy can make one of."""

import ctypes
import sys
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from semigemm.errors import DomainError, HostMemoryError, ShapeError
from semigemm.runtime.libraries.base import Library, Signature, View
from semigemm.scalar import dtypes

# `data` is the first field of an ndarray's C struct. Reading it is ten times as fast as `array.ctypes.data`.
_DATA, _word_at = object.__basicsize__, ctypes.c_size_t.from_address
_ALIGNED, _WRITEABLE = 0x100, 0x400


@lru_cache(maxsize=4096)
def _signature(
    dtype: np.dtype, shape: tuple[int, ...], strides: tuple[int, ...], flags: int
) -> Signature | None:
    """None if kernels cannot read such an array as it is."""
    if dtype.name not in dtypes.SUPPORTED or not dtype.isnative or not flags & _ALIGNED:
        return None
    if any(stride % dtype.itemsize for stride in strides):
        return None
    elements = tuple(stride // dtype.itemsize for stride in strides)
    return Signature(NUMPY, "cpu", dtype.name, shape, elements, bool(flags & _WRITEABLE))


class NumPy(Library):
    name = "NumPy"

    def view(self, array: Any, name: str) -> View:
        if type(array) is not np.ndarray:
            return self._converted(array, name)
        signature = _signature(array.dtype, array.shape, array.strides, array.flags.num)
        if signature is None:
            dtypes.name_of(array.dtype, f"the dtype of {name}")
            try:
                signature, address, copy = self.view(array.astype(array.dtype.newbyteorder("=")), name)
            except MemoryError as error:
                raise HostMemoryError.of(error) from error
            return signature._replace(writable=array.flags.writeable), address, copy
        return signature, _word_at(id(array) + _DATA).value, array

    def empty(self, shape: tuple[int, ...], dtype: str, device: str) -> tuple[Any, int]:
        if dtype == "bfloat16" and "ml_dtypes" not in sys.modules:
            raise DomainError("NumPy has bfloat16 only once the package ml_dtypes is imported")
        array = np.empty(shape, dtype)
        return array, _word_at(id(array) + _DATA).value

    def lender(self, owner: Any) -> Any:
        if isinstance(owner, np.ndarray):
            if owner.base is not None:
                return owner.base
            return None if owner.flags.owndata else owner
        if isinstance(owner, memoryview):
            return owner if owner.obj is None else owner.obj
        return None if isinstance(owner, bytes | bytearray) else owner

    def reader(self, like: Any, signature: Signature, leads: bool) -> Callable[[Any], int]:
        dtype, shape, strides, alignment = like.dtype, like.shape, like.strides, like.dtype.alignment

        def address_of(a: Any) -> int:
            if type(a) is np.ndarray and a.dtype is dtype and a.shape == shape and a.strides == strides:
                address = _word_at(id(a) + _DATA).value
                return 0 if address % alignment else address
            return 0

        return address_of

    def maker(self, shape: tuple[int, ...], dtype: str, device: str) -> Callable[[], tuple[Any, int]]:
        resolved = np.dtype(dtype)
        return lambda: (array := np.empty(shape, resolved), _word_at(id(array) + _DATA).value)

    def result(self, array: Any, stream: int) -> Any:
        return array if array.ndim else array[()]

    def written(self, array: Any, owner: Any) -> None:
        if owner is not array and not np.may_share_memory(array, owner):
            array[...] = owner

    def _converted(self, value: Any, name: str) -> View:
        array = as_array(value, name)
        signature, address, owner = self.view(array, name)
        return (
            signature._replace(writable=signature.writable and isinstance(value, np.ndarray)),
            address,
            owner,
        )


def as_array(value: Any, name: str) -> np.ndarray:
    if hasattr(value, "toarray"):
        raise DomainError(f"{name} is sparse; pass a dense array, with the semiring's zero in its gaps")
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ShapeError(f"{name} cannot be made an array: {error}") from error
    if array.dtype == object and not array.ndim:
        raise DomainError(f"{name} is a {type(value).__name__}, which is not an array or a supported number")
    if _is_masked(value):
        raise DomainError(f"{name} has masked elements; use .filled(zero), with the semiring's zero")
    return array


def _is_masked(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return not set(map(type, value)) <= {bool, int, float} and any(map(_is_masked, value))
    return isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value)


NUMPY = NumPy()

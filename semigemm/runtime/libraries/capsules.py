"""Reads and makes DLPack capsules."""

import ctypes
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from semigemm.problem.operands import Array
from semigemm.scalar import dtypes

VERSION = (1, 0)
CUDA = 2  # a DLDeviceType
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
_READ_ONLY, _IS_COPIED = 1, 2
_VERSIONED, _PLAIN = b"dltensor_versioned", b"dltensor"

_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    """DLTensor, with which an unversioned capsule begins."""

    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    """DLManagedTensorVersioned."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


class Contents(NamedTuple):
    address: int
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements
    writable: bool


def read(capsule: Any) -> Contents:
    """What the capsule describes, or `BufferError`. It is not consumed, so it keeps its memory alive."""
    tensor, flags = _opened(capsule)
    kind = _KINDS.get(tensor.code, f"DLPack type {tensor.code} of ")
    dtype = kind + str(tensor.bits) * (kind != "bool") + f"x{tensor.lanes}" * (tensor.lanes != 1)
    shape = tuple(tensor.shape[: tensor.ndim])
    strides = tensor.strides[: tensor.ndim] if tensor.strides else Array.contiguous("", dtype, shape).strides
    writable = not flags & (_READ_ONLY | _IS_COPIED)
    return Contents(tensor.data + tensor.byte_offset, dtype, shape, tuple(strides), writable)


def address_in(capsule: Any) -> int:
    """A quick `read`, for an array whose layout is known."""
    tensor, _ = _opened(capsule)
    return tensor.data + tensor.byte_offset


def on_device(owner: Any, contents: Contents, ordinal: int, max_version: Any) -> Any:
    """A capsule of CUDA memory that keeps `owner` alive.

    NumPy makes it, and so provides the deleter, from an array that is never read.
    """
    size = dtypes.itemsize(contents.dtype)
    interface = {
        "version": 3,
        "data": (contents.address, False),
        "shape": contents.shape,
        "strides": tuple(size * stride for stride in contents.strides),
        "typestr": np.dtype(contents.dtype.replace("bfloat", "uint")).str,
    }
    stand_in = np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))
    capsule = stand_in.__dlpack__(max_version=max_version) if max_version else stand_in.__dlpack__()
    tensor, _ = _opened(capsule)
    tensor.device_type, tensor.device_id = CUDA, ordinal
    tensor.code = next(code for code, kind in _KINDS.items() if contents.dtype.startswith(kind))
    return capsule


def _opened(capsule: Any) -> tuple[_Tensor, int]:
    """The tensor and its flags. An unversioned capsule cannot say that it may be written."""
    if _name(capsule) == _VERSIONED:
        managed = _Versioned.from_address(_pointer(capsule, _VERSIONED))
        major, minor = managed.version
        if major != VERSION[0]:  # another major version may lay out the fields differently
            raise BufferError(f"its capsule has version {major}.{minor}, and only {VERSION[0]}.x can be read")
        return managed.tensor, managed.flags
    return _Tensor.from_address(_pointer(capsule, _PLAIN)), _READ_ONLY

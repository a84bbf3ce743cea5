"""Any array that has version 2 or 3 of the CUDA array interface."""

from typing import Any

import numpy as np

from semigemm.errors import DeviceError, DomainError
from semigemm.problem.operands import Array
from semigemm.runtime.libraries.base import View
from semigemm.runtime.libraries.capsules import Contents
from semigemm.runtime.libraries.foreign import Foreign


def device_of(address: int, name: str) -> str:
    """The interface leaves this to the driver. An empty array, with no address, is on the current device."""
    try:
        from cuda.bindings import driver
    except ImportError as error:
        raise DeviceError(f"{name} is on a GPU, which needs: pip install 'semigemm[cu13]'") from error
    if not address:
        status, context = driver.cuCtxGetCurrent()
        return "cuda:0" if status or not int(context) else f"cuda:{int(driver.cuCtxGetDevice()[1])}"
    attribute = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    status, found = driver.cuPointerGetAttribute(attribute, address)
    if status:
        raise DeviceError(f"{name} does not point to a GPU's memory: the driver reports {status.name}")
    return f"cuda:{int(found)}"


class CudaInterface(Foreign):
    name = "the CUDA array interface"

    def view(self, array: Any, name: str) -> View:
        interface = self._interface(array)
        if interface.get("mask") is not None:
            raise DomainError(f"{name} has a mask; fill its masked elements with the semiring's zero")
        dtype, shape = np.dtype(interface["typestr"]), tuple(map(int, interface["shape"]))
        given, (address, read_only) = interface.get("strides"), interface["data"]
        if not dtype.isnative or any(stride % dtype.itemsize for stride in given or ()):
            raise DomainError(f"{name} is byte-swapped, or strided by parts of an element; pass a copy")
        strides = Array.contiguous(name, dtype.name, shape).strides
        strides = tuple(int(stride) // dtype.itemsize for stride in given) if given else strides
        contents = Contents(address, dtype.name, shape, strides, not read_only)
        return self._checked(contents, device_of(address, name), name), address, array

    def stream(self, array: Any, device: str) -> int:
        """None says that no work is pending. 1 and 2 are the driver's own handles for its default streams."""
        return int(self._interface(array).get("stream") or 0)

    def _interface(self, array: Any) -> dict[str, Any]:
        return array.__cuda_array_interface__


LIBRARY = CudaInterface()

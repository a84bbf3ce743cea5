"""Any array that exports DLPack."""

from functools import cache
from typing import Any

from semigemm.errors import DeviceError, DomainError
from semigemm.runtime.libraries import capsules, cuda_interface
from semigemm.runtime.libraries.base import Library, View
from semigemm.runtime.libraries.foreign import Foreign

_HOST, _PINNED, _MANAGED = 1, 3, 13  # as `capsules.CUDA`, these are DLDeviceTypes
_LEGACY_DEFAULT_STREAM = 1


class DLPack(Foreign):
    """Given an array API namespace, results are that library's arrays."""

    name = "DLPack"

    def __init__(self, namespace: Any = None) -> None:
        self._namespace = namespace

    def view(self, array: Any, name: str) -> View:
        try:
            kind, number = array.__dlpack_device__()
            if kind not in (_HOST, _PINNED, capsules.CUDA, _MANAGED):
                raise DeviceError(
                    f"{name} is on DLPack device {kind!r}; semigemm runs on the CPU and on CUDA devices"
                )
            on_host = kind in (_HOST, _PINNED)
            capsule = self._export(array, on_host)
            contents = capsules.read(capsule)
        except (BufferError, TypeError) as error:
            raise DomainError(f"{name} cannot be exported by DLPack: {error}") from error
        if kind == _MANAGED:  # for which DLPack's device number is always 0
            device = cuda_interface.device_of(contents.address, name)
        else:
            device = "cpu" if on_host else f"cuda:{number}"
        return self._checked(contents, device, name), contents.address, capsule

    def result(self, array: Any, stream: int) -> Any:
        return self._namespace.from_dlpack(array) if self._namespace else array

    def transposed(self, array: Any) -> Any:
        axes = tuple(reversed(range(len(array.shape))))
        return self._namespace.permute_dims(array, axes) if self._namespace else array.T

    def _export(self, array: Any, on_host: bool) -> Any:
        """The producer makes the default stream wait for the array's pending work."""
        stream = None if on_host else _LEGACY_DEFAULT_STREAM
        try:
            return array.__dlpack__(stream=stream, max_version=capsules.VERSION)
        except TypeError:  # the protocol's way of finding a producer older than version 1
            return array.__dlpack__(stream=stream)


_for_namespace = cache(DLPack)


def library_for(array: Any) -> Library:
    return _for_namespace(array.__array_namespace__() if hasattr(array, "__array_namespace__") else None)

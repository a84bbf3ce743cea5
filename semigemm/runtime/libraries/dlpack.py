"""Any array that exports DLPack."""

from functools import cache
from typing import Any

from semigemm.errors import DeviceError, DomainError
from semigemm.runtime.libraries import capsules
from semigemm.runtime.libraries.base import Library, View
from semigemm.runtime.libraries.foreign import Foreign

_PLACES = {1: "cpu", 2: "cuda:{}", 3: "cpu", 13: "cuda:{}"}  # by DLDeviceType; 3 is pinned and 13 managed
_LEGACY_DEFAULT_STREAM = 1


class DLPack(Foreign):
    """Given an array API namespace, results are that library's arrays."""

    name = "DLPack"

    def __init__(self, namespace: Any = None) -> None:
        self._namespace = namespace

    def view(self, array: Any, name: str) -> View:
        try:
            kind, number = array.__dlpack_device__()
            if kind not in _PLACES:
                raise DeviceError(
                    f"{name} is on DLPack device {kind!r}; semigemm runs on the CPU and on CUDA devices"
                )
            device = _PLACES[kind].format(number)
            capsule = self._export(array, device)
        except (BufferError, TypeError) as error:
            raise DomainError(f"{name} cannot be exported by DLPack: {error}") from error
        contents = capsules.read(capsule)
        return self._checked(contents, device, name), contents.address, capsule

    def result(self, array: Any, stream: int) -> Any:
        return self._namespace.from_dlpack(array) if self._namespace else array

    def transposed(self, array: Any) -> Any:
        axes = tuple(reversed(range(len(array.shape))))
        return self._namespace.permute_dims(array, axes) if self._namespace else array.T

    def _export(self, array: Any, device: str) -> Any:
        """The producer makes the default stream wait for the array's pending work."""
        stream = None if device == "cpu" else _LEGACY_DEFAULT_STREAM
        try:
            return array.__dlpack__(stream=stream, max_version=capsules.VERSION)
        except TypeError:  # the protocol's way of finding a producer older than version 1
            return array.__dlpack__(stream=stream)


_for_namespace = cache(DLPack)


def library_for(array: Any) -> Library:
    return _for_namespace(array.__array_namespace__() if hasattr(array, "__array_namespace__") else None)

"""Numba's device arrays. Each is bound to a stream of its own."""

import sys
from contextlib import nullcontext
from typing import Any, Self
from weakref import WeakValueDictionary

from semigemm.errors import DeviceError, DomainError
from semigemm.runtime.backend import Backend
from semigemm.runtime.libraries.base import ordinal
from semigemm.runtime.libraries.cuda_interface import CudaInterface
from semigemm.runtime.streams import Stream

cuda = sys.modules["numba.cuda"]  # which made the array that brought us here


class Numba(CudaInterface):
    name = "Numba"
    follows_streams = True
    _chosen: Stream | None = None

    def __init__(self) -> None:
        # A stream is destroyed with its object, so a result must hold the very one that its operand held.
        self._streams: WeakValueDictionary[int, Any] = WeakValueDictionary()

    def served_by(self, backend: Backend, chosen: Stream | None) -> Self:
        served = super().served_by(backend, chosen)
        served._chosen = chosen
        return served

    def empty(self, shape: tuple[int, ...], dtype: str, device: str) -> tuple[Any, int]:
        if dtype == "bfloat16":
            raise DomainError("Numba's device arrays have no bfloat16")
        is_current = cuda.get_current_device().id == ordinal(device)
        try:
            with nullcontext() if is_current else cuda.gpus[ordinal(device)]:
                array = cuda.device_array(shape, dtype)
        except cuda.cudadrv.driver.CudaAPIError as error:
            raise DeviceError(f"Numba cannot allocate {dtype} {shape} on {device}: {error}") from error
        return array, array.__cuda_array_interface__["data"][0]

    def result(self, array: Any, stream: int) -> Any:
        held = self._streams.get(stream)
        if stream and self._chosen:
            array.stream = cuda.external_stream(stream)
            array.stream.owners = self._chosen.owner, held  # so that the stream outlives the program
        elif stream:
            array.stream = held or cuda.external_stream(stream)
        return array

    def transposed(self, array: Any) -> Any:
        return type(array)(array.shape[::-1], array.strides[::-1], array.dtype, array.stream, array.gpu_data)

    def stream(self, array: Any, device: str) -> int:
        handle = super().stream(array, device)
        if handle:
            self._streams.setdefault(handle, array.stream)
        return handle

    def _interface(self, array: Any) -> dict[str, Any]:
        """Numba's own gives no strides for a broadcast array, as if it were contiguous."""
        return {**array.__cuda_array_interface__, "strides": array.strides}


LIBRARY = Numba()

"""One GPU, through the CUDA driver: its primary context, memory, kernels and events."""

import ctypes
import os
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from semigemm.cuda import binaries
from semigemm.cuda.device import Device
from semigemm.cuda.kernels.module import MAP_WORDS, Geometry, Source, TensorMap
from semigemm.errors import DeviceError
from semigemm.runtime import forks

_FORKED = "CUDA cannot be used in a process forked after it was started; use the 'spawn' start method"


@cache
def _api() -> Any:
    try:
        driver = forks.imported("cuda.bindings.driver")
    except ImportError as error:
        raise DeviceError(f"the CUDA packages are not installed: {binaries.INSTALL}") from error
    try:
        [status] = driver.cuInit(0)
    except RuntimeError as error:
        raise DeviceError("there is no GPU: NVIDIA's driver (libcuda) was not found") from error
    if status == driver.CUresult.CUDA_ERROR_NOT_INITIALIZED:
        raise DeviceError(_FORKED)
    if status:
        raise DeviceError(f"there is no usable GPU: NVIDIA's driver reports {status.name}")
    return driver


def _checked(name: str, status: Any, *results: Any) -> Any:
    if status:
        causes = {
            "CUDA_ERROR_OUT_OF_MEMORY": "the GPU is out of memory",
            "CUDA_ERROR_NOT_INITIALIZED": _FORKED,
        }
        raise DeviceError(f"{causes.get(status.name, 'the GPU failed')} ({name} gave {status.name})")
    return results[0] if len(results) == 1 else results


def _call(name: str, *args: Any) -> Any:
    return _checked(name, *getattr(_api(), name)(*args))


def current_ordinal() -> int:
    """The device of the thread's context, or 0 if it has none."""
    status, context = _api().cuCtxGetCurrent()
    return 0 if status or not int(context) else int(_call("cuCtxGetDevice"))


def version() -> str:
    return "{}.{}".format(*divmod(_call("cuDriverGetVersion") // 10, 100))


class Allocation:
    """Device memory, which is freed when this is dropped and the work queued on its stream is done."""


class Driver:
    """Works in the device's primary context, which every array library shares, from any thread."""

    def __init__(self, ordinal: int) -> None:
        count = _call("cuDeviceGetCount")
        if not 0 <= ordinal < count:
            raise DeviceError(f"there is no device cuda:{ordinal}; this machine has {count}")
        handle = _call("cuDeviceGet", ordinal)
        self.device = _properties(handle)
        self._api, self._process = _api(), os.getpid()
        self._context = _call("cuDevicePrimaryCtxRetain", handle)
        self._has_pools = bool(_attribute(handle, "MEMORY_POOLS_SUPPORTED"))  # some virtual GPUs have none
        self._loading = threading.Lock()  # so that threads which want one kernel compile it once
        self._functions: dict[str, Any] = {}  # never unloaded, since a captured graph may hold any of them
        self.tensor_map = lru_cache(1024)(self._encode)

    def call(self, name: str, *args: Any) -> Any:
        """A function of the driver, with the context current, and the caller's restored afterwards."""
        api = self._api
        self._require_own_process()
        if api.cuCtxGetCurrent()[1] == self._context:
            return _checked(name, *getattr(api, name)(*args))
        _call("cuCtxPushCurrent", self._context)
        try:
            return _call(name, *args)
        finally:
            api.cuCtxPopCurrent()

    def _require_own_process(self) -> None:
        if os.getpid() != self._process:
            raise DeviceError(_FORKED)

    def launcher(self, source: Source, geometry: Geometry) -> Callable[[bytes, int], None]:
        """A function that queues the kernel, given its words and a stream. Compiles it if need be."""
        self._require_own_process()
        with self._loading:
            if source.text not in self._functions:
                self._functions[source.text] = self._load(source)
        function, ((x, y), threads, shared, is_cooperative) = self._functions[source.text], geometry
        context, current = self._context, self._api.cuCtxGetCurrent

        # The driver refuses a cooperative launch whose blocks cannot all run at once.
        name, extra = ("cuLaunchCooperativeKernel", ()) if is_cooperative else ("cuLaunchKernel", (0,))
        queue, pointer_to, address_of = getattr(self._api, name), ctypes.c_char_p, ctypes.addressof

        def launch(words: bytes, stream: int) -> None:
            argument = pointer_to(words)
            args = function, x, y, 1, threads, 1, 1, shared, stream, address_of(argument), *extra
            if current()[1] != context:
                self.call(name, *args)
            elif status := queue(*args)[0]:
                _checked(name, status)

        return launch

    def _load(self, source: Source) -> Any:
        module = self.call("cuModuleLoadData", binaries.cubin(source.text, self.device.capability))
        function = self.call("cuModuleGetFunction", module, b"kernel")
        limit = self._api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        self.call("cuFuncSetAttribute", function, limit, self.device.shared_per_block)
        return function

    def _encode(self, tensor: TensorMap, address: int) -> bytes:
        """The tensor map of an array at an address. Its boxes are swizzled, with zeros past the edges."""
        api, rank = self._api, len(tensor.extents)
        encoded = self.call(
            "cuTensorMapEncodeTiled",
            api.CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_UINT16,
            rank,
            address,
            [*map(api.cuuint64_t, tensor.extents)],
            [*map(api.cuuint64_t, tensor.strides)],
            [*map(api.cuuint32_t, tensor.box)],
            [api.cuuint32_t(1)] * rank,
            api.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            api.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_128B,
            api.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            api.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
        return ctypes.string_at(encoded.getPtr(), 8 * MAP_WORDS)

    def allocate(self, size: int, stream: int) -> tuple[Any, int]:
        try:
            if self._has_pools:
                address = int(self.call("cuMemAllocAsync", max(size, 1), stream))
            else:
                address = int(self.call("cuMemAlloc", max(size, 1)))
        except DeviceError as error:
            raise DeviceError(f"cannot allocate {size:,} bytes: {error}") from None
        owner = Allocation()
        weakref.finalize(owner, self._free, address, stream).atexit = False
        return owner, address

    def _free(self, address: int, stream: int) -> None:
        with suppress(DeviceError):  # after a fork or a fault, there is nothing left to free
            if self._has_pools:
                self.call("cuMemFreeAsync", address, stream)
            else:
                self.wait(stream)
                self.call("cuMemFree", address)

    def read(self, address: int, into: np.ndarray, stream: int) -> None:
        self.call("cuMemcpyDtoHAsync", into.ctypes.data, address, into.nbytes, stream)
        self.call("cuStreamSynchronize", stream)

    def write(self, address: int, source: np.ndarray, stream: int) -> None:
        self.call("cuMemcpyHtoDAsync", address, source.ctypes.data, source.nbytes, stream)
        self.call("cuStreamSynchronize", stream)  # or a pinned source would still be in use

    def clear(self, address: int, size: int, stream: int) -> None:
        """Queues the zeroing of `size` bytes."""
        self.call("cuMemsetD8Async", address, 0, size, stream)

    def order(self, first: int, then: int) -> None:
        event = self.call("cuEventCreate", self._api.CUevent_flags.CU_EVENT_DISABLE_TIMING)
        try:
            self.call("cuEventRecord", event, first)
            self.call("cuStreamWaitEvent", then, event, 0)
        finally:
            self.call("cuEventDestroy", event)

    def lane(self, size: int) -> tuple[np.ndarray, int]:
        """Pinned bytes, and a stream that does not wait for the default one. Neither is ever freed."""
        memory = (ctypes.c_uint8 * size).from_address(int(self.call("cuMemHostAlloc", size, 0)))
        stream = self.call("cuStreamCreate", self._api.CUstream_flags.CU_STREAM_NON_BLOCKING.value)
        return np.ctypeslib.as_array(memory), int(stream)

    def wait(self, stream: int) -> None:
        self.call("cuStreamSynchronize", stream)

    def free_memory(self) -> int:
        return int(self.call("cuMemGetInfo")[0])

    def seconds(self, work: Callable[[], None], stream: int) -> float:
        """How long the device takes over what `work` queues on the stream."""
        start, stop = events = [self.call("cuEventCreate", 0) for _ in range(2)]
        try:
            self.call("cuEventRecord", start, stream)
            work()
            self.call("cuEventRecord", stop, stream)
            self.call("cuEventSynchronize", stop)
            return float(self.call("cuEventElapsedTime", start, stop)) / 1e3
        finally:
            for event in events:
                self.call("cuEventDestroy", event)


def _attribute(handle: Any, name: str) -> int:
    attribute = getattr(_api().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return int(_call("cuDeviceGetAttribute", attribute, handle))


def _properties(handle: Any) -> Device:
    read = partial(_attribute, handle)
    bandwidth, clock = read("MEMORY_CLOCK_RATE") * read("GLOBAL_MEMORY_BUS_WIDTH") / 4, read("CLOCK_RATE")
    return Device(
        name=_call("cuDeviceGetName", 256, handle).partition(b"\0")[0].decode(),
        capability=(read("COMPUTE_CAPABILITY_MAJOR"), read("COMPUTE_CAPABILITY_MINOR")),
        multiprocessors=read("MULTIPROCESSOR_COUNT"),
        threads_per_block=read("MAX_THREADS_PER_BLOCK"),
        threads_per_multiprocessor=read("MAX_THREADS_PER_MULTIPROCESSOR"),
        registers=read("MAX_REGISTERS_PER_MULTIPROCESSOR"),
        shared_per_block=read("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        shared_per_multiprocessor=read("MAX_SHARED_MEMORY_PER_MULTIPROCESSOR"),
        bytes_per_cycle=bandwidth / clock if bandwidth and clock else Device.bytes_per_cycle,  # 0 is unknown
        float64_slowdown=read("SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO"),
        can_cooperate=bool(read("COOPERATIVE_LAUNCH")),
    )

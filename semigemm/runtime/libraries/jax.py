"""JAX's arrays. Outside a computation JAX has no stream to join, so a call waits before and after.

On the CPU nothing here runs an XLA computation: inside `jax.pure_callback`, one would wait for ever behind
the computation that made the callback.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache, partial
from typing import Any

import jax
import numpy as np

from semigemm.errors import DeviceError, DomainError
from semigemm.problem.operands import Array
from semigemm.runtime.libraries.base import TRACED, Library, Signature, View, ordinal, require_version
from semigemm.runtime.libraries.dlpack import DLPack
from semigemm.runtime.libraries.numpy import NUMPY
from semigemm.scalar import dtypes

_ALIGNMENT = 64  # bytes, at which JAX takes over host memory without a copy


class Jax(DLPack):
    """Results go to `home`, a JAX device, and are committed to it if an operand is."""

    name, framework = "JAX", "jax"

    def __init__(self, home: Any = None, committed: bool = False) -> None:
        super().__init__()
        self._home, self._committed = home, committed

    def view(self, array: Any, name: str) -> View:
        require_version("JAX", jax.__version__, (0, 8), f"pass np.asarray of {name}")
        if not isinstance(array, jax.Array):
            raise DomainError(f"{name} is a {type(array).__name__}; of JAX's objects, pass an array")
        if not isinstance(array, jax.core.Tracer) and array.is_deleted():
            raise DomainError(f"{name} has been deleted or donated")
        if self.is_traced(array):
            dtype = dtypes.name_of(array.dtype, f"the dtype of {name}")
            return Signature(XLA, TRACED, dtype, array.shape, (), writable=False), 0, array
        signature, address, capsule = super().view(array, name)
        [home] = array.devices()
        return signature._replace(library=_placed(home, array.committed), writable=False), address, capsule

    def is_traced(self, array: Any) -> bool:
        """An array on several devices goes through XLA too, which gathers it."""
        return isinstance(array, jax.core.Tracer) or len(array.devices()) > 1

    def among(self, libraries: Iterable[Library]) -> Library:
        return next((other for other in libraries if isinstance(other, Jax) and other._committed), self)

    def empty(self, shape: tuple[int, ...], dtype: str, device: str) -> tuple[Any, int]:
        if device == "cpu":
            size = Array.contiguous("", dtype, shape).nbytes
            memory, address = NUMPY.empty((size + _ALIGNMENT,), "uint8", device)
            padding = -address % _ALIGNMENT
            return np.ndarray(shape, dtype, memory, padding), address + padding
        try:
            with jax.enable_x64(True), jax.disable_jit(False):
                array = _maker(shape, dtype, self._home, self._committed)().block_until_ready()
        except jax.errors.JaxRuntimeError as error:
            raise DeviceError(f"JAX cannot allocate {dtype} {shape} on {device}: {error}") from error
        return array, array.unsafe_buffer_pointer()

    def result(self, array: Any, stream: int) -> Any:
        if not isinstance(array, np.ndarray):
            return array
        with jax.core.eval_context(), jax.enable_x64(True), jax.default_device(self._home):
            return jax.device_put(array, self._home if self._committed else None, may_alias=True)

    def transposed(self, array: Any) -> Any:
        if self._home.platform == "cpu":
            return self.result(np.asarray(array).T.copy(), 0)
        return _run_plainly(array.transpose, self._home)

    def cached_memory(self, device: str) -> int:
        return _idle_memory(self._home)

    def _export(self, array: Any, on_host: bool) -> Any:
        return array.block_until_ready().__dlpack__()


class Xla(Jax):
    """The arrays of a traced call, whose outputs and temporaries are XLA's to allocate."""

    has_pool = True

    def transposed(self, array: Any) -> Any:
        return array.T

    def cached_memory(self, device: str) -> int:
        if device == "cpu":
            return 0
        homes = jax.local_devices(backend="gpu")
        return sum(_idle_memory(home) for home in homes if home.local_hardware_id == ordinal(device))


def _idle_memory(home: Any) -> int:
    statistics = home.memory_stats() or {}
    return max(0, statistics.get("pool_bytes", 0) - statistics.get("bytes_in_use", 0))


@lru_cache(maxsize=1024)
def _maker(shape: tuple[int, ...], dtype: str, home: Any, committed: bool) -> Any:
    """Each call of it gives a buffer that nothing else shares, even while JAX is tracing."""
    placed: Any = {"out_shardings": jax.sharding.SingleDeviceSharding(home)} if committed else {}
    zeros = jax.jit(partial(jax.numpy.zeros, shape, dtype), **placed)
    return _run_plainly(lambda: zeros.lower().compile(), home)


def _run_plainly(function: Callable[[], Any], home: Any) -> Any:
    """Calls the function in a new thread, which is outside the caller's mesh and transformations."""

    def run() -> Any:
        # Without x64, JAX would narrow a 64-bit result, and kernels would write past it.
        with jax.enable_x64(True), jax.disable_jit(False), jax.default_device(home):
            return function()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(run).result()


_placed = cache(Jax)
LIBRARY, XLA = Jax(), Xla()

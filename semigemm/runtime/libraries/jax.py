"""JAX's arrays, outside its transformations. JAX has no stream to join, so a call waits before and after.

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
from semigemm.runtime.libraries.base import Library, View, require_version
from semigemm.runtime.libraries.dlpack import DLPack
from semigemm.runtime.libraries.numpy import NUMPY

_ALIGNMENT = 64  # bytes, at which JAX takes over host memory without a copy


class Jax(DLPack):
    """Results go to `home`, a JAX device, and are committed to it if an operand is."""

    name = "JAX"

    def __init__(self, home: Any = None, committed: bool = False) -> None:
        super().__init__()
        self._home, self._committed = home, committed

    def view(self, array: Any, name: str) -> View:
        require_version("JAX", jax.__version__, (0, 8), f"pass np.asarray of {name}")
        if isinstance(array, jax.core.Tracer) or not isinstance(array, jax.Array):
            raise DomainError(
                f"{name} is a {type(array).__name__}, which holds no data: semigemm takes JAX's arrays only "
                "outside jit, grad and vmap, or through jax.pure_callback"
            )
        if array.is_deleted():
            raise DomainError(f"{name} has been deleted or donated")
        signature, address, capsule = super().view(array, name)
        [home] = array.devices()
        return signature._replace(library=_placed(home, array.committed), writable=False), address, capsule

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
        statistics = self._home.memory_stats() or {}
        return max(0, statistics.get("pool_bytes", 0) - statistics.get("bytes_in_use", 0))

    def _export(self, array: Any, on_host: bool) -> Any:
        return array.block_until_ready().__dlpack__()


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
LIBRARY = Jax()

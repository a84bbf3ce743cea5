"""JAX's arrays, outside its transformations. JAX has no stream to join, so a call waits before and after."""

from functools import lru_cache, partial
from typing import Any

import jax

from semigemm.errors import DeviceError, DomainError
from semigemm.runtime.libraries.base import View, ordinal
from semigemm.runtime.libraries.dlpack import DLPack


@lru_cache(maxsize=1024)
def _maker(shape: tuple[int, ...], dtype: str, device: str) -> Any:
    """Each call of it gives a buffer that nothing else shares, even while JAX is tracing."""
    placed = jax.sharding.SingleDeviceSharding(_jax_device(device))
    return jax.jit(partial(jax.numpy.zeros, shape, dtype), out_shardings=placed).lower().compile()


def _jax_device(device: str) -> Any:
    if device == "cpu":
        return jax.local_devices(backend="cpu")[0]
    return next(d for d in jax.local_devices(backend="cuda") if d.local_hardware_id == ordinal(device))


class Jax(DLPack):
    name = "JAX"

    def view(self, array: Any, name: str) -> View:
        if isinstance(array, jax.core.Tracer) or not isinstance(array, jax.Array):
            raise DomainError(
                f"{name} is a {type(array).__name__}, which holds no data: semigemm takes JAX's arrays only "
                "outside jit, grad and vmap, or through jax.pure_callback"
            )
        if array.is_deleted():
            raise DomainError(f"{name} has been deleted or donated")
        signature, address, capsule = super().view(array, name)
        return signature._replace(writable=False), address, capsule

    def empty(self, shape: tuple[int, ...], dtype: str, device: str) -> tuple[Any, int]:
        try:
            with jax.enable_x64(True):  # or JAX would narrow a 64-bit result, and kernels write past it
                array = _maker(shape, dtype, device)().block_until_ready()
        except jax.errors.JaxRuntimeError as error:
            raise DeviceError(f"JAX cannot allocate {dtype} {shape} on {device}: {error}") from error
        return array, array.unsafe_buffer_pointer()

    def transposed(self, array: Any) -> Any:
        with jax.enable_x64(True):
            return array.T

    def cached_memory(self, device: str) -> int:
        statistics = _jax_device(device).memory_stats() or {}
        return max(0, statistics.get("pool_bytes", 0) - statistics.get("bytes_in_use", 0))

    def _export(self, array: Any, device: str) -> Any:
        return array.block_until_ready().__dlpack__()


LIBRARY = Jax()

"""PyTorch's tensors."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache, lru_cache, partial
from typing import Any

import torch
from torch.autograd import forward_ad

from semigemm.errors import DeviceError, DomainError
from semigemm.runtime.libraries.base import Library, Signature, View
from semigemm.scalar import dtypes

_device = cache(torch.device)


@lru_cache(maxsize=4096)
def _signature(device: Any, dtype: Any, shape: Any, strides: tuple[int, ...], tracked: bool) -> Signature:
    if device.type not in ("cpu", "cuda"):
        raise DeviceError(f"a tensor is on {device}; semigemm runs on the CPU and on CUDA devices")
    place = str(device) if device.type == "cuda" else "cpu"
    return Signature(
        LIBRARY, place, dtypes.name_of(dtype, "a tensor's dtype"), tuple(shape), strides, True, tracked
    )


class Torch(Library):
    name = "PyTorch"

    def view(self, array: Any, name: str) -> View:
        if array.layout is not torch.strided:
            raise DomainError(f"{name} has layout {array.layout}; pass {name}.to_dense()")
        if array.is_nested:
            raise DomainError(f"{name} is a nested tensor; pad it with the semiring's zero")
        if array.is_conj() or array.is_neg():
            array = array.resolve_conj().resolve_neg()
        try:
            address = array.data_ptr()
        except RuntimeError as error:
            raise DomainError(f"{name} holds no data of its own, as inside torch.func or vmap") from error
        if address == array.storage_offset() * array.element_size() and array.numel():  # null storage
            if array._is_zerotensor():  # as autograd passes for some gradients
                return self.view(array.clone(), name)
            raise DomainError(
                f"{name} is a {type(array).__name__} with no memory of its own: it wraps other tensors, "
                "or its storage has been freed"
            )
        if forward_ad._current_level >= 0 and forward_ad.unpack_dual(array).tangent is not None:
            raise DomainError(f"{name} has a tangent, but semigemm has gradients in reverse mode only")
        tracked = array.requires_grad and torch.is_grad_enabled()
        return _signature(array.device, array.dtype, array.shape, array.stride(), tracked), address, array

    def empty(self, shape: tuple[int, ...], dtype: str, device: str) -> tuple[Any, int]:
        return self.maker(shape, dtype, device)()

    def maker(self, shape: tuple[int, ...], dtype: str, device: str) -> Callable[[], tuple[Any, int]]:
        # PyTorch parses separate lengths faster than a tuple of them.
        new = partial(torch.empty, *shape or [()], dtype=getattr(torch, dtype), device=_device(device))

        def make() -> tuple[Any, int]:
            try:
                array = new()
            except torch.OutOfMemoryError as error:
                raise DeviceError(f"{device} is out of memory: {error}") from error
            return array, array.data_ptr()

        return make

    def transposed(self, array: Any) -> Any:
        return array.permute(tuple(reversed(range(array.ndim))))

    def written(self, array: Any, owner: Any) -> None:
        super().written(array, owner)
        torch.autograd.graph.increment_version(array)

    def stream(self, array: Any, device: str) -> int:
        return torch._C._cuda_getCurrentRawStream(_device(device).index)  # current_stream() takes 5 µs

    def using(self, stream: int, device: str) -> AbstractContextManager[Any]:
        default = torch.cuda.default_stream(device)
        return torch.cuda.stream(torch.cuda.ExternalStream(stream, device) if stream > 1 else default)

    def cached_memory(self, device: str) -> int:
        return (
            0 if device == "cpu" else torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        )


LIBRARY = Torch()

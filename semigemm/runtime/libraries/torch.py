"""PyTorch's tensors."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache, lru_cache, partial
from math import inf
from typing import Any

import torch
from torch._subclasses import FakeTensor
from torch.autograd import forward_ad

from semigemm.errors import DeviceError, DomainError
from semigemm.runtime.libraries.base import TRACED, Library, Signature, View, require_version
from semigemm.runtime.streams import Stream
from semigemm.scalar import dtypes

require_version("PyTorch", torch.__version__, (2, 8), "pass NumPy arrays")
_device = cache(torch.device)

# PyTorch has no public way to ask these.
_is_jit_tracing, _count_modes = torch._C._is_tracing, torch._C._len_torch_dispatch_stack
_has_function_mode = torch._C._is_torch_function_mode_enabled
_has_autocast = torch._C._is_any_autocast_enabled
_is_transforming = torch._C._are_functorch_transforms_active
_TRACING_MODES = [getattr(torch._C._TorchDispatchModeKey, key) for key in ("PROXY", "FAKE", "FUNCTIONAL")]


def device_name(device: Any) -> str:
    if device.type not in ("cpu", "cuda"):
        raise DeviceError(f"a tensor is on {device}; semigemm runs on the CPU and on CUDA devices")
    return str(device) if device.type == "cuda" else "cpu"


@lru_cache(maxsize=4096)
def _signature(device: Any, dtype: Any, shape: Any, strides: Any, *flags: Any) -> Signature:
    """`flags` are the fields of a signature that follow its strides."""
    name = dtypes.name_of(dtype, "a tensor's dtype")
    return Signature(LIBRARY, device_name(device), name, tuple(shape), strides, *flags)


def is_tracing() -> bool:
    """Whether operations are being recorded or faked. Modes that only watch, like profilers, do not count."""
    if _is_jit_tracing():
        raise DomainError("torch.jit.trace cannot record a call of semigemm; use torch.export")
    is_intercepted = any(torch._C._get_dispatch_mode(key) is not None for key in _TRACING_MODES)
    return is_intercepted or torch._C._dispatch_tls_is_dispatch_key_included(torch._C.DispatchKey.PreDispatch)


def _autocast(array: Any) -> str | None:
    """The dtype of matrix products on the tensor's device, if autocast is on there."""
    kind = "cuda" if array.is_cuda else "cpu"
    return dtypes.name_of(torch.get_autocast_dtype(kind)) if torch.is_autocast_enabled(kind) else None


class Torch(Library):
    name, framework = "PyTorch", "torch"
    most_axes = inf

    def view(self, array: Any, name: str) -> View:
        if not isinstance(array, torch.Tensor):
            if isinstance(array, torch.SymInt | torch.SymFloat):
                return Signature(self, TRACED, array.node.pytype.__name__, (), ()), 0, array
            raise DomainError(f"{name} is a {type(array).__name__}; of PyTorch's objects, pass a tensor")
        if array.is_nested:
            raise DomainError(f"{name} is a nested tensor; pad it with the semiring's zero")
        if array.layout is not torch.strided:
            raise DomainError(f"{name} has layout {array.layout}; pass its to_dense()")
        writable = not array.is_inference() or torch.is_inference_mode_enabled()
        autocast = _autocast(array) if _has_autocast() else None
        if self.is_traced(array):
            dtype = dtypes.name_of(array.dtype, "a tensor's dtype")
            return Signature(self, TRACED, dtype, tuple(array.shape), (), writable, False, autocast), 0, array
        if array.is_conj() or array.is_neg():
            array = array.resolve_conj().resolve_neg()
        try:
            address = array.data_ptr()
        except RuntimeError as error:
            raise DomainError(f"{name} holds no data of its own, as under is_grads_batched=True") from error
        if address == array.storage_offset() * array.element_size() and array.numel():  # null storage
            if array._is_zerotensor():  # as autograd passes for some gradients
                return self.view(array.clone(), name)
            raise DomainError(
                f"{name} is a {type(array).__name__} with no memory of its own: it wraps other tensors, "
                "or its storage has been freed"
            )
        tracked = array.requires_grad and torch.is_grad_enabled()
        signature = _signature(
            array.device, array.dtype, array.shape, array.stride(), writable, tracked, autocast
        )
        return signature, address, array

    def is_traced(self, array: Any) -> bool:
        if (_count_modes() or _has_function_mode() or _is_jit_tracing()) and is_tracing():
            return True
        if _is_transforming() or type(array) is FakeTensor:
            return True
        return forward_ad._current_level >= 0 and forward_ad.unpack_dual(array).tangent is not None

    def lender(self, owner: Any) -> Any:
        if not isinstance(owner, torch.Tensor):
            return owner
        storage = owner.untyped_storage()
        return None if storage.resizable() and not storage.is_shared() else storage

    def reader(self, like: Any, signature: Signature, leads: bool) -> Callable[[Any], int]:
        carefully = super().reader(like, signature, leads)
        if type(like) is not torch.Tensor or signature.autocast:
            return carefully
        kind, strided = torch.Tensor, torch.strided
        expected, size = (like.device, like.dtype, like.shape, like.stride()), like.element_size()

        def address_of(a: Any) -> int:
            if leads and (_count_modes() or _has_function_mode() or _is_jit_tracing() or _has_autocast()):
                return carefully(a)
            if type(a) is not kind or a.layout is not strided or a.is_nested:
                return 0
            if a.requires_grad or forward_ad._current_level >= 0 or _is_transforming():
                return carefully(a)
            if a.is_conj() or a.is_neg() or (a.device, a.dtype, a.shape, a.stride()) != expected:
                return 0
            address = a.data_ptr()
            return 0 if address == a.storage_offset() * size else address  # as with null storage

        return address_of

    def empty(self, shape: tuple[int, ...], dtype: str, device: str) -> tuple[Any, int]:
        return self.maker(shape, dtype, device)()

    def maker(self, shape: tuple[int, ...], dtype: str, device: str) -> Callable[[], tuple[Any, int]]:
        # PyTorch parses separate lengths faster than a tuple of them.
        new = partial(torch.empty, *shape or [()], dtype=getattr(torch, dtype), device=_device(device))

        def make() -> tuple[Any, int]:
            try:
                array = new()
            except RuntimeError as error:
                raise DeviceError(f"PyTorch cannot allocate {dtype} {shape} on {device}: {error}") from error
            return array, array.data_ptr()

        return make

    def transposed(self, array: Any) -> Any:
        return array.permute(tuple(reversed(range(array.ndim))))

    def written(self, array: Any, owner: Any) -> None:
        super().written(array, owner)
        torch.autograd.graph.increment_version(array)

    def stream(self, array: Any, device: str) -> int:
        return torch._C._cuda_getCurrentRawStream(_device(device).index)  # current_stream() takes 5 µs

    def using(self, stream: Stream, device: str) -> AbstractContextManager[Any]:
        if stream.handle <= 1:  # both mean the default stream
            return torch.cuda.stream(torch.cuda.default_stream(device))
        return torch.cuda.stream(torch.cuda.ExternalStream(stream.handle, device))

    def is_deterministic(self) -> bool:
        return torch.are_deterministic_algorithms_enabled()

    def cached_memory(self, device: str) -> int:
        if device == "cpu" or torch.cuda.get_allocator_backend() == "pluggable":  # which keeps no statistics
            return 0
        return torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)


LIBRARY = Torch()

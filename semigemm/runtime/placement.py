"""Where a call runs: its device, back end, array library and stream."""

from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, TypeVar

from semigemm.errors import DeviceError
from semigemm.runtime.backend import Backend
from semigemm.runtime.libraries.base import Library, Signature, wait
from semigemm.runtime.libraries.numpy import NUMPY
from semigemm.runtime.options import Options
from semigemm.runtime.streams import Stream

T = TypeVar("T")
Allocator = Callable[[int], tuple[Any, int]]


def common_device(signatures: Mapping[str, Signature]) -> str:
    devices = {signature.device: name for name, signature in signatures.items()}
    if len(devices) > 1:
        places = ", ".join(f"{name} is on {device}" for device, name in devices.items())
        raise DeviceError(f"the operands must be on one device, but {places}")
    return next(iter(devices), "cpu")


def backend_of(device: str, options: Options, backend_for: Callable[[str], Backend]) -> Backend:
    """The back end for operands on this device."""
    wanted = options.device
    if device != "cpu":
        if wanted not in (None, "cuda", device):
            raise DeviceError(f"the operands are on {device}, but device={wanted!r}; move them first")
        return backend_for(device)
    backend = backend_for(wanted or "cpu") if wanted is None or isinstance(wanted, str) else wanted
    if backend.name == "cpu" and options.stream is not None:
        raise DeviceError("stream= is for CUDA, but this call runs on the CPU")
    return backend


class Streams:
    """Runs a call on its leading library's stream, ordered with the streams of the other operands.

    The output's library leads, or else the first that is not NumPy. The result is one of its arrays.
    """

    def __init__(
        self,
        signatures: Mapping[str, Signature],
        outputs: Collection[str],
        backend: Backend,
        chosen: Stream | None,
    ) -> None:
        libraries = {name: signature.library for name, signature in signatures.items()}
        names = sorted(libraries, key=lambda name: (name not in outputs, libraries[name] is NUMPY))
        self._leader, self._device = names[0] if names else "", common_device(signatures)
        self._backend, self._chosen = backend, chosen
        leading = libraries.get(self._leader, NUMPY).among(libraries.values())
        self.library: Library = leading.served_by(backend, chosen)
        self._followers = [(n, libraries[n]) for n in names if not self.library.shares_stream(libraries[n])]
        self._waits = not all(library.follows_streams for library in libraries.values())

    @property
    def is_simple(self) -> bool:
        """Whether there is nothing to do but launch on one library's current stream."""
        return self.library.has_pool and not (self._followers or self._waits) and self._chosen is None

    def allocator(self, stream: int) -> Allocator:
        if self._device == "cpu" or not self.library.has_pool:
            return partial(self._backend.allocate, stream=stream)
        return lambda size: self.library.empty((size,), "uint8", self._device)

    def made_current(self) -> AbstractContextManager[Any]:
        """Makes the stream of `stream=` the leading library's current one."""
        if self._chosen is None or self._device == "cpu":
            return nullcontext()
        return self.library.using(self._chosen, self._device)

    def run(self, work: Callable[[int], T], owners: Mapping[str, Any]) -> tuple[T, int]:
        """What `work(stream)` returns, and the stream."""
        device = self._device
        if self._chosen is not None:
            stream = self._chosen.handle
        else:
            stream = 0 if device == "cpu" else self.library.stream(owners[self._leader], device)
        if device == "cpu":
            return work(stream), stream
        others = {follower.stream(owners[name], device) for name, follower in self._followers} - {stream}
        for other in others:
            self._backend.order(other, stream)
        result = work(stream)
        for other in others:
            self._backend.order(stream, other)
        if self._waits:
            wait(self._backend, stream)
        return result, stream

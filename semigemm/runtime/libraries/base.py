"""What the runtime needs from an array library."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, NamedTuple, Self, cast

from semigemm.errors import DomainError
from semigemm.runtime.backend import Backend
from semigemm.runtime.streams import Stream
from semigemm.runtime.transfers import Remote


class Signature(NamedTuple):
    """All that a plan depends on of an array. Strides count elements."""

    library: "Library"
    device: str  # "cpu" or "cuda:N"
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    writable: bool = True
    tracked: bool = False  # whether the result needs a gradient with respect to it
    autocast: str | None = None  # the dtype of matrix products, inside `torch.autocast`


TRACED = "traced"
"""The device of an array that a framework is tracing. It has no address, and its lengths may be symbols."""

View = tuple[Signature, int, Any]
"""A signature, the address of element 0, and its owner: the user's array, or a copy fit for kernels."""


class Library(ABC):
    """`device` is a signature's, and streams are CUDA handles."""

    name: str
    has_pool = True  # whether `empty` is quick, and safe to drop early on its stream, as temporaries need
    follows_streams = True  # if not, a call on a GPU returns only once its kernels have finished
    most_axes: float = 64
    framework = ""  # the package of `frameworks` that makes its traced calls

    @abstractmethod
    def view(self, array: Any, name: str) -> View:
        """Raises, speaking of the array as `name`, if kernels cannot take it."""

    def is_traced(self, array: Any) -> bool:
        """Whether a call on this array must be an operation of the library, rather than run at once."""
        return False

    @abstractmethod
    def empty(self, shape: tuple[int, ...], dtype: str, device: str) -> tuple[Any, int]:
        """A new C-contiguous array, safe to write on the current stream, and its address."""

    def lender(self, owner: Any) -> Any:
        """What a host array borrows its memory from: None if the library allocated it, itself if unknown."""
        return owner

    def reader(self, like: Any, signature: Signature, leads: bool) -> Callable[[Any], int]:
        """A quick `view` for repeated calls: the address of an array just like this one, or else 0.

        What holds for a whole call, such as the library's modes, is checked for the operand that `leads`.
        """
        kind, view = type(like), self.view

        def address_of(array: Any) -> int:
            if type(array) is not kind:
                return 0
            found, address, owner = view(array, "an operand")
            return address if owner is array and found == signature else 0

        return address_of

    def maker(self, shape: tuple[int, ...], dtype: str, device: str) -> Callable[[], tuple[Any, int]]:
        """A quick `empty` for repeated calls."""
        return partial(self.empty, shape, dtype, device)

    def among(self, libraries: Iterable["Library"]) -> "Library":
        """The adapter that makes the results when this one leads a call on arrays of these libraries."""
        return self

    def served_by(self, backend: Backend, chosen: Stream | None) -> Self:
        """The adapter for calls on this back end and `stream=`, if it has no allocator of its own."""
        return self

    def result(self, array: Any, stream: int) -> Any:
        """What a call returns for a new array whose kernels have been launched on `stream`."""
        return array

    def transposed(self, array: Any) -> Any:
        """A view with the axes reversed."""
        return array.T

    def written(self, array: Any, owner: Any) -> None:
        """Called once kernels have been launched to write into the user's `array`, through `owner`."""
        if owner is not array:
            array[...] = owner

    def stream(self, array: Any, device: str) -> int:
        """The stream on which this device array's pending work is queued."""
        return 0

    def shares_stream(self, other: "Library") -> bool:
        """Whether all arrays of the two libraries have their work queued on one stream."""
        return other is self

    def using(self, stream: Stream, device: str) -> AbstractContextManager[Any]:
        """Makes the stream current, so that `empty` allocates for it and copies are queued on it."""
        return nullcontext()

    def is_deterministic(self) -> bool:
        """Whether the library has been told to avoid results that vary from run to run."""
        return False

    def cached_memory(self, device: str) -> int:
        """The bytes that the library's allocator holds but has not handed out."""
        return 0


def ordinal(device: str) -> int:
    return int(device.partition(":")[2])


def require_version(package: str, version: str, oldest: tuple[int, int], otherwise: str) -> None:
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < oldest:
        needed = "{}.{}".format(*oldest)
        raise DomainError(f"this needs {package} {needed} or later, not {version}: upgrade, or {otherwise}")


def wait(backend: Backend, stream: int) -> None:
    """Returns once the work on a GPU's stream is done."""
    cast(Remote, backend).wait(stream)

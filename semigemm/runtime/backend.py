"""What a back end provides, and what it is given with each call."""

from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from semigemm.planning.fusion.fused import Fused
from semigemm.planning.paths.frontier import Frontier
from semigemm.planning.rows.rows import Rows
from semigemm.planning.step import Step
from semigemm.planning.sweeps.sweep import Sweep
from semigemm.planning.top.selection import Selection


@dataclass(slots=True)
class Frame:
    """The state of one call. Launches are shared between threads; frames are not."""

    addresses: dict[str, int]  # of each array's element 0, aligned to its dtype and no further
    scalars: dict[str, Any]
    stream: int  # a CUDA stream's handle; 0 on the CPU
    allocate: Callable[[int], tuple[Any, int]]
    """Bytes from the caller's allocator, as an owner and an address. They are safe to use on `stream`
    by whatever was launched before the owner is dropped."""
    owners: dict[str, Any] = field(default_factory=dict)  # keep what `addresses` points to alive
    is_deterministic: Callable[[], bool] = bool  # whether a scatter's sum must round alike on each run
    outputs: dict[str, int] | None = None  # the addresses of the new outputs, if the caller has made those

    def copy(self) -> "Frame":
        """The same frame, in which arrays can be made and freed without changing this one."""
        return replace(self, addresses=dict(self.addresses), owners=dict(self.owners))


@dataclass(frozen=True)
class Preferences:
    """The user's say in how steps are scheduled."""

    schedule: Any = None  # a back end's schedule, to use for every step that is not `auxiliary`
    tune: bool = False
    progress: bool | None = None  # None: show a bar if it takes long
    may_wait: bool = True  # whether the host may wait for the device, to make a step faster
    may_copy: bool = True  # whether a step may take memory for copies of its operands, to be faster


class Launch(Protocol):
    """A step with its schedule chosen. Nothing is compiled until it first runs."""

    schedule: Any
    """A frozen dataclass. Its `str` is one line, and its `tiles` are (label, M, N), the largest first."""
    scratch: int  # the bytes that a run takes from `Frame.allocate`

    def __call__(self, frame: Frame) -> None:
        """Runs the step, or queues it on the frame's stream."""

    def identity(self) -> Hashable:
        """A value that is equal for launches that run the same machine code."""

    def sources(self) -> list[str]:
        """The generated modules, under the step's title and with its buffers' names."""


class Backend(Protocol):
    """A device and its kernels. Asking about steps must work even where the device is absent."""

    name: str  # "cpu", "cuda:0", …
    shares_host_memory: bool

    @property
    def gated(self) -> "Gated | None":
        """The same device, for the branches of a choice that it makes itself. None on the CPU."""

    scatters_in_order: bool  # whether `prepare_rows` takes rows that scatter, and a frontier

    def prepare(self, step: Step, preferences: Preferences) -> Launch: ...

    def prepare_sweep(self, sweep: Sweep, preferences: Preferences) -> Launch: ...

    def prepare_rows(self, rows: Rows | Frontier) -> Launch: ...

    def prepare_selection(self, selection: Selection, preferences: Preferences) -> Launch: ...

    def wants_signs(self, step: Step) -> bool:
        """Whether knowing `step.signs` could save more than a survey of both sides and a wait cost."""

    def wants_window_parts(self, step: Step) -> bool:
        """Whether the step is long enough to be worth the launches of a window's passes and edges."""

    def wants_fused(self, step: Fused, preferences: Preferences) -> bool:
        """Whether `prepare` takes the step, and expects it to beat its parts run in blocks."""

    def runs_in_place(self, step: Step, preferences: Preferences) -> bool:
        """Whether the step's launch reads all of a batch entry's terms before it writes any output of it."""

    def allocate(self, size: int, stream: int) -> tuple[Any, int]:
        """As `Frame.allocate`, for callers whose array library has no allocator on this device."""

    def read(self, address: int, into: np.ndarray, stream: int) -> None:
        """Fills a contiguous host array from the device, after the stream's earlier work, and waits."""

    def write(self, address: int, source: np.ndarray, stream: int) -> None:
        """Copies a contiguous host array to the device. The array may be reused once this returns."""

    def order(self, first: int, then: int) -> None:
        """Makes later work on stream `then` wait for the work now queued on stream `first`."""

    def free_memory(self) -> int: ...


class Gated(Backend, Protocol):
    """A back end whose kernels do nothing unless the device has chosen their branch."""

    def branch(self, address: int, number: int) -> AbstractContextManager[None]:
        """Kernels that are queued inside run only if the int32 at this address is then this number."""

"""A step with its schedule: one kernel, or two if K is split."""

import struct
from collections.abc import Callable, Hashable, Sequence
from ctypes import c_float
from dataclasses import replace
from functools import cached_property
from math import prod
from typing import Any, Protocol, cast

import numpy as np

from semigemm.codegen.names import Names
from semigemm.cuda.device import Device
from semigemm.cuda.fusion import kernel as fused
from semigemm.cuda.hopper import nested_grid, product
from semigemm.cuda.kernels import batched, blocks, generic_grid, mma, split, tiled
from semigemm.cuda.kernels.axes import aligned_starts
from semigemm.cuda.kernels.limits import require_room
from semigemm.cuda.kernels.module import (
    MAP_WORDS,
    Geometry,
    Grid,
    Source,
    TensorMap,
    compiled_source,
    written,
)
from semigemm.cuda.schedules import (
    Batched,
    Generic,
    Mma,
    Nested,
    NestedWgmma,
    Schedule,
    Tiled,
    Wgmma,
    Windowed,
)
from semigemm.cuda.windows import grid as windowed
from semigemm.errors import DeviceError
from semigemm.planning.step import Step
from semigemm.runtime.backend import Frame
from semigemm.scalar.dtypes import itemsize

FAMILIES: dict[type, tuple[Callable[[Step], Step], Callable[..., Grid]]] = {
    Generic: (generic_grid.oriented, generic_grid.grid),
    Tiled: (blocks.oriented, tiled.grid),
    Mma: (blocks.oriented, mma.grid),
    Wgmma: (blocks.oriented, product.grid),
    Batched: (batched.oriented, batched.grid),
    Windowed: (lambda step: step, windowed.grid),
    Nested: (lambda step: step, fused.grid),
    NestedWgmma: (lambda step: step, nested_grid.grid),
}
"""For each kind of schedule: how its family turns a step, and what it then launches."""

_MOST_WORDS = 3500  # of the 4,095 that a kernel can take, which leaves the rest for addresses
PACKED = {
    "bool": "?7x", "int8": "b7x", "uint8": "B7x", "int16": "h6x", "uint16": "H6x", "int32": "i4x",
    "uint32": "I4x", "int64": "q", "uint64": "Q", "float32": "f4x", "float64": "d",
}  # fmt: skip


class Runner(Protocol):
    """A GPU or the simulator."""

    device: Device

    def launcher(self, source: Source, geometry: Geometry) -> Callable[[bytes, int], None]: ...
    def seconds(self, work: Callable[[], None], stream: int) -> float: ...
    def allocate(self, size: int, stream: int) -> tuple[Any, int]: ...
    def read(self, address: int, into: np.ndarray, stream: int) -> None: ...
    def write(self, address: int, source: np.ndarray, stream: int) -> None: ...
    def clear(self, address: int, size: int, stream: int) -> None: ...
    def order(self, first: int, then: int) -> None: ...
    def free_memory(self) -> int: ...
    def lane(self, size: int) -> tuple[np.ndarray, int]: ...
    def wait(self, stream: int) -> None: ...


class CopyEngine(Protocol):
    """A `Runner` whose device can run `wgmma`."""

    def tensor_map(self, tensor: TensorMap, address: int) -> bytes: ...


class Kernel:
    """A grid, compiled when it first runs."""

    def __init__(self, grid: Grid, runner: Callable[[], Runner]) -> None:
        self.grid, self._runner = grid, runner

    @cached_property
    def ready(self) -> tuple[Callable[[bytes, int], None], bytes]:
        """The function that launches it, and the words that follow the addresses and parameters."""
        source = compiled_source(self.grid.variant)
        words: list[int] = []
        for name, length in source.words:
            value = self.grid.words[name]
            words += [*value, *[0] * (length - len(value))] if isinstance(value, list) else [value]
        tail = packed_words(words)
        return self._runner().launcher(source, self.grid.geometry), tail


class Launch:
    """Raises `Unfit` if the schedule cannot run the step on the device."""

    copies_operands = False

    def __init__(self, step: Step, schedule: Schedule, device: Device, runner: Callable[[], Runner]) -> None:
        orient, _ = FAMILIES[type(schedule)]
        self.schedule, self._device, self._runner = schedule, device, runner
        self._names = step.buffers
        self._parameters = list(zip(step.parameters, step.spec.parameters, strict=True))
        splits, outputs = getattr(schedule, "splits", 1), prod(step.layout.sizes[:3])

        # A shared step's kernel can always split, so that there is no second one for those that do.
        self._can_split = (
            (splits > 1 or step.shared) and not step.spec.scatter and hasattr(schedule, "splits")
        )
        self._step = split.with_partials(orient(step)) if self._can_split else orient(step)
        self._extra = {"SPLITS": splits, "OUTPUTS": outputs}
        self.kernel = self._kernel(aligned=True)

        partials = self._step.spec.buffers[len(step.buffers) :]
        sizes = (outputs * splits * itemsize(dtype) if splits > 1 else 0 for dtype in partials)
        *self._partials, self._partial_bytes = aligned_starts(sizes)
        self.scratch = self._partial_bytes
        self.merger = self._merger(splits) if self.scratch else None
        parameters = "".join(PACKED[dtype] for dtype in step.spec.parameters)
        self._pack = struct.Struct(f"<{len(self._step.buffers)}q{parameters}").pack

    def _kernel(self, aligned: bool) -> Kernel:
        grid = FAMILIES[type(self.schedule)][1](
            self._step, self.schedule, self._device, self._can_split, aligned
        )
        require_room(grid, self._device)
        return Kernel(replace(grid, words=grid.words | self._extra), self._runner)

    @cached_property
    def _unaligned(self) -> Kernel:
        return self._kernel(aligned=False)

    def _merger(self, splits: int) -> Kernel | None:
        step = split.merging(self._step, splits)
        schedule = replace(generic_grid.spread(step, (1, 1), self._device), splits=1)
        return Kernel(generic_grid.grid(step, schedule, self._device, False, False), self._runner)

    def __call__(self, frame: Frame) -> None:
        addresses, kernel = [*map(frame.addresses.__getitem__, self._names)], self.kernel
        for buffer, offset, size in kernel.grid.alignments:
            if (addresses[buffer] + offset) % size:
                kernel = self._unaligned
        if self._partials:
            _owner, scratch = frame.allocate(self._partial_bytes) if self._partial_bytes else (None, 0)
            addresses += [scratch + offset for offset in self._partials]
        if self._parameters:
            addresses += [parameter_value(parameter, dtype, frame) for parameter, dtype in self._parameters]
        head = self._pack(*addresses)
        launch, tail = kernel.ready
        if kernel.grid.maps:
            encode, padding = cast(CopyEngine, self._runner()).tensor_map, bytes(-len(head) % (8 * MAP_WORDS))
            maps = (encode(each, addresses[each.buffer] + each.offset) for each in kernel.grid.maps)
            tail = b"".join([padding, *maps, tail])
        launch(head + tail, frame.stream)
        if self._partial_bytes:
            self._merge(addresses, head, frame)

    def _merge(self, words: list[int], head: bytes, frame: Frame) -> None:
        """Merges the splits. `head` packs the `words`: the buffers' addresses, and the parameters."""
        assert self.merger
        launch, tail = self.merger.ready
        launch(head + tail, frame.stream)

    def identity(self) -> Hashable:
        return tuple(compiled_source(k.grid.variant).text for k in (self.kernel, self.merger) if k)

    def sources(self) -> list[str]:
        names, title = Names.shown(self._step), self._step.title
        kernels = [(self.kernel, str(self.schedule)), (self.merger, "merges the splits of K")]
        return [written(k.grid.variant, names, f"{title}\n{role}".strip()).text for k, role in kernels if k]


def head_packer(
    buffers: Sequence[str], parameters: Sequence[int | float | str], dtypes: Sequence[str]
) -> Callable[[Frame], bytes]:
    """What makes a kernel's first words: its buffers' addresses, and then its parameters."""
    pack = struct.Struct(f"<{len(buffers)}q" + "".join(PACKED[dtype] for dtype in dtypes)).pack
    typed = list(zip(parameters, dtypes, strict=True))

    def head(frame: Frame) -> bytes:
        values = (parameter_value(parameter, dtype, frame) for parameter, dtype in typed)
        return pack(*map(frame.addresses.__getitem__, buffers), *values)

    return head


def packed_words(words: list[int]) -> bytes:
    if len(words) > _MOST_WORDS:
        raise DeviceError(
            f"the statement has too many subscripts: its kernel would take {len(words):,} words"
        )
    return struct.pack(f"<{len(words)}Q", *(word % 2**64 for word in words))


def parameter_value(parameter: int | float | str, dtype: str, frame: Frame) -> Any:
    """A float32 is rounded first, since `struct` refuses one that would become infinite."""
    value = frame.scalars[parameter] if isinstance(parameter, str) else parameter
    return c_float(value).value if dtype == "float32" else value

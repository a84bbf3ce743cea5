"""All that decides a kernel's source, and the two argument blocks that the kernel reads."""

import enum
from dataclasses import dataclass, field

from semigemm.cpu.blocking import Blocking, Pattern
from semigemm.cpu.processor import Processor
from semigemm.cpu.schedule import Family
from semigemm.planning.fusion.fused import FusedSpec
from semigemm.planning.step import KernelSpec


class Call(enum.IntEnum):
    """The words that change with each call."""

    FIRST_TASK = 0
    LAST_TASK = 1  # which is left out
    WORKSPACE = 2  # the thread's own: packed panels, then a block's states
    PARTIALS = 3  # every task's states, where the reduction is in pieces
    STOP = 4  # the address of a byte that is set when the call is interrupted
    OPERANDS = 5  # the buffers' addresses, then the parameters


class Setup(enum.IntEnum):
    """The words that a launch fixes. See `Blocking`."""

    LINES = 0
    ACROSS = 1
    DEPTH = 2
    PIECES = 3
    PITCH = 4
    HELD = 5
    CAPACITY = 6
    PANEL_BYTES = 7
    ORIGINS = 8


@dataclass(frozen=True)
class Variant:
    """A spec and a schedule, less whatever the kernel takes as data."""

    spec: KernelSpec
    family: Family
    lanes: int
    rows: int
    terms: int  # that a packed panel has room for
    pattern: Pattern
    split: bool
    whole: bool
    slow_extrema: bool  # a max that propagates NaN takes more than one instruction
    extrema_share_adders: bool = field(default=False, kw_only=True)  # see `Processor`

    @classmethod
    def of(cls, spec: KernelSpec, blocking: Blocking, processor: Processor) -> "Variant":
        schedule = blocking.schedule
        packs = schedule.family == "packed"
        return cls(
            spec,
            schedule.family,
            schedule.lanes,
            schedule.rows,
            terms=schedule.block[2] if packs else 0,
            pattern=() if schedule.family == "scalar" else blocking.pattern,
            split=schedule.pieces > 1,
            whole=schedule.whole,
            slow_extrema=packs and processor.triple.startswith("x86"),
            extrema_share_adders=packs and processor.extrema_share_adders,
        )


@dataclass(frozen=True)
class FusedVariant(Variant):
    """The variant of a fused step. Its `rows` are the columns of a register tile of scores."""

    spec: FusedSpec
    channels: int  # whose states are in registers at once
    shallow: tuple[
        bool, ...
    ]  # for each product, whether its right side is packed a vector of columns at a time

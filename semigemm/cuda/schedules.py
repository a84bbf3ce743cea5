"""Schedules: which family of kernel runs a step, and with what tiles."""

from dataclasses import dataclass, fields
from math import prod

from semigemm.errors import DeviceError

WARP = 32  # on every CUDA device, and built into the instructions that warps run together
WARPGROUP = 4 * WARP


@dataclass(frozen=True)
class _Checked:
    """Refuses a field of the wrong kind."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value, default = getattr(self, field.name), field.default
            if isinstance(default, tuple):
                fits = type(value) is tuple and len(value) == len(default) and all(map(_is_count, value))
                wanted = f"a tuple of {len(default)} positive integers"
            elif isinstance(default, bool):
                fits, wanted = isinstance(value, bool), "True or False"
            else:
                fits, wanted = _is_count(value) or value is default, "a positive integer"
            if not fits:
                raise DeviceError(f"{type(self).__name__}'s {field.name} must be {wanted}, not {value!r}")

    @property
    def tiles(self) -> list[tuple[str, int, int]]:
        """For pictures: the parts of the output that a block, a warp and a thread hold."""
        levels = {
            level: getattr(self, level) for level in ("block", "warp", "thread") if hasattr(self, level)
        }
        return [(f"{level} tile", sizes[0], sizes[1]) for level, sizes in levels.items()]


@dataclass(frozen=True)
class Tiled(_Checked):
    """Block tiles in shared memory and thread tiles in registers, all powers of two, for any semiring."""

    block: tuple[int, int, int] = (128, 128, 8)  # M × N × K
    thread: tuple[int, int] = (8, 8)
    resident: int = 1  # blocks that must fit on a multiprocessor, which bounds a thread's registers
    splits: int = 1  # parts into which K is split, for a second kernel to merge
    shortcuts: bool = True  # whether to use the faster instructions that give the same bits
    unroll: int = 16  # the most terms that the innermost loop takes in one turn
    lookahead: bool = True  # whether a tile's loads start before the barrier, a whole tile ahead

    @property
    def threads(self) -> int:
        return self.block[0] * self.block[1] // (self.thread[0] * self.thread[1])

    def __str__(self) -> str:
        return f"tiled: block {_by(self.block)}, thread {_by(self.thread)}{_split(self.splits)}"


@dataclass(frozen=True)
class Generic(_Checked):
    """Threads over outputs and over K, reading global memory directly. It runs any step."""

    thread: tuple[int, int] = (1, 1)  # M × N
    threads: int = 256  # this and the next two are powers of two
    lanes: int = 1  # threads of a block that share the K of one thread tile
    splits: int = 1
    resident: int = 1

    def __str__(self) -> str:
        return (
            f"generic: thread {_by(self.thread)}, {self.lanes} of {self.threads} along K{_split(self.splits)}"
        )


@dataclass(frozen=True)
class Mma(_Checked):
    """Tensor cores, for plus-times in float16, bfloat16 and float64. Sizes are powers of two."""

    block: tuple[int, int, int] = (128, 128, 32)
    warp: tuple[int, int] = (64, 64)
    stages: int = 3  # block tiles in shared memory at once
    resident: int = 1
    splits: int = 1

    @property
    def threads(self) -> int:
        return WARP * self.block[0] * self.block[1] // (self.warp[0] * self.warp[1])

    def __str__(self) -> str:
        return (
            f"mma: block {_by(self.block)}, warp {_by(self.warp)}, {self.stages} stages{_split(self.splits)}"
        )


@dataclass(frozen=True)
class Wgmma(_Checked):
    """The tensor cores of compute capability 9.0, for plus-times in float16 and bfloat16."""

    block: tuple[int, int] = (128, 256)  # 64 or 128 rows, by 64, 128 or 256 columns
    stages: int = 4  # tiles of 64 terms in shared memory at once
    cluster: int = 1  # blocks that share their loads of the right side: 1 or 2
    resident: int = 1
    splits: int = 1

    @property
    def threads(self) -> int:
        """A warpgroup multiplies each 64 rows, and one more fetches for them."""
        return WARPGROUP * (self.block[0] // 64 + 1)

    def __str__(self) -> str:
        cluster = f", clusters of {self.cluster}" if self.cluster > 1 else ""
        return f"wgmma: block {_by(self.block)}, {self.stages} stages{cluster}{_split(self.splits)}"


@dataclass(frozen=True)
class Batched(_Checked):
    """Several whole small products in each block, which can therefore work in place."""

    entries: int = 8  # of the batch, for each block
    thread: tuple[int, int, int] = (2, 4, 4)  # M × N × K
    threads: int = 256  # this and the next are powers of two
    lanes: int = 4  # threads of a warp that share the K of one thread tile
    resident: int = 1
    staged: bool = False  # whether the left matrices pass through shared memory too, or are streamed

    def __str__(self) -> str:
        left = "staged" if self.staged else "streamed"
        return f"batched: {self.entries} a block, {left}, thread {_by(self.thread)}, {self.lanes} along K"


@dataclass(frozen=True)
class Windowed(_Checked):
    """A window that slides over a tile in shared memory. Its last axis is the output's contiguous one."""

    shape: tuple[int, int, int] = (1, 4, 64)  # a block's threads along each axis of the tile
    outputs: int = 8  # of a thread, one after another along an axis of the window
    resident: int = 1

    @property
    def threads(self) -> int:
        return prod(self.shape)

    def __str__(self) -> str:
        return f"windowed: {_by(self.shape)} threads, {_counted(self.outputs, 'output')} each"


@dataclass(frozen=True)
class Nested(_Checked):
    """A fused step. This fuses small temporaries too, and leaves other steps to the cost model."""

    block: tuple[int, int, int] = (128, 128, 16)  # a block's rows, and the columns and terms of its tiles
    thread: tuple[int, int] = (8, 8)  # the rows × columns that a thread scores at once
    lanes: int = 16  # threads of a warp that share a row; all the sizes so far are powers of two
    channels: int = 1  # of a block
    spread: bool = False  # whether a row's lanes divide the channels among them, rather than the columns
    tensor: bool = False  # whether tensor cores take the products of half floats
    resident: int = 1
    splits: int = 1  # of the columns

    fuses = True

    @property
    def threads(self) -> int:
        return self.block[0] // self.thread[0] * self.lanes

    @property
    def pass_columns(self) -> int:
        """The columns that a block scores at once."""
        return self.lanes * self.thread[1]

    def __str__(self) -> str:
        kind = "fused on tensor cores" if self.tensor else "fused"
        channels = (
            f", {self.channels} channels{' spread' if self.spread else ''}" if self.channels > 1 else ""
        )
        splits = f", columns split {self.splits} ways" if self.splits > 1 else ""
        return f"{kind}: block {_by(self.block)}, thread {_by(self.thread)}{channels}{splits}"


@dataclass(frozen=True)
class NestedWgmma(Nested):
    """A fused step whose inner product is of half floats, on the tensor cores of compute capability 9.0."""

    block: tuple[int, int, int] = (256, 128, 64)
    thread: tuple[int, int] = (2, 32)  # 2 or 4 rows, by a quarter of the block's columns
    lanes: int = 4
    tensor: bool = True
    stages: int = 4  # tiles of columns in shared memory at once

    @property
    def threads(self) -> int:
        """One more warpgroup fetches for those that score."""
        return super().threads + WARPGROUP

    def __str__(self) -> str:
        return f"{super().__str__()}, wgmma in {self.stages} stages"


@dataclass(frozen=True)
class Team(_Checked):
    """A recurrence, each entry of whose batch is run by one thread, part of a warp, a warp or a block."""

    size: int = 32  # threads: a power of two, or a multiple of 32
    lanes: int | None = None  # the most threads that share one cell's terms; by default, as many as pay
    shared: bool = True  # whether live cells stay in shared memory where they fit

    def __str__(self) -> str:
        return f"team: {_counted(self.size, 'thread')} an entry"


@dataclass(frozen=True)
class Cooperative(_Checked):
    """A recurrence, each entry of whose batch is run by several blocks that wait for one another."""

    blocks: int = 2
    threads: int = 256  # in each block: a multiple of 32
    entries: int = 1  # that the blocks run at once, to share a matrix: a power of two, up to 32
    lanes: int | None = None

    def __str__(self) -> str:
        entries = "an entry" if self.entries == 1 else f"for {self.entries} entries"
        return f"cooperative: {_counted(self.blocks, 'block')} of {self.threads} threads {entries}"


@dataclass(frozen=True)
class Strips(_Checked):
    """A table whose cells read their neighbours. Each lane keeps a strip of columns in its registers."""

    lanes: int = 32  # for each entry of the batch: a power of two, up to 32
    columns: int = 8  # in a strip

    def __str__(self) -> str:
        return f"strips: {_counted(self.lanes, 'lane')} of {_counted(self.columns, 'column')}"


Schedule = Tiled | Generic | Mma | Wgmma | Batched | Windowed | Nested
SweepSchedule = Team | Cooperative | Strips


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def _is_count(value: object) -> bool:
    return type(value) is int and value > 0


def _by(sizes: tuple[int, ...]) -> str:
    return "×".join(map(str, sizes))


def _split(splits: int) -> str:
    return f", K split {splits} ways" * (splits > 1)

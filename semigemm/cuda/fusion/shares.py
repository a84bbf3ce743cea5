"""Says which of a block's rows, columns and channels are a thread's own."""

from dataclasses import dataclass

from semigemm.cuda.kernels.axes import log2
from semigemm.cuda.kernels.blocks import VECTOR
from semigemm.cuda.kernels.module import Module
from semigemm.cuda.schedules import WARP, Nested
from semigemm.scalar.dtypes import itemsize

LONGEST_RUN = 4  # places that lie side by side in one thread's share


@dataclass(frozen=True)
class Share:
    """A thread's `count` places along one axis. They start at `own`, and come in runs `gap` apart."""

    axis: str  # M, N or C
    count: int
    run: int
    gap: int
    own: str

    @property
    def first(self) -> str:
        """The variable that holds the thread's first place."""
        return f"own_{self.axis.lower()}"

    def define(self, out: Module, noun: str) -> None:
        sizes = {"THREAD": self.count, "RUN": self.run, "GAP": self.gap}
        comment = f"a thread's {noun}, those in a run, and the distance between runs"
        out.define(comment, **{f"{name}_{self.axis}": size for name, size in sizes.items()})
        out(f"{self.first} = narrow({self.own})")

    def place(self, index: str) -> str:
        """The source of the place of the thread's `index`-th."""
        return f"{self.first} + {self.offset(index)}"

    def offset(self, index: str) -> str:
        """The source of its distance from the thread's first."""
        return f"({index} >> {log2(self.run)}) * GAP_{self.axis} + ({index} & RUN_{self.axis} - 1)"

    def read(
        self, out: Module, target: str, row: str, tile: str, line: str, dtype: str, start: str = ""
    ) -> None:
        """Copies the thread's places on a line of a tile, which already starts at `first`, to registers."""
        width = min(self.run, VECTOR // itemsize(dtype))
        with out.unrolled("r", self.count // width):
            place = f"r * GAP_{self.axis}"
            if width < self.run:
                place = f"(r >> {log2(self.run // width)}) * GAP_{self.axis} + (r * {width} & {self.run - 1})"
            source = f"{tile}, ({line}, {start and start + ' + '}{place})"
            out(f"copy({target}, ({row}, r * {width}), {source}, {width * itemsize(dtype)})  # bytes")


def shares_of(schedule: Nested) -> tuple[Share, Share, Share]:
    """The thread's rows, its columns in each pass, and its channels."""
    (height, width), lanes = schedule.thread, schedule.lanes

    def across_lanes(axis: str, count: int, longest: int) -> Share:
        run = min(count, longest)
        return Share(axis, count, run, lanes * run, f"(thread & LANES - 1) * {run}")

    if schedule.tensor:  # of each 8 × 8 scores, `mma` gives a lane two adjacent ones, and four lanes a row
        rows = Share("M", height, 1, 8, f"(thread >> {log2(WARP)}) * {8 * height} + (thread >> 2 & 7)")
    else:
        run = min(height, LONGEST_RUN)
        rows = Share(
            "M", height, run, schedule.block[0] // height * run, f"(thread >> {log2(lanes)}) * {run}"
        )
    columns = across_lanes("N", width, 2 if schedule.tensor else LONGEST_RUN)
    if schedule.spread:
        return rows, columns, across_lanes("C", schedule.channels // lanes, LONGEST_RUN)
    return rows, columns, Share("C", schedule.channels, 1, 1, "0")

"""How a step is run on the CPU."""

from dataclasses import dataclass
from typing import Literal, get_args

from semigemm.cpu.runs import WIDEST
from semigemm.errors import DeviceError

Family = Literal["scalar", "depth", "outputs", "packed", "blas", "fused"]
_MOST_ROWS, _MOST_PIECES, _LONGEST_RUN, _LARGEST_BLOCK = 16, 1024, 1 << 14, 1 << 20


@dataclass(frozen=True)
class Schedule:
    """A kernel family and its sizes.

    - `scalar`: plain loops, for small steps.
    - `depth`: a vector's `lanes` take consecutive terms of one output.
    - `outputs`: they take the same term of consecutive outputs.
    - `packed`: both sides are copied to panels, for a register tile of `rows` by `lanes`.
    - `blas`: NumPy's `matmul`.
    - `fused`: a nested reduction, for a register tile of `lanes` rows by `rows` columns of its scores. It
      fuses temporaries of any size, and leaves the program's other steps to the cost model.

    `block` bounds one task's lines of outputs, the outputs on each line, and the terms that are taken
    before the next line has its turn. The reduction is cut into at most `pieces`, which run in parallel.
    With `whole`, the block must cover the reduction, whose state then never leaves the registers.
    """

    family: Family
    lanes: int = 1
    rows: int = 1
    block: tuple[int, int, int] = (256, 256, 256)
    pieces: int = 1
    whole: bool = False

    def __post_init__(self) -> None:
        if self.family not in get_args(Family):
            raise DeviceError(
                f"the CPU has no {self.family!r} kernels; use one of {', '.join(get_args(Family))}"
            )
        if not (isinstance(self.block, tuple) and len(self.block) == 3):
            raise DeviceError(
                f"block is {self.block!r}, but must be a tuple (lines, outputs on a line, terms)"
            )
        vectorised = self.family not in ("scalar", "blas")
        limits = [
            ("lanes", self.lanes, 2 if vectorised else 1, WIDEST if vectorised else 1),
            ("rows", self.rows, 1, _MOST_ROWS if self.family in ("packed", "fused") else 1),
            ("pieces", self.pieces, 1, _MOST_PIECES),
            *(("each side of block", side, 1, _LONGEST_RUN) for side in self.block),
        ]
        for name, value, low, high in limits:
            if not (isinstance(value, int) and low <= value <= high):
                raise DeviceError(
                    f"{name} must be from {low} to {high} in a {self.family} schedule, not {value!r}"
                )
        if self.lanes & (self.lanes - 1):
            raise DeviceError(f"lanes must be a power of two, not {self.lanes}")
        if self.whole and (self.family in ("packed", "blas", "fused") or self.pieces > 1):
            raise DeviceError("a whole reduction needs a scalar, depth or outputs schedule of one piece")
        if self.block[0] * self.block[1] > _LARGEST_BLOCK:
            raise DeviceError(
                f"a block holds at most {_LARGEST_BLOCK} outputs, not {self.block[0]} × {self.block[1]}"
            )

    @property
    def fuses(self) -> bool:
        """Whether it is for fused steps."""
        return self.family == "fused"

    @property
    def tiles(self) -> list[tuple[str, int, int]]:
        """For pictures: the parts of the output that a task and a register tile hold."""
        register = ("register tile", self.rows, 1 if self.family == "depth" else self.lanes)
        return [] if self.family == "blas" else [("block", *self.block[:2]), register]

    def __str__(self) -> str:
        kernel = {
            "scalar": "scalar loops",
            "depth": f"{self.lanes} lanes along the reduction",
            "outputs": f"{self.lanes} lanes along the outputs",
            "packed": f"packed panels, register tile {self.rows} × {self.lanes}",
            "blas": "NumPy's BLAS",
            "fused": f"fused, register tile {self.lanes} × {self.rows}",
        }[self.family]
        block = f", blocks of {' × '.join(map(str, self.block))}" * (self.family != "blas")
        pieces = f", reduction in {self.pieces} pieces" * (self.pieces > 1)
        return kernel + block + pieces + ", whole reduction in registers" * self.whole

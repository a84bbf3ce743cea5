"""Brings a thread's rows, or columns, of the tiled kernel's current terms from shared memory to registers."""

from dataclasses import dataclass

from semigemm.cuda.kernels.axes import log2
from semigemm.cuda.kernels.module import Module
from semigemm.cuda.kernels.staging import Side
from semigemm.scalar.dtypes import itemsize


@dataclass(frozen=True)
class Fragments:
    """A matrix of registers for each field of a side. It has a row for each term that is folded at once."""

    side: Side
    length: int  # of the thread's tile, along this side
    is_paired: bool = False  # whether a register holds two int16

    @property
    def run(self) -> int:
        """A thread's rows, or columns, come in runs of this many, so that one load fetches a run."""
        return min(self.length, self.side.widest // 2 if self.side.woven else self.side.widest)

    @property
    def _axis(self) -> str:
        return "M" if self.side.name == "a" else "N"

    def position(self, index: str) -> str:
        """The source of the place in the block's tile of one of the thread's rows or columns."""
        x, axis = self.side.name, self._axis
        return f"{x}_own + ({index} >> {log2(self.run)}) * GAP_{axis} + ({index} & RUN_{axis} - 1)"

    def load(self, out: Module, row: str, terms: int) -> None:
        """Loads one or two terms, the first of which has this row of shared memory."""
        if not self.side.values:
            return
        with out.unrolled("r", self.length // self.run):
            for at, dtype in enumerate(self.side.dtypes):
                name = f"{self.side.name}{at}"
                if not self.side.woven:
                    self._load_rows(out, name, dtype, row, terms)
                elif terms == 2:
                    self._load_pair(out, name, dtype, row)
                else:
                    self._load_half_of_pair(out, name, row)

    def _load_rows(self, out: Module, name: str, dtype: str, row: str, terms: int) -> None:
        first = f"r * {self.run // 2}" if self.is_paired else f"r * RUN_{self._axis}"
        with out.unrolled("u", terms):
            source = f"({row} + u, r * GAP_{self._axis})"
            out(f"copy({name}, (u, {first}), {name}_read, {source}, {self.run * itemsize(dtype)})")

    def _load_pair(self, out: Module, name: str, dtype: str, row: str) -> None:
        axis, size = self._axis, 2 * self.run * itemsize(dtype)
        out(f'{name}_woven = registers(RUN_{axis}, 2, "{dtype}")')
        out(f"copy({name}_woven, 0, {name}_read, ({row}, 2 * r * GAP_{axis}), {size})")
        with out.unrolled("v", 2 * self.run):
            out(f"{name}[{self.side.slot('v')}, r * RUN_{axis} + (v >> 1)] = {name}_woven[v]")

    def _load_half_of_pair(self, out: Module, name: str, row: str) -> None:
        axis = self._axis
        with out.unrolled("v", f"RUN_{axis}"):
            place = f"{row} & -2, 2 * (r * GAP_{axis} + v) + {self.side.slot(row)}"
            out(f"{name}[0, r * RUN_{axis} + v] = {name}_read[{place}]")

"""One side of the tensor-core kernel, on its way through shared memory to a warp's fragments.

Tiles keep the orientation that they have in global memory, padded so that no read has a bank conflict.
Past an edge they hold zeros, which is right for plus-times alone.
"""

from dataclasses import dataclass
from typing import Literal

from semigemm.cuda.kernels.axes import log2
from semigemm.cuda.kernels.module import Module
from semigemm.scalar.dtypes import itemsize
from semigemm.scalar.expr import Expr

DEPTH = {"float16": 16, "bfloat16": 16, "float64": 4}  # of one instruction, whose tile is 16 × 8
_IN_FLIGHT = 16


@dataclass(frozen=True)
class Panel:
    """One side's stages in shared memory, each of `lines` lines of `length` adjacent elements."""

    name: Literal["a", "b"]
    load: Expr
    dtype: str
    span: int
    depth: int
    along_depth: bool
    width: int = 1  # the elements in one copy

    @property
    def lines(self) -> int:
        return self.span if self.along_depth else self.depth

    @property
    def length(self) -> int:
        return self.depth if self.along_depth else self.span

    @property
    def pitch(self) -> int:
        return self.length + (4 if self.dtype == "float64" else 8)

    @property
    def stage_bytes(self) -> int:
        return self.lines * self.pitch * itemsize(self.dtype)

    def _sweep(self, threads: int) -> tuple[int, int]:
        """The threads along one line, and the lines that all of them cover at once."""
        lanes = min(threads, self.length // self.width)
        return lanes, threads // lanes

    def _turned(self, first: str, second: str) -> tuple[str, str]:
        """Turns a place along the side and along K into a line and a place in it, or back."""
        return (first, second) if self.along_depth else (second, first)

    def prepare(self, out: Module, offset: int, threads: int) -> None:
        x, form, lanes = self.name, self.load.args[0].value, self._sweep(threads)[0]
        origin, size = ("m0", "M") if x == "a" else ("n0", "N")
        at, k = self._turned(f"{x}_line", f"{x}_along")
        start, pitch = f"{x.upper()}_TILE", f"{x.upper()}_PITCH"
        out.define(
            f"{x}'s first shared byte; lines are padded against bank conflicts",
            **{start: offset, pitch: self.pitch},
        )
        out.define(f"the lines in a stage of {x}", **{f"{x.upper()}_LINES": self.lines})
        out.takes(size)
        across, along = out.stride(form, size), out.stride(form, "K")
        out(f"""
            {x}_tile = shared({start}, {pitch}, "{self.dtype}")
            {x}_line, {x}_along = thread >> {log2(lanes)}, (thread & {lanes - 1}) * {self.width}
            {x}_depth, {x}_span = narrow(depth - {k}), narrow(minimum({size} - {origin}, BLOCK_{size}) - {at})
            {x}_next = f{form}_batch + ({origin} + {at}) * {across} + (k0 + {k}) * {along}
        """)

    def fetch(self, out: Module, threads: int) -> None:
        """Starts to copy the tile that is `ahead` terms into the block's depth to the stage `filling`."""
        x, form, array = self.name, self.load.args[0].value, out.buffer(self.load.value)
        lanes, lines = self._sweep(threads)
        passes = self.length // (lanes * self.width)
        down, along = f"(r >> {log2(passes)}) * {lines}", f"(r & {passes - 1}) * {lanes * self.width}"
        at, k = self._turned(down, along)
        count = self.lines // lines * passes
        size, batch = self.width * itemsize(self.dtype), min(count, _IN_FLIGHT)
        inside = f"(narrow(ahead + {k}) < {x}_depth) & ({at} < {x}_span)"
        source = (
            f"{x}_next + {at} * {out.stride(form, 'M' if x == 'a' else 'N')} + {k} * {out.stride(form, 'K')}"
        )
        place = f"(filling * {x.upper()}_LINES + {x}_line + {down}, {x}_along + {along})"
        if size >= 4:
            with out.unrolled("r", count):
                out(f"inside, source = {inside}, {source}")
                out(f"copy_async({x}_tile, {place}, {array}, source, {size}, inside)")
        else:
            out("# A lone half is too small for an asynchronous copy, so it passes through a register.")
            out(f'{x}_held = registers(1, {batch}, "int16")')
            batches = f"for batch_of in loop({count // batch}, 1):"
            with out.block(batches) if count > batch else out.unrolled("batch_of", 1):
                with out.unrolled("h", batch):
                    out(f"r, {x}_held[h] = batch_of * {batch} + h, 0")
                    out(f"if {inside}:\n    copy({x}_held, h, {array}, {source}, 2)")
                with out.unrolled("h", batch):
                    out(f"r = batch_of * {batch} + h", f"copy({x}_tile, {place}, {x}_held, h, 2)")
        out(f"{x}_next += BLOCK_K * {out.stride(form, 'K')}")

    def load_fragments(self, out: Module, span: int, slot: str, turn: str) -> None:
        """A warp's `span` rows or columns, for one instruction's depth, from the stage `reading`."""
        x, halves = self.name, self.dtype != "float64"
        if halves:  # the second of `ldmatrix`'s four matrices is further down for a, and deeper for b
            at, k = ("(lane & 8)", "(lane >> 4) * 8") if x == "a" else ("(lane >> 4) * 8", "(lane & 8)")
            at, k = (f"{at} + (lane & 7)", k) if self.along_depth else (at, f"{k} + (lane & 7)")
        else:
            at, k = "(lane >> 2)", "(lane & 3)"
        each = 16 if halves else 8
        at, k = f"{x}_own + {at} + r * {each}", f"{k} + {turn} * {DEPTH[self.dtype]}"
        place = "reading * {}_LINES + {}, {}".format(x.upper(), *self._turned(at, k))
        with out.unrolled("r", span // each):
            if halves:
                out(f"load_matrices({x}0, ({slot}, r * 4), {x}_tile, ({place}), {not self.along_depth})")
            else:
                out(f"{x}0[{slot}, r] = {x}_tile[{place}]")

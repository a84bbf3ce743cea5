"""The products of a fused kernel, each of which leaves a thread's tile of scores in its registers."""

from contextlib import nullcontext
from dataclasses import dataclass

from semigemm.cuda.fusion.shares import shares_of
from semigemm.cuda.fusion.tiles import HalfTile, Tile, stage_all
from semigemm.cuda.kernels.axes import log2
from semigemm.cuda.kernels.module import Module, cells, declare
from semigemm.cuda.kernels.panels import DEPTH
from semigemm.cuda.schedules import WARP, Nested
from semigemm.planning.fusion.fused import FusedSpec
from semigemm.planning.step import is_plain
from semigemm.scalar.dtypes import HALVES

SHORT = 8  # the most terms of a product whose loop is unrolled whole
_UNROLLED = 512  # the updates in one turn of a longer loop


def half_dtype(spec: FusedSpec, number: int) -> str | None:
    """The dtype of both sides, if the product is a plain sum of products of half floats."""
    product = spec.products[number]
    found = {spec.buffers[side.value] if is_plain(side) else None for side in (*product.left, *product.right)}
    dtype = found.pop()
    return dtype if product.is_sum_of_products and dtype in HALVES and not found else None


@dataclass(frozen=True)
class Scorer:
    """Writes product `number`. A `chunked` one is deeper than its tiles, and restages them as it goes."""

    spec: FusedSpec
    schedule: Nested
    number: int
    left: Tile
    right: Tile
    chunked: bool
    short: bool  # whether the tiles have exactly as many lines as the product has terms

    def write(self, out: Module) -> None:
        product, scores, size = self.spec.products[self.number], self._scores(), f"K{self.number}"
        declare(out, self.spec.scores_of(self.number))
        with out.each_cell():
            out.assign(scores, product.accumulator.init)
        if not self.short:
            out.takes(size)
        chunks = f"for chunk in loop(narrow(({size} + BLOCK_K - 1) >> {log2(self.schedule.block[2])}), 1):"
        with out.block(chunks) if self.chunked else nullcontext():
            if self.chunked:
                out("k0 = chunk * BLOCK_K")
                stage_all(out, [self.left, self.right], self.schedule.threads)
            depth = f"minimum({size} - k0, BLOCK_K)" if self.chunked else size
            if isinstance(self.left, HalfTile):
                self._on_tensor_cores(out, depth, self.left.dtype)
            else:
                self._term_by_term(out, depth)

    def _scores(self) -> list[str]:
        return list(cells(self.spec.scores_of(self.number), "i, j").values())

    def _term_by_term(self, out: Module, depth: str) -> None:
        product, (rows, columns, _) = self.spec.products[self.number], shares_of(self.schedule)
        known = dict(zip(product.accumulator.state, self._scores(), strict=True))
        unroll = max(min(_UNROLLED // (rows.count * columns.count * len(known)), SHORT) // 2, 1)
        rolled = f"for k in loop(narrow({depth}), {unroll}):"
        # A short product leaves all its fragments in registers, where the outer reduction may find them.
        count, line = (self.left.lines.count, "k") if self.short else (1, "0")
        sides = (self.left, rows, product.a, "i", ""), (self.right, columns, product.b, "j", "within")
        for tile, share, variables, index, _ in sides:
            for name, variable in zip(tile.names, variables, strict=True):
                out(f'{name} = registers({count}, THREAD_{share.axis}, "{variable.dtype}")')
                known[variable] = f"{name}[{line}, {index}]"
        with out.unrolled("k", count) if self.short else out.block(rolled):
            for tile, share, variables, _, start in sides:
                for name, variable in zip(tile.names, variables, strict=True):
                    share.read(out, name, line, f"{name}_read", "k", variable.dtype, start)
            with out.each_cell():
                out.assign(self._scores(), product.update, known)

    def _on_tensor_cores(self, out: Module, depth: str, dtype: str) -> None:
        (left,), (right,), (score,) = self.left.names, self.right.names, self.spec.scores_of(self.number)
        (height, width), deep = self.schedule.thread, DEPTH[dtype]
        out(f"""
            # Each lane names one row of the four 8 × 8 matrices that `load_matrices` fetches.
            {left}, {right} = registers(1, {2 * height}, "int32"), registers(1, THREAD_N, "int32")
            left_row, left_k = (thread >> {log2(WARP)}) * {8 * height} + (thread & 15), (thread >> 4 & 1) * 8
            right_row, right_k = within + (thread >> 4 & 1) * 8 + (thread & 7), thread & 8
        """)
        with out.block(f"for k in loop(narrow(({depth} + {deep - 1}) >> {log2(deep)}), 2):"):
            for name, side, count in ((left, "left", height // 2), (right, "right", width // 4)):
                with out.unrolled("r", count):
                    place = f"narrow({side}_row + r * 16), narrow({side}_k + k * {deep})"
                    out(f"load_matrices({name}, (0, r * 4), {name}_tile, ({place}), False)")
            with out.each_cell(height // 2, width // 2):
                out(f'mma({score.value}, (2 * i, 2 * j), {left}, (0, i * 4), {right}, (0, j * 2), "{dtype}")')

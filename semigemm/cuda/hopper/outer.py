"""An outer reduction that is a second product of half floats, by `wgmma`."""

from dataclasses import dataclass, field

from semigemm.cuda.fusion.quotients import without_division
from semigemm.cuda.fusion.shares import shares_of
from semigemm.cuda.fusion.tensors import TensorOuter
from semigemm.cuda.hopper.operands import BOX, TERMS, Operand
from semigemm.cuda.kernels.module import Module, cells


@dataclass(frozen=True)
class WgmmaOuter(TensorOuter):
    """`wgmma` takes the weights from registers, in the layout in which it gave the scores."""

    values: Operand = field(kw_only=True)

    def fold(self, out: Module) -> None:
        spec, (height, width), columns = self.spec, self.schedule.thread, shares_of(self.schedule)[1]
        (weight,) = without_division(spec)[1]
        known = cells(spec.z, "i, j") | cells(spec.x, "i") | cells(spec.y, "j")
        self._read_values(out)
        out(f'weights, pair = registers({height // 2}, THREAD_N, "int32"), registers(1, 2, "float32")')
        out("# Round the weights, two to a word. One copy of these loops makes those past the edge zero.")
        with (
            out.block("for at_edge in unrolled(2):"),
            out.block("if (left < PASS_N) == (at_edge == 1):"),
            out.unrolled("word", width // 2),
            out.unrolled("i", "THREAD_M"),
        ):
            with out.unrolled("second", 2):
                out("j = word * 2 + second")
                (value,), inside = out.values(weight.args, known), f"narrow({columns.place('j')}) < left"
                out(f"pair[second] = where((at_edge == 0) | ({inside}), {value}, float32(0))")
            out(f'weights[i >> 1, word * 2 + (i & 1)] = halves_of(pair[0], pair[1], "{weight.value}")')
        out(f"settle(weights, {height // 2})", "settle(s0, THREAD_M)", "begin_products()")
        with out.unrolled("i", height // 2), out.unrolled("turn", 4 * width // TERMS):
            tile = f"tile + VALUES + (turn >> 2) * {self.values.tile_bytes}"
            values = self.values.slab(tile, f"(turn & {BOX // TERMS - 1})")
            out(f'wgmma_from_registers(s0, 2 * i, True, weights, (i, turn * 4), {values}, "{weight.value}")')
        out("commit_products()", "wait_for_products(0)", "settle(s0, THREAD_M)")

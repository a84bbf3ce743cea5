"""The outer reductions that differ under `wgmma`, where a column past the edge has a score of zero."""

from dataclasses import dataclass, field, replace

from semigemm.cuda.fusion.outer import Outer
from semigemm.cuda.fusion.screens import Winner
from semigemm.cuda.fusion.shares import shares_of
from semigemm.cuda.fusion.tensors import TensorOuter
from semigemm.cuda.hopper.operands import BOX, TERMS, Operand
from semigemm.cuda.kernels.module import Module, declare


@dataclass(frozen=True)
class WgmmaWinner(Winner):
    """A column past the edge could win, so the last pass tests each column instead of screening them."""

    def fold(self, out: Module) -> None:
        with out.block("if left >= PASS_N:"):
            super().fold(out)
        with out.block("else:"):
            Outer.fold(self, out)


@dataclass(frozen=True)
class WgmmaOuter(TensorOuter):
    """`wgmma` takes the weights from registers, in the layout in which it gave the scores."""

    values: Operand = field(kw_only=True)

    def fold(self, out: Module) -> None:
        spec, (height, width), columns = self.spec, self.schedule.thread, shares_of(self.schedule)[1]
        (weight,) = spec.left
        unrounded = replace(self, spec=replace(spec, left=weight.args))
        self._read_values(out)
        declare(out, spec.a, 1, 2)
        out(f'weights = registers({height // 2}, THREAD_N, "int32")')
        out("# Round the weights, two to a word. One copy of these loops makes those past the edge zero.")
        with (
            out.block("for at_edge in unrolled(2):"),
            out.block("if (left < PASS_N) == (at_edge == 1):"),
            out.unrolled("word", width // 2),
            out.unrolled("i", "THREAD_M"),
        ):
            with out.unrolled("second", 2):
                out("j = word * 2 + second")
                unrounded._weights(out, "second")
                inside = f"narrow({columns.place('j')}) < left"
                out(f"a0[second] = where((at_edge == 0) | ({inside}), a0[second], float32(0))")
            out(f'weights[i >> 1, word * 2 + (i & 1)] = halves_of(a0[0], a0[1], "{weight.value}")')
        out(f"settle(weights, {height // 2})", "settle(s0, THREAD_M)", "begin_products()")
        with out.unrolled("i", height // 2), out.unrolled("turn", 4 * width // TERMS):
            tile = f"tile + VALUES + (turn >> 2) * {self.values.tile_bytes}"
            values = self.values.slab(tile, f"(turn & {BOX // TERMS - 1})")
            out(f'wgmma_from_registers(s0, 2 * i, True, weights, (i, turn * 4), {values}, "{weight.value}")')
        out("commit_products()", "wait_for_products(0)", "settle(s0, THREAD_M)")

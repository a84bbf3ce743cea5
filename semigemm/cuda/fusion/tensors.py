"""An outer reduction on tensor cores: a product of half floats, as `P[i,j] * v[j,e]` is in attention.

`mma` takes its left side in the layout in which it gives its sums, so the weights stay in registers.
"""

from dataclasses import dataclass

from semigemm.cuda.fusion.outer import Outer
from semigemm.cuda.fusion.quotients import without_division
from semigemm.cuda.fusion.shares import Share, shares_of
from semigemm.cuda.kernels.module import Module, cells
from semigemm.cuda.schedules import Nested
from semigemm.planning.fusion.fused import FusedSpec
from semigemm.planning.step import is_plain

_FEWEST_CHANNELS = 16  # that one `load_matrices` fetches


def outer_half_dtype(spec: FusedSpec, schedule: Nested) -> str | None:
    """The dtype of both sides of the outer reduction, if this schedule gives it to tensor cores."""
    suits = schedule.tensor and schedule.spread and schedule.channels >= _FEWEST_CHANNELS
    return half_product_dtype(spec) if suits else None


def half_product_dtype(spec: FusedSpec) -> str | None:
    """That dtype, if the weights are a temporary of half floats, and multiply an array of the same."""
    if not spec.is_sum_of_products or spec.accumulator.dtypes != ("float32",):
        return None
    (weight,), (value,) = spec.left, spec.right
    is_alike = weight.op == "rounded" and is_plain(value) and spec.buffers[value.value] == weight.value
    return weight.value if is_alike else None


@dataclass(frozen=True)
class TensorOuter(Outer):
    """Its states are `mma`'s sums, of which a lane has two adjacent channels in every eight."""

    @property
    def channels(self) -> Share:
        return Share("C", self.schedule.channels // 4, 2, 8, "(thread & 3) * 2")

    def sizes(self) -> list[int]:
        return []

    def fold(self, out: Module) -> None:
        spec, (height, width), columns = self.spec, self.schedule.thread, shares_of(self.schedule)[1]
        (weight,) = without_division(spec)[1]
        known = cells(spec.z, "i, j") | cells(spec.x, "i") | cells(spec.y, "j")
        self._read_values(out)
        out(f"""
            weights, pair = registers(1, {2 * height}, "int32"), registers(1, 2, "float32")
            values = registers(1, 4, "int32")
        """)
        with out.unrolled("slab", width // 4):
            out("# Round 16 columns' weights, two to a word. Past the last column both sides are zero.")
            with out.unrolled("i", height), out.unrolled("half", 2):
                with out.unrolled("second", 2):
                    out("j = slab * 4 + half * 2 + second")
                    (value,), inside = out.values(weight.args, known), f"narrow({columns.place('j')}) < left"
                    out(f"pair[second] = where({inside}, {value}, float32(0))")
                word = "(i >> 1) * 4 + half * 2 + (i & 1)"
                out(f'weights[{word}] = halves_of(pair[0], pair[1], "{weight.value}")')
            with out.unrolled("r", self.schedule.channels // _FEWEST_CHANNELS):
                place = "narrow(within + slab * 16 + (thread & 15)), narrow(r * 16 + (thread >> 4 & 1) * 8)"
                out(f"load_matrices(values, (0, 0), b0_tile, ({place}), True)")
                with out.each_cell(height // 2, 2):
                    sides = "weights, (0, i * 4), values, (0, j * 2)"
                    out(f'mma(s0, (2 * i, 4 * r + 2 * j), {sides}, "{weight.value}")')

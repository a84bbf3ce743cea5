"""An operand of half floats, on its way from global memory to `wgmma`.

The copy engine moves it in boxes of 64 × 64 elements, and fills with zeros whatever lies past an edge. A box
has the operand's own orientation. Its lines are 128 bytes, swizzled against bank conflicts.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from semigemm.cuda.kernels.blocks import VECTOR
from semigemm.cuda.kernels.limits import require
from semigemm.cuda.kernels.module import Grid, Module, TensorMap
from semigemm.planning.step import Axis, Step, is_plain
from semigemm.scalar.dtypes import HALVES
from semigemm.scalar.expr import Expr

BOX = 64  # elements along each side of a box
LINE = 2 * BOX  # bytes
BOX_BYTES = BOX * LINE
TERMS = 16  # of one `wgmma`
_UNIT = VECTOR // 2  # elements, of which every stride of a tensor map is a multiple

# A descriptor holds, in units of 16 bytes, the distances between boxes along M or N and between groups of
# 8 lines. Its top bits choose the swizzle of 128 bytes.
_FIELDS = 1 << 62 | 8 * LINE // 16 << 32 | BOX_BYTES // 16 << 16


@dataclass(frozen=True)
class Operand:
    """A tile of it is `span` rows or columns by 64 terms: a box for each 64 of those, one after another."""

    name: str
    form: int
    span: int
    along_depth: bool  # whether K is its contiguous axis

    @property
    def tile_bytes(self) -> int:
        return self.span * LINE

    def find_matrix(self, out: Module) -> None:
        """Sets the third coordinate of its boxes, given the form's value for the batch."""
        lowest = f"{self.name.upper()}_LOWEST"
        out.takes(lowest)
        out(f"{self.name}_matrix = narrow((f{self.form}_batch - {lowest}) >> 3)  # in units of 16 bytes")

    def fetch(self, out: Module, to: str, first: str, term: str, barrier: str, blocks: int = 1) -> None:
        """Starts to copy a tile. If a cluster's `blocks` share it, each fetches a part for them all."""
        with out.unrolled("part", self.span // BOX // blocks):
            out(f"box = part * {blocks} + rank" if blocks > 1 else "box = part")
            place = f"{first} + box * {BOX}"
            corner = f"{term}, {place}" if self.along_depth else f"{place}, {term}"
            arguments = f"{to} + box * BOX_BYTES, {self.name.upper()}_MAP, ({corner}, {self.name}_matrix)"
            if blocks > 1:
                out(f"fetch_box_for_all({arguments}, {barrier}, {blocks})")
            else:
                out(f"fetch_box({arguments}, {barrier})")

    def slab(self, tile: str, turn: str) -> str:
        """The arguments that give `wgmma` the 16 terms of one turn."""
        step = 2 * TERMS if self.along_depth else LINE * TERMS
        return f"{tile} + {turn} * {step}, DESCRIPTOR, {not self.along_depth}"


def declare_operands(out: Module, operands: Sequence[Operand]) -> None:
    """Comes before any table of the module."""
    out.tensor_maps([f"{operand.name.upper()}_MAP" for operand in operands])
    out.define("a box of 64 × 64 half floats", BOX_BYTES=BOX_BYTES)
    out.define("tells `wgmma` how boxes are laid out and swizzled", DESCRIPTOR=hex(_FIELDS))


def is_mappable(step: Step, load: Expr, across: Sequence[Axis], depth: Sequence[Axis]) -> bool:
    """Whether the value is an array of half floats, with strides that the copy engine can follow."""
    if (
        not is_plain(load)
        or step.spec.buffers[load.value] not in HALVES
        or not len(across) == len(depth) == 1
    ):
        return False
    form = load.args[0].value
    inner, outer = sorted(axis.strides[form] for axis in (*across, *depth))
    batch = [axis.strides[form] for axis in step.layout.batch]
    return inner == 1 and not any(stride % _UNIT for stride in (outer, *batch, step.layout.origins[form]))


class Mapped(NamedTuple):
    """An operand, its tensor map, and the least value of its form in any entry of the batch."""

    operand: Operand
    tensor_map: TensorMap
    lowest: int


def with_maps(grid: Grid, sides: Sequence[Mapped]) -> Grid:
    """The grid with the tensor maps of these operands, and the words and alignments that they need."""
    maps = tuple(side.tensor_map for side in sides)
    words = grid.words | {f"{side.operand.name.upper()}_LOWEST": side.lowest for side in sides}
    alignments = (*grid.alignments, *((each.buffer, each.offset, VECTOR) for each in maps))
    return replace(grid, words=words, alignments=alignments, maps=maps)


def mapped(
    step: Step, name: str, load: Expr, span: int, across: Sequence[Axis], depth: Sequence[Axis]
) -> Mapped:
    """The map's third axis steps by 16 bytes, so that one coordinate reaches any matrix of any batch."""
    limit = "the copy engine needs contiguous lines of half floats, a multiple of 16 bytes apart"
    require(is_mappable(step, load, across, depth), limit)
    form = load.args[0].value
    inner, outer = sorted((*across, *depth), key=lambda axis: axis.strides[form])
    reaches = [axis.strides[form] * (axis.extent - 1) for axis in step.layout.batch]
    lowest = step.layout.origins[form] + sum(min(reach, 0) for reach in reaches)
    extents = inner.extent, outer.extent, sum(map(abs, reaches)) // _UNIT + 1
    require(min(extents) > 0 and max(extents) < 2**31 - 2**10, "the copy engine counts in 32 bits")
    tensor_map = TensorMap(load.value, 2 * lowest, extents, (2 * outer.strides[form], VECTOR), (BOX, BOX, 1))
    return Mapped(Operand(name, form, span, depth[0].strides[form] == 1), tensor_map, lowest)

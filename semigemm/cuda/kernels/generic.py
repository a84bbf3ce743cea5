"""The generic kernel: threads over outputs and over K, reading global memory directly.

Its outputs are one run-time list of axes, ordered so that neighbouring threads touch neighbouring memory.
A thread owns a small tile of them, whose offsets are data too, so one kernel serves every layout.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from semigemm.cuda.kernels import scatter
from semigemm.cuda.kernels.axes import Table
from semigemm.cuda.kernels.module import Module, cells, declare
from semigemm.cuda.kernels.split import partial_stores
from semigemm.cuda.schedules import Generic
from semigemm.planning.step import KernelSpec, Store, forms_in
from semigemm.scalar.affine import ceil_div
from semigemm.scalar.dtypes import itemsize
from semigemm.scalar.expr import Expr, walk

_LONG_TERM = 100  # nodes, beyond which unrolling a loop only slows its compile


@dataclass(frozen=True)
class GenericKernel:
    spec: KernelSpec
    schedule: Generic
    table: Table
    nested: bool  # whether K may have several axes
    splits: bool  # whether the spec is `with_partials`

    @property
    def tile(self) -> tuple[int, int]:
        return self.schedule.thread

    def write(self, out: Module) -> None:
        self._locate(out)
        self._reduce(out)
        self._merge_lanes(out)
        self._store(out)

    def _locate(self, out: Module) -> None:
        forms = range(len(self.spec.forms))
        out(f"""
            # 1. Find the thread's lane of K, and its tile of outputs.
            lane = (thread >> LANE_SHIFT) & (LANES - 1)
            tile = cuda.blockIdx.x * TILES_PER_BLOCK + ((thread >> TILE_SHIFT) & (TILES_PER_BLOCK - 1))
            row = column = {" = ".join([*(f"f{form}_tile" for form in forms), "0"])}
        """)
        targets = {form: f"f{form}_tile" for form in forms}
        targets |= {len(forms) + at: name for at, name in enumerate(("row", "column")) if self.tile[at] > 1}
        self.table.decode(out, "OUTPUT", "minimum(tile, TILES - 1)", targets)
        declare(out, self.spec.accumulator.state, *self.tile)
        with out.each_cell(*self.tile):
            out.assign(list(self._state().values()), self.spec.accumulator.init)

    def _reduce(self, out: Module) -> None:
        spec = self.spec
        forms = forms_in([*spec.left, *spec.right])
        out("", "# 2. Fold the lane's terms. Lanes of all the splits take turns along K.")
        declare(out, spec.a, 1, self.tile[0])
        declare(out, spec.b, 1, self.tile[1])
        out("first = cuda.blockIdx.y * LANES + lane")
        if not self.nested:
            self._fold(out, "first", "inner", "tile")
            return
        out("outer_lane = first >> INNER_SHIFT")
        with out.block(
            "for outer_turn in loop((OUTER - outer_lane + (1 << OUTER_SHIFT) - 1) >> OUTER_SHIFT, 1):"
        ):
            out("outer = outer_lane + (outer_turn << OUTER_SHIFT)")
            out(*(f"f{form}_outer = f{form}_tile" for form in forms))
            self.table.decode(out, "OUTER", "outer", {form: f"f{form}_outer" for form in forms})
            self._fold(out, "first & (INNER_LANES - 1)", "outer * INNER + inner", "outer")

    def _fold(self, out: Module, first: str, position: str, base: str) -> None:
        spec, k = self.spec, self.spec.accumulator.position
        unroll = 8 if self.tile == (1, 1) and not self.nested else 4
        if len(walk([*spec.left, *spec.right])) > _LONG_TERM:
            unroll = 1
        out(f"inner_lane = {first}")
        with out.block(f"for turn in loop((INNER - inner_lane + INNER_LANES - 1) >> INNER_SHIFT, {unroll}):"):
            out("inner = inner_lane + turn * INNER_LANES")
            for side, (values, fields) in enumerate([(spec.left, spec.a), (spec.right, spec.b)]):
                if values:
                    with out.block(f"for {'ij'[side]} in unrolled({self.tile[side]}):"):
                        for form in forms_in(values):
                            start = f"F{form} + f{form}_{base}{self._offset(out, form, side)}"
                            out(f"f{form} = {start} + inner * F{form}_K")
                        out.assign(list(cells(fields, f"0, {'ij'[side]}").values()), values)
            known = self._state() | cells(spec.a, "0, i") | cells(spec.b, "0, j")
            with out.each_cell(*self.tile):
                out.assign(list(self._state().values()), spec.update, known | {k: f"{k.dtype}({position})"})

    def _merge_lanes(self, out: Module) -> None:
        accumulator, cell = self.spec.accumulator, f"i * {self.tile[1]} + j"
        out("", "# 3. Merge the lanes pairwise, through shared memory.")
        offset = 0
        for other in accumulator.other:
            out(f'{other.value} = shared({offset}, {self.schedule.threads}, "{other.dtype}")')
            offset += exchange_bytes(other.dtype, self.tile, self.schedule.threads)
        out("half = LANES >> 1")
        with out.block("while half > 0:"):
            with out.block("if lane >= half and lane < 2 * half:"), out.each_cell(*self.tile):
                mine = cells(accumulator.other, f"{cell}, thread")
                out.assign(list(mine.values()), accumulator.state, self._state())
            out("cuda.syncthreads()")
            with out.block("if lane < half:"), out.each_cell(*self.tile):
                theirs = cells(accumulator.other, f"{cell}, thread + (half << LANE_SHIFT)")
                out.assign(list(self._state().values()), accumulator.merge, self._state() | theirs)
            out("half >>= 1")

    def _store(self, out: Module) -> None:
        out("", "# 4. Store. Tiles overlap where an axis does not divide evenly, and the earlier one stores.")
        with out.block("if lane == 0 and tile < TILES:"):
            if not self.splits:
                self._write(out, self.spec.stores)
                return
            with out.block("if SPLITS > 1:"):
                out(f"f{len(self.spec.forms) - 1}_tile += cuda.blockIdx.y * OUTPUTS")
                self._write(out, partial_stores(self.spec))
            with out.block("else:"):
                self._write(out, self.spec.stores)

    def _write(self, out: Module, stores: Sequence[Store]) -> None:
        roots = [root for store in stores for root in (store.offset, store.value)]
        owned = [
            f"({name} >= words[{out.table(f'FIRST_{name.upper()}', size)} + {index}])"
            for name, size, index in zip(("row", "column"), self.tile, "ij", strict=True)
            if size > 1
        ]
        with out.each_cell(*self.tile), out.block(f"if {' & '.join(owned) or 'True'}:"):
            for form in forms_in(roots):
                within = self._offset(out, form, 0) + self._offset(out, form, 1)
                out(f"f{form} = F{form} + f{form}_tile{within}")
            if self.spec.scatter:
                sources = out.values(roots, self._state())
                scatter.write(out, sources[::2], sources[1::2])
            else:
                out.store(stores, self._state())

    def _offset(self, out: Module, form: int, side: int) -> str:
        """What row `i` or column `j` of the tile adds to a form."""
        if self.tile[side] == 1:
            return ""
        return f" + words[{out.table(f'F{form}_TILE_{side}', self.tile[side])} + {'ij'[side]}]"

    def _state(self) -> dict[Expr, str]:
        return cells(self.spec.accumulator.state, "i, j")


def exchange_bytes(dtype: str, tile: tuple[int, int], threads: int) -> int:
    return 8 * ceil_div(itemsize(dtype) * prod(tile) * threads, 8)

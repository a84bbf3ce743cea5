"""The generic kernel: threads over outputs and over K, reading global memory directly.

Its outputs are one run-time list of axes, ordered so that neighbouring threads touch neighbouring memory.
A thread owns a small tile of them, whose offsets are data too, so one kernel serves every layout.
"""

from collections.abc import Sequence
from contextlib import nullcontext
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
        out.define("a thread's tile", THREAD_M=self.tile[0], THREAD_N=self.tile[1])
        self._locate(out)
        self._reduce(out)
        self._merge_lanes(out)
        self._store(out)

    def _locate(self, out: Module) -> None:
        forms = range(len(self.spec.forms))
        out.takes("LANE_SHIFT", "LANES", "TILES_PER_BLOCK", "TILE_SHIFT", "TILES")
        out(f"""
            # 1. Find the thread's lane of K, and its tile of outputs.
            lane = (thread >> LANE_SHIFT) & (LANES - 1)
            tile = cuda.blockIdx.x * TILES_PER_BLOCK + ((thread >> TILE_SHIFT) & (TILES_PER_BLOCK - 1))
            row = column = {" = ".join([*(f"f{form}_tile" for form in forms), "0"])}
        """)
        targets = {form: f"f{form}_tile" for form in forms}
        targets |= {len(forms) + at: name for at, name in enumerate(("row", "column")) if self.tile[at] > 1}
        self.table.decode(out, "OUTPUT", "minimum(tile, TILES - 1)", targets)
        declare(out, self.spec.accumulator.state)
        with out.each_cell():
            out.assign(list(self._state().values()), self.spec.accumulator.init)

    def _reduce(self, out: Module) -> None:
        spec = self.spec
        forms = forms_in([*spec.left, *spec.right])
        out("", "# 2. Fold the lane's terms. Lanes of all the splits take turns along K.")
        declare(out, spec.a, 1, "THREAD_M")
        declare(out, spec.b, 1, "THREAD_N")
        out("first = cuda.blockIdx.y * LANES + lane")
        if not self.nested:
            self._fold(out, "first", "inner", "tile")
            return
        out.takes("INNER_SHIFT", "OUTER", "OUTER_SHIFT")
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
        out.takes(*(("INNER_LANES", "INNER") if self.nested else ("INNER", "INNER_LANES", "INNER_SHIFT")))
        out(f"inner_lane = {first}")
        with out.block(f"for turn in loop((INNER - inner_lane + INNER_LANES - 1) >> INNER_SHIFT, {unroll}):"):
            out("inner = inner_lane + turn * INNER_LANES")
            for side, (values, fields) in enumerate([(spec.left, spec.a), (spec.right, spec.b)]):
                if values:
                    with out.unrolled("ij"[side], f"THREAD_{'MN'[side]}"):
                        for form in forms_in(values):
                            start = f"{out.origin(form)} + f{form}_{base}{self._offset(out, form, side)}"
                            out(f"f{form} = {start} + inner * {out.stride(form, 'K')}")
                        out.assign(list(cells(fields, f"0, {'ij'[side]}").values()), values)
            known = self._state() | cells(spec.a, "0, i") | cells(spec.b, "0, j")
            # This loop stays even with one turn: without it, a boolean state compiles to slower code.
            with out.block("for i in unrolled(THREAD_M):"), out.unrolled("j", "THREAD_N"):
                out.assign(list(self._state().values()), spec.update, known | {k: f"{k.dtype}({position})"})

    def _merge_lanes(self, out: Module) -> None:
        accumulator, cell = self.spec.accumulator, "i * THREAD_N + j"
        out("", "# 3. Merge the lanes pairwise, through shared memory.")
        out.define("in a block", THREADS=self.schedule.threads)
        offset = 0
        for other in accumulator.other:
            start = f"{other.value.upper()}_TILE"
            out.define(f"the first byte of {other.value} in shared memory", **{start: offset})
            out(f'{other.value} = shared({start}, THREADS, "{other.dtype}")')
            offset += exchange_bytes(other.dtype, self.tile, self.schedule.threads)
        out("half = LANES >> 1")
        with out.block("while half > 0:"):
            with out.block("if lane >= half and lane < 2 * half:"), out.each_cell():
                mine = cells(accumulator.other, f"{cell}, thread")
                out.assign(list(mine.values()), accumulator.state, self._state())
            out("cuda.syncthreads()")
            with out.block("if lane < half:"), out.each_cell():
                theirs = cells(accumulator.other, f"{cell}, thread + (half << LANE_SHIFT)")
                out.assign(list(self._state().values()), accumulator.merge, self._state() | theirs)
            out("half >>= 1")

    def _store(self, out: Module) -> None:
        out("", "# 4. Store. Tiles overlap where an axis does not divide evenly, and the earlier one stores.")
        with out.block("if lane == 0 and tile < TILES:"):
            if not self.splits:
                self._write(out, self.spec.stores)
                return
            out.takes("SPLITS", "OUTPUTS")
            with out.block("if SPLITS > 1:  # a second kernel merges the partial states"):
                out(f"f{len(self.spec.forms) - 1}_tile += cuda.blockIdx.y * OUTPUTS")
                self._write(out, partial_stores(self.spec))
            with out.block("else:"):
                self._write(out, self.spec.stores)

    def _write(self, out: Module, stores: Sequence[Store]) -> None:
        roots = [root for store in stores for root in (store.offset, store.value)]
        owned = []
        for name, size, index in zip(("row", "column"), self.tile, "ij", strict=True):
            if size > 1:
                firsts = out.table(f"FIRST_{name.upper()}", size, f"the first tile that stores each {name}")
                owned.append(f"({name} >= words[{firsts} + {index}])")
        if self.spec.scatter:
            self._find_places(out, stores)
        with out.each_cell(), out.block(f"if {' & '.join(owned)}:") if owned else nullcontext():
            self._locate_cell(out, roots)
            if self.spec.scatter:
                places = [f"places{at}[i, j]" for at in range(len(stores))]
                scatter.write(out, places, out.values((store.value for store in stores), self._state()))
            else:
                out.store(stores, self._state())

    def _find_places(self, out: Module, stores: Sequence[Store]) -> None:
        out("# Find every place first, so that no load of a subscript waits behind an atomic operation.")
        out(*(f'places{at} = registers(THREAD_M, THREAD_N, "int64")' for at in range(len(stores))))
        with out.each_cell():
            offsets = [store.offset for store in stores]
            self._locate_cell(out, offsets)
            out.assign([f"places{at}[i, j]" for at in range(len(stores))], offsets, self._state())

    def _locate_cell(self, out: Module, roots: Sequence[Expr]) -> None:
        for form in forms_in(roots):
            within = self._offset(out, form, 0) + self._offset(out, form, 1)
            out(f"f{form} = {out.origin(form)} + f{form}_tile{within}")

    def _offset(self, out: Module, form: int, side: int) -> str:
        """What row `i` or column `j` of the tile adds to a form."""
        if self.tile[side] == 1:
            return ""
        line = ("row", "column")[side]
        name, comment = f"{out.names.forms[form]}_{line.upper()}_OFFSETS", f"what each {line} adds to f{form}"
        return f" + words[{out.table(f'F{form}_TILE_{side}', self.tile[side], comment, name)} + {'ij'[side]}]"

    def _state(self) -> dict[Expr, str]:
        return cells(self.spec.accumulator.state, "i, j")


def exchange_bytes(dtype: str, tile: tuple[int, int], threads: int) -> int:
    return 8 * ceil_div(itemsize(dtype) * prod(tile) * threads, 8)

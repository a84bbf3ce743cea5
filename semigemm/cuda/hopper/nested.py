"""The fused kernel on `wgmma`: a block keeps its rows in registers, and the copy engine streams the columns.

While one warpgroup folds its scores, the tensor cores make another's.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from semigemm.cuda.fusion.outer import Outer
from semigemm.cuda.fusion.quotients import find_reciprocal, without_division
from semigemm.cuda.fusion.scores import half_dtype
from semigemm.cuda.fusion.shares import Share, shares_of
from semigemm.cuda.fusion.tiles import Span
from semigemm.cuda.hopper.operands import BOX, TERMS, Operand, declare_operands
from semigemm.cuda.hopper.outer import WgmmaOuter
from semigemm.cuda.hopper.ring import Ring
from semigemm.cuda.kernels.axes import Table, log2
from semigemm.cuda.kernels.module import Module, declare
from semigemm.cuda.schedules import WARPGROUP, NestedWgmma
from semigemm.planning.fusion.fused import FusedSpec
from semigemm.planning.step import forms_in
from semigemm.scalar.affine import ceil_div
from semigemm.scalar.expr import Expr


@dataclass(frozen=True)
class NestedKernel:
    spec: FusedSpec
    schedule: NestedWgmma
    table: Table
    right: Operand  # of the inner product
    outer: Outer

    @property
    def chunks(self) -> int:
        """The tiles of 64 terms that hold the inner product's right side."""
        return ceil_div(self.schedule.block[2], BOX)

    @property
    def values(self) -> list[Operand]:
        """The right side of the outer product, if there is one."""
        return [self.outer.values] if isinstance(self.outer, WgmmaOuter) else []

    @property
    def ring(self) -> Ring:
        size = self.chunks * self.right.tile_bytes
        size += sum(self.schedule.block[1] // BOX * values.tile_bytes for values in self.values)
        return Ring(self.schedule.stages, size, self.schedule.threads // WARPGROUP - 1)

    def write(self, out: Module) -> None:
        ring = self.ring
        self._begin(out)
        with ring.producer(out), self._each_tile(out):
            out("", "# 2. One thread keeps the ring full of columns.")
            self._fetch(out)
        with ring.consumer(out):
            self._place_thread(out)
            with self._each_tile(out):
                out("", "# 3. Read all that belongs to the thread's rows.")
                self._read_rows(out)
                self.outer.start(out, 0)
                with self._each_pass(out):
                    out("", "# 4. Score them against a tile of columns.")
                    ring.wait(out)
                    self._score(out)
                    if not self.values:
                        ring.release(out, "stage")
                    out("", "# 5. Fold those pairs into the states.")
                    out("within, left = 0, narrow(n_stop - n0)  # columns")
                    columns = Span("N", "n0", self.schedule.block[1])
                    _read_own(out, self.spec.y, self.spec.column_values, columns, shares_of(self.schedule)[1])
                    self.outer.fold(out)
                    if self.values:
                        ring.release(out, "stage")
                    ring.advance(out)
                out("", "# 6. Merge the states of the threads that share a row, and store.")
                self.outer.finish(out)

    def _begin(self, out: Module) -> None:
        schedule, (height, width, depth) = self.schedule, self.schedule.block
        declare_operands(out, [self.right, *self.values])
        out.define("a block's rows, columns and terms", BLOCK_M=height, PASS_N=width, BLOCK_K=depth)
        out.define("a block's channels", BLOCK_C=schedule.channels)
        out.define("the threads that share a row", LANES=schedule.lanes)
        if self.values:
            out.define(
                "where a stage holds the outer product's side", VALUES=self.chunks * self.right.tile_bytes
            )
        out("# 1. Make the barriers, and find the block's columns, from n_start to n_stop.")
        self.ring.start(out, self.ring.size)
        out.takes("SPAN", "N")
        out(
            "n_start = narrow(minimum(cuda.blockIdx.y * SPAN, N))",
            "n_stop = narrow(minimum(n_start + SPAN, N))",
        )

    @contextmanager
    def _each_tile(self, out: Module) -> Iterator[None]:
        forms = range(len(self.spec.forms))
        out.takes("TILES", "BLOCKS", "TILES_DOWN", "TILES_ACROSS")
        out("work = narrow(cuda.blockIdx.x)")
        with out.block("while work < TILES:"):
            out("""
                batch, of_batch = divide(work, TILES_DOWN * TILES_ACROSS)
                down, across = divide(of_batch, TILES_ACROSS)
                m0, c0 = down * BLOCK_M, across * BLOCK_C
            """)
            out(*(f"f{form}_batch = {out.origin(form)}" for form in forms))
            self.table.decode(out, "BATCH", "batch", {form: f"f{form}_batch" for form in forms})
            yield
            out("work = narrow(work + BLOCKS)")

    @contextmanager
    def _each_pass(self, out: Module) -> Iterator[None]:
        out("n0 = n_start")
        with out.block("while n0 < n_stop:"):
            yield
            out("n0 = narrow(n0 + PASS_N)")

    def _fetch(self, out: Module) -> None:
        for operand in (self.right, *self.values):
            operand.find_matrix(out)
        with self._each_pass(out), self.ring.filling(out):
            with out.unrolled("chunk", self.chunks):
                self.right.fetch(
                    out, f"tile + chunk * {self.right.tile_bytes}", "n0", f"chunk * {BOX}", "full"
                )
            for values in self.values:
                with out.unrolled("chunk", self.schedule.block[1] // BOX):
                    to = f"tile + VALUES + chunk * {values.tile_bytes}"
                    values.fetch(out, to, "c0", f"n0 + chunk * {BOX}", "full")

    def _place_thread(self, out: Module) -> None:
        shares = (*shares_of(self.schedule)[:2], self.outer.channels)
        for share, noun in zip(shares, ("rows", "columns", "channels"), strict=True):
            share.define(out, noun)
        if quotient := without_division(self.spec)[0]:
            find_reciprocal(out, quotient)
        height, depth = self.schedule.thread[0], self.schedule.block[2]
        out(f'rows, halves = registers({height // 2}, {depth // 4}, "int32"), registers(1, 2, "float32")')
        out("held_m0, held_batch = int64(-1), int64(0)")

    def _read_rows(self, out: Module) -> None:
        spec, place = self.spec, shares_of(self.schedule)[0].place("i")
        (load,) = spec.products[0].left
        form = load.args[0].value
        _read_own(out, spec.x, spec.row_values, self.outer.rows, shares_of(self.schedule)[0])
        out.takes("K0")
        with out.block(
            f"if (m0 != held_m0) | (f{form}_batch != held_batch):  # else the last tile had these"
        ):
            out(f"held_m0, held_batch = m0, f{form}_batch")
            with out.unrolled("i", "THREAD_M"):
                self.outer.rows.locate(out, place, [form], "_batch", "_place")
                with out.unrolled("word", self.schedule.block[2] // 8):
                    with out.unrolled("second", 2):
                        out("k = word * 8 + own_n + second")
                        out(f"f{form} = f{form}_place + minimum(k, K0 - 1) * {out.stride(form, 'K0')}")
                        out(f"halves[second] = where(k < K0, {out.values([load])[0]}, float32(0))")
                    pair = f'halves_of(halves[0], halves[1], "{half_dtype(spec, 0)}")'
                    out(f"rows[i >> 1, word * 2 + (i & 1)] = {pair}")

    def _score(self, out: Module) -> None:
        height, dtype = self.schedule.thread[0], half_dtype(self.spec, 0)
        declare(out, self.spec.z)
        out(f"settle(rows, {height // 2})", "begin_products()")
        with out.unrolled("i", height // 2), out.unrolled("turn", self.schedule.block[2] // TERMS):
            right = self.right.slab(f"tile + (turn >> 2) * {self.right.tile_bytes}", "(turn & 3)")
            out(f'wgmma_from_registers(z0, 2 * i, turn > 0, rows, (i, turn * 4), {right}, "{dtype}")')
        out("commit_products()", "wait_for_products(0)", "settle(z0, THREAD_M)")


def _read_own(
    out: Module, variables: Sequence[Expr], values: Sequence[Expr], span: Span, share: Share
) -> None:
    """Loads the values of the thread's rows or columns, to registers that `Outer` reads like a tile."""
    if variables:
        length = share.count // share.run * share.gap
        out(*(f'{each.value}_read = registers(1, {length}, "{each.dtype}")' for each in variables))
        with out.unrolled("each", share.count):
            out(f"place = {share.place('each')}")
            span.locate(out, "place", forms_in(values), "_batch", "")
            offset = f"(each >> {log2(share.run)}) * {share.gap} + (each & {share.run - 1})"
            out.assign([f"{each.value}_read[{offset}]" for each in variables], values)

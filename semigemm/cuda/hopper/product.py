"""The product of half floats by `wgmma`. A block takes many tiles, and loads one while it stores another."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from semigemm.cuda.device import Device
from semigemm.cuda.hopper.operands import BOX, TERMS, Operand, declare_operands, mapped, with_maps
from semigemm.cuda.hopper.ring import Ring
from semigemm.cuda.kernels import mma
from semigemm.cuda.kernels.axes import Table, log2
from semigemm.cuda.kernels.blocks import VECTOR, Epilogue, block_words, store_width
from semigemm.cuda.kernels.limits import require
from semigemm.cuda.kernels.module import Grid, Module, declare
from semigemm.cuda.schedules import WARP, Mma, Wgmma
from semigemm.planning.step import KernelSpec, Step
from semigemm.scalar.dtypes import HALVES

_BAND = 16  # rows of tiles that run together
_PATCH = 8, 64  # the sums that a warp passes through shared memory at once
_PITCH = _PATCH[1] + 8  # so that the rows which a warp stores at once are in different banks
_PATCH_BYTES = 4 * _PATCH[0] * _PITCH


@dataclass(frozen=True)
class WgmmaKernel:
    spec: KernelSpec
    schedule: Wgmma
    operands: tuple[Operand, Operand]
    table: Table
    splits: bool  # whether the spec is `with_partials`
    store_width: int

    @property
    def ring(self) -> Ring:
        stage_bytes = sum(operand.tile_bytes for operand in self.operands)
        return Ring(
            self.schedule.stages,
            stage_bytes,
            self.schedule.block[0] // BOX,
            self.schedule.cluster,
        )

    @property
    def barriers(self) -> int:
        """Where they start in shared memory, after the ring and each warp's patch."""
        return self.ring.size + 4 * self.ring.consumers * _PATCH_BYTES

    def write(self, out: Module) -> None:
        (height, width), cluster, ring = self.schedule.block, self.schedule.cluster, self.ring
        declare_operands(out, self.operands)
        out.define("a block's tile", BLOCK_M=height, BLOCK_N=width, BLOCK_K=BOX)
        out.define("blocks, one above another, that share their columns", CLUSTER_BLOCKS=cluster)
        out("# 1. Make the barriers, and find the block's `depth` tiles of terms from k0.")
        ring.start(out, self.barriers)
        out.takes("SPAN", "K")
        out(f"""
            rank, k0 = cuda.blockIdx.x & CLUSTER_BLOCKS - 1, cuda.blockIdx.y * SPAN
            depth = narrow((maximum(minimum(K - k0, SPAN), 0) + BLOCK_K - 1) >> {log2(BOX)})
        """)
        with ring.producer(out), self._each_tile(out):
            out("", "# 2. One thread keeps the ring full.")
            self._fetch(out)
        with ring.consumer(out), self._each_tile(out):
            out("", "# 3. Each warpgroup multiplies 64 rows. It frees a stage while it works on the next.")
            self._multiply(out)
            out("", "# 4. Store, through a patch of shared memory, so that lanes have adjacent columns.")
            self._store(out)

    @contextmanager
    def _each_tile(self, out: Module) -> Iterator[None]:
        forms = range(len(self.spec.forms))
        out.takes("TILES", "CLUSTERS", "TILES_DOWN", "TILES_ACROSS", "BAND")
        out(f"work = narrow(cuda.blockIdx.x >> {log2(self.schedule.cluster)})")
        with out.block("while work < TILES:"):
            out("""
                # Tiles go in bands of rows, so that those which run together share operands in the L2 cache.
                batch, within = divide(work, TILES_DOWN * TILES_ACROSS)
                band, within_band = divide(within, BAND * TILES_ACROSS)
                across, down = divide(within_band, minimum(TILES_DOWN - band * BAND, BAND))
                m0 = narrow(((band * BAND + down) * CLUSTER_BLOCKS + rank) * BLOCK_M)
                n0 = narrow(across * BLOCK_N)
            """)
            out(*(f"f{form}_batch = {out.origin(form)}" for form in forms))
            self.table.decode(out, "BATCH", "batch", {form: f"f{form}_batch" for form in forms})
            yield
            out("work = narrow(work + CLUSTERS)")

    def _fetch(self, out: Module) -> None:
        left, right = self.operands
        left.find_matrix(out)
        right.find_matrix(out)
        with out.block("for step in loop(depth, 1):"), self.ring.filling(out):
            out("k = k0 + step * BLOCK_K")
            left.fetch(out, "tile", "m0", "k", "full")
            right.fetch(out, f"tile + {left.tile_bytes}", "n0", "k", "full", self.schedule.cluster)

    def _multiply(self, out: Module) -> None:
        (left, right), ring, count = self.operands, self.ring, self.schedule.block[1] // 4
        out(f'sums = registers(2, {count}, "float32")')
        with out.each_cell(2, count):
            out.assign(["sums[i, j]"], self.spec.accumulator.init)
        out("settle(sums, 2)", "previous = stage")
        with out.block("for step in loop(depth, 1):"):
            ring.wait(out)
            out(f"a_tile, b_tile = tile + (warp >> 2) * BOX_BYTES, tile + {left.tile_bytes}")
            out("begin_products()")
            with out.unrolled("turn", BOX // TERMS):
                sides = f"{left.slab('a_tile', 'turn')}, {right.slab('b_tile', 'turn')}"
                out(f'wgmma(sums, 0, True, {sides}, "{mma.dtype_of(self.spec)}")')
            out("commit_products()", "wait_for_products(1)")
            with out.block("if step > 0:"):
                ring.release(out, "previous")
            out("previous = stage")
            ring.advance(out)
        out("wait_for_products(0)", "settle(sums, 2)")
        with out.block("if depth > 0:"):
            ring.release(out, "previous")

    def _store(self, out: Module) -> None:
        width, (rows, columns), last = self.store_width, _PATCH, len(self.spec.forms) - 1
        run, patches = min(width, VECTOR // 4), 2 * self.schedule.block[1] // columns
        lanes = min(columns // width, WARP)  # that share a row
        count = columns // lanes
        out.define("a thread's outputs in a patch", THREAD_M=rows * lanes // WARP, THREAD_N=count)
        out(f"""
            patch = shared({self.ring.size} + warp * {_PATCH_BYTES}, {_PITCH}, "float32")
            own_m, own_n = lane >> {log2(lanes)}, (lane & {lanes - 1}) * {width}
        """)
        if self.splits:
            out(f"first_partial = f{last}_batch")
        with out.block(f"for part in loop({patches}, 1):"):
            out("# Of each 8 × 8 sums, `wgmma` gives a lane two adjacent ones, and four lanes a row.")
            with (
                out.unrolled("each", patches),
                out.block("if each == part:"),
                out.unrolled("j", columns // 8),
            ):
                source = f"sums, (each & 1, (each >> 1) * {columns // 4} + j * 2)"
                out(f"copy(patch, (lane >> 2, (lane & 3) * 2 + j * 8), {source}, 8)  # bytes")
            out("sync_warp()")
            declare(out, self.spec.accumulator.state)
            row = f"own_m + {{i}} * {WARP // lanes}"
            column = f"own_n + {{j}} * {lanes if count > width else 1}"
            with out.each_cell("THREAD_M", count // run):
                place = f"{row.format(i='i')}, {column.format(j=f'j * {run}')}"
                out(f"copy(s0, (i, j * {run}), patch, ({place}), {4 * run})  # bytes")
            out("sync_warp()")
            if self.splits:  # the epilogue moves this form to its split, each time that it runs
                out(f"f{last}_batch = first_partial")
            row = f"m0 + warp * 16 + (part & 1) * 8 + {row}"
            column = f"n0 + (part >> 1) * {columns} + {column}"
            Epilogue(count, row, column, width, None, self.splits).write(out)


def grid(step: Step, schedule: Wgmma, device: Device, splits: bool, aligned: bool) -> Grid:
    spec, layout, (height, width), cluster = step.spec, step.layout, schedule.block, schedule.cluster
    if not aligned:  # the copy engine cannot start at this call's addresses
        on_mma_sync = Mma((height, width, BOX), (height // 2, min(width // 2, 64)), splits=schedule.splits)
        return mma.grid(step, on_mma_sync, device, splits, aligned)
    require(device.capability == (9, 0), "it needs compute capability 9.0")
    is_product = mma.dtype_of(spec) in HALVES and spec.accumulator.dtypes == ("float32",)
    require(is_product, "it takes only a sum of products of float16 or bfloat16")
    require(height in (64, 128) and width in (64, 128, 256), "a tile is 64 or 128 by 64, 128 or 256")
    require(cluster in (1, 2) and cluster * BOX <= width, "a cluster is 1 block, or 2 of 128 columns or more")
    require(schedule.stages >= 2, "it needs at least 2 stages")
    most = 2 if height == 64 and width <= 128 else 1
    require(schedule.resident <= most, f"a multiprocessor's registers hold {most} of these tiles")

    left = mapped(step, "a", spec.left[0], height, layout.rows, layout.depth)
    right = mapped(step, "b", spec.right[0], width, layout.columns, layout.depth)
    run, needs = store_width(step, 8)
    table = Table.holding(step, len(spec.forms))
    words, tiles = block_words(step, (cluster * height, width, BOX), schedule.splits, table)
    require(tiles < 2**30, f"it takes fewer than {2**30:,} tiles")
    clusters = min(tiles, max(device.multiprocessors * schedule.resident // cluster // schedule.splits, 1))
    words |= {"TILES": tiles, "CLUSTERS": clusters, "BAND": _BAND // cluster}
    kernel = WgmmaKernel(spec, replace(schedule, splits=1), (left.operand, right.operand), table, splits, run)
    shared, blocks = kernel.barriers + kernel.ring.barrier_bytes, (clusters * cluster, schedule.splits)
    return with_maps(Grid(kernel, blocks, shared, words, tuple(needs)), [left, right])

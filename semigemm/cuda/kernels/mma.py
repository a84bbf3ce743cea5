"""The tensor-core kernel: a pipeline of asynchronous copies into shared memory, feeding `mma`."""

from dataclasses import dataclass, replace

from semigemm.cuda.device import Device
from semigemm.cuda.kernels.axes import Table, Traffic, is_flat, log2, reads, vector_alignments
from semigemm.cuda.kernels.blocks import VECTOR, Epilogue, block_words, locate, store_width
from semigemm.cuda.kernels.limits import require, require_loads_for, require_powers_of_two, require_registers
from semigemm.cuda.kernels.module import Alignment, Grid, Module, declare
from semigemm.cuda.kernels.panels import DEPTH, Panel
from semigemm.cuda.schedules import WARP, Mma
from semigemm.planning.step import KernelSpec, Step, is_plain
from semigemm.scalar.dtypes import itemsize


@dataclass(frozen=True)
class MmaKernel:
    spec: KernelSpec
    schedule: Mma
    panels: tuple[Panel, Panel]
    table: Table
    splits: bool  # whether the spec is `with_partials`
    store_width: int

    def write(self, out: Module) -> None:
        locate(out, self.schedule.block, self.table)
        tile = self.schedule.warp[0] // 8, self.schedule.warp[1] // 4
        out.define("a warp's tile", WARP_M=self.schedule.warp[0], WARP_N=self.schedule.warp[1])
        out.define("a thread's share of it", THREAD_M=tile[0], THREAD_N=tile[1])
        out.define("block tiles in shared memory at once", STAGES=self.schedule.stages)
        self._begin(out)
        self._multiply(out, tile)
        out("", "# 4. Store.", "wait_for_copies(0)")
        out("# Of each 8 × 8 outputs, `mma` gives a lane two adjacent ones, and four lanes a row.")
        row = "m0 + a_own + (lane >> 2) + {i} * 8"
        column = "n0 + b_own + (lane & 3) * 2 + ({j} >> 1) * 8 + ({j} & 1)"
        Epilogue(tile[1], row, column, self.store_width, None, self.splits).write(out)

    def _begin(self, out: Module) -> None:
        block, warp, stages = self.schedule.block, self.schedule.warp, self.schedule.stages
        across, halves = block[1] // warp[1], self.panels[0].dtype != "float64"
        out("", "# 2. Place the warp in the tile, and fill all the stages but one.")
        out(f"""
            lane = thread & {WARP - 1}
            a_own = (thread >> {log2(WARP * across)}) * WARP_M
            b_own = (thread >> {log2(WARP)} & {across - 1}) * WARP_N
        """)
        dtype, each = ("int32", 4) if halves else ("float64", 8)
        for at, panel in enumerate(self.panels):
            panel.prepare(out, at * stages * self.panels[0].stage_bytes, self.schedule.threads)
            out(f'{panel.name}0 = registers(2, {warp[at] // each}, "{dtype}")')
        out("ahead, filling, reading = narrow(0), narrow(0), narrow(0)")
        with out.block("for _ in loop(STAGES - 1, 1):") if stages > 2 else out.unrolled("_", 1):
            self._fetch(out)
        declare(out, self.spec.accumulator.state)
        with out.each_cell():
            out.assign(["s0[i, j]"], self.spec.accumulator.init)
        out(f"wait_for_copies({stages - 2})", "cuda.syncthreads()")
        self._load_fragments(out, "0", "0")

    def _multiply(self, out: Module, tile: tuple[int, int]) -> None:
        dtype, depth = self.panels[0].dtype, self.schedule.block[2]
        turns, words = depth // DEPTH[dtype], 1 if dtype == "float64" else 2
        out("", "# 3. Multiply, with each turn's fragments loaded during the turn before.")
        with (
            out.block(f"for tile in loop(narrow((depth + (BLOCK_K - 1)) >> {log2(depth)}), 1):"),
            out.unrolled("turn", turns),
        ):
            with out.block(f"if turn == {turns - 1}:"):
                out(f"wait_for_copies({self.schedule.stages - 2})", "cuda.syncthreads()")
                out(self._advance("reading"))
            self._load_fragments(out, "1 - (turn & 1)", f"(turn + 1 & {turns - 1})")
            with out.block("if turn == 0:"):
                self._fetch(out)
            with out.each_cell(tile[0] // 2, tile[1] // 2):
                fragments = f"a0, (turn & 1, i * {2 * words}), b0, (turn & 1, j * {words})"
                out(f'mma(s0, (2 * i, 2 * j), {fragments}, "{dtype}")')

    def _fetch(self, out: Module) -> None:
        for panel in self.panels:
            panel.fetch(out, self.schedule.threads)
        out("commit_copies()", "ahead = narrow(ahead + BLOCK_K)", self._advance("filling"))

    def _advance(self, stage: str) -> str:
        return f"{stage} = narrow(where({stage} == STAGES - 1, 0, {stage} + 1))"

    def _load_fragments(self, out: Module, slot: str, turn: str) -> None:
        for panel, span in zip(self.panels, self.schedule.warp, strict=True):
            panel.load_fragments(out, span, slot, turn)


def dtype_of(spec: KernelSpec) -> str | None:
    """The dtype of both operands, if the spec is a plain sum of their products that tensor cores can take."""
    if not spec.is_sum_of_products or spec.scatter:
        return None
    sides = (*spec.left, *spec.right)
    found = {spec.buffers[side.value] if is_plain(side) else None for side in sides}
    dtype = found.pop()
    return dtype if dtype in DEPTH and not found else None


def grid(step: Step, schedule: Mma, device: Device, splits: bool, aligned: bool) -> Grid:
    spec, layout, block, warp = step.spec, step.layout, schedule.block, schedule.warp
    dtype = dtype_of(spec) or ""
    require(dtype, "tensor cores take only a plain sum of products in float16, bfloat16 or float64")
    require(device.capability >= (8, 0), "its asynchronous copies need compute capability 8.0")
    require(is_flat(layout), "M, N and K must be one axis each")
    require_powers_of_two(block=block, warp=warp)
    require(16 <= warp[0] <= block[0] and 16 <= warp[1] <= block[1], "a warp tile is 16 × 16 to a block tile")
    require(block[2] >= 2 * DEPTH[dtype], f"the block tile must be at least {2 * DEPTH[dtype]} deep")
    require(schedule.stages >= 2, "it needs at least 2 stages")
    require_loads_for(schedule.threads, block)
    require_registers(warp[0] * warp[1] // WARP * itemsize(spec.accumulator.dtypes[0]) // 4)

    panels: list[Panel] = []
    alignments: list[Alignment] = []
    for at, (load, across) in enumerate([(spec.left[0], layout.rows), (spec.right[0], layout.columns)]):
        traffic = Traffic(step, reads([load]))
        along_depth = traffic.best(layout.depth) < traffic.best(across)
        width = min(VECTOR // itemsize(dtype), block[at] * block[2] // schedule.threads)
        along, needs = layout.depth if along_depth else across, []
        while width > 1 and not (
            aligned and (needs := vector_alignments(step, reads([load]), along, width) or [])
        ):
            width //= 2
        panels.append(Panel("b" if at else "a", load, dtype, block[at], block[2], along_depth, width))
        alignments += needs
    width, needs = store_width(step, 2) if aligned else (1, [])
    table = Table.holding(step, len(spec.forms))
    words, blocks = block_words(step, block, schedule.splits, table)
    kernel = MmaKernel(spec, replace(schedule, splits=1), (panels[0], panels[1]), table, splits, width)
    shared = schedule.stages * sum(panel.stage_bytes for panel in panels)
    return Grid(kernel, (blocks, schedule.splits), shared, words, (*alignments, *needs))

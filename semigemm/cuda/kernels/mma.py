"""The tensor-core kernel: a pipeline of asynchronous copies into shared memory, feeding `mma`.

Tiles keep the orientation that they have in global memory, padded so that no read has a bank conflict.
Past an edge they hold zeros, which is right for plus-times alone.
"""

from dataclasses import dataclass, replace
from typing import Literal

from semigemm.cuda.device import Device
from semigemm.cuda.kernels.axes import Table, Traffic, is_flat, log2, reads, vector_alignments
from semigemm.cuda.kernels.blocks import VECTOR, Epilogue, block_words, locate, store_width
from semigemm.cuda.kernels.limits import require, require_powers_of_two, require_registers
from semigemm.cuda.kernels.module import Alignment, Grid, Module, declare
from semigemm.cuda.schedules import WARP, Mma
from semigemm.planning.step import KernelSpec, Step
from semigemm.scalar.dtypes import itemsize
from semigemm.scalar.expr import Expr

DEPTH = {"float16": 16, "bfloat16": 16, "float64": 4}  # of one instruction, whose tile is 16 × 8


@dataclass(frozen=True)
class Panel:
    """One side's stages in shared memory, each of `lines` lines of `length` adjacent elements."""

    name: Literal["a", "b"]
    load: Expr
    dtype: str
    span: int
    depth: int
    along_depth: bool
    width: int = 1  # the elements in one copy

    @property
    def lines(self) -> int:
        return self.span if self.along_depth else self.depth

    @property
    def length(self) -> int:
        return self.depth if self.along_depth else self.span

    @property
    def pitch(self) -> int:
        return self.length + (4 if self.dtype == "float64" else 8)

    @property
    def stage_bytes(self) -> int:
        return self.lines * self.pitch * itemsize(self.dtype)

    def _sweep(self, threads: int) -> tuple[int, int]:
        """The threads along one line, and the lines that all of them cover at once."""
        lanes = min(threads, self.length // self.width)
        return lanes, threads // lanes

    def prepare(self, out: Module, offset: int, threads: int) -> None:
        x, form, lanes = self.name, self.load.args[0].value, self._sweep(threads)[0]
        origin, size = ("m0", "M") if x == "a" else ("n0", "N")
        at, k = (f"{x}_line", f"{x}_along")[:: 1 if self.along_depth else -1]
        out(f"""
            {x}_tile = shared({offset}, {self.pitch}, "{self.dtype}")
            {x}_line, {x}_along = thread >> {log2(lanes)}, (thread & {lanes - 1}) * {self.width}
            {x}_depth, {x}_span = narrow(depth - {k}), narrow(minimum({size} - {origin}, {self.span}) - {at})
            {x}_next = f{form}_batch + ({origin} + {at}) * F{form}_{size} + (k0 + {k}) * F{form}_K
        """)

    def fetch(self, out: Module, threads: int) -> None:
        """Starts to copy the tile that is `ahead` terms into the block's depth to the stage `filling`."""
        x, form, array = self.name, self.load.args[0].value, out.buffers[self.load.value]
        lanes, lines = self._sweep(threads)
        passes = self.length // (lanes * self.width)
        down, along = f"(r >> {log2(passes)}) * {lines}", f"(r & {passes - 1}) * {lanes * self.width}"
        at, k = (down, along)[:: 1 if self.along_depth else -1]
        count = self.lines // lines * passes
        with out.block(f"for r in {f'unrolled({count})' if self.width > 1 else f'loop({count}, 8)'}:"):
            out(f"inside = (narrow(ahead + {k}) < {x}_depth) & ({at} < {x}_span)")
            out(f"source = {x}_next + {at} * F{form}_{'M' if x == 'a' else 'N'} + {k} * F{form}_K")
            place = f"filling * {self.lines} + {x}_line + {down}, {x}_along + {along}"
            if (size := self.width * itemsize(self.dtype)) >= 4:
                out(f"copy_async({x}_tile, ({place}), {array}, source, {size}, inside)")
            else:
                out(f"{x}_tile[{place}] = {array}[source] if inside else float32(0)")
        out(f"{x}_next += {self.depth} * F{form}_K")

    def load_fragments(self, out: Module, span: int, slot: str, turn: str) -> None:
        """A warp's `span` rows or columns, for one instruction's depth, from the stage `reading`."""
        x, halves = self.name, self.dtype != "float64"
        if halves:  # the second of `ldmatrix`'s four matrices is further down for a, and deeper for b
            at, k = ("(lane & 8)", "(lane >> 4) * 8")[:: 1 if x == "a" else -1]
            at, k = (f"{at} + (lane & 7)", k) if self.along_depth else (at, f"{k} + (lane & 7)")
        else:
            at, k = "(lane >> 2)", "(lane & 3)"
        each = 16 if halves else 8
        at, k = f"{x}_own + {at} + r * {each}", f"{k} + {turn} * {DEPTH[self.dtype]}"
        place = "reading * {} + {}, {}".format(self.lines, *(at, k)[:: 1 if self.along_depth else -1])
        with out.block(f"for r in unrolled({span // each}):"):
            if halves:
                out(f"load_matrices({x}0, ({slot}, r * 4), {x}_tile, ({place}), {not self.along_depth})")
            else:
                out(f"{x}0[{slot}, r] = {x}_tile[{place}]")


@dataclass(frozen=True)
class MmaKernel:
    spec: KernelSpec
    schedule: Mma
    panels: tuple[Panel, Panel]
    table: Table
    splits: bool  # whether the spec is `with_partials`
    store_width: int

    @property
    def threads(self) -> int:
        return self.schedule.threads

    @property
    def resident(self) -> int:
        return self.schedule.resident

    def write(self, out: Module) -> None:
        locate(out, self.schedule.block, self.table)
        tile = self.schedule.warp[0] // 8, self.schedule.warp[1] // 4
        self._begin(out, tile)
        self._multiply(out, tile)
        out("", "# 4. Store.", "wait_for_copies(0)")
        row, column = (
            "m0 + a_own + (lane >> 2) + {i} * 8",
            "n0 + b_own + (lane & 3) * 2 + ({j} >> 1) * 8 + ({j} & 1)",
        )
        Epilogue(tile, row, column, self.store_width, None, self.splits).write(out)

    def _begin(self, out: Module, tile: tuple[int, int]) -> None:
        block, warp, stages = self.schedule.block, self.schedule.warp, self.schedule.stages
        across, halves = block[1] // warp[1], self.panels[0].dtype != "float64"
        out(
            "",
            "# 2. Place the warp in the tile, and fill all the stages but one.",
            f"lane = thread & {WARP - 1}",
        )
        out(
            f"a_own, b_own = (thread >> {log2(WARP * across)}) * {warp[0]}, (thread >> 5 & {across - 1}) * {warp[1]}"
        )
        for panel, span, offset in zip(
            self.panels, warp, (0, stages * self.panels[0].stage_bytes), strict=True
        ):
            panel.prepare(out, offset, self.threads)
            out(
                f'{panel.name}0 = registers(2, {span // (4 if halves else 8)}, "{"int32" if halves else "float64"}")'
            )
        out("ahead, filling, reading = narrow(0), narrow(0), narrow(0)")
        with out.block(f"for _ in loop({stages - 1}, 1):"):
            self._fetch(out)
        declare(out, self.spec.accumulator.state, *tile)
        with out.block(f"for i in unrolled({tile[0]}):"), out.block(f"for j in unrolled({tile[1]}):"):
            out.assign(["s0[i, j]"], self.spec.accumulator.init)
        out(f"wait_for_copies({stages - 2})", "cuda.syncthreads()")
        self._load_fragments(out, "0", "0")

    def _multiply(self, out: Module, tile: tuple[int, int]) -> None:
        dtype, depth = self.panels[0].dtype, self.schedule.block[2]
        turns, words = depth // DEPTH[dtype], 1 if dtype == "float64" else 2
        out("", "# 3. Multiply, with each turn's fragments loaded during the turn before.")
        with (
            out.block(f"for tile in loop(narrow((depth + {depth - 1}) >> {log2(depth)}), 1):"),
            out.block(f"for turn in unrolled({turns}):"),
        ):
            with out.block(f"if turn == {turns - 1}:"):
                out(
                    f"wait_for_copies({self.schedule.stages - 2})",
                    "cuda.syncthreads()",
                    self._advance("reading"),
                )
            self._load_fragments(out, "1 - (turn & 1)", f"(turn + 1 & {turns - 1})")
            with out.block("if turn == 0:"):
                self._fetch(out)
            with (
                out.block(f"for i in unrolled({tile[0] // 2}):"),
                out.block(f"for j in unrolled({tile[1] // 2}):"),
            ):
                out(
                    f'mma(s0, (2 * i, 2 * j), a0, (turn & 1, i * {2 * words}), b0, (turn & 1, j * {words}), "{dtype}")'
                )

    def _fetch(self, out: Module) -> None:
        for panel in self.panels:
            panel.fetch(out, self.threads)
        out("commit_copies()", f"ahead = narrow(ahead + {self.schedule.block[2]})", self._advance("filling"))

    def _advance(self, stage: str) -> str:
        return f"{stage} = narrow(where({stage} == {self.schedule.stages - 1}, 0, {stage} + 1))"

    def _load_fragments(self, out: Module, slot: str, turn: str) -> None:
        for panel, span in zip(self.panels, self.schedule.warp, strict=True):
            panel.load_fragments(out, span, slot, turn)


def dtype_of(spec: KernelSpec) -> str | None:
    """The dtype of both operands, if the spec is a plain sum of their products that tensor cores can take."""
    if spec.product != "mul" or spec.accumulator.operation != "add" or spec.scatter:
        return None
    sides = (*spec.left, *spec.right)
    found = {
        spec.buffers[side.value] if side.op == "load" and side.args[0].op == "form" else None
        for side in sides
    }
    dtype = found.pop()
    return dtype if dtype in DEPTH and not found else None


def grid(step: Step, schedule: Mma, device: Device, splits: bool, aligned: bool) -> Grid:
    spec, layout, block, warp = step.spec, step.layout, schedule.block, schedule.warp
    dtype = dtype_of(spec) or ""
    require(
        dtype, "tensor cores take only a plain sum of products of two float16, bfloat16 or float64 arrays"
    )
    require(device.capability >= (8, 0), "its asynchronous copies need compute capability 8.0")
    require(is_flat(layout), "M, N and K must be one axis each")
    require_powers_of_two(block=block, warp=warp)
    require(
        16 <= warp[0] <= block[0] and 16 <= warp[1] <= block[1],
        "a warp tile is from 16 × 16 to the block tile",
    )
    require(block[2] >= 2 * DEPTH[dtype], f"the block tile must be at least {2 * DEPTH[dtype]} deep")
    require(schedule.stages >= 2, "it needs at least 2 stages")
    require(
        schedule.threads <= min(block[:2]) * block[2],
        f"its {schedule.threads} threads must share its loads evenly",
    )
    require_registers(warp[0] * warp[1] // WARP * itemsize(spec.accumulator.dtypes[0]) // 4)

    panels: list[Panel] = []
    alignments: list[Alignment] = []
    for at, (load, across) in enumerate([(spec.left[0], layout.rows), (spec.right[0], layout.columns)]):
        traffic = Traffic(step, reads([load]))
        along_depth = traffic.best(layout.depth) < traffic.best(across)
        width = min(VECTOR // itemsize(dtype), block[at] * block[2] // schedule.threads)
        needs = vector_alignments(step, reads([load]), layout.depth if along_depth else across, width)
        needs = needs if aligned and needs else []
        panels.append(
            Panel("b" if at else "a", load, dtype, block[at], block[2], along_depth, width if needs else 1)
        )
        alignments += needs
    width, needs = store_width(step, 2) if aligned else (1, [])
    table = Table.holding(step, len(spec.forms))
    words, blocks = block_words(step, block, schedule.splits, table)
    kernel = MmaKernel(spec, replace(schedule, splits=1), (panels[0], panels[1]), table, splits, width)
    shared = schedule.stages * sum(panel.stage_bytes for panel in panels)
    return Grid(kernel, (blocks, schedule.splits), shared, words, (*alignments, *needs))

"""The tiled kernel: double-buffered block tiles in shared memory, and thread tiles in registers."""

from dataclasses import dataclass, replace

from semigemm.cuda.device import Device
from semigemm.cuda.kernels import folds
from semigemm.cuda.kernels.axes import Table, is_flat, log2
from semigemm.cuda.kernels.blocks import Epilogue, block_words, locate, store_width
from semigemm.cuda.kernels.folds import Fold
from semigemm.cuda.kernels.limits import require, require_loads_for, require_powers_of_two, require_registers
from semigemm.cuda.kernels.module import Alignment, Grid, Module, cells, declare, registers_of
from semigemm.cuda.kernels.staging import Side
from semigemm.cuda.schedules import WARP, Tiled
from semigemm.planning.step import KernelSpec, Step
from semigemm.scalar.dtypes import itemsize


@dataclass(frozen=True)
class TiledKernel:
    spec: KernelSpec
    schedule: Tiled
    sides: tuple[Side, Side]
    fold: Fold
    table: Table
    nested: bool  # whether the rows, the columns and K may have several axes
    splits: bool  # whether the spec is `with_partials`
    store_width: int = 1

    def run(self, side: int) -> int:
        """A thread's rows, or columns, come in runs of this many, so that one load fetches a run."""
        return min(self.schedule.thread[side], self.sides[side].widest)

    def write(self, out: Module) -> None:
        locate(out, self.schedule.block, self.table)
        out.define("a thread's tile", THREAD_M=self.schedule.thread[0], THREAD_N=self.schedule.thread[1])
        out.define("its rows and columns come in runs, one to a load", RUN_M=self.run(0), RUN_N=self.run(1))
        gaps = {f"GAP_{axis}": f"BLOCK_{axis} * RUN_{axis} // THREAD_{axis}" for axis in "MN"}
        out.define("from one run to the next", **gaps)
        self._begin(out)
        out("", "# 3. Fold whole tiles, each while the next is on its way.")
        self.fold.explain(out)
        if self.fold.kind == "settling":
            self._settling_loop(out)
        else:
            with out.block("while k < whole:"):
                self._fold_tile(out)
        self._fold_rest(out)
        out("", "# 5. Store.")
        row, column = f"m0 + {self._position(0, '{i}')}", f"n0 + {self._position(1, '{j}')}"
        search = self.fold.search if self.fold.searched else None
        table = self.table if self.nested else None
        Epilogue(self.schedule.thread[1], row, column, self.store_width, table, self.splits, search).write(
            out
        )

    def _begin(self, out: Module) -> None:
        rows, columns = (self.schedule.block[side] // self.schedule.thread[side] for side in range(2))
        wide = min(columns, max(8, WARP // rows))  # a warp covers a patch this many threads wide
        tall = min(rows, WARP // wide)
        out("", "# 2. Place the thread in the tile, and load the first tile of each side.")
        down = f"(thread >> {log2(wide)} & {tall - 1}) + (thread >> {log2(tall * columns)}) * {tall}"
        across = f"(thread & {wide - 1}) + (thread >> {log2(wide * tall)} & {columns // wide - 1}) * {wide}"
        out(f"# A warp covers a patch of {tall} × {wide} threads, so that they share reads of shared memory.")
        out(f"a_own = ({down}) * RUN_M", f"b_own = ({across}) * RUN_N")
        offset = 0
        for side in self._present():
            side.prepare(out, offset)
            side.fetch(out, "0")
            offset += sum(side.tile_bytes())
        for side in self._present():
            side.stash(out, "0")
            if self.schedule.lookahead:
                side.fetch(out, "BLOCK_K")
        declare(out, self.spec.accumulator.state)
        paired, state = self.fold.kind == "paired", cells(self.spec.accumulator.state, "i, j")
        if paired:
            out.define("registers for a row of the thread's tile", PAIRS_N="THREAD_N // 2")
        for side, length in zip(self.sides, self._registers(), strict=True):
            for at, dtype in enumerate(["int32"] if paired else side.dtypes):
                out(f'{side.name}{at} = registers({self.fold.terms}, {length}, "{dtype}")')
        if paired:
            out('pairs = registers({}, {}, "int32")'.format(*self._registers()))
        with out.each_cell(*self._registers()):
            if paired:
                out(f"pairs[i, j] = paired({out.values(self.spec.accumulator.init)[0]})")
            else:
                out.assign(list(state.values()), self.spec.accumulator.init)
        out("""
            k, whole, stage = narrow(0), narrow(depth & -BLOCK_K), narrow(0)  # `whole` is rounded down
            cuda.syncthreads()
        """)

    def _settling_loop(self, out: Module) -> None:
        with out.block("for settled in unrolled(2):"):
            with out.block("while k < whole:"):
                self._fold_tile(out)
                with out.block("if settled == 0 and k & (k - 1) == 0:  # look each time that k has doubled"):
                    self.fold.try_nans(out)
                    with out.each_cell(*self._registers()):
                        out(f"ready &= {self.fold.settles()}")
                    out("if cuda.syncthreads_and(narrow(ready)):\n    break")
            if self.fold.negates:
                with out.each_cell(*self._registers()):
                    out("s0[i, j] = -s0[i, j]")

    def _fold_tile(self, out: Module) -> None:
        depth, terms, unroll = self.schedule.block[2], self.fold.terms, self.schedule.unroll
        lookahead, turns = self.schedule.lookahead, depth // terms
        out("following = narrow(k + BLOCK_K)")
        for side in [] if lookahead else self._present():
            side.fetch(out, "following")
        rolled = f"for turn in loop({turns}, {max(1, unroll // terms)}):"
        with out.unrolled("turn", turns) if unroll >= depth else out.block(rolled):
            self._load_fragments(out, f"stage + turn * {terms}", terms)
            with out.each_cell(*self._registers()):
                self.fold.several(out, f"k0 + k + turn * {terms}")
        out("k, stage = following, narrow(following & BLOCK_K)  # the stages start at rows 0 and BLOCK_K")
        for side in self._present():
            side.stash(out, "stage")
        for side in self._present() if lookahead else []:
            side.fetch(out, "narrow(k + BLOCK_K)")
        out("cuda.syncthreads()")

    def _fold_rest(self, out: Module) -> None:
        out("", "# 4. Fold what is left of K. Padding it would be wrong where the zero does not absorb.")
        with out.block("for last in loop(narrow(depth - whole), 1):"):
            self._load_fragments(out, "stage + last", 1)
            with out.each_cell(*self._registers()):
                self.fold.one(out, "k0 + whole + last")
        if self.fold.kind == "paired":
            with out.each_cell(*self._registers()):
                out("s0[i, 2 * j], s0[i, 2 * j + 1] = half_of(pairs[i, j], 0), half_of(pairs[i, j], 1)")

    def _load_fragments(self, out: Module, row: str, terms: int) -> None:
        with out.unrolled("u", terms):
            for at, side in enumerate(self.sides):
                x, run, runs = side.name, self.run(at), self.schedule.thread[at] // self.run(at)
                with out.unrolled("r", runs):
                    source = f"({row} + u, r * GAP_{'MN'[at]})"
                    is_paired = self.fold.kind == "paired" and side.name == "b"
                    target = f"(u, r * {run // 2})" if is_paired else f"(u, r * RUN_{'MN'[at]})"
                    copies = [
                        f"copy({x}{field}, {target}, {x}{field}_read, {source}, {run * itemsize(dtype)})"
                        for field, dtype in enumerate(side.dtypes)
                    ]
                    out(*copies or ["pass"])

    def _position(self, side: int, index: str) -> str:
        """The source of the place in the block's tile of a thread's row or column."""
        x, axis = self.sides[side].name, "MN"[side]
        return f"{x}_own + ({index} >> {log2(self.run(side))}) * GAP_{axis} + ({index} & RUN_{axis} - 1)"

    def _present(self) -> list[Side]:
        return [side for side in self.sides if side.values]

    def _registers(self) -> tuple[str, str]:
        """The constants that give the shape of the matrix of registers in which the states are folded."""
        return "THREAD_M", "PAIRS_N" if self.fold.kind == "paired" else "THREAD_N"


def fold_for(step: Step, shortcuts: bool, device: Device) -> Fold:
    if not shortcuts:
        return Fold(step.spec)
    return Fold(step.spec, folds.kind_for(step, step.signs, device), folds.can_search(step))


def state_words(fold: Fold) -> float:
    """The registers that one output takes."""
    return 0.5 if fold.kind == "paired" else registers_of(fold.spec.accumulator.state)


def grid(step: Step, schedule: Tiled, device: Device, splits: bool, aligned: bool) -> Grid:
    spec, block, tile, threads = step.spec, schedule.block, schedule.thread, schedule.threads
    require(not spec.scatter, "only the generic kernel can scatter")
    require_powers_of_two(block=block, thread=tile)
    require(tile[0] <= block[0] and tile[1] <= block[1], "the thread tile must fit in the block tile")
    require_loads_for(threads, block)
    require(block[2] <= threads, f"its {threads} threads must be no fewer than the block tile is deep")
    fold = fold_for(step, schedule.shortcuts and tile[1] > 1 and block[2] >= folds.CHUNK, device)
    require_registers(int(tile[0] * tile[1] * state_words(fold)))

    table, nested = Table.holding(step, len(spec.forms)), step.shared or not is_flat(step.layout)
    words, blocks = block_words(step, block, schedule.splits, table)
    words |= folds.NAN_TRIAL
    left = Side("a", spec.left, block[0], block[2], threads, table if nested else None, fold.kind == "paired")
    sides = [left, Side("b", spec.right, block[1], block[2], threads, left.table)]
    alignments: list[Alignment] = []
    for at, side in enumerate(sides):
        words |= side.words(step)
        if aligned and not nested:
            width, along_depth, needs = side.widened(step)
            sides[at], alignments = replace(side, width=width, along_depth=along_depth), alignments + needs
    kernel = TiledKernel(spec, replace(schedule, splits=1), (sides[0], sides[1]), fold, table, nested, splits)
    if aligned and not nested:
        width, needs = store_width(step, kernel.run(1))
        kernel, alignments = replace(kernel, store_width=width), alignments + needs
    shared = sum(sum(side.tile_bytes()) for side in sides)
    return Grid(kernel, (blocks, schedule.splits), shared, words, tuple(alignments))

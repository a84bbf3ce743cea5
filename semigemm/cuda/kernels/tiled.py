"""The tiled kernel: double-buffered block tiles in shared memory, and thread tiles in registers."""

from dataclasses import dataclass, replace

from semigemm.cuda.device import Device
from semigemm.cuda.kernels import folds, winners
from semigemm.cuda.kernels.axes import Table, is_flat, log2, power_below
from semigemm.cuda.kernels.blocks import Epilogue, block_words, locate, store_width
from semigemm.cuda.kernels.folds import Fold
from semigemm.cuda.kernels.fragments import Fragments
from semigemm.cuda.kernels.limits import require, require_loads_for, require_powers_of_two, require_registers
from semigemm.cuda.kernels.module import Alignment, Grid, Module, cells, declare, registers_of
from semigemm.cuda.kernels.staging import Side
from semigemm.cuda.schedules import WARP, Tiled
from semigemm.planning.step import KernelSpec, Step
from semigemm.scalar.dtypes import itemsize

_LEAST_SHORTCUT_DEPTH = 4  # of a block tile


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

    def fragments(self, side: int) -> Fragments:
        return Fragments(
            self.sides[side], self.schedule.thread[side], side == 1 and self.fold.kind == "paired"
        )

    @property
    def _turn(self) -> int:
        """The terms in a turn of the innermost loop, before unrolling. Arg notes them as one chunk."""
        longest = power_below(min(self.schedule.unroll, self.schedule.block[2]))
        return max(longest, self.fold.terms) if self.fold.searched else self.fold.terms

    @property
    def _streams_products(self) -> bool:
        """Whether the main loop is a stream of float32 multiply-adds whose loads start a tile ahead."""
        is_single = self.spec.accumulator.dtypes == ("float32",)
        return self.spec.is_sum_of_products and is_single and self.schedule.lookahead

    def write(self, out: Module) -> None:
        left, right = self.fragments(0), self.fragments(1)
        locate(out, self.schedule.block, self.table)
        out.define("a thread's tile", THREAD_M=left.length, THREAD_N=right.length)
        out.define("its rows and columns come in runs, one to a load", RUN_M=left.run, RUN_N=right.run)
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
        if self._streams_products:
            self._free_the_sums(out)
        row, column = f"m0 + {left.position('{i}')}", f"n0 + {right.position('{j}')}"
        search = winners.Search(self.sides, self._turn, column) if self.fold.searched else None
        table = self.table if self.nested else None
        Epilogue(right.length, row, column, self.store_width, table, self.splits, search).write(out)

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
        if self.fold.searched:
            out(f'before = registers(THREAD_M, THREAD_N, "{self.spec.accumulator.dtypes[0]}")')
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
        depth, unroll, lookahead = self.schedule.block[2], self.schedule.unroll, self.schedule.lookahead
        unguarded = self._streams_products or (self.fold.searched and not lookahead)  # where that is faster
        out("following = narrow(k + BLOCK_K)")
        for side in [] if lookahead else self._present():
            side.fetch(out, "following", unguarded)
        turns = depth // self._turn
        rolled = f"for turn in loop({turns}, {max(1, unroll // self._turn)}):"
        with out.unrolled("turn", turns) if unroll >= depth else out.block(rolled):
            first = f"turn * {self._turn}"
            if self.fold.searched:
                with (
                    winners.chunk(out, f"k0 + k + {first}"),
                    out.unrolled("part", self._turn // self.fold.terms),
                ):
                    self._fold_terms(out, f"{first} + part * {self.fold.terms}")
            else:
                self._fold_terms(out, first)
        out("k, stage = following, narrow(following & BLOCK_K)  # the stages start at rows 0 and BLOCK_K")
        for side in self._present():
            side.stash(out, "stage")
        for side in self._present() if lookahead else []:
            side.fetch(out, "narrow(k + BLOCK_K)", unguarded)
        out("cuda.syncthreads()")

    def _fold_terms(self, out: Module, first: str) -> None:
        self._load_fragments(out, f"stage + {first}", self.fold.terms)
        self.fold.several(out, f"k0 + k + {first}", self._registers())

    def _fold_rest(self, out: Module) -> None:
        out("", "# 4. Fold what is left of K. Padding it would be wrong where the zero does not absorb.")
        with out.block("for last in loop(narrow(depth - whole), 1):"):
            self._load_fragments(out, "stage + last", 1)
            with out.each_cell(*self._registers()):
                self.fold.one(out, "k0 + whole + last")
        if self.fold.kind == "paired":
            with out.each_cell(*self._registers()):
                out("s0[i, 2 * j], s0[i, 2 * j + 1] = half_of(pairs[i, j], 0), half_of(pairs[i, j], 1)")

    def _free_the_sums(self, out: Module) -> None:
        out.takes("ZERO")
        out("""
            # A wide store needs consecutive registers, which would put each sum in its right value's bank.
            # This copy, through a 0 that the assembler cannot see, lets it keep them in different banks.
        """)
        with out.each_cell():
            out('s0[i, j] = reinterpret(int64(bits_of(s0[i, j]) ^ narrow(ZERO)), "float32")')

    def _load_fragments(self, out: Module, row: str, terms: int) -> None:
        for side in range(2):
            self.fragments(side).load(out, row, terms)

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
    fold = fold_for(step, schedule.shortcuts and tile[1] > 1 and block[2] >= _LEAST_SHORTCUT_DEPTH, device)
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
    if fold.is_three_way and all(itemsize(dtype) == 4 for side in sides for dtype in side.dtypes):
        sides = [replace(side, woven=True) for side in sides]
    kernel = TiledKernel(spec, replace(schedule, splits=1), (sides[0], sides[1]), fold, table, nested, splits)
    if aligned and not nested:
        width, needs = store_width(step, kernel.fragments(1).run)
        kernel, alignments = replace(kernel, store_width=width), alignments + needs
    shared = sum(sum(side.tile_bytes()) for side in sides)
    return Grid(kernel, (blocks, schedule.splits), shared, words, tuple(alignments))

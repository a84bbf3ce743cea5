"""The tiled kernel: double-buffered block tiles in shared memory, and thread tiles in registers."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from semigemm.cuda.device import Device
from semigemm.cuda.kernels import folds
from semigemm.cuda.kernels.axes import Table, is_flat, log2
from semigemm.cuda.kernels.blocks import Epilogue, block_words, locate, store_width
from semigemm.cuda.kernels.folds import Fold
from semigemm.cuda.kernels.limits import require, require_powers_of_two, require_registers
from semigemm.cuda.kernels.module import Alignment, Grid, Module, cells, declare
from semigemm.cuda.kernels.staging import Side
from semigemm.cuda.schedules import WARP, Tiled
from semigemm.planning.step import KernelSpec, Step
from semigemm.scalar.dtypes import itemsize


@dataclass(frozen=True)
class TiledKernel:
    spec: KernelSpec
    block: tuple[int, int, int]
    tile: tuple[int, int]
    threads: int
    resident: int
    sides: tuple[Side, Side]
    fold: Fold
    table: Table
    nested: bool  # whether the rows, the columns and K may have several axes
    splits: bool  # whether the spec is `with_partials`
    prefetch: bool
    store_width: int = 1

    def run(self, side: int) -> int:
        """A thread's rows, or columns, come in runs of this many, so that one load fetches a run."""
        return min(self.tile[side], self.sides[side].widest)

    def write(self, out: Module) -> None:
        locate(out, self.block, self.table)
        self._begin(out)
        out("", "# 3. Fold whole tiles, each while the next is on its way.")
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
        Epilogue(self.tile, row, column, self.store_width, table, self.splits, search).write(out)

    def _begin(self, out: Module) -> None:
        rows, columns = (self.block[side] // self.tile[side] for side in range(2))
        wide = min(columns, max(8, WARP // rows))  # a warp covers a patch this many threads wide
        tall = min(rows, WARP // wide)
        out("", "# 2. Place the thread in the tile, and load the first tile of each side.")
        down = f"(thread >> {log2(wide)} & {tall - 1}) + (thread >> {log2(tall * columns)}) * {tall}"
        across = f"(thread & {wide - 1}) + (thread >> {log2(wide * tall)} & {columns // wide - 1}) * {wide}"
        out(f"a_own = ({down}) * {self.run(0)}", f"b_own = ({across}) * {self.run(1)}")
        offset = 0
        for side in self._present():
            side.prepare(out, offset)
            side.fetch(out, "0")
            offset += sum(side.tile_bytes())
        for side in self._present():
            side.stash(out, "0")
        declare(out, self.spec.accumulator.state, *self.tile)
        paired, slots = self.fold.kind == "paired", self.fold.terms * (1 + self.prefetch)
        for side, length in zip(self.sides, self._registers(), strict=True):
            for at, dtype in enumerate(["int32"] if paired else side.dtypes):
                out(f'{side.name}{at} = registers({slots}, {length}, "{dtype}")')
        if paired:
            out('pairs = registers({}, {}, "int32")'.format(*self._registers()))
        with self._each_register(out):
            if paired:
                out(f"pairs[i, j] = paired({out.values(self.spec.accumulator.init)[0]})")
            else:
                out.assign(
                    list(cells(self.spec.accumulator.state, "i, j").values()), self.spec.accumulator.init
                )
        out(f"k, whole, stage = narrow(0), narrow(depth & -{self.block[2]}), narrow(0)", "cuda.syncthreads()")
        if self.prefetch:
            self._load_fragments(out, "0", "stage", self.fold.terms)

    def _settling_loop(self, out: Module) -> None:
        with out.block("for settled in unrolled(2):"):
            with out.block("while k < whole:"):
                self._fold_tile(out)
                with out.block("if settled == 0 and k & (k - 1) == 0:"):
                    out("ready = True")
                    with self._each_register(out):
                        out(f"ready &= {self.fold.settles()}")
                    out("if cuda.syncthreads_and(narrow(ready)):\n    break")
            if self.fold.negates:
                with self._each_register(out):
                    out("s0[i, j] = -s0[i, j]")

    def _fold_tile(self, out: Module) -> None:
        depth, terms = self.block[2], self.fold.terms
        out(f"following = narrow(k + {depth})")
        for side in self._present():
            side.fetch(out, "following")
        with out.block(f"for turn in unrolled({depth // terms}):"):
            row = "0"
            if self.prefetch:
                with out.block(f"if turn == {depth // terms - 1}:"):
                    self._swap(out)
                row = f"(turn & 1) * {terms}"
                self._load_fragments(
                    out, f"{terms} - {row}", f"stage + ((turn + 1) * {terms} & {depth - 1})", terms
                )
            else:
                self._load_fragments(out, "0", f"stage + turn * {terms}", terms)
            with self._each_register(out):
                self.fold.several(out, row, f"k0 + k + turn * {terms}")
        if not self.prefetch:
            self._swap(out)
        out("k = following")

    def _swap(self, out: Module) -> None:
        out(f"stage = narrow(stage ^ {self.block[2]})")
        for side in self._present():
            side.stash(out, "stage")
        out("cuda.syncthreads()")

    def _fold_rest(self, out: Module) -> None:
        out("", "# 4. Fold what is left of K. Padding it would be wrong where the zero does not absorb.")
        with out.block("for last in loop(narrow(depth - whole), 1):"):
            self._load_fragments(out, "0", "stage + last", 1)
            with self._each_register(out):
                self.fold.one(out, "0", "k0 + whole + last")
        if self.fold.kind == "paired":
            with self._each_register(out):
                out("s0[i, 2 * j], s0[i, 2 * j + 1] = half_of(pairs[i, j], 0), half_of(pairs[i, j], 1)")

    def _load_fragments(self, out: Module, slot: str, row: str, terms: int) -> None:
        with out.block(f"for u in unrolled({terms}):"):
            for at, side in enumerate(self.sides):
                x, run, runs = side.name, self.run(at), self.tile[at] // self.run(at)
                with out.block(f"for r in unrolled({runs}):"):
                    source = f"({row} + u, {x}_own + r * {self.block[at] // runs})"
                    target = f"({slot} + u, r * {self._registers()[at] // runs})"
                    copies = [
                        f"copy({x}{field}, {target}, {x}{field}_tile, {source}, {run * itemsize(dtype)})"
                        for field, dtype in enumerate(side.dtypes)
                    ]
                    out(*copies or ["pass"])

    def _position(self, side: int, index: str) -> str:
        run, runs = self.run(side), self.tile[side] // self.run(side)
        return f"{'ab'[side]}_own + ({index} >> {log2(run)}) * {self.block[side] // runs} + ({index} & {run - 1})"

    def _present(self) -> list[Side]:
        return [side for side in self.sides if side.values]

    def _registers(self) -> tuple[int, int]:
        return self.tile[0], self.tile[1] // (2 if self.fold.kind == "paired" else 1)

    @contextmanager
    def _each_register(self, out: Module) -> Iterator[None]:
        rows, columns = self._registers()
        with out.block(f"for i in unrolled({rows}):"), out.block(f"for j in unrolled({columns}):"):
            yield


def fold_for(step: Step, shortcuts: bool, device: Device) -> Fold:
    if not shortcuts:
        return Fold(step.spec)
    searched = (
        folds.can_search(step.spec) and is_flat(step.layout) and not step.shared and step.layout.sizes[3] > 0
    )
    return Fold(step.spec, folds.kind_for(step.spec, step.signs, device), searched)


def state_words(fold: Fold) -> float:
    """The registers that one output takes."""
    return (
        0.5 if fold.kind == "paired" else sum(max(1, itemsize(d) // 4) for d in fold.spec.accumulator.dtypes)
    )


def grid(step: Step, schedule: Tiled, device: Device, splits: bool, aligned: bool) -> Grid:
    spec, block, tile, threads = step.spec, schedule.block, schedule.thread, schedule.threads
    require(not spec.scatter, "only the generic kernel can scatter")
    require_powers_of_two(block=block, thread=tile)
    require(tile[0] <= block[0] and tile[1] <= block[1], "the thread tile must fit in the block tile")
    require(
        block[2] <= threads <= min(block[:2]) * block[2], f"its {threads} threads must share its loads evenly"
    )
    fold = fold_for(step, schedule.shortcuts and tile[1] > 1 and block[2] >= 2 * folds.CHUNK, device)
    require_registers(int(tile[0] * tile[1] * state_words(fold)))

    table, nested = Table.holding(step, len(spec.forms)), step.shared or not is_flat(step.layout)
    words, blocks = block_words(step, block, schedule.splits, table)
    left = Side("a", spec.left, block[0], block[2], threads, table if nested else None, fold.kind == "paired")
    sides = [left, Side("b", spec.right, block[1], block[2], threads, left.table)]
    alignments: list[Alignment] = []
    for at, side in enumerate(sides):
        words |= side.words(step)
        if aligned and not nested:
            width, along_depth, needs = side.widened(step)
            sides[at], alignments = replace(side, width=width, along_depth=along_depth), alignments + needs
    kernel = TiledKernel(
        spec,
        block,
        tile,
        threads,
        schedule.resident,
        (sides[0], sides[1]),
        fold,
        table,
        nested,
        splits,
        schedule.prefetch,
    )
    if aligned and not nested:
        width, needs = store_width(step, kernel.run(1))
        kernel, alignments = replace(kernel, store_width=width), alignments + needs
    shared = sum(sum(side.tile_bytes()) for side in sides)
    return Grid(kernel, (blocks, schedule.splits), shared, words, tuple(alignments))

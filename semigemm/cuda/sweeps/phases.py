"""Writes one phase of a sweep, as the thread that is number `member` of a team of `TEAM` runs it."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

from semigemm.cuda.schedules import WARP
from semigemm.cuda.sweeps import products
from semigemm.cuda.sweeps.folds import FoldWriter, length_of, rolled_turns
from semigemm.cuda.sweeps.module import Known, SweepModule
from semigemm.cuda.sweeps.products import ProductWriter
from semigemm.cuda.sweeps.spreads import Early, Spread, results_in
from semigemm.cuda.sweeps.widths import index_source, machine_dtype, zero_like
from semigemm.planning.sweeps.sweep import Loop, Phase
from semigemm.scalar.build import TRUE
from semigemm.scalar.expr import Expr, loads_in, walk


def fold_label(phase: int, fold: int) -> str:
    return f"{phase}_{fold}"


class PhaseWriter:
    """Phase number `number`. If the team `is_alone`, it is a single thread."""

    def __init__(self, out: SweepModule, number: int, phase: Phase, spread: Spread, is_alone: bool) -> None:
        self._out, self._phase, self._spread, self._is_alone = out, phase, spread, is_alone
        self._folds = [
            FoldWriter(out, fold, folding, spread.lanes, fold_label(number, at))
            for at, (fold, folding) in enumerate(zip(phase.folds, spread.foldings, strict=True))
        ]
        self._early = {
            early: f"{'fetched' if early.is_fetched else 'held'}{number}_{at}"
            for at, early in enumerate(spread.early)
        }
        names = [*(loop.index.value for loop in phase.cells), "has_cell"]
        if spread.lanes > 1:
            names.append("lane")
        self._seat = {name: f"{name}_in_{number}" for name in names}  # where a single cell's indices are kept
        self._held = [early for early in spread.early if not early.is_fetched]
        self._fetched = [early for early in spread.early if early.is_fetched]

    def pack(self) -> None:
        """What the phase loads once for the whole batch."""
        for writer in self._folds:
            if writer.folding.packed:
                ProductWriter(writer, *self._phase.cells).pack()

    def prepare(self) -> None:
        """What it loads before an entry's first step."""
        if not self._spread.is_single:
            return
        self._find_single_cell()
        for early, name in self._early.items():
            for array in [name, f"next_{name}"] if early.is_fetched else [name]:
                if early.fold is not None:
                    turns = self._folds[early.fold].turns
                    self._out(f'{array} = registers(1, {turns}, "{machine_dtype(early.expr)}")')
        for early in self._held:
            with self._each_copy(early) as name, self._out.speculating():
                self._out.assign([name], [early.expr])
        self._fetch("0")

    def write(self) -> None:
        if self._spread.is_tiled:
            self._write_tiles()
        elif self._spread.is_single:
            self._write_single_cell()
        else:
            self._write_several_cells()

    def _write_single_cell(self) -> None:
        out, phase = self._out, self._phase
        out(f"{', '.join(self._seat)} = {', '.join(self._seat.values())}")
        for early in self._fetched:
            with self._each_copy(early) as name:
                out(f"{name} = next_{name}")
        if self._fetched:
            out("# The next step's loads start now, and arrive while this one is worked out.")
            steps = out.spec.steps
            self._fetch(f"minimum({index_source(steps, 'step + 1')}, {out.value(steps.count)} - 1)")
        known = self._known(self._early)
        out("active = has_cell != 0")
        self._narrow_down([loop for loop in phase.cells if loop.count is not loop.most], known)
        if self._spread.lanes > 1:
            self._write_shared_cell(known)
        else:
            with out.block("if active:"):
                self._write_own_cell(known)

    def _write_several_cells(self) -> None:
        out, cells = self._out, self._phase.cells
        with out.block("if present:"), ExitStack() as loops:
            if self._is_alone:
                for loop in cells:
                    loops.enter_context(rolled_turns(out, loop, {}))
                loops.enter_context(out.only_if(self._phase.guard))
            else:
                # An inner count that varies gives way to its bound, and the cells beyond it are skipped.
                varying = [loop for loop in cells[1:] if _varies(loop, cells)]
                lengths = [f"length{at}" for at in range(len(cells))]
                for name, loop in zip(lengths, cells, strict=True):
                    out(f"{name} = {out.value(loop.most) if loop in varying else length_of(out, loop, {})}")
                out(f"cell, cells = int64(member), {' * '.join(lengths)}")
                loops.enter_context(out.block("while cell < cells:"))
                out.count_through("cell", cells, lengths, self._spread.is_short)
                out("cell += TEAM", "active = True")
                self._narrow_down(varying, {})
                loops.enter_context(out.block("if active:"))
            self._write_own_cell({})

    def _write_tiles(self) -> None:
        out, [cells] = self._out, self._phase.cells
        with products.each_tile(out, cells):
            products.take_own_cell(out, cells)
            out(f"active = present & ({cells.index.value} < {out.value(cells.count)})")
            self._narrow_down([], {})
            self._write_shared_cell({})

    def _find_single_cell(self) -> None:
        """A thread that has no cell gets the indices of the last, at which it may load ahead."""
        out, cells = self._out, self._phase.cells
        lengths = out.values(loop.most for loop in cells)
        out(f"cell, lane = divide(member, {self._spread.lanes})", f"cells = {' * '.join(lengths) or 1}")
        out("has_cell, cell = int32(present & (cell < cells)), minimum(cell, cells - 1)")
        out.count_through("cell", cells, lengths, short=True)
        for name, own in self._seat.items():
            out(f"{own} = {name}" if name == "lane" else f"{own} = pinned({name})")

    def _narrow_down(self, loops: Iterable[Loop], known: Known) -> None:
        """Keeps the thread `active` only within these loops' counts, and where the phase's guard holds."""
        out = self._out
        for loop in loops:
            with out.block("if active:"):
                out(f"active = {loop.index.value} < {out.value(loop.count, known)}")
        if self._phase.guard is not TRUE:
            with out.block("if active:"):
                out.assign(["active"], [self._phase.guard], known)

    def _write_own_cell(self, known: Known) -> None:
        for at, writer in enumerate(self._folds):
            writer.write_alone(known, self._known(self._early, at))
        self._store(known)

    def _write_shared_cell(self, known: Known) -> None:
        """All the threads of a warp must reach each shuffle, whether or not they are active."""
        out, spread = self._out, self._spread
        for at, writer in enumerate(self._folds):
            fold = writer.fold
            out.assign(writer.results, map(zero_like, fold.results))
            if not (writer.folding.packed if spread.is_tiled else fold.loops):
                with out.block("if active:"):
                    writer.write_alone(known, known)
                continue
            self._agree(at)
            out("taken = False")
            with out.block("if active:"):
                out.assign([*writer.results, "taken"], [*fold.otherwise, fold.guard], known)
            writer.start()
            with out.block("if any_lane(taken):"):
                if spread.is_tiled:
                    ProductWriter(writer, *self._phase.cells).write()
                    products.take_own_cell(out, *self._phase.cells)
                else:
                    with out.block("if taken:"):
                        writer.take_terms(self._known(self._early, at))
                    writer.merge_lanes()
                with out.block("if taken:"):
                    writer.finish(known)
        out("sync_warp()  # the other lanes have read what these stores may overwrite")
        with out.block("if active:" if spread.is_tiled else "if active & (lane == 0):"):
            self._store(known)

    def _agree(self, at: int) -> None:
        """Gives a cell's lanes the first one's results, where they may differ and this fold reads them.

        Lanes merge in opposite orders, which only a sum is sure not to show.
        """
        *earlier, fold = self._phase.folds[: at + 1]
        if self._spread.lanes > 1 and any(
            each.accumulator and not each.accumulator.is_sum for each in earlier
        ):
            for result in results_in(
                [fold.guard, *(loop.count for loop in fold.loops), fold.valid, *fold.term]
            ):
                self._out(f"{result.value} = from_lane({result.value}, thread & {WARP - self._spread.lanes})")

    def _store(self, known: Known) -> None:
        if not self._phase.stores:
            self._out("pass")
        for store in self._phase.stores:
            self._out.store(store, known)

    def _fetch(self, step: str) -> None:
        out, steps = self._out, self._out.spec.steps
        if self._fetched:
            out(f"next_step = {index_source(steps, step)}")
        for early in self._fetched:
            with self._each_copy(early) as name, out.speculating():
                known = self._known(self._held, early.fold) | {steps.index: "next_step"}
                out.assign([f"next_{name}"], [early.expr], known)

    @contextmanager
    def _each_copy(self, early: Early) -> Iterator[str]:
        """Gives the source of an early value, inside the loop over its turns if it has any."""
        if early.fold is None:
            yield self._early[early]
        else:
            with self._folds[early.fold].unrolled_turns():
                yield f"{self._early[early]}[turn]"

    def _known(self, values: Iterable[Early], fold: int | None = None) -> dict[Expr, str]:
        """Those of the values that are at hand in the phase, or inside the loop of one of its folds."""
        return {
            early.expr: self._early[early] + ("" if early.fold is None else "[turn]")
            for early in values
            if early.fold in (None, fold)
        }


def _varies(loop: Loop, cells: Iterable[Loop]) -> bool:
    """Whether its count can be worked out only inside the loops around it."""
    return bool(loads_in([loop.count])) or any(outer.index in walk([loop.count]) for outer in cells)

"""Writes one phase of a sweep, as the thread that is number `member` of a team of `TEAM` runs it."""

from collections.abc import Iterable
from contextlib import ExitStack, nullcontext

from semigemm.cuda.schedules import WARP
from semigemm.cuda.sweeps import products
from semigemm.cuda.sweeps.ahead import EarlyWriter
from semigemm.cuda.sweeps.folds import FoldWriter, length_of, rolled_turns
from semigemm.cuda.sweeps.module import Known, SweepModule
from semigemm.cuda.sweeps.products import ProductWriter
from semigemm.cuda.sweeps.spreads import Spread, results_in
from semigemm.cuda.sweeps.widths import zero_like
from semigemm.planning.sweeps.sweep import Loop, Phase
from semigemm.scalar.build import TRUE
from semigemm.scalar.expr import loads_in, walk

_LARGEST_PREFETCHING_TEAM = 128  # a larger one's steps last as long as a load, and it has no cycles to spare


def fold_label(phase: int, fold: int) -> str:
    return f"{phase}_{fold}"


class PhaseWriter:
    """Phase number `number`. `size` is the team's, or None if it has several blocks."""

    def __init__(self, out: SweepModule, number: int, phase: Phase, spread: Spread, size: int | None) -> None:
        self._out, self._phase, self._spread, self._size = out, phase, spread, size
        self._folds = [
            FoldWriter(out, fold, folding, spread.lanes, fold_label(number, at))
            for at, (fold, folding) in enumerate(zip(phase.folds, spread.foldings, strict=True))
        ]
        self._early = EarlyWriter(out, number, spread.early, self._folds)
        names = [*(loop.index.value for loop in phase.cells), "has_cell"]
        if spread.lanes > 1:
            names.append("lane")
        self._seat = {name: f"{name}_in_{number}" for name in names}  # where a single cell's indices are kept

    def pack(self) -> None:
        """What the phase loads once for the whole batch."""
        for writer in self._folds:
            if writer.folding.packed:
                ProductWriter(writer, *self._phase.cells).pack()

    def prepare(self) -> None:
        """What it loads before an entry's first step."""
        if self._spread.is_single:
            self._find_single_cell()
            self._early.prepare()

    def look_ahead(self) -> None:
        """What it starts to load at the beginning of each step."""
        if self._early.fetched:
            self._out("# Later steps' loads start now, and arrive while this one is worked out.")
            self._take_seat()
            self._early.advance()
            if self._size and self._size <= _LARGEST_PREFETCHING_TEAM:
                self._early.prefetch()

    def write(self) -> None:
        if self._spread.is_tiled:
            self._write_tiles()
        elif self._spread.is_single:
            self._write_single_cell()
        else:
            self._write_several_cells()

    def _take_seat(self) -> None:
        self._out(f"{', '.join(self._seat)} = {', '.join(self._seat.values())}")

    def _write_single_cell(self) -> None:
        out, phase = self._out, self._phase
        self._take_seat()
        known = self._early.known()
        out("active = has_cell")
        self._narrow_down([loop for loop in phase.cells if loop.count is not loop.most], known)
        if self._spread.lanes == 1:
            with out.block("if active:"):
                self._write_own_cell(known)
        elif phase.guard is TRUE:
            self._write_shared_cell(known)
        else:
            is_alike = self._spread.in_registers and self._size == WARP  # in all the lanes of the warp
            with out.block("if active:" if is_alike else "if any_lane(active):"):
                self._write_shared_cell(known)

    def _write_several_cells(self) -> None:
        out, cells = self._out, self._phase.cells
        with out.block("if present:"), ExitStack() as loops:
            if self._size == 1:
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
        has_cell = "present" if self._spread.in_registers else "present & (cell < cells)"
        out(f"has_cell, cell = {has_cell}, minimum(cell, cells - 1)")
        out.count_through("cell", cells, lengths, short=True)
        for name, own in self._seat.items():
            out(f"{own} = {name}" if name in ("lane", "has_cell") else f"{own} = pinned({name})")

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
            writer.write_alone(known, self._early.known(at))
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
            # Merging nothing costs less than a vote, unless the fold is seldom needed.
            votes = spread.is_tiled or writer.folding.is_rare
            with out.block("if any_lane(taken):") if votes else nullcontext():
                if spread.is_tiled:
                    ProductWriter(writer, *self._phase.cells).write()
                    products.take_own_cell(out, *self._phase.cells)
                else:
                    with out.block("if taken:"):
                        writer.take_terms(self._early.known(at))
                    writer.merge_lanes()
                    if spread.in_registers and not writer.accumulator.is_sum:
                        self._take_first_lanes(writer.state.values())
                with out.block("if taken:"):
                    writer.finish(known)
        if not spread.in_registers:
            out("sync_warp()  # the other lanes have read what these stores may overwrite")
        each_stores = spread.is_tiled or spread.in_registers
        with out.block("if active:" if each_stores else "if active & (lane == 0):"):
            self._store(known)

    def _agree(self, at: int) -> None:
        """Gives a cell's lanes the first one's results, where they may differ and this fold reads them.

        Lanes merge in opposite orders, which only a sum is sure not to show.
        """
        *earlier, fold = self._phase.folds[: at + 1]
        may_differ = any(each.accumulator and not each.accumulator.is_sum for each in earlier)
        if self._spread.lanes > 1 and may_differ and not self._spread.in_registers:
            read = [fold.guard, *(loop.count for loop in fold.loops), fold.valid, *fold.term]
            self._take_first_lanes(result.value for result in results_in(read))

    def _take_first_lanes(self, names: Iterable[str]) -> None:
        self._out(*(f"{name} = from_lane({name}, thread & {WARP - self._spread.lanes})" for name in names))

    def _store(self, known: Known) -> None:
        if not self._phase.stores:
            self._out("pass")
        for store in self._phase.stores:
            is_common = self._spread.in_registers and store.target.value < len(self._out.spec.buffers)
            with self._out.block("if member == 0:") if is_common else nullcontext():
                self._out.store(store, known)


def _varies(loop: Loop, cells: Iterable[Loop]) -> bool:
    """Whether its count can be worked out only inside the loops around it."""
    return bool(loads_in([loop.count])) or any(outer.index in walk([loop.count]) for outer in cells)

"""Lays each phase of a sweep over the threads of a team."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from semigemm.cuda.kernels.module import registers_of
from semigemm.cuda.schedules import WARP
from semigemm.cuda.sweeps.early import Needs
from semigemm.cuda.sweeps.module import Fixed
from semigemm.cuda.sweeps.positions import LONGEST_SHORT_LOOP, SHORT, Shortened
from semigemm.cuda.sweeps.widths import register_words
from semigemm.planning.sweeps.sweep import Fold, Loop, Phase, Sweep
from semigemm.scalar.affine import ceil_div
from semigemm.scalar.expr import Expr, is_load, loads_in, walk
from semigemm.scalar.operations import is_costly

_MOST_UNROLLED = 64  # turns
_MOST_UNROLLED_NODES = 2400  # in all the turns together, which bounds the time of a compile
TERMS_A_LANE = 4  # at least, since a merge costs more than a term
_SLOW_TERMS_A_LANE = 2
_FEW_TERMS = 6  # which cost little to unroll and to load early, even if they are seldom needed
_WIDEST_TILED_STATE = 2  # registers, of which a tile has 32 times as many


class Early(NamedTuple):
    """A value that is loaded before the steps, or else one step ahead. See `early`."""

    expr: Expr
    is_fetched: bool
    fold: int | None = None  # the fold that needs one for each turn of its loop, if any


class Folding(NamedTuple):
    """How the loops of one fold run."""

    is_rare: bool = False  # whether it is a fallback, and so not worth registers or unrolling
    divided: int = 0  # the loop whose turns the lanes take in rotation
    length: int = 0  # of the innermost loop, if that is unrolled fully
    turns: int = 0  # and how many of its turns a lane then takes
    packed: tuple[Expr, ...] = ()  # if it is a tiled product, its matrices: see `products`


@dataclass(frozen=True)
class Spread:
    """All that the sizes decide of a phase's source."""

    lanes: int  # threads that share a cell
    is_single: bool  # whether no thread has a second cell
    is_short: bool  # whether the cells can be counted in 32 bits
    foldings: tuple[Folding, ...]
    early: tuple[Early, ...] = ()
    in_registers: bool = False  # whether every thread of the team works out the cell, in its own locals

    @property
    def is_tiled(self) -> bool:
        return any(folding.packed for folding in self.foldings)


class Spreader:
    """Spreads phases over `size` threads for each entry, of which `entries` run at once."""

    def __init__(
        self,
        sweep: Sweep,
        short: Shortened,
        size: int,
        lanes: int | None,
        entries: int = 1,
        in_registers: bool = False,
    ) -> None:
        self._in_registers = in_registers
        self._sweep, self._short, self._size, self._lanes, self._entries = sweep, short, size, lanes, entries

    def spreads(self, spare: int) -> tuple[Spread, ...]:
        """Early values take at most `spare` registers, those that need the fewest first."""
        phases = self._short.spec.phases
        spreads = list(map(self._spread, phases))
        wanted = [
            (_registers(early, spread), at, early)
            for at, (phase, spread) in enumerate(zip(phases, spreads, strict=True))
            for early in self._early(phase, spread)
        ]
        for registers, at, early in sorted(wanted, key=lambda each: each[0]):
            if (spare := spare - registers) >= 0:
                spreads[at] = replace(spreads[at], early=(*spreads[at].early, early))
        return tuple(spreads)

    def fixed(self, spreads: tuple[Spread, ...]) -> Fixed:
        """The parameters to make constants: the lengths of unrolled loops, and others that add no kernels.

        Those are the masks of rings, and the locals' strides and counts of cells that equal such a length.
        """
        spec, values, unrolled = self._short.spec, self._sweep.parameters, list[Expr]()
        for phase, spread in zip(spec.phases, spreads, strict=True):
            unrolled += (
                f.loops[-1].most for f, how in zip(phase.folds, spread.foldings, strict=True) if how.turns
            )
        loads = loads_in(expr for phase in spec.phases for expr in phase.read)
        offsets = walk((x.args[0] for x in loads if x.value >= len(spec.buffers)), is_load)
        masks = [expr.args[1] for expr in offsets if expr.op == "and"]
        lengths = {values[parameter.value] for parameter in unrolled}
        others = [*offsets, *(loop.most for phase in spec.phases for loop in phase.cells)]
        alike = [expr for expr in others if expr.op == "parameter" and values[expr.value] in lengths]
        chosen = {x.value for x in (*unrolled, *masks, *alike) if x.op == "parameter" and x.dtype == SHORT}
        return tuple((number, int(values[number])) for number in sorted(chosen))

    def _spread(self, phase: Phase) -> Spread:
        cells = self._sweep.most(phase.cells)
        is_short = cells < LONGEST_SHORT_LOOP
        packed = [self._matrices(phase, fold) for fold in phase.folds]
        if any(packed):
            foldings = tuple(
                Folding(_is_rare(self._sweep, phase, f), packed=p)
                for f, p in zip(phase.folds, packed, strict=True)
            )
            return Spread(1, False, is_short, foldings)
        has_terms = any(self._length(loop) for fold in phase.folds for loop in fold.loops)
        wanted = (self._lanes if has_terms else 1) or useful_lanes(self._sweep, phase)
        lanes = 1 << max(1, min(wanted, WARP, self._size // cells)).bit_length() - 1
        foldings = tuple(
            self._folding(fold, lanes, _is_rare(self._sweep, phase, fold)) for fold in phase.folds
        )
        return Spread(lanes, cells <= self._size, is_short, foldings, in_registers=self._in_registers)

    def _folding(self, fold: Fold, lanes: int, is_rare: bool) -> Folding:
        if not fold.loops:
            return Folding()
        lengths, last = list(map(self._length, fold.loops)), fold.loops[-1]
        divided = max(reversed(range(len(lengths))), key=lengths.__getitem__)
        turns = ceil_div(lengths[-1], lanes if divided == len(lengths) - 1 else 1)
        is_small = 0 < turns <= _MOST_UNROLLED and turns * len(walk(fold.update)) <= _MOST_UNROLLED_NODES
        if is_small and last.count is last.most and not is_rare:
            return Folding(False, divided, lengths[-1], turns)
        return Folding(is_rare, divided)

    def _matrices(self, phase: Phase, fold: Fold) -> tuple[Expr, ...]:
        """What the terms load for a cell and a turn, whatever the entry, if the fold is worth a tile."""
        if self._entries == 1 or len(phase.cells) != 1 or len(fold.loops) != 1 or not fold.accumulator:
            return ()
        loops, terms = (*phase.cells, *fold.loops), [fold.valid, *fold.term]
        if (
            _is_rare(self._sweep, phase, fold)
            or results_in(terms)
            or any(loop.count is not loop.most for loop in loops)
        ):
            return ()
        needs = Needs(terms, self._short.changing)
        moving = (load for load in loads_in(terms) if needs.uses(load, fold.loops))
        has_vector = any(not needs.uses(load, phase.cells) for load in moving)
        if not has_vector or registers_of(fold.accumulator.state) > _WIDEST_TILED_STATE:
            return ()
        return tuple(expr for expr in needs.held(loops) if all(needs.uses(expr, [loop]) for loop in loops))

    def _early(self, phase: Phase, spread: Spread) -> Iterator[Early]:
        if not spread.is_single:
            return
        spec, changing = self._short.spec, self._short.changing
        outer, needs = (*spec.batch, *phase.cells), Needs(phase.read, changing)
        yield from (Early(expr, False) for expr in needs.held(outer))
        yield from (Early(expr, True) for expr in needs.fetched(outer, spec.steps))
        for at, (fold, folding) in enumerate(zip(phase.folds, spread.foldings, strict=True)):
            if folding.turns and len(fold.loops) == 1:
                loops, needs = (*outer, *fold.loops), Needs([fold.valid, *fold.term], changing)
                for is_fetched, found in (
                    (False, needs.held(loops)),
                    (True, needs.fetched(loops, spec.steps)),
                ):
                    yield from (Early(expr, is_fetched, at) for expr in found if needs.uses(expr, fold.loops))

    def _length(self, loop: Loop) -> int:
        return self._sweep.most((loop,))


def useful_lanes(sweep: Sweep, phase: Phase) -> int:
    """The most threads that should share a cell. A term with an exponential outweighs a shuffle sooner."""
    lanes = 1
    for fold in (fold for fold in phase.folds if fold.loops):
        is_slow = not _is_rare(sweep, phase, fold) and any(is_costly(x.op) for x in walk(fold.update))
        longest = max(sweep.most((loop,)) for loop in fold.loops)
        lanes = max(lanes, longest // (_SLOW_TERMS_A_LANE if is_slow else TERMS_A_LANE))
    return min(lanes, WARP)


def results_in(roots: list[Expr]) -> list[Expr]:
    """The results of folds that these expressions read."""
    return [expr for expr in walk(roots) if expr.op == "var" and expr.value.startswith("r")]


def _is_rare(sweep: Sweep, phase: Phase, fold: Fold) -> bool:
    """Whether the fold is long, and the result of another reduction decides if it runs."""
    reduced = {result for other in phase.folds if other.loops for result in other.results}
    return sweep.most(fold.loops) > _FEW_TERMS and not reduced.isdisjoint(results_in([fold.guard]))


def _registers(early: Early, spread: Spread) -> int:
    copies = 1 if early.fold is None else spread.foldings[early.fold].turns
    return register_words(early.expr) * copies * (2 if early.is_fetched else 1)

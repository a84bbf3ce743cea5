"""Estimates a sweep's time under a schedule, in a multiprocessor's cycles.

Steps follow one another, so a sweep takes the longer of two times: that for which one entry waits on its own
instructions, loads and barriers, and that which the multiprocessors need to issue the instructions of all.
The figures come from instruction counts and typical latencies, and serve only to rank schedules.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from semigemm.cuda.device import Device
from semigemm.cuda.kernels.limits import RESERVED_SHARED
from semigemm.cuda.schedules import WARP
from semigemm.cuda.sweeps.cooperative import CooperativeKernel
from semigemm.cuda.sweeps.folds import chains_of
from semigemm.cuda.sweeps.module import SweepGrid
from semigemm.cuda.sweeps.positions import SHORT
from semigemm.cuda.sweeps.spreads import Folding, Spread
from semigemm.cuda.sweeps.stencils import Gate, Strip
from semigemm.cuda.sweeps.strips import StripKernel
from semigemm.cuda.sweeps.teams import TeamKernel
from semigemm.cuda.sweeps.widths import register_words
from semigemm.planning.sweeps.sweep import Fold, Phase, Sweep
from semigemm.problem.limits import conjuncts
from semigemm.scalar.affine import ceil_div
from semigemm.scalar.build import TRUE
from semigemm.scalar.expr import Expr, is_load, loads_in, walk
from semigemm.scalar.operations import is_costly

_ISSUED = 4  # instructions of warps that a multiprocessor starts in a cycle
_DEPENDENT, _INDEPENDENT = 3, 2  # cycles between two instructions of one warp
_NEAR, _FAR = 30, 350  # cycles of a load from shared memory, and of one from beyond the multiprocessor
_FAR_LOAD = 12  # instructions that could be issued while a warp's load passes from there
_IN_FLIGHT = 8  # terms whose loads wait together
_CACHED = 2**15  # elements of an operand that stay in a multiprocessor's own cache
_BLOCK_BARRIER, _GRID_BARRIER = 60, 2500
_OVERHEAD = 12  # instructions of a phase or a row, whatever it works out
_REGISTERS = 64  # of a typical thread


class _Cost(NamedTuple):
    """What one warp spends."""

    instructions: float
    waits: float = 0  # cycles
    independent: float = 0  # those of the instructions that do not wait for the one before

    @property
    def cycles(self) -> float:
        return (
            _DEPENDENT * (self.instructions - self.independent) + _INDEPENDENT * self.independent + self.waits
        )


def cycles(sweep: Sweep, grid: SweepGrid, device: Device) -> float:
    kernel, (entries, steps, _, _) = grid.kernel, sweep.sizes
    if isinstance(kernel, StripKernel):
        waiting, issued = _of_strips(sweep, kernel, grid.words["BANDS"], device)
        together = 1
    else:
        assert isinstance(kernel, TeamKernel | CooperativeKernel)
        waiting, issued = (steps * each for each in _Steps(sweep, grid, kernel, device).of_step())
        together = kernel.entries if isinstance(kernel, CooperativeKernel) else 1

    (blocks, _), threads, shared, _ = grid.geometry
    resident = min(
        device.threads_per_multiprocessor // threads,
        device.registers // (_REGISTERS * threads),
        device.shared_per_multiprocessor // (shared + RESERVED_SHARED),
    )
    at_once = grid.words["TEAMS"] * min(blocks, max(1, resident) * device.multiprocessors) // blocks
    turns = ceil_div(entries, max(1, at_once) * together)
    issuing = entries * issued / (_ISSUED * min(blocks, device.multiprocessors))
    return max(turns * waiting, issuing) + min(turns * waiting, issuing) / 4


def _instructions(roots: Iterable[Expr], device: Device, known: Collection[Expr] = ()) -> float:
    """Most arithmetic of indices moves out of the loops, or into the addresses of loads."""
    total = 0.0
    for expr in walk(roots, known.__contains__):
        if expr.args and expr not in known:
            each = 0.2 if SHORT in (expr.dtype, expr.args[0].dtype) and not is_load(expr) else 1.0
            width = device.float64_slowdown if expr.dtype == "float64" else register_words(expr)
            total += each * width * (8 if is_costly(expr.op) else 1)
    return total


def _of_strips(sweep: Sweep, kernel: StripKernel, bands: int, device: Device) -> tuple[float, float]:
    """The cycles for which an entry waits, and the instructions of warps that it takes."""
    strip, schedule = Strip(kernel.sweep), kernel.schedule
    values, known = list(strip.assignments.values()), {*strip.fixed, *strip.held, *strip.fetched}
    ungated = (store.target for gate, stores in strip.stores.items() if _is_usual(gate) for store in stores)
    scattered = [*ungated, *(x for x in walk(values, known.__contains__) if is_load(x) and x not in known)]
    cell = _instructions(values, device, known) + _FAR_LOAD * len(scattered)
    row = _Cost(2 * _OVERHEAD + schedule.columns * cell, _NEAR + (_FAR if scattered else 0))
    turns = bands * (sweep.most((strip.rows,)) + schedule.lanes - 1)
    return turns * row.cycles, turns * row.instructions * schedule.lanes / WARP


def _is_usual(gate: Gate) -> bool:
    """Whether most cells pass it: it looks at no data, and picks out no one row or column."""
    return gate.of_cell is TRUE and not any(part.op == "eq" or loads_in([part]) for part in conjuncts(*gate))


class _Steps:
    """The cost of one step of one entry, for a team of any size."""

    def __init__(
        self, sweep: Sweep, grid: SweepGrid, kernel: TeamKernel | CooperativeKernel, device: Device
    ) -> None:
        self._sweep, self._kernel, self._device = sweep, kernel, device
        self._far = {
            buffer for buffer, reach in enumerate(sweep.reaches) if reach.stop - reach.start > _CACHED
        }
        for buffer, area in enumerate(kernel.areas, len(sweep.buffers)):
            if area.is_shared:
                self._far.discard(buffer)
        if isinstance(kernel, TeamKernel):
            self._size, self._barrier = kernel.size, _BLOCK_BARRIER if kernel.size > WARP else 0
        else:  # whose barriers empty the multiprocessor's cache
            self._size, self._barrier, self._far = (
                grid.words["TEAM"],
                _GRID_BARRIER,
                set(range(len(sweep.reaches))),
            )

    def of_step(self) -> tuple[float, float]:
        """The cycles for which it waits, and the instructions of warps that it takes."""
        waiting = issued = 0.0
        for phase, spread in zip(self._kernel.sweep.spec.phases, self._kernel.spreads, strict=True):
            threads, cost = self._sweep.most(phase.cells) * spread.lanes, self._of_cell(phase, spread)
            turns = ceil_div(threads, self._size)
            busy = ceil_div(threads, WARP) if self._size >= WARP else turns * self._size / WARP
            often = 1 / max(1, self._sweep.sizes[1]) if self._runs_once(phase) else 1
            waiting += often * turns * cost.cycles + self._barrier
            issued += often * busy * cost.instructions + _OVERHEAD * self._size / WARP
        return waiting, issued

    def _runs_once(self, phase: Phase) -> bool:
        """Whether its guard, or the choice of a count, picks out one step."""
        step = self._kernel.sweep.spec.steps.index
        choices = (loop.count.args[0] for loop in phase.cells if loop.count.op == "where")
        parts = conjuncts(phase.guard, *choices)
        return any(part.op == "eq" and part.args[0] is step and not part.args[1].args for part in parts)

    def _of_cell(self, phase: Phase, spread: Spread) -> _Cost:
        known = {early.expr for early in spread.early}
        usual = [pair for pair in zip(phase.folds, spread.foldings, strict=True) if not pair[1].is_rare]
        costs = [_Cost(_OVERHEAD if spread.is_single else 3 * _OVERHEAD)]
        costs.append(self._of([x for fold, _ in usual for x in (fold.guard, *fold.outputs)], known))
        costs += (self._of_terms(fold, folding, spread.lanes, known) for fold, folding in usual if fold.loops)
        if phase.guard is not TRUE and 1 < self._size < WARP:  # the teams of a warp vote on it
            costs.append(_Cost(_OVERHEAD, _NEAR))
        if spread.lanes > 1:  # the branches round each fold
            costs += (_Cost(_OVERHEAD, _NEAR) for fold in phase.folds if fold.loops)
        return _Cost(*map(sum, zip(*costs, strict=True)))

    def _of_terms(self, fold: Fold, folding: Folding, lanes: int, known: set[Expr]) -> _Cost:
        assert fold.accumulator
        terms, merge = self._sweep.most(fold.loops), _instructions(fold.accumulator.merge, self._device)
        if folding.packed:
            each = _instructions(fold.update, self._device, [x for x in walk(fold.term) if is_load(x)]) + 1
            return _Cost(terms * each + WARP * (merge + 3), _FAR * ceil_div(terms, 4 * WARP))
        length = max(1, self._sweep.most(fold.loops[folding.divided :][:1]))
        own, term = terms // length * ceil_div(length, lanes), self._of(fold.update, known)
        levels = lanes.bit_length() - 1
        chains = chains_of(fold, folding)
        overlaps = chains > 1 and length % lanes == 0  # or else a branch stands between the terms
        waits = (1 if overlaps else ceil_div(own, _IN_FLIGHT)) * term.waits + levels * _NEAR
        of_terms, of_merges = own * term.instructions, (chains - 1) * merge + levels * (merge + 2)
        return _Cost(of_terms + of_merges, waits, of_terms if overlaps else 0)

    def _of(self, roots: Collection[Expr], known: set[Expr]) -> _Cost:
        loads = [x for x in walk(roots, known.__contains__) if is_load(x) and x not in known]
        far = sum(load.value in self._far for load in loads)
        waits = _FAR if far else _NEAR if loads else 0
        return _Cost(_instructions(roots, self._device, known) + far * _FAR_LOAD, waits)

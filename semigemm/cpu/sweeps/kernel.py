"""Assembles a sweep's kernel from the forms that were chosen for its phases."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

from semigemm.cpu.launch import CHUNK_CYCLES
from semigemm.cpu.sweeps.costs import Costs
from semigemm.cpu.sweeps.forms import with_short_folds_unrolled
from semigemm.cpu.sweeps.lanes import Lanes
from semigemm.cpu.sweeps.packing import packed
from semigemm.cpu.sweeps.rows import in_rows
from semigemm.cpu.sweeps.schedule import SweepSchedule
from semigemm.cpu.sweeps.tidying import holds_once
from semigemm.cpu.sweeps.variant import Form, Variant
from semigemm.planning.sweeps.sweep import Phase, Sweep
from semigemm.scalar.affine import ceil_div

_LONG_STEP = 1 << 21  # terms, beyond which a look for Ctrl-C in each step is not enough
_LARGEST_SIZE = 1 << 44


@dataclass(frozen=True)
class Kernel:
    """A variant, and the sweep as that variant takes it: with its own locals and parameters."""

    sweep: Sweep
    variant: Variant
    schedule: SweepSchedule  # that of the phase which takes longest
    cycles: float  # an estimate

    @property
    def tasks(self) -> int:
        return tasks_of(self.sweep, self.variant.lanes * self.variant.rows)

    @property
    def is_long(self) -> bool:
        """Whether it may take so long that the calling thread must stay free to notice Ctrl-C."""
        sweep, terms = self.sweep, 0
        for phase in sweep.spec.phases:  # the estimate guesses how often guards hold, but this is a bound
            terms += _most_terms(phase, sweep) * (1 if holds_once(phase.guard, sweep) else sweep.sizes[1])
        return self.cycles > CHUNK_CYCLES or sweep.sizes[0] * terms > 2 * CHUNK_CYCLES


def assembled(forms: Sequence[Form], costs: Costs, rows: int, parts: int, least_shared: float = 0) -> Kernel:
    """Only a phase that takes `least_shared` cycles is cut into the `parts`."""
    sweep, cycles, finished = costs.sweep, cycles_of(forms, costs), []
    longest = max(forms, key=costs.step, default=None)
    is_watchful = any(_most_terms(form.phase, sweep) > _LONG_STEP for form in forms)
    if rows > 1:
        forms, sweep = in_rows(forms, sweep, rows)
    forms, sweep = packed(forms, sweep)
    for form in forms:
        is_shared = parts > 1 and _can_be_cut(form, sweep)
        is_shared = is_shared and replace(costs, sweep=sweep).step(form) >= least_shared
        finished.append(with_short_folds_unrolled(replace(form, is_shared=is_shared), sweep))

    spec = replace(sweep.spec, phases=())
    variant = Variant(spec, tuple(finished), _sizes(sweep), batch_lanes(forms), rows, is_watchful)
    family, lanes = (longest.family, longest.lanes) if longest else ("scalar", 1)
    if rows > 1:
        family, lanes = next((form.family, form.lanes) for form in forms if form.family == "cells")
    return Kernel(
        sweep, variant, SweepSchedule(family, lanes, parts if variant.is_shared else 1, rows), cycles
    )


def cycles_of(forms: Sequence[Form], costs: Costs) -> float:
    return tasks_of(costs.sweep, batch_lanes(forms)) * costs.sweep.sizes[1] * sum(map(costs.step, forms))


def batch_lanes(forms: Sequence[Form]) -> int:
    return next((form.lanes for form in forms if form.family == "batch"), 1)


def tasks_of(sweep: Sweep, together: int) -> int:
    """The tasks, if each takes so many entries of the batch's innermost loop."""
    batch = sweep.spec.batch
    return sweep.most(batch[:-1]) * ceil_div(sweep.most(batch[-1:]), together)


def _can_be_cut(form: Form, sweep: Sweep) -> bool:
    """Whether the phase has a loop of cells, with one count for all the lanes."""
    lanes = Lanes(sweep.spec.batch[-1].index) if form.family == "batch" else Lanes()
    return bool(form.phase.cells) and not lanes.vary(form.phase.cells[0].count)


def _most_terms(phase: Phase, sweep: Sweep) -> int:
    """A bound on the turns of its longest nest. An empty loop leaves those round it to run."""
    nests = [phase.cells, *((*phase.cells, *each.loops) for each in phase.folds)]
    return max(prod(max(sweep.most((loop,)), 1) for loop in nest) for nest in nests)


def _sizes(sweep: Sweep) -> frozenset[int]:
    numbered = enumerate(sweep.parameters)
    small = (at for at, number in numbered if isinstance(number, int) and abs(number) < _LARGEST_SIZE)
    return frozenset(at for at in small if sweep.spec.parameters[at] == "int64")

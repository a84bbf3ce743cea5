"""Chooses a sweep's kernel from its structure and sizes, or makes the one that a schedule asks for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import sqrt

from semigemm.cpu.launch import CHUNK_CYCLES, THREAD_CYCLES
from semigemm.cpu.processor import Processor
from semigemm.cpu.sweeps import forms
from semigemm.cpu.sweeps.costs import Costs, is_fallback
from semigemm.cpu.sweeps.lanes import Lanes
from semigemm.cpu.sweeps.packing import packed
from semigemm.cpu.sweeps.schedule import MOST_LANES, MOST_PARTS, SweepSchedule
from semigemm.cpu.sweeps.tidying import holds_once, tidied
from semigemm.cpu.sweeps.unrolling import is_plain
from semigemm.cpu.sweeps.variant import Form, Variant
from semigemm.errors import DeviceError
from semigemm.planning.sweeps.sweep import Loop, Phase, Sweep
from semigemm.scalar.affine import ceil_div
from semigemm.scalar.dtypes import itemsize

_SMALL = 20_000  # cycles, below which plain loops serve, since they compile fastest
_PART = 15_000  # cycles of a step: the least that pay for a thread's wait
_LONG_STEP = 1 << 21  # terms, beyond which a look for Ctrl-C in each step is not enough
_USUAL_CORES = 16
_LARGEST_SIZE = 1 << 44
_MOST_INTERLEAVED = 1 << 20  # bytes of locals, for all the lanes of a batch


@dataclass(frozen=True)
class Kernel:
    """A variant, and the sweep as that variant takes it: with its own locals and parameters."""

    sweep: Sweep
    variant: Variant
    schedule: SweepSchedule  # that of the phase which takes longest
    cycles: float  # an estimate
    is_long: bool  # whether it may take so long that the calling thread must stay free to notice Ctrl-C

    @property
    def tasks(self) -> int:
        return _tasks(self.sweep, self.variant.lanes)


def choose(sweep: Sweep, schedule: SweepSchedule | None, processor: Processor, cores: int) -> Kernel:
    spec = sweep.spec
    batch = tuple(sorted(spec.batch, key=lambda loop: sweep.most((loop,))))  # the longest can take lanes
    phases = tuple(phase for phase in map(tidied, spec.phases) if phase.stores)
    costs = Costs(replace(sweep, spec=replace(spec, batch=batch, phases=phases)), processor)
    if schedule:
        return _kernel(_forced(costs, schedule), costs, schedule.parts)
    chosen = [Form(phase) for phase in phases]
    if _cycles(chosen, costs) > _SMALL:
        chosen = min(_candidates(costs), key=lambda each: _score(each, costs))

    # Threads share the steps only where the batch leaves half of them idle.
    parts = min(int(max(map(costs.step, chosen), default=0) / _PART), cores, MOST_PARTS)
    is_narrow = parts >= 2 * _tasks(costs.sweep, _batch_lanes(chosen))
    return _kernel(chosen, costs, parts if is_narrow else 1, 2 * _PART)


def _candidates(costs: Costs) -> Iterator[list[Form]]:
    """The best form of each phase by itself, and then all with their lanes along the batch."""
    sweep = costs.sweep

    def best(phase: Phase) -> Form:
        found = [Form(phase)]
        for lanes in _widths(
            [phase], [*phase.cells, *(x for each in phase.folds for x in each.loops)], costs
        ):
            found += [*forms.cell_forms(phase, lanes, sweep), *forms.term_forms(phase, lanes, costs)]
        return min(found, key=costs.step)

    yield [best(phase) for phase in sweep.spec.phases]
    held = sum(array.nbytes for array in sweep.locals)
    for lanes in _widths(sweep.spec.phases, sweep.spec.batch[-1:], costs):
        if lanes * held <= _MOST_INTERLEAVED:
            yield [forms.batch_form(phase, lanes, sweep) for phase in sweep.spec.phases]


def _widths(phases: Sequence[Phase], loops: Sequence[Loop], costs: Costs) -> list[int]:
    """The numbers of lanes to try along some loops: one register or two, and four for plain reductions."""
    folds = [each for phase in phases for each in phase.folds if not is_fallback(each, phase)]
    reductions = [each for each in folds if each.loops]
    sizes = [itemsize(each.results[0].dtype) for each in reductions or folds]
    register = costs.processor.vector_bytes // min(sizes, default=8)
    wide = [register, 2 * register]
    if reductions and all(map(is_plain, reductions)):
        wide.append(4 * register)
    enough = {1 << (most - 1).bit_length() for loop in loops if (most := costs.sweep.most((loop,))) > 1}
    return sorted({min(lanes, most, MOST_LANES) for lanes in wide for most in enough})


def _forced(costs: Costs, schedule: SweepSchedule) -> list[Form]:
    """A phase that has no loop for the lanes runs in plain loops, but some phase must have one."""
    sweep, family, lanes = costs.sweep, schedule.family, schedule.lanes
    chosen = []
    for phase in sweep.spec.phases:
        found: list[Form] = []
        if family == "cells":
            found += forms.cell_forms(phase, lanes, sweep)
        elif family == "terms":
            found += forms.term_forms(phase, lanes, costs)
        elif family == "batch" and sweep.spec.batch:
            found.append(forms.batch_form(phase, lanes, sweep))
        chosen.append(min(found, key=costs.step, default=Form(phase)))
    lacks = {
        "cells": "makes one cell in each step",
        "terms": "reduces over no index",
        "batch": "has no batch",
    }
    if chosen and not any(form.family == family for form in chosen):
        raise DeviceError(f"the schedule ({schedule}) cannot run {sweep.title}, which {lacks[family]}")
    if chosen and schedule.parts > 1 and not any(form.phase.cells for form in chosen):
        raise DeviceError(f"the schedule ({schedule}) cannot run {sweep.title}, which {lacks['cells']}")
    return chosen


def _kernel(chosen: Sequence[Form], costs: Costs, parts: int, least_shared: float = 0) -> Kernel:
    sweep, cycles = costs.sweep, _cycles(chosen, costs)
    longest = max(chosen, key=costs.step, default=None)
    is_watchful = any(_most_terms(form.phase, sweep) > _LONG_STEP for form in chosen)
    chosen, sweep = packed(chosen, sweep)
    costs, finished = replace(costs, sweep=sweep), []
    for form in chosen:
        is_shared = parts > 1 and _can_be_cut(form, sweep) and costs.step(form) >= least_shared
        finished.append(forms.with_short_folds_unrolled(replace(form, is_shared=is_shared), sweep))
    numbered = enumerate(zip(sweep.spec.parameters, sweep.parameters, strict=True))
    sizes = (
        at for at, (kind, n) in numbered if kind == "int64" and isinstance(n, int) and abs(n) < _LARGEST_SIZE
    )
    spec = replace(sweep.spec, phases=())
    variant = Variant(spec, tuple(finished), frozenset(sizes), _batch_lanes(chosen), is_watchful)
    parts = parts if variant.is_shared else 1
    schedule = SweepSchedule(longest.family, longest.lanes, parts) if longest else SweepSchedule("scalar")
    entries, steps, _, _ = sweep.sizes
    phases = (form.phase for form in chosen)
    terms = entries * sum(
        _most_terms(p, sweep) * (1 if holds_once(p.guard, sweep) else steps) for p in phases
    )
    return Kernel(sweep, variant, schedule, cycles, cycles > CHUNK_CYCLES or terms > 2 * CHUNK_CYCLES)


def _can_be_cut(form: Form, sweep: Sweep) -> bool:
    """Whether the phase has a loop of cells, with one count for all the lanes."""
    lanes = Lanes(sweep.spec.batch[-1].index) if form.family == "batch" else Lanes()
    return bool(form.phase.cells) and not lanes.vary(form.phase.cells[0].count)


def _most_terms(phase: Phase, sweep: Sweep) -> int:
    return sweep.most(phase.cells) * max((sweep.most(each.loops) for each in phase.folds), default=1)


def _cycles(chosen: Sequence[Form], costs: Costs) -> float:
    return _tasks(costs.sweep, _batch_lanes(chosen)) * costs.sweep.sizes[1] * sum(map(costs.step, chosen))


def _score(chosen: Sequence[Form], costs: Costs) -> float:
    """The cycles, less some credit for leaving tasks to threads.

    It does not depend on how many threads there are, so that any number of them gives the same bits.
    """
    cycles = _cycles(chosen, costs)
    crew = min(_tasks(costs.sweep, _batch_lanes(chosen)), cycles / THREAD_CYCLES, _USUAL_CORES)
    return cycles / sqrt(max(crew, 1))


def _batch_lanes(chosen: Sequence[Form]) -> int:
    return next((form.lanes for form in chosen if form.family == "batch"), 1)


def _tasks(sweep: Sweep, lanes: int) -> int:
    batch = sweep.spec.batch
    return sweep.most(batch[:-1]) * ceil_div(sweep.most(batch[-1:]), lanes)

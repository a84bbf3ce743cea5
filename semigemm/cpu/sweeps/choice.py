"""Chooses a sweep's kernel from its structure and sizes, or makes the one that a schedule asks for.

Only the cutting of steps into parts depends on the number of threads, and it changes no result's bits.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import sqrt

from semigemm.cpu.launch import THREAD_CYCLES
from semigemm.cpu.processor import Processor
from semigemm.cpu.sweeps.costs import Costs, is_fallback
from semigemm.cpu.sweeps.forms import batch_form, cell_forms, term_forms
from semigemm.cpu.sweeps.kernel import Kernel, assembled, batch_lanes, cycles_of, tasks_of
from semigemm.cpu.sweeps.rows import shared_bytes
from semigemm.cpu.sweeps.schedule import MOST_LANES, MOST_PARTS, SweepSchedule
from semigemm.cpu.sweeps.tidying import tidied
from semigemm.cpu.sweeps.unrolling import is_plain
from semigemm.cpu.sweeps.variant import Form
from semigemm.errors import DeviceError
from semigemm.planning.sweeps.sweep import Loop, Phase, Sweep
from semigemm.scalar.dtypes import itemsize

_SMALL = 20_000  # cycles, below which plain loops serve, since they compile fastest
_PART = 15_000  # cycles of a step: the least that pay for a thread's wait
_USUAL_CORES = 16
_MOST_HELD = 1 << 20  # bytes of locals, for all the entries of the batch that run together
_LARGE_MATRIX = 1 << 15  # bytes, which would not stay in the level 1 cache
_LACKS = {"cells": "makes one cell in each step", "terms": "reduces over no index", "batch": "has no batch"}


def choose(sweep: Sweep, schedule: SweepSchedule | None, processor: Processor, cores: int) -> Kernel:
    batch = tuple(sorted(sweep.spec.batch, key=lambda loop: sweep.most((loop,))))  # the longest is innermost
    phases = tuple(phase for phase in map(tidied, sweep.spec.phases) if phase.stores)
    costs = Costs(replace(sweep, spec=replace(sweep.spec, batch=batch, phases=phases)), processor)
    if schedule and phases:
        return assembled(_forced(costs, schedule), costs, schedule.rows, schedule.parts)
    forms = [Form(phase) for phase in phases]
    if cycles_of(forms, costs) > _SMALL:
        forms = min(_candidates(costs), key=lambda each: _score(each, costs))
    rows = _rows(forms, costs)

    # Threads share the steps only where the batch leaves half of them idle.
    parts = min(int(max(map(costs.step, forms), default=0) / _PART), cores, MOST_PARTS)
    is_narrow = parts >= 2 * tasks_of(costs.sweep, batch_lanes(forms) * rows)
    return assembled(forms, costs, rows, parts if is_narrow else 1, 2 * _PART)


def _candidates(costs: Costs) -> Iterator[list[Form]]:
    """The best form of each phase by itself, and then all with their lanes along the batch."""
    sweep = costs.sweep

    def best(phase: Phase) -> Form:
        found = [Form(phase)]
        for lanes in _widths([phase], phase.cells, costs, 2):
            found += cell_forms(phase, lanes, sweep)
        for lanes in _widths([phase], [loop for each in phase.folds for loop in each.loops], costs, 1):
            found += term_forms(phase, lanes, costs)
        return min(found, key=costs.step)

    yield [best(phase) for phase in sweep.spec.phases]
    for lanes in _widths(sweep.spec.phases, sweep.spec.batch[-1:], costs, 2):
        if _can_hold(sweep, lanes):
            yield [batch_form(phase, lanes, sweep) for phase in sweep.spec.phases]


def _widths(phases: Sequence[Phase], loops: Sequence[Loop], costs: Costs, registers: int) -> list[int]:
    """The numbers of lanes to try along some loops: up to so many registers, or four for plain reductions."""
    folds = [each for phase in phases for each in phase.folds if not is_fallback(each, phase)]
    states = [dtype for each in folds if each.accumulator for dtype in each.accumulator.dtypes]
    size = max(map(itemsize, states or [each.results[0].dtype for each in folds]), default=8)
    if states and all(is_plain(each) for each in folds if each.loops):
        registers = 4
    wide = [costs.processor.vector_bytes // size * count for count in (1, 2, 4) if count <= registers]
    enough = {1 << (most - 1).bit_length() for loop in loops if (most := costs.sweep.most((loop,))) > 1}
    return sorted({min(lanes, most, MOST_LANES) for lanes in wide for most in enough})


def _score(forms: Sequence[Form], costs: Costs) -> float:
    """The cycles, less some credit for leaving tasks to threads."""
    cycles = cycles_of(forms, costs)
    crew = min(tasks_of(costs.sweep, batch_lanes(forms)), cycles / THREAD_CYCLES, _USUAL_CORES)
    return cycles / sqrt(max(crew, 1))


def _rows(forms: Sequence[Form], costs: Costs) -> int:
    """As many entries as have half of the registers for their states, if they share a large matrix."""
    sweep, rows = costs.sweep, costs.processor.registers // 8
    is_wide = sweep.most(sweep.spec.batch[-1:]) >= 2 * rows and _can_hold(sweep, rows)
    return rows if is_wide and _most_shared(forms, sweep) >= _LARGE_MATRIX else 1


def _most_shared(forms: Sequence[Form], sweep: Sweep) -> int:
    return max((shared_bytes(each, form, sweep) for form in forms for each in form.phase.folds), default=0)


def _can_hold(sweep: Sweep, entries: int) -> bool:
    return entries * sum(array.nbytes for array in sweep.locals) <= _MOST_HELD


def _forced(costs: Costs, schedule: SweepSchedule) -> list[Form]:
    """A phase that has no loop for the lanes runs in plain loops, but some phase must have one."""
    sweep, family, lanes, forms = costs.sweep, schedule.family, schedule.lanes, []
    for phase in sweep.spec.phases:
        found: list[Form] = []
        if family == "cells":
            found += cell_forms(phase, lanes, sweep)
        elif family == "terms":
            found += term_forms(phase, lanes, costs)
        elif family == "batch" and sweep.spec.batch:
            found.append(batch_form(phase, lanes, sweep))
        forms.append(min(found, key=costs.step, default=Form(phase)))

    if not any(form.family == family for form in forms):
        lack = _LACKS[family]
    elif schedule.parts > 1 and not any(form.phase.cells for form in forms):
        lack = _LACKS["cells"]
    elif schedule.rows > 1 and not _most_shared(forms, sweep):
        lack = "has no plain reduction over a matrix that all entries of a batch take alike"
    else:
        return forms
    raise DeviceError(f"the schedule ({schedule}) cannot run {sweep.title}, which {lack}")

"""Proposes tiles for a step that slides a window, and estimates each one's cycles."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from math import prod

from semigemm.cuda import costs
from semigemm.cuda.costs import Estimate
from semigemm.cuda.device import Device
from semigemm.cuda.kernels.axes import power_below, reads
from semigemm.cuda.kernels.limits import Unfit, require, require_room
from semigemm.cuda.kernels.module import registers_of
from semigemm.cuda.schedules import WARP, Windowed
from semigemm.cuda.windows.grid import grid_of
from semigemm.cuda.windows.kernel import WindowKernel
from semigemm.cuda.windows.shape import Shape, shape_of
from semigemm.cuda.windows.staging import turns_of
from semigemm.planning.step import Step
from semigemm.scalar.affine import ceil_div
from semigemm.scalar.build import substitute
from semigemm.scalar.dtypes import itemsize
from semigemm.scalar.expr import var

_THREADS = 256
_MOST_STATE = 64  # registers
_MOST_COPIES = 100  # of a thread, which are unrolled
_ACCESS = 4  # instructions for a load or a store of global memory, with its address
_ODD_WORDS = {1: (20, 12, 4), 2: (14, 6, 2), 4: (15, 7, 3)}
"""By itemsize, a thread's outputs along the contiguous axis that keep a warp's loads in different banks."""


def estimates(step: Step, device: Device) -> Iterator[Estimate]:
    if step.shared or step.spec.scatter or not (shape := shape_of(step)).staged:
        return
    for schedule in dict.fromkeys(_schedules(shape, min(_THREADS, device.threads_per_block))):
        with suppress(Unfit):
            yield _estimate(step, shape, schedule, device)


def _schedules(shape: Shape, threads: int) -> Iterator[Windowed]:
    size = min(max(itemsize(value.dtype) for value in shape.staged), 4)
    for outputs in _ODD_WORDS[size] if shape.running == len(shape.slides) - 1 else (16, 8, 4):
        z, y, x = (
            ceil_div(slide.outputs.extent, outputs if at == shape.running else 1)
            for at, slide in enumerate(shape.slides)
        )
        for widest in (256, 128, 64, WARP):
            along_x = min(x, widest, threads)
            left = threads // along_x
            for along_y in (min(y, left), min(y, power_below(left // 2)), min(y, power_below(left // 4))):
                yield Windowed((min(z, left // along_y), along_y, along_x), outputs)


def _estimate(step: Step, shape: Shape, schedule: Windowed, device: Device) -> Estimate:
    grid = grid_of(step, shape, schedule)
    require_room(grid, device)
    kernel, spec, outputs = grid.variant, step.spec, schedule.outputs
    assert isinstance(kernel, WindowKernel)
    state, running = outputs * registers_of(spec.accumulator.state), kernel.loops[-1]
    turns, last_turns = turns_of(kernel.axes)
    copies = prod(turns) + 3 * last_turns
    require(state <= _MOST_STATE and copies <= _MOST_COPIES, "its registers would spill")

    rest = substitute(kernel.update, {value: var(name, value.dtype) for value, name in kernel.copies.items()})
    copy = _ACCESS * len(reads(shape.staged)) + len(shape.staged) + costs.instructions(shape.staged, device)
    term = costs.instructions(rest, device) / (1 + costs.is_fused(spec))
    shared_loads = min(shape.slides[shape.running].span(outputs), outputs * running.taps) * len(shape.staged)
    run = (
        running.taps * (outputs * (term + _ACCESS * len(reads(rest))) + len(shape.weights)) + 2 * shared_loads
    )
    if kernel.shares_taps:
        run = (running.taps + outputs) * (term + 2 * len(shape.staged)) + 2 * outputs * term
    runs = prod(axis.taps for axis in kernel.loops[:-1])
    channels = prod(axis.extent for axis in shape.channels)
    work = 150 + channels * (20 + copies * copy + runs * run)
    work += outputs * (_ACCESS * len(spec.stores) + 2 + 4 * kernel.exchanges)

    registers = 32 + state + (outputs + min(running.taps, 16)) * registers_of(shape.staged)
    schedule = replace(schedule, resident=costs.residents(schedule.threads, registers, grid.shared, device))
    return costs.cycles(step, schedule, grid.blocks[0], work, device), schedule

"""Chooses a step's kernel: the candidate that is estimated to be fastest, cut into tasks for the threads."""

from dataclasses import replace
from math import isqrt, prod
from typing import Any

from semigemm.cpu import candidates, costs
from semigemm.cpu.blocking import Blocking, arrange
from semigemm.cpu.emit.variant import Variant
from semigemm.cpu.launch import THREAD_CYCLES, Kernel
from semigemm.cpu.processor import Processor
from semigemm.cpu.runs import round_up
from semigemm.cpu.schedule import Schedule
from semigemm.errors import DeviceError
from semigemm.planning.step import Step
from semigemm.scalar.affine import ceil_div

_SMALL, _SMALL_SHARED = 60_000, 4_000  # cycles, below which a step gets the kernel that compiles fastest
_FEW_OUTPUTS = 1 << 14  # with no more, the reduction is cut up to keep the cores busy
_MANY_TASKS = 64

Choice = tuple[Kernel, bool]
"""A kernel, and whether it is for the transposed step."""


def choose(step: Step, processor: Processor, threads: int) -> Choice:
    plain = _kernel(step, candidates.scalar(step), processor)
    if plain.cycles < (_SMALL_SHARED if step.shared else _SMALL):
        return plain, False
    kernel, transposed = min([(plain, False), *options(step, processor)], key=lambda option: option[0].cycles)
    return _parallel(step.transposed() if transposed else step, kernel, threads), transposed


def options(step: Step, processor: Processor) -> list[Choice]:
    """The vectorised candidates."""
    families = candidates.along_outputs, candidates.along_depth, candidates.packed
    found = [
        (_kernel(step, blocking, processor), False)
        for family in families
        for blocking in family(step, processor)
    ]
    if not step.shared:
        turned = step.transposed()
        found += [
            (_kernel(turned, blocking, processor), True) for blocking in candidates.packed(turned, processor)
        ]
    return found


def forced(step: Step, schedule: Schedule, processor: Processor) -> Choice:
    """The user's schedule, on the axes that suit it best."""
    terms, across = step.layout.sizes[3], schedule.family == "outputs"
    if schedule.whole and across and step.spec.scatter:
        raise DeviceError("a scatter stores one output at a time, which a whole outputs schedule cannot")
    choices = candidates.lane_axes(step) if across else [()]
    blockings = [arrange(step.spec, step.layout, schedule, axes) for axes in choices]
    if schedule.whole and blockings[0].depth.count > 1:
        raise DeviceError(f"a whole reduction of {terms} terms does not fit a block of {schedule.block[2]}")
    return min(
        (_kernel(step, blocking, processor) for blocking in blockings), key=lambda kernel: kernel.cycles
    ), False


def _kernel(step: Step, blocking: Blocking, processor: Processor) -> Kernel:
    return Kernel(
        Variant.of(step.spec, blocking, processor),
        blocking,
        costs.cycles(step.spec, blocking, processor),
        processor,
    )


def _parallel(step: Step, kernel: Kernel, threads: int) -> Kernel:
    """The kernel with tasks for every thread. Only `pieces` can change a bit, so it ignores their number."""
    blocking, shares = kernel.blocking, int(kernel.cycles / THREAD_CYCLES)
    if shares < 2 or step.spec.scatter:
        return kernel

    def rescheduled(**changes: Any) -> Blocking:
        arranged = arrange(step.spec, step.layout, replace(blocking.schedule, **changes), blocking.lane_axes)
        return replace(arranged, pattern=blocking.pattern)

    *outputs, terms = step.layout.sizes
    if prod(outputs) <= _FEW_OUTPUTS and not step.shared:
        room = candidates.STATES // (kernel.state_bytes * blocking.blocks)
        wanted = max(
            shares, isqrt(blocking.depth.count)
        )  # pieces also shorten the chain of a sum's roundings
        pieces = min(wanted, blocking.depth.count, terms // 256, _MANY_TASKS // blocking.blocks, room)
        blocking = rescheduled(pieces=1 << max(pieces, 1).bit_length() - 1)
    crew = min(shares, threads)
    while (tasks := blocking.blocks * blocking.pieces) % crew and tasks < 6 * crew:
        height, width, schedule = blocking.lines.length, blocking.across.length, blocking.schedule
        lower = round_up(ceil_div(height, 2), schedule.rows), schedule.block[1]
        narrower = schedule.block[0], round_up(ceil_div(width, 2), schedule.lanes)
        halves = [lower] * (lower[0] < height) + [narrower] * (narrower[1] < width)
        if not halves:
            break
        block = halves[-1 if schedule.family == "packed" and width > height else 0]
        blocking = rescheduled(block=(*block, schedule.block[2]))
    return _kernel(step, blocking, kernel.processor)

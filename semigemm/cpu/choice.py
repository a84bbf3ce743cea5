"""Chooses a step's schedule: lists those that suit its shape, and takes the one estimated to be fastest."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod
from typing import Any

from semigemm.cpu import costs
from semigemm.cpu.emit.variant import Variant
from semigemm.cpu.emit.winners import searchable
from semigemm.cpu.launch import THREAD_CYCLES, Kernel
from semigemm.cpu.nest import GATHER_LANES, Nest, arrange, by_locality, lies_apart
from semigemm.cpu.runs import ceil_div, round_up
from semigemm.cpu.schedule import Schedule
from semigemm.cpu.target import Target
from semigemm.planning.step import Axis, KernelSpec, Step
from semigemm.scalar.dtypes import itemsize

_SMALL, _SMALL_SHARED = 60_000, 4_000  # cycles, below which a step gets the kernel that compiles fastest
_DIRECT_STATES = 1 << 14  # bytes of a block's states, which stay in the level 1 cache
_RIGHT_PANEL = 1 << 19  # bytes, which stay in level 2
_PACKED_STATES = 1 << 21  # bytes
_FEW_OUTPUTS = 1 << 14  # with no more, the reduction is cut up to keep the cores busy
_MANY_TASKS = 64
_LONGEST_MICROKERNEL = 128  # instructions

Choice = tuple[Kernel, bool]
"""A kernel, and whether it is for the transposed step."""


def choose(step: Step, target: Target, threads: int) -> Choice:
    scalar = Schedule("scalar", block=(256, 1, 1024))
    plain = _kernel(step, arrange(step.spec, step.layout, scalar), target)
    if plain.cycles < (_SMALL_SHARED if step.shared else _SMALL):
        return plain, False
    options = [(plain, False), *candidates(step, target)]
    kernel, transposed = min(options, key=lambda option: option[0].cycles)
    return _parallel(step.transposed() if transposed else step, kernel, threads), transposed


def forced(step: Step, schedule: Schedule, target: Target) -> Choice:
    """The user's schedule, on the axes that suit it best."""
    choices = _lane_axes(step) if schedule.family == "outputs" else [()]
    kernels = (_kernel(step, arrange(step.spec, step.layout, schedule, axes), target) for axes in choices)
    return min(kernels, key=lambda kernel: kernel.cycles), False


def candidates(step: Step, target: Target) -> Iterator[Choice]:
    """The vectorised kernels worth a look. Those of a shared step are drawn from three variants."""
    _, rows, columns, terms = step.layout.sizes
    for nest in _along_outputs(step, target):
        yield _kernel(step, nest, target), False
    if terms > 4 and not step.shared:
        for nest in _along_depth(step, target):
            yield _kernel(step, nest, target), False
    if min(rows, columns, terms) > 1:
        for transposed, oriented in enumerate([step] if step.shared else [step, step.transposed()]):
            for schedule in _packed(oriented, target):
                yield (
                    _kernel(oriented, arrange(oriented.spec, oriented.layout, schedule), target),
                    bool(transposed),
                )


def _kernel(step: Step, nest: Nest, target: Target) -> Kernel:
    return Kernel(Variant.of(step.spec, nest, target), nest, costs.cycles(step.spec, nest, target), target)


def _widths(step: Step, target: Target) -> list[int]:
    """Lane counts from a few registers down to part of one, widest first."""
    work = costs.work_of(step.spec)
    fields = len(step.spec.accumulator.init)
    registers = 4 if fields == 1 and work.left + work.right + work.update <= 8 else 2 if fields <= 2 else 1
    widest = min(registers * target.vector_bytes // work.width, 128)
    return [
        widest >> halving
        for halving in range(widest.bit_length() - 1)
        if halving == 0 or widest >> halving >= 4
    ]


def _lane_axes(step: Step) -> list[tuple[Axis, ...]]:
    """Each output axis that is contiguous in some array, and all of the axes as one."""
    layout = step.layout
    axes = by_locality([*layout.batch, *layout.rows, *layout.columns])
    return [(axis,) for axis in axes if 1 in axis.strides and len(axes) > 1] + [axes]


def _gathers(step: Step, nest: Nest) -> bool:
    left, right = costs.work_of(step.spec).loaded
    return any(lies_apart(offset, nest.pattern) for offset in (*left, *right))


def _along_outputs(step: Step, target: Target) -> Iterator[Nest]:
    spec, widths = step.spec, _widths(step, target)
    states = max(_DIRECT_STATES // sum(map(itemsize, spec.accumulator.dtypes)), 4 * widths[0])
    by_row = tuple(int(role != "left") for role in spec.forms)

    def nest(axes: tuple[Axis, ...], lanes: int, longest: int) -> Nest:
        extent = prod(axis.extent for axis in axes)
        width = min(round_up(extent, lanes), longest)
        terms = 8 if extent >= 1024 else 32 if extent >= 256 else 256  # long lines are streamed, few at once
        block = min(max(states // width, 1), 256), width, terms
        return arrange(spec, step.layout, Schedule("outputs", lanes, block=block), axes)

    for axes in _lane_axes(step):
        extent = prod(axis.extent for axis in axes)
        longest = states // min(prod(step.layout.sizes[:3]) // extent, 4)  # neighbouring lines share data
        widest, narrow = nest(axes, widths[0], longest), min(widths[0], GATHER_LANES)
        if step.shared:
            yield (
                widest
                if widest.pattern == by_row
                else replace(nest(axes, narrow, 512), pattern=(None,) * len(by_row))
            )
        elif _gathers(step, widest):
            yield nest(axes, narrow, 512)
        else:
            yield from (
                nest(axes, lanes, longest) for lanes in widths if lanes == widths[0] or extent < 8 * lanes
            )


def _along_depth(step: Step, target: Target) -> Iterator[Nest]:
    widths = _widths(step, target)
    for lanes in widths:
        nest = arrange(step.spec, step.layout, Schedule("depth", lanes, block=(64, 1, 8192)))
        if not _gathers(step, nest):
            yield nest
        elif lanes <= GATHER_LANES:
            yield arrange(step.spec, step.layout, Schedule("depth", lanes, block=(64, 1, 1024)))


def _packed(step: Step, target: Target) -> Iterator[Schedule]:
    """The largest register tile that fits, and smaller ones for narrow steps."""
    spec, work, (_, height, width, _) = step.spec, costs.work_of(step.spec), step.layout.sizes
    fields = 1 if searchable(spec) else len(spec.accumulator.init)
    simple = fields == 1 and work.tiled <= 4
    widest = 4 if simple and target.registers >= 32 else 2 if work.tiled <= 32 else 1
    for registers in (4, 2, 1):
        lanes = registers * target.vector_bytes // work.width
        if registers > widest or (registers < widest and (step.shared or width > 16 * lanes)):
            continue
        spare = target.registers - registers * len(spec.b) - len(spec.a) - (1 if simple else 4)
        most = max(min(spare // (registers * fields), _LONGEST_MICROKERNEL // (registers * work.tiled), 8), 1)
        fewer = () if step.shared or height > 8 * most else (4, 2)
        for rows in (most, *(rows for rows in fewer if rows < most)):
            yield Schedule("packed", lanes, rows, _packed_block(spec, lanes, rows))


def _packed_block(spec: KernelSpec, lanes: int, rows: int) -> tuple[int, int, int]:
    state, right = (sum(itemsize(value.dtype) for value in side) for side in (spec.accumulator.init, spec.b))
    terms = 256
    width = min(max(_RIGHT_PANEL // (terms * max(right, 1)) // lanes, 1) * lanes, 512)
    return round_up(min(max(_PACKED_STATES // (width * state), 1), 1024), rows), width, terms


def _parallel(step: Step, kernel: Kernel, threads: int) -> Kernel:
    """The kernel with tasks for every thread. Only `pieces` can change a bit, so it ignores their number."""
    nest, shares = kernel.nest, int(kernel.cycles / THREAD_CYCLES)
    if shares < 2 or step.spec.scatter:
        return kernel

    def rescheduled(**changes: Any) -> Nest:
        arranged = arrange(step.spec, step.layout, replace(nest.schedule, **changes), nest.lane_axes)
        return replace(arranged, pattern=nest.pattern)

    *outputs, terms = step.layout.sizes
    if prod(outputs) <= _FEW_OUTPUTS and not step.shared:
        room = _PACKED_STATES // (kernel.state_bytes * nest.blocks)
        pieces = min(shares, nest.depth.count, terms // 256, _MANY_TASKS // nest.blocks, room)
        nest = rescheduled(pieces=1 << max(pieces, 1).bit_length() - 1)
    crew = min(shares, threads)
    while (tasks := nest.blocks * nest.pieces) % crew and tasks < 6 * crew:
        height, width, schedule = nest.lines.length, nest.across.length, nest.schedule
        lower = round_up(ceil_div(height, 2), schedule.rows), schedule.block[1]
        narrower = schedule.block[0], round_up(ceil_div(width, 2), schedule.lanes)
        halves = [lower] * (lower[0] < height) + [narrower] * (narrower[1] < width)
        if not halves:
            break
        block = halves[-1 if schedule.family == "packed" and width > height else 0]
        nest = rescheduled(block=(*block, schedule.block[2]))
    return _kernel(step, nest, kernel.target)

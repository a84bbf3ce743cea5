"""The blockings that are worth an estimate for a step, with lanes and register tiles that fit the processor.

Those of a `shared` step come from five kernels in all: scalar, packed, and three with lanes along the
outputs, which read contiguous rows of the left side, or of the right side, or any layout.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

from semigemm.cpu.blocking import GATHER_LANES, Blocking, arrange, by_locality, lies_apart
from semigemm.cpu.costs import work_of
from semigemm.cpu.emit.winners import searchable
from semigemm.cpu.processor import Processor
from semigemm.cpu.runs import round_up
from semigemm.cpu.schedule import Schedule
from semigemm.planning.step import Axis, KernelSpec, Step
from semigemm.scalar.dtypes import itemsize
from semigemm.scalar.expr import Expr, loads_in

STATES = 1 << 21  # the most bytes of a packed block's states, or of those of all pieces
_DIRECT_STATES = 1 << 14  # bytes, which stay in the level 1 cache
_LONGEST_MICROKERNEL = 128  # instructions


def scalar(step: Step) -> Blocking:
    return _direct(step, Schedule("scalar", block=(256, 1, 1024)))


def lane_axes(step: Step) -> list[tuple[Axis, ...]]:
    """Each output axis that is contiguous in some array, and all of the axes as one."""
    layout = step.layout
    axes = by_locality([*layout.batch, *layout.rows, *layout.columns])
    return [(axis,) for axis in axes if 1 in axis.strides and len(axes) > 1] + [axes]


def along_outputs(step: Step, processor: Processor) -> Iterator[Blocking]:
    spec, widths, depth = step.spec, _widths(step.spec, processor), step.layout.sizes[3]
    states = max(_DIRECT_STATES // _bytes(spec.accumulator.init), 4 * widths[0])
    element = max((itemsize(load.dtype) for load in loads_in([*spec.left, *spec.right])), default=1)
    has_small_state = _bytes(spec.accumulator.init) <= 2 * element

    def blocking(axes: tuple[Axis, ...], lanes: int, longest: int) -> Blocking:
        extent = prod(axis.extent for axis in axes)
        width = min(round_up(extent, lanes), longest)
        terms = 16 if extent >= 1024 else 64 if extent >= 256 else 256  # few long rows are streamed at once
        is_far = depth > 256 and extent >= 512 and depth * extent * work_of(spec).width > processor.level2
        if is_far and has_small_state:
            terms = 4  # and fewer still from beyond the cache, unless moving the states would cost more
        block = min(max(states // width, 1), 256), width, terms
        return _direct(step, Schedule("outputs", lanes, block=block), axes)

    for axes in lane_axes(step):
        extent = prod(axis.extent for axis in axes)
        longest = states // min(prod(step.layout.sizes[:3]) // extent, 4)  # neighbouring lines share data
        widest, narrow = blocking(axes, widths[0], longest), min(widths[0], GATHER_LANES)
        if step.shared:
            yield _by_rows(spec, widest) or replace(
                blocking(axes, narrow, 512), pattern=(None,) * len(spec.forms)
            )
        elif max(map(abs, widest.across.inner[-1].strides), default=0) >= 64:  # a transposition
            yield blocking(axes, narrow, 2 * narrow)
        elif _gathers(spec, widest):
            yield blocking(axes, min(narrow, max(1 << (extent - 1).bit_length(), 2)), 512)
        else:
            yield widest
            yield from (blocking(axes, lanes, longest) for lanes in widths[1:] if extent < 8 * lanes)


def _by_rows(spec: KernelSpec, blocking: Blocking) -> Blocking | None:
    """The blocking for any layout of outputs, if one side is contiguous along its lanes and one fixed."""
    for left, right in ((0, 1), (1, 0)):
        pattern = tuple({"left": left, "right": right, "output": None}[role] for role in spec.forms)
        if all(wanted in (None, found) for wanted, found in zip(pattern, blocking.pattern, strict=True)):
            return replace(blocking, pattern=pattern)
    return None


def along_depth(step: Step, processor: Processor) -> Iterator[Blocking]:
    if step.shared or step.layout.sizes[3] < 4:
        return
    for lanes in _widths(step.spec, processor):
        blocking = _direct(step, Schedule("depth", lanes, block=(64, 1, 8192)))
        if not _gathers(step.spec, blocking):
            yield blocking
        elif lanes <= GATHER_LANES:
            yield _direct(step, Schedule("depth", lanes, block=(64, 1, 1024)))


def packed(step: Step, processor: Processor) -> Iterator[Blocking]:
    """The largest register tile that fits, and smaller ones for narrow steps."""
    spec, work, (_, height, width, terms) = step.spec, work_of(step.spec), step.layout.sizes
    if min(height, width, terms) < 2:
        return
    fields = 1 if searchable(spec) else len(spec.accumulator.init)
    simple = fields == 1 and work.tiled <= 4
    widest = 4 if simple and processor.registers >= 32 else 2 if work.tiled <= 32 else 1
    for registers in (4, 2, 1):
        lanes = registers * processor.vector_bytes // work.width
        if registers > widest or (registers < widest and (step.shared or width > 8 * lanes)):
            continue
        spare = processor.registers - registers * len(spec.b) - len(spec.a) - (1 if simple else 4)
        most = max(min(spare // (registers * fields), _LONGEST_MICROKERNEL // (registers * work.tiled), 8), 1)
        fewer = () if step.shared or height > 8 * most else (4, 2)
        for rows in (most, *(rows for rows in fewer if rows < most)):
            yield arrange(
                spec,
                step.layout,
                Schedule("packed", lanes, rows, _packed_block(spec, lanes, rows, processor)),
            )


def _packed_block(spec: KernelSpec, lanes: int, rows: int, processor: Processor) -> tuple[int, int, int]:
    """A block whose right panel takes half of the level 2 cache."""
    terms, right = 256, max(_bytes(spec.b), 1) * (1 + searchable(spec))
    width = min(max(processor.level2 // 2 // (terms * right) // lanes, 1) * lanes, 512)
    height = min(max(STATES // (width * _bytes(spec.accumulator.init)), 1), 1024)
    return round_up(height, rows), width, terms


def _direct(step: Step, schedule: Schedule, across: tuple[Axis, ...] = ()) -> Blocking:
    """A blocking that reads the operands where they lie, and keeps no state in memory if it need not."""
    blocking = arrange(step.spec, step.layout, schedule, across)
    if blocking.depth.count > 1 or step.shared:
        return blocking
    apart = step.spec.scatter or any(
        lies_apart(offset, blocking.pattern) for offset in work_of(step.spec).stored
    )
    if schedule.family == "outputs" and apart and (step.spec.scatter or schedule.lanes > GATHER_LANES):
        return blocking
    return replace(blocking, schedule=replace(schedule, whole=True))


def _widths(spec: KernelSpec, processor: Processor) -> list[int]:
    """Lane counts from a few registers down to part of one, widest first."""
    work, fields = work_of(spec), len(spec.accumulator.init)
    registers = 4 if fields == 1 and work.left + work.right + work.update <= 8 else 2 if fields <= 2 else 1
    widest = min(registers * processor.vector_bytes // work.width, 128)
    return [widest, *(lanes for lanes in (64, 32, 16, 8, 4) if lanes < widest)]


def _gathers(spec: KernelSpec, blocking: Blocking) -> bool:
    left, right = work_of(spec).loaded
    return any(lies_apart(offset, blocking.pattern) for offset in (*left, *right))


def _bytes(values: tuple[Expr, ...]) -> int:
    return sum(itemsize(value.dtype) for value in values)

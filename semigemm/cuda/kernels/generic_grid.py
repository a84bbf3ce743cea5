"""Lays the generic kernel's threads over a step."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

from semigemm.cuda.device import Device
from semigemm.cuda.kernels.axes import Table, Traffic, flat_words, log2, power_below, reads, writes
from semigemm.cuda.kernels.generic import GenericKernel, exchange_bytes
from semigemm.cuda.kernels.limits import require, require_powers_of_two, require_registers
from semigemm.cuda.kernels.module import Grid, Words, registers_of
from semigemm.cuda.kernels.split import fewest_splits
from semigemm.cuda.schedules import WARP, Generic
from semigemm.planning.step import Axis, Step
from semigemm.scalar.affine import ceil_div
from semigemm.scalar.build import substitute
from semigemm.scalar.expr import variables

_NEVER = 1 << 62
_PATCH = 8  # elements of 4 bytes in a sector


def oriented(step: Step) -> Step:
    """A step that is all batch gets that as its rows and all its values on the left, to be tiled."""
    spec, layout = step.spec, step.layout
    if layout.rows or layout.columns or step.shared:
        return step
    left = (*spec.left, *spec.right)
    renamed = dict(zip([*spec.a, *spec.b], variables("a", [value.dtype for value in left]), strict=True))
    valid, *term = substitute((spec.valid, *spec.term), renamed)
    one_sided = replace(spec, left=left, right=(), term=tuple(term), valid=valid)
    return replace(step, spec=one_sided, layout=replace(layout, batch=(), rows=layout.batch))


def spread(step: Step, tile: tuple[int, int], device: Device) -> Generic:
    """Gives K as many lanes as contiguous reads need, then as many lanes and splits as fill the device."""
    batches, m, n, k = step.layout.sizes
    tiles, threads = batches * ceil_div(m, tile[0]) * ceil_div(n, tile[1]), min(256, device.threads_per_block)
    full = device.multiprocessors * device.threads_per_multiprocessor
    along = runs_along_depth(step, traffic_of(step))
    most = min(threads if along else threads // power_below(min(tiles, WARP)), power_below(k // 8))
    lanes = min(most, max(WARP * along, power_below(2 * full // tiles)))
    splits = min(power_below(full // (tiles * lanes)), power_below(k // (32 * lanes)), 2048)
    return Generic(tile, threads, lanes, max(splits if k >= 256 * lanes else 1, fewest_splits(step, lanes)))


def traffic_of(step: Step) -> Traffic:
    return Traffic(step, [*reads([*step.spec.left, *step.spec.right]), *writes(step)])


def runs_along_depth(step: Step, traffic: Traffic) -> bool:
    """Whether neighbouring threads do better to share an output than to have one each."""
    layout = step.layout
    long = (group for group, size in zip(layout.groups[:3], layout.sizes, strict=False) if size >= _PATCH)
    apart = traffic.best(axis for group in long for axis in group)[0]
    return 1.5 * traffic.best(layout.depth)[0] < apart


def _interleaved(axes: list[Axis], step: Step) -> list[Axis]:
    """If reads and writes are contiguous along different axes, a block covers a patch of both."""
    spec, traffic = step.spec, Traffic(step, writes(step))
    if len(axes) < 2:
        return axes
    written, read = sorted(axes[-2:], key=traffic.rank)
    reading = Traffic(step, reads([*spec.left, *spec.right]))
    crossed = (
        traffic.rank(read)[0] >= 4 * traffic.rank(written)[0]
        and reading.rank(written)[0] >= 4 * reading.rank(read)[0] > 0
    )
    if not crossed or written.extent % _PATCH or written.extent == _PATCH:
        return axes
    patches = Axis(written.extent // _PATCH, tuple(_PATCH * stride for stride in written.strides))
    return [*axes[:-2], patches, read, Axis(_PATCH, written.strides)]


def _parted(axes: list[Axis], step: Step) -> list[Axis]:
    """Atomic operations on one place take turns, so the axes along which terms can meet go outermost."""
    if not axes or axes[-1].extent < WARP:
        return _interleaved(axes, step)
    writing = Traffic(step, writes(step))
    return [*sorted(axes[:-1], key=lambda axis: writing.rank(axis)[0] > 0), axes[-1]]


def grid(step: Step, schedule: Generic, device: Device, splits: bool, aligned: bool) -> Grid:
    require_powers_of_two(threads=schedule.threads, lanes=schedule.lanes, splits=schedule.splits)
    require(schedule.lanes <= schedule.threads, f"its {schedule.lanes} lanes must be threads of one block")
    require_registers(prod(schedule.thread) * registers_of(step.spec.accumulator.state))
    layout, traffic = step.layout, traffic_of(step)
    forms = len(layout.origins)
    words = flat_words(layout)

    # Two more columns in the table give a tile's position along the axes that it was cut from.
    axes = [Axis(axis.extent, (*axis.strides, 0, 0)) for axis in layout.batch]
    for side, group in enumerate((layout.rows, layout.columns)):
        rest, tile_words = _cut(
            sorted(group, key=traffic.rank, reverse=True), schedule.thread[side], side, forms
        )
        axes, words = axes + rest, words | tile_words
    axes = sorted(axes, key=traffic.rank, reverse=True)
    axes = _parted(axes, step) if step.spec.scatter else _interleaved(axes, step)

    depth = list(layout.depth) if layout.sizes[3] else []
    if not step.spec.accumulator.ranked:
        depth.sort(key=traffic.rank, reverse=True)
    *outer, inner = depth or [Axis(layout.sizes[3], (0,) * forms)]
    all_lanes = schedule.lanes * schedule.splits
    inner_lanes = (
        min(all_lanes, power_below(max(inner.extent // 4, min(inner.extent, 8)))) if outer else all_lanes
    )

    table, tiles = Table.holding(step, forms + 2), prod(axis.extent for axis in axes)
    per_block = schedule.threads // schedule.lanes
    lanes_first = runs_along_depth(step, traffic)
    words |= table.words(OUTPUT=axes, OUTER=[Axis(axis.extent, (*axis.strides, 0, 0)) for axis in outer])
    words |= {f"F{form}_K": stride for form, stride in enumerate(inner.strides)}
    words |= {
        "TILES": tiles,
        "TILES_PER_BLOCK": per_block,
        "TILE_SHIFT": log2(schedule.lanes) if lanes_first else 0,
        "LANES": schedule.lanes,
        "LANE_SHIFT": 0 if lanes_first else log2(per_block),
        "INNER": inner.extent,
        "INNER_LANES": inner_lanes,
        "INNER_SHIFT": log2(inner_lanes),
        "OUTER": prod(axis.extent for axis in outer),
        "OUTER_SHIFT": log2(all_lanes // inner_lanes),
    }
    nested = step.shared or bool(outer)
    kernel = GenericKernel(step.spec, replace(schedule, lanes=1, splits=1), table, nested, splits)
    shared = sum(
        exchange_bytes(dtype, schedule.thread, schedule.threads) for dtype in step.spec.accumulator.dtypes
    )
    return Grid(kernel, (ceil_div(tiles, per_block), schedule.splits), shared * (schedule.lanes > 1), words)


def _cut(group: Sequence[Axis], size: int, side: int, forms: int) -> tuple[list[Axis], Words]:
    """Takes a tile of `size` positions from the first axes of a group. Gives the axes left, and its words."""
    rest = []
    places = [((0,) * forms, 0)]  # each place's offsets, and the first position at which it is owned
    for axis in group:
        parts = min(axis.extent, size // len(places))
        if parts == 1:
            rest.append(Axis(axis.extent, (*axis.strides, 0, 0)))
            continue
        length = ceil_div(axis.extent, parts)
        starts = [min(part * length, axis.extent - length) for part in range(parts)]
        places = [
            (tuple(o + start * s for o, s in zip(offsets, axis.strides, strict=True)), part * length - start)
            for offsets, _ in places
            for part, start in enumerate(starts)
        ]
        if length > 1:
            rest.append(Axis(length, (*axis.strides, 1 - side, side)))
    places += [(places[0][0], _NEVER)] * (size - len(places))
    words: Words = {f"F{form}_TILE_{side}": [offsets[form] for offsets, _ in places] for form in range(forms)}
    return rest, words | {f"FIRST_{('ROW', 'COLUMN')[side]}": [first for _, first in places]}

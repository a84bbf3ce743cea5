"""Proposes schedules on `wgmma`, each with an estimate of its cycles."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from math import prod

from semigemm.cuda import costs
from semigemm.cuda.device import Device
from semigemm.cuda.hopper import product
from semigemm.cuda.hopper.operands import BOX
from semigemm.cuda.hopper.packing import packed
from semigemm.cuda.kernels.limits import Unfit, require_room
from semigemm.cuda.kernels.module import registers_of
from semigemm.cuda.schedules import Wgmma
from semigemm.planning.step import Step
from semigemm.scalar.affine import ceil_div

TENSOR_TERMS = 1900  # that a multiprocessor's tensor cores take in a cycle
FETCHED = 36  # bytes that the L2 cache gives it in a cycle
_STORED = 5  # outputs that it stores in a cycle
START = 3000  # cycles to make the barriers and the tensor maps, and to fill the first stage
_QUEUEING = 17_000  # cycles that the host takes over each kernel, so that a smaller product cannot gain

# These cycles are measured ones. The other families' models count only the instructions issued, which is
# about this share of what their kernels of half floats take.
ISSUED = 0.65

_PRODUCTS = [
    Wgmma((128, 256), 4, 2),
    Wgmma((128, 256), 4),
    Wgmma((128, 128), 6),
    Wgmma((64, 128), 4, resident=2),
]


def products(step: Step, device: Device) -> Iterator[costs.Estimate]:
    if device.capability != (9, 0) or step.shared:
        return
    with suppress(Unfit):
        step, packings = packed(step)
        packing = sum(3 * each.size / device.bytes_per_cycle for each in packings)
        queueing = _QUEUEING * (1 + len(packings))
        for schedule in _PRODUCTS:
            grid = product.grid(step, schedule, device, False, True)
            require_room(grid, device)
            batches, m, n, _ = step.layout.sizes
            height, width = schedule.block
            tiles = batches * ceil_div(m, height * schedule.cluster) * schedule.cluster * ceil_div(n, width)
            for splits in costs.split_counts(step, tiles, BOX, schedule.resident, device):
                split = replace(schedule, splits=splits)
                cycles = packing + ISSUED * _cycles(step, split, tiles, device)
                yield max(cycles, queueing + cycles / 8), split  # of two that the host bounds, the faster


def _cycles(step: Step, schedule: Wgmma, tiles: int, device: Device) -> float:
    (height, width), splits = schedule.block, schedule.splits
    each_term = max(height * width / TENSOR_TERMS, 2 * (height + width / schedule.cluster) / FETCHED)
    each_tile = each_term * BOX * ceil_div(step.layout.sizes[3], BOX * splits) + height * width / _STORED
    turns = ceil_div(
        tiles, max(device.multiprocessors // schedule.cluster // splits, 1) * schedule.cluster
    ) * ceil_div(splits, device.multiprocessors)
    return START + turns * each_tile + merge_cycles(step, splits, device)


def merge_cycles(step: Step, splits: int, device: Device) -> float:
    partials = 4 * prod(step.layout.sizes[:3]) * splits * registers_of(step.spec.accumulator.state)
    return costs.LAUNCH + 3 * partials / device.bytes_per_cycle if splits > 1 else 0

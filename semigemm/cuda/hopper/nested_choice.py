"""Proposes schedules on `wgmma` for a fused step, each with an estimate of its cycles."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from math import prod

from semigemm.cuda.device import Device
from semigemm.cuda.hopper import nested_grid
from semigemm.cuda.hopper.choice import FETCHED, ISSUED, START, TENSOR_TERMS, merge_cycles
from semigemm.cuda.hopper.operands import BOX, TERMS
from semigemm.cuda.hopper.ring import registers_for
from semigemm.cuda.kernels.limits import Unfit, require, require_room
from semigemm.cuda.kernels.module import registers_of
from semigemm.cuda.kernels.split import fewest_splits
from semigemm.cuda.schedules import WARP, NestedWgmma
from semigemm.planning.fusion.fused import Fused
from semigemm.scalar.affine import ceil_div

_SPARE = 30  # registers for addresses and for the steps of a function
_SCRATCH = 1 << 24  # the most bytes of partial states, unless accuracy needs more
_IDLING = {1: 1.7, 2: 1.25, 3: 1.1, 4: 1.0}  # by the warpgroups: the fewer, the more often all of them wait
_PASS, _READING, _FINISHING = 60, 3000, 500  # cycles: for each pass, to read a tile's rows, and to store them


def estimates(step: Fused, device: Device, instructions: float) -> Iterator[tuple[float, NestedWgmma]]:
    """`instructions` are those that a pair of a row and a column takes outside the tensor cores."""
    if device.capability != (9, 0) or len(step.depths) != 1:
        return
    terms, spread = step.depths[0].extent, step.spec.has_channels
    unit = BOX if terms > BOX // 2 else TERMS
    depth = max(ceil_div(terms, unit), 1) * unit
    channels = 1 if not spread else BOX if step.layout.sizes[2] <= BOX else 2 * BOX
    for consumers in _IDLING:
        for width in (128, 64):
            with suppress(Unfit):
                block = BOX * consumers, width, depth
                schedule = NestedWgmma(block, (2, width // 4), channels=channels, spread=spread)
                yield _tuned(step, schedule, device, instructions)


def _tuned(
    step: Fused, schedule: NestedWgmma, device: Device, instructions: float
) -> tuple[float, NestedWgmma]:
    """The schedule with its best number of splits, and its cycles."""
    spec, (height, width, depth), (batches, rows, channels, columns) = (
        step.spec,
        schedule.block,
        step.layout.sizes,
    )
    grid = nested_grid.grid(step, schedule, device, False, True)
    require_room(grid, device)
    beside = schedule.thread[1] * (registers_of(spec.y) + (1 if spec.has_channels else 0))  # and weights
    needed = nested_grid.registers(spec, schedule) + beside + _SPARE
    require(needed <= registers_for(height // BOX), "its registers would spill")

    terms = depth + (schedule.channels if spec.has_channels else 0)
    each_pair = terms / TENSOR_TERMS + instructions / (4 * WARP)
    each_pass = max(
        height * width * each_pair * _IDLING[height // BOX] + _PASS, grid.shared / schedule.stages / FETCHED
    )
    each_tile = _FINISHING + (0 if nested_grid.keeps_rows(step) else _READING)

    def estimate(splits: int) -> tuple[float, NestedWgmma]:
        split = replace(schedule, splits=splits)
        tiles, blocks = nested_grid.turns(step, split, device)
        turns = ceil_div(tiles, blocks) * ceil_div(blocks * splits, device.multiprocessors)
        cycles = turns * (each_tile + ceil_div(columns, width * splits) * each_pass)
        return ISSUED * (START + cycles + merge_cycles(step, splits, device)), split

    state_bytes = 4 * prod((batches, rows, channels)) * registers_of(spec.accumulator.state)
    most = max(min(_SCRATCH // state_bytes, columns // (4 * width)), 1)
    fewest = fewest_splits(step, 1 if schedule.spread else schedule.lanes)
    counts = (1, 2, 3, 4, device.multiprocessors // grid.blocks[0])
    return min((estimate(max(min(count, most), fewest)) for count in counts), key=lambda found: found[0])

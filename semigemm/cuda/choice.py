"""Proposes schedules of each family for a step, from the device's properties, and ranks them by cost."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from math import prod

from semigemm.cuda import costs
from semigemm.cuda.costs import Estimate
from semigemm.cuda.device import Device
from semigemm.cuda.hopper import choice as hopper
from semigemm.cuda.kernels import batched, blocks, generic_grid, mma, tiled
from semigemm.cuda.kernels.axes import SECTOR, Traffic, is_flat, power_below, reads
from semigemm.cuda.kernels.limits import REGISTERS_PER_THREAD, RESERVED_SHARED, Unfit, require_room
from semigemm.cuda.kernels.module import registers_of
from semigemm.cuda.schedules import WARP, Batched, Mma, Schedule, Tiled
from semigemm.cuda.windows import choice as windows
from semigemm.planning.step import KernelSpec, Step
from semigemm.scalar.affine import ceil_div
from semigemm.scalar.dtypes import itemsize
from semigemm.scalar.expr import loads_in, valued_loads

_SEARCH_DEPTH = 256  # from which arg gains by searching a chunk again
_SHALLOW = 32  # terms, up to which a tile's loop cannot hide the loads and stores of an update in place
_LONGEST_LOOP = 2100  # instructions, beyond which an unrolled loop outgrows the instruction cache
_TILES = [  # block and thread
    ((128, 256, 8), (16, 16)),
    ((128, 128, 8), (16, 8)),
    ((64, 128, 16), (8, 8)),
    ((64, 64, 16), (8, 4)),
    ((64, 32, 16), (4, 4)),
    ((32, 32, 8), (4, 4)),
    ((128, 16, 8), (4, 4)),
    ((16, 128, 8), (4, 4)),
    ((32, 16, 8), (4, 2)),
    ((16, 16, 8), (2, 2)),
]
_NESTED_TILES = [((64, 64, 8), (8, 4)), ((32, 32, 8), (4, 4)), ((16, 16, 8), (2, 2))]
_WARP_TILES = {  # by the operands' itemsize: block and warp
    2: [((128, 256, 64), (64, 64)), ((128, 128, 32), (64, 64)),
        ((128, 128, 32), (32, 64)), ((64, 64, 64), (32, 32))],
    8: [((128, 128, 16), (32, 64)), ((64, 128, 16), (32, 64)),
        ((64, 64, 16), (32, 32)), ((32, 32, 16), (16, 16))],
}  # fmt: skip
_PER_TERM = {"ordered": 1.5, "settling": 1.5, "paired": 1}


def ranked(step: Step, device: Device) -> list[Schedule]:
    """The schedules worth trying, best first. Some may not fit the device; a generic one always does."""
    estimates = [*_generic(generic_grid.oriented(step), device), *windows.estimates(step, device)]
    if min(step.layout.sizes[1:3]) > 4:
        turned = blocks.oriented(step)
        estimates += [*_tiled(turned, device), *_mma(turned, device), *hopper.products(turned, device)]
    # Where the launch takes longer than the work, the generic kernel wins the tie: it is quickest to compile.
    floor = generic_grid.traffic_of(step).bytes / device.bytes_per_cycle
    estimates.sort(key=lambda estimate: max(costs.LAUNCH, max(estimate[0], floor) + estimate[0] / 4))
    return [*_batched(batched.oriented(step), device), *(schedule for _, schedule in estimates)]


def _generic(step: Step, device: Device) -> Iterator[Estimate]:
    spec, layout, traffic = step.spec, step.layout, generic_grid.traffic_of(step)
    batches, m, n, k = layout.sizes
    tiles = [(1, 1), (4, 4)] if step.shared else [(1, 1), (8, 1), (1, 8), (4, 1), (1, 4), (4, 4)]
    if batches * m * n * max(k, 1) <= 4 * device.multiprocessors * device.threads_per_multiprocessor:
        tiles = tiles[:1]  # too little work for a tile to matter, or to be worth another kernel
    sides = [4 * len(reads(side)) + costs.instructions(side, device) for side in (spec.left, spec.right)]
    contiguous = traffic.best([*layout.batch, *layout.rows, *layout.columns])
    for tile in tiles:
        state = prod(tile) * registers_of(spec.accumulator.state)
        if state > 64 and tile != (1, 1):
            continue
        schedule = generic_grid.spread(step, tile, device)
        loaded = 4 * (tile[0] * registers_of(spec.left) + tile[1] * registers_of(spec.right))
        registers = (
            20 + state + loaded + costs.instructions([*spec.left, *spec.right], device) + 32 * step.shared
        )
        fitting = costs.residents(schedule.threads, registers, 0, device)
        schedule = replace(schedule, resident=min(4 if prod(tile) <= 8 else 2, fitting))
        turn = 4 + tile[0] * sides[0] + tile[1] * sides[1] + prod(tile) * costs.per_term(spec, device)
        work = 50.0 + 25 * sum(map(len, layout.groups)) + 6 * prod(tile) * (1 + 4 * (schedule.lanes > 1))
        work += turn * k / (schedule.lanes * schedule.splits)
        count = batches * ceil_div(m, tile[0]) * ceil_div(n, tile[1]) * schedule.lanes
        cycles = costs.cycles(step, schedule, ceil_div(count, schedule.threads), 1.5 * work, device)
        for size, group, extent in zip(tile, (layout.rows, layout.columns), (m, n), strict=True):
            first = traffic.best(group) == contiguous
            parts_of_sectors = first and size > 1 and 1 < extent < size * SECTOR // 4 and schedule.lanes == 1
            read_again = not first and size < extent <= 4
            cycles += (parts_of_sectors or read_again) * traffic.bytes / device.bytes_per_cycle
        yield cycles, schedule


def _tiled(step: Step, device: Device) -> Iterator[Estimate]:
    spec, k = step.spec, step.layout.sizes[3]
    shortcuts = step.shared or not spec.accumulator.ranked or k >= _SEARCH_DEPTH
    reread = {load.value for load in loads_in(store.value for store in spec.stores)}
    is_shallow_update = k <= _SHALLOW and any(store.buffer in reread for store in spec.stores)
    for block, tile in _NESTED_TILES if step.shared or not is_flat(step.layout) else _TILES:
        if is_shallow_update and prod(tile) > _SHALLOW:
            continue
        with suppress(Unfit):
            schedule = Tiled(block, tile, shortcuts=shortcuts, lookahead=not costs.is_fused(spec))
            if (
                _is_plain_product(spec) and prod(tile) >= 64
            ):  # which is then as fast with either side transposed
                schedule = Tiled((*block[:2], 16), tile)
            yield from _tiled_splits(step, schedule, device)
            if step.shared:
                return


def _is_plain_product(spec: KernelSpec) -> bool:
    """Whether it sums products of two float32 arrays."""
    return spec.is_sum_of_products and all(
        side.op == "load" and side.dtype == "float32" for side in spec.operands
    )


def _tiled_splits(step: Step, schedule: Tiled, device: Device) -> Iterator[Estimate]:
    grid = tiled.grid(step, schedule, device, False, True)
    require_room(grid, device)
    kernel, (block, tile) = grid.variant, (schedule.block, schedule.thread)
    assert isinstance(kernel, tiled.TiledKernel)
    fold, outputs = kernel.fold, prod(tile) / (2 if kernel.fold.kind == "paired" else 1)
    per_term = 2 if fold.searched else _PER_TERM.get(fold.kind) or costs.per_term(step.spec, device)
    fragments = staging = 0.0
    registers = 30 + prod(tile) * tiled.state_words(fold) + 12 * kernel.nested
    for side, length in zip(kernel.sides, tile, strict=True):
        elements, loads = side.span * side.depth / schedule.threads, len(valued_loads(side.values))
        fragments += length * sum(map(itemsize, side.dtypes)) / 4
        registers += elements * (registers_of(side.values) + 2 * loads / side.width)
        staging += elements * (loads * (1 + 3 / side.width) + costs.instructions(side.values, device))
    registers += fragments * min(fold.terms, 3)
    if registers > REGISTERS_PER_THREAD or (outputs > 32 and (fold.searched or per_term > 4)):
        raise Unfit("its registers would spill")

    each_term = outputs * (1 if _is_plain_product(step.spec) else max(per_term, 2))  # instructions
    schedule = replace(
        schedule,
        resident=costs.residents(schedule.threads, registers, grid.shared, device),
        unroll=min(16, power_below(int(_LONGEST_LOOP / each_term))),
        lookahead=schedule.lookahead and not fold.searched,
    )
    turn = outputs * per_term + 0.8 * fragments + (staging + 20) / block[2]
    for splits in costs.split_counts(step, grid.blocks[0], block[2], schedule.resident, device):
        work = 400 + 8 * prod(tile) + turn * step.layout.sizes[3] / splits
        split = replace(schedule, splits=splits)
        yield costs.cycles(step, split, grid.blocks[0], work, device), split


def _mma(step: Step, device: Device) -> Iterator[Estimate]:
    dtype = mma.dtype_of(step.spec)
    if dtype is None or step.shared or (dtype == "float64" and device.float64_slowdown > 2):
        return
    for block, warp in _WARP_TILES[itemsize(dtype)]:
        with suppress(Unfit):
            yield from _mma_splits(step, Mma(block, warp), itemsize(dtype), device)


def _mma_splits(step: Step, schedule: Mma, size: int, device: Device) -> Iterator[Estimate]:
    grid, block, warp = mma.grid(step, schedule, device, False, True), schedule.block, schedule.warp
    require_room(grid, device)
    assert isinstance(grid.variant, mma.MmaKernel)
    registers = prod(warp) / WARP * max(1, size // 4) + 1.25 * sum(warp) * (0.6 if size == 2 else 0.8)
    schedule = replace(schedule, resident=costs.residents(schedule.threads, registers, grid.shared, device))
    turn = (prod(warp) + 12 * sum(warp)) / WARP * (1 / 16 if size == 2 else 0.7)
    for panel in grid.variant.panels:  # the L2 cache limits the copies, and lone halves wait for each other
        turn += panel.span / schedule.threads * (size if panel.width * size >= 4 else 80 / schedule.resident)
    for splits in costs.split_counts(step, grid.blocks[0], block[2], schedule.resident, device):
        work = 600 + prod(warp) / 4 + turn * ceil_div(step.layout.sizes[3], block[2] * splits) * block[2]
        split = replace(schedule, splits=splits)
        yield costs.cycles(step, split, grid.blocks[0], work, device), split


def _batched(step: Step, device: Device) -> Iterator[Batched]:
    """Many small products with a narrow side, unless the left matrices have the batch axis innermost."""
    spec, layout = step.spec, step.layout
    batches, m, n, k = layout.sizes
    if step.shared or batches < 2 * device.multiprocessors or n > 16 or not (4 < m <= 256 and 4 < k <= 256):
        return
    traffic = Traffic(step, reads(spec.left))
    if traffic.best(layout.batch) < traffic.best([*layout.rows, *layout.depth]):
        return
    columns, threads = ceil_div(n, ceil_div(n, 8)), min(256, device.threads_per_block)
    state = registers_of(spec.accumulator.state)
    room = device.shared_per_multiprocessor // 3 - RESERVED_SHARED
    held = 4 * n * (k * registers_of(spec.right) + m * state)
    most = min(32, batches // device.multiprocessors)

    # Three blocks share a multiprocessor. Left matrices are staged if that leaves a block a few of them.
    fitting = room // (held + 4 * m * (k | 1) * registers_of(spec.left))
    staged = Batched(power_below(min(fitting, most)), (1, columns, 4), threads, 1, 3, staged=True)
    rows, depth = 2 if columns * state <= 16 else 1, 16 if k > 96 else 8
    lanes = 1 if traffic.best(layout.rows) < traffic.best(layout.depth) else 8 if k >= 48 else 4
    entries = power_below(min(max(4, 2 * rows * threads // (lanes * m)), room // held, most))
    streamed = Batched(entries, (rows, columns, depth), threads, lanes, 2 if depth > 8 else 3)
    for schedule in (staged, streamed) if fitting >= 4 else (streamed, staged):
        yield schedule
        yield replace(schedule, entries=max(1, schedule.entries // 2), lanes=max(2, schedule.lanes))
        yield replace(schedule, entries=2 * schedule.entries, lanes=max(1, schedule.lanes // 2))

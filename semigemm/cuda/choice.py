"""The cost model: ranks schedules for a step by the cycles that the device would take.

A multiprocessor issues four warp instructions a cycle, and fewer if it holds few warps. The model counts the
instructions of every block, padding included, and never goes below the time to move the operands.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

from semigemm.cuda.device import Device
from semigemm.cuda.kernels import batched, blocks, generic_grid, mma, tiled
from semigemm.cuda.kernels.axes import SECTOR, Traffic, ceil_div, is_flat, power_below, reads
from semigemm.cuda.kernels.folds import Fold
from semigemm.cuda.kernels.limits import REGISTERS_PER_THREAD, RESERVED_SHARED
from semigemm.cuda.schedules import WARP, Batched, Mma, Schedule, Tiled
from semigemm.planning.step import KernelSpec, Step
from semigemm.scalar.dtypes import itemsize
from semigemm.scalar.expr import Expr, walk
from semigemm.scalar.operations import OPERATIONS

Estimate = tuple[float, Schedule]
_ISSUED = 4 * WARP  # thread instructions a cycle
_LAUNCH = 5000  # cycles that a second kernel adds
_SEARCH_DEPTH = 256  # from which arg gains by searching a chunk again
_TILES = [  # block and thread
    ((128, 256, 8), (16, 16)),
    ((128, 128, 8), (16, 8)),
    ((64, 128, 16), (8, 8)),
    ((64, 64, 16), (8, 4)),
    ((64, 32, 16), (4, 4)),
    ((32, 32, 8), (4, 4)),
    ((128, 16, 8), (4, 4)),
    ((16, 128, 8), (4, 4)),
    ((32, 16, 8), (2, 2)),
]
_SHARED_TILES = [((64, 64, 8), (8, 4)), *_TILES[-4:-3], *_TILES[-1:]]
_WARP_TILES = {  # by the operands' itemsize: block, warp and stages
    2: [((128, 256, 64), (64, 64), 3), ((128, 128, 64), (64, 64), 3), ((128, 128, 32), (64, 64), 3), ((64, 64, 64), (32, 32), 3)],
    8: [((128, 128, 16), (32, 64), 3), ((64, 128, 16), (32, 64), 3), ((64, 64, 16), (32, 32), 3), ((32, 32, 16), (16, 16), 3)],
}  # fmt: skip


def ranked(step: Step, device: Device) -> list[Schedule]:
    """The schedules worth trying, best first. Some may not fit the device; a generic one always does."""
    if small := list(_batched(step, device)):
        return [*small, generic_grid.spread(step, (1, 1), device)]
    estimates = list(_generic(step, device))
    if not step.spec.scatter and min(step.layout.sizes[1:3]) > 4:
        turned = blocks.oriented(step)
        estimates += [*_tiled(turned, device), *_mma(turned, device)]
    floor = generic_grid.traffic_of(step).bytes / device.bytes_per_cycle
    return [schedule for _, schedule in sorted(estimates, key=lambda pair: max(pair[0], floor) + pair[0] / 4)]


def _instructions(roots: tuple[Expr, ...], device: Device) -> float:
    total = 0.0
    for expr in walk(roots):
        if expr.op in OPERATIONS:
            slowdown = (
                device.float64_slowdown if expr.dtype == "float64" else max(1, itemsize(expr.dtype) // 4)
            )
            total += slowdown * (10 if blocks.is_costly(expr) and expr.op != "decay" else 1)
    return total


def _per_term(spec: KernelSpec, device: Device) -> float:
    fused = spec.product == "mul" and spec.accumulator.operation == "add"
    return _instructions(spec.update, device) / (1 + fused)


def _words(roots: tuple[Expr, ...]) -> int:
    return sum(max(1, itemsize(root.dtype) // 4) for root in roots)


def _cycles(work: float, blocks: int, threads: int, resident: int, device: Device) -> float:
    """The time of so many blocks, whose threads each run `work` instructions."""
    each = ceil_div(blocks, device.multiprocessors)
    warps = min(each, resident) * ceil_div(threads, WARP) / 4  # for each scheduler
    return work * each * max(threads, WARP) / _ISSUED * (warps + 0.5) / warps


def _merge_cycles(step: Step, splits: int, device: Device) -> float:
    size = prod(step.layout.sizes[:3]) * splits * 4 * _words(step.spec.accumulator.init)
    return (_LAUNCH + 3 * size / device.bytes_per_cycle) * (splits > 1)


def _split_counts(step: Step, blocks: int, depth: int, resident: int, device: Device) -> list[int]:
    room, most = device.multiprocessors * resident, step.layout.sizes[3] // (8 * depth)
    counts = {1, 2, 3, 4, device.multiprocessors // blocks, room // blocks} if blocks < 2 * room else {1}
    fewest = ceil_div(step.layout.sizes[3], 2**29)
    return sorted({max(1, fewest, min(count, most)) for count in counts})


def _generic(step: Step, device: Device) -> Iterator[Estimate]:
    spec, layout = (step := generic_grid.oriented(step)).spec, step.layout
    batches, m, n, k = layout.sizes
    traffic, words = generic_grid.traffic_of(step), _words(spec.accumulator.init)
    tiles = [(1, 1), (4, 4)] if step.shared else [(1, 1), (8, 1), (1, 8), (4, 1), (1, 4), (4, 4)]
    if batches * m * n * max(k, 1) <= 4 * device.multiprocessors * device.threads_per_multiprocessor:
        tiles = tiles[:1]  # too little work for a tile to matter, or to be worth another kernel
    sides = [4 * len(reads(side)) + _instructions(side, device) for side in (spec.left, spec.right)]
    contiguous = traffic.best([*layout.batch, *layout.rows, *layout.columns])
    for tile in (tile for tile in tiles if prod(tile) * words <= 32 or tile == (1, 1)):
        schedule = generic_grid.spread(step, tile, device)
        count = batches * ceil_div(m, tile[0]) * ceil_div(n, tile[1]) * schedule.lanes
        turn = 4 + tile[0] * sides[0] + tile[1] * sides[1] + prod(tile) * _per_term(spec, device)
        work = 50 + 25 * sum(map(len, layout.groups)) + 6 * prod(tile) * (1 + (schedule.lanes > 1) * 4)
        work += turn * k / (schedule.lanes * schedule.splits)
        total = ceil_div(count, schedule.threads) * schedule.splits
        cycles = 1.5 * _cycles(work, total, schedule.threads, 4, device) + _merge_cycles(
            step, schedule.splits, device
        )
        for size, group, extent in zip(tile, (layout.rows, layout.columns), (m, n), strict=True):
            if traffic.best(group) == contiguous and 1 < extent < size * SECTOR // 4 and schedule.lanes == 1:
                cycles += (
                    (size > 1) * traffic.bytes / device.bytes_per_cycle
                )  # stores would cover part of a sector
            elif traffic.best(group) != contiguous and size < extent <= 4:
                cycles += traffic.bytes / device.bytes_per_cycle  # the long side would be read several times
        yield cycles, schedule


def _registers(fold: Fold, block: tuple[int, int, int], tile: tuple[int, int], threads: int) -> float:
    left, right = _words(fold.spec.left), _words(fold.spec.right) / (1 + (fold.kind == "paired"))
    fragments = (tile[0] * left + tile[1] * right) * min(fold.terms, 3)
    return (
        prod(tile) * tiled.state_words(fold)
        + fragments
        + (block[0] * left + block[1] * right) * block[2] / threads
        + 44
    )


def _tiled(step: Step, device: Device) -> Iterator[Estimate]:
    spec, (batches, m, n, k) = step.spec, step.layout.sizes
    shortcuts = step.shared or not spec.accumulator.ranked or k >= _SEARCH_DEPTH
    fold = tiled.fold_for(step, shortcuts, device)
    per_term = 0.5 if fold.kind == "paired" else 2 if fold.searched else _per_term(spec, device)
    nested = step.shared or not is_flat(step.layout)
    for block, tile in _SHARED_TILES if nested else _TILES:
        threads = Tiled(block, tile).threads
        registers = _registers(fold, block, tile, threads) + 24 * nested
        if registers > REGISTERS_PER_THREAD or threads > device.threads_per_block:
            continue
        if per_term * prod(tile) * block[2] > 3000 and prod(tile) > 16:
            block = (*block[:2], 8)  # or the unrolled loop outgrows the instruction cache
            if per_term * prod(tile) * block[2] > 3000:
                continue
        shared = (
            8 * block[2] * (block[0] * _words(spec.left) + block[1] * _words(spec.right))
            + 2 * RESERVED_SHARED
        )
        resident = min(
            int(device.registers / threads / registers), device.shared_per_multiprocessor // shared, 8
        )
        resident = max(1, min(resident, device.threads_per_multiprocessor // threads))
        staged = sum(
            span * (3 * _words(side) + _instructions(side, device)) / threads
            for span, side in zip(block, (spec.left, spec.right), strict=False)
        )
        turn = (
            prod(tile) * per_term
            + (tile[0] * _words(spec.left) + tile[1] * _words(spec.right)) * 0.75
            + staged
        )
        count = batches * ceil_div(m, block[0]) * ceil_div(n, block[1])
        for splits in _split_counts(step, count, block[2], resident, device):
            work = 400 + 8 * prod(tile) + (turn + 20 / block[2]) * k / splits
            cycles = _cycles(work, count * splits, threads, resident, device) + _merge_cycles(
                step, splits, device
            )
            yield cycles, Tiled(block, tile, resident, splits, shortcuts)
        if step.shared:
            return


def _mma(step: Step, device: Device) -> Iterator[Estimate]:
    dtype, (batches, m, n, k) = mma.dtype_of(step.spec), step.layout.sizes
    if dtype is None or step.shared or (dtype == "float64" and device.float64_slowdown > 2):
        return
    size = itemsize(dtype)
    for block, warp, stages in _WARP_TILES[size]:
        schedule = Mma(block, warp, stages)
        shared = stages * (block[0] + block[1]) * (block[2] * size + 16) + RESERVED_SHARED
        registers = prod(warp) / WARP * max(1, size // 4) + 100
        resident = int(
            min(device.registers / schedule.threads / registers, device.shared_per_multiprocessor / shared)
        )
        turn = (prod(warp) + 12 * sum(warp)) / WARP * (1 / 16 if size == 2 else 0.7)
        count = batches * ceil_div(m, block[0]) * ceil_div(n, block[1])
        for splits in _split_counts(step, count, block[2], resident, device) if resident else ():
            work = 600 + prod(warp) / 4 + turn * ceil_div(k, block[2] * splits) * block[2]
            cycles = _cycles(work, count * splits, schedule.threads, resident, device)
            yield (
                cycles + _merge_cycles(step, splits, device),
                replace(schedule, resident=resident, splits=splits),
            )


def _batched(step: Step, device: Device) -> Iterator[Batched]:
    """Many small products with a narrow side, whose left matrices are contiguous."""
    spec, layout = (step := batched.oriented(step)).spec, step.layout
    batches, m, n, k = layout.sizes
    if step.shared or batches < 2 * device.multiprocessors or n > 16 or not 4 < m <= 256 or not 4 < k <= 256:
        return
    traffic = Traffic(step, reads(spec.left))
    if traffic.best(layout.batch) < traffic.best([*layout.rows, *layout.depth]):
        return
    columns, threads = ceil_div(n, ceil_div(n, 8)), min(256, device.threads_per_block)
    rows = 2 if columns * _words(spec.accumulator.init) <= 16 else 1
    lanes = (
        (8 if k >= 48 else 4 if k >= 12 else 2)
        if traffic.best(layout.depth) < traffic.best(layout.rows)
        else 1
    )
    each = 4 * n * (k * _words(spec.right) + m * _words(spec.accumulator.init))
    entries = power_below(
        min(device.shared_per_multiprocessor // 8 // each, 32, batches // device.multiprocessors)
    )
    for count, across in [
        (max(4, entries), lanes),
        (2 * max(4, entries), lanes),
        (max(4, entries), 2 * lanes),
        (1, lanes),
    ]:
        yield Batched(count, (rows, columns, 4), threads, across)

"""Ranks the schedules of a fused step, and says whether the best beats the step's parts run in blocks."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from math import prod

from semigemm.cuda import costs
from semigemm.cuda.device import Device
from semigemm.cuda.fusion.kernel import grid
from semigemm.cuda.fusion.outer import Outer
from semigemm.cuda.fusion.outline import FusedKernel
from semigemm.cuda.fusion.quotients import without_division
from semigemm.cuda.fusion.ranks import insertion_work
from semigemm.cuda.fusion.scores import SHORT, half_dtype
from semigemm.cuda.fusion.shares import LONGEST_RUN, shares_of
from semigemm.cuda.fusion.tensors import TensorOuter, half_product_dtype
from semigemm.cuda.fusion.tiles import HalfTile
from semigemm.cuda.hopper import nested_choice as on_wgmma
from semigemm.cuda.kernels.limits import REGISTERS_PER_THREAD, Unfit, require_room
from semigemm.cuda.kernels.module import registers_of
from semigemm.cuda.kernels.split import fewest_splits
from semigemm.cuda.schedules import WARP, Nested
from semigemm.planning.fusion.fused import Fused
from semigemm.scalar.affine import ceil_div
from semigemm.scalar.expr import Expr, walk

_FEW_CHANNELS = 8  # up to which each thread may keep a state for all of them
_SCRATCH = 1 << 24  # the most bytes of partial states, unless accuracy needs more
_SPARE = 40  # registers for addresses and for the steps of a function
_SELECTING, _SORTING = 3, 20_000  # instructions of a top-k that is not fused: for a term and rank; for a row
_STAGING = 8  # instructions that take one element to shared memory
_DIVIDING = 4  # instructions of a quotient by a reciprocal
_WAIT = 400  # instructions' worth of waiting for a tile, which other blocks on the multiprocessor fill
_NARROWEST = 32  # rows or columns of a tile of the kernels that would make the blocks
_UNTILED = 64  # instructions' worth of loading, for a term that reads all three pairs of its indices
_TENSOR_TERMS = 12  # that tensor cores take in the time of one instruction, with their fragments' loads

# The thread tile and the lanes, from large blocks to those for few rows or for few columns.
_SHAPES = [((8, 8), 16), ((8, 4), 16), ((4, 4), 16), ((4, 8), 8), ((4, 4), 32), ((2, 2), 32), ((1, 2), 32)]
_SHAPES += [((8, 8), 8), ((8, 8), 4)]  # taller blocks, which stage a deep product's columns less often
_SHAPES += [((8, 8), 2), ((4, 8), 1), ((1, 16), 1), ((4, 4), 4), ((4, 4), 1), ((2, 2), 2), ((1, 1), 1)]
_TENSOR_SHAPES = [((8, 16), 4), ((4, 16), 4), ((2, 16), 4), ((2, 4), 4)]


def pays(step: Fused, device: Device) -> bool:
    """Whether a schedule fits, and is expected to be faster than blocks."""
    found = ranked(step, device)
    return bool(found) and found[0][0] < cycles_in_blocks(step, device)


@lru_cache(maxsize=64)
def ranked(step: Fused, device: Device) -> list[tuple[float, Nested]]:
    """The schedules that fit, each with an estimate of its cycles, the fastest first."""
    found = []
    for schedule in dict.fromkeys(_candidates(step, device)):
        with suppress(Unfit):
            found.append(_tuned(step, schedule, device))
    spec = step.spec
    folding = 1 if spec.has_channels else _operations(spec.update, device)
    found += on_wgmma.estimates(step, device, _operations(spec.left, device) + folding)
    return sorted(found, key=lambda estimate: estimate[0])


def cycles_in_blocks(step: Fused, device: Device) -> float:
    """An estimate for the step's parts as kernels of their own, which write each score and read it again."""
    spec, (batches, rows, channels, columns) = step.spec, step.layout.sizes
    pairs = batches * rows * columns
    padding = prod(ceil_div(side, _NARROWEST) * _NARROWEST / side for side in (rows, columns))
    selecting = _SELECTING * max(channels, 8) + _SORTING / columns
    outer = selecting if spec.ranking else channels * _operations(spec.update, device)
    if half_product_dtype(spec) and device.capability >= (8, 0):
        outer /= 2 * _TENSOR_TERMS
    if spec.own and spec.right:  # which is no product of two sides, so it would get the generic kernel
        outer += channels * _UNTILED
    each = _operations(spec.left, device) + outer
    for number, (product, depth) in enumerate(zip(spec.products, step.depths, strict=True)):
        terms = depth.extent * _operations(product.update, device)
        if product.is_sum_of_products and device.capability >= (8, 0):  # `Mma` keeps its pipeline full
            is_double = product.term[0].dtype == "float64"
            terms /= 2 * _TENSOR_TERMS if half_dtype(spec, number) else 2 if is_double else 1
        each += 1.25 * padding * terms + _STAGING * depth.extent * (1 / rows + 1 / columns)
    traffic = 8 * max(registers_of(spec.z), 1) / device.bytes_per_cycle
    return 2 * costs.LAUNCH + pairs * (each / (4 * WARP * device.multiprocessors) + traffic)


def _candidates(step: Fused, device: Device) -> Iterator[Nested]:
    spec, (_, _, channels, columns) = step.spec, step.layout.sizes
    channels = 1 if spec.ranking else channels
    deepest = max((depth.extent for depth in step.depths), default=1)
    has_halves = any(half_dtype(spec, number) for number in range(len(spec.products)))
    shapes = [(*shape, False) for shape in _SHAPES] + [
        (*shape, True) for shape in _TENSOR_SHAPES if has_halves
    ]
    for thread, lanes, tensor in shapes:
        if spec.ranking and lanes == 1 < thread[0]:  # the threads' lists would lie in the same banks
            continue
        whole, width = max(_power_above(deepest), 16 if tensor else 1), lanes * thread[1]
        # Shallow products take several passes over a tile, so that barriers are rare.
        widest = min(max(2048 // whole, 128 if tensor else 1), 512, _power_above(columns))
        tiles = [(max(widest, width), whole), (width, whole), *((width, d) for d in (64, 16) if d < whole)]
        ways = [(min(channels, _FEW_CHANNELS // 2), False), (min(channels, _FEW_CHANNELS), False)]
        if channels > _FEW_CHANNELS // 2 and lanes > 1:
            ways += [(max(min(_power_above(channels), most), lanes), True) for most in (128, 64, 32)]
        for threads in {min(count, device.threads_per_block) for count in (128, 256)}:
            for tile in tiles:
                for count, spread in ways:
                    block = threads // lanes * thread[0], *tile
                    yield Nested(block, thread, lanes, count, spread, tensor)


def _tuned(step: Fused, schedule: Nested, device: Device) -> tuple[float, Nested]:
    """The schedule with its residents and its best number of splits, and its cycles."""
    launch = grid(step, schedule, device, False, True)
    require_room(launch, device)
    kernel, blocks, spec = launch.variant, launch.blocks[0], step.spec
    assert isinstance(kernel, FusedKernel)
    registers = _registers(kernel)
    if registers > REGISTERS_PER_THREAD:
        raise Unfit("its registers would spill")
    resident = min(costs.residents(schedule.threads, registers, launch.shared, device), 4)
    schedule, columns = replace(schedule, resident=resident), step.layout.sizes[3]
    once, each_tile, each_pass = _work(step, kernel, resident, device)

    def estimate(splits: int) -> tuple[float, Nested]:
        span = ceil_div(columns, splits)
        work = (
            once
            + ceil_div(span, schedule.block[1]) * each_tile
            + ceil_div(span, schedule.pass_columns) * each_pass
            + insertion_work(step, schedule, span)
        )
        split = replace(schedule, splits=splits)
        doubt = 1 if splits == 1 else 1.03  # a split must gain more than the model can be trusted with
        cycles = costs.cycles(step, split, blocks, work, device)
        return doubt * _tail(blocks * splits, schedule, device) * cycles, split

    state_bytes = 4 * prod(step.layout.sizes[:3]) * registers_of(spec.accumulator.state)
    most = max(min(_SCRATCH // state_bytes, columns // (4 * schedule.block[1]), 2**15), 1)
    fewest = fewest_splits(step, 1 if schedule.spread else schedule.lanes)
    filling = device.multiprocessors * resident // blocks
    counts = {max(min(count, most), fewest) for count in (1, 2, 3, 4, 6, 8, filling, 2 * filling)}
    return min(map(estimate, sorted(counts)), key=lambda found: found[0])


def _tail(blocks: int, schedule: Nested, device: Device) -> float:
    """The factor for a last wave that leaves a multiprocessor too few warps to hide their waits."""
    each = ceil_div(blocks, device.multiprocessors)
    is_thin = each > schedule.resident and (each % schedule.resident) * schedule.threads == 4 * WARP
    return 1 + 0.5 / each if is_thin and not schedule.tensor else 1


def _registers(kernel: FusedKernel) -> int:
    spec, (height, width), channels = kernel.spec, kernel.schedule.thread, shares_of(kernel.schedule)[2].count
    scores, states = height * width * registers_of(spec.z), height * channels * registers_of(spec.update)
    fragments = [
        2 * (height * registers_of(product.a) + width * registers_of(product.b)) for product in spec.products
    ]
    weights = height * registers_of(spec.x) + width * registers_of((*spec.y, *spec.a))
    own = height * channels * registers_of(spec.u)
    if isinstance(kernel.outer, TensorOuter):
        return _SPARE + states + scores + weights + 2 * height
    if kernel.schedule.spread:  # the scores are gone by the time that the channels are folded
        folding = own + 2 * (height * registers_of(spec.a) + channels * registers_of(spec.b))
        return _SPARE + states + max(scores + max([weights, *fragments]), folding)
    if kernel.outer.held:  # what the product and the channels have in common stays in registers
        scores += (height * width - height - width) * channels
    if type(kernel.outer) is Outer and without_division(spec)[0]:
        scores += height * width
    return (
        _SPARE + states + scores + max([weights + own + width * channels * registers_of(spec.b), *fragments])
    )


def _work(step: Fused, kernel: FusedKernel, resident: int, device: Device) -> tuple[float, float, float]:
    """A thread's instructions: once, for each tile of columns, and for each pass."""
    spec, schedule, (height, width) = step.spec, kernel.schedule, kernel.schedule.thread
    staging = dict.fromkeys("MNC", _WAIT / resident**2)
    for tile, _ in kernel.tiles():
        cells = tile.places.count * tile.lines.count * len(tile.values)
        each = _STAGING if isinstance(tile, HalfTile) else 2 * _STAGING  # which pass through registers
        staging[tile.places.size] += each * cells / schedule.threads / tile.width
    once, each_tile = staging["M"], staging["N"] + staging["C"] - _WAIT / resident**2
    quotient, weights = without_division(spec)
    dividing = _DIVIDING + _operations(quotient.args[:1], device) if quotient else 0
    each_pass = 20 + height * width * (_operations(weights, device) + dividing)
    for scorer, product, depth in zip(kernel.scorers, spec.products, step.depths, strict=True):
        reads = (height * registers_of(product.a) + width * registers_of(product.b)) / LONGEST_RUN
        if isinstance(scorer.left, HalfTile):
            each_pass += max(depth.extent, 16) * max(height * width / _TENSOR_TERMS, (2 * height + width) / 4)
        else:
            arithmetic = height * width * _operations(product.update, device)
            each_pass += depth.extent * _with_reads(arithmetic, reads) + 20 * (depth.extent > SHORT)
        if scorer.chunked:
            each_tile += (staging["M"] + staging["N"]) * ceil_div(depth.extent, schedule.block[2])
    channels, update = shares_of(schedule)[2].count, _operations(spec.update, device)
    if isinstance(kernel.outer, TensorOuter):
        each_pass += height * width * (2 + schedule.channels / _TENSOR_TERMS)
    elif schedule.spread:
        reads = (height * registers_of(spec.a) + channels * registers_of(spec.b)) / LONGEST_RUN
        each_pass += schedule.pass_columns * _with_reads(height * channels * update, reads)
    else:
        each_pass += height * width * channels * update
        once += (
            height
            * channels
            * schedule.lanes.bit_length()
            * (4 + _operations(spec.accumulator.merge, device))
        )
    return once + 20 * height * channels, each_tile, each_pass


def _with_reads(arithmetic: float, reads: float) -> float:
    """Shared memory serves a warp's vector in four cycles, and a warp that waits for it issues nothing."""
    return max(arithmetic + 3 * reads, 16 * reads)


def _operations(roots: Iterable[Expr], device: Device) -> float:
    """The instructions of these expressions, where a product and the sum that takes it are one."""
    roots = tuple(roots)
    sums = [expr for expr in walk(roots) if expr.op == "add" and any(arg.op == "mul" for arg in expr.args)]
    merged = sum(device.float64_slowdown if expr.dtype == "float64" else 1 for expr in sums)
    return costs.instructions(roots, device) - merged


def _power_above(number: int) -> int:
    return 1 << (number - 1).bit_length()

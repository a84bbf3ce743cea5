"""Chooses the tiles of a fused step, and says whether that step beats its parts run in blocks."""

from dataclasses import replace
from math import prod

from semigemm.cpu.blocking import GATHER_LANES, Blocking, by_locality
from semigemm.cpu.costs import instructions
from semigemm.cpu.emit.variant import FusedVariant
from semigemm.cpu.launch import THREAD_CYCLES, Kernel
from semigemm.cpu.processor import Processor
from semigemm.cpu.runs import cut, round_up
from semigemm.cpu.schedule import Schedule
from semigemm.planning.fusion.fused import MOST_RANKS, Fused, FusedSpec
from semigemm.planning.precision import MOST_ROUNDINGS, drifts
from semigemm.planning.step import KernelSpec
from semigemm.scalar.affine import ceil_div
from semigemm.scalar.dtypes import itemsize
from semigemm.scalar.expr import walk

_COLUMNS = 48  # in a run, whose scores then take a quarter of the level 1 cache
_MOST_ROWS, _MOST_CHANNELS = 1024, 256  # in a block
_DEEPEST = 512  # terms of a score, beyond which storing it costs nothing beside computing it
_FEWEST_ROWS = 4  # with fewer, too many lanes are idle
_FEWEST_COLUMNS = 32  # with fewer, packing a deep row costs more than storing its scores
_MOST_STORED = 1 << 23  # such scores; more are not worth their memory
_FEW_ROWS = 1 << 11  # with no more in all, the columns are cut up to keep the cores busy
_MANY_TASKS = 32
_LONGEST_TILE = 128  # instructions


def pays(step: Fused) -> bool:
    """Whether the fused kernel is expected to be faster than blocks."""
    batches, rows, channels, columns = step.layout.sizes
    deepest = max((depth.extent for depth in step.depths), default=0)
    is_narrow = deepest >= GATHER_LANES and columns < _FEWEST_COLUMNS and not step.spec.ranking
    if is_narrow and batches * rows * columns <= _MOST_STORED:
        return False
    return rows >= _FEWEST_ROWS and max(channels, deepest) <= _DEEPEST


def kernel_for(step: Fused, given: Schedule | None, processor: Processor, threads: int) -> Kernel:
    spec, layout, forms = step.spec, step.layout, len(step.spec.forms)
    schedule = given or _schedule(step, processor, threads)
    if spec.ranking:  # a block holds all the ranks, and one word has a bit for each lane
        block = MOST_RANKS, *schedule.block[1:]
        schedule = replace(schedule, lanes=min(schedule.lanes, 64), block=block)
    (_, _, channels, columns), (height, width, terms) = layout.sizes, schedule.block
    if drifts(spec.accumulator):  # each run of columns is summed from zero
        schedule = replace(schedule, pieces=max(schedule.pieces, ceil_div(columns, terms * MOST_ROUNDINGS)))
    most = min(_tile(spec, _registers(spec, schedule.lanes, processor), processor), height)
    together = next(count for count in range(most, 0, -1) if channels % count == 0)
    rows = (*layout.batch, *by_locality(layout.rows))
    blocking = Blocking(
        schedule,
        cut(layout.columns, forms, height, grain=together),
        cut(rows, forms, width, within=len(layout.rows), grain=schedule.lanes),
        cut(layout.depth, forms, terms, grain=schedule.rows),
        (None,) * forms,
    )
    shallow = tuple(depth.extent < GATHER_LANES or 1 not in depth.strides for depth in step.depths)
    variant = FusedVariant(
        spec,
        "fused",
        schedule.lanes,
        schedule.rows,
        terms,
        blocking.pattern,
        split=schedule.pieces > 1,
        whole=False,
        slow_extrema=False,
        channels=together,
        shallow=shallow,
    )
    products = tuple(cut((depth,), forms, depth.extent) for depth in step.depths)
    return Kernel(variant, blocking, _cycles(step, schedule.lanes, processor), processor, products)


def _schedule(step: Fused, processor: Processor, threads: int) -> Schedule:
    spec, (batches, rows, channels, columns) = step.spec, step.layout.sizes
    parts = spec.products or (spec,)
    simple = all(len(part.update) == 1 and instructions(part.update) <= 4 for part in parts)
    narrowest = max(processor.vector_bytes // max(map(_width, parts)), 2)
    lanes = min(narrowest * (4 if simple and processor.registers >= 32 else 2), 64)
    while lanes > narrowest and 4 * (round_up(rows, lanes) - round_up(rows, narrowest)) > rows:
        lanes //= 2
    tile = min(_tile(part, _registers(part, lanes, processor), processor) for part in parts)

    # What is packed for a block's rows takes up to half of the level 2 cache.
    pairs = zip(spec.products, step.depths, strict=True)
    row_bytes = sum(depth.extent * itemsize(a.dtype) for product, depth in pairs for a in product.a)
    row_bytes += min(channels, _MOST_CHANNELS) * sum(itemsize(x.dtype) for x in (*spec.update, *spec.own))
    width = min(max(processor.level2 // 2 // row_bytes // lanes, 1) * lanes, _MOST_ROWS)

    # Only `pieces` can change a bit, so it ignores the number of threads.
    shares, pieces = int(_cycles(step, lanes, processor) / THREAD_CYCLES), 1
    shortest = 16 * _COLUMNS * (channels if spec.ranking else 1)  # each piece of a top-k starts with no bar
    if batches * rows <= _FEW_ROWS:
        pieces = max(min(shares, _MANY_TASKS // (batches * ceil_div(rows, width)), columns // shortest), 1)
    crew = min(shares, threads)
    while crew > 1 and width > lanes and batches * ceil_div(rows, width) * pieces < 4 * crew:
        width = round_up(width // 2, lanes)
    return Schedule("fused", lanes, tile, (_MOST_CHANNELS, width, round_up(_COLUMNS, tile)), pieces)


def _width(part: KernelSpec) -> int:
    """The bytes in a lane of the widest value of the update."""
    return max(itemsize(expr.dtype) for expr in walk(part.update))


def _registers(part: KernelSpec, lanes: int, processor: Processor) -> int:
    return ceil_div(lanes * _width(part), processor.vector_bytes)


def _tile(part: KernelSpec, registers: int, processor: Processor) -> int:
    """The states that fit in the registers beside the left side, when each vector takes `registers`."""
    work = max(instructions(part.update), 1)
    spare = processor.registers - registers * len(part.a) - len(part.b) - (2 if work <= 4 else 4)
    return max(min(spare // (registers * len(part.update)), _LONGEST_TILE // (registers * work), 8), 1)


def _cycles(step: Fused, lanes: int, processor: Processor) -> float:
    spec: FusedSpec = step.spec
    batches, rows, channels, columns = step.layout.sizes
    channels = 1 if spec.ranking else channels
    turns = [*zip(spec.products, (depth.extent for depth in step.depths), strict=True), (spec, channels)]
    each = sum(
        count * instructions(part.update) * _registers(part, lanes, processor) for part, count in turns
    )
    each += instructions(spec.left) * _registers(spec, lanes, processor)
    packing = sum(count for _, count in turns) * batches * (rows + columns)
    return prod((batches, ceil_div(rows, lanes), columns)) * (2 + each / 2) + packing

"""Checks a fused schedule's limits, and makes its kernel's tiles and its grid."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod

from semigemm.cuda.device import Device
from semigemm.cuda.fusion.outer import Outer
from semigemm.cuda.fusion.outline import FusedKernel, names_of
from semigemm.cuda.fusion.ranks import Ranks, list_bytes
from semigemm.cuda.fusion.scores import SHORT, Scorer, half_dtype
from semigemm.cuda.fusion.screens import screen_for
from semigemm.cuda.fusion.shares import shares_of
from semigemm.cuda.fusion.tensors import TensorOuter, outer_half_dtype
from semigemm.cuda.fusion.tiles import HalfTile, Span, Tile, WideTile
from semigemm.cuda.kernels.axes import Table
from semigemm.cuda.kernels.blocks import VECTOR
from semigemm.cuda.kernels.limits import require, require_powers_of_two, require_registers
from semigemm.cuda.kernels.module import Alignment, Grid, Words, registers_of
from semigemm.cuda.schedules import WARP, Nested
from semigemm.planning.fusion.fused import Fused, FusedSpec
from semigemm.planning.step import Axis, Step, is_plain
from semigemm.scalar.affine import ceil_div
from semigemm.scalar.dtypes import itemsize
from semigemm.scalar.expr import Expr


def grid(step: Step, schedule: Nested, device: Device, splits: bool, aligned: bool) -> Grid:
    assert isinstance(step, Fused)
    if step.spec.ranking:  # its channels are ranks, which every block keeps in shared memory
        schedule = replace(schedule, channels=1, spread=False)
    _check(step, schedule, device)
    spec, layout, table = step.spec, step.layout, Table.holding(step, len(step.spec.forms))
    rows, plain = (
        Span("M", "m0", schedule.block[0], table if layout.rows[1:] else None),
        replace(schedule, splits=1),
    )
    scorers, alignments = [], []
    for number in range(len(spec.products)):
        scorer, needs = _scorer(step, plain, number, rows, aligned)
        scorers.append(scorer)
        alignments += needs
    is_one_pass = schedule.pass_columns == schedule.block[1]
    require(
        is_one_pass or not any(s.chunked for s in scorers), "a product deeper than the block needs one pass"
    )
    outer = _outer_for(spec, schedule)(spec, plain, rows, splits, tuple(_held(step, schedule, scorers)))
    channel_tile, needs = _channel_tile(step, plain, aligned)
    alignments += needs
    kernel = FusedKernel(spec, plain, table, tuple(scorers), outer, channel_tile)

    batches, m, channels, n = layout.sizes
    down, across = (
        ceil_div(m, schedule.block[0]),
        1 if spec.ranking else ceil_div(channels, schedule.channels),
    )
    span = ceil_div(n, schedule.pass_columns * schedule.splits) * schedule.pass_columns
    words: Words = {"M": m, "N": n, "C": channels, "TILES_DOWN": down, "TILES_ACROSS": across, "SPAN": span}
    axes = {"M": layout.rows[-1:], "N": layout.depth, "C": layout.columns}
    for number, depth in enumerate(step.depths):
        words[f"K{number}"], axes[f"K{number}"] = depth.extent, (depth,)
    for form, origin in enumerate(layout.origins):
        words[f"F{form}"] = origin
        for letter, group in axes.items():
            words[f"F{form}_{letter}"] = (
                group[0].strides[form] if group and form < len(group[0].strides) else 0
            )
    words |= table.words(BATCH=layout.batch, ROW=layout.rows)
    shared = sum(sum(tile.sizes()) for tile, _ in kernel.tiles()) + sum(kernel.outer.sizes())
    shared += list_bytes(step, schedule)
    return Grid(kernel, (batches * down * across, schedule.splits), shared, words, tuple(alignments))


def _outer_for(spec: FusedSpec, schedule: Nested) -> type[Outer]:
    if spec.ranking:
        return Ranks
    if outer_half_dtype(spec, schedule):
        return TensorOuter
    return Outer if schedule.spread else screen_for(spec)


def _held(step: Fused, schedule: Nested, scorers: Sequence[Scorer]) -> Iterator[tuple[Expr, str]]:
    """Each value of a channel that is also a short product's term, with the register that holds it.

    In `F[i,k] := D[i,j] * (X[i,k] - Y[j,k])`, the compiler then reuses the differences that made `D`.
    """
    spec, layout = step.spec, step.layout
    (channels,), loops = layout.columns, (*layout.batch, *layout.rows, *layout.depth)

    def elements(load: Expr, along: Axis) -> tuple[object, ...]:
        form = load.args[0].value
        strides = (axis.strides[form] for axis in (along, *loops))
        return step.buffers[load.value], load.dtype, layout.origins[form], *strides

    for scorer, depth in zip(scorers, step.depths, strict=True):
        if schedule.spread or not (scorer.short and depth.extent == channels.extent == schedule.channels):
            continue
        for tile, index, wanted in (
            (scorer.left, "i", zip(spec.u, spec.own, strict=True)),
            (scorer.right, "j", zip(spec.b, spec.right, strict=True)),
        ):
            terms = zip(tile.values, tile.names, strict=True)
            names = {elements(value, depth): name for value, name in terms if is_plain(value)}
            for variable, value in wanted:
                if is_plain(value) and (name := names.get(elements(value, channels))):
                    yield variable, f"{name}[c, {index}]"


def _check(step: Fused, schedule: Nested, device: Device) -> None:
    spec, block, tile, lanes = step.spec, schedule.block, schedule.thread, schedule.lanes
    require_powers_of_two(block=block, thread=tile, lanes=lanes)
    require(tile[0] <= block[0] and schedule.pass_columns <= block[1], "a pass must fit in the block tile")
    require(lanes <= WARP <= schedule.threads, "it needs whole warps, and a row's lanes in one warp")
    require(not spec.ranking or tile[1] <= WARP // 2, "a thread of a top-k scores at most 16 columns at once")
    if schedule.spread:
        require_powers_of_two(channels=schedule.channels)
        require(schedule.channels >= lanes, "spread channels must be no fewer than the lanes")
    if schedule.tensor:
        require(device.capability >= (8, 0), "its tensor cores need compute capability 8.0")
        fits = lanes == 4 and tile[0] >= 2 and tile[1] >= 4 and block[2] >= 16
        require(fits, "tensor cores need 4 lanes, a thread tile of 2 × 4 or more, and a depth of 16 or more")
        halves = (half_dtype(spec, number) for number in range(len(spec.products)))
        require(any(halves), "tensor cores take only a plain sum of products in float16 or bfloat16")
    states = tile[0] * shares_of(schedule)[2].count * registers_of(spec.accumulator.state)
    require_registers(prod(tile) * registers_of(spec.z) + states)


def _scorer(
    step: Fused, schedule: Nested, number: int, rows: Span, aligned: bool
) -> tuple[Scorer, list[Alignment]]:
    product, depth = step.spec.products[number], step.depths[number]
    dtype = half_dtype(step.spec, number) if schedule.tensor else None
    short = not dtype and depth.extent <= min(SHORT, schedule.block[2])
    chunked = depth.extent > schedule.block[2]
    lines = Span(f"K{number}", "k0" if chunked else "0", depth.extent if short else schedule.block[2])
    sides = [
        (names_of(product.a, f"left{number}_"), product.left, rows),
        (names_of(product.b, f"right{number}_"), product.right, Span("N", "n0", schedule.block[1])),
    ]
    tiles: list[Tile] = []
    alignments: list[Alignment] = []
    for names, values, places in sides:
        if dtype:
            needs = _alignment(step, values[0], depth) if aligned else []
            tiles.append(HalfTile(names, values, places, lines, True, dtype, bool(needs)))
            alignments += needs
        elif aligned and not short and (needs := _wide(step, values, depth, lines)):
            tiles.append(WideTile(names, values, places, lines, along_lines=True))
            alignments += needs
        else:
            tiles.append(Tile(names, values, places, lines, along_lines=not short))
    return Scorer(step.spec, schedule, number, tiles[0], tiles[1], chunked, short), alignments


def _channel_tile(step: Fused, schedule: Nested, aligned: bool) -> tuple[Tile, list[Alignment]]:
    spec, names = step.spec, names_of(step.spec.b)
    columns, channels = Span("N", "n0", schedule.block[1]), Span("C", "c0", schedule.channels)
    if dtype := outer_half_dtype(spec, schedule):
        needs = _alignment(step, spec.right[0], step.layout.columns[0]) if aligned else []
        return HalfTile(names, spec.right, columns, channels, True, dtype, bool(needs), is_summed=True), needs
    places, lines = (channels, columns) if schedule.spread else (columns, channels)
    return Tile(names, spec.right, places, lines), []


def _alignment(step: Fused, load: Expr, depth: Axis) -> list[Alignment]:
    """How the address must be aligned for a whole vector of a product's terms to move as one, if it can."""
    form, size = load.args[0].value, itemsize(step.spec.buffers[load.value])
    others = (axis.strides[form] for group in step.layout.groups for axis in group if axis is not depth)
    if depth.strides[form] != 1 or any(count * size % VECTOR for count in (depth.extent, *others)):
        return []
    return [(load.value, step.layout.origins[form] * size, VECTOR)]


def _wide(step: Fused, values: tuple[Expr, ...], depth: Axis, lines: Span) -> list[Alignment]:
    """The same, if a side is one array's elements as they are stored, and its tile holds whole vectors."""
    value, *others = values
    if others or not is_plain(value) or value.dtype != step.spec.buffers[value.value]:
        return []
    size = itemsize(value.dtype)
    return _alignment(step, value, depth) if size >= 4 and lines.count * size >= VECTOR else []

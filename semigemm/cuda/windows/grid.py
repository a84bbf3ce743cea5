"""Checks a window kernel's limits, and works out its words."""

from math import prod

from semigemm.cuda.device import Device
from semigemm.cuda.kernels.axes import Table
from semigemm.cuda.kernels.limits import require, require_registers
from semigemm.cuda.kernels.module import Grid, Words, registers_of
from semigemm.cuda.schedules import Windowed
from semigemm.cuda.windows.kernel import WindowKernel
from semigemm.cuda.windows.shape import TILE_AXES, Shape, Slide, shape_of
from semigemm.cuda.windows.tile import TileAxis
from semigemm.planning.step import Axis, Step
from semigemm.scalar.affine import ceil_div
from semigemm.scalar.build import substitute
from semigemm.scalar.expr import Expr
from semigemm.semiring.accumulator import Accumulator


def grid(step: Step, schedule: Windowed, device: Device, splits: bool, aligned: bool) -> Grid:
    require(not step.spec.scatter, "only the generic kernel can scatter")
    return grid_of(step, shape_of(step), schedule)


def grid_of(step: Step, shape: Shape, schedule: Windowed) -> Grid:
    spec, forms = step.spec, range(len(step.spec.forms))
    require_registers(schedule.outputs * registers_of(spec.accumulator.state))

    # 1. The tile's axes. One that has a single output and a single thread is left out.
    slides: dict[TileAxis, Slide] = {}
    for at, (name, slide, threads) in enumerate(zip(TILE_AXES, shape.slides, schedule.shape, strict=True)):
        moved, tapped = (frozenset(form for form in forms if axis.strides[form]) for axis in slide[:2])
        outputs = schedule.outputs if at == shape.running else 1
        axis = TileAxis(name, threads, outputs, slide.taps.extent, *slide[2:], moved, tapped)
        if at == shape.running:
            running = axis
        if at == shape.running or max(threads, slide.outputs.extent, axis.taps) > 1:
            slides[axis] = slide
    outer = [axis for axis in slides if axis is not running and axis.taps > 1]
    loops = (*sorted(outer, key=lambda axis: -slides[axis].taps.strides[-1]), running)

    # 2. The words. The table's columns are the forms, then `k` or the tile's start along each axis.
    words: Words = {f"F{form}": step.layout.origins[form] for form in forms}
    width, tiles = len(forms) + len(slides), list(shape.batch)
    for at, (axis, slide) in enumerate(slides.items()):
        words |= {axis.constant("EXTENT"): slide.outputs.extent, axis.constant("K"): slide.taps.strides[-1]}
        for form in forms:
            stride = slide.outputs.strides[form]
            words[axis.constant(f"F{form}")] = stride
            words[axis.constant(f"F{form}_TAP")] = slide.taps.strides[form]
            words[axis.constant(f"F{form}_POSITION")] = stride // axis.stride
        strides = (*slide.outputs.strides, *[0] * at, 1)
        tiles.append(Axis(ceil_div(slide.outputs.extent, axis.tile), tuple(s * axis.tile for s in strides)))
    reach = max(
        (sum(_reach(axis, slide, form) for axis, slide in slides.items()) for form in forms), default=0
    )
    require(reach < 2**31, f"a tile's offsets must fit 32 bits, and reach {reach:,}")
    channels = prod(axis.extent for axis in shape.channels)
    groups = {
        "TILE": [axis for axis in tiles if axis.extent > 1],
        "CHANNEL": shape.channels if channels else (),
    }
    table = Table(max(Table.holding(step, width).capacity, sum(map(len, groups.values()))), width)
    words |= table.words(**{name: [_widened(a, width) for a in axes] for name, axes in groups.items()})
    words["CHANNELS"] = channels

    apart = [axis.strides[-1] for axis in (*shape.channels, *(slides[each].taps for each in loops))]
    update = shape.update
    if spec.accumulator.ranked and apart != sorted(apart, reverse=True):
        update = _in_any_order(update, spec.accumulator)
    kernel = WindowKernel(
        spec, schedule, table, tuple(slides), loops, update, shape.staged, shape.weights, channels != 1
    )
    return Grid(kernel, (prod(axis.extent for axis in tiles), 1), kernel.areas[-1], words)


def _reach(axis: TileAxis, slide: Slide, form: int) -> int:
    """The most that a form moves along one axis of a tile."""
    outputs = min(axis.tile, slide.outputs.extent)
    return abs(slide.outputs.strides[form]) * (outputs - 1) + abs(slide.taps.strides[form]) * (axis.taps - 1)


def _widened(axis: Axis, width: int) -> Axis:
    return Axis(axis.extent, (*axis.strides, *[0] * (width - len(axis.strides))))


def _in_any_order(update: tuple[Expr, ...], accumulator: Accumulator) -> tuple[Expr, ...]:
    """With arg, a step needs its terms in rising order of `k`. A merge with one term's state does not."""
    alone = substitute(update, dict(zip(accumulator.state, accumulator.init, strict=True)))
    return substitute(accumulator.merge, dict(zip(accumulator.other, alone, strict=True)))

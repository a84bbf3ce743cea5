"""Finds a step's window in its strides: the pairs of an output's axis and a reduced one that move alike.

In `x[2i+a]`, a turn of `i` moves the load twice as far as a turn of `a` does.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import gcd
from typing import NamedTuple

from semigemm.cuda.kernels.axes import Traffic, writes
from semigemm.cuda.schedules import WARP
from semigemm.planning.step import Axis, Step, forms_in
from semigemm.scalar.build import substitute
from semigemm.scalar.expr import Expr, fold, walk

TILE_AXES = "zyx"


class Slide(NamedTuple):
    """An axis of a block's tile. Output `i` and tap `a` read the position `stride * i + dilation * a`.

    An axis along which no window slides has one tap. The strides of the `taps` end with that of `k`.
    """

    outputs: Axis
    taps: Axis
    stride: int = 1
    dilation: int = 1

    def is_followed_by(self, form: int) -> bool:
        """Whether the form depends on the two axes only through the position that they read."""
        is_alike = self.outputs.strides[form] * self.dilation == self.taps.strides[form] * self.stride
        return is_alike or self.taps.extent == 1

    def span(self, outputs: int) -> int:
        """The positions that so many outputs read, from the least to the greatest."""
        return self.stride * (outputs - 1) + abs(self.dilation) * (self.taps.extent - 1) + 1


@dataclass(frozen=True)
class Shape:
    """A step's loops as the kernel walks them. The last of the `slides` is the output's contiguous one."""

    slides: tuple[Slide, ...]  # one for each of `TILE_AXES`
    batch: tuple[Axis, ...]  # the outputs' other axes
    channels: tuple[Axis, ...]  # the reduction's other axes, whose strides end with that of `k`
    running: int  # the slide along which a thread has several outputs
    update: tuple[Expr, ...]  # the next state, from the state, the loads and `k`
    staged: tuple[Expr, ...]  # the parts of it that depend only on the position, for shared memory
    weights: tuple[Expr, ...]  # those that depend only on the taps, likewise


def shape_of(step: Step) -> Shape:
    spec, layout, forms = step.spec, step.layout, len(step.spec.forms)
    outputs, depth, apart = [*layout.batch, *layout.rows, *layout.columns], list[Axis](), 1
    for axis in reversed(layout.depth):
        depth.insert(0, Axis(axis.extent, (*axis.strides, apart)))
        apart *= axis.extent

    # 1. Pair the axes, the innermost of the reduction first.
    loaded, slides = forms_in(spec.operands), list[Slide]()
    for taps in reversed(depth[:]):
        found = [each for axis in outputs for form in loaded if (each := _paired(axis, taps, form))]
        if found and len(slides) < len(TILE_AXES):
            slide = min(found, key=lambda each: each.stride * abs(each.dilation))
            outputs.remove(slide.outputs)
            depth.remove(taps)
            slide, columns = _unmerged(slide)
            slides.append(slide)
            outputs += columns

    # 2. The tile also takes the output's contiguous axis, and has at least two axes if the step has.
    rank, one_tap = Traffic(step, writes(step)).rank, Axis(1, (0,) * (forms + 1))
    outputs.sort(key=rank, reverse=True)
    while outputs and len(slides) < len(TILE_AXES):
        if len(slides) > 1 and any(rank(each.outputs) < rank(outputs[-1]) for each in slides):
            break
        slides.append(Slide(outputs.pop(), one_tap))
    slides.sort(key=lambda each: rank(each.outputs), reverse=True)
    slides = [Slide(Axis(1, (0,) * forms), one_tap)] * (len(TILE_AXES) - len(slides)) + slides

    update = substitute(spec.update, dict(zip((*spec.a, *spec.b), spec.operands, strict=True)))
    running = _running(slides, spec.accumulator.ranked is not None)
    staged = _parts(update, slides, Slide.is_followed_by)
    weights = _parts(update, slides, lambda slide, form: not slide.outputs.strides[form])
    return Shape(tuple(slides), tuple(outputs), tuple(depth), running, update, staged, weights)


def _paired(outputs: Axis, taps: Axis, form: int) -> Slide | None:
    """The slide in which this form moves, if several outputs then read the same element."""
    along, across = outputs.strides[form], taps.strides[form]
    if not (along and across):
        return None
    unit = gcd(along, across) if along > 0 else -gcd(along, across)
    slide = Slide(outputs, taps, along // unit, across // unit)
    return slide if slide.stride < taps.extent and abs(slide.dilation) < outputs.extent else None


def _unmerged(slide: Slide) -> tuple[Slide, list[Axis]]:
    """Lowering merges the rows of an image that has a window only down its columns. This parts them again."""
    outputs, width = slide.outputs, gcd(slide.outputs.extent, slide.dilation)
    if width < WARP or slide.stride > 1:
        return slide, []
    rows = Axis(outputs.extent // width, tuple(stride * width for stride in outputs.strides))
    return Slide(rows, slide.taps, 1, slide.dilation // width), [Axis(width, outputs.strides)]


def _running(slides: list[Slide], is_ranked: bool) -> int:
    """Threads run along the longest window, but avoid the contiguous axis if there is another.

    With arg they run along the reduction's innermost axis, so that `k` rises.
    """
    windows = [at for at, slide in enumerate(slides) if slide.taps.extent > 1]
    if windows and is_ranked:
        return min(windows, key=lambda at: slides[at].taps.strides[-1])
    return max(windows, key=lambda at: (at < len(slides) - 1, slides[at].taps.extent), default=1)


def _parts(
    update: tuple[Expr, ...], slides: list[Slide], suits: Callable[[Slide, int], bool]
) -> tuple[Expr, ...]:
    """The largest parts that move with the taps, and all of whose forms suit every slide."""
    follows: dict[Expr, bool] = {}

    def visit(expr: Expr, args: list[bool]) -> bool:
        if expr.op == "form":
            args = [suits(slide, expr.value) for slide in slides]
        return follows.setdefault(expr, expr.op != "var" and all(args))

    def moves(expr: Expr) -> bool:
        return any(slide.taps.strides[form] for slide in slides for form in forms_in([expr]))

    fold(update, visit)
    return tuple(expr for expr in walk(update, follows.__getitem__) if follows[expr] and moves(expr))

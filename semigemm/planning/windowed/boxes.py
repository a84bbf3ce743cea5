"""Reduces a flat window, whose term depends only on the position that is read, one axis at a time.

    y[i,j] := x[i+a, j+b]          becomes          s[i,v] := x[i+a, v]
                                                    y[i,j] := s[i, j+b]

Under a plus that is surely idempotent, terms may be counted twice, so a wide window is made of a few narrower
ones that overlap. For a width of 51:

    y[i] := x[i+a]  (a in 0:51)    becomes          s[u] := x[u+a]     (a in 0:9)
                                                    y[i] := s[i+7a]    (a in 0:7)

Only the order of the plus changes. Each pass stores the accumulator's states, and the next merges them.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import NamedTuple

from semigemm.planning.nest import Nest, temporaries
from semigemm.planning.windowed.slides import Slide, forms_under, has_room_for, outermost_first, slides_of
from semigemm.scalar.affine import index, size
from semigemm.scalar.build import TRUE, apply, cast, const, substitute, where
from semigemm.scalar.expr import Expr, variables
from semigemm.semiring.accumulator import Accumulator, Element

_PASS = 16  # the terms that could be folded in the time that storing and loading a state takes


class _Pass(NamedTuple):
    """One nest. It folds `taps` states along a slide, which lie `spacing` of the window's own taps apart."""

    slide: Slide
    taps: int
    spacing: int
    stride: int  # from one of its outputs to the next, in the positions that it reads
    extents: Mapping[str, int]  # of its outputs

    @property
    def cost(self) -> int:
        return prod(self.extents.values()) * (self.taps + _PASS)


def separated(nest: Nest) -> list[Nest]:
    """The nests that make a flat window's passes, or the nest itself if it has none or they would not pay."""
    forms = forms_under((*nest.term, nest.valid)).values()
    flat = {slide.output: slide for slide in slides_of(nest) if all(map(slide.is_followed_by, forms))}
    if not flat:
        return [nest]

    # 1. Until its own passes, the index of an output stands for all the positions that its windows reach.
    extents = {name: nest.extents[name] for name in outermost_first(nest, nest.free)}
    slides = [flat[name] for name in extents if name in flat]
    extents |= {each.output: each.span(extents[each.output], nest.extents[each.tap]) for each in slides}
    others = tuple(name for name in nest.reduced if all(name != slide.tap for slide in slides))

    # 2. Choose the passes. Any other reduction comes first, as a pass of its own.
    passes: list[_Pass] = []
    for slide in slides:
        passes += _cheapest(nest, slide, passes[-1].extents if passes else extents)
    has_others = nest.volume(others) > 1
    cost = sum(each.cost for each in passes)
    if has_others:
        cost += prod(extents.values()) * (nest.volume(others) + _PASS)
    largest = extents if has_others else passes[0].extents
    if cost >= nest.work + _PASS * nest.volume(nest.free) or not has_room_for(nest, largest):
        return [nest]
    return list(_nests(nest, slides, others, extents, passes))


def _cheapest(nest: Nest, slide: Slide, extents: Mapping[str, int]) -> list[_Pass]:
    """The passes along one slide."""
    may_overlap = nest.algebra is not None and nest.algebra.ignores_repeats
    most = nest.extents[slide.tap].bit_length() // 2 if may_overlap else 1
    options = (_passes(nest, slide, extents, count) for count in range(1, most + 1))
    return min(options, key=lambda passes: sum(each.cost for each in passes))


def _passes(nest: Nest, slide: Slide, extents: Mapping[str, int], count: int) -> list[_Pass]:
    """So many passes, of about equally many taps. They are found from the last to the first."""
    passes: list[_Pass] = []
    width, stride, outputs = nest.extents[slide.tap], slide.stride, nest.extents[slide.output]
    for left in range(count, 0, -1):
        taps = round(width ** (1 / left)) if left > 1 else width
        spacing = width // taps
        passes.insert(0, _Pass(slide, taps, spacing, stride, {**extents, slide.output: outputs}))
        outputs = stride * (outputs - 1) + abs(slide.dilation) * spacing * (taps - 1) + 1
        width, stride = width - spacing * (taps - 1), 1  # no less than the spacing, so that none is skipped
    return passes


def _nests(
    nest: Nest,
    slides: Sequence[Slide],
    others: tuple[str, ...],
    extents: Mapping[str, int],
    passes: Sequence[_Pass],
) -> Iterator[Nest]:
    """Each nest is held back until the next one has said where it stores."""
    accumulator, merging = nest.accumulator, nest.accumulator.merging()
    positions: dict[Expr, Expr] = {}
    for slide in slides:
        positions |= slide.reading(index(slide.output), nest.extents[slide.tap])
    valid, *term = substitute((nest.valid, *nest.term), positions)
    loops = {**nest.extents, **extents}
    part = replace(nest, extents=loops, reduced=others, term=tuple(term), valid=valid, writes=())
    if accumulator.ranked:
        part = replace(part, term=_ranked_state(nest, part.term, others), accumulator=merging)

    for number, each in enumerate(passes):
        if number or nest.volume(others) > 1:
            name = f"window {number}"
            _, states = temporaries(name, part.extents, list(extents), accumulator.dtypes)
            yield part.writing(states, merging.state)
            stored = tuple(map(cast, states, accumulator.dtypes))
            part = replace(part, reduced=(), term=stored, valid=TRUE, accumulator=merging)
        part = _folding(nest, part, each)
    yield replace(part, writes=nest.writes)


def _folding(nest: Nest, part: Nest, each: _Pass) -> Nest:
    """The nest that folds one pass's taps of the term of `part`."""
    slide = each.slide
    output, tap = index(slide.output), index(slide.tap)
    apart = size("spacing", abs(slide.dilation) * each.spacing)
    position = apply("add", apply("mul", size("stride", each.stride), output), apply("mul", apart, tap))
    valid, *term = substitute((part.valid, *part.term), {output: position})
    if nest.accumulator.ranked:
        step = size("terms apart", each.spacing * _terms_apart(nest, slide.tap))
        moved = apply("add", term[-1], cast(apply("mul", step, slide.turned(tap, each.taps)), term[-1].dtype))
        term[-1] = where(apply("lt", term[-1], 0), term[-1], moved)
    return replace(
        part,
        title=f"along {slide.tap} of {nest.title}",
        extents={**part.extents, **each.extents, slide.tap: each.taps},
        reduced=(*part.reduced, slide.tap),
        term=tuple(term),
        valid=valid,
    )


def _ranked_state(nest: Nest, term: Element, others: Sequence[str]) -> Element:
    """With arg, the state after this one term. Its `k` counts only the `others`; each pass adds its part."""
    accumulator: Accumulator = nest.accumulator
    position = const(0)
    for name in others:
        apart = size(f"terms apart along {name}", _terms_apart(nest, name))
        position = apply("add", position, apply("mul", apart, index(name)))
    values = dict(zip(accumulator.state, accumulator.init, strict=True))
    values |= zip(variables("t", accumulator.dtypes[:-1]), term, strict=True)
    values[accumulator.position] = cast(position, accumulator.position.dtype)
    return substitute(accumulator.step, values)


def _terms_apart(nest: Nest, name: str) -> int:
    """What a turn of a reduced index adds to `k`."""
    return nest.volume(nest.reduced[nest.reduced.index(name) + 1 :])

"""Reduces a flat window, whose term depends only on the position that is read, one axis at a time.

    y[i,j] := x[i+a, j+b]          becomes          s[i,v] := x[i+a, v]
                                                    y[i,j] := s[i, j+b]

A wide window takes several passes along an axis: see `passes`.
Only the order of the plus changes. Each pass stores the accumulator's states, and the next merges them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod

from semigemm.planning.nest import Nest, Write, temporaries
from semigemm.planning.windowed.passes import PASS, Chunked, Line, Pass, Passes
from semigemm.planning.windowed.slides import (
    Slide,
    aligned,
    forms_under,
    has_room_for,
    outermost_first,
    slides_of,
)
from semigemm.scalar.affine import index, size
from semigemm.scalar.build import TRUE, apply, cast, const, substitute, where
from semigemm.scalar.expr import Expr, variables
from semigemm.semiring.accumulator import Accumulator, Element

_LONG_ROW = 256  # elements, from which a row is worth padding


def separated(nest: Nest, on_host: bool) -> list[Nest]:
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
    has_others, is_ranked = nest.volume(others) > 1, nest.accumulator.ranked is not None
    may_overlap = nest.algebra is not None and nest.algebra.ignores_repeats
    cost: float = prod(extents.values()) * (nest.volume(others) + PASS) if has_others else 0
    left, chosen = dict(extents), list[Passes]()
    for slide in slides:
        line = Line(abs(slide.dilation), may_overlap, slide.output == list(extents)[-1], on_host, is_ranked)
        whole = Pass(nest.extents[slide.output], nest.extents[slide.tap], stride=slide.stride)
        chosen.append(line.cheapest(whole))
        left[slide.output] = whole.outputs
        cost += line.cost(chosen[-1]) * (prod(left.values()) // whole.outputs)
    if cost >= nest.work + PASS * nest.volume(nest.free):
        return [nest]

    # 3. Write them.
    box = _Box(nest, list(extents), on_host)
    part = _by_position(nest, slides, others, extents)
    for slide, passes in zip(slides, chosen, strict=True):
        part = box.along(slide, passes, part)
    if not box.earlier:
        return [nest]
    if not all(has_room_for(nest, {name: each.extents[name] for name in extents}) for each in box.earlier):
        return [nest]
    results = dict(zip(nest.accumulator.state, _states(part), strict=True))
    return [*box.earlier, replace(part, writes=tuple(Write(*substitute(w, results)) for w in nest.writes))]


def _by_position(
    nest: Nest, slides: Sequence[Slide], others: tuple[str, ...], extents: Mapping[str, int]
) -> Nest:
    """The nest that reduces only the `others`, for each position that a window reaches."""
    positions: dict[Expr, Expr] = {}
    for slide in slides:
        positions |= slide.reading(index(slide.output), nest.extents[slide.tap])
    valid, *term = substitute((nest.valid, *nest.term), positions)
    loops = {**nest.extents, **extents}
    part = replace(nest, extents=loops, reduced=others, term=tuple(term), valid=valid, writes=())
    if nest.accumulator.ranked:
        return replace(
            part, term=_ranked_state(nest, part.term, others), accumulator=nest.accumulator.merging()
        )
    return part


def _states(part: Nest) -> Element:
    """What a part has made. Until it is stored, its `writes` hold only that, if it is not just its state."""
    return tuple(write.value for write in part.writes) or part.accumulator.state


class _Box:
    """Writes the passes of a nest. Each is held back as a `part`, until the next one needs it stored."""

    def __init__(self, nest: Nest, axes: list[str], on_host: bool) -> None:
        self._nest, self._axes, self._merging = nest, axes, nest.accumulator.merging()
        self._on_host = on_host
        self.earlier: list[Nest] = []

    def along(self, slide: Slide, passes: Passes, part: Nest, unit: int = 1) -> Nest:
        """Folds a part along a slide. Each of the part's positions stands for `unit` of the window's taps."""
        if not isinstance(passes, Chunked):
            for each in passes:
                part = self._folding(slide, each, self._stored(part), unit)
            return part
        width, chunks, middle, ends = passes
        source = self._stored(part)
        between = self.along(slide, middle, self._folding(slide, chunks, source, unit), unit * chunks.taps)
        between = self._stored(between)

        # 1. The two ends are folded together: each tap merges a state of one with a state of the other.
        output, gap, states = index(slide.output), size("gap", width - ends.taps), list[Element]()
        for end in map(const, range(2)):
            state = _state_of(_read_at(source, slide, apply("add", output, apply("mul", gap, end))))
            states.append(self._later(state, slide, apply("mul", gap, slide.turned(end, 2)), unit))
        source = replace(source, term=self._merged(*states), valid=TRUE, accumulator=self._merging)
        part = self._folding(slide, ends, source, unit)

        # 2. Their state is merged with that of the chunks, the first of which starts within the first end.
        start = apply("mul", size("stride", ends.stride), output)
        first = apply("floordiv", apply("add", start, chunks.taps - 1), chunks.taps)
        skipped = slide.turned(apply("sub", apply("mul", chunks.taps, first), start), ends.taps + 1)
        other = self._later(_read_at(between, slide, first).term, slide, skipped, unit)
        merged = self._merged(self._merging.state, other)
        return replace(part, writes=tuple(map(Write, merged, merged)))

    def _merged(self, state: Element, other: Element) -> Element:
        fields = (*self._merging.state, *self._merging.other)
        return substitute(self._merging.merge, dict(zip(fields, (*state, *other), strict=True)))

    def _stored(self, part: Nest) -> Nest:
        """A part that reduces nothing, and whose term is this one's result."""
        if part.volume(part.reduced) == 1 and not part.writes:
            return part
        dtypes = self._merging.dtypes
        extents, last = dict(part.extents), self._axes[-1]
        if not self._on_host and extents[last] >= _LONG_ROW:
            extents[last] = aligned(extents[last], dtypes[0])
        _, states = temporaries(f"window {len(self.earlier)}", extents, self._axes, dtypes)
        self.earlier.append(part.writing(states, _states(part)))
        stored = tuple(map(cast, states, dtypes))
        return replace(part, reduced=(), term=stored, valid=TRUE, accumulator=self._merging, writes=())

    def _folding(self, slide: Slide, each: Pass, part: Nest, unit: int) -> Nest:
        """The nest that folds one pass's taps of the term of `part`."""
        output, tap = index(slide.output), index(slide.tap)
        start = apply("mul", size("stride", each.stride), output)
        apart = size("spacing", abs(slide.dilation) * each.spacing)
        part = _read_at(part, slide, apply("add", start, apply("mul", apart, tap)))
        return replace(
            part,
            title=f"along {slide.tap} of {self._nest.title}",
            extents={**part.extents, slide.output: each.outputs, slide.tap: each.taps},
            reduced=(*part.reduced, slide.tap),
            term=self._later(part.term, slide, slide.turned(tap, each.taps), unit * each.spacing),
        )

    def _later(self, state: Element, slide: Slide, count: Expr, unit: int) -> Element:
        """With arg, the state whose winner comes `count` times `unit` taps later in the window."""
        if not self._nest.accumulator.ranked:
            return state
        *values, winner = state
        step = size("terms apart", unit * _terms_apart(self._nest, slide.tap))
        moved = apply("add", winner, cast(apply("mul", step, count), winner.dtype))
        return (*values, where(apply("lt", winner, 0), winner, moved))


def _state_of(part: Nest) -> Element:
    """The state of a part that reduces nothing."""
    accumulator, state = part.accumulator, part.term
    if accumulator != accumulator.merging():
        terms = variables("t", [field.dtype for field in part.term])
        values = zip((*accumulator.state, *terms), (*accumulator.init, *part.term), strict=True)
        state = substitute(accumulator.step, dict(values))
    return tuple(where(part.valid, *pair) for pair in zip(state, accumulator.init, strict=True))


def _read_at(part: Nest, slide: Slide, position: Expr) -> Nest:
    valid, *term = substitute((part.valid, *part.term), {index(slide.output): position})
    return replace(part, term=tuple(term), valid=valid)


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

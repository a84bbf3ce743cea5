"""Finds the pairs of an output's index and a reduced one by which a window slides, as in `x[2i+a]`."""

from collections.abc import Iterable, Mapping, Sequence
from math import gcd, prod
from typing import NamedTuple

from semigemm.planning.nest import Nest
from semigemm.scalar.affine import Affine, affine_parts, ceil_div, index, size
from semigemm.scalar.build import apply, const
from semigemm.scalar.dtypes import itemsize
from semigemm.scalar.expr import Expr, loads_in, walk

_SECTOR = 32  # bytes
_MOST_GROWTH = 4  # how many times the size of a nest's arrays one of its temporaries may be


class Slide(NamedTuple):
    """A window's axis. Its `tap` and its `output` read the position `stride * output + dilation * tap`.

    The stride is positive, and either it or the dilation's magnitude is 1.
    """

    output: str
    tap: str
    stride: int
    dilation: int

    def is_followed_by(self, form: Affine) -> bool:
        """Whether the form depends on the two indices only through the position that they read."""
        along, across = (form.coefficients.get(name, 0) for name in (self.output, self.tap))
        return along * self.dilation == across * self.stride

    def span(self, outputs: int, taps: int) -> int:
        """The positions that so many outputs and taps reach, from the least to the greatest."""
        return self.stride * (outputs - 1) + abs(self.dilation) * (taps - 1) + 1

    def position(self, taps: int) -> Expr:
        """The position that the two indices read, counted from the least."""
        tap = apply("mul", abs(self.dilation), self.turned(index(self.tap), taps))
        return apply("add", apply("mul", self.stride, index(self.output)), tap)

    def reading(self, position: Expr, taps: int) -> dict[Expr, Expr]:
        """Values of the two indices that read this position. They may lie outside their ranges."""
        output, tap = (position, const(0)) if self.stride == 1 else (const(0), position)
        return {index(self.output): output, index(self.tap): self.turned(tap, taps)}

    def turned(self, tap: Expr, taps: int) -> Expr:
        """Changes between counting taps as the statement does, and counting from the least position."""
        return tap if self.dilation > 0 else apply("sub", size(f"{self.tap}.last", taps - 1), tap)


def forms_under(roots: Sequence[Expr]) -> dict[Expr, Affine]:
    """The largest affine parts of the expressions. Every index is in one."""
    affines = affine_parts(roots)
    return {expr: affines[expr] for expr in walk(roots, affines.__contains__) if expr in affines}


def slides_of(nest: Nest) -> list[Slide]:
    """The axes of the nest's window. No index is in two of them."""
    slides: list[Slide] = []
    unpaired = {name for name in (*nest.free, *nest.reduced) if nest.extents[name] > 1}
    for form in forms_under((*nest.term, nest.valid)).values():
        for output in (name for name in nest.free if name in form.coefficients):
            for tap in (name for name in nest.reduced if name in form.coefficients):
                along, across = form.coefficients[output], form.coefficients[tap]
                unit = gcd(along, across) if along > 0 else -gcd(along, across)
                slide = Slide(output, tap, along // unit, across // unit)
                if {output, tap} <= unpaired and 1 in (slide.stride, abs(slide.dilation)):
                    slides.append(slide)
                    unpaired -= {output, tap}
    return slides


def outermost_first(nest: Nest, names: Iterable[str]) -> list[str]:
    """The indices in the order of the memory that the nest writes. Those that it reduces come first."""
    target = nest.writes[0].target
    forms, strides = affine_parts(target.args), dict[str, int]()
    for subscript, stride in zip(target.args, target.value.strides, strict=True):
        for name, coefficient in forms[subscript].coefficients.items() if subscript in forms else ():
            strides[name] = abs(coefficient * stride)
    return sorted(names, key=lambda name: (name in nest.free, -strides.get(name, 0)))


def aligned(length: int, dtype: str) -> int:
    """The length, rounded up to whole sectors. A GPU stores a run more slowly if it starts within one."""
    elements = ceil_div(_SECTOR, itemsize(dtype))
    return elements * ceil_div(length, elements)


def has_room_for(nest: Nest, extents: Mapping[str, int]) -> bool:
    """Whether a temporary with these extents is not much larger than what the nest reads and writes."""
    read = sum(prod(load.value.shape) for load in loads_in(nest.term))
    return prod(extents.values()) <= _MOST_GROWTH * (read + nest.volume(nest.free))

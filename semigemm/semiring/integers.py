"""The algebras that work on exact integers: in machine dtypes that bounds prove wide enough."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

from semigemm.scalar import dtypes
from semigemm.scalar.bounds import LARGEST, Bounds, bounds_of, hull
from semigemm.scalar.build import apply, cast, const, where
from semigemm.scalar.dtypes import EXACT
from semigemm.scalar.encoding import Encoding
from semigemm.scalar.exact import Fault, decoded, required
from semigemm.scalar.expr import variables, walk
from semigemm.scalar.machine import with_infinities
from semigemm.scalar.narrowing import MODULAR, Narrower, holding
from semigemm.scalar.trace import Traced
from semigemm.semiring.accumulator import Element
from semigemm.semiring.algebra import Algebra, add, applied, multiply, values_in

Extent = tuple[Bounds | None, ...]
"""The bounds of an element's integer fields, and None for each other field."""

_HEADROOM = 7  # finite factors stay within 1/7 of the range, so that no sum with a stand-in is among theirs


@dataclass(frozen=True, kw_only=True)
class Integers(Algebra):
    """`encodings` hold any partial sum or product. Times is given `operands`; the sum ends in `results`."""

    encodings: tuple[Encoding | None, ...]
    operands: Extent
    results: Extent

    def lift(self, element: Element) -> Element:
        lifted = []
        for field, encoding, dtype in zip(element, self.encodings, self.working, strict=True):
            narrower = Narrower("int64" if dtype == "int128" else dtype)
            lifted.append(encoding.encode(field, narrower).value if encoding else cast(field, dtype))
        return tuple(lifted)

    def plus(self, a: Element, b: Element) -> Element:
        return self._held(self._sum(a, b))[0]

    def times(self, a: Element, b: Element) -> Element:
        return self._held(self._product(a, b))[0]

    def result(self, element: Element) -> Element:
        return tuple(map(cast, self._decoded(element, self.results), self.dtypes))

    def _sum(self, a: Element, b: Element) -> Element:
        held = tuple(encoding.bounds if encoding else None for encoding in self.encodings)
        return add(self.semiring, self._decoded(a, held), self._decoded(b, held))

    def _product(self, a: Element, b: Element) -> Element:
        return multiply(self.semiring, self._decoded(a, self.operands), self._decoded(b, self.operands))

    def _decoded(self, element: Element, extent: Extent) -> Element:
        return tuple(
            replace(encoding, bounds=bounds).decode(field) if encoding and bounds else field
            for field, encoding, bounds in zip(element, self.encodings, extent, strict=True)
        )

    def _held(self, element: Element) -> tuple[Element, list[set[Fault]]]:
        """The element in the working dtypes, and for each field the faults that it could not carry."""
        narrower, first = Narrower(), self.dtypes.index(EXACT)
        fields, lost = list(element), [set[Fault]() for _ in element]
        for at, encoding in enumerate(self.encodings):
            if not encoding:  # a float has no spare value for a fault, so the first integer carries it
                fields[at], faults = narrower(cast(element[at], self.working[at]))
                for fault, condition in faults.items():
                    fields[first] = required(cast(fields[first], EXACT), fault, condition)
        for at, encoding in enumerate(self.encodings):
            if encoding:
                fields[at], faults = encoding.encode(fields[at], narrower)
                lost[at].update(faults)
        return tuple(fields), lost

    def carrying_faults(self, multiplies: bool) -> "Integers":
        """This algebra, with room in each field for the faults that its plus and its times may have."""
        a, b = variables("a", self.working), variables("b", self.working)
        results = [self._sum(a, b), self._product(a, b)] if multiplies else [self._sum(a, b)]
        encodings = list(self.encodings)
        for result in results:
            for at, lost in enumerate(self._held(result)[1]):
                if lost and (encoding := encodings[at]):
                    faults = tuple(fault for fault in Fault if fault in lost or fault in encoding.faults)
                    encodings[at] = Encoding("int128", encoding.bounds, faults)
        if tuple(encodings) == self.encodings:
            return self
        return self.held_in(encodings).carrying_faults(multiplies)  # another field may read this one

    def held_in(self, encodings: Sequence[Encoding | None]) -> "Integers":
        working = (e.dtype if e else dtype for e, dtype in zip(encodings, self.working, strict=True))
        return replace(self, working=tuple(working), encodings=tuple(encodings))


class WithStandIn(Integers):
    """Max-plus or min-plus of two factors as a plain add and compare: the zero is half the dtype's limit."""

    def lift(self, element: Element) -> Element:
        (dtype,), integer = self.working, Narrower(self.working[0]).integer(element[0])
        return (where(integer.is_infinite(), self.zero[0].value // 2, integer.finite(dtype)),)

    @cached_property
    def zero(self) -> Element:
        return (const(self.semiring._zero[0], self.working[0]),)

    def times(self, a: Element, b: Element) -> Element:
        return (apply("add", *a, *b),)

    def result(self, element: Element) -> Element:
        (value,), (zero,) = element, self.zero
        reach = 2 * (dtypes.limits(value.dtype)[1] // _HEADROOM)
        is_zero = apply("lt", value, -reach) if zero.value < 0 else apply("lt", reach, value)
        return super().result((where(is_zero, zero, value),))


class InFloats(Integers):
    """Max-plus or min-plus in float64, which adds whole numbers below 2**53 exactly and has infinities."""

    lift, plus, times = Algebra.lift, Algebra.plus, Algebra.times

    def result(self, element: Element) -> Element:
        (value,), (bounds,) = element, self.results
        assert bounds
        finite = cast(where(apply("lt", apply("abs", value), math.inf), value, 0), "int64")
        return (
            decoded(with_infinities(finite, {x: apply("eq", value, x) for x in bounds.infinities}), bounds),
        )


def is_tropical(algebra: Algebra) -> bool:
    """Whether this is max-plus or min-plus on integers."""
    return algebra.dtypes == (EXACT,) and algebra.traits.is_tropical


def extent_of(element: Element) -> Extent:
    return tuple(bounds_of(field) if field.dtype == EXACT else None for field in element)


def joined(*extents: Extent) -> Extent:
    return tuple(hull(*filter(None, parts)) if parts[0] else None for parts in zip(*extents, strict=True))


def image(algebra: Algebra, function: Traced, a: Extent, b: Extent) -> Extent:
    """The extent of the algebra's plus or times of two elements."""
    arguments, results = _typed(function, algebra.dtypes)
    known = {argument: bounds for argument, bounds in zip(arguments, (*a, *b), strict=True) if bounds}
    return tuple(bounds_of(result, known) if result.dtype == EXACT else None for result in results)


def repeated(combine: Callable[[Extent, Extent], Extent], part: Extent, count: int) -> Extent:
    """The extent of up to `count` parts combined. The operation associates, so they are taken in halves."""
    extent = part
    for bit in bin(count)[3:]:
        previous, extent = extent, joined(extent, combine(extent, extent))
        if extent == previous:
            break
        if bit == "1":
            extent = joined(extent, combine(extent, part))
    return extent


def held_for(algebra: Algebra, held: Extent, operands: Extent, results: Extent, own: str) -> Integers:
    """The algebra in the narrowest dtypes that hold `held` and are no narrower than the data's `own`."""
    size, encodings = dtypes.itemsize(own), list[Encoding | None]()
    for bounds, given in zip(held, operands, strict=True):
        # Sums and products are fastest in signed dtypes of two bytes or more. A selection stays as it is.
        grows = bounds and given and bounds[:2] != given[:2]
        candidates = (f"int{8 * max(size, 2)}", own) if grows else (own,)
        if bounds and bounds.magnitude >= LARGEST:
            encodings.append(Encoding("int128", bounds, (Fault.OVERFLOW,)))
        else:
            encodings.append(bounds and Encoding(holding(bounds, candidates, size), bounds))
    fields = algebra.semiring, algebra.dtypes, algebra.working, algebra.has_reducer
    return Integers(*fields, encodings=(), operands=operands, results=results).held_in(encodings)


def with_stand_in(algebra: Integers, own: str) -> Integers:
    """The faster form of a tropical product of two factors with infinities, if their values leave room."""
    (operands,), (encoding,) = algebra.operands[:1], algebra.encodings[:1]
    if not (
        is_tropical(algebra) and operands and encoding and operands.infinities == {algebra.semiring._zero[0]}
    ):
        return algebra
    room = Bounds(0, operands.magnitude * _HEADROOM)
    dtype = holding(room, (), max(dtypes.itemsize(own), 2))
    if dtype not in ("int16", "int32", "int64"):
        return algebra
    return WithStandIn(**_fields(algebra)).held_in([Encoding(dtype, encoding.bounds)])


def in_floats(algebra: Integers) -> Integers:
    """The faster form of a long tropical product, if its values are small enough."""
    encoding = algebra.encodings[0]
    if not (is_tropical(algebra) and encoding and encoding.bounds.magnitude < 2**53):
        return algebra
    return InFloats(**{**_fields(algebra), "working": ("float64",)})


def wrapping(algebra: Integers, into: Sequence[str]) -> Integers:
    """For unchecked calls: a field that is only added and multiplied wraps in its dtype `into`."""
    encodings, operands, results = list(algebra.encodings), list(algebra.operands), list(algebra.results)
    for at, (encoding, dtype) in enumerate(zip(algebra.encodings, into, strict=True)):
        if not encoding:
            continue
        is_wider = dtypes.itemsize(encoding.dtype) > dtypes.itemsize(dtype)
        if is_wider and _is_modular(algebra, at) and not encoding.bounds.infinities:
            operands[at] = results[at] = bounds = Bounds.of_dtype(dtype)
            encodings[at] = Encoding(dtype, bounds)
        else:
            encodings[at] = replace(encoding, faults=())
    return replace(algebra, operands=tuple(operands), results=tuple(results)).held_in(encodings)


def _fields(algebra: Integers) -> Mapping[str, Any]:
    return {name: getattr(algebra, name) for name in algebra.__dataclass_fields__}


@lru_cache(maxsize=256)
def _typed(function: Traced, kinds: tuple[str, ...]) -> tuple[Element, Element]:
    arguments = (*variables("a", kinds), *variables("b", kinds))
    return arguments, tuple(map(cast, applied(function, arguments), kinds))


def _is_modular(algebra: Algebra, at: int) -> bool:
    """Whether plus and times need only the low bits of this field."""
    own = {field for prefix in "ab" for field in variables(prefix, algebra.dtypes)[at : at + 1]}
    functions = algebra.semiring._plus, algebra.semiring._times
    nodes = walk(field for function in functions for field in _typed(function, algebra.dtypes)[1])
    others = (expr for expr in nodes if expr.op not in MODULAR or expr.dtype != EXACT)
    return all(own.isdisjoint(values_in(arg)) for expr in others for arg in expr.args)

"""The ranking: all that a kernel knows of the order in which a top-k lists its terms."""

from dataclasses import dataclass

from semigemm.scalar import dtypes
from semigemm.scalar.build import apply, cast, const
from semigemm.scalar.expr import Expr, variables
from semigemm.semiring.accumulator import Element
from semigemm.semiring.algebra import Algebra


@dataclass(frozen=True)
class Ranking:
    """A total order of entries. An entry is a term's value, and then the term's position.

    - `absent`: constants, the entry of a rank with no term. It is the zero at position -1, and comes last.
    - `precedes`: whether the entry `a0, a1, …` comes before the entry `b0, b1, …`.
    - `beats`: whether it does so by its value alone.

    No two terms have one position, so the result does not depend on the order in which a kernel meets them.
    """

    absent: Element
    precedes: Expr
    beats: Expr

    @property
    def dtypes(self) -> tuple[str, ...]:
        return tuple(field.dtype for field in self.absent)

    @property
    def a(self) -> Element:
        return variables("a", self.dtypes)

    @property
    def b(self) -> Element:
        return variables("b", self.dtypes)


def ranking_of(algebra: Algebra, terms: int) -> Ranking:
    """The order of this many terms under a `min` or a `max`: NaN, then the best, ties by position."""
    position = "int32" if terms < 2**31 else "int64"
    (a, a_at), (b, b_at) = (variables(prefix, (*algebra.working, position)) for prefix in "ab")
    is_earlier = apply("lt", cast(a_at, "u" + position), cast(b_at, "u" + position))  # so -1 is the latest
    is_no_worse = apply("not", _beats(algebra, b, a))
    precedes = apply("or", _beats(algebra, a, b), apply("and", is_no_worse, is_earlier))
    return Ranking((*algebra.zero, const(-1, position)), precedes, _beats(algebra, a, b))


def _beats(algebra: Algebra, a: Expr, b: Expr) -> Expr:
    extremum = algebra.accumulator.extremum
    if not extremum:  # integers that may carry a fault, which only their plus knows
        return apply("ne", *algebra.plus((b,), (a,)), b)
    low, high = (a, b) if extremum == "min" else (b, a)
    if not dtypes.is_float(a.dtype):
        return apply("lt", low, high)
    return apply("and", apply("not", apply("le", high, low)), apply("eq", b, b))  # true for a NaN in a alone

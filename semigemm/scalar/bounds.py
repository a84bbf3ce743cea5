"""Bounds the values of exact integer expressions, from the bounds that their leaves carry."""

from collections.abc import Iterable, MutableMapping
from itertools import product
from math import inf
from typing import NamedTuple
from weakref import WeakKeyDictionary

from semigemm.scalar import dtypes
from semigemm.scalar.dtypes import EXACT
from semigemm.scalar.expr import Expr, walk

LARGEST = 2**127 - 2**120
"""No integer on the way is larger in magnitude. The rest of int128 marks infinities and faults."""


class Bounds(NamedTuple):
    """Every finite value lies from `low` to `high`. The value may also be one of the `infinities`."""

    low: int
    high: int
    infinities: frozenset[float] = frozenset()

    @classmethod
    def of_number(cls, number: float) -> "Bounds":
        return cls(0, 0, frozenset({number})) if abs(number) == inf else cls(int(number), int(number))

    @classmethod
    def of_dtype(cls, dtype: str, infinities: Iterable[float] = ()) -> "Bounds":
        """All that a dtype holds, if its limits stand for these infinities."""
        (low, high), infinities = dtypes.limits(dtype), frozenset(infinities)
        return cls(
            low + 1 if -inf in infinities else low, high - 1 if inf in infinities else high, infinities
        )

    @property
    def magnitude(self) -> int:
        return max(-self.low, self.high)

    @property
    def may_be_negative(self) -> bool:
        return self.low < 0 or -inf in self.infinities

    def fits(self, dtype: str) -> bool:
        """Whether the dtype holds the finite values, and has a limit to spare for each infinity."""
        if -inf in self.infinities and not dtypes.is_signed(dtype):
            return False
        room = Bounds.of_dtype(dtype, self.infinities)
        return room.low <= self.low and self.high <= room.high

    def clipped(self) -> "Bounds":
        """The values that are left when those beyond `LARGEST` have been refused."""
        low, high = (max(-LARGEST, min(end, LARGEST)) for end in (self.low, self.high))
        return Bounds(low, high, self.infinities)


def hull(*parts: Bounds) -> Bounds:
    lows, highs, infinities = zip(*parts, strict=True)
    return Bounds(min(lows), max(highs), frozenset().union(*infinities))


_remembered: WeakKeyDictionary[Expr, Bounds] = WeakKeyDictionary()


def bounds_of(root: Expr, known: MutableMapping[Expr, Bounds] = _remembered) -> Bounds:
    """The bounds of an exact expression. `known` must have those of its variables, and gains the rest."""
    for expr in walk([root], lambda expr: expr in known or expr.dtype != EXACT):
        if expr.dtype != EXACT or expr in known:
            continue
        if expr.op == "decode":
            known[expr] = expr.value
        elif expr.op == "const":
            known[expr] = Bounds.of_number(expr.value)
        elif expr.op == "cast":
            (source,) = expr.args
            is_size = source.op == "size"
            known[expr] = Bounds.of_number(source.value[1]) if is_size else Bounds.of_dtype(source.dtype)
        elif expr.op in ("require", "excuse"):
            known[expr] = known[expr.args[0]]
        else:
            known[expr] = unclipped(expr, [known[arg] for arg in expr.args if arg.dtype == EXACT]).clipped()
    return known[root]


def unclipped(expr: Expr, args: list[Bounds]) -> Bounds:
    """The bounds of an operation on arguments of these bounds. They may pass `LARGEST`."""
    op, a, b = expr.op, args[0], args[-1]
    if op == "where":
        return hull(a, b)
    if op == "max":
        return _maximum(a, b)
    if op == "min":
        return _negated(_maximum(_negated(a), _negated(b)))
    if op == "sign":
        return Bounds(-1, 1)
    if op == "neg":
        return _negated(a)
    if op == "abs":
        return Bounds(max(0, a.low, -a.high), a.magnitude, frozenset(map(abs, a.infinities)))
    if op in ("add", "sub"):
        b = b if op == "add" else _negated(b)
        return Bounds(a.low + b.low, a.high + b.high, a.infinities | b.infinities)
    if op == "mul":
        return _square(a) if expr.args[0] is expr.args[1] else _product(a, b)
    finite = _finite(op, a, b)
    if op in ("floordiv", "pow", "lshift", "rshift") and (a.infinities or b.infinities):
        return hull(finite, Bounds(-1, 1, frozenset({-inf, inf})))
    return finite


def _negated(x: Bounds) -> Bounds:
    return Bounds(-x.high, -x.low, frozenset(-end for end in x.infinities))


def _maximum(a: Bounds, b: Bounds) -> Bounds:
    low = max((x.low for x in (a, b) if -inf not in x.infinities), default=min(a.low, b.low))
    infinities = (a.infinities & b.infinities) | ((a.infinities | b.infinities) & {inf})
    return Bounds(low, max(a.high, b.high), infinities)


def _square(x: Bounds) -> Bounds:
    return Bounds(0, x.magnitude**2, frozenset(map(abs, x.infinities)))


def _product(a: Bounds, b: Bounds) -> Bounds:
    corners = [x * y for x, y in product((a.low, a.high), (b.low, b.high))]
    infinities: set[float] = set()
    for x, y in ((a, b), (b, a)):
        if y.may_be_negative:
            infinities |= _negated(x).infinities
        if y.high >= 0 or inf in y.infinities:
            infinities |= x.infinities
    return Bounds(min(corners), max(corners), frozenset(infinities))


def _finite(op: str, a: Bounds, b: Bounds) -> Bounds:
    """The bounds of a division, a power or an operation on bits, where its arguments are finite."""
    if op == "mod":
        return Bounds(min(b.low + 1, 0), max(b.high - 1, 0))
    if op == "floordiv":
        divisors = [y for y in (b.low, -1, 1, b.high) if y and b.low <= y <= b.high] or [1]
        quotients = [x // y for x in (a.low, a.high) for y in divisors]
        return Bounds(min(quotients), max(quotients))
    if op == "pow":
        is_huge = (a.magnitude.bit_length() - 1) * b.high > 128
        greatest = 2**129 if is_huge else max(1, a.magnitude ** min(max(b.high, 0), 129))
        return Bounds(-greatest if a.low < 0 else 0, greatest)
    if op in ("lshift", "rshift"):
        counts = [min(max(count, 0), 129) for count in (b.low, b.high)]
        shifted = [x << n if op == "lshift" else x >> n for x in (a.low, a.high) for n in counts]
        return Bounds(min(shifted), max(shifted))
    if op == "not":
        return Bounds(~a.high, ~a.low)
    if op == "and" and max(a.low, b.low) >= 0:
        return Bounds(0, min(x.high for x in (a, b) if x.low >= 0))
    size = 1 << max(max(~x.low, x.high).bit_length() for x in (a, b))
    return Bounds(-size if min(a.low, b.low) < 0 else 0, size - 1)

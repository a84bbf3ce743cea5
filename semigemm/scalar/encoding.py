"""How an array or a register holds exact integers."""

from dataclasses import dataclass

from semigemm.scalar import dtypes
from semigemm.scalar.bounds import Bounds
from semigemm.scalar.build import FALSE, apply, cast, const, where
from semigemm.scalar.dtypes import EXACT
from semigemm.scalar.exact import Fault, decoded, required
from semigemm.scalar.expr import Expr
from semigemm.scalar.machine import Integer, both, either
from semigemm.scalar.narrowing import Narrowed, Narrower


@dataclass(frozen=True)
class Encoding:
    """A machine dtype, and the `bounds` of what it holds. Its limits stand for the infinities in those.

    A sum that may have `faults` is held in int128, which has a spare value to carry each to the output.
    """

    dtype: str
    bounds: Bounds
    faults: tuple[Fault, ...] = ()

    def decode(self, held: Expr) -> Expr:
        value = decoded(held, self.bounds)
        for fault in self.faults:
            value = required(value, fault, apply("eq", held, _mark(fault)))
        return value

    def encode(self, value: Expr, narrower: Narrower) -> Narrowed:
        """The value as it is held, and the faults that are not carried with it. What does not fit wraps."""
        value = cast(value, EXACT)
        if self.dtype == "bool":
            return narrower(apply("lt", 0, value))
        if Fault.OVERFLOW in self.faults:
            held, faults = narrower.integer(value).to(self.dtype), narrower(value).faults
        else:
            held, faults = narrower.wrapped(value, self.dtype)
        for fault in self.faults:
            held = where(faults.get(fault, FALSE), _mark(fault), held)
        return Narrowed(held, {fault: occurs for fault, occurs in faults.items() if fault not in self.faults})

    def misfit(self, integer: Integer) -> Expr:
        """Whether the integer is a number outside the bounds, or an infinity that they lack."""
        is_outside = either([integer.is_below(self.bounds.low), integer.is_above(self.bounds.high)])
        lacking = integer.bounds.infinities - self.bounds.infinities
        is_lost = integer.is_infinite(*lacking) if lacking else FALSE
        return either([both(is_outside, apply("not", integer.is_infinite())), is_lost])

    def saturated(self, value: Expr, bounds: Bounds) -> Expr:
        """A value of these bounds, with any number that does not fit moved to the nearest that does."""
        nearest = value
        if bounds.low < self.bounds.low:
            nearest = apply("max", nearest, self.bounds.low)
        if bounds.high > self.bounds.high:
            nearest = apply("min", nearest, self.bounds.high)
        for end in sorted(bounds.infinities):
            nearest = where(apply("eq", value, const(end, EXACT)), const(end, EXACT), nearest)
        return nearest


def _mark(fault: Fault) -> Expr:
    return const(dtypes.limits("int128")[0] + 1 + list(Fault).index(fault), "int128")

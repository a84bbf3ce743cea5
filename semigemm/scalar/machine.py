"""One exact operation in machine integers: its finite value, its infinities and its faults."""

from collections.abc import Iterable, Mapping
from math import inf
from typing import NamedTuple

from semigemm.scalar import dtypes
from semigemm.scalar.bounds import LARGEST, Bounds
from semigemm.scalar.build import FALSE, TRUE, all_of, any_of, apply, cast, const, where
from semigemm.scalar.exact import Fault
from semigemm.scalar.expr import Expr

Faults = Mapping[Fault, Expr]
"""For each fault that may occur, the condition under which it does."""

_SELECTIONS = ("max", "min", "sign")


class Integer(NamedTuple):
    """A machine integer within `bounds`. Its dtype's limits stand for the infinities that those have."""

    value: Expr
    bounds: Bounds

    def is_infinite(self, *ends: float) -> Expr:
        """Whether it is one of these infinities; with none given, either."""
        possible = sorted(self.bounds.infinities.intersection(ends or (-inf, inf)))
        return any_of(apply("eq", self.value, const(end, self.value.dtype)) for end in possible)

    def is_below(self, number: int) -> Expr:
        """Whether it is less than the number. This means nothing where it is infinite."""
        if not self.bounds.low < number <= self.bounds.high:
            return const(self.bounds.high < number)
        return apply("lt", self.value, const(number, self.value.dtype))

    def is_above(self, number: int) -> Expr:
        return apply("not", self.is_below(number + 1))

    @property
    def is_negative(self) -> Expr:
        return apply("lt", self.value, const(0, self.value.dtype)) if self.bounds.may_be_negative else FALSE

    @property
    def is_zero(self) -> Expr:
        may_be = self.bounds.low <= 0 <= self.bounds.high
        return apply("eq", self.value, const(0, self.value.dtype)) if may_be else FALSE

    def finite(self, dtype: str) -> Expr:
        """Its value in another dtype, which wraps if it is too narrow. An infinity is lost."""
        value = self.value
        if value.op == "const" and dtypes.is_integer(dtype):
            low, high = dtypes.limits(dtype)
            return const((value.value - low) % (high - low + 1) + low, dtype)
        if (
            value.op == "cast"
            and dtypes.kind(value.args[0].dtype) < 2
            and self.bounds.fits(value.args[0].dtype)
        ):
            value = value if self.bounds.infinities else value.args[0]
        return cast(value, dtype)

    def to(self, dtype: str) -> Expr:
        """Its value in another dtype, with each infinity carried over."""
        if dtype == self.value.dtype:
            return self.value
        return with_infinities(self.finite(dtype), {end: self.is_infinite(end) for end in (-inf, inf)})


def with_infinities(finite: Expr, conditions: Mapping[float, Expr]) -> Expr:
    for end, condition in conditions.items():
        finite = where(condition, const(end, finite.dtype), finite)
    return finite


def both(*conditions: Expr) -> Expr:
    return FALSE if FALSE in conditions else all_of(conditions)


def either(conditions: Iterable[Expr]) -> Expr:
    conditions = list(dict.fromkeys(conditions))
    return TRUE if TRUE in conditions else any_of(conditions)


def operated(op: str, args: list[Integer], result: Bounds, dtype: str) -> tuple[Expr, Faults]:
    """The operation in a dtype that holds its arguments and, as far as one can, the `result`'s bounds."""
    if op in _SELECTIONS:  # the limits are in the order of the infinities
        return apply(op, *(arg.to(dtype) for arg in args)), {}
    a, b = args[0], args[-1]
    if op == "mod" and not a.bounds.infinities and 0 <= a.bounds.low <= a.bounds.high < _constant(b):
        return a.to(dtype), {}
    faults = {}
    if op in ("floordiv", "mod"):
        faults[Fault.ZERO_DIVISOR] = b.is_zero
    if op in ("pow", "lshift", "rshift"):
        faults[Fault.NEGATIVE_POWER if op == "pow" else Fault.NEGATIVE_SHIFT] = _has_bad_count(op, a, b)
    if dtype == "int128":
        value, overflows = _wide(op, a, b, result)
    elif op == "pow":  # only 1 and -1 have a negative power, and then its parity is all that counts
        exponent = where(b.is_negative, apply("and", b.finite(dtype), 1), b.finite(dtype))
        value, overflows = apply(op, a.finite(dtype), exponent), FALSE
    else:
        value, overflows = apply(op, *(arg.finite(dtype) for arg in args)), FALSE
    is_infinite = either(arg.is_infinite() for arg in args)
    if is_infinite is not FALSE:
        value, faults[Fault.NO_VALUE] = _at_infinity(op, a, b, value, result)
    faults[Fault.OVERFLOW] = both(overflows, apply("not", is_infinite))
    return value, faults


def _has_bad_count(op: str, a: Integer, b: Integer) -> Expr:
    """Whether a shift's count is negative, or an exponent is so that the power is a fraction."""
    if op != "pow":
        return b.is_negative
    is_unit = both(a.is_above(-2), a.is_below(2), apply("not", a.is_zero))
    is_finite = apply("not", either([a.is_infinite(), b.is_infinite()]))
    return both(b.is_negative, apply("not", is_unit), is_finite)


def _at_infinity(op: str, a: Integer, b: Integer, finite: Expr, result: Bounds) -> tuple[Expr, Expr]:
    """The value when an argument may be infinite, and the condition under which it has none."""
    is_infinite = either([a.is_infinite(), b.is_infinite()])
    ends = sorted(result.infinities)
    if op == "neg":
        return with_infinities(finite, {end: a.is_infinite(-end) for end in ends}), FALSE
    if op == "abs":
        return with_infinities(finite, {inf: is_infinite}), FALSE
    if op in ("add", "sub"):
        sign = 1 if op == "add" else -1
        clash = either(both(a.is_infinite(end), b.is_infinite(-sign * end)) for end in ends)
        if len(ends) == 1:
            return with_infinities(finite, {ends[0]: is_infinite}), clash
        second = with_infinities(finite, {end: b.is_infinite(sign * end) for end in ends})
        return with_infinities(second, {end: a.is_infinite(end) for end in ends}), clash
    if op == "mul":
        is_negative = apply("xor", a.is_negative, b.is_negative)
        signs = {-inf: is_negative, inf: apply("not", is_negative)}
        value = with_infinities(finite, {end: both(is_infinite, signs[end]) for end in ends})
        return value, both(is_infinite, either([a.is_zero, b.is_zero]))
    if not ends:  # a remainder or the bits of an infinity
        return finite, is_infinite
    # As on floats, where the result is then an infinity, NaN, -1, 0 or 1.
    x, y = a.to("float64"), b.to("float64")
    if op == "pow":
        image = apply("pow", x, y)
    elif op == "floordiv":
        image = where(a.is_infinite(), apply("div", x, y), apply("floordiv", x, y))
    else:
        image = where(b.is_infinite(), float("nan"), x)
    small = cast(cast(where(apply("le", apply("abs", image), 1), image, 0), "int32"), finite.dtype)
    value = with_infinities(small, {end: apply("eq", image, end) for end in ends})
    return where(is_infinite, value, finite), both(is_infinite, apply("ne", image, image))


def _wide(op: str, a: Integer, b: Integer, result: Bounds) -> tuple[Expr, Expr]:
    """The finite value in int128, and the condition under which it cannot be had."""
    x, y = a.finite("int128"), b.finite("int128")
    if op in ("neg", "abs", "not"):
        return apply(op, x), FALSE
    if op in ("and", "or", "xor"):
        return apply(op, x, y), FALSE
    if op in ("add", "sub", "mul"):
        estimate = apply("abs", apply(op, a.finite("float64"), b.finite("float64")))
        return apply(op, x, y), apply(
            "le", LARGEST * 0.999, estimate
        ) if result.magnitude > LARGEST else FALSE
    if op == "mod" and 0 < (p := _constant(b)) < 2**63 and a.bounds.magnitude <= p << 63:
        return _wide_remainder(x, p), FALSE
    return _by_magnitudes(op, a, b, result)


def _constant(x: Integer) -> int:
    """The value of a finite constant, and 0 for anything else."""
    return x.value.value if x.value.op == "const" and not x.bounds.infinities else 0


def _wide_remainder(x: Expr, p: int) -> Expr:
    """An int128 modulo p, where the quotient fits 64 bits. Floats estimate it, and then what they missed."""
    modulus = const(p, "int128")
    for scale in (1 - 2**-48, 1):  # the first keeps the estimate inside int64
        quotient = cast(apply("floor", apply("mul", cast(x, "float64"), scale / p)), "int64")
        x = apply("sub", x, apply("mul", cast(quotient, "int128"), modulus))
    x = where(apply("lt", x, 0), apply("add", x, modulus), x)
    return where(apply("lt", x, modulus), x, apply("sub", x, modulus))


def _by_magnitudes(op: str, a: Integer, b: Integer, result: Bounds) -> tuple[Expr, Expr]:
    """A division, a power or a shift. The machine has these for 64 bits, so the signs are kept apart."""

    def signed(magnitude: Expr, is_negative: Expr) -> Expr:
        wide = cast(magnitude, "int128")
        return where(is_negative, apply("neg", wide), wide)

    x, y = (cast(apply("abs", arg.finite("int128")), "uint64") for arg in (a, b))
    too_wide = either(end for arg in (a, b) for end in (arg.is_below(1 - 2**64), arg.is_above(2**64 - 1)))
    if op in ("pow", "lshift"):
        digits = apply("log2", cast(x, "float64"))
        digits = apply("mul" if op == "pow" else "add", digits, cast(y, "float64"))
        grows = apply("lt", 1 if op == "pow" else 0, y)
        too_large = both(grows, apply("lt", 64 - 1e-12, digits)) if result.magnitude >= 2**64 else FALSE
        is_negative = both(a.is_negative, cast(apply("and", y, 1), "bool") if op == "pow" else TRUE)
        return signed(apply(op, x, y), is_negative), either([too_wide, too_large])
    if op == "rshift":  # rounds down, so a negative number is shifted as its complement
        shifted = cast(apply(op, where(a.is_negative, apply("sub", x, 1), x), y), "int128")
        return where(a.is_negative, apply("not", shifted), shifted), too_wide
    quotient, rest = apply("floordiv", x, y), apply("mod", x, y)
    is_negative = apply("xor", a.is_negative, b.is_negative)
    rounds_down = both(is_negative, cast(rest, "bool"))
    if op == "mod":
        return signed(where(rounds_down, apply("sub", y, rest), rest), b.is_negative), too_wide
    return signed(apply("add", quotient, cast(rounds_down, "uint64")), is_negative), too_wide

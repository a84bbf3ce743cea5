"""Elementary functions on vectors: polynomials for the common ones, and the C library for the rest."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numba.core import cgutils
from numpy.polynomial import Chebyshev, Polynomial

from semigemm.cpu.primitives.values import INT32, Value, call, llvm_type

# ln 2 in two parts, of which the first times any exponent is exact.
_LN2 = {
    "float32": (0.693359375, -2.12194440e-4),
    "float64": (6.93147180369123816490e-01, 1.90821492927058770002e-10),
}
_EXP_DEGREE = {"float32": 6, "float64": 11}
_HALF_PI = 1.57079632673412561417, 6.07710050630396597660e-11, 2.02226624879595063154e-21  # likewise
_LOG_DEGREE = {"float32": 4, "float64": 10}


def library(name: str, x: Value, *others: Value) -> Value:
    """A function of the C library, on one lane after another."""
    builder, element = x.builder, llvm_type(x.dtype)
    name += "f" * (x.dtype == "float32")
    if not x.lanes:
        return x.of(call(builder, name, element, x.raw, *(other.raw for other in others)))
    result = cgutils.alloca_once_value(builder, x.raw)
    with cgutils.for_range(builder, INT32(x.lanes)) as loop:
        args = [builder.extract_element(arg.raw, loop.index) for arg in (x, *others)]
        value = call(builder, name, element, *args)
        builder.store(builder.insert_element(builder.load(result), value, loop.index), result)
    return x.of(builder.load(result))


def exp(x: Value) -> Value:
    info, (high, low) = np.finfo(x.dtype), _LN2[x.dtype]
    vanishes = x < math.log(float(info.smallest_subnormal)) - 1
    highest = math.log(float(info.max)) + 1
    x = x.unless(vanishes, 0).unless(x > highest, highest)
    whole, exponent = _nearest_power(x, 0)
    fraction = _polynomial(x - whole * high - whole * low, _exp_coefficients(_EXP_DEGREE[x.dtype]))
    half = exponent >> 1  # two factors reach subnormal results and infinity
    factors = (((part + (info.maxexp - 1)) << info.nmant).view(x.dtype) for part in (half, exponent - half))
    return (fraction * next(factors) * next(factors)).unless(vanishes, 0)


def decay(x: Value) -> Value:
    """exp of x <= 0 or NaN, as well as x's own rounding allows. Near the least normal number it is 0."""
    info = np.finfo(x.dtype)
    lowest = math.log(float(info.tiny)) + 1
    bounded = x.unless(x < lowest, lowest)
    whole, exponent = _nearest_power(bounded, info.maxexp - 1)
    fraction = _polynomial(bounded - whole * math.log(2), _exp_coefficients(_EXP_DEGREE[x.dtype]))
    return (fraction * (exponent << info.nmant).view(x.dtype)).unless(bounded.compare("==", lowest), 0)


def log(x: Value) -> Value:
    info, (high, low) = np.finfo(x.dtype), _LN2[x.dtype]
    integer = f"int{info.bits}"

    # 1. x = 2**exponent * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
    subnormal = x < info.tiny
    bits = x.unless(subnormal, x * 2.0**info.nmant).view(integer)
    shift = (bits - x.like(math.sqrt(0.5)).view(integer)) >> info.nmant
    f = (bits - (shift << info.nmant)).view(x.dtype) - 1
    exponent = shift.unless(subnormal, shift - info.nmant).cast("int32").cast(x.dtype)

    # 2. log(1 + f) = 2 atanh(s), arranged so that the leading term f is exact.
    s, half_square = f / (f + 2), f * f * 0.5
    tail = s * s * _polynomial(s * s, [2 / (2 * n + 3) for n in range(_LOG_DEGREE[x.dtype])])
    result = exponent * high + (f - (half_square - (s * (half_square + tail) + exponent * low)))
    return result.unless(~(x < math.inf), x).unless(x.compare("==", 0), -math.inf).unless(x < 0, math.nan)


def log1p(x: Value) -> Value:
    rounded = x + 1
    result = log(rounded)
    corrected = result + (x - (rounded - 1)) / rounded
    return result.unless(abs(result) < math.inf, corrected).unless(rounded.compare("==", 1), x)


def expm1(x: Value) -> Value:
    series = [1 / math.factorial(n) for n in range(2, _EXP_DEGREE[x.dtype] + 7)]
    near_zero = (x + x * x * _polynomial(x, series)).unless(x.compare("==", 0), x)
    return (exp(x) - 1).unless(abs(x) < 0.75, near_zero)


def tanh(x: Value) -> Value:
    grown = expm1(abs(x).unless(abs(x) > 20, 20) * 2)
    return (grown / (grown + 2)).intrinsic("copysign", x)


def power(x: Value, y: Value) -> Value:
    if x.dtype == "float64":  # exp(y log x) needs more digits than its result has
        return library("pow", x, y)
    ordinary = (x > 0) & (x < math.inf) & (abs(y) < math.inf)
    return _mostly(ordinary, lambda: exp(log(x.cast("float64")) * y).cast(x.dtype), "pow", x, y)


def sine(name: str, x: Value) -> Value:
    """`sin` or `cos`, worked in float64."""

    def reduced() -> Value:
        rest, rounder = x.cast("float64"), 1.5 * 2.0**52
        shifted = rest * (2 / math.pi) + rounder
        for part in _HALF_PI:
            rest -= (shifted - rounder) * part
        quarter = shifted.view("int64") + (name == "cos")
        series = [(-1) ** (n // 2) / math.factorial(n) for n in range(12 if x.dtype == "float32" else 18)]
        odd, even = rest * _polynomial(rest * rest, series[1::2]), _polynomial(rest * rest, series[::2])
        result = odd.unless((quarter & 1).cast("bool"), even)
        return result.unless((quarter & 2).cast("bool"), -result).cast(x.dtype)

    return _mostly(abs(x) < 1e5, reduced, name, x)


def _mostly(suitable: Value, formula: Callable[[], Value], name: str, *args: Value) -> Value:
    """The formula in the lanes that it suits, and the C library's function only if there are others."""
    result = formula()
    slot = cgutils.alloca_once_value(result.builder, result.raw)
    with result.builder.if_then((~suitable).reduce("or").raw, likely=False):
        result.builder.store(library(name, *args).unless(suitable, result).raw, slot)
    return result.of(result.builder.load(slot))


def _nearest_power(x: Value, bias: int) -> tuple[Value, Value]:
    """The n for which 2**n is nearest to exp(x), as a float, and n + `bias` as an integer."""
    info = np.finfo(x.dtype)
    rounder = 1.5 * 2.0**info.nmant  # adding it leaves an integer in the low bits
    shifted = x * math.log2(math.e) + (rounder + bias)
    integer = f"int{info.bits}"
    return shifted - (rounder + bias), shifted.view(integer) - x.like(rounder).view(integer)


def _exp_coefficients(degree: int) -> list[float]:
    """exp's series within ln 2 / 2 of 0, economised after its first two terms."""
    tail = Polynomial([1 / math.factorial(n) for n in range(2, 20)])
    economised = tail.convert(kind=Chebyshev, domain=[-0.35, 0.35]).cutdeg(degree - 2)
    return [1, 1, *economised.convert(kind=Polynomial).coef]


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result * x + coefficient
    return result

"""Elementary functions on vectors: polynomials for exp and log, and the C library for the rest."""

import math
from collections.abc import Sequence

import numpy as np
from numba.core import cgutils

from semigemm.cpu.primitives.values import INT32, Value, call, llvm_type

# ln 2 in two parts, of which the first times any exponent is exact.
_LN2 = {
    "float32": (0.693359375, -2.12194440e-4),
    "float64": (6.93147180369123816490e-01, 1.90821492927058770002e-10),
}
_EXP_DEGREE = {"float32": 7, "float64": 13}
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
    info = np.finfo(x.dtype)
    vanishes = x < math.log(float(info.smallest_subnormal)) - 1
    highest = math.log(float(info.max)) + 1
    fraction, exponent = _split_exp(x.unless(vanishes, 0).unless(x > highest, highest))
    half = exponent >> 1  # two factors reach subnormal results and infinity
    return (fraction * _power_of_two(half, x) * _power_of_two(exponent - half, x)).unless(vanishes, 0)


def decay(x: Value) -> Value:
    """exp of x <= 0 or NaN. What would be near or below the least normal number is 0."""
    lowest = math.log(float(np.finfo(x.dtype).tiny)) + 1
    vanishes = x < lowest
    fraction, exponent = _split_exp(x.unless(vanishes, lowest))
    return (fraction * _power_of_two(exponent, x)).unless(vanishes, 0)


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


def _split_exp(x: Value) -> tuple[Value, Value]:
    """exp(x) as a fraction near 1 and an integer power of two."""
    info, (high, low) = np.finfo(x.dtype), _LN2[x.dtype]
    rounder = x.like(1.5 * 2.0**info.nmant)  # adding it leaves an integer in the low bits
    shifted = x * math.log2(math.e) + rounder
    rest = x - (shifted - rounder) * high - (shifted - rounder) * low
    fraction = _polynomial(rest, [1 / math.factorial(n) for n in range(_EXP_DEGREE[x.dtype] + 1)])
    return fraction, shifted.view(f"int{info.bits}") - rounder.view(f"int{info.bits}")


def _power_of_two(exponent: Value, like: Value) -> Value:
    info = np.finfo(like.dtype)
    return ((exponent + (info.maxexp - 1)) << info.nmant).view(like.dtype)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result * x + coefficient
    return result

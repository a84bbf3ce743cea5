"""Arithmetic on the two types that kernels hold as pairs.

A complex number is (real, imaginary). An int128 is (low, high), both int64, the low one read as unsigned.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from semigemm.scalar import dtypes
from semigemm.scalar.build import apply, cast, const, where
from semigemm.scalar.expr import Expr

Parts = tuple[Expr, ...]
_add, _sub, _mul, _div, _neg = (partial(apply, op) for op in ("add", "sub", "mul", "div", "neg"))


def part_dtypes(dtype: str) -> tuple[str, ...]:
    if dtype == "int128":
        return "int64", "int64"
    return (dtypes.real_part(dtype),) * (1 + dtypes.is_complex(dtype))


def split_constant(value: Any, dtype: str) -> Parts:
    if dtype == "int128":
        parts = [(value + 2**63) % 2**64 - 2**63, value >> 64]
    else:
        parts = [value.real, value.imag] if dtypes.is_complex(dtype) else [value]
    return tuple(map(const, parts, part_dtypes(dtype)))


def cast_parts(parts: Parts, source: str, target: str) -> Parts:
    if source == target:
        return parts
    if target == "int128":
        low = cast(parts[0], "int64")
        return low, apply("shr", low, 63) if dtypes.is_signed(source) else const(0, "int64")
    if source == "int128" and dtypes.kind(target) > 1:
        wraps = cast(_add(parts[1], apply("lt", parts[0], 0)), "float64")  # of the low part, read as signed
        return cast_parts((_add(cast(parts[0], "float64"), _mul(wraps, 2.0**64)),), "float64", target)
    padded = (*parts, const(0)) if source != "int128" else (parts[0], const(0))
    return tuple(map(cast, padded, part_dtypes(target)))


def _equal(a: Parts, b: Parts) -> Parts:
    return (apply("and", apply("eq", a[0], b[0]), apply("eq", a[1], b[1])),)


def _negated(rule: Callable[[Parts, Parts], Parts]) -> Callable[[Parts, Parts], Parts]:
    return lambda a, b: (apply("not", *rule(a, b)),)


def _choose(condition: Expr, yes: Parts, no: Parts) -> Parts:
    return where(condition, yes[0], no[0]), where(condition, yes[1], no[1])


# Complex numbers


def _times(a: Parts, b: Parts) -> Parts:
    return _sub(_mul(a[0], b[0]), _mul(a[1], b[1])), _add(_mul(a[0], b[1]), _mul(a[1], b[0]))


def _over(a: Parts, b: Parts) -> Parts:
    modulus = apply("hypot", *b)  # dividing by it twice cannot overflow as its square could
    real, imaginary = _times(a, (_div(b[0], modulus), _neg(_div(b[1], modulus))))
    return _div(real, modulus), _div(imaginary, modulus)


def _exp(z: Parts) -> Parts:
    radius = apply("exp", z[0])
    imaginary = where(apply("eq", z[1], 0), z[1], _mul(radius, apply("sin", z[1])))
    return _mul(radius, apply("cos", z[1])), imaginary


def _log(z: Parts) -> Parts:
    return apply("log", apply("hypot", *z)), apply("atan2", z[1], z[0])


def _sqrt(z: Parts) -> Parts:
    larger = apply("sqrt", _add(_mul(apply("hypot", *z), 0.5), _mul(apply("abs", z[0]), 0.5)))
    smaller = where(apply("eq", larger, 0), 0, _div(apply("abs", z[1]), _mul(larger, 2)))
    real, imaginary = _choose(apply("lt", z[0], 0), (smaller, larger), (larger, smaller))
    return real, apply("copysign", imaginary, z[1])


def _power(z: Parts, w: Parts) -> Parts:
    origin = split_constant(0, dtypes.promote(z[0].dtype, "complex"))
    at_origin = cast(_equal(w, origin)[0], z[0].dtype), origin[1]
    return _choose(_equal(z, origin)[0], at_origin, _exp(_times(w, _log(z))))


def _sine(z: Parts, first: str = "sin", second: str = "cos") -> Parts:
    return _mul(apply(first, z[0]), apply("cosh", z[1])), _mul(apply(second, z[0]), apply("sinh", z[1]))


def _conjugate(z: Parts) -> Parts:
    return z[0], _neg(z[1])


def _tanh(z: Parts) -> Parts:
    real, imaginary = apply("tanh", z[0]), apply("tan", z[1])
    return _over((real, imaginary), (const(1, real.dtype), _mul(real, imaginary)))


COMPLEX_RULES: dict[str, Callable[..., Parts]] = {
    "add": lambda a, b: tuple(map(_add, a, b)),
    "sub": lambda a, b: tuple(map(_sub, a, b)),
    "neg": lambda z: tuple(map(_neg, z)),
    "mul": _times,
    "div": _over,
    "pow": _power,
    "eq": _equal,
    "ne": _negated(_equal),
    "conj": _conjugate,
    "real": lambda z: z[:1],
    "imag": lambda z: z[1:],
    "abs": lambda z: (apply("hypot", *z),),
    "abs2": lambda z: (_add(_mul(z[0], z[0]), _mul(z[1], z[1])),),
    "exp": _exp,
    "log": _log,
    "log1p": lambda z: _log((_add(z[0], 1), z[1])),
    "sqrt": _sqrt,
    "sin": _sine,
    "cos": lambda z: _conjugate(_sine(z, "cos", "sin")),
    "tanh": _tanh,
}

# 128-bit integers


def _below(a: Expr, b: Expr) -> Expr:
    return apply("lt", cast(a, "uint64"), cast(b, "uint64"))


def _wide_add(a: Parts, b: Parts) -> Parts:
    low = _add(a[0], b[0])
    return low, _add(_add(a[1], b[1]), _below(low, a[0]))


def _wide_sub(a: Parts, b: Parts) -> Parts:
    return _sub(a[0], b[0]), _sub(_sub(a[1], b[1]), _below(a[0], b[0]))


def _wide_mul(a: Parts, b: Parts) -> Parts:
    def halves(x: Expr) -> Parts:
        return apply("and", x, 2**32 - 1), apply("shr", x, 32)

    (a_low, a_high), (b_low, b_high) = halves(cast(a[0], "uint64")), halves(cast(b[0], "uint64"))
    first = halves(_add(_mul(a_high, b_low), halves(_mul(a_low, b_low))[1]))
    second = halves(_add(_mul(a_low, b_high), first[0]))
    carried = cast(_add(_mul(a_high, b_high), _add(first[1], second[1])), "int64")
    return _mul(a[0], b[0]), _add(carried, _add(_mul(a[0], b[1]), _mul(a[1], b[0])))


def _wide_less(a: Parts, b: Parts) -> Parts:
    return (where(apply("eq", a[1], b[1]), _below(a[0], b[0]), apply("lt", a[1], b[1])),)


def _wide_neg(x: Parts) -> Parts:
    return _wide_sub(split_constant(0, "int128"), x)


def _wide_sign(x: Parts) -> Parts:
    fill = apply("shr", x[1], 63)
    return apply("or", fill, cast(apply("ne", apply("or", *x), 0), "int64")), fill


def _wide_bits(op: str, *args: Parts) -> Parts:
    return tuple(apply(op, *halves) for halves in zip(*args, strict=True))


WIDE_RULES: dict[str, Callable[..., Parts]] = {
    "add": _wide_add,
    "sub": _wide_sub,
    "mul": _wide_mul,
    "neg": _wide_neg,
    "abs": lambda x: _choose(apply("lt", x[1], 0), _wide_neg(x), x),
    "sign": _wide_sign,
    **{op: partial(_wide_bits, op) for op in ("and", "or", "xor", "not")},
    "eq": _equal,
    "ne": _negated(_equal),
    "lt": _wide_less,
    "le": lambda a, b: _negated(_wide_less)(b, a),
    "max": lambda a, b: _choose(_wide_less(a, b)[0], b, a),
    "min": lambda a, b: _choose(_wide_less(b, a)[0], b, a),
}

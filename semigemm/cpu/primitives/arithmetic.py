"""Every operation of `scalar.operations`, on scalars and vectors. Scalars are broadcast."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from itertools import product
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from semigemm.cpu.primitives import elementary, halves
from semigemm.cpu.primitives.registry import (
    Definition,
    Prefix,
    Vector,
    dtype_of,
    lanes_of,
    named,
    numba_type,
    primitive,
)
from semigemm.cpu.primitives.values import INT64, Value, first_lanes, iota
from semigemm.scalar.dtypes import HALVES, INTEGERS, is_float


def _lanewise(operation: Callable[..., Value], result: str | None = None) -> Definition:
    """Defines an operation on arguments of one dtype."""

    def definition(*args: types.Type) -> Any:
        widest = max(args, key=lanes_of)
        dtype, lanes = dtype_of(widest), lanes_of(widest)
        return numba_type(result or dtype, lanes), lambda _, *values: operation(
            *(value.cast(dtype).broadcast(lanes) for value in values)
        )

    return definition


def _larger(a: Value, b: Value) -> Value:
    """One instruction. It keeps a NaN in `a`, and is `maximum` wherever `b` is not NaN."""
    return a.unless(b > a, b)


def _smaller(a: Value, b: Value) -> Value:
    return a.unless(b < a, b)


def _extremum(name: str, quick: Callable[[Value, Value], Value], a: Value, b: Value) -> Value:
    if not is_float(a.dtype):
        return quick(a, b)
    processor, undefined = a.builder.module.processor, b.compare("!=", b)
    if processor.triple.startswith(("aarch64", "arm64")):
        return a.intrinsic(name, b)
    if processor.has("avx512bw") or not a.lanes:
        return quick(a, b).unless(undefined, b)
    result = quick(a, b).view(a.dtype.replace("float", "int"))
    ones = -undefined.cast(result.dtype)  # all ones is a NaN, and cheaper than a blend
    return (result | ones).view(a.dtype)


def _divisor(b: Value) -> Value:
    """Lanes outside the loop hold anything, and must not trap."""
    if not b.lanes:
        return b
    return b.unless(b.compare("==", 0) | b.compare("==", ~b.like(0)) & (b < 0), 1)


def _remainder(a: Value, b: Value) -> Value:
    """Integer division is slow and has no vector form, and a wrapped subscript seldom needs it."""
    if is_float(a.dtype):
        return a % b
    unsigned = "u" + a.dtype.removeprefix("u")
    wraps = ~(abs(a).view(unsigned) < abs(b).view(unsigned))
    result = cgutils.alloca_once_value(a.builder, a.raw)
    with a.builder.if_then((wraps.reduce("or") if a.lanes else wraps).raw):
        a.builder.store((a % _divisor(b)).raw, result)
    return a.of(a.builder.load(result))


def _vectorised(name: str, polynomial: Callable[..., Value]) -> Callable[..., Value]:
    return lambda x, *others: polynomial(x, *others) if x.lanes else elementary.library(name, x, *others)


def _rounded(dtype: str, x: Value) -> Value:
    return halves.widened(halves.narrowed(x, dtype), dtype)


def _intrinsic(name: str) -> Callable[..., Value]:
    return lambda x, *others: x.intrinsic(name, *others)


_LIBRARY = "log2 log10 tan asin acos atan sinh cosh atan2 hypot"
_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "maximum": partial(_extremum, "maximum", _larger),
    "minimum": partial(_extremum, "minimum", _smaller),
    "larger": _larger,
    "smaller": _smaller,
    "invert": operator.invert,
    "quotient": lambda a, b: a / _divisor(b),
    "remainder": _remainder,
    "power": _vectorised("pow", elementary.power),
    "decay": _vectorised("exp", elementary.decay),
    **{
        name: _vectorised(name, getattr(elementary, name))
        for name in ("exp", "expm1", "log", "log1p", "tanh")
    },
    **{name: _vectorised(name, partial(elementary.sine, name)) for name in ("sin", "cos")},
    **{name: _intrinsic(name) for name in ("sqrt", "floor", "ceil", "rint", "copysign", "fma")},
    **{name: partial(elementary.library, name) for name in _LIBRARY.split()},
    **{f"rounded_to_{dtype}": partial(_rounded, dtype) for dtype in HALVES},
}
FUNCTIONS = {name: named(name, _lanewise(function)) for name, function in _FUNCTIONS.items()}

# A dtype's name converts to it, and tells `pointer` what it points to.
for _dtype in ("bool", *INTEGERS, "float32", "float64"):
    FUNCTIONS["boolean" if _dtype == "bool" else _dtype] = named(
        _dtype, _lanewise(partial(Value.cast, dtype=_dtype), _dtype)
    )

# Numba has the operators for scalars.
_BINARY = [pair for pair in product((Vector, types.Number, types.Boolean), repeat=2) if Vector in pair]
for _name in ("add", "sub", "mul", "truediv", "and_", "or_", "xor", "lshift", "rshift"):
    primitive(_lanewise(getattr(operator, _name)), getattr(operator, _name), *_BINARY)
for _name, _relation in {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}.items():
    _compare = _lanewise(lambda a, b, relation=_relation: a.compare(relation, b), "bool")
    primitive(_compare, getattr(operator, _name), *_BINARY)
for _unary in (operator.neg, abs):
    primitive(_lanewise(_unary), _unary, (Vector,))


@primitive
def where(condition: types.Type, yes: types.Type, no: types.Type) -> Any:
    lanes = max(map(lanes_of, (condition, yes, no)))
    return numba_type(dtype_of(no), lanes), lambda _, c, a, b: b.broadcast(lanes).unless(c, a)


@primitive
def broadcast(value: types.Type, lanes: types.IntegerLiteral) -> Any:
    return Vector(dtype_of(value), lanes.literal_value), lambda _, x, __: x.broadcast(lanes.literal_value)


@primitive
def ramp(start: types.Type, lanes: types.IntegerLiteral) -> Any:
    """`start`, `start + 1`, … across the lanes."""
    dtype, count = dtype_of(start), lanes.literal_value
    return Vector(dtype, count), lambda builder, x, _: iota(builder, dtype, count) + x


def _half(which: int, vector: Vector) -> Any:
    half = vector.lanes // 2
    result = numba_type(vector.element, half if half > 1 else 0)
    return result, lambda _, x: x.section(which * half, (which + 1) * half)


lower_half, upper_half = named("lower_half", partial(_half, 0)), named("upper_half", partial(_half, 1))


@primitive
def bits(mask: Vector) -> Any:
    """A mask of up to 64 lanes as an integer, whose lowest bit is the first lane."""
    return types.int64, lambda builder, x: builder.zext(builder.bitcast(x.raw, ir.IntType(x.lanes)), INT64)


@primitive
def lowest(bits: types.Type) -> Any:
    """The position of the lowest bit that is set."""
    return types.int64, lambda builder, x: builder.cttz(x.raw, ir.IntType(1)(0))


NAN, LOW, HIGH = 1, 2, 4  # the bits of `specials`: NaN, -inf and inf


@primitive
def specials(vector: Vector, live: Prefix) -> Any:
    """Which values that are not finite the live lanes hold."""

    def write(builder: ir.IRBuilder, x: Value, count: ir.Value) -> Value:
        inside, zero = first_lanes(x.of(count, "int64"), x.lanes), x.of(INT64(0), "int64")
        found = cgutils.alloca_once_value(builder, zero.raw)
        with builder.if_then((~(abs(x) < math.inf) & inside).reduce("or").raw):
            kinds = {
                NAN: x.compare("!=", x),
                LOW: x.compare("==", -math.inf),
                HIGH: x.compare("==", math.inf),
            }
            flags = (zero.unless((kind & inside).reduce("or"), bit) for bit, kind in kinds.items())
            builder.store(reduce(operator.or_, flags).raw, found)
        return zero.of(builder.load(found))

    return types.int64, write

"""The functions that `scalar.operations` spells, and the instructions behind the inner loops' shortcuts."""

import math
from typing import Any

from numba.cuda import types

from semigemm.cuda.primitives.lowering import (
    F32,
    I32,
    Builder,
    Constant,
    Value,
    current,
    like_first,
    primitive,
)

_LIBDEVICE = {
    1: "exp expm1 log log1p log2 log10 sqrt sin cos tan asin acos atan sinh cosh tanh floor ceil rint",
    2: "atan2 hypot copysign",
}
__all__ = [
    "add_max_pairs", "add_min_pairs", "bits_of", "decay", "half_of", "halves_of", "invert", "max3_signed",
    "maximum", "min3_signed", "min3_unsigned", "minimum", "multiply_add", "paired", "power", "quotient",
    "remainder", "short_exp", "where",
]  # fmt: skip


def _libdevice(b: Builder, name: str, *args: Value) -> Any:
    kind = args[0].llvm.type
    return b.external(f"__nv_{name}{'f' * (kind == F32)}", kind, *(arg.llvm for arg in args))


def _elementary(name: str, arity: int) -> Any:
    def unary(b: Builder, x: Value) -> Any:
        return _libdevice(b, name, x)

    def binary(b: Builder, x: Value, y: Value) -> Any:
        return _libdevice(b, name, x, y)

    return primitive(like_first)(unary if arity == 1 else binary)


for _arity, _names in _LIBDEVICE.items():
    globals().update({name: _elementary(name, _arity) for name in _names.split()})
    __all__ += _names.split()
power = _elementary("pow", 2)


def _extremum(name: str, beats: str) -> Any:
    def extremum(b: Builder, x: Value, y: Value) -> Any:
        """As NumPy's: NaN if either is."""
        old, new = x.llvm, b.convert(y, b.result)
        if isinstance(b.result, types.Integer):
            return b.select(
                (b.icmp_signed if b.result.signed else b.icmp_unsigned)(beats, new, old), new, old
            )
        if old.type == F32 and current.capability >= (8, 0):
            return b.asm(f"{name}.NaN.f32 $0, $1, $2;", [F32], old, new)[0]
        return b.select(b.or_(b.fcmp_ordered(beats, new, old), b.fcmp_unordered("uno", new, new)), new, old)

    return primitive(like_first)(extremum)


maximum, minimum = _extremum("max", ">"), _extremum("min", "<")


@primitive(lambda condition, yes, no: types.unliteral(yes))
def where(b: Builder, condition: Value, yes: Value, no: Value) -> Any:
    return b.select(b.convert(condition, types.boolean), b.convert(yes, b.result), b.convert(no, b.result))


@primitive(like_first)
def invert(b: Builder, x: Value) -> Any:
    return b.not_(x.llvm)


@primitive(like_first)
def quotient(b: Builder, x: Value, y: Value) -> Any:
    return (b.sdiv if x.type.signed else b.udiv)(x.llvm, y.llvm)


@primitive(like_first)
def remainder(b: Builder, x: Value, y: Value) -> Any:
    if isinstance(x.type, types.Float):
        return _libdevice(b, "fmod", x, y)
    return (b.srem if x.type.signed else b.urem)(x.llvm, y.llvm)


@primitive(like_first)
def decay(b: Builder, x: Value) -> Any:
    """`exp` of a number that is not positive. In float32 it is one multiplication and one instruction."""
    if x.type != types.float32:
        return _libdevice(b, "exp", x)
    return b.asm("ex2.approx.ftz.f32 $0, $1;", [F32], b.fmul(x.llvm, F32(1.4426950408889634)))[0]


@primitive(like_first)
def short_exp(b: Builder, x: Value, sign: Constant) -> Any:
    """`exp(sign * x)` in float32, within 5 ulp rather than 2. From sm_86 it is 6 instructions, not 8.

    It squares `2 ** (x / log 4)`, which is never subnormal, and corrects for that exponent's rounding.
    """
    if current.capability < (8, 6):
        return b.external("__nv_expf", F32, b.fmul(x.llvm, F32(sign.literal)))
    (bounded,) = b.asm("min.NaN.xorsign.abs.f32 $0, $1, $2;", [F32], x.llvm, F32(150.0 * sign.literal))
    exponent = b.fmul(bounded, F32(1 / math.log(4)))
    (root,) = b.asm("ex2.approx.ftz.f32 $0, $1;", [F32], exponent)
    rest = b.external("__nv_fmaf", F32, exponent, F32(-math.log(4)), bounded)
    return b.fmul(root, b.external("__nv_fmaf", F32, root, rest, root))


@primitive(like_first)
def multiply_add(b: Builder, x: Value, y: Value, z: Value) -> Any:
    """`x * y + z`, sure to be rounded only once."""
    return _libdevice(b, "fma", x, y, z)


@primitive(types.int32)
def bits_of(b: Builder, x: Value) -> Any:
    return b.bitcast(x.llvm, I32)


def _three_way(instruction: str) -> Any:
    def three_way(b: Builder, x: Value, y: Value, z: Value) -> Any:
        """The extreme of three float32 by their bits as integers: one instruction from sm_90."""
        text = f"{{.reg .b32 t; {instruction} t, $1, $2; {instruction} $0, t, $3;}}"
        return b.bitcast(b.asm(text, [I32], *(b.bitcast(v.llvm, I32) for v in (x, y, z)))[0], F32)

    return primitive(types.float32)(three_way)


max3_signed, min3_signed, min3_unsigned = map(_three_way, ("max.s32", "min.s32", "min.u32"))


def _on_pairs(name: str) -> Any:
    def on_pairs(b: Builder, x: Value, y: Value, z: Value) -> Any:
        """The extreme of `x + y` and `z`, in each of two int16 halves. From sm_90."""
        text = f"{{.reg .b32 t; add.s16x2 t, $1, $2; {name}.s16x2 $0, t, $3;}}"
        return b.asm(text, [I32], x.llvm, y.llvm, z.llvm)[0]

    return primitive(types.int32)(on_pairs)


add_max_pairs, add_min_pairs = _on_pairs("max"), _on_pairs("min")


@primitive(types.int32)
def paired(b: Builder, x: Value) -> Any:
    """An int16 in both halves of a word."""
    return b.asm("mov.b32 $0, {$1, $1};", [I32], x.llvm)[0]


@primitive(types.int16)
def half_of(b: Builder, pair: Value, which: Value) -> Any:
    shift = b.mul(b.convert(which, types.int32), I32(16))
    return b.convert(Value(types.int32, b.lshr(pair.llvm, shift)), types.int16)


@primitive(types.int32)
def halves_of(b: Builder, low: Value, high: Value, dtype: Constant) -> Any:
    """Two float32, rounded to this half float, in one word. From sm_80."""
    kind = "f16" if dtype.literal == "float16" else "bf16"
    return b.asm(f"cvt.rn.{kind}x2.f32 $0, $2, $1;", [I32], low.llvm, high.llvm)[0]

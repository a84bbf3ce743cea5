"""Loops that say how far to unroll them, and the arithmetic of indices."""

from typing import Any

from numba.cuda import cgutils, types
from numba.cuda.core.imputils import RefType, iternext_impl
from numba.cuda.extending import lower_builtin, models, register_model

from semigemm.cuda.primitives.lowering import (
    I32,
    I64,
    Builder,
    Constant,
    Value,
    current,
    like_first,
    primitive,
)

__all__ = ["divide", "loop", "narrow", "pinned", "scaled", "shrunk", "unrolled"]


class _Turns(types.SimpleIteratorType):
    def __init__(self, counter: Any, unroll: int) -> None:
        self.unroll = unroll
        super().__init__(f"turns({counter}, {unroll})", counter)


@register_model(_Turns)
class _TurnsModel(models.StructModel):
    def __init__(self, manager: Any, turns: _Turns) -> None:
        members = [("next", types.EphemeralPointer(turns.yield_type)), ("count", turns.yield_type)]
        super().__init__(manager, turns, members)


@lower_builtin("iternext", _Turns)
@iternext_impl(RefType.UNTRACKED)
def _next_turn(context: Any, builder: Any, signature: Any, args: Any, result: Any) -> None:
    header = builder.block
    counter, count = (builder.extract_value(args[0], at) for at in range(2))
    turn = builder.load(counter)
    result.set_valid(builder.icmp_signed("<", turn, count))
    result.yield_(turn)
    current.loops[header] = counter, signature.args[0].unroll  # the compiler adds the increment


def _turns(b: Builder, count: Value) -> Any:
    last = b.convert(count, b.result.yield_type)
    counter = cgutils.alloca_once_value(b.builder, last.type(0))
    return cgutils.make_anonymous_struct(b.builder, [counter, last])


@primitive(_Turns(types.int64, 0))
def unrolled(b: Builder, count: Value) -> Any:
    """`range(count)`, unrolled fully, so that its index can pick a register."""
    return _turns(b, count)


@primitive(lambda count, unroll: _Turns(types.unliteral(count), unroll.literal_value))
def loop(b: Builder, count: Value, unroll: Constant) -> Any:
    """`range(count)`, unrolled `unroll` times."""
    return _turns(b, count)


@primitive(types.int32)
def narrow(b: Builder, index: Value) -> Any:
    """An index that is known to fit 32 bits."""
    return b.convert(index, types.int32)


@primitive(like_first)
def pinned(b: Builder, index: Value) -> Any:
    """An index that stays in a register, where the compiler would work it out afresh in a loop."""
    return b.asm(f"mov.b{b.result.bitwidth} $0, $1;", [index.llvm.type], index.llvm, pure=False)[0]


@primitive(types.UniTuple(types.int64, 2))
def divide(b: Builder, index: Value, divisor: Value) -> Any:
    """`divmod` of numbers below 2**32."""
    x, y = b.convert(index, types.uint32), b.convert(divisor, types.uint32)
    return b.context.make_tuple(b.builder, b.result, [b.zext(b.udiv(x, y), I64), b.zext(b.urem(x, y), I64)])


@primitive(types.int64)
def scaled(b: Builder, index: Value, magic: Value, shift: Value) -> Any:
    """`2 * index * magic >> 64 + shift`: a division, given the numbers from `kernels.axes.reciprocal`."""
    text = "{.reg .u64 t; shl.b64 t, $1, 1; mul.hi.u64 t, t, $2; shr.u64 $0, t, $3;}"
    return b.asm(text, [I64], b.convert(index, types.int64), magic.llvm, b.trunc(shift.llvm, I32))[0]


@primitive(types.int32)
def shrunk(b: Builder, index: Value, magic: Value) -> Any:
    """`index * magic >> 31`: a division of small numbers, by one 32-bit multiplication."""
    x, y = (b.zext(b.convert(value, types.uint32), I64) for value in (index, magic))
    return b.trunc(b.lshr(b.mul(x, y), I64(31)), I32)

"""Arithmetic in LLVM IR, alike on scalars and on vectors, with NumPy's meaning."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core.cgutils import get_or_insert_function

from semigemm.scalar.dtypes import is_float, is_signed, itemsize

INT32, INT64 = ir.IntType(32), ir.IntType(64)
_CONTRACT = ("contract",)  # allows fused multiply-add, and nothing else


def llvm_type(dtype: str, lanes: int = 0) -> ir.Type:
    """The type of a scalar, or of a vector of `lanes`."""
    floats = {"float32": ir.FloatType(), "float64": ir.DoubleType()}
    element = floats.get(dtype) or ir.IntType(1 if dtype == "bool" else 8 * itemsize(dtype))
    return ir.VectorType(element, lanes) if lanes else element


def mangled(type_: ir.Type) -> str:
    """A type as the names of LLVM's intrinsics spell it."""
    if isinstance(type_, ir.VectorType):
        return f"v{type_.count}{mangled(type_.element)}"
    return type_.intrinsic_name


def call(builder: ir.IRBuilder, name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(get_or_insert_function(builder.module, signature, name), args)


@dataclass(frozen=True, eq=False)
class Value:
    """A scalar or a vector. Its operators write instructions; a Python number takes the other's type."""

    builder: ir.IRBuilder
    raw: ir.Value
    dtype: str

    @property
    def lanes(self) -> int:
        return self.raw.type.count if isinstance(self.raw.type, ir.VectorType) else 0

    def of(self, raw: ir.Value, dtype: str | None = None) -> "Value":
        return Value(self.builder, raw, dtype or self.dtype)

    def like(self, other: Any) -> "Value":
        """`other` with this value's dtype and lanes."""
        if isinstance(other, Value):
            return other.cast(self.dtype).broadcast(self.lanes)
        number = np.dtype(self.dtype).type(other).item()
        return self.of(ir.Constant(self.raw.type, [number] * self.lanes if self.lanes else number))

    def broadcast(self, lanes: int) -> "Value":
        if self.lanes or not lanes:
            return self
        empty = ir.Constant(llvm_type(self.dtype, lanes), ir.Undefined)
        first = self.builder.insert_element(empty, self.raw, INT32(0))
        return self.of(
            self.builder.shuffle_vector(first, empty, ir.Constant(llvm_type("int32", lanes), None))
        )

    def lane(self, at: int) -> "Value":
        return self.of(self.builder.extract_element(self.raw, INT32(at)))

    def section(self, start: int, stop: int) -> "Value":
        """Some of the lanes; a single one is a scalar."""
        if stop - start == 1:
            return self.lane(start)
        picked = ir.Constant(llvm_type("int32", stop - start), list(range(start, stop)))
        return self.of(self.builder.shuffle_vector(self.raw, self.raw, picked))

    def cast(self, dtype: str) -> "Value":
        """As `astype`."""
        builder, target = self.builder, llvm_type(dtype, self.lanes)
        if dtype == self.dtype:
            return self
        if dtype == "bool":
            return self.compare("!=", 0)
        wider = self.dtype == "bool" or itemsize(dtype) > itemsize(self.dtype)
        if is_float(self.dtype) and is_float(dtype):
            convert = builder.fpext if wider else builder.fptrunc
        elif is_float(dtype):
            convert = builder.sitofp if is_signed(self.dtype) else builder.uitofp
        elif not is_float(self.dtype):
            convert = (builder.sext if is_signed(self.dtype) else builder.zext) if wider else builder.trunc
        elif dtype in ("int32", "int64", "uint64"):
            convert = builder.fptosi if is_signed(dtype) else builder.fptoui
        else:
            return self.cast("int64").cast(dtype)
        return self.of(convert(self.raw, target), dtype)

    def view(self, dtype: str) -> "Value":
        """The same bits as another dtype."""
        return self.of(self.builder.bitcast(self.raw, llvm_type(dtype, self.lanes)), dtype)

    def intrinsic(self, name: str, *others: Any) -> "Value":
        args = [self.raw, *(self.like(other).raw for other in others)]
        return self.of(call(self.builder, f"llvm.{name}.{mangled(self.raw.type)}", self.raw.type, *args))

    def reduce(self, name: str) -> "Value":
        """One of LLVM's reductions over the lanes, such as `and`."""
        name = f"llvm.vector.reduce.{name}.{mangled(self.raw.type)}"
        return self.of(call(self.builder, name, self.raw.type.element, self.raw))

    def binary(self, other: Any, floating: str, signed: str, unsigned: str = "") -> "Value":
        """Applies the instruction that is named for this kind of dtype."""
        operands = self.raw, self.like(other).raw
        if is_float(self.dtype):
            return self.of(getattr(self.builder, floating)(*operands, flags=_CONTRACT))
        return self.of(
            getattr(self.builder, signed if is_signed(self.dtype) else unsigned or signed)(*operands)
        )

    def compare(self, relation: str, other: Any) -> "Value":
        if is_float(self.dtype):
            compare = self.builder.fcmp_unordered if relation == "!=" else self.builder.fcmp_ordered
        else:
            compare = self.builder.icmp_signed if is_signed(self.dtype) else self.builder.icmp_unsigned
        return self.of(compare(relation, self.raw, self.like(other).raw), "bool")

    def unless(self, condition: "Value", other: Any) -> "Value":
        """`other` where the condition holds, and this value elsewhere."""
        return self.of(self.builder.select(condition.raw, self.like(other).raw, self.raw))

    def __add__(self, other: Any) -> "Value":
        return self.binary(other, "fadd", "add")

    def __sub__(self, other: Any) -> "Value":
        return self.binary(other, "fsub", "sub")

    def __mul__(self, other: Any) -> "Value":
        return self.binary(other, "fmul", "mul")

    def __truediv__(self, other: Any) -> "Value":
        return self.binary(other, "fdiv", "sdiv", "udiv")

    def __mod__(self, other: Any) -> "Value":
        return self.binary(other, "frem", "srem", "urem")

    def __and__(self, other: Any) -> "Value":
        return self.binary(other, "", "and_")

    def __or__(self, other: Any) -> "Value":
        return self.binary(other, "", "or_")

    def __xor__(self, other: Any) -> "Value":
        return self.binary(other, "", "xor")

    def __lshift__(self, other: Any) -> "Value":
        return self.binary(other, "", "shl")

    def __rshift__(self, other: Any) -> "Value":
        return self.binary(other, "", "ashr", "lshr")

    def __lt__(self, other: Any) -> "Value":
        return self.compare("<", other)

    def __gt__(self, other: Any) -> "Value":
        return self.compare(">", other)

    def __neg__(self) -> "Value":
        return self.of(self.builder.fneg(self.raw)) if is_float(self.dtype) else self.like(0) - self

    def __abs__(self) -> "Value":
        return self.intrinsic("fabs") if is_float(self.dtype) else self.unless(self < 0, -self)

    def __invert__(self) -> "Value":
        return self ^ np.invert(np.dtype(self.dtype).type(0))


def iota(builder: ir.IRBuilder, dtype: str, lanes: int) -> Value:
    return Value(builder, ir.Constant(llvm_type(dtype, lanes), list(range(lanes))), dtype)


def first_lanes(count: Value, lanes: int) -> Value:
    """The mask that holds in the first `count` lanes."""
    return iota(count.builder, "int32", lanes) < count

"""Loads and stores for sweeps, whose lanes any mask may switch off. Such a lane touches no memory.

    load_lanes(p, offset, stride, live)     the elements at `offset`, `offset + stride`, …
    gather(p, offsets, live)                each lane's own element; one access if they turn out consecutive

`live` is a mask, or the number of lanes if all are live. A literal stride of 1 or -1 takes one access.
`store_lanes` and `scatter` have the value before `live`. Of lanes that store to one element, the last wins.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from semigemm.cpu.primitives.halves import narrowed, widened
from semigemm.cpu.primitives.memory import in_memory
from semigemm.cpu.primitives.registry import Pointer, Vector, lanes_of, numba_type, primitive
from semigemm.cpu.primitives.values import INT32, INT64, Value, call, iota, llvm_type, mangled
from semigemm.scalar.dtypes import HALVES, computed_in, itemsize


@primitive
def load_lanes(source: Pointer, offset: types.Type, stride: types.Type, live: types.Type) -> Any:
    def write(_: ir.IRBuilder, base: ir.Value, at: Value, step: Value, mask: Value) -> Value:
        return _Lanes(source, base, mask, live).along(at, step, stride).read()

    return numba_type(computed_in(source.element), _count(live)), write


@primitive
def gather(source: Pointer, offsets: Vector, live: types.Type) -> Any:
    dtype = computed_in(source.element)

    def write(builder: ir.IRBuilder, base: ir.Value, at: Value, mask: Value) -> ir.Value:
        found = cgutils.alloca_once(builder, llvm_type(dtype, at.lanes))
        gaps = at.compare("!=", iota(builder, "int64", at.lanes) + at.lane(0))
        with builder.if_else((gaps & mask if mask.lanes else gaps).reduce("or").raw) as (apart, together):
            with apart:
                builder.store(_Lanes(source, base, mask, live).apart(at).read().raw, found)
            with together:
                builder.store(_Lanes(source, base, mask, live).run(at.lane(0)).read().raw, found)
        return builder.load(found)

    return numba_type(dtype, _count(live)), write


@primitive
def store_lanes(
    target: Pointer, offset: types.Type, stride: types.Type, value: types.Type, live: types.Type
) -> Any:
    def write(_: ir.IRBuilder, base: ir.Value, at: Value, step: Value, x: Value, mask: Value) -> None:
        _Lanes(target, base, mask, live).along(at, step, stride).write(x)

    return types.none, write


@primitive
def scatter(target: Pointer, offsets: Vector, value: types.Type, live: types.Type) -> Any:
    def write(_: ir.IRBuilder, base: ir.Value, at: Value, x: Value, mask: Value) -> None:
        _Lanes(target, base, mask, live).apart(at).write(x)

    return types.none, write


@primitive
def any_lane(mask: Vector) -> Any:
    return types.boolean, lambda _, x: x.reduce("or")


@primitive
def greatest(counts: Vector) -> Any:
    """The greatest lane of a vector of int64."""
    return types.int64, lambda _, x: x.reduce("smax")


def _count(live: types.Type) -> int:
    return live.literal_value if isinstance(live, types.IntegerLiteral) else lanes_of(live)


class _Lanes:
    """One access of memory. `along`, `run` or `apart` says where its lanes lie."""

    def __init__(self, pointer: Pointer, base: ir.Value, mask: Value, live: types.Type) -> None:
        self.builder, self.dtype, self.lanes = mask.builder, pointer.element, _count(live)
        self.type = llvm_type(in_memory(self.dtype), self.lanes)
        self.base = self.builder.bitcast(base, self.type.element.as_pointer())
        self.is_full = not mask.lanes
        self.mask = ir.Constant(llvm_type("bool", self.lanes), [1] * self.lanes) if self.is_full else mask.raw
        self.is_run = self.is_reversed = False

    def along(self, offset: Value, step: Value, stride: types.Type) -> "_Lanes":
        if not (isinstance(stride, types.IntegerLiteral) and abs(stride.literal_value) == 1):
            return self.apart(iota(self.builder, "int64", self.lanes) * step + offset)
        return self.run(offset, is_reversed=stride.literal_value < 0)

    def run(self, offset: Value, is_reversed: bool = False) -> "_Lanes":
        self.is_run, self.is_reversed = True, is_reversed
        lowest = offset - (self.lanes - 1) if self.is_reversed else offset
        self.address = self.builder.bitcast(self.builder.gep(self.base, [lowest.raw]), self.type.as_pointer())
        return self

    def apart(self, offsets: Value) -> "_Lanes":
        size = itemsize(self.dtype)
        addresses = offsets * size + offsets.of(self.builder.ptrtoint(self.base, INT64))
        self.address = self.builder.inttoptr(addresses.raw, ir.VectorType(self.base.type, self.lanes))
        return self

    def read(self) -> Value:
        if self.is_run and self.is_full:
            raw = self.builder.load(self.address, align=1)
        else:
            arguments = self.address, INT32(1), self._in_order(self.mask), ir.Constant(self.type, None)
            raw = call(self.builder, self._intrinsic("load", "gather"), self.type, *arguments)
        stored = Value(self.builder, self._in_order(raw), in_memory(self.dtype))
        return widened(stored, self.dtype) if self.dtype in HALVES else stored.cast(self.dtype)

    def write(self, value: Value) -> None:
        value = value.cast(computed_in(self.dtype)).broadcast(self.lanes)
        stored = narrowed(value, self.dtype) if self.dtype in HALVES else value.cast(in_memory(self.dtype))
        raw = self._in_order(stored.raw)
        if self.is_run and self.is_full:
            self.builder.store(raw, self.address, align=1)
        else:
            arguments = raw, self.address, INT32(1), self._in_order(self.mask)
            call(self.builder, self._intrinsic("store", "scatter"), ir.VoidType(), *arguments)

    def _intrinsic(self, run: str, apart: str) -> str:
        if self.is_run:
            return f"llvm.masked.{run}.{mangled(self.type)}.p0"
        return f"llvm.masked.{apart}.{mangled(self.type)}.v{self.lanes}p0"

    def _in_order(self, vector: ir.Value) -> ir.Value:
        """Changes between the order of the lanes and that of their addresses."""
        if not self.is_reversed:
            return vector
        backwards = ir.Constant(llvm_type("int32", self.lanes), list(reversed(range(self.lanes))))
        return self.builder.shuffle_vector(vector, vector, backwards)

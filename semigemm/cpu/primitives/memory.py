"""Loads and stores. Offsets count elements, and nothing is assumed of alignment.

    load(p, offset)           one element
    load(p, offset, LANES)    a vector of consecutive elements
    load(p, offset, live)     the same, touching only the lanes of `live = prefix(count, LANES)`
    load(p, offsets, live)    a gather, which is one load if the offsets turn out to be consecutive

`store(p, offset, value)` has the same forms, with `live` last. A vector needs no `LANES`.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from semigemm.cpu.primitives.halves import narrowed, widened
from semigemm.cpu.primitives.registry import Pointer, Prefix, Vector, lanes_of, named, numba_type, primitive
from semigemm.cpu.primitives.values import INT32, INT64, Value, call, first_lanes, iota, llvm_type, mangled
from semigemm.scalar.dtypes import HALVES, computed_in, itemsize

_BYTES = ir.IntType(8).as_pointer()
float16, bfloat16 = (named(dtype, lambda *_: None) for dtype in HALVES)  # only for `pointer`


@primitive
def pointer(address: types.Type, dtype: Any) -> Any:
    return Pointer(dtype.typing_key.__name__), lambda builder, at, _: builder.inttoptr(at.raw, _BYTES)


@primitive
def local(dtype: Any, count: types.IntegerLiteral) -> Any:
    """A pointer to so many elements on the stack, which are not set."""
    name = dtype.typing_key.__name__

    def write(builder: ir.IRBuilder, *_: Any) -> ir.Value:
        room = cgutils.alloca_once(builder, ir.ArrayType(llvm_type(in_memory(name)), count.literal_value))
        room.align = 64
        return builder.bitcast(room, _BYTES)

    return Pointer(name), write


@primitive
def prefix(count: types.Type, lanes: types.IntegerLiteral) -> Any:
    """The first `count` lanes, or all if there are no more. `count` is at least 1."""
    return Prefix(lanes.literal_value), lambda _, n, most: n.unless(n > most, most)


@primitive
def mask(live: Prefix) -> Any:
    return numba_type("bool", live.lanes), lambda builder, count: first_lanes(
        Value(builder, count, "int64"), live.lanes
    )


@primitive
def load(source: Pointer, offset: types.Type, extent: types.Type | None = None) -> Any:
    dtype = source.element
    lanes = extent.literal_value if isinstance(extent, types.IntegerLiteral) else lanes_of(extent)

    def write(builder: ir.IRBuilder, base: ir.Value, at: Value, live: Any = None) -> Value:
        count = live if isinstance(extent, Prefix) else None
        stored = _Access(base, in_memory(dtype), at, lanes, count).read()
        return widened(stored, dtype) if dtype in HALVES else stored.cast(dtype)

    return numba_type(computed_in(dtype), lanes), write


@primitive
def store(target: Pointer, offset: types.Type, value: types.Type, extent: Prefix | None = None) -> Any:
    dtype, lanes = target.element, lanes_of(extent or value)

    def write(builder: ir.IRBuilder, base: ir.Value, at: Value, x: Value, live: Any = None) -> None:
        x = x.cast(computed_in(dtype)).broadcast(lanes)
        stored = narrowed(x, dtype) if dtype in HALVES else x.cast(in_memory(dtype))
        _Access(base, stored.dtype, at, lanes, live).write(stored)

    return types.none, write


@primitive
def store_where(target: Pointer, offset: types.Type, value: types.Type, condition: Vector) -> Any:
    """Stores a number to those of the consecutive elements whose lane of `condition` holds."""

    def write(builder: ir.IRBuilder, base: ir.Value, at: Value, x: Value, holds: Value) -> None:
        vector = x.cast(target.element).broadcast(holds.lanes).raw
        address = builder.gep(base, [(at * itemsize(target.element)).raw])
        name = f"llvm.masked.store.{mangled(vector.type)}.p0"
        address = builder.bitcast(address, vector.type.as_pointer())
        call(builder, name, ir.VoidType(), vector, address, INT32(1), holds.raw)

    return types.none, write


@primitive
def prefetch(source: Pointer, offset: types.Type, lanes: types.IntegerLiteral) -> Any:
    """Asks for a vector to be brought into the level 2 cache. Any address will do."""

    def write(builder: ir.IRBuilder, base: ir.Value, at: Value, _: Value) -> None:
        for line in range(0, lanes.literal_value * itemsize(source.element), 64):
            address = builder.gep(base, [(at * itemsize(source.element) + line).raw])
            call(builder, "llvm.prefetch.p0", ir.VoidType(), address, INT32(0), INT32(2), INT32(1))

    return types.none, write


def in_memory(dtype: str) -> str:
    return "uint16" if dtype in HALVES else "uint8" if dtype == "bool" else dtype


class _Access:
    """One load or store, which takes the cheapest way that its offsets and its count of lanes allow."""

    def __init__(self, base: ir.Value, dtype: str, offset: Value, lanes: int, count: ir.Value | None) -> None:
        self.builder, self.base, self.dtype = offset.builder, base, dtype
        self.offset, self.lanes, self.type = offset.cast("int64"), lanes, llvm_type(dtype, lanes)
        self.count = None if count is None else offset.of(count, "int64")

    def read(self) -> Value:
        builder, zeros = self.builder, ir.Constant(self.type, None)
        slot = cgutils.alloca_once(builder, self.type)

        def masked(name: str, address: ir.Value, live: ir.Value) -> None:
            builder.store(call(builder, name, self.type, address, INT32(1), live, zeros), slot)

        self._dispatch(lambda at: builder.store(builder.load(at, align=1), slot), masked, "load", "gather")
        return Value(builder, builder.load(slot), self.dtype)

    def write(self, value: Value) -> None:
        def masked(name: str, address: ir.Value, live: ir.Value) -> None:
            call(self.builder, name, ir.VoidType(), value.raw, address, INT32(1), live)

        self._dispatch(lambda at: self.builder.store(value.raw, at, align=1), masked, "store", "scatter")

    def _dispatch(self, whole: Callable[..., Any], masked: Callable[..., None], run: str, apart: str) -> None:
        builder, offset, lanes = self.builder, self.offset, self.lanes
        first = offset.lane(0) if offset.lanes else offset
        elements = builder.bitcast(self.base, llvm_type(self.dtype).as_pointer())
        start = builder.bitcast(builder.gep(elements, [first.raw]), self.type.as_pointer())
        count = self.count
        if count is None and not offset.lanes:
            whole(start)
            return
        count = count or first.like(lanes)
        live = first_lanes(count, lanes)

        def consecutive() -> None:
            with builder.if_else(count.compare("==", lanes).raw) as (full, partial):
                with full:
                    whole(start)
                with partial:
                    masked(f"llvm.masked.{run}.{mangled(self.type)}.p0", start, live.raw)

        if not offset.lanes:
            consecutive()
            return
        gaps = offset.compare("!=", iota(builder, "int64", lanes) + first) & live
        with builder.if_else(gaps.reduce("or").raw) as (scattered, together):
            with scattered:
                addresses = offset * itemsize(self.dtype) + first.of(builder.ptrtoint(self.base, INT64))
                pointers = builder.inttoptr(addresses.raw, ir.VectorType(elements.type, lanes))
                masked(f"llvm.masked.{apart}.{mangled(self.type)}.v{lanes}p0", pointers, live.raw)
            with together:
                consecutive()

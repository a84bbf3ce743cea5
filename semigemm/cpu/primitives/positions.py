"""Finds the values of a step's forms from the description of its loops that `cpu.runs` writes."""

import operator
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from semigemm.cpu.primitives.registry import Point, Vector, primitive
from semigemm.cpu.primitives.values import INT64, Value, llvm_type
from semigemm.cpu.runs import Word


def _word(address: Value, at: Any, lanes: int = 0) -> Value:
    """An int64 that no kernel changes, so that LLVM may move its load out of loops."""
    builder = address.builder
    source = builder.gep(builder.inttoptr(address.raw, INT64.as_pointer()), [address.like(at).raw])
    loaded = builder.load(builder.bitcast(source, llvm_type("int64", lanes).as_pointer()), align=8)
    loaded.set_metadata("invariant.load", builder.module.add_metadata([]))
    return address.of(loaded)


def _entry(group: Value, form: Any, position: Value, lanes: int = 0) -> Value:
    row = _word(group, Word.TABLE) + _word(group, Word.PITCH) * form * 8
    return _word(row, position, lanes)


def _moved(builder: ir.IRBuilder, point: ir.Value, distances: list[Value]) -> ir.Value:
    sums = [builder.add(builder.extract_value(point, form), by.raw) for form, by in enumerate(distances)]
    return cgutils.pack_array(builder, sums, INT64)


@primitive
def word(address: types.Type, at: types.Type) -> Any:
    """Word number `at` of an argument block."""
    return types.int64, lambda _, block, index: _word(block, index)


@primitive
def real(address: types.Type, at: types.Type) -> Any:
    """The same, as a float64."""
    return types.float64, lambda _, block, index: _word(block, index).view("float64")


@primitive
def is_set(address: types.Type) -> Any:
    """Whether the byte at an address is set. It is read afresh each time, since another thread sets it."""

    def write(builder: ir.IRBuilder, address: Value) -> ir.Value:
        byte = ir.IntType(8)
        flag = builder.load_atomic(builder.inttoptr(address.raw, byte.as_pointer()), "monotonic", 1)
        return builder.icmp_unsigned("!=", flag, byte(0))

    return types.boolean, write


@primitive
def point(address: types.Type, at: types.Type, forms: types.IntegerLiteral) -> Any:
    """The point that an argument block holds from word `at` on."""
    count = forms.literal_value
    return Point(count), lambda builder, block, first, _: cgutils.pack_array(
        builder, [_word(block, first + form).raw for form in range(count)], INT64
    )


@primitive
def runs(group: types.Type) -> Any:
    """The number of runs that a group is cut into."""
    return types.int64, lambda _, group: _word(group, Word.RUNS)


@primitive
def length(group: types.Type, run: types.Type) -> Any:
    """The number of positions in a run."""

    def write(_: ir.IRBuilder, group: Value, run: Value) -> Value:
        most = _word(group, Word.LENGTH)
        left = _word(group, Word.SPAN) - run % _word(group, Word.AXES) * most
        return left.unless(left > most, most)

    return types.int64, write


@primitive
def start(group: types.Type, run: types.Type) -> Any:
    """The number of positions before a run."""

    def write(_: ir.IRBuilder, group: Value, run: Value) -> Value:
        cuts = _word(group, Word.AXES)
        return run / cuts * _word(group, Word.SPAN) + run % cuts * _word(group, Word.LENGTH)

    return types.int64, write


@primitive
def locate(origin: Point, group: types.Type, run: types.Type) -> Any:
    """`origin`, moved to the start of a run."""

    def write(builder: ir.IRBuilder, origin_: ir.Value, group: Value, run: Value) -> ir.Value:
        found, rest = cgutils.alloca_once_value(builder, origin_), cgutils.alloca_once_value(builder, run.raw)
        with cgutils.for_range(builder, _word(group, Word.RANK).raw) as loop:
            axis = group.of(loop.index) * (1 + origin.forms) + Word.AXES
            index, extent = run.of(builder.load(rest)), _word(group, axis)
            builder.store((index / extent).raw, rest)
            distances = [index % extent * _word(group, axis + 1 + form) for form in range(origin.forms)]
            builder.store(_moved(builder, builder.load(found), distances), found)
        return builder.load(found)

    return origin, write


@primitive
def move(origin: Point, group: types.Type, position: types.Type) -> Any:
    """`origin`, moved to a position within a run."""
    return origin, lambda builder, origin_, group, at: _moved(
        builder, origin_, [_entry(group, form, at) for form in range(origin.forms)]
    )


@primitive
def offsets(group: types.Type, form: types.Type, position: types.Type, lanes: types.IntegerLiteral) -> Any:
    """How far one form moves from the start of a run to each of several consecutive positions."""
    count = lanes.literal_value
    return Vector("int64", count), lambda _, group, form, at, __: _entry(group, form, at, count)


def _form(origin: Point, form: types.Type) -> Any:
    if not isinstance(form, types.IntegerLiteral):
        return None
    return types.int64, lambda builder, origin_, _: builder.extract_value(origin_, form.literal_value)


primitive(_form, operator.getitem, (Point, types.IntegerLiteral))

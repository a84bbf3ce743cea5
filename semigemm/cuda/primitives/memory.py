"""Typed pointers into global memory, shared memory, registers and the kernel's argument."""

import operator
from typing import Any

from llvmlite import ir
from numba.cuda import cgutils, types
from numba.cuda.extending import lower_builtin, models, register_model, type_callable

from semigemm.cuda.primitives.lowering import F32, F64, I8, I16, I32, I64, Builder, Constant, Value, primitive
from semigemm.scalar import dtypes

__all__ = [
    "atomic_add", "commit_copies", "compare_and_swap", "copy", "copy_async", "fence", "pointer", "prefetch",
    "registers", "reinterpret", "reload", "rounded_to_bfloat16", "rounded_to_float16", "shared",
    "wait_for_copies",
]  # fmt: skip

PRIVATE, GLOBAL, SHARED = 0, 1, 3


class Pointer(types.Type):
    """Elements of one dtype, indexed as `p[i]` or, given a pitch, `p[i, j]`. Halves are read as float32."""

    def __init__(self, dtype: str, space: int, pitch: int = 0) -> None:
        self.dtype, self.space, self.pitch = dtype, space, pitch
        self.element = types.boolean if dtype == "bool" else getattr(types, dtypes.computed_in(dtype))
        self.stored = {"float32": F32, "float64": F64}.get(dtype, ir.IntType(8 * dtypes.itemsize(dtype)))
        super().__init__(f"pointer({dtype}, {space}, {pitch})")


class Words(Pointer):
    """The kernel's one argument: int64 words, passed by value."""

    def __init__(self, count: int) -> None:
        super().__init__("int64", PRIVATE, count)
        self.name = f"words({count})"


@register_model(Pointer)
class _PointerModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Pointer) -> None:
        super().__init__(manager, kind, kind.stored.as_pointer(kind.space))


@register_model(Words)
class _WordsModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Words) -> None:
        super().__init__(manager, kind, ir.ArrayType(I64, kind.pitch).as_pointer())


def address(b: Builder, base: Value, index: Value) -> Any:
    """The LLVM pointer to `base[index]`."""
    if isinstance(index.type, types.BaseTuple):
        row, column = (
            b.convert(Value(kind, b.extract_value(index.llvm, at)), types.int64)
            for at, kind in enumerate(index.type)
        )
        offset = b.add(b.mul(row, I64(base.type.pitch)), column)
    else:
        offset = b.convert(index, types.int64)
    return b.gep(base.llvm, [I32(0)] * isinstance(base.type, Words) + [offset], inbounds=True)


def _from_memory(b: Builder, dtype: str, stored: Any) -> Any:
    if dtype == "float16":
        return b.asm("cvt.f32.f16 $0, $1;", [F32], stored)[0]
    if dtype == "bfloat16":
        return b.bitcast(b.shl(b.zext(stored, I32), I32(16)), F32)
    return b.icmp_unsigned("!=", stored, I8(0)) if dtype == "bool" else stored


def _to_memory(b: Builder, kind: Pointer, value: Value) -> Any:
    held = b.convert(value, kind.element)
    if kind.dtype == "float16":
        return b.asm("cvt.rn.f16.f32 $0, $1;", [I16], held)[0]
    if kind.dtype == "bfloat16":  # rounds to even by hand, since sm_75 has no instruction for it
        bits = b.bitcast(held, I32)
        rounded = b.add(b.add(bits, I32(0x7FFF)), b.and_(b.lshr(bits, I32(16)), I32(1)))
        return b.select(
            b.fcmp_unordered("uno", held, held), I16(0x7FFF), b.trunc(b.lshr(rounded, I32(16)), I16)
        )
    return b.zext(held, I8) if kind.dtype == "bool" else held


def _rounding(dtype: str) -> Any:
    def rounded(b: Builder, x: Value) -> Any:
        """A float32, as it would come back from an array of half floats."""
        return _from_memory(b, dtype, _to_memory(b, Pointer(dtype, PRIVATE), x))

    return primitive(types.float32)(rounded)


rounded_to_float16, rounded_to_bfloat16 = _rounding("float16"), _rounding("bfloat16")


@type_callable(operator.getitem)
def _type_load(context: Any) -> Any:
    return lambda base, index: base.element if isinstance(base, Pointer) else None


@type_callable(operator.setitem)
def _type_store(context: Any) -> Any:
    return lambda base, index, value: types.void if isinstance(base, Pointer) else None


@lower_builtin(operator.getitem, Pointer, types.Integer)
@lower_builtin(operator.getitem, Pointer, types.BaseTuple)
def _load(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    b, (base, index) = Builder(context, builder, None), map(Value, signature.args, args)
    return _from_memory(b, base.type.dtype, b.load(address(b, base, index)))


@lower_builtin(operator.setitem, Pointer, types.Integer, types.Any)
@lower_builtin(operator.setitem, Pointer, types.BaseTuple, types.Any)
def _store(context: Any, builder: Any, signature: Any, args: Any) -> None:
    b, (base, index, value) = Builder(context, builder, None), map(Value, signature.args, args)
    b.store(_to_memory(b, base.type, value), address(b, base, index))


@primitive(lambda word, dtype: Pointer(dtype.literal_value, GLOBAL))
def pointer(b: Builder, word: Value, dtype: Constant) -> Any:
    """The array at an address in global memory."""
    return b.inttoptr(word.llvm, b.result.stored.as_pointer(GLOBAL))


@primitive(lambda offset, pitch, dtype: Pointer(dtype.literal_value, SHARED, pitch.literal_value))
def shared(b: Builder, offset: Value, pitch: Constant, dtype: Constant) -> Any:
    """The matrix that starts `offset` bytes into the block's shared memory."""
    if "shared_memory" not in b.module.globals:
        memory = ir.GlobalVariable(b.module, ir.ArrayType(I8, 0), "shared_memory", SHARED)
        memory.linkage, memory.align = "external", 1024
    first = b.gep(b.module.globals["shared_memory"], [I32(0), b.convert(offset, types.int32)], inbounds=True)
    return b.bitcast(first, b.result.stored.as_pointer(SHARED))


@primitive(lambda rows, columns, dtype: Pointer(dtype.literal_value, PRIVATE, columns.literal_value))
def registers(b: Builder, rows: Constant, columns: Constant, dtype: Constant) -> Any:
    """A matrix of the thread's own. It stays in registers as long as every index is a constant."""
    block = cgutils.alloca_once(b.builder, ir.ArrayType(b.result.stored, rows.literal * columns.literal))
    block.align = 16
    return b.gep(block, [I32(0), I32(0)], inbounds=True)


@primitive(lambda word, dtype: Pointer(dtype.literal_value, PRIVATE).element)
def reinterpret(b: Builder, word: Value, dtype: Constant) -> Any:
    """The number of `dtype` in the low bytes of a word."""
    bits = b.trunc(word.llvm, ir.IntType(8 * dtypes.itemsize(dtype.literal)))
    return _from_memory(b, dtype.literal, b.bitcast(bits, Pointer(dtype.literal, PRIVATE).stored))


@primitive(types.void)
def copy(b: Builder, target: Value, to: Value, source: Value, at: Value, size: Constant) -> None:
    """Moves `size` bytes, 16 at most and aligned to their size, with one instruction at either end."""
    own = (target if target.type.space == PRIVATE else source).type
    width = max(dtypes.itemsize(own.dtype), min(4, size.literal))
    piece = own.stored if width == dtypes.itemsize(own.dtype) else ir.IntType(8 * width)
    count = size.literal // width
    whole = ir.VectorType(piece, count)

    def places(base: Value, index: Value) -> list[Any]:
        first = address(b, base, index)
        if base.type.space != PRIVATE and count > 1:
            return [b.bitcast(first, whole.as_pointer(base.type.space))]
        first = b.bitcast(first, piece.as_pointer(base.type.space))
        return [b.gep(first, [I32(part)], inbounds=True) for part in range(count)]

    sources, targets = places(source, at), places(target, to)
    values = [b.load(place, align=size.literal // len(sources)) for place in sources]
    if len(targets) > len(values):
        values = [b.extract_element(values[0], I32(part)) for part in range(count)]
    elif len(targets) < len(values):
        vector = whole(ir.Undefined)
        for part, value in enumerate(values):
            vector = b.insert_element(vector, value, I32(part))
        values = [vector]
    for value, place in zip(values, targets, strict=True):
        b.store(value, place, align=size.literal // len(targets))


def shared_address(b: Builder, base: Value, index: Value) -> Any:
    return b.ptrtoint(address(b, base, index), I32)


@primitive(types.void)
def copy_async(
    b: Builder, tile: Value, to: Value, array: Value, at: Value, size: Constant, inside: Value
) -> None:
    """Starts to move 4, 8 or 16 bytes to shared memory: the array's if `inside`, else zeros. From sm_80."""
    cache = "cg" if size.literal == 16 else "ca"
    text = f"cp.async.{cache}.shared.global.L2::128B [$0], [$1], {size.literal}, $2;"
    read = b.select(b.convert(inside, types.boolean), I32(size.literal), I32(0))
    b.asm(text, [], shared_address(b, tile, to), b.ptrtoint(address(b, array, at), I64), read, pure=False)


@primitive(types.void)
def commit_copies(b: Builder) -> None:
    """Closes a group of `copy_async`."""
    b.asm("cp.async.commit_group;", [], pure=False)


@primitive(types.void)
def wait_for_copies(b: Builder, pending: Constant) -> None:
    """Waits until no more than the thread's newest `pending` groups are unfinished."""
    b.asm(f"cp.async.wait_group {pending.literal};", [], pure=False)


def _ptx_type(kind: Pointer) -> str:
    return f"{'f' if dtypes.is_float(kind.dtype) else 'u'}{8 * dtypes.itemsize(kind.dtype)}"


@primitive(types.void)
def atomic_add(b: Builder, array: Value, at: Value, value: Value) -> None:
    """Adds to an element of 4 or 8 bytes. In float32, it flushes subnormal numbers to zero."""
    place = b.ptrtoint(address(b, array, at), I64)
    text = f"red.global.add.{_ptx_type(array.type)} [$0], $1;"
    b.asm(text, [], place, _to_memory(b, array.type, value), pure=False)


@primitive(types.boolean)
def compare_and_swap(b: Builder, array: Value, at: Value, old: Value, new: Value) -> Any:
    """Replaces an element of 4 or 8 bytes if it still has the bits of `old`, and says whether it had."""
    word = ir.IntType(8 * dtypes.itemsize(array.type.dtype))
    expected, wanted = (b.bitcast(_to_memory(b, array.type, value), word) for value in (old, new))
    place = b.ptrtoint(address(b, array, at), I64)
    [found] = b.asm(
        f"atom.global.cas.b{word.width} $0, [$1], $2, $3;", [word], place, expected, wanted, pure=False
    )
    return b.icmp_unsigned("==", found, expected)


@primitive(lambda array, at: array.element)
def reload(b: Builder, array: Value, at: Value) -> Any:
    """An element as other blocks have left it, from beyond the multiprocessor's own cache."""
    bits = 8 * dtypes.itemsize(array.type.dtype)
    place = b.ptrtoint(address(b, array, at), I64)
    [word] = b.asm(f"ld.volatile.global.u{bits} $0, [$1];", [ir.IntType(max(bits, 16))], place, pure=False)
    return _from_memory(b, array.type.dtype, b.bitcast(b.trunc(word, ir.IntType(bits)), array.type.stored))


@primitive(types.void)
def prefetch(b: Builder, array: Value, at: Value) -> None:
    """Starts to bring an element of global memory into the device's cache."""
    b.asm("prefetch.global.L2 [$0];", [], b.ptrtoint(address(b, array, at), I64), pure=False)


@primitive(types.void)
def fence(b: Builder) -> None:
    """Orders the thread's earlier accesses before its later ones, for the whole device."""
    b.asm("membar.gl;", [], pure=False)

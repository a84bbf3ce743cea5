"""What the 32 threads of a warp do together. All of them must reach each of these."""

from typing import Any

from llvmlite import ir
from numba.cuda import types

from semigemm.cuda.primitives.lowering import (
    F32,
    F64,
    I32,
    Builder,
    Constant,
    Value,
    current,
    like_first,
    primitive,
)
from semigemm.cuda.primitives.memory import address, shared_address

__all__ = ["any_lane", "ballot", "bit_count", "from_lane", "load_matrices", "mma", "shuffle", "sync_warp"]


def _shuffled(b: Builder, mode: str, value: Value, lane: Value) -> Any:
    kind = value.llvm.type
    exact = ir.IntType({F32: 32, F64: 64}.get(kind) or kind.width)
    wide = b.zext(b.bitcast(value.llvm, exact), ir.IntType(max(32, exact.width)))
    text = f"shfl.sync.{mode}.b32 $0, $1, $2, 31, -1;"
    mask = b.convert(lane, types.int32)
    whole = wide.type(0)
    for shift in map(wide.type, range(0, wide.type.width, 32)):
        [word] = b.asm(text, [I32], b.trunc(b.lshr(wide, shift), I32), mask, pure=False)
        whole = b.or_(whole, b.shl(b.zext(word, wide.type), shift))
    return b.bitcast(b.trunc(whole, exact), kind)


@primitive(like_first)
def shuffle(b: Builder, value: Value, distance: Value) -> Any:
    """The value of the lane whose number differs from this one's by the bits of `distance`."""
    return _shuffled(b, "bfly", value, distance)


@primitive(like_first)
def from_lane(b: Builder, value: Value, lane: Value) -> Any:
    """The value of the warp's lane number `lane % 32`."""
    return _shuffled(b, "idx", value, lane)


@primitive(types.boolean)
def any_lane(b: Builder, condition: Value) -> Any:
    """Whether the condition holds in some lane of the warp."""
    text = "{.reg .pred p, q; setp.ne.u32 p, $1, 0; vote.sync.any.pred q, p, -1; selp.u32 $0, 1, 0, q;}"
    [found] = b.asm(text, [I32], b.zext(b.convert(condition, types.boolean), I32), pure=False)
    return b.icmp_unsigned("!=", found, I32(0))


@primitive(types.int32)
def ballot(b: Builder, condition: Value) -> Any:
    """A bit for each lane of the warp in which the condition holds."""
    text = "{.reg .pred p; setp.ne.u32 p, $1, 0; vote.sync.ballot.b32 $0, p, -1;}"
    return b.asm(text, [I32], b.zext(b.convert(condition, types.boolean), I32), pure=False)[0]


@primitive(types.int32)
def bit_count(b: Builder, lanes: Value) -> Any:
    """The number of lanes that a `ballot` names: of its low 32 bits, those that are set."""
    return b.asm("popc.b32 $0, $1;", [I32], b.convert(lanes, types.int32))[0]


@primitive(types.void)
def sync_warp(b: Builder) -> None:
    """A barrier, after which each lane sees what the others stored before it."""
    b.asm("bar.warp.sync -1;", [], pure=False)


def _run(b: Builder, base: Value, index: Value, offsets: list[int]) -> list[Any]:
    first = address(b, base, index)
    return [b.gep(first, [I32(offset)], inbounds=True) for offset in offsets]


@primitive(types.void)
def load_matrices(b: Builder, words: Value, to: Value, tile: Value, at: Value, transposed: Constant) -> None:
    """`ldmatrix`: four 8 × 8 matrices of halves, into four words. Lane `l` names row `l % 8` of `l // 8`."""
    text = (
        f"ldmatrix.sync.aligned.m8n8.x4{'.trans' * transposed.literal}.shared.b16 {{$0, $1, $2, $3}}, [$4];"
    )
    loaded = b.asm(text, [I32] * 4, shared_address(b, tile, at), pure=False)
    for value, place in zip(loaded, _run(b, words, to, [0, 1, 2, 3]), strict=True):
        b.store(value, place)


@primitive(types.void)
def mma(
    b: Builder, sums: Value, to: Value, left: Value, i: Value, right: Value, j: Value, dtype: Constant
) -> None:
    """Adds a 16 × 8 product, of depth 16 for halves and 4 for float64, to the 2 × 2 sums at `to`."""
    if dtype.literal != "float64":
        half = "f16" if dtype.literal == "float16" else "bf16"
        counts = 4, 2
        text = f"mma.sync.aligned.m16n8k16.row.col.f32.{half}.{half}.f32 "
        text += "{$0, $1, $2, $3}, {$4, $5, $6, $7}, {$8, $9}, {$10, $11, $12, $13};"
    elif current.capability >= (9, 0):
        counts = 2, 1
        text = "mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 "
        text += "{$0, $1, $2, $3}, {$4, $5}, {$6}, {$7, $8, $9, $10};"
    else:
        counts = 2, 1
        each = "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64"
        text = f"{{.reg .f64 x, y; {each} {{x, y}}, {{$4}}, {{$6}}, {{$7, $8}}; "
        text += f"{each} {{$2, $3}}, {{$5}}, {{$6}}, {{$9, $10}}; mov.f64 $0, x; mov.f64 $1, y;}}"
    totals = _run(b, sums, to, [0, 1, sums.type.pitch, sums.type.pitch + 1])
    places = [*_run(b, left, i, list(range(counts[0]))), *_run(b, right, j, list(range(counts[1]))), *totals]
    results = b.asm(text, [sums.type.stored] * 4, *map(b.load, places), pure=False)
    for value, place in zip(results, totals, strict=True):
        b.store(value, place)

"""The instructions of compute capability 9.0: barriers in shared memory, the copy engine, and `wgmma`.

A place in shared memory is given as its offset in bytes from the start of the block's.
"""

from typing import Any

from llvmlite import ir
from numba.cuda import types

from semigemm.cuda.primitives.lowering import F32, I8, I16, I32, I64, Builder, Constant, Value, primitive
from semigemm.cuda.primitives.memory import SHARED, address

__all__ = [
    "arrive", "arrive_in_block", "begin_products", "commit_products", "expect_bytes", "fetch_box",
    "fetch_box_for_all", "keep_registers", "new_barrier", "publish_barriers", "settle", "sync_cluster",
    "take_registers", "wait_for_phase", "wait_for_products", "wgmma", "wgmma_from_registers",
]  # fmt: skip


def _place(b: Builder, offset: Value) -> Any:
    if "shared_memory" not in b.module.globals:
        memory = ir.GlobalVariable(b.module, ir.ArrayType(I8, 0), "shared_memory", SHARED)
        memory.linkage, memory.align = "external", 1024
    return b.add(b.ptrtoint(b.module.globals["shared_memory"], I32), b.convert(offset, types.int32))


@primitive(types.void)
def new_barrier(b: Builder, barrier: Value, arrivals: Value) -> None:
    """Makes 8 bytes a barrier. Each phase ends after so many arrivals, and the bytes that they expect."""
    count = b.convert(arrivals, types.int32)
    b.asm("mbarrier.init.shared::cta.b64 [$0], $1;", [], _place(b, barrier), count, pure=False)


@primitive(types.void)
def publish_barriers(b: Builder) -> None:
    """Shows the thread's new barriers to the copy engine and the cluster, from its next synchronisation."""
    b.asm("fence.mbarrier_init.release.cluster; fence.proxy.async.shared::cta;", [], pure=False)


@primitive(types.void)
def arrive(b: Builder, barrier: Value) -> None:
    """Arrives at a barrier, and does not wait."""
    b.asm("mbarrier.arrive.shared::cta.b64 _, [$0];", [], _place(b, barrier), pure=False)


@primitive(types.void)
def arrive_in_block(b: Builder, barrier: Value, rank: Value) -> None:
    """Arrives at the barrier that one of the cluster's blocks has in this place."""
    text = "{.reg .b32 t; mapa.shared::cluster.u32 t, $0, $1; mbarrier.arrive.shared::cluster.b64 _, [t];}"
    b.asm(text, [], _place(b, barrier), b.convert(rank, types.int32), pure=False)


@primitive(types.void)
def expect_bytes(b: Builder, barrier: Value, size: Value) -> None:
    """Arrives at a barrier, whose phase then also waits for so many bytes of boxes."""
    text = "mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;"
    b.asm(text, [], _place(b, barrier), b.convert(size, types.int32), pure=False)


@primitive(types.void)
def wait_for_phase(b: Builder, barrier: Value, parity: Value) -> None:
    """Waits for the end of the phase of this parity. A new barrier is in phase 0, as if after a phase 1."""
    text = "{.reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [$0], $1; @!p bra again;}"
    b.asm(text, [], _place(b, barrier), b.convert(parity, types.int32), pure=False)


@primitive(types.void)
def sync_cluster(b: Builder) -> None:
    """A barrier for all threads of the cluster's blocks."""
    b.asm("barrier.cluster.arrive; barrier.cluster.wait;", [], pure=False)


def _fetch(b: Builder, to: Value, word: Value, corner: Value, barrier: Value, blocks: int) -> None:
    coordinates = [
        b.convert(Value(kind, b.extract_value(corner.llvm, at)), types.int32)
        for at, kind in enumerate(corner.type)
    ]
    # The copy engine reads the map where it lies, in the kernel's argument.
    locate = "{.reg .b64 t; mov.b64 t, kernel_param_0; cvta.param.u64 t, t; add.s64 $0, t, $1;}"
    [tensor_map] = b.asm(locate, [I64], b.mul(b.convert(word, types.int64), I64(8)))
    text = "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
    arguments = [_place(b, to), tensor_map, *coordinates, _place(b, barrier)]
    if blocks > 1:
        text += ".multicast::cluster [$0], [$1, {$2, $3, $4}], [$5], $6;"
        arguments.append(I16(2**blocks - 1))
    else:
        text += " [$0], [$1, {$2, $3, $4}], [$5];"
    b.asm(text, [], *arguments, pure=False)


@primitive(types.void)
def fetch_box(b: Builder, to: Value, word: Value, corner: Value, barrier: Value) -> None:
    """Starts to copy a box of the tensor map at this word. A barrier counts its bytes as they land."""
    _fetch(b, to, word, corner, barrier, 1)


@primitive(types.void)
def fetch_box_for_all(
    b: Builder, to: Value, word: Value, corner: Value, barrier: Value, blocks: Constant
) -> None:
    """Does as `fetch_box` for all the blocks of the cluster, with one read of global memory."""
    _fetch(b, to, word, corner, barrier, blocks.literal)


@primitive(types.void)
def keep_registers(b: Builder, count: Constant) -> None:
    """Gives up all but so many of each thread's registers. A whole warpgroup calls it."""
    b.asm(f"setmaxnreg.dec.sync.aligned.u32 {count.literal};", [], pure=False)


@primitive(types.void)
def take_registers(b: Builder, count: Constant) -> None:
    """Raises each thread's registers to so many, once others have given them up."""
    b.asm(f"setmaxnreg.inc.sync.aligned.u32 {count.literal};", [], pure=False)


@primitive(types.void)
def begin_products(b: Builder) -> None:
    """Orders the warpgroup's own uses of registers before those of the products that follow."""
    b.asm("wgmma.fence.sync.aligned;", [], pure=False)


@primitive(types.void)
def commit_products(b: Builder) -> None:
    """Closes a group of `wgmma`."""
    b.asm("wgmma.commit_group.sync.aligned;", [], pure=False)


@primitive(types.void)
def wait_for_products(b: Builder, pending: Constant) -> None:
    """Waits until no more than the warp's newest `pending` groups are unfinished."""
    b.asm(f"wgmma.wait_group.sync.aligned {pending.literal};", [], pure=False)


def _in_place(b: Builder, text: str, places: list[Any], *args: Any) -> None:
    """Inline PTX that updates registers, which are `$0, $1, …`. The arguments follow them."""
    values = [b.load(place) for place in places]
    letters = {F32: "f", I32: "r", I64: "l"}
    constraints = [f"={letters[value.type]}" for value in values]
    constraints += [*(letters[arg.type] for arg in args), *map(str, range(len(values))), "~{memory}"]
    results = ir.LiteralStructType([value.type for value in values])
    kind = ir.FunctionType(results, [value.type for value in (*args, *values)])
    updated = b.builder.asm(kind, text, ",".join(constraints), [*args, *values], True)
    for at, place in enumerate(places):
        b.store(b.extract_value(updated, at), place)


@primitive(types.void)
def settle(b: Builder, matrix: Value, rows: Constant) -> None:
    """Keeps the compiler from moving a use of these registers past this point. It makes no instruction."""
    _in_place(b, "", [b.gep(matrix.llvm, [I32(at)]) for at in range(rows.literal * matrix.type.pitch)])


def _descriptor(b: Builder, start: Value, fields: Constant) -> Any:
    low = b.add(b.lshr(b.and_(_place(b, start), I32(0x3FFFF)), I32(4)), I32(fields.literal % 2**32))
    return b.asm("mov.b64 $0, {$1, $2};", [I64], low, I32(fields.literal >> 32))[0]


def _multiply(
    b: Builder, sums: Value, row: Value, adds: Value, dtype: str, sides: str, flags: str, *args: Any
) -> None:
    pitch, half = sums.type.pitch, "f16" if dtype == "float16" else "bf16"
    first = b.gep(sums.llvm, [b.mul(b.convert(row, types.int64), I64(pitch))])
    order = [i * pitch + j + second for j in range(0, pitch, 2) for i in range(2) for second in range(2)]
    totals = ", ".join(f"${at}" for at in range(len(order)))
    condition, *names = (f"${len(order) + at}" for at in range(1 + len(args)))
    text = f"{{.reg .pred p; setp.ne.b32 p, {condition}, 0; "
    text += f"wgmma.mma_async.sync.aligned.m64n{4 * pitch}k16.f32.{half}.{half} "
    text += f"{{{totals}}}, {sides.format(*names)}, p, 1, 1, {flags};}}"
    places = [b.gep(first, [I32(at)]) for at in order]
    _in_place(b, text, places, b.zext(b.convert(adds, types.boolean), I32), *args)


@primitive(types.void)
def wgmma(
    b: Builder,
    sums: Value,
    row: Value,
    adds: Value,
    left: Value,
    left_fields: Constant,
    left_transposed: Constant,
    right: Value,
    right_fields: Constant,
    right_transposed: Constant,
    dtype: Constant,
) -> None:
    """Starts a warpgroup's product of 64 rows and depth 16, which replaces or `adds` to two rows of sums.

    Each side is a start in shared memory, the rest of its descriptor, and whether K is its outer axis.
    """
    sides = _descriptor(b, left, left_fields), _descriptor(b, right, right_fields)
    flags = f"{left_transposed.literal:d}, {right_transposed.literal:d}"
    _multiply(b, sums, row, adds, dtype.literal, "{}, {}", flags, *sides)


@primitive(types.void)
def wgmma_from_registers(
    b: Builder,
    sums: Value,
    row: Value,
    adds: Value,
    left: Value,
    at: Value,
    right: Value,
    right_fields: Constant,
    right_transposed: Constant,
    dtype: Constant,
) -> None:
    """Does as `wgmma`, with a left side in four words of each thread, laid out as for `mma`."""
    words = [b.load(b.gep(address(b, left, at), [I32(word)])) for word in range(4)]
    sides, flags = (*words, _descriptor(b, right, right_fields)), f"{right_transposed.literal:d}"
    _multiply(b, sums, row, adds, dtype.literal, "{{{}, {}, {}, {}}}, {}", flags, *sides)

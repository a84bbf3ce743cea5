"""What blocks do together. They may `meet` only in a cooperative launch, which is sure to run them all."""

from typing import Any

from numba.cuda import types

from semigemm.cuda.primitives.lowering import I32, I64, Builder, Value, primitive
from semigemm.cuda.primitives.memory import address

__all__ = ["meet", "ticket"]


@primitive(types.void)
def meet(b: Builder, counter: Value, arrivals: Value) -> None:
    """Adds the block to a counter of int64, and waits until that reaches `arrivals`.

    All the block's threads call it, between two barriers of the block, and thread 0 acts for them. Its
    addition releases their stores, and its wait acquires those of the other blocks.
    """
    place, wanted = b.ptrtoint(counter.llvm, I64), b.convert(arrivals, types.int64)
    thread = b.external("llvm.nvvm.read.ptx.sreg.tid.x", I32)
    waiting, done = b.append_basic_block("waiting"), b.append_basic_block("met")
    with b.if_then(b.icmp_unsigned("==", thread, I32(0))):
        b.asm("red.release.gpu.global.add.u64 [$0], 1;", [], place, pure=False)
        b.branch(waiting)
    b.branch(done)
    b.position_at_end(waiting)
    [found] = b.asm("ld.acquire.gpu.global.u64 $0, [$1];", [I64], place, pure=False)
    b.cbranch(b.icmp_signed("<", found, wanted), waiting, done)
    b.position_at_end(done)


@primitive(types.int32)
def ticket(b: Builder, counters: Value, at: Value) -> Any:
    """Adds 1 to a counter of int32 in global memory, and gives what it held before."""
    place = b.ptrtoint(address(b, counters, at), I64)
    return b.asm("atom.global.add.u32 $0, [$1], 1;", [I32], place, pure=False)[0]

"""Lets any number of threads share the parts of a sweep's phases, through two counters.

Parts are numbered in the order of the steps. A thread takes the next number as its ticket, waits until all
the parts of earlier phases are finished, and does that part. Only a running thread ever holds a ticket, so
none waits for another to start, and one alone does the whole sweep.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from semigemm.cpu.primitives.registry import primitive
from semigemm.cpu.primitives.values import INT32, INT64, Value, call

_TAKEN, _FINISHED = 0, 64  # the counters' places, in bytes: a cache line each
_PATIENCE = 200  # looks, after which a waiting thread offers its core to the one that it waits for


def _counter(counters: Value, place: int) -> ir.Value:
    return counters.builder.inttoptr((counters + place).raw, INT64.as_pointer())


@primitive
def take_ticket(counters: types.Type) -> Any:
    return types.int64, lambda builder, at: builder.atomic_rmw(
        "add", _counter(at, _TAKEN), INT64(1), "monotonic"
    )


@primitive
def finish_part(counters: types.Type) -> Any:
    """Counts a part as finished, and shows its stores to the threads that wait for it."""

    def write(builder: ir.IRBuilder, at: Value) -> None:
        builder.atomic_rmw("add", _counter(at, _FINISHED), INT64(1), "release")

    return types.none, write


@primitive
def finished_parts(counters: types.Type) -> Any:
    return types.int64, lambda builder, at: builder.load_atomic(_counter(at, _FINISHED), "acquire", 8)


@primitive
def idle(looks: types.Type) -> Any:
    """Passes a moment, after so many looks at the counter. Returns their number with this one."""

    def write(builder: ir.IRBuilder, count: Value) -> Value:
        triple = builder.module.processor.triple
        if triple.startswith("x86"):
            call(builder, "llvm.x86.sse2.pause", ir.VoidType())
        with cgutils.if_unlikely(builder, (count > _PATIENCE).raw):
            call(builder, "SwitchToThread" if "windows" in triple else "sched_yield", INT32)
        return count + 1

    return types.int64, write

"""Merges a thread's state into memory that other threads may be merging into."""

from collections.abc import Sequence

from semigemm.cuda.kernels.module import Module
from semigemm.scalar.build import apply
from semigemm.scalar.dtypes import itemsize

_TINY = 2.0**-100  # a larger addend absorbs any subnormal number, and its sum with any number is not one


def write(out: Module, offsets: Sequence[str], values: Sequence[str]) -> None:
    """By an atomic add, by compare-and-swap, or under the first offset's lock: the first that is possible."""
    accumulator, fields = out.spec.accumulator, range(len(values))
    arrays = [out.buffer(store.buffer) for store in out.spec.stores]
    olds = [f"old{at}" for at in fields]
    known = dict(zip([*accumulator.state, *accumulator.other], [*olds, *values], strict=True))
    one_word = len(arrays) == 1 and itemsize(out.spec.buffers[out.spec.stores[0].buffer]) >= 4
    out(*(f"place{at} = {offsets[at]}" for at in fields))
    if one_word and accumulator.merge[0] is apply("add", *accumulator.state, *accumulator.other):
        out(f"addend = {values[0]}")
        if accumulator.dtypes[0] != "float32":
            out(f"atomic_add({arrays[0]}, place0, addend)")
            return
        out.define("a larger addend absorbs any subnormal number", TINY=repr(_TINY))
        out(f"""
            # The atomic add flushes subnormal numbers to zero, which only a tiny addend could notice.
            pending = abs(addend) < float32(TINY)
            if not pending:
                atomic_add({arrays[0]}, place0, addend)
            pending &= addend != 0
        """)
    else:
        out("pending = True")
    with out.block("while pending:"):
        if one_word:
            out(f"old0 = reload({arrays[0]}, place0)")
            [merged] = out.values(accumulator.merge, known)
            out(f"pending = not compare_and_swap({arrays[0]}, place0, old0, {merged})")
            return
        locks = out.buffer(len(out.spec.buffers) - 1)
        with out.block(f"if compare_and_swap({locks}, place0, 0, 1):  # take the output's lock"):
            out("fence()", *(f"old{at} = reload({arrays[at]}, place{at})" for at in fields))
            out.assign([f"{arrays[at]}[place{at}]" for at in fields], accumulator.merge, known)
            out("fence()", f"pending = not compare_and_swap({locks}, place0, 1, 0)")

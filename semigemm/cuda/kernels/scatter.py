"""Merges a thread's state into memory that other threads may be merging into."""

from collections.abc import Sequence

from semigemm.cuda.kernels.module import Module
from semigemm.scalar.build import apply
from semigemm.scalar.dtypes import itemsize


def write(out: Module, offset: str, values: Sequence[str]) -> None:
    """By an atomic add, by compare-and-swap, or under the place's lock: the first that the state allows."""
    accumulator = out.spec.accumulator
    arrays = [out.buffers[store.buffer] for store in out.spec.stores]
    olds = [f"old{at}" for at in range(len(arrays))]
    known = dict(zip([*accumulator.state, *accumulator.other], [*olds, *values], strict=True))
    one_word = len(arrays) == 1 and itemsize(out.spec.buffers[out.spec.stores[0].buffer]) >= 4
    out(f"place = {offset}")
    if one_word and accumulator.merge[0] is apply("add", *accumulator.state, *accumulator.other):
        out(f"atomic_add({arrays[0]}, place, {values[0]})")
        return
    out("pending = True")
    with out.block("while pending:"):
        if one_word:
            out(f"old0 = reload({arrays[0]}, place)")
            [merged] = out.values(accumulator.merge, known)
            out(f"pending = not compare_and_swap({arrays[0]}, place, old0, {merged})")
            return
        with out.block(f"if compare_and_swap({out.buffers[-1]}, place, 0, 1):"):
            out(
                "fence()",
                *(f"{old} = reload({array}, place)" for old, array in zip(olds, arrays, strict=True)),
            )
            out.assign([f"{array}[place]" for array in arrays], accumulator.merge, known)
            out("fence()", f"pending = not compare_and_swap({out.buffers[-1]}, place, 1, 0)")

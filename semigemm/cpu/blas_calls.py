"""Cuts a long matrix product into several BLAS calls, since Ctrl-C is noticed only between them."""

from collections.abc import Sequence
from math import ceil, prod

import numpy as np

from semigemm.cpu.processor import host

LONGEST_CALL = 6e8  # cycles of each thread
SMALLEST_SIDE = 1024  # outputs are not cut below this, where packing the operands again would cost too much
_CYCLES_TO_MOVE = 2  # one element from or to memory


def cycles(output_shape: Sequence[int], depth: int, dtype: np.dtype) -> float:
    """Estimates a product's time on one thread, which does two vectors of multiply-adds in a cycle."""
    *batch, rows, columns = output_shape
    arithmetic = rows * columns * depth * dtype.itemsize / (2 * host().vector_bytes)
    elements = rows * depth + depth * columns + rows * columns
    return prod(batch) * (arithmetic + _CYCLES_TO_MOVE * elements)


def scratch_bytes(output_shape: Sequence[int], depth: int, dtype: np.dtype) -> int:
    """The room that `multiply` needs for partial sums: one tile of outputs, if it may cut the depth."""
    tile = [min(side, SMALLEST_SIDE) for side in output_shape[-2:]]
    return prod(tile) * dtype.itemsize if cycles(tile, depth, dtype) > LONGEST_CALL else 0


def multiply(left: np.ndarray, right: np.ndarray, out: np.ndarray, scratch: np.ndarray, threads: int) -> None:
    """Computes `out = left @ right`. It halves the batch, then the outputs, and at last cuts the depth."""
    (*batch, rows, columns), depth = out.shape, left.shape[-1]
    calls = ceil(cycles(out.shape, depth, out.dtype) / (LONGEST_CALL * threads))
    if calls <= 1:
        np.matmul(left, right, out=out)
    elif batch and batch[0] == 1:
        multiply(left[0], right[0], out[0], scratch, threads)
    elif batch:
        for half in _parts(batch[0], 2):
            multiply(left[half], right[half], out[half], scratch, threads)
    elif rows > SMALLEST_SIDE and rows >= columns:
        for half in _parts(rows, 2):
            multiply(left[half], right, out[half], scratch, threads)
    elif columns > SMALLEST_SIDE:
        for half in _parts(columns, 2):
            multiply(left, right[:, half], out[:, half], scratch, threads)
    else:
        first, *later = _parts(depth, calls)
        np.matmul(left[:, first], right[first], out=out)
        partial = scratch[: out.size].reshape(out.shape)
        for part in later:
            out += np.matmul(left[:, part], right[part], out=partial)


def _parts(length: int, count: int) -> list[slice]:
    return [slice(at * length // count, (at + 1) * length // count) for at in range(count)]

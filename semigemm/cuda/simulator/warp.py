"""Twins of what threads do together. Each takes the arguments of all of them, and gives each its result.

The fragment layouts are those of the PTX manual's sections on `ldmatrix` and `mma`.
"""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from semigemm.cuda.simulator.memory import Pointer

Calls = Sequence[tuple[Any, ...]]


def syncthreads(calls: Calls) -> list[Any]:
    return [None] * len(calls)


def syncthreads_and(calls: Calls) -> list[Any]:
    return [all(vote for (vote,) in calls)] * len(calls)


def shuffle(calls: Calls) -> list[Any]:
    return [calls[lane ^ distance][0] for lane, (_, distance) in enumerate(calls)]


def from_lane(calls: Calls) -> list[Any]:
    return [calls[lane % len(calls)][0] for _, lane in calls]


def any_lane(calls: Calls) -> list[Any]:
    return [any(vote for (vote,) in calls)] * len(calls)


def ballot(calls: Calls) -> list[Any]:
    lanes = sum(1 << lane for lane, (vote,) in enumerate(calls) if vote)
    return [(lanes + 2**31) % 2**32 - 2**31] * len(calls)


def load_matrices(calls: Calls) -> list[Any]:
    rows = [np.frombuffer(ctypes.string_at(tile.at(at, 16), 16), np.uint16) for _, _, tile, at, _ in calls]
    matrices = np.reshape(rows, (4, 8, 8))
    for lane, (words, to, _, _, transposed) in enumerate(calls):
        pairs = (matrices.swapaxes(1, 2) if transposed else matrices)[:, lane // 4, lane % 4 * 2 :][:, :2]
        ctypes.memmove(words.at(to, 16), pairs.tobytes(), 16)
    return [None] * len(calls)


def mma(calls: Calls) -> list[Any]:
    dtype = calls[0][-1]
    each = 1 if dtype == "float64" else 2  # elements in a register
    a, b = np.zeros((16, 4 * each**2)), np.zeros((4 * each**2, 8))
    for lane, (_, _, left, i, right, j, _) in enumerate(calls):
        group, member = divmod(lane, 4)
        lefts, rights = Pointer(left.at(i, 4), dtype), Pointer(right.at(j, 4), dtype)
        for at in range(2 * each**2):
            register, half = divmod(at, each)
            a[group + 8 * (register % 2), 8 * (register // 2) + member * each + half] = lefts[at]
            if at < each**2:
                b[8 * register + member * each + half, group] = rights[at]
    product = a @ b
    for lane, (sums, (row, column), *_) in enumerate(calls):
        for down, across in np.ndindex(2, 2):
            sums[row + down, column + across] += product[lane // 4 + 8 * down, lane % 4 * 2 + across]
    return [None] * len(calls)


OF_A_BLOCK = {"syncthreads": syncthreads, "syncthreads_and": syncthreads_and}
OF_A_WARP = {
    "any_lane": any_lane,
    "ballot": ballot,
    "from_lane": from_lane,
    "load_matrices": load_matrices,
    "mma": mma,
    "shuffle": shuffle,
    "sync_warp": syncthreads,
}

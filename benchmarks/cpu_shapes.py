"""Tiny, narrow, batched and stencil shapes in max-plus float32, beside naive Numba loops, on one thread.

The loops use Python's `max`, which drops NaN. A product is compared with both of the natural loop orders.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from numba import njit

import semigemm as sg
from benchmarks.cpu_common import normal, threads
from benchmarks.harness import Case, Target


@njit
def loops_ijk(a, b):
    c = np.empty((a.shape[0], a.shape[1], b.shape[2]), a.dtype)
    for e in range(a.shape[0]):
        for i in range(a.shape[1]):
            for j in range(b.shape[2]):
                best = np.float32(-np.inf)
                for k in range(a.shape[2]):
                    best = max(best, a[e, i, k] + b[e, k, j])
                c[e, i, j] = best
    return c


@njit
def loops_ikj(a, b):
    c = np.full((a.shape[0], a.shape[1], b.shape[2]), -np.inf, a.dtype)
    for e in range(a.shape[0]):
        for i in range(a.shape[1]):
            for k in range(a.shape[2]):
                left = a[e, i, k]
                for j in range(b.shape[2]):
                    c[e, i, j] = max(c[e, i, j], left + b[e, k, j])
    return c


def stencil_loops(edge: str) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    inside, clamped, wrapped, padded = (edge == name for name in ("", "clamp", "mod", "pad"))

    @njit
    def loops(x, w):
        n, margin = len(x), len(w) - 1
        side = n - margin if inside else n + margin if padded else n
        y = np.empty((side, side), x.dtype)
        for i in range(y.shape[0]):
            for j in range(y.shape[1]):
                best = np.float32(-np.inf)
                for a in range(w.shape[0]):
                    for b in range(w.shape[1]):
                        p, q = i + a, j + b
                        if clamped:
                            p, q = min(p, n - 1), min(q, n - 1)
                        elif wrapped:
                            p, q = p % n, q % n
                        elif padded:
                            p, q = p - margin, q - margin
                        if not padded or (0 <= p < n and 0 <= q < n):
                            best = max(best, x[p, q] + w[a, b])
                y[i, j] = best
        return y

    return loops


def product(batch: int, m: int, k: int, n: int) -> Case:
    a, b = normal("float32", (batch, m, k), (batch, k, n))
    peers = {"i-j-k loops": partial(loops_ijk, a, b), "i-k-j loops": partial(loops_ikj, a, b)}
    return Case(
        partial(sg.compile("C[e,i,j] := A[e,i,k] * B[e,k,j]", semiring="max_plus"), A=a, B=b),
        partial(np.array_equal, loops_ijk(a, b)),
        operations=2 * batch * m * k * n,
        bytes=4 * batch * (m * k + k * n + m * n),
        peers=peers,
        targets=[Target(1, of=name) for name in peers],
        context=threads,
    )


def stencil(edge: str, size: int, n: int = 1024) -> Case:
    x, w = normal("float32", (n, n), (size, size))
    text = {
        "": "y[i,j] := x[i+a, j+b] * w[a,b]",
        "pad": f"y[i+_, j+_] := x[pad(i+a, {size - 1}), pad(j+b, {size - 1})] * w[a,b]",
    }.get(edge, f"y[i,j] := x[{edge}(i+a), {edge}(j+b)] * w[a,b] (i in 0:{n}, j in 0:{n})")
    loops = partial(stencil_loops(edge), x, w)
    return Case(
        partial(sg.compile(text, semiring="max_plus"), x=x, w=w),
        partial(np.array_equal, loops()),
        operations=2 * n**2 * size**2,
        peers={"loops": loops},
        targets=[Target(1, of="loops")],
        context=threads,
    )


PRODUCTS = {
    "tiny": [(1, 80, 80, 80), (1, 128, 128, 128)],
    "matrix-vector": [(1, 2048, 2048, 1), (1, 65536, 16, 1)],
    "vector-matrix": [(1, 1, 2048, 2048), (1, 1, 65536, 16)],
    "dot": [(1, 1, 2**20, 1)],
    "outer": [(1, 1024, 1, 1024)],
    "narrow": [(1, 2**18, 4, 4), (1, 4, 2**18, 4), (1, 4, 4, 2**18), (1, 1024, 1024, 4), (1, 4, 1024, 1024)],
    "batched": [(65536, 2, 2, 2), (16384, 4, 4, 4), (16384, 8, 8, 1), (1024, 16, 16, 16), (256, 27, 27, 5)],
}
ROWS: dict[str, Callable[[], Case]] = {
    **{
        f"{kind}, {f'{batch} of ' * (batch > 1)}{m} × {k} by {k} × {n}": partial(product, batch, m, k, n)
        for kind, shapes in PRODUCTS.items()
        for batch, m, k, n in shapes
    },
    **{f"stencil, {size} × {size} on 1024 × 1024": partial(stencil, "", size) for size in (3, 15)},
    **{
        f"stencil, 5 × 5 on 1024 × 1024, {edge}": partial(stencil, edge, 5)
        for edge in ("clamp", "mod", "pad")
    },
}

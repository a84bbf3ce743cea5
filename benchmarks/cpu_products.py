"""Large products and closures on the CPU, on one thread unless a row says otherwise."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import semigemm as sg
from benchmarks.cpu_common import PRODUCT, normal, rows_match, threads
from benchmarks.harness import Case, Peer, Target

PEER_SIZE = 1024  # slow peers are timed at no larger a size, and rates are compared


def tropical_gemm(name: str, dtype: str) -> Peer:
    a, b = normal(dtype, *[(PEER_SIZE, PEER_SIZE)] * 2)

    def call() -> Any:
        import tropical_gemm

        return getattr(tropical_gemm, name + "_f64" * (dtype == "float64"))(a, b)

    return Peer(call, operations=2 * PEER_SIZE**3)


def max_plus(dtype: str, n: int) -> Case:
    a, b = normal(dtype, (n, n), (n, n))
    gemm = "sgemm" if dtype == "float32" else "dgemm"
    return Case(
        partial(sg.compile(PRODUCT, semiring="max_plus"), A=a, B=b),
        rows_match(lambda i: (a[i, :, None] + b).max(0)),
        operations=2 * n**3,
        peers={
            "tropical-gemm": tropical_gemm("maxplus_matmul_2d", dtype),
            gemm: lambda: a @ b,
            "NumPy": Peer(lambda: (a[:4, :, None] + b).max(1), operations=8 * n**2),
        },
        targets=[Target(5, of="tropical-gemm"), Target(0.5, of=gemm)],
        context=threads,
    )


def with_arg(n: int) -> Case:
    a, b = normal("float32", (n, n), (n, n))
    check = rows_match(lambda i: (a[i, :, None] + b).argmax(0))
    return Case(
        partial(sg.compile(PRODUCT, semiring="max_plus").arg, A=a, B=b),
        lambda result: check(result[1]["k"]),
        operations=2 * n**3,
        peers={"tropical-gemm": tropical_gemm("maxplus_matmul_with_argmax", "float32")},
        targets=[Target(4, of="tropical-gemm")],
        context=threads,
    )


def log(scale: float, least: float, n: int = 512) -> Case:
    import torch

    a, b = (scale * x for x in normal("float32", (n, n), (n, n)))
    left, right = (torch.from_numpy(x[:512, :512] / scale) for x in (a, b))  # wide data slows torch's exp
    return Case(
        partial(sg.compile(PRODUCT, semiring="log"), A=a, B=b),
        rows_match(lambda i: np.logaddexp.reduce(np.float64(a[i, :, None] + b)), rtol=1e-5),
        operations=2 * n**3,
        peers={"torch.logsumexp": Peer(lambda: torch.logsumexp(left[:, :, None] + right, 1), 2 * 512**3)},
        targets=[Target(least, of="torch.logsumexp")],
        context=threads,
    )


def closure(n: int) -> Case:
    from scipy.sparse.csgraph import dijkstra, floyd_warshall

    lengths = np.random.default_rng(0).uniform(1, 100, (n, n))
    return Case(
        partial(sg.closure, lengths, semiring="min_plus"),
        lambda result: np.allclose(result[:4], dijkstra(lengths, indices=range(4)), rtol=1e-12),
        operations=2 * n**3,
        peers={"SciPy": Peer(partial(floyd_warshall, lengths[:1000, :1000].copy()), 2 * 1000**3)},
        targets=[Target(10, of="SciPy")],
        context=threads,
    )


def argclosure(n: int) -> Case:
    plain = closure(n)
    return Case(
        partial(sg.argclosure, np.random.default_rng(0).uniform(1, 100, (n, n)), semiring="min_plus"),
        lambda result: plain.check(result[0]),
        operations=2 * n**3,
        peers={"closure": plain.call},
        targets=[Target(0.5, of="closure")],
        context=threads,
    )


def plus_times(dtype: str, n: int) -> Case:
    a, b = normal(dtype, (n, n), (n, n))
    return Case(
        partial(sg.compile(PRODUCT), A=a, B=b),
        rows_match(lambda i: np.float64(a[i]) @ b, rtol=1e-3),
        operations=2 * n**3,
        peers={"BLAS": lambda: a @ b},
        targets=[Target(0.95, of="BLAS")],
        context=threads,
    )


def two_threads(n: int) -> Case:
    a, b = normal("float32", (n, n), (n, n))
    alone = sg.compile(PRODUCT, semiring="max_plus")

    def on_one() -> np.ndarray:
        os.environ["NUMBA_NUM_THREADS"] = "1"
        result = alone(A=a, B=b)
        os.environ["NUMBA_NUM_THREADS"] = "2"
        return result

    return Case(
        partial(sg.compile(PRODUCT, semiring="max_plus"), A=a, B=b),
        rows_match(lambda i: (a[i, :, None] + b).max(0)),
        operations=2 * n**3,
        peers={"one thread": on_one},
        targets=[Target(1.7, of="one thread")],
        context=partial(threads, 2),
    )


def scatter(bins: int, terms: int = 4_000_000) -> Case:
    positions, (weights,) = np.random.default_rng(0).integers(0, bins, terms), normal("float64", (terms,))
    call = partial(sg.compile("y[p[i]] = x[i]"), y=np.zeros(bins), p=positions, x=weights)

    def on_one() -> np.ndarray:
        with threads():
            return call()

    return Case(
        call,
        partial(np.allclose, np.bincount(positions, weights)),
        peers={"one thread": on_one, "np.bincount": partial(np.bincount, positions, weights)},
        context=partial(threads, 2),
    )


def counting(n: int = 1024) -> Case:
    a, b = (np.rint(x * 30) for x in normal("f4", (n, n), (n, n)))
    check = rows_match(lambda i: (a[i, :, None] + b == _best(a[i, :, None], b)).sum(0))
    return Case(
        partial(sg.compile(PRODUCT, semiring="counting_max_plus"), A=a, B=b),
        lambda result: check(result[1]),
        operations=2 * n**3,
        peers={"max-plus": partial(sg.compile(PRODUCT, semiring="max_plus"), A=a, B=b)},
        targets=[Target(0.3, of="max-plus")],
        context=threads,
    )


def other(text: str, semiring: Any, dtype: str, row: Callable[..., Any]) -> Case:
    """A row with no peer, which shows that other semirings, dtypes and terms are vectorised too."""
    n = 1024
    a, b = (
        (x > 2 if dtype == "bool" else np.rint(x * 30).astype(dtype)) for x in normal("f4", (n, n), (n, n))
    )
    return Case(
        partial(sg.compile(text, **({"semiring": semiring} if semiring else {})), A=a, B=b),
        rows_match(lambda i: row(a[i, :, None], b)),
        operations=2 * n**3,
        context=threads,
    )


def _best(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a + b).max(0)


OWN = sg.Semiring("own", plus=max, times=lambda a, b: a + b, zero=-np.inf, one=0)
DISTANCE = "C[i,j] := abs(A[i,k] - B[k,j])"

ROWS: dict[str, Callable[[], Case]] = {
    **{f"max-plus f32, n = {n}": partial(max_plus, "float32", n) for n in (1024, 4096)},
    **{f"max-plus f64, n = {n}": partial(max_plus, "float64", n) for n in (1024, 4096)},
    **{f"max-plus f32 with arg, n = {n}": partial(with_arg, n) for n in (1024, 4096)},
    **{f"log f32, normal data, n = {n}": partial(log, 1, 50, n) for n in (512, 4096)},
    "log f32, any data, n = 512": partial(log, 100, 10),
    **{f"closure f64, n = {n}": partial(closure, n) for n in (1000, 4096)},
    **{f"argclosure f64, n = {n}": partial(argclosure, n) for n in (1000, 4096)},
    **{f"plus-times f32, n = {n}": partial(plus_times, "float32", n) for n in (1024, 4096)},
    "plus-times f64, n = 1024": partial(plus_times, "float64", 1024),
    **{f"max-plus f32 on two threads, n = {n}": partial(two_threads, n) for n in (1024, 4096)},
    "a user's max-plus f32, n = 1024": partial(other, PRODUCT, OWN, "float32", _best),
    "max-plus i32, n = 1024": partial(other, PRODUCT, "max_plus", "int32", _best),
    "max-plus i16, n = 1024": partial(other, PRODUCT, "max_plus", "int16", _best),
    "counting max-plus f32, n = 1024": counting,
    "scatter into 1000 bins on two threads": partial(scatter, 1000),
    "boolean, n = 1024": partial(other, PRODUCT, "boolean", "bool", lambda a, b: (a & b).any(0)),
    "L1 distance f32, n = 1024": partial(other, DISTANCE, None, "float32", lambda a, b: abs(a - b).sum(0)),
}

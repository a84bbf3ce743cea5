"""The cost model's schedule against the one that `tune=True` finds."""

from functools import partial
from math import prod

import torch

import semigemm as sg
from benchmarks.gpu_common import close, normal
from benchmarks.harness import Case, Target


def against_tuned(subscripts: str, semiring: str, dtype: torch.dtype, **extents: int) -> Case:
    operands = [
        normal(*map(extents.get, labels), dtype=dtype) for labels in subscripts.split("->")[0].split(",")
    ]
    default = partial(sg.einsum, subscripts, *operands, semiring=semiring)
    tuned = partial(default, tune=True, progress=False)
    check = lambda result: close(result, tuned(), 1e-3)  # noqa: E731
    return Case(
        default, check, 2 * prod(extents.values()), peers={"tuned": tuned}, targets=[Target(0.9, of="tuned")]
    )


def _product(semiring: str, dtype: torch.dtype, m: int, n: int, k: int) -> partial[Case]:
    return partial(against_tuned, "ik,kj->ij", semiring, dtype, i=m, j=n, k=k)


_batches = partial(partial, against_tuned, "eik,kje->ije", "plus_times", torch.float64, e=64_000, j=5)
ROWS = {
    **{
        f"tuned max-plus f32, n = {n}": _product("max_plus", torch.float32, n, n, n)
        for n in (512, 1024, 2048, 8192)
    },
    "tuned max-plus f32, 256 × 256 × 65536": _product("max_plus", torch.float32, 256, 256, 65536),
    "tuned max-plus f64, n = 4096": _product("max_plus", torch.float64, 4096, 4096, 4096),
    "tuned plus-times f32, n = 8192": _product("plus_times", torch.float32, 8192, 8192, 8192),
    "tuned plus-times f16, n = 8192": _product("plus_times", torch.float16, 8192, 8192, 8192),
    "tuned plus-times f64, n = 4096": _product("plus_times", torch.float64, 4096, 4096, 4096),
    "tuned 2²⁴ × 4 × 4": _product("plus_times", torch.float32, 2**24, 4, 4),
    "tuned 4 × 4 × 2²⁴": _product("plus_times", torch.float32, 4, 4, 2**24),
    **{f"tuned eik,kje->ije f64, m = {m}": _batches(i=m, k=m) for m in (27, 125)},
}

"""Products of half floats in other shapes and spellings than those of `gpu_products` and `gpu_nested`."""

from functools import partial

import torch

import semigemm as sg
from benchmarks import gpu_nested, nested
from benchmarks.gpu_common import FLIPS, PRODUCT, N, checker, close, flipped, normal, sample
from benchmarks.harness import Case, Target


def product(
    m: int, n: int, k: int, dtype: torch.dtype = torch.float16, flips: str = "NN", share: float = 0
) -> Case:
    a, b = flipped(flips[0], m, k, dtype), flipped(flips[1], k, n, dtype)
    call, targets = partial(sg.contract, PRODUCT, A=a, B=b), [Target(share, of="cuBLAS")] if share else []
    return Case(
        call, checker("plus_times", a, b), 2 * m * n * k, peers={"cuBLAS": lambda: a @ b}, targets=targets
    )


def batched(batch: int, n: int) -> Case:
    a, b = (normal(batch, n, n, dtype=torch.float16) for _ in range(2))
    call, rows = partial(sg.contract, "C[e,i,j] := A[e,i,k] * B[e,k,j]", A=a, B=b), sample(batch)
    expected = a[rows].double() @ b[rows].double()
    return Case(
        call, lambda c: close(c[rows], expected, 4e-3), 2 * batch * n**3, peers={"cuBLAS": lambda: a @ b}
    )


def work_on_one_side() -> Case:
    a, b = normal(N, N, dtype=torch.float16), normal(N, N, dtype=torch.float16)
    call = partial(sg.contract, "C[i,j] := 2*abs(A[i,k]) * B[k,j]", A=a, B=b)
    others = {"PyTorch": lambda: 2 * a.abs() @ b}
    return Case(
        call, checker("plus_times", 2 * a.abs(), b), 2 * N**3, peers=others, targets=[Target(0.9, "PyTorch")]
    )


def attention_in_one_statement(device: str) -> nested.Job:
    """Its weights stay float32, so the second product cannot use the tensor cores."""
    text = "S[h,i,j] := q[h,i,c] * k[h,j,c]; (logsumexp) Z[h,i] := S[h,i,j];"
    text += "o[h,i,e] := exp(S[h,i,j] - Z[h,i]) * v[h,j,e]"
    return nested.attention(16, 16_384, 64, device)._replace(text=text)


ROWS = {
    "f16, n = 4095": partial(product, 4095, 4095, 4095, share=0.9),
    "bf16, n = 4095": partial(product, 4095, 4095, 4095, torch.bfloat16, share=0.9),
    **{f"f16, {flips}": partial(product, N, N, N, flips=flips, share=0.9) for flips in FLIPS},
    **{f"f16, n = {n}": partial(product, n, n, n) for n in (1024, 2048, 4096)},
    "f16, 8192 × 8192 × 256": partial(product, N, N, 256),
    "f16, 16 × 8192 × 8192": partial(product, 16, N, N),
    "f16, 64 of n = 1024": partial(batched, 64, 1024),
    "f16, 2*abs(A)": work_on_one_side,
    "attention f16, d = 128": partial(gpu_nested.forward, partial(nested.attention, 16, 16_384, 128), None),
    "attention f16, float32 weights": partial(gpu_nested.forward, attention_in_one_statement, None),
}

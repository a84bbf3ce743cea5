"""Large square products on a GPU, through the public call with all its checks."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch

import semigemm as sg
from benchmarks import gpu_peers as peers
from benchmarks.gpu_common import FLIPS, PRODUCT, N, Tensor, checker, close, flipped, normal, sample, uniform
from benchmarks.harness import Case, Figure, Peer, Target

Maker = Callable[..., Tensor]


def case(semiring: str, a: Tensor, b: Tensor, *targets: Target, note: str = "") -> Case:
    call = partial(sg.contract, PRODUCT, A=a, B=b, semiring=semiring)
    return Case(call, checker(semiring, a, b), 2 * a.numel() * b.shape[1], targets=targets, note=note)


def square(semiring: str, make: Maker, least: float, note: str = "") -> Callable[[], Case]:
    return lambda: case(semiring, make(N, N), make(N, N), Target(least), note=note)


def max_plus() -> Case:
    a, b = normal(N, N), normal(N, N)
    others = {
        "cuBLAS": lambda: a @ b,
        "Triton": peers.tuned_triton(a, b),
        "torch.compile": peers.torch_compile("max_plus", a, b),
        "JAX": peers.jax_jit("max_plus", a, b),
        "naive Numba": peers.naive_numba(a, b),
    }
    return replace(case("max_plus", a, b, Target(32.5)), peers=others)


def never_settling() -> Case:
    a, b = normal(N, N), normal(N, N)
    b[:, ::16] -= 20
    return case("max_plus", a, b, Target(26), note="every tile has both signs among its results")


def users_own() -> Case:
    built_in = case("max_plus", normal(N, N), normal(N, N))
    mine = sg.Semiring("mine", plus=max, times=lambda x, y: x + y, zero=-math.inf, one=0)
    targets = [Target(23.5), Target(0.98, of="built-in")]
    call = partial(built_in.call, semiring=mine)
    return replace(built_in, call=call, peers={"built-in": built_in.call}, targets=targets)


def with_arg() -> Case:
    a, b, rows = normal(N, N), normal(N, N), sample(N)

    def check(result: tuple[Tensor, dict[str, Tensor]]) -> bool:
        terms = a[rows][:, :, None] + b
        return torch.equal(result[0][rows], terms.amax(1)) and torch.equal(
            result[1]["k"][rows], terms.argmax(1)
        )

    call = partial(sg.argcontract, PRODUCT, A=a, B=b, semiring="max_plus")
    others = {"torch.compile": peers.torch_compile("max_plus", a, b, arg=True)}
    return Case(call, check, 2 * N**3, peers=others, targets=[Target(26)])


def log_normal() -> Case:
    a, b = normal(N, N), normal(N, N)
    others = {"torch.compile": peers.torch_compile("log", a, b), "JAX": peers.jax_jit("log", a, b)}
    return replace(case("log", a, b, Target(25)), peers=others)


def l1_distance() -> Case:
    a, b = normal(N, N), normal(N, N)
    call = partial(sg.contract, "D[i,j] := abs(A[i,k] - B[k,j])", A=a, B=b)
    others = {"torch.compile": peers.torch_compile("L1", a, b)}
    return Case(call, checker("L1", a, b), 2 * N**3, peers=others, targets=[Target(24)])


def plus_times(
    dtype: torch.dtype, share: float, output: torch.dtype | None = None, flips: str = "NN"
) -> Case:
    a, b = (flipped(flip, N, N, dtype) for flip in flips)
    plain = case("plus_times", a, b, Target(share, of="cuBLAS"))
    return replace(plain, call=partial(plain.call, dtype=output), peers={"cuBLAS": lambda: a @ b})


def fused_finaliser() -> Case:
    a, b, bias = normal(N, N, dtype=torch.float16) / 90, normal(N, N, dtype=torch.float16), normal(N).half()
    call, rows = partial(sg.contract, PRODUCT + " |> tanh(_ + c[j])", A=a, B=b, c=bias), sample(N)
    expected = torch.tanh(a[rows].double() @ b.double() + bias)
    others, targets = {"cuBLAS": lambda: torch.addmm(bias, a, b).tanh_()}, [Target(0.9, of="cuBLAS")]
    return Case(call, lambda c: close(c[rows], expected, 4e-3), 2 * N**3, peers=others, targets=targets)


def against_aligned(n: int, share: float, flips: str = "NN") -> Case:
    """Max-plus at another size or with transposed operands, against row-major ones at 8192."""
    a, b = (flipped(flip, n, n) for flip in flips)
    aligned = case("max_plus", normal(N, N), normal(N, N))
    others = {"aligned": Peer(aligned.call, operations=aligned.operations)}
    return replace(case("max_plus", a, b, Target(share, of="aligned")), peers=others)


def extra_memory() -> Figure:
    a, b = normal(N, N), normal(N, N)
    call = partial(sg.contract, PRODUCT, A=a, B=b, semiring="max_plus")
    call()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    free, held = torch.cuda.mem_get_info()[0], torch.cuda.memory_allocated()
    result = call()
    torch.cuda.synchronize()
    taken = max(free - torch.cuda.mem_get_info()[0], torch.cuda.max_memory_allocated() - held)
    note = "of the operands: the larger of the allocator's peak and the driver's count, less the result"
    return Figure(100 * (taken - result.nbytes) / (3 * a.nbytes), "%", at_most=1, note=note)


def _integers(dtype: torch.dtype, bound: int) -> Maker:
    return partial(uniform, low=-bound, high=bound, dtype=dtype)


_DOUBLES = partial(normal, dtype=torch.float64)
ROWS = {
    "max-plus f32": max_plus,
    "min-plus f32": square("min_plus", normal, 26),
    "max-plus f32, worst signs": never_settling,
    "min-plus f32, distances": square("min_plus", uniform, 29),
    "max-plus f32, log-probabilities": square("max_plus", partial(uniform, low=-9, high=0), 29),
    "max-times f32": square("max_times", uniform, 29),
    "a user's max-plus f32": users_own,
    "max-plus i32": square("max_plus", _integers(torch.int32, 10**8), 29),
    "min-plus i32": square("min_plus", _integers(torch.int32, 10**8), 29),
    "max-plus i16": square("max_plus", _integers(torch.int16, 10**4), 52),
    "min-plus i16": square("min_plus", _integers(torch.int16, 10**4), 52),
    "max-plus f64": square("max_plus", _DOUBLES, 9),
    "min-plus f64": square("min_plus", _DOUBLES, 9),
    "max-plus f32 with arg": with_arg,
    "log f32, normal data": log_normal,
    "log f32, any data": square("log", partial(uniform, low=-500, high=500), 10),
    "boolean": square("boolean", lambda *shape: uniform(*shape) < 0.01, 300),
    "L1 distance f32": l1_distance,
    "plus-times f32": partial(plus_times, torch.float32, 0.95),
    **{f"plus-times f32, {flips}": partial(plus_times, torch.float32, 0.95, flips=flips) for flips in FLIPS},
    "plus-times f16": partial(plus_times, torch.float16, 0.9),
    "plus-times bf16": partial(plus_times, torch.bfloat16, 0.9),
    "plus-times f16 into f32": partial(plus_times, torch.float16, 0.9, torch.float32),
    "plus-times f16, then tanh": fused_finaliser,
    "plus-times f64": partial(plus_times, torch.float64, 0.5),
    "max-plus f32, n = 8191": partial(against_aligned, 8191, 0.85),
    **{f"max-plus f32, {flips}": partial(against_aligned, N, 0.85, flips) for flips in FLIPS},
    "max-plus f32, n = 16384": partial(against_aligned, 16384, 0.85),
    "max-plus f32, n = 1024": partial(against_aligned, 1024, 0.6),
    "device memory beyond the operands": extra_memory,
}

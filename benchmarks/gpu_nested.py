"""Nested reductions on the GPU, beside KeOps (the package `pykeops`) and PyTorch.

PyTorch's distances are the expansion that cancels, a block of rows at a time. The others' are exact.
"""

from collections.abc import Callable
from functools import partial

import torch

from benchmarks import nested
from benchmarks.harness import Case, Figure, Target
from benchmarks.nested import Job

N = 100_000

# Each job with its sizes, and its target in ms on an H100.
JOBS: dict[str, tuple[Callable[[str], Job], float | None]] = {
    "nearest, d = 3": (partial(nested.nearest, N, N, 3), 3),
    "10 nearest, d = 3": (partial(nested.ten_nearest, N, N, 3), 5),
    "nearest, d = 64": (partial(nested.nearest, N, N, 64), 47),
    "10 nearest, d = 64": (partial(nested.ten_nearest, N, N, 64), 52),
    "Gaussian sum, d = 3": (partial(nested.gaussian_sum, N, N, 3), 5),
    "Gaussian sum, d = 64": (partial(nested.gaussian_sum, N, N, 64), 52),
    "Sinkhorn step, d = 3": (partial(nested.sinkhorn_step, N, N, 3), 5.5),
    "Sinkhorn step, d = 64": (partial(nested.sinkhorn_step, N, N, 64), 52),
    "k-means assignment, 10⁶ × 1024, d = 128": (partial(nested.nearest, 10**6, 1024, 128), 10),
    "MaxSim f16": (partial(nested.max_sim, 64, 32, 10_000, 256, 128), 3.5),
    "attention f16": (partial(nested.attention, 16, 16_384, 64), 6),
    **{
        f"{name}, {m} × {n}, d = {d}": (partial(build, m, n, d), None)
        for name, build in (("nearest", nested.nearest), ("10 nearest", nested.ten_nearest))
        for m, n in ((10, 10**7), (10**7, 16))
        for d in (3, 64)
    },
}
DIFFERENTIABLE = {
    **{f"least distance, d = {d}": partial(nested.least, N, N, d) for d in (3, 64)},
    **{name: build for name, (build, _) in JOBS.items() if "nearest" not in name and "k-means" not in name},
}


def forward(build: Callable[[str], Job], ms: float | None, device: str = "cuda") -> Case:
    job = build(device)
    peers = {"PyTorch": job.in_torch}
    if job.keops:
        peers["KeOps"] = job.in_keops
    operations = 2 * job.pairs * job.depth
    targets = [Target(operations / ms / 1e9)] if ms else [Target(1, name) for name in peers]
    return Case(
        job.call(), job.check, operations, peers=peers, targets=targets, note=f"{ms} ms" if ms else ""
    )


def memory(build: Callable[[str], Job]) -> Figure:
    """semigemm takes its temporaries from PyTorch's allocator, so this counts them."""
    job = build("cuda")
    torch.cuda.reset_peak_memory_stats()
    before, result = torch.cuda.memory_allocated(), job.call()()
    added = torch.cuda.max_memory_allocated() - before - result.nbytes
    assert job.check(result)
    return Figure(added / 1e6, "MB", at_most=64, note="beyond the operands and the result")


def backward(build: Callable[[str], Job], count: int, device: str = "cuda") -> Case:
    return nested.with_backward(build(device), count)


ROWS = {
    **{name: partial(forward, *job) for name, job in JOBS.items()},
    **{f"{name}: memory": partial(memory, build) for name, (build, _) in JOBS.items()},
    **{f"{name}: with one gradient": partial(backward, build, 1) for name, build in DIFFERENTIABLE.items()},
    **{f"{name}: with all gradients": partial(backward, build, 3) for name, build in DIFFERENTIABLE.items()},
    "10 nearest: first call": partial(nested.compile_time, "cuda"),
}

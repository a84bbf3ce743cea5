"""Nested reductions on one CPU thread, beside scikit-learn and PyTorch, whose distances are the expansion."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import torch
from sklearn.metrics import pairwise_distances_argmin
from sklearn.neighbors import NearestNeighbors

import semigemm as sg
from benchmarks import nested
from benchmarks.cpu_common import threads
from benchmarks.harness import Case, Figure, Target
from benchmarks.nested import Job

N = 10_000
_BLOCK = 1 << 20  # scores that PyTorch makes at once, which stay in the cache


@contextmanager
def one_thread() -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threads():
            yield
    finally:
        torch.set_num_threads(before)


def forward(build: Callable[..., Job], *sizes: int) -> Case:
    job = build(*sizes, "cpu")
    return Case(job.call(), job.check, peers={"PyTorch": partial(job.in_torch, _BLOCK)}, context=one_thread)


def neighbours(build: Callable[..., Job], *sizes: int, target: float) -> Case:
    case, (x, y) = forward(build, *sizes), (x.numpy() for x in build(*sizes, "cpu").operands.values())
    search = NearestNeighbors(n_neighbors=10, algorithm="brute").fit(y)
    peer = partial(search.kneighbors, x, return_distance=False)
    if build is nested.nearest:
        peer = partial(pairwise_distances_argmin, x, y)
    return replace(case, peers={**case.peers, "scikit-learn": peer}, targets=[Target(target, "scikit-learn")])


def backward(build: Callable[..., Job], d: int, count: int) -> Case:
    return replace(nested.with_backward(build(N, N, d, "cpu"), count), context=one_thread)


def memory(build: Callable[..., Job]) -> Figure:
    job = build(N, N, 64, "cpu")
    planned = sg.compile(job.text).explain(**job.operands)
    added = planned.memory - sum(array.nbytes for array in planned.outputs)
    return Figure(added / 1e6, "MB", at_most=64, note="the peak of the plan, beyond the result")


SEARCHES = {"nearest": nested.nearest, "10 nearest": nested.ten_nearest}
SUMS = {"Gaussian sum": nested.gaussian_sum, "Sinkhorn step": nested.sinkhorn_step}
ROWS = {
    **{
        f"{name}, {m} × {n}, d = {d}": partial(neighbours, build, m, n, d, target=3 if m == n else 1)
        for name, build in SEARCHES.items()
        for m, n, d in ((N, N, 64), (N, N, 3), (10, 10**7, 3), (10**7, 16, 3))
    },
    **{f"{name}, d = {d}": partial(forward, build, N, N, d) for name, build in SUMS.items() for d in (3, 64)},
    "attention f32, 4096, d = 64": partial(
        forward, partial(nested.attention, dtype=torch.float32), 1, 4096, 64
    ),
    **{
        f"{name}, d = {d}: with {which}": partial(backward, build, d, count)
        for name, build in {"least distance": nested.least, **SUMS}.items()
        for d in (3, 64)
        for which, count in (("one gradient", 1), ("all gradients", 3))
    },
    **{f"{name}: memory": partial(memory, build) for name, build in (SEARCHES | SUMS).items()},
    "10 nearest: first call": partial(nested.compile_time, "cpu"),
}

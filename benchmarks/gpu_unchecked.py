"""Calls with `check=False` on a GPU, which chooses its own kernels, beside the same calls with checks."""

from collections.abc import Callable
from functools import partial

import torch

import semigemm as sg
from benchmarks.gpu_common import PRODUCT, N, Tensor, checker, close, normal, uniform
from benchmarks.harness import Case, Target

AS_FAST = [Target(0.95, of="checked")]


def product(semiring: str, make: Callable[..., Tensor], n: int = N) -> Case:
    a, b = make(n, n), make(n, n)
    unchecked, checked = (
        partial(sg.compile(PRODUCT, semiring=semiring, check=check), A=a, B=b) for check in (False, True)
    )
    return Case(unchecked, checker(semiring, a, b), 2 * n**3, peers={"checked": checked}, targets=AS_FAST)


def log_gradients() -> Case:
    a, b = normal(N, N), normal(N, N)
    unchecked, checked = (
        partial(sg.compile(PRODUCT, semiring="log", check=check).grad, "A", "B", A=a, B=b)
        for check in (False, True)
    )

    def check(result: tuple[Tensor, dict[str, Tensor]]) -> bool:
        return all(close(result[1][name], expected) for name, expected in checked()[1].items())

    return Case(unchecked, check, 6 * N**3, peers={"checked": checked}, targets=AS_FAST)


integers = partial(uniform, low=-1000, high=1000, dtype=torch.int32)

JOBS = {
    "max-plus f32": partial(product, "max_plus", normal),
    "max-plus f32 of one sign": partial(product, "max_plus", partial(uniform, low=-9, high=0)),
    "max-plus i32": partial(product, "max_plus", integers),
    "log f32": partial(product, "log", normal),
    "log f32 from -500 to 500": partial(product, "log", partial(uniform, low=-500, high=500)),
    "log f32 with gradients": log_gradients,
    "log f32, n = 1024": partial(product, "log", normal, 1024),
    "max-plus i32, n = 1024": partial(product, "max_plus", integers, 1024),
}
ROWS = {f"unchecked {name}": build for name, build in JOBS.items()}

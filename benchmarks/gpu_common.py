"""Operands and checks that the GPU suites share."""

from collections.abc import Callable
from typing import Any

import torch

from benchmarks.harness import Peer

PRODUCT = "C[i,j] := A[i,k] * B[k,j]"
N = 8192
FLIPS = "NT", "TN", "TT"  # T for each operand that is transposed
Tensor = torch.Tensor
Formula = Callable[[Tensor, Tensor], Tensor]
"""A product by broadcasting: of some rows of A, as [i, k, 1], and B."""

FORMULAS: dict[str, Formula] = {
    "max_plus": lambda a, b: (a + b).amax(1),
    "min_plus": lambda a, b: (a + b).amin(1),
    "max_times": lambda a, b: (a * b).amax(1),
    "boolean": lambda a, b: (a & b).any(1),
    "log": lambda a, b: (a + b).logsumexp(1),
    "plus_times": lambda a, b: a[..., 0].double() @ b.double(),
    "L1": lambda a, b: (a - b).abs().sum(1),
}


def normal(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.randn(shape, device="cuda", dtype=dtype)


def flipped(flip: str, rows: int, columns: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """A normal matrix, which is column-major if `flip` is T."""
    return normal(columns, rows, dtype=dtype).T if flip == "T" else normal(rows, columns, dtype=dtype)


def uniform(*shape: int, low: float = 0, high: float = 1, dtype: torch.dtype = torch.float32) -> Tensor:
    return (torch.rand(shape, device="cuda") * (high - low) + low).to(dtype)


def sample(rows: int) -> list[int]:
    """The rows that are checked: the first, the last and two between."""
    return sorted({0, rows // 7, rows * 5 // 8, rows - 1})


def close(found: Tensor, expected: Tensor, tolerance: float = 1e-5) -> bool:
    """By the norm of the difference. A NaN never passes."""
    error = (found.double() - expected.double()).norm()
    return found.shape == expected.shape and bool(error <= tolerance * expected.double().norm())


def checker(formula: str, a: Tensor, b: Tensor) -> Callable[[Tensor], bool]:
    """Extrema must be exact; sums must be as close as their dtype allows."""

    def check(result: Tensor) -> bool:
        rows = sample(len(a))
        expected = FORMULAS[formula](a[rows][:, :, None], b)
        if formula not in ("log", "plus_times", "L1"):
            return torch.equal(result[rows], expected)
        return close(result[rows], expected, 4e-3 if result.element_size() == 2 else 2e-5)

    return check


def copy_peer() -> Peer:
    """A copy of 1 GiB, counting the bytes read and written."""
    source = normal(2**28)
    target = torch.empty_like(source)
    return Peer(lambda: target.copy_(source), bytes=2 * source.nbytes)


def lazily(build: Callable[[], Callable[[], Any]]) -> Callable[[], Any]:
    """A peer that is built by its first call, so that a missing package costs only its own figure."""
    built: list[Callable[[], Any]] = []

    def call() -> Any:
        if not built:
            built.append(build())
        return built[0]()

    return call

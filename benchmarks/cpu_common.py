"""What the CPU suites share: data, thread limits and the check of a product."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np
from threadpoolctl import threadpool_limits

PRODUCT = "C[i,j] := A[i,k] * B[k,j]"


def normal(dtype: str, *shapes: tuple[int, ...]) -> list[np.ndarray]:
    random = np.random.default_rng(0)
    return [random.standard_normal(shape).astype(dtype) for shape in shapes]


@contextmanager
def threads(count: int = 1) -> Iterator[None]:
    """Limits semigemm, BLAS, OpenMP and, if it has not yet run, tropical-gemm."""
    limits = dict.fromkeys(("NUMBA_NUM_THREADS", "RAYON_NUM_THREADS"), str(count))
    with patch.dict(os.environ, limits), threadpool_limits(count):
        yield


def rows_match(row: Callable[[int], Any], rtol: float = 0) -> Callable[[np.ndarray], None]:
    """Checks 16 rows of a result, the first and the last among them, against `row(i)`."""

    def check(result: np.ndarray) -> None:
        for i in np.linspace(0, len(result) - 1, 16, dtype=int):
            np.testing.assert_allclose(result[i], row(i), rtol=rtol, atol=rtol)

    return check

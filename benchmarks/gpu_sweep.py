"""Max-plus in float32 from n = 1 to 16384, beside cuBLAS's plus-times."""

from functools import partial

import semigemm as sg
from benchmarks.gpu_common import PRODUCT, checker, normal
from benchmarks.harness import Case

SIZES = sorted({2**power for power in range(15)} | {3 * 2**power for power in range(6, 12)})


def product(m: int, n: int, k: int) -> Case:
    a, b = normal(m, k), normal(k, n)
    call = partial(sg.compile(PRODUCT, semiring="max_plus"), A=a, B=b)
    return Case(call, checker("max_plus", a, b), 2 * m * n * k, peers={"cuBLAS": lambda: a @ b})


ROWS = {
    **{f"n = {n}": partial(product, n, n, n) for n in SIZES},
    "10240 × 8192 × 8192": partial(product, 10240, 8192, 8192),
}

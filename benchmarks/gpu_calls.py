"""What a call costs the host: warm, the first ever, and the first of a later process."""

import os
import subprocess
import sys
import tempfile
from functools import cache, partial

import torch

import semigemm as sg
from benchmarks.gpu_common import PRODUCT, checker, normal
from benchmarks.harness import Case, Figure, Target

_FIRST_CALL = f"""
import time, torch, semigemm as sg
a, b = torch.randn(2, 1024, 1024, device="cuda")
torch.cuda.synchronize()
start = time.perf_counter()
c = sg.contract("{PRODUCT}", A=a, B=b, semiring="max_plus")
torch.cuda.synchronize()
print(time.perf_counter() - start)
assert torch.equal(c[5], (a[5, :, None] + b).amax(0))
"""


def warm(einsum: bool) -> Case:
    a, b = normal(32, 32), normal(32, 32)
    if einsum:
        call = partial(sg.einsum, "ik,kj->ij", a, b, semiring="max_plus")
        name, peer = "torch.einsum", partial(torch.einsum, "ik,kj->ij", a, b)
    else:
        call = partial(sg.compile(PRODUCT, semiring="max_plus"), A=a, B=b)
        name, peer = "torch.mm", partial(torch.mm, a, b)
    return Case(
        call, checker("max_plus", a, b), peers={name: peer}, targets=[Target(1, of=name)], wall_clock=True
    )


@cache
def _first_calls() -> list[float]:
    """In two new processes, one after the other, with a kernel cache that starts empty."""
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"SEMIGEMM_CACHE_DIR": folder}
        return [
            float(subprocess.check_output([sys.executable, "-c", _FIRST_CALL], env=environment)) for _ in "12"
        ]


_AFTER = "max-plus at n = 1024, after import and CUDA start-up"
ROWS = {
    "a warm Program call": partial(warm, einsum=False),
    "a warm einsum call": partial(warm, einsum=True),
    "first call": lambda: Figure(_first_calls()[0], "s", at_most=4, note=_AFTER),
    "first call of a later process": lambda: Figure(_first_calls()[1], "s", at_most=0.3, note=_AFTER),
}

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
import sys, time, torch, semigemm as sg
a, b = torch.randn(2, *[int(sys.argv[1])] * 2, device="cuda")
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
def _first_calls(n: int) -> list[float]:
    """In two new processes, one after the other, with a kernel cache that starts empty."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", _FIRST_CALL, str(n)]
        environment = os.environ | {"SEMIGEMM_CACHE_DIR": folder}
        return [float(subprocess.check_output(command, env=environment)) for _ in range(2)]


def first_call(n: int, later: bool) -> Figure:
    note = "max-plus, after import and CUDA start-up"
    return Figure(_first_calls(n)[later], "s", at_most=0.3 if later else 3, note=note)


ROWS = {
    "a warm Program call": partial(warm, einsum=False),
    "a warm einsum call": partial(warm, einsum=True),
    **{f"first call, n = {n}": partial(first_call, n, later=False) for n in (1024, 8192)},
    **{f"first call of a later process, n = {n}": partial(first_call, n, later=True) for n in (1024, 8192)},
}

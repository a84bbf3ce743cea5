"""A product of host arrays that pass through the card, against the same product of resident ones."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from threading import Lock
from typing import Any
from unittest.mock import patch

import torch

import semigemm as sg
from benchmarks.gpu_common import PRODUCT, normal
from benchmarks.harness import Figure, synchronised_wall_clock
from semigemm.cuda.backend import CudaBackend
from semigemm.runtime import streaming
from semigemm.runtime.transfers import Transfers

WATCHED = {
    "waiting for copies": (streaming, "finish"),
    "waiting for kernels": (CudaBackend, "wait"),
    "allocating": (CudaBackend, "allocate"),
    "sending (all threads)": (Transfers, "_send"),
    "of which on the bus": (CudaBackend, "write"),
    "receiving (all threads)": (Transfers, "_receive"),
    "reads, on the bus or of surveys": (CudaBackend, "read"),
}


@contextmanager
def stopwatches() -> Iterator[Counter[str]]:
    """The seconds spent in each watched function."""
    seconds: Counter[str] = Counter(dict.fromkeys(WATCHED, 0))
    lock = Lock()

    def timed(label: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **keywords: Any) -> Any:
            start = time.perf_counter()
            result = function(*arguments, **keywords)
            with lock:
                seconds[label] += time.perf_counter() - start
            return result

        return call

    with ExitStack() as stack:
        for label, (owner, name) in WATCHED.items():
            stack.enter_context(patch.object(owner, name, timed(label, getattr(owner, name))))
        yield seconds


def streamed_product(n: int = 32768) -> Figure:
    """Each call takes seconds, so each is timed once, after one that compiles."""
    a, b = normal(n, n), normal(n, n)
    host, limit = {"A": a.cpu().numpy(), "B": b.cpu().numpy()}, (a.nbytes + b.nbytes) // 4
    resident = sg.compile(PRODUCT, semiring="max_plus")
    streamed = sg.compile(PRODUCT, semiring="max_plus", device="cuda", memory_limit=limit, progress=False)

    expected = resident(A=a, B=b)
    torch.cuda.synchronize()
    results = [streamed(**host)]  # kept, so that returning its memory is not timed
    same = torch.equal(torch.from_numpy(results[0]).cuda(), expected)
    if not (same and all(torch.equal(expected[i], (a[i, :, None] + b).amax(0)) for i in (0, n // 3, n - 1))):
        raise AssertionError("the result is wrong")

    resident_seconds = synchronised_wall_clock(lambda: resident(A=a, B=b), 1)
    with stopwatches() as spent:
        streamed_seconds = synchronised_wall_clock(lambda: results.append(streamed(**host)), 1)
    rates = (f"{2 * n**3 / seconds / 1e12:.1f} Top/s" for seconds in (streamed_seconds, resident_seconds))
    notes = [
        f"streamed {streamed_seconds:.2f} s, resident {resident_seconds:.2f} s: {' and '.join(rates)}",
        streamed.explain(**host).summary,
        ", ".join(f"{label} {seconds:.2f} s" for label, seconds in spent.items()),
    ]
    return Figure(resident_seconds / streamed_seconds, "× the resident rate", 0.8, note="; ".join(notes))


ROWS = {"max-plus f32 32768, through a quarter of its size": streamed_product}

"""What a CPU call costs besides its arithmetic: time in Python, start-up, and working memory."""

import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from functools import partial

import numpy as np

import semigemm as sg
from benchmarks.cpu_common import PRODUCT, normal
from benchmarks.harness import Case, Figure, Target

SCRIPT = """
import time, tracemalloc
start = time.perf_counter()
import semigemm as sg
imported = time.perf_counter()
import numpy as np
a = np.ones(({n}, {n}), np.float32)
if {traced}:
    sg.matmul(a[:2, :2], a[:2, :2], semiring="max_plus")  # loads the modules
    tracemalloc.start()
began = time.perf_counter()
c = sg.matmul(a, a, semiring="max_plus")
print(imported - start, time.perf_counter() - began, (tracemalloc.get_traced_memory()[1] - c.nbytes) / 2**20)
assert (c == 2).all()
"""


def in_new_process(cache: str, n: int, traced: bool = False) -> list[float]:
    """The seconds of the import and of the first call, and the call's peak MiB beyond its output."""
    environment = {**os.environ, "SEMIGEMM_CACHE_DIR": cache, "NUMBA_NUM_THREADS": "1"}
    command = [sys.executable, "-c", SCRIPT.format(n=n, traced=traced)]
    return [*map(float, subprocess.check_output(command, env=environment).split())]


def start_up(figure: int, cold: bool, n: int, at_most: float) -> Figure:
    samples = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as cache:
            first = in_new_process(cache, n)
            samples.append((first if cold else in_new_process(cache, n))[figure])
    return Figure(statistics.median(samples), "s", at_most=at_most)


def working_memory(n: int) -> Figure:
    with tempfile.TemporaryDirectory() as cache:
        in_new_process(cache, n)
        return Figure(in_new_process(cache, n, traced=True)[2], "MiB")


def warm_call() -> Case:
    a, b = normal("float32", (4, 4), (4, 4))
    program = sg.compile(PRODUCT, semiring="max_plus")
    return Case(
        lambda: program(A=a, B=b),
        partial(np.array_equal, (a[:, :, None] + b).max(1)),
        peers={"np.add": lambda: np.add(a, b)},
        targets=[Target(1 / 15, of="np.add")],
    )


def network_step(steps: int = 300) -> Figure:
    """A chain of matrices so small that the call's time is all overhead."""
    sides = np.random.default_rng(0).integers(2, 9, steps + 2)
    matrices = [np.ones(shape) for shape in itertools.pairwise(sides)]
    arguments = [part for at, matrix in enumerate(matrices) for part in (matrix, [at, at + 1])]
    call = partial(sg.einsum, *arguments, [], semiring="max_plus")
    if call() != len(matrices):
        raise AssertionError("the result is wrong")
    return Figure(1e6 * statistics.median(timeit.repeat(call, number=1, repeat=7)) / steps, "µs", at_most=100)


ROWS: dict[str, Callable[[], Case | Figure]] = {
    "a warm Program call, 4 × 4": warm_call,
    "a warm network of 300 steps, for each step": network_step,
    "import semigemm": partial(start_up, 0, False, 4, 0.5),
    "first call in a later process, n = 256": partial(start_up, 1, False, 256, 1.5),
    "first call with an empty cache, n = 4": partial(start_up, 1, True, 4, 4),
    "first call with an empty cache, n = 256": partial(start_up, 1, True, 256, 4),
    **{f"working memory, n = {n}": partial(working_memory, n) for n in (1024, 4096)},
}

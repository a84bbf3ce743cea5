"""Gradients on the CPU."""

import multiprocessing
import re
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks import gradients
from benchmarks.cpu_common import threads
from benchmarks.gradients import STATES, crf, crf_data, crf_time, product_rows
from benchmarks.harness import Case, Figure

LENGTH, BATCH = 32, 32


def resident(field: str) -> float:
    """In MB, as Linux counts it."""
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def peak_growth(step_name: str) -> float:
    """How far one pass raises the peak resident memory of a process whose kernels are loaded."""
    step = getattr(gradients, step_name)
    crf(step, *crf_data(2, BATCH, STATES, "cpu"))
    data, before = crf_data(LENGTH, BATCH, STATES, "cpu"), resident("VmRSS")
    crf(step, *data)
    return resident("VmHWM") - before


def crf_memory() -> Figure:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as processes:
        ours, plain = processes.map(peak_growth, ("generated_step", "plain_step"))
    return Figure(ours, "MB", peers={"plain PyTorch": plain}, note=f"length {LENGTH}, batch {BATCH}")


def on_one_thread(build: Callable[[], Case]) -> Case:
    return replace(build(), context=threads)


TIMED = {
    **product_rows("cpu", wide=1024),
    f"CRF, {STATES} states: time": partial(crf_time, LENGTH, BATCH, "cpu"),
}
ROWS = {
    **{name: partial(on_one_thread, build) for name, build in TIMED.items()},
    f"CRF, {STATES} states: peak memory": crf_memory,
}

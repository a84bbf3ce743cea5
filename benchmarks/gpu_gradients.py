"""Gradients on the GPU."""

from functools import partial

import torch

from benchmarks.gradients import (
    STATES,
    N,
    Step,
    crf,
    crf_data,
    crf_time,
    generated_step,
    plain_step,
    product_rows,
)
from benchmarks.harness import Figure

LENGTH, BATCH = 128, 128


def peak_growth(step: Step) -> float:
    """In MB. semigemm takes its temporaries from PyTorch's allocator, so this counts them."""
    data = crf_data(LENGTH, BATCH, STATES, "cuda")
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    crf(step, *data)
    return (torch.cuda.max_memory_allocated() - before) / 1e6


def crf_memory() -> Figure:
    ours, plain = map(peak_growth, (generated_step, plain_step))
    torch.cuda.empty_cache()
    return Figure(ours, "MB", peers={"plain PyTorch": plain}, note=f"length {LENGTH}, batch {BATCH}")


ROWS = {
    **product_rows("cuda", wide=N),
    f"CRF, {STATES} states: time": partial(crf_time, LENGTH, BATCH, "cuda"),
    f"CRF, {STATES} states: peak memory": crf_memory,
}

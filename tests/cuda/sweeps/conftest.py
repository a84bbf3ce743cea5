"""The devices on which the kernels of recurrences run."""

import ctypes
from dataclasses import replace

import pytest

from semigemm.cuda.simulator import memory
from semigemm.cuda.sweeps.launch import SweepLaunch
from semigemm.scalar.dtypes import itemsize
from tests.conftest import CUDA
from tests.devices import On, device_named


@pytest.fixture(params=["simulator", CUDA])
def on_cuda(request, monkeypatch):
    """A GPU, or the simulator, in which a sweep that goes outside a buffer or its scratch then raises."""
    if request.param == "simulator":
        _bound_global_memory(monkeypatch)
    return On(device_named(request.param))


def _bound_global_memory(monkeypatch):
    buffers, scratch, run = {}, [], SweepLaunch.__call__

    def pointer(word, dtype):
        within = (span for span in scratch if span[0] <= word < sum(span))
        span = buffers.get(word) or next(within, None)
        bounds = (ctypes.c_char * span[1]).from_address(span[0]) if span else None
        return memory.Pointer(int(word), dtype, 0, bounds)

    def call(launch, frame):
        def allocate(size):
            owner, address = frame.allocate(size)
            scratch.append((address, size))
            return owner, address

        sweep = launch._sweep
        for name, dtype, reach in zip(sweep.buffers, sweep.spec.buffers, sweep.reaches, strict=False):
            address, width = frame.addresses[name], itemsize(dtype)
            buffers[address] = address + reach.start * width, len(reach) * width
        try:
            run(launch, replace(frame, allocate=allocate))
        finally:
            buffers.clear()
            scratch.clear()

    monkeypatch.setattr(memory, "pointer", pointer)
    monkeypatch.setattr(SweepLaunch, "__call__", call)

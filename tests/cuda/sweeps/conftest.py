"""The devices on which the kernels of recurrences run."""

import ctypes
from collections import Counter
from dataclasses import replace

import pytest

from semigemm.cuda import Team
from semigemm.cuda.simulator import machine, memory, warp
from semigemm.cuda.sweeps.launch import SweepLaunch
from semigemm.scalar.dtypes import itemsize
from tests.conftest import CUDA
from tests.devices import On, device_named


@pytest.fixture(params=["simulator", CUDA])
def on_cuda(request, monkeypatch):
    """A GPU, or the simulator, in which a sweep that goes outside a buffer or has a race then raises."""
    if request.param == "simulator":
        _bound_global_memory(monkeypatch)
        _watch_shared_memory(monkeypatch)
    return On(device_named(request.param))


def _watch_shared_memory(monkeypatch):
    """Two threads race if one stores what the other loads or stores, with no barrier between."""
    touched, turns, shared = {}, Counter(), machine.Block.shared

    class Watched(memory.Pointer):
        def touch(self, index, stores):
            thread = self.block.cuda.threadIdx.x
            earlier = touched.setdefault((self.block, self.at(index, self.itemsize)), set())
            for other, turn, stored in earlier:
                is_apart = other // 32 == thread // 32 and turn < turns[thread // 32]
                assert other == thread or is_apart or not (stores or stored), f"{thread} races with {other}"
            earlier.add((thread, turns[thread // 32], stores))

        def __getitem__(self, index):
            self.touch(index, stores=False)
            return super().__getitem__(index)

        def __setitem__(self, index, value):
            self.touch(index, stores=True)
            super().__setitem__(index, value)

    def watched(block, offset, pitch, dtype):
        pointer = shared(block, offset, pitch, dtype)
        pointer.__class__, pointer.block = Watched, block
        running[:] = [block]
        return pointer

    def sync_warp(calls):
        turns.update(block.cuda.threadIdx.x // 32 for block in running)
        return [None] * len(calls)

    def syncthreads(calls):
        touched.clear()
        return [None] * len(calls)

    def call(launch, frame):
        with monkeypatch.context() as patch:
            if isinstance(launch.schedule, Team):
                patch.setattr(machine.Block, "shared", watched)
                patch.setitem(warp.OF_A_WARP, "sync_warp", sync_warp)
                patch.setitem(warp.OF_A_BLOCK, "syncthreads", syncthreads)
            run(launch, frame)

    running, run = [], SweepLaunch.__call__
    monkeypatch.setattr(SweepLaunch, "__call__", call)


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

"""Back ends that show how a call uses memory, and a way to force any cut."""

import random
import weakref
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch

import numpy as np

from semigemm.planning.planner import order_of
from semigemm.planning.slices import Slicing, cuttable
from semigemm.runtime import fitting
from tests.devices import device_named


class Watched:
    """The CPU or the simulator, counting the bytes that it hands out. They come filled with junk."""

    shares_host_memory = True

    def __init__(self, name="cpu", free=2**40):
        from semigemm.cpu.backend import get

        self.inner, self.name, self.free = get() if name == "cpu" else device_named(name), "watched", free
        self.held = self.peak = 0

    def __getattr__(self, name):
        return getattr(self.inner, name)

    def free_memory(self):
        return self.free

    def allocate(self, size, stream):
        memory = np.full(size // 8 + 1, 0x7F7F7F7F7F7F7F7F)
        owner = memory.view()
        self.held += size
        self.peak = max(self.peak, self.held)
        weakref.finalize(owner, self.release, size, memory)
        return owner, memory.ctypes.data

    def release(self, size, memory):
        self.held -= size


class Card(Watched):
    """Like a GPU, it needs copies of host arrays, and runs nothing until the host waits for its stream."""

    shares_host_memory = False

    def __init__(self, name="cpu", free=2**40):
        super().__init__(name, free)
        self.queue, self.uploaded = [], []

    def prepare(self, step, preferences):
        return _Queued(self.inner.prepare(step, preferences), self.queue)

    def prepare_selection(self, selection, preferences):
        return _Queued(self.inner.prepare_selection(selection, preferences), self.queue)

    def release(self, size, memory):
        super().release(size, memory)
        self.queue.append(lambda: memory)  # as in stream order, it lasts for what was launched before

    def lane(self, size):
        return np.empty(size, np.uint8), 1

    def wait(self, stream):
        while self.queue and stream == 0:
            self.queue.pop(0)()

    def read(self, address, into, stream):
        self.wait(stream)
        self.inner.read(address, into, stream)

    def write(self, address, source, stream):
        self.wait(stream)
        self.uploaded.append(source.nbytes)
        self.inner.write(address, source, stream)


class _Queued:
    def __init__(self, launch, queue):
        self.launch, self.queue, self.schedule, self.scratch = launch, queue, launch.schedule, launch.scratch

    def __call__(self, frame):
        now = replace(frame, addresses=dict(frame.addresses), scalars=dict(frame.scalars), owners={})
        self.queue.append(lambda: self.launch(now))


class Inline:
    """An executor that runs each task at once, and notes how many results have not been collected."""

    def __init__(self, failing=None):
        self.submitted = self.waiting = self.most_waiting = 0
        self.failing = failing

    def submit(self, task):
        self.submitted, self.waiting = self.submitted + 1, self.waiting + 1
        self.most_waiting = max(self.most_waiting, self.waiting)
        future = Future()
        if self.submitted == self.failing:
            future.set_exception(ConnectionError("the worker is gone"))
        else:
            value = task()
            future.result = lambda: setattr(self, "waiting", self.waiting - 1) or value
        return future


@contextmanager
def cut_at_random(seed, copied):
    """Makes new programs cut some of their indices to any widths, whatever the memory."""
    rng, fitted = random.Random(seed), fitting.fitted

    def forced(stage, whole, settings):
        problem = stage.problem
        if 0 in problem.extents.values() or stage.problem.title.startswith("the length of axis"):
            return fitted(stage, whole, settings)
        names = [name for name in cuttable(problem, settings.arg) if rng.random() < 0.75]
        widths = {name: rng.randint(1, max(1, problem.extents[name] - 1)) for name in names}
        return fitting.divided(stage, Slicing(problem, order_of(problem, settings), widths, settings), copied)

    with patch.object(fitting, "fitted", forced):
        yield

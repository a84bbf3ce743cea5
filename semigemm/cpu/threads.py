"""Shares a kernel's tasks between threads.

Kernels release the GIL, so a plain pool serves. Unlike Numba's threading layers, it can be entered from
several threads at once and starts afresh after a fork.
"""

import ctypes
import os
import threading
from collections import deque
from collections.abc import Callable
from functools import cache

import numpy as np

from semigemm.cpu.pool import Pool
from semigemm.errors import DeviceError

SMALL_WORKSPACE = 1 << 15  # bytes
_GLANCE = 0.1  # seconds between looks for an interrupt that does not wake the waiting thread

Work = Callable[[int, int, int], None]
"""Runs the tasks from a first to a last, and returns early once the `Stop` at an address is set."""


def aligned(size: int) -> tuple[np.ndarray, int]:
    """Memory that starts on a cache line, as an owner and an address."""
    owner = np.empty(size + 63, np.uint8)
    return owner, owner.ctypes.data + 63 & -64


class _Workspaces(threading.local):
    """Each thread's memory for states and panels. It is kept between calls, as a BLAS keeps its own."""

    def __init__(self) -> None:
        self._small, self.small = aligned(SMALL_WORKSPACE)
        self._large, self._size = (self._small, self.small), SMALL_WORKSPACE

    def reserve(self, size: int) -> tuple[np.ndarray, int]:
        if size > self._size:
            self._large, self._size = aligned(size), size
        return self._large


workspaces = _Workspaces()


def count() -> int:
    """`NUMBA_NUM_THREADS`, or the number of cores that this process may use."""
    setting = os.environ.get("NUMBA_NUM_THREADS")
    if setting is None:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if not (setting.strip().isdecimal() and int(setting) > 0):
        raise DeviceError(f"NUMBA_NUM_THREADS is {setting!r}, but must be a positive integer")
    return int(setting)


class Stop(ctypes.c_bool):
    """A byte that running kernels watch. They return as soon as it is set."""

    @property
    def address(self) -> int:
        return ctypes.addressof(self)


def share(work: Work, tasks: int, chunks: int, threads: int, long_tasks: bool = False) -> None:
    """Calls `work` on each chunk of the tasks, in this thread and `threads - 1` others.

    Python notices Ctrl-C only in the main thread, and only outside a kernel. With `long_tasks`, that thread
    hands its part to a deputy, and waits. However this ends, no thread is still working once it has.
    """
    job = _Job(work, [(n * tasks // chunks, (n + 1) * tasks // chunks) for n in range(chunks)])
    try:
        for _ in range(min(threads, chunks) - 1):
            _pool(os.getpid()).submit(job.help)
        if long_tasks and threading.current_thread() is threading.main_thread():
            _leave_to_deputy(job)
        job.work()
        job.wait()
    except BaseException:
        job.abandon()
        job.wait()
        raise
    if job.errors:
        raise job.errors[0]


def _leave_to_deputy(job: "_Job") -> None:
    done = threading.Event()

    def errand() -> None:
        job.help()
        done.set()

    if _deputy(os.getpid()).submit(errand):
        while not done.is_set():
            done.wait(_GLANCE)


class _Job:
    """The chunks of one call. The caller waits for helpers that hold a chunk, never for one to start."""

    def __init__(self, work: Work, chunks: list[tuple[int, int]]) -> None:
        self._work, self._waiting = work, deque(chunks)
        self._busy, self._changed = 0, threading.Condition()
        self.errors: list[BaseException] = []
        self._stop = Stop()

    def work(self) -> None:
        """Runs one chunk after another, until none is left to take."""
        while True:
            try:
                first, last = self._waiting.popleft()
            except IndexError:
                return
            self._work(first, last, self._stop.address)

    def help(self) -> None:
        with self._changed:
            self._busy += 1
        try:
            self.work()
        except BaseException as error:
            self.abandon()
            self.errors.append(error)
        with self._changed:
            self._busy -= 1
            self._changed.notify()

    def abandon(self) -> None:
        """Drops the chunks that have not started, and ends those that have."""
        self._stop.value = True
        self._waiting.clear()

    def wait(self) -> None:
        """Returns when no helper holds a chunk. Ctrl-C abandons the job, but does not cut the wait short."""
        try:
            with self._changed:
                while self._busy:
                    self._changed.wait(_GLANCE)
        except BaseException:  # the caller is about to free the arrays
            self.abandon()
            self.wait()
            raise


@cache
def _pool(process: int) -> Pool:
    return Pool(max(count(), os.cpu_count() or 1), "semigemm")


@cache
def _deputy(process: int) -> Pool:
    """The main thread's stand-in. It is not of the pool, where it could queue behind other threads' calls."""
    return Pool(1, "semigemm-deputy")

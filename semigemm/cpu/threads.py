"""Shares a kernel's tasks between threads.

Kernels release the GIL, so a plain pool serves. Unlike Numba's threading layers, it can be entered from
several threads at once and starts afresh after a fork.
"""

import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache

import numpy as np

from semigemm.errors import DeviceError

SMALL_WORKSPACE = 1 << 15  # bytes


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


def share(work: Callable[[int, int], None], tasks: int, chunks: int, threads: int) -> None:
    """Calls `work(first, last)` on each chunk of the tasks, in this thread and `threads - 1` others.

    Ctrl-C is noticed between chunks. However this ends, no thread is still working once it has.
    """
    job = _Job(work, [(n * tasks // chunks, (n + 1) * tasks // chunks) for n in range(chunks)])
    try:
        with suppress(RuntimeError):  # no thread can start, as when Python is shutting down
            for _ in range(min(threads, chunks) - 1):
                _pool(os.getpid()).submit(job.help)
        while chunk := job.take():
            work(*chunk)
    finally:
        job.close()


class _Job:
    """The chunks of one call. The caller waits for helpers that hold a chunk, never for one to start."""

    def __init__(self, work: Callable[[int, int], None], chunks: list[tuple[int, int]]) -> None:
        self._work, self._waiting = work, deque(chunks)
        self._busy, self._changed = 0, threading.Condition()
        self._errors: list[BaseException] = []

    def take(self) -> tuple[int, int] | None:
        try:
            return self._waiting.popleft()
        except IndexError:
            return None

    def help(self) -> None:
        with self._changed:
            self._busy += 1
        try:
            while chunk := self.take():
                self._work(*chunk)
        except BaseException as error:
            self._errors.append(error)
        with self._changed:
            self._busy -= 1
            self._changed.notify()

    def close(self) -> None:
        try:
            self._waiting.clear()
            with self._changed:
                self._changed.wait_for(lambda: not self._busy)
        except BaseException:  # a second Ctrl-C must wait too: the caller is about to free the arrays
            self.close()
            raise
        if self._errors:
            raise self._errors[0]


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(count(), os.cpu_count() or 1), "semigemm")

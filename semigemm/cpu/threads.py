"""Shares a kernel's tasks between threads.

Kernels release the GIL, so a plain pool serves. Unlike Numba's threading layers, it can be entered from
several threads at once and starts afresh after a fork.
"""

import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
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
    waiting = deque(range(chunks))

    def drain() -> None:
        with suppress(IndexError):
            while True:
                chunk = waiting.popleft()
                work(chunk * tasks // chunks, (chunk + 1) * tasks // chunks)

    helpers: list[Future[None]] = []
    try:
        with suppress(RuntimeError):  # no thread can start, as when Python is shutting down
            helpers.extend(_pool(os.getpid()).submit(drain) for _ in range(min(threads, chunks) - 1))
        drain()
    finally:
        waiting.clear()
        _join(helpers)


def _join(helpers: list[Future[None]]) -> None:
    try:
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)
    except KeyboardInterrupt:
        _join(helpers)
        raise
    for helper in started:
        helper.result()


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(count(), os.cpu_count() or 1), "semigemm")

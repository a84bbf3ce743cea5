"""Holds NumPy's BLAS to `NUMBA_NUM_THREADS` while it works for semigemm."""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

from semigemm.cpu import threads
from semigemm.runtime import forks


class _Limit:
    """The setting belongs to the whole process, so only the last of overlapping calls undoes it."""

    def __init__(self) -> None:
        with forks.loading():
            self.libraries = ThreadpoolController().select(user_api="blas").lib_controllers
        self._lock, self._calls = threading.Lock(), 0
        self._lowered: list[tuple[Any, int]] = []

    @contextmanager
    def held(self, count: int) -> Iterator[None]:
        with self._lock:
            self._calls += 1
            for library in self.libraries:
                if (before := library.get_num_threads() or 0) > count:
                    self._lowered.append((library, before))
                    library.set_num_threads(count)
        try:
            yield
        finally:
            with self._lock:
                self._calls -= 1
                while self._lowered and not self._calls:
                    library, before = self._lowered.pop()
                    library.set_num_threads(before)


@cache
def _limit(process: int) -> _Limit:
    return _Limit()


def count() -> int:
    """The threads that a BLAS call would now use, or the fewest of them if several libraries are loaded."""
    return min((library.get_num_threads() or 1 for library in _limit(os.getpid()).libraries), default=1)


def limited() -> AbstractContextManager[None]:
    return _limit(os.getpid()).held(threads.count()) if "NUMBA_NUM_THREADS" in os.environ else nullcontext()

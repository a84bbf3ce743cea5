"""Threads that start on demand, and never keep the process from ending.

Python joins a `ThreadPoolExecutor`'s threads at exit, and waits for ever if Ctrl-C came while one of them was
starting. These are daemons, which is safe because every call waits for its own work.
"""

import sys
import threading
from collections.abc import Callable
from queue import SimpleQueue


class Pool:
    """Runs errands, which must not raise, on at most `most` threads."""

    def __init__(self, most: int, name: str) -> None:
        self._most, self._name, self._started = most, name, 0
        self._errands: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._idle = threading.Semaphore(0)

    def submit(self, errand: Callable[[], None]) -> bool:
        """Queues the errand. Returns False if there is no thread for it, as when Python is shutting down."""
        if sys.is_finalizing():
            return False
        if not self._idle.acquire(blocking=False) and self._started < self._most:
            try:
                threading.Thread(target=self._serve, name=self._name, daemon=True).start()
            except RuntimeError:
                return False
            self._started += 1
        self._errands.put(errand)
        return True

    def _serve(self) -> None:
        while True:
            self._errands.get()()
            self._idle.release()

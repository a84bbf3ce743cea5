"""Copies between host arrays and a device in the background.

One thread cannot pack a strided array, or fault in a memory map, as fast as the bus takes it. Several
therefore each pass a chunk at a time through a lane: a pinned buffer with a stream of its own.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol, Self

import numpy as np

LANE_BYTES = 8 << 20
Lane = tuple[np.ndarray, int]
Pending = list[Future[None]]
_IDLE_LANES: dict[object, list[Lane]] = {}  # by back end; kept between calls, since pinning memory is slow


class Remote(Protocol):
    """What streaming needs of a back end whose memory is not the host's."""

    def read(self, address: int, into: np.ndarray, stream: int) -> None: ...

    def write(self, address: int, source: np.ndarray, stream: int) -> None: ...

    def lane(self, size: int) -> Lane:
        """Pinned bytes, and a stream that waits for no other. Both last as long as the process."""

    def wait(self, stream: int) -> None:
        """Returns when the stream's work is done."""


class Transfers:
    """Each direction has its own threads, so that a result never holds up the next operands."""

    def __init__(self, backend: Remote) -> None:
        self._backend, self._idle = backend, _IDLE_LANES.setdefault(backend, [])
        threads = min(8, max(2, (os.cpu_count() or 1) // 2))
        self._up, self._down = (ThreadPoolExecutor(n, "semigemm-copy") for n in (threads, threads // 2))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """However the call ends, no thread touches its memory afterwards."""
        for pool in (self._up, self._down):
            pool.shutdown(cancel_futures=True)

    def upload(self, host: np.ndarray, address: int) -> Pending:
        """Starts to copy the array, in row-major order, to contiguous device memory."""
        return [self._up.submit(self._in_lane, self._send, *chunk) for chunk in _chunks(host, address)]

    def download(self, host: np.ndarray, address: int) -> Pending:
        return [self._down.submit(self._in_lane, self._receive, *chunk) for chunk in _chunks(host, address)]

    def _in_lane(self, copy: Callable[..., None], host: np.ndarray, address: int) -> None:
        try:
            memory, stream = self._idle.pop()
        except IndexError:
            memory, stream = self._backend.lane(LANE_BYTES)
        try:
            copy(host, np.ndarray(host.shape, host.dtype, memory), address, stream)
        finally:
            self._idle.append((memory, stream))

    def _send(self, host: np.ndarray, pinned: np.ndarray, address: int, stream: int) -> None:
        np.copyto(pinned, host)
        self._backend.write(address, pinned, stream)

    def _receive(self, host: np.ndarray, pinned: np.ndarray, address: int, stream: int) -> None:
        self._backend.read(address, pinned, stream)
        np.copyto(host, pinned)


def finish(pending: Iterable[Future[None]]) -> None:
    for future in pending:
        future.result()


def _chunks(host: np.ndarray, address: int) -> Iterator[tuple[np.ndarray, int]]:
    """Parts of the array that fit a lane, each with its address on the device."""
    if host.nbytes <= LANE_BYTES:
        yield host, address
        return
    row = host.nbytes // len(host)
    count = max(1, LANE_BYTES // row)
    for at in range(0, len(host), count):
        yield from _chunks(host[at : at + count] if count > 1 else host[at, ...], address + at * row)

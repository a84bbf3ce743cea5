"""Works on the patterns of matrices that lie on a GPU. One kernel looks for a pattern's faults.

That kernel runs on a stream of its own, and writes what it finds to the host's memory. So the host can wait
for it without waiting for the kernels that it has queued since.
"""

import struct
from collections.abc import Callable
from functools import cache, lru_cache, partial
from queue import Empty, SimpleQueue
from typing import NamedTuple

import numpy as np

from semigemm.cuda.backend import CudaBackend, get
from semigemm.cuda.kernels.flat import FlatModule
from semigemm.cuda.kernels.module import Geometry, Source
from semigemm.cuda.schedules import WARP
from semigemm.runtime.libraries import library_of
from semigemm.runtime.sparse.patterns import Compressed, Findings, Patterns, Surveyor
from semigemm.runtime.sparse.sorting import SortingPatterns
from semigemm.scalar.affine import ceil_div

_THREADS = 512
_BLOCKS = 2  # for each multiprocessor, which leaves room there for other kernels
_EACH = 8  # entries whose loads a thread has in flight
_WORDS = "STARTS", "COLUMNS", "FOUND", "ROWS", "WIDTH", "ENTRIES", "BLOCKS", "TURNS", "ROWS_A_TURN"

_SURVEY = """
    block, threads = int64(cuda.blockIdx.x), BLOCKS * THREADS
    own = block * THREADS + thread
    bad_rows, outside, falls, longest = int64(0), int64(0), int64(0), int64(0)
    if own == 0:
        bad_rows = int64((starts[0] != 0) | (starts[ROWS] != ENTRIES))

    # Entries and rows advance together, so that the cache still has the columns at which rows start.
    for turn in loop(TURNS, 1):
        # 1. Count the columns that are outside the matrix, and those that do not rise.
        first = (turn * BLOCKS + block) * EACH * THREADS
        if (0 < first) & (first + EACH * THREADS <= ENTRIES):
            least, most, count = columns[first], columns[first], int32(0)
            for step in unrolled(EACH):
                entry = first + thread + step * THREADS
                column = columns[entry]
                least, most = minimum(least, column), maximum(most, column)
                count = int32(count + int32(column <= columns[entry - 1]))
            outside, falls = outside | int64((least < 0) | (most >= WIDTH)), falls + count
        else:
            entry = first + thread
            while entry < minimum(first + EACH * THREADS, ENTRIES):
                column = columns[entry]
                outside |= int64((column < 0) | (column >= WIDTH))
                falls += int64((0 < entry) & (column <= columns[maximum(entry - 1, 0)]))
                entry += THREADS

        # 2. A row may start with any column, so a fall there is no fault.
        row = turn * ROWS_A_TURN + own
        while row < minimum((turn + 1) * ROWS_A_TURN, ROWS):
            start, stop = int64(starts[row]), int64(starts[row + 1])
            if (start < 0) | (stop < start) | (ENTRIES < stop):
                bad_rows = int64(1)
            else:
                longest = maximum(longest, stop - start)
                if (0 < start) & (start < stop):
                    falls -= int64(columns[start] <= columns[start - 1])
            row += threads

    # 3. Merge the findings of each warp, and then those of the block.
    for level in unrolled(5):
        bad_rows |= shuffle(bad_rows, 1 << level)
        outside |= shuffle(outside, 1 << level)
        falls += shuffle(falls, 1 << level)
        longest = maximum(longest, shuffle(longest, 1 << level))
    warps, warp = shared(0, 4, "int64"), thread // 32
    if thread % 32 == 0:
        warps[warp, 0], warps[warp, 1], warps[warp, 2], warps[warp, 3] = bad_rows, outside, falls, longest
    cuda.syncthreads()
    if thread < 4:
        merged = int64(0)
        for other in unrolled(THREADS // 32):
            merged = where(thread == 3, maximum(merged, warps[other, thread]), merged + warps[other, thread])
        found[thread * BLOCKS + block] = merged
"""


class DevicePatterns(SortingPatterns, Patterns):
    """The array library's sorts make new patterns, and the kernel above looks at them."""

    def surveyor(self, like: Compressed) -> Surveyor:
        starts, columns = (library_of(array).view(array, "a pattern")[0] for array in like[1:])
        return _surveyor(
            self.backend(starts.device), starts.dtype, columns.dtype, *like.shape, *columns.shape
        )

    def backend(self, device: str) -> CudaBackend:
        return get(int(device.removeprefix("cuda:")))


@lru_cache(256)
def _surveyor(
    backend: CudaBackend, starts: str, columns: str, rows: int, width: int, entries: int
) -> Surveyor:
    runner, idle = backend.runner(), _idle_lanes(backend)
    threads = min(_THREADS, runner.device.threads_per_block)
    most_blocks = _BLOCKS * runner.device.multiprocessors
    blocks = min(most_blocks, ceil_div(max(rows, entries // _EACH, 1), threads))
    turns = max(1, ceil_div(entries, blocks * threads * _EACH))
    geometry = Geometry((blocks, 1), threads, shared=32 * (threads // WARP))
    source = source_of(starts, columns, threads, runner.device.threads_per_multiprocessor // threads)
    launcher = cache(partial(runner.launcher, source, geometry))
    sizes = rows, width, entries, blocks, turns, ceil_div(rows, turns)

    def start(starts: int, columns: int, stream: int) -> Callable[[], Findings]:
        try:
            lane = idle.get_nowait()
        except Empty:
            memory, own_stream = runner.lane(32 * most_blocks)
            lane = _Lane(memory.view(np.int64), memory.ctypes.data, own_stream)
        runner.order(stream, lane.stream)
        launcher()(struct.pack("<9q", starts, columns, lane.address, *sizes), lane.stream)
        return partial(findings, lane)

    def findings(lane: _Lane) -> Findings:
        runner.wait(lane.stream)
        found = lane.words[: 4 * blocks].reshape(4, blocks)
        (bad_rows, outside, falls), longest = found[:3].sum(1).tolist(), int(found[3].max())
        idle.put(lane)
        return Findings(not bad_rows, not outside, not falls, longest)

    return start


class _Lane(NamedTuple):
    """A stream, and memory of the host that kernels can write. One look has them at a time."""

    words: np.ndarray
    address: int
    stream: int


@cache
def _idle_lanes(backend: CudaBackend) -> SimpleQueue[_Lane]:
    return SimpleQueue()


def source_of(starts: str, columns: str, threads: int, resident: int) -> Source:
    """The kernel for indices of these dtypes."""
    out = FlatModule((), (), ())
    out.define("a block's threads, and a thread's entries in a turn", THREADS=threads, EACH=_EACH)
    out.takes(*_WORDS)
    out(f'starts, columns = pointer(STARTS, "{starts}"), pointer(COLUMNS, "{columns}")')
    out('found = pointer(FOUND, "int64")', _SURVEY)
    return out.finished(threads, "", resident)

"""Runs `Rows` with generated kernels: one for the pieces of long rows, and then one for all the rows."""

import struct
from collections.abc import Hashable
from functools import cached_property
from itertools import accumulate
from math import ceil
from typing import Any

from semigemm.cpu import kernels, threads
from semigemm.cpu.launch import THREAD_CYCLES
from semigemm.cpu.processor import Processor
from semigemm.cpu.rows import emit
from semigemm.cpu.rows.tiles import tile_for
from semigemm.cpu.rows.words import packer
from semigemm.planning.rows.rows import Rows
from semigemm.runtime.backend import Frame
from semigemm.scalar.affine import ceil_div
from semigemm.scalar.dtypes import itemsize

LEAST_PIECE = 4096  # entries
_ENTRY_CYCLES, _ROW_CYCLES = 4, 16
LONG_CYCLES = 30_000_000  # the most work that the calling thread does without a look for Ctrl-C
_CHUNKS = 32  # for each thread, so that one whose rows are long takes fewer
NEVER_SET = threads.Stop()


class RowsLaunch:
    """A scatter runs in one thread, so that its sums have one order."""

    def __init__(self, rows: Rows, processor: Processor) -> None:
        self._rows, self._processor, spec = rows, processor, rows.spec
        self.schedule = tile_for(rows, processor)
        vectors = rows.layers * ceil_div(rows.columns, max(1, self.schedule.lanes))
        self._cycles = vectors * rows.rows * (_ROW_CYCLES + _ENTRY_CYCLES * rows.length)
        self._crew = 1 if spec.scatter else max(1, min(int(self._cycles / THREAD_CYCLES), threads.count()))
        piece = rows.piece(LEAST_PIECE)
        pieces = rows.entries // piece if spec.consecutive and not spec.scatter else 0
        self._setup = struct.pack("5q", rows.rows, rows.columns, rows.entries, piece, pieces)
        self._tasks = {False: rows.layers * rows.rows}  # of each kernel, by whether it is that of the pieces
        if pieces:
            self._tasks = {True: rows.layers * pieces, **self._tasks}
        sums = rows.layers * pieces * rows.columns
        sizes = (8 * ceil_div(sums * itemsize(dtype), 8) for dtype in spec.accumulator.dtypes)
        *self._offsets, self.scratch = accumulate(sizes, initial=0)
        self._pack = packer(3 + len(self._offsets) + len(rows.buffers), spec.parameters)

    @cached_property
    def _kernels(self) -> list[tuple[Any, int]]:
        sources = (emit.module(self._rows.spec, self.schedule, of_pieces) for of_pieces in self._tasks)
        loaded = (kernels.load(source, self._processor).function("compute") for source in sources)
        return list(zip(loaded, self._tasks.values(), strict=True))

    def __call__(self, frame: Frame) -> None:
        rows = self._rows
        _owner, sums = frame.allocate(self.scratch) if self.scratch else (None, 0)
        words = (
            *(sums + offset for offset in self._offsets),
            *(frame.addresses[name] for name in rows.buffers),
            *(frame.scalars[value] if isinstance(value, str) else value for value in rows.parameters),
        )
        for compute, tasks in self._kernels:
            self._run(compute, tasks, words)

    def _run(self, compute: Any, tasks: int, words: tuple[Any, ...]) -> None:
        def work(first: int, last: int, stop: int) -> None:
            compute(self._pack(first, last, stop, *words), self._setup)

        # Rows that are not consecutive may be far longer than the average, as at the hub of a graph.
        is_bounded = self._rows.spec.consecutive or self._rows.rows * self._rows.entries < LONG_CYCLES
        if self._crew == 1 and self._cycles < LONG_CYCLES and is_bounded:
            work(0, tasks, NEVER_SET.address)
        else:
            chunks = min(tasks, max(_CHUNKS * self._crew, ceil(self._cycles / LONG_CYCLES)))
            threads.share(work, tasks, chunks, self._crew, long_tasks=not is_bounded)

    def identity(self) -> Hashable:
        return emit.module(self._rows.spec, self.schedule, of_pieces=False)

    def sources(self) -> list[str]:
        rows, roles = self._rows, {True: "sums the pieces of long rows", False: str(self.schedule)}
        return [
            emit.module(
                rows.spec, self.schedule, of_pieces, rows.buffers, f"{rows.title}\n{roles[of_pieces]}"
            )
            for of_pieces in self._tasks
        ]

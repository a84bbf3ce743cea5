"""Runs a selection with a generated kernel, and a second one if its rows are cut into pieces."""

import struct
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from math import ceil, log2
from typing import Any

from semigemm.cpu import kernels, threads
from semigemm.cpu.launch import THREAD_CYCLES
from semigemm.cpu.processor import Processor
from semigemm.cpu.runs import WIDEST
from semigemm.cpu.schedule import Schedule
from semigemm.cpu.top import emit
from semigemm.planning.top.selection import Selection, of_runs
from semigemm.runtime.backend import Frame
from semigemm.scalar.affine import ceil_div
from semigemm.scalar.dtypes import is_float, is_signed, itemsize

_LEVEL_CYCLES = 10  # for an entry to sink one level of a heap
_LONG_CYCLES = 30_000_000  # the most work that the calling thread does without a look for Ctrl-C
_LEAST_PIECE = 64  # times the entries kept, so that merging the pieces costs little
_NEVER_SET = threads.Stop()


@dataclass(frozen=True)
class Heaps:
    """How a selection runs: `lanes` terms at a time, in `pieces` of each row that run in parallel."""

    lanes: int
    pieces: int
    tiles = ()

    def __str__(self) -> str:
        pieces = f", rows in {self.pieces} pieces" if self.pieces > 1 else ""
        return f"a heap for each row, {self.lanes} lanes along its terms{pieces}"


class SelectionLaunch:
    """Of a user's schedule, it takes the lanes and the pieces."""

    def __init__(self, selection: Selection, processor: Processor, forced: Schedule | None) -> None:
        self._selection, self._processor, kept = selection, processor, selection.kept
        admitted = kept * (2 + log2(selection.longest / kept))  # in a row of terms in random order
        self._cycles = selection.rows * (selection.longest + admitted * log2(2 * kept) * _LEVEL_CYCLES)
        self._crew = max(1, min(int(self._cycles / THREAD_CYCLES), threads.count()))
        self.schedule = Heaps(max(2, forced.lanes), forced.pieces) if forced else self._chosen()
        pieces = self.schedule.pieces
        self._tasks, self._crew = selection.rows * pieces, min(self._crew, selection.rows * pieces)
        self._setup = struct.pack("3q", kept, pieces, ceil_div(selection.longest, pieces))

        # A thread's workspace holds the lanes of a vector, and its heap unless the tasks keep theirs.
        heaps, lanes = self._offsets(kept * (self._tasks if pieces > 1 else 1)), self._offsets(WIDEST)
        (*self._heaps, self._heap_bytes), (*self._lanes, self._lane_bytes) = heaps, lanes
        self._merger: SelectionLaunch | None = None
        self.scratch = self._heap_bytes * self._crew
        if pieces > 1:
            whole_rows = Schedule("depth", self.schedule.lanes)
            self._merger = SelectionLaunch(of_runs(selection, pieces), processor, whole_rows)
            self.scratch = self._heap_bytes + self._merger.scratch
        codes = (
            "d" if is_float(dtype) else "q" if is_signed(dtype) else "?7x" if dtype == "bool" else "Q"
            for dtype in selection.spec.parameters
        )
        words = 3 + 2 * len(self._heaps) + len(selection.buffers)
        self._pack = struct.Struct(f"={words}Q{''.join(codes)}").pack

    def _chosen(self) -> Heaps:
        selection = self._selection
        lanes = self._processor.vector_bytes // max(4, itemsize(selection.spec.ranking.dtypes[0]))
        wanted = ceil_div(4 * self._crew, selection.rows) if selection.rows < 2 * self._crew > 2 else 1
        return Heaps(lanes, max(1, min(wanted, selection.longest // (_LEAST_PIECE * selection.kept))))

    def _offsets(self, entries: int) -> list[int]:
        """Where an array of this many entries has each field, and then its size, in bytes."""
        sizes = (8 * ceil_div(entries * itemsize(dtype), 8) for dtype in self._selection.spec.ranking.dtypes)
        return list(accumulate(sizes, initial=0))

    @cached_property
    def _compute(self) -> Any:
        source = emit.module(self._selection.spec, self.schedule.lanes)
        return kernels.load(source, self._processor).function("compute")

    def __call__(self, frame: Frame) -> None:
        selection, compute = self._selection, self._compute
        operands = [frame.addresses[name] for name in selection.buffers]
        values = [frame.scalars[value] if isinstance(value, str) else value for value in selection.parameters]
        _owner, runs = frame.allocate(self._heap_bytes) if self._merger else (None, 0)

        def work(first: int, last: int, stop: int) -> None:
            size, lanes = self._lane_bytes + (0 if runs else self._heap_bytes), threads.workspaces.small
            _workspace, lanes = threads.aligned(size) if size > threads.SMALL_WORKSPACE else (None, lanes)
            heaps = runs or lanes + self._lane_bytes
            pointers = (*(heaps + at for at in self._heaps), *(lanes + at for at in self._lanes))
            compute(self._pack(first, last, stop, *pointers, *operands, *values), self._setup)

        if self._crew == 1 and self._cycles < _LONG_CYCLES:
            work(0, self._tasks, _NEVER_SET.address)
        else:
            chunks = min(self._tasks, max(8 * self._crew, ceil(self._cycles / _LONG_CYCLES)))
            threads.share(work, self._tasks, chunks, self._crew, self._cycles > chunks * _LONG_CYCLES)
        if self._merger:
            names = self._merger._selection.buffers[len(operands) :]
            found = {name: runs + at for name, at in zip(names, self._heaps, strict=True)}
            self._merger(replace(frame, addresses=frame.addresses | found))

    def identity(self) -> Hashable:
        return emit.module(
            self._selection.spec, self.schedule.lanes
        ), self._merger and self._merger.identity()

    def sources(self) -> list[str]:
        selection, heading = self._selection, f"{self._selection.title}\n{self.schedule}"
        own = emit.module(selection.spec, self.schedule.lanes, selection.buffers, heading)
        return [own, *(self._merger.sources() if self._merger else [])]

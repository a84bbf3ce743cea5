"""Runs a problem's slices on an executor, and combines their totals here, always in the same order."""

from collections import deque
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from semigemm.planning.slices import Slicing
from semigemm.planning.windows import scalars_at
from semigemm.problem.operands import Array, size_of
from semigemm.runtime import layouts
from semigemm.runtime.backend import Backend, Frame, Preferences
from semigemm.runtime.sliced import Divided
from semigemm.runtime.staging import HostArrays
from semigemm.runtime.tasks import Blocks, Job

_MOST_IN_FLIGHT = 256  # tasks, or as many as carry these bytes there and back
_BYTES_IN_FLIGHT = 1 << 30


class Delegated(Divided):
    """Its memory is that of one task. `arrays` has the layout on the host of each operand and output."""

    manner = "sent to an executor in"
    phases = ("alone", "merge", "end")
    takes_host_arrays = True

    def __init__(
        self,
        slicing: Slicing,
        backend: Backend,
        preferences: Preferences,
        arrays: Mapping[str, Array],
        executor: Any,
        job: Job,
    ) -> None:
        super().__init__(slicing, backend, preferences)
        self._arrays, self._executor, self._job = arrays, executor, job
        self._operand_bytes = sum(layouts.stored_size(window.array) for window in self.full.inputs)

    def temporary_memory(self) -> int:
        return self._operand_bytes + super().temporary_memory()

    def __call__(self, frame: Frame) -> None:
        host = HostArrays(self._arrays, frame.addresses)
        problem = self.slicing.problem
        count = self.slicing.count
        carried = 1 + self._operand_bytes + size_of(self.full.totals.arrays)
        ahead = max(2, min(_MOST_IN_FLIGHT, _BYTES_IN_FLIGHT // carried))
        given = [array.name for array in problem.outputs if problem.assignment != ":="]
        futures: deque[Any] = deque()
        totals: Blocks = ()
        try:
            # Any task may fail, so a given output is written only when all have returned.
            with host.working_copies(given) as outputs, self.counting() as numbers:
                for number in numbers:
                    for later in range(number + len(futures), min(number + ahead, count)):
                        futures.append(self._submit(later, host, frame.scalars))
                    _, slice, opens, closes = self.visit(number)
                    found = futures[0].result()
                    futures.popleft()
                    totals = found if opens else self._job.merge(slice.shape, totals, found)
                    if closes:
                        self._end(number, totals, host, outputs, frame.scalars)
        finally:
            for future in futures:
                future.cancel()

    def _submit(self, number: int, host: HostArrays, scalars: Mapping[str, Any]) -> Any:
        position, slice, _, _ = self.visit(number)
        windows = [host.view(window, position).copy() for window in slice.summed]
        task = partial(self._job.sum, slice.shape, {**scalars, **scalars_at(position)}, windows)
        return self._executor.submit(task)

    def _end(
        self, number: int, totals: Blocks, host: HostArrays, outputs: HostArrays, scalars: Mapping[str, Any]
    ) -> None:
        position, slice, _, _ = self.visit(number)
        windows = [host.view(window, position) for window in slice.finalised]
        tile = [outputs.view(window, position) for window in slice.outputs]
        old = tile[: len(self.slicing.problem.outputs) * slice.keeps_old]
        results = self._job.end(slice.shape, {**scalars, **scalars_at(position)}, totals, windows, old)
        for part, result in zip(tile, results, strict=True):
            part[...] = np.ndarray(part.shape, part.dtype, result.reshape(-1).view(np.uint8))

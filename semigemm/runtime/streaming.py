"""Passes host arrays through a device in slices, with the copies hidden behind the kernels.

While one slice is computed, the next one's windows arrive in spare buffers and the last tile leaves.
"""

from collections.abc import Mapping
from typing import cast

from semigemm.planning.slices import Slicing
from semigemm.planning.windows import Window, scalars_at
from semigemm.problem.operands import Array, size_of
from semigemm.runtime import layouts, mappings
from semigemm.runtime.backend import Backend, Frame, Preferences
from semigemm.runtime.executable import allocate
from semigemm.runtime.sliced import Divided, Visit
from semigemm.runtime.staging import HostArrays
from semigemm.runtime.transfers import Pending, Remote, Transfers, finish


class _Inbox:
    """The buffers of one input's windows: two if it moves, so that one can fill while the other is read."""

    def __init__(self, window: Window, frame: Frame) -> None:
        size = max(1, layouts.stored_size(window.array))
        self._buffers = [frame.allocate(size) for _ in range(1 + window.moves)]
        self._held: object = None

    @property
    def address(self) -> int:
        """Where the window that was last asked for is, or soon will be."""
        return self._buffers[0][1]

    def fetch(self, window: Window, visit: Visit, host: HostArrays, transfers: Transfers) -> Pending:
        wanted = window.start(visit.position), window.array.shape
        if wanted == self._held:
            return []
        self._held = wanted
        self._buffers.reverse()
        return transfers.upload(host.view(window, visit.position), self.address)


class Streamed(Divided):
    """`arrays` has the layout on the host of each operand and output."""

    manner = "streamed in"
    takes_host_arrays = True

    def __init__(
        self, slicing: Slicing, backend: Backend, preferences: Preferences, arrays: Mapping[str, Array]
    ) -> None:
        super().__init__(slicing, backend, preferences)
        self._arrays, self._remote = arrays, cast(Remote, backend)

    def temporary_memory(self) -> int:
        inputs = (layouts.stored_size(window.array) * (1 + window.moves) for window in self.full.inputs)
        outputs = size_of(window.array for window in self.full.outputs)
        return sum(inputs) + outputs + super().temporary_memory()

    def __call__(self, frame: Frame) -> None:
        host, slicing = HostArrays(self._arrays, frame.addresses), self.slicing
        problem, checked = (
            slicing.problem,
            slicing.settings.check and bool(slicing.problem.checks or slicing.problem.inner),
        )
        given = [array.name for array in problem.outputs if problem.assignment != ":="]
        compared = HostArrays(self._arrays, mappings.comparable(frame.addresses, frame.owners, given))
        at_risk = checked or slicing.may_overflow_late or compared.overlap(given, self.full.inputs)
        inboxes = [_Inbox(window, frame) for window in self.full.inputs]
        allocate((*self.full.totals.arrays, *(window.array for window in self.full.outputs)), frame)
        self._remote.wait(frame.stream)  # only now may other streams use that memory
        with host.working_copies(given if at_risk else []) as outputs, Transfers(self._remote) as transfers:
            self._stream(frame, inboxes, host, outputs, transfers)

    def _stream(
        self, frame: Frame, inboxes: list[_Inbox], host: HostArrays, outputs: HostArrays, transfers: Transfers
    ) -> None:
        def fetch(number: int) -> Pending:
            visit = self.visit(number)
            pairs = zip(inboxes, visit.slice.inputs, strict=True)
            return [copy for inbox, window in pairs for copy in inbox.fetch(window, visit, host, transfers)]

        arriving, leaving = fetch(0), Pending()
        with self.counting() as numbers:
            for number in numbers:
                position, slice, opens, closes = self.visit(number)

                # 1. Take this slice's operands. The last slice is done, so its buffers can take the next's.
                finish(arriving)
                frame.scalars.update(scalars_at(position))
                for inbox, window in zip(inboxes, slice.inputs, strict=True):
                    frame.addresses[window.array.name] = inbox.address
                arriving = fetch(number + 1) if number + 1 < self.slicing.count else []

                # 2. Add the slice to the tile's totals.
                for name in self.phases[not opens : 2]:
                    self.phase(slice, name)(frame)
                if not closes:
                    self._remote.wait(frame.stream)
                    continue

                # 3. Finish the tile in the buffers that the last one has left, and send it home.
                tile = [(outputs.view(w, position), frame.addresses[w.array.name]) for w in slice.outputs]
                finish(leaving)
                for part in tile[: len(self.slicing.problem.outputs) * slice.keeps_old]:
                    finish(transfers.upload(*part))
                self._remote.wait(frame.stream)
                self.phase(slice, "end")(frame)
                self._remote.wait(frame.stream)
                leaving = [copy for part in tile for copy in transfers.download(*part)]
        finish(leaving)

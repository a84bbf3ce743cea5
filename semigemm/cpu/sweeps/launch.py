"""Runs a sweep with a generated kernel, on as many threads as pay."""

import struct
from collections import deque
from collections.abc import Callable, Hashable
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any

from semigemm.codegen.sweep_names import SweepNames
from semigemm.cpu import kernels, threads
from semigemm.cpu.launch import NEVER_SET, THREAD_CYCLES, parameter_codes
from semigemm.cpu.processor import Processor
from semigemm.cpu.sweeps import choice, emit
from semigemm.cpu.sweeps.schedule import SweepSchedule
from semigemm.cpu.sweeps.variant import Call, Variant
from semigemm.planning.sweeps.sweep import Sweep
from semigemm.runtime.backend import Frame
from semigemm.scalar.affine import ceil_div

_LINE = 64  # bytes, on a multiple of which each local starts
_COUNTERS = 2 * _LINE  # bytes, of `primitives.tickets`
_MOST_COPIES = 1 << 28  # bytes of locals, beyond which no further thread gets a set of its own


@lru_cache(maxsize=512)
def _source(variant: Variant) -> str:
    return emit.module(variant, SweepNames.anonymous(variant.spec))


class SweepLaunch:
    """Each thread has a set of locals, in its own workspace if they are small. Shared steps have one set."""

    def __init__(self, sweep: Sweep, schedule: SweepSchedule | None, processor: Processor) -> None:
        kernel = self._kernel = choice.choose(sweep, schedule, processor, threads.count())
        self._processor, self.schedule, self._tasks = processor, kernel.schedule, kernel.tasks
        self._is_long = kernel.is_long
        sizes = (
            ceil_div(array.nbytes * kernel.variant.lanes, _LINE) * _LINE for array in kernel.sweep.locals
        )
        *self._places, self._size = accumulate(sizes, initial=0)
        if kernel.variant.is_shared:
            self._crew, self.scratch = kernel.schedule.parts, self._size + _LINE
            return
        paying = min(int(kernel.cycles / THREAD_CYCLES), _MOST_COPIES // max(self._size, 1))
        self._crew = max(1, min(paying, self._tasks, threads.count()))
        self.scratch = 0 if self._size <= threads.SMALL_WORKSPACE else self._crew * self._size + _LINE

    def identity(self) -> Hashable:
        return _source(self._kernel.variant)

    def sources(self) -> list[str]:
        sweep = self._kernel.sweep
        heading = f"{sweep.statements or sweep.title}\n{self.schedule}".strip()
        return [emit.module(self._kernel.variant, SweepNames.shown(sweep), heading)]

    @cached_property
    def _compiled(self) -> tuple[Any, Callable[..., bytes]]:
        """The kernel, and what packs the words of a call."""
        sweep = self._kernel.sweep
        addresses = Call.OPERANDS + len(sweep.buffers) + len(sweep.locals)
        pack = struct.Struct(f"={addresses}Q{parameter_codes(sweep.spec.parameters)}").pack
        return kernels.load(_source(self._kernel.variant), self._processor).function("compute"), pack

    def __call__(self, frame: Frame) -> None:
        kernel, tasks, (compute, pack) = self._kernel, self._tasks, self._compiled
        buffers = [frame.addresses[name] for name in kernel.sweep.buffers]
        numbers = [frame.scalars[n] if isinstance(n, str) else n for n in kernel.sweep.parameters]
        _owner, scratch = frame.allocate(self.scratch) if self.scratch else (None, 0)
        scratch = ceil_div(scratch, _LINE) * _LINE

        def run(first: int, last: int, stop: int, start: int, counters: int = 0) -> None:
            held = [start + place for place in self._places]
            compute(pack(first, last, stop, counters, kernel.schedule.parts, *buffers, *held, *numbers), b"")

        crew = min(self._crew, threads.count()) if self._crew > 1 else 1
        if kernel.variant.is_shared:
            counters, address = threads.aligned(_COUNTERS)
            counters.fill(0)

            def join(_first: int, _last: int, stop: int) -> None:
                run(0, tasks, stop, scratch, address)

            threads.share(join, crew, crew, crew, self._is_long)
        elif crew > 1 or self._is_long:
            free = deque(scratch + number * self._size for number in range(crew))

            def work(first: int, last: int, stop: int) -> None:
                start = free.pop()
                run(first, last, stop, start if self.scratch else threads.workspaces.small)
                free.append(start)

            threads.share(work, tasks, min(tasks, 8 * crew) if crew > 1 else 1, crew, self._is_long)
        else:
            run(0, tasks, NEVER_SET.address, scratch or threads.workspaces.small)

"""Runs a step with a generated kernel."""

import struct
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import ceil
from operator import itemgetter
from typing import Any

import numpy as np

from semigemm.codegen.names import Names
from semigemm.cpu import emit, kernels, threads
from semigemm.cpu.blocking import Blocking
from semigemm.cpu.copies import copies_for
from semigemm.cpu.emit.fused.panels import fused_panel_bytes
from semigemm.cpu.emit.packed import panel_bytes
from semigemm.cpu.emit.variant import Call, FusedVariant, Variant
from semigemm.cpu.processor import Processor
from semigemm.cpu.runs import Runs
from semigemm.cpu.threads import SMALL_WORKSPACE, workspaces
from semigemm.planning.step import Step
from semigemm.runtime.backend import Frame
from semigemm.scalar.dtypes import is_float, is_signed, itemsize

THREAD_CYCLES = 300_000  # the least work that pays for waking a thread
CHUNK_CYCLES = 30_000_000  # the most work that the calling thread does between two looks for Ctrl-C
NEVER_SET = threads.Stop()


@dataclass(frozen=True)
class Kernel:
    """A variant and the blocking that it walks: all of a launch but where its arrays start."""

    variant: Variant
    blocking: Blocking
    cycles: float  # an estimate
    processor: Processor
    products: tuple[Runs, ...] = ()  # the depth of each, in a fused step

    @cached_property
    def state_bytes(self) -> int:
        return self.blocking.capacity * sum(map(itemsize, self.variant.spec.accumulator.dtypes))

    @cached_property
    def panel_bytes(self) -> int:
        if isinstance(self.variant, FusedVariant):
            depths = [product.length for product in self.products]
            return fused_panel_bytes(self.variant, self.blocking.pitch, self.blocking.held, depths)
        return panel_bytes(self.variant, self.blocking.pitch) if self.variant.family == "packed" else 0

    @cached_property
    def setup(self) -> tuple[bytes, tuple[np.ndarray, ...]]:
        """The words of `Setup` up to the origins, and the arrays that they point to."""
        blocking, variant = self.blocking, self.variant
        apart = None in variant.pattern
        across = variant.family in ("outputs", "packed", "fused") and (apart or variant.spec.scatter)
        groups = (
            blocking.lines.words(True),
            blocking.across.words(across),
            blocking.depth.words(variant.family != "depth" or apart),
        )
        sizes = blocking.pieces, blocking.pitch, blocking.held, blocking.capacity, self.panel_bytes
        return struct.pack("8q", *(words.ctypes.data for words in groups), *sizes), groups


@lru_cache(maxsize=512)
def _entries(variant: Variant, processor: Processor) -> tuple[Any, Any]:
    module = kernels.load(emit.module(variant, Names.anonymous(variant.spec)), processor)
    return module.function("compute"), module.function("finish") if variant.split else None


class KernelLaunch:
    def __init__(self, step: Step, kernel: Kernel) -> None:
        self._step, self._kernel, self.schedule = step, kernel, kernel.blocking.schedule
        self._tasks = kernel.blocking.blocks * kernel.blocking.pieces
        self.scratch = self._tasks * kernel.state_bytes if kernel.variant.split else 0
        shares = min(self._tasks, int(kernel.cycles / THREAD_CYCLES))
        self._copies = None if self.scratch else copies_for(step, shares, kernel.processor)
        if self._copies:
            self.scratch = self._copies.nbytes
        self._groups: list[object] = []  # threads that race to start may each make their own
        self._run: Callable[[Frame], None] = self._start

    def __call__(self, frame: Frame) -> None:
        self._run(frame)

    def identity(self) -> Hashable:
        return emit.module(self._kernel.variant, Names.anonymous(self._step.spec))

    def sources(self) -> list[str]:
        heading = f"{self._step.title}\n{self.schedule}".strip()
        return [emit.module(self._kernel.variant, Names.shown(self._step), heading)]

    def _start(self, frame: Frame) -> None:
        self._run = self._bound()
        self._run(frame)

    def _bound(self) -> Callable[[Frame], None]:
        """Compiles, and works out all that does not depend on the call."""
        step, kernel, tasks, scratch = self._step, self._kernel, self._tasks, self.scratch
        (compute, finish), operands = _entries(kernel.variant, kernel.processor), _operands(step)
        codes = parameter_codes(step.spec.parameters)
        pack = struct.Struct(f"={Call.OPERANDS + len(step.buffers)}Q{codes}").pack
        fixed, groups = kernel.setup
        products = [product.words(True) for product in kernel.products]
        self._groups.append((groups, products))
        rest = (*step.layout.origins, *(words.ctypes.data for words in products))
        setup = fixed + struct.pack(f"{len(rest)}q", *rest)
        size = kernel.panel_bytes + (0 if finish or kernel.variant.whole else kernel.state_bytes)

        never = NEVER_SET.address
        long_tasks = kernel.cycles > tasks * CHUNK_CYCLES

        def briefly(frame: Frame) -> None:
            compute(pack(0, tasks, workspaces.small, 0, never, *operands(frame)), setup)

        def in_chunks(frame: Frame) -> None:
            words, (_owner, partials) = operands(frame), frame.allocate(scratch) if scratch else (None, 0)

            def work(first: int, last: int, stop: int) -> None:
                _workspace, address = workspaces.reserve(size)
                compute(pack(first, last, address, partials, stop, *words), setup)

            crew = 1 if step.spec.scatter else min(int(kernel.cycles / THREAD_CYCLES), threads.count())
            if crew <= 1 and kernel.cycles < CHUNK_CYCLES:
                work(0, tasks, never)
            else:
                shares = min(8 * crew, int(kernel.cycles / THREAD_CYCLES))
                chunks = min(tasks, max(shares, ceil(kernel.cycles / CHUNK_CYCLES)))
                threads.share(work, tasks, chunks, crew, long_tasks)
            if finish:
                finish(pack(0, kernel.blocking.blocks, 0, partials, never, *words), setup)

        def through_copies(frame: Frame) -> None:
            copies, words, (_owner, memory) = self._copies, operands(frame), frame.allocate(scratch)
            assert copies

            def work(copy: int, _: int, stop: int) -> None:
                _workspace, address = workspaces.reserve(size)
                first, last = copy * tasks // copies.count, (copy + 1) * tasks // copies.count
                compute(pack(first, last, address, 0, stop, *copies.redirected(words, memory, copy)), setup)

            threads.share(
                work, copies.count, copies.count, threads.count(), kernel.cycles > copies.count * CHUNK_CYCLES
            )
            copies.merge(words, memory)

        if self._copies:
            return through_copies
        brief = not finish and size <= SMALL_WORKSPACE and kernel.cycles < 2 * THREAD_CYCLES
        return briefly if brief else in_chunks


def parameter_codes(dtypes: Iterable[str]) -> str:
    """How `struct` packs parameters of these dtypes, a word each."""
    return "".join(
        "d" if is_float(dtype) else "q" if is_signed(dtype) else "?7x" if dtype == "bool" else "Q"
        for dtype in dtypes
    )


def _operands(step: Step) -> Callable[[Frame], tuple[Any, ...]]:
    """What reads a call's addresses and parameters from its frame."""
    names, parameters = step.buffers, step.parameters
    addresses = itemgetter(*names) if len(names) > 1 else lambda found: (found[names[0]],)
    if not any(isinstance(parameter, str) for parameter in parameters):
        return lambda frame: addresses(frame.addresses) + parameters
    return lambda frame: (
        *addresses(frame.addresses),
        *[frame.scalars[parameter] if isinstance(parameter, str) else parameter for parameter in parameters],
    )

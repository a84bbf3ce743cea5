"""The CPU as a back end."""

import ctypes
import os
import sys
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from importlib.metadata import version
from typing import Any, TypeVar

import numpy as np

from semigemm.cpu import blas, choice, fusion, threads
from semigemm.cpu.launch import KernelLaunch
from semigemm.cpu.processor import Processor, host
from semigemm.cpu.rows.frontier import FrontierLaunch
from semigemm.cpu.rows.launch import RowsLaunch
from semigemm.cpu.schedule import Schedule
from semigemm.cpu.sweeps.launch import SweepLaunch
from semigemm.cpu.sweeps.schedule import SweepSchedule
from semigemm.cpu.top.launch import SelectionLaunch
from semigemm.errors import DeviceError
from semigemm.planning.fusion.fused import Fused
from semigemm.planning.paths.frontier import Frontier
from semigemm.planning.precision import MOST_ROUNDINGS, drifts, step_in_double
from semigemm.planning.rows.rows import Rows
from semigemm.planning.step import KernelSpec, Layout, Step
from semigemm.planning.sweeps.sweep import Sweep
from semigemm.planning.top.selection import Selection
from semigemm.runtime.backend import Backend, Launch, Preferences

S = TypeVar("S")


@dataclass(eq=False)
class CpuBackend:
    """Runs steps on this machine's cores, with code for `processor`: the host's own, or an older one."""

    processor: Processor
    name: str = "cpu"
    shares_host_memory: bool = True
    scatters_in_order: bool = True

    gated = None

    def prepare(self, step: Step, preferences: Preferences) -> Launch:
        schedule = _given(preferences, Schedule)
        if isinstance(step, Fused):
            return KernelLaunch(step, fusion.kernel_for(step, schedule, self.processor, threads.count()))
        if schedule and schedule.fuses:
            schedule = None
        if schedule and schedule.family == "blas":
            if reason := blas.obstacle(step):
                raise DeviceError(f"BLAS cannot run {step.title or 'this step'}: {reason}")
            return blas.BlasLaunch(step)
        if not schedule and blas.suits(step):
            return blas.BlasLaunch(step)
        kernel, transposed = self._choose(step, schedule)
        roundings = (
            kernel.blocking.depth.count / kernel.blocking.pieces
        )  # each run of terms is summed from zero
        if roundings > MOST_ROUNDINGS and drifts(step.spec.accumulator):
            step = step_in_double(step)
            kernel, transposed = self._choose(step, schedule)
        return KernelLaunch(step.transposed() if transposed else step, kernel)

    def prepare_sweep(self, sweep: Sweep, preferences: Preferences) -> Launch:
        schedule = _given(preferences, SweepSchedule)
        return SweepLaunch(sweep, None if sweep.auxiliary else schedule, self.processor)

    def prepare_rows(self, rows: Rows | Frontier) -> Launch:
        if isinstance(rows, Frontier):
            return FrontierLaunch(rows, self.processor)
        return RowsLaunch(rows, self.processor)

    def prepare_selection(self, selection: Selection, preferences: Preferences) -> Launch:
        return SelectionLaunch(selection, self.processor, _given(preferences, Schedule))

    def _choose(self, step: Step, schedule: Schedule | None) -> choice.Choice:
        loops = replace(step.layout, origins=())
        return _chosen(step.spec, loops, step.shared, schedule, self.processor, threads.count())

    def wants_signs(self, step: Step) -> bool:
        return False  # packing sees every value, and notes what matters

    def wants_window_parts(self, step: Step) -> bool:
        return True

    def wants_fused(self, step: Fused, preferences: Preferences) -> bool:
        schedule = _given(preferences, Schedule)
        return schedule.fuses if schedule else fusion.pays(step)

    def runs_in_place(self, step: Step, preferences: Preferences) -> bool:
        return False

    def allocate(self, size: int, stream: int) -> tuple[Any, int]:
        return threads.aligned(size)

    def read(self, address: int, into: np.ndarray, stream: int) -> None:
        ctypes.memmove(into.ctypes.data, address, into.nbytes)

    def write(self, address: int, source: np.ndarray, stream: int) -> None:
        ctypes.memmove(address, source.ctypes.data, source.nbytes)

    def order(self, first: int, then: int) -> None:
        """A launch returns when it is done, so there is nothing to wait for."""

    def free_memory(self) -> int:
        """All of the machine's memory: what the file cache holds is given up on demand."""
        return sys.maxsize if os.name == "nt" else os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def _given(preferences: Preferences, kind: type[S]) -> S | None:
    """The user's schedule, if it is for this kind of step."""
    schedule = preferences.schedule
    if not isinstance(schedule, Schedule | SweepSchedule | None):
        raise DeviceError(f"the CPU takes a semigemm.cpu.Schedule or SweepSchedule, not {schedule!r}")
    return schedule if isinstance(schedule, kind) else None


@lru_cache(maxsize=1024)
def _chosen(
    spec: KernelSpec, loops: Layout, shared: bool, schedule: Schedule | None, processor: Processor, cores: int
) -> choice.Choice:
    step = Step(spec, loops, (), (), shared=shared)
    return choice.forced(step, schedule, processor) if schedule else choice.choose(step, processor, cores)


@cache
def get() -> Backend:
    return CpuBackend(host())


def describe() -> str:
    processor = host()
    return (
        f"works: {processor.cpu}, {8 * processor.vector_bytes}-bit vectors, {threads.count()} threads; "
        f"Numba {version('numba')}, llvmlite {version('llvmlite')}, NumPy {np.__version__}"
    )

"""The CUDA back end, as the runtime sees it."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from itertools import islice
from math import prod
from typing import Any

import numpy as np

from semigemm.cuda import binaries, choice, driver
from semigemm.cuda.device import Device
from semigemm.cuda.fusion import choice as fusion
from semigemm.cuda.gates import Gate, GatedRunner
from semigemm.cuda.hopper.launch import PackedLaunch
from semigemm.cuda.kernels import folds
from semigemm.cuda.kernels.limits import Unfit
from semigemm.cuda.launch import FAMILIES, Launch, Runner
from semigemm.cuda.rows.launch import RowsLaunch
from semigemm.cuda.rows.search import FrontierLaunch
from semigemm.cuda.schedules import Batched, Nested, Schedule, SweepSchedule, Wgmma
from semigemm.cuda.sweeps.choice import SWEEP_FAMILIES, best_schedule
from semigemm.cuda.sweeps.launch import SweepLaunch
from semigemm.cuda.top.fused import SplitTopLaunch
from semigemm.cuda.top.launch import SelectionLaunch
from semigemm.errors import DeviceError
from semigemm.planning.fusion.fused import Fused
from semigemm.planning.paths.frontier import Frontier
from semigemm.planning.precision import MOST_ROUNDINGS, drifts, step_in_double
from semigemm.planning.rows.rows import Rows
from semigemm.planning.step import Signs, Step
from semigemm.planning.sweeps.sweep import Sweep
from semigemm.planning.top.selection import Selection
from semigemm.runtime import backend, forks
from semigemm.runtime.backend import Preferences

_OWN_KERNEL = 2**33  # terms from which even a shared step is worth a kernel of its own
_WORTH_A_SURVEY = 2**34  # terms in float32, provided that M and N are each at least `_WIDE`
_WIDE = 512
_WORTH_PARTS = 2**27  # terms of a window, which then take longer than several launches do
_CANDIDATES = 8


class CudaBackend:
    """One device, which is opened when it is first needed."""

    scatters_in_order = False

    def __init__(self, name: str, connect: Callable[[], Runner], shares_host_memory: bool = False) -> None:
        self.name, self.shares_host_memory, self.runner = name, shares_host_memory, cache(connect)

    @property
    def device(self) -> Device:
        try:
            return self.runner().device
        except DeviceError:
            return Device()

    @cached_property
    def gated(self) -> "GatedBackend":
        return GatedBackend(self)

    def prepare(self, step: Step, preferences: Preferences) -> backend.Launch:
        _require_known(preferences.schedule)
        schedule = preferences.schedule
        if isinstance(schedule, Schedule) and isinstance(schedule, Nested) == isinstance(step, Fused):
            return self._forced(step, schedule)
        if isinstance(step, Fused):
            return self._forced(step, fusion.ranked(step, self.device)[0][1])
        step = _sized(step)
        launches = (each for each in self._fitting(step) if preferences.may_copy or not each.copies_operands)
        first = next(launches, None)
        if first is None:
            outputs = prod(step.layout.sizes[:3])
            raise DeviceError(f"a step with {outputs:,} outputs is beyond any GPU's memory and grid")
        sharers = getattr(first.schedule, "splits", 1) * getattr(first.schedule, "lanes", 1)
        if step.layout.sizes[3] > sharers * MOST_ROUNDINGS and drifts(step.spec.accumulator):
            return self.prepare(step_in_double(step), preferences)  # no grid can split K that finely
        if not preferences.tune or self.device == Device():
            return first
        tuning = forks.imported("semigemm.cuda.tuning")
        if not tuning.can_tune(step):
            return first
        in_place = isinstance(first.schedule, Batched)
        rivals = (launch for launch in launches if isinstance(launch.schedule, Batched) == in_place)
        return tuning.Tuned(
            step, [first, *islice(rivals, _CANDIDATES - 1)], self.runner(), preferences.progress
        )

    def prepare_sweep(self, sweep: Sweep, preferences: Preferences) -> backend.Launch:
        schedule = preferences.schedule
        _require_known(schedule)
        if not isinstance(schedule, SweepSchedule):
            return SweepLaunch(sweep, best_schedule(sweep, self.device), self.device, self.runner)
        try:
            return SweepLaunch(sweep, schedule, self.device, self.runner)
        except Unfit as limit:
            raise DeviceError(f"the schedule ({schedule}) cannot run this recurrence: {limit}") from None

    def prepare_rows(self, rows: Rows | Frontier) -> backend.Launch:
        if isinstance(rows, Frontier):
            return FrontierLaunch(rows, self.device, self.runner)
        return RowsLaunch(rows, self.device, self.runner)

    def prepare_selection(self, selection: Selection, preferences: Preferences) -> backend.Launch:
        _require_known(preferences.schedule)
        return SelectionLaunch(
            selection, getattr(preferences.schedule, "splits", None), self.device, self.runner
        )

    def _fitting(self, step: Step) -> Iterator[Launch]:
        device = self.device
        for schedule in dict.fromkeys(choice.ranked(step, device)):
            with suppress(Unfit):
                yield _launch_for(schedule)(step, schedule, device, self.runner)

    def _forced(self, step: Step, schedule: Schedule) -> Launch:
        try:
            if (
                isinstance(step, Fused)
                and isinstance(schedule, Nested)
                and step.spec.ranking
                and schedule.splits > 1
            ):
                return SplitTopLaunch(step, schedule, self.device, self.runner)
            return _launch_for(schedule)(step, schedule, self.device, self.runner)
        except Unfit as limit:
            raise DeviceError(f"the schedule ({schedule}) cannot run this step: {limit}") from None

    def wants_signs(self, step: Step) -> bool:
        sizes, device = step.layout.sizes, self.device
        work = prod(sizes) * (4 if step.spec.accumulator.dtypes[0] == "float64" else 1)
        if work < _WORTH_A_SURVEY or min(sizes[1:3]) < _WIDE:
            return False
        return folds.kind_for(step, Signs.PLUS_ZERO, device) != folds.kind_for(step, Signs.ANY, device)

    def wants_window_parts(self, step: Step) -> bool:
        return prod(step.layout.sizes) >= _WORTH_PARTS

    def wants_fused(self, step: Fused, preferences: Preferences) -> bool:
        if isinstance(preferences.schedule, Schedule):
            return isinstance(preferences.schedule, Nested)
        return fusion.pays(step, self.device)

    def runs_in_place(self, step: Step, preferences: Preferences) -> bool:
        return isinstance(self.prepare(step, replace(preferences, tune=False)).schedule, Batched)

    def allocate(self, size: int, stream: int) -> tuple[Any, int]:
        return self.runner().allocate(size, stream)

    def read(self, address: int, into: np.ndarray, stream: int) -> None:
        if into.size:
            self.runner().read(address, into, stream)

    def write(self, address: int, source: np.ndarray, stream: int) -> None:
        if source.size:
            self.runner().write(address, source, stream)

    def order(self, first: int, then: int) -> None:
        self.runner().order(first, then)

    def free_memory(self) -> int:
        return self.runner().free_memory()

    def lane(self, size: int) -> tuple[np.ndarray, int]:
        return self.runner().lane(size)

    def wait(self, stream: int) -> None:
        self.runner().wait(stream)


class GatedBackend(CudaBackend):
    """The device of another back end, with one more gate before each kernel."""

    def __init__(self, outer: CudaBackend) -> None:
        gate = Gate()
        super().__init__(
            outer.name, lambda: GatedRunner.around(outer.runner(), gate), outer.shares_host_memory
        )
        self.branch = gate.branch

    def prepare(self, step: Step, preferences: Preferences) -> backend.Launch:
        """A kernel that may not run cannot be timed."""
        return super().prepare(step, replace(preferences, tune=False))


def _require_known(schedule: Any) -> None:
    families = (*FAMILIES, *SWEEP_FAMILIES)
    if schedule is not None and type(schedule) not in families:
        names = ", ".join(family.__name__ for family in families)
        raise DeviceError(f"on a GPU, schedule must be one of semigemm.cuda's {names}, not {schedule!r}")


def _launch_for(schedule: Schedule) -> type[Launch]:
    return PackedLaunch if isinstance(schedule, Wgmma) else Launch


def _sized(step: Step) -> Step:
    return replace(step, shared=False) if step.shared and prod(step.layout.sizes) >= _OWN_KERNEL else step


def get(ordinal: int | None = None) -> CudaBackend:
    """The back end of a device; by default, of the thread's current one."""
    if ordinal is None:
        ordinal = 0
        with suppress(DeviceError):  # said again if anything has to run
            ordinal = driver.current_ordinal()
    return _on_device(ordinal)


@cache
def _on_device(ordinal: int) -> CudaBackend:
    return CudaBackend(f"cuda:{ordinal}", lambda: driver.Driver(ordinal))


@cache
def simulated() -> CudaBackend:
    """The same kernels, run as Python on host memory."""
    from semigemm.cuda.simulator.machine import Simulator

    return CudaBackend("cuda:simulator", Simulator, shares_host_memory=True)


def describe() -> str:
    """Whether the back end works, and with what."""
    try:
        packages = ", ".join(f"{name} {version}" for name, version in binaries.versions().items())
        device = get().runner().device
    except DeviceError as error:
        return f"does not work: {error}"
    capability = "{}.{}".format(*device.capability)
    return (
        f"works: {device.name}, compute capability {capability}, {device.multiprocessors} multiprocessors; "
        f"driver for CUDA {driver.version()}, {packages}"
    )

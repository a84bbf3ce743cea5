"""A sweep with its schedule: one kernel."""

from collections.abc import Callable, Hashable
from functools import cached_property

from semigemm.codegen.sweep_names import SweepNames
from semigemm.cuda.device import Device
from semigemm.cuda.kernels.limits import require_launchable
from semigemm.cuda.launch import Runner, head_packer, packed_words
from semigemm.cuda.schedules import SweepSchedule
from semigemm.cuda.sweeps.choice import SWEEP_FAMILIES
from semigemm.cuda.sweeps.module import clamp_words, compiled_source, written
from semigemm.planning.sweeps.sweep import Sweep
from semigemm.runtime.backend import Frame


class SweepLaunch:
    """Raises `Unfit` if the schedule cannot run the sweep on the device."""

    def __init__(
        self, sweep: Sweep, schedule: SweepSchedule, device: Device, runner: Callable[[], Runner]
    ) -> None:
        self._sweep, self.schedule, self._runner = sweep, schedule, runner
        self.grid = SWEEP_FAMILIES[type(schedule)](sweep, schedule, device)
        require_launchable(self.grid.geometry, device)
        self._is_empty = 0 in sweep.sizes[:2]
        self.scratch = 0 if self._is_empty else self.grid.scratch
        self._head = head_packer(sweep.buffers, sweep.parameters, sweep.spec.parameters)

    @cached_property
    def _ready(self) -> tuple[Callable[[bytes, int], None], bytes]:
        """The function that launches the kernel, and the words that follow the address of its scratch."""
        source, words = compiled_source(self.grid.kernel), {**self.grid.words, **clamp_words(self._sweep)}
        tail = packed_words([words[key] for key, _ in source.words])
        return self._runner().launcher(source, self.grid.geometry), tail

    def __call__(self, frame: Frame) -> None:
        if self._is_empty:
            return
        launch, tail = self._ready
        _owner, scratch = frame.allocate(self.scratch) if self.scratch else (None, 0)
        if self.grid.cleared:
            self._runner().clear(scratch, self.grid.cleared, frame.stream)
        launch(self._head(frame) + packed_words([scratch]) + tail, frame.stream)

    def identity(self) -> Hashable:
        return compiled_source(self.grid.kernel).text

    def sources(self) -> list[str]:
        heading = f"{self._sweep.title}\n{self.schedule}".strip()
        return [written(self.grid.kernel, SweepNames.shown(self._sweep), heading).text]

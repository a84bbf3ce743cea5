"""A product by `wgmma`, after the kernels that pack those of its sides which need it."""

from collections.abc import Callable, Hashable

from semigemm.cuda import choice
from semigemm.cuda.device import Device
from semigemm.cuda.hopper.packing import packed
from semigemm.cuda.launch import Launch, Runner
from semigemm.cuda.schedules import Schedule
from semigemm.planning.step import Step
from semigemm.runtime.backend import Frame


class PackedLaunch(Launch):
    """The packed arrays are scratch, so they count towards `memory_limit`."""

    def __init__(self, step: Step, schedule: Schedule, device: Device, runner: Callable[[], Runner]) -> None:
        product, packings = packed(step)
        super().__init__(product, schedule, device, runner)
        self._packings = [
            (name, size, Launch(filling, choice.ranked(filling, device)[0], device, runner))
            for filling, name, size in packings
        ]
        self.copies_operands = bool(packings)
        self.scratch += sum(packing.size for packing in packings)

    def __call__(self, frame: Frame) -> None:
        if self._packings:
            frame = frame.copy()
            for name, size, fill in self._packings:
                frame.owners[name], frame.addresses[name] = frame.allocate(size)
                fill(frame)
        super().__call__(frame)

    def identity(self) -> Hashable:
        return super().identity(), *(fill.identity() for *_, fill in self._packings)

    def sources(self) -> list[str]:
        return [*(source for *_, fill in self._packings for source in fill.sources()), *super().sources()]

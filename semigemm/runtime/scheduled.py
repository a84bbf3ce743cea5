"""One row of an explanation."""

from math import prod
from typing import NamedTuple

from semigemm.planning.step import Step
from semigemm.planning.sweeps.sweep import Sweep
from semigemm.runtime.backend import Launch


class Scheduled(NamedTuple):
    """A step, with its name in an explanation and the launch that would run it."""

    name: str
    step: Step | Sweep
    launch: Launch
    held: int  # bytes of temporaries while it runs

    @property
    def sizes(self) -> tuple[int, ...]:
        """The batch, M, N and K. Of a recurrence, M counts the steps and N the cells of each."""
        return self.step.sizes if isinstance(self.step, Sweep) else self.step.layout.sizes

    @property
    def terms(self) -> int:
        return self.step.terms if isinstance(self.step, Sweep) else prod(self.sizes)

"""One row of an explanation."""

from math import prod
from typing import NamedTuple

from semigemm.planning.fusion.fused import Fused
from semigemm.planning.plan import Work
from semigemm.planning.step import Step
from semigemm.runtime.backend import Launch


class Scheduled(NamedTuple):
    """A step, with its name in an explanation and the launch that would run it."""

    name: str
    step: Work
    launch: Launch
    held: int  # bytes of temporaries while it runs

    @property
    def sizes(self) -> tuple[int, ...]:
        """The batch, M, N and K. Of a recurrence, M counts the steps and N the cells of each."""
        return self.step.layout.sizes if isinstance(self.step, Step) else self.step.sizes

    @property
    def terms(self) -> int:
        if isinstance(self.step, Fused) or not isinstance(self.step, Step):
            return self.step.terms
        return prod(self.sizes)

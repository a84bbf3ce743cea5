"""One row of an explanation."""

from typing import NamedTuple

from semigemm.planning.step import Step
from semigemm.runtime.backend import Launch


class Scheduled(NamedTuple):
    """A step, with its name in an explanation and the launch that would run it."""

    name: str
    step: Step
    launch: Launch
    held: int  # bytes of temporaries while it runs

    @property
    def terms(self) -> int:
        batch, rows, columns, depth = self.step.layout.sizes
        return batch * rows * columns * depth

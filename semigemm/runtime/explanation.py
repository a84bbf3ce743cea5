"""What a call would run."""

from dataclasses import dataclass
from typing import NamedTuple

from semigemm.planning.plan import usual_actions
from semigemm.planning.step import Step
from semigemm.problem.problem import Problem
from semigemm.runtime.backend import Launch
from semigemm.runtime.executable import Executable


class Scheduled(NamedTuple):
    step: Step
    launch: Launch

    @property
    def terms(self) -> int:
        batch, rows, columns, depth = self.step.layout.sizes
        return batch * rows * columns * depth


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """The steps of a call, their sizes and schedules. Where the data decides, the usual case is shown."""

    problem: Problem
    executable: Executable
    steps: tuple[Scheduled, ...]
    memory: int  # the most bytes that the call adds to the device's use

    @classmethod
    def of(cls, problem: Problem, executable: Executable, memory: int) -> "Explanation":
        steps = (action for action in usual_actions(executable.plan) if isinstance(action, Step))
        return cls(
            problem, executable, tuple(Scheduled(step, executable.launch(step)) for step in steps), memory
        )

    @property
    def terms(self) -> int:
        return sum(scheduled.terms for scheduled in self.steps)

    @property
    def source(self) -> str:
        """One module for each distinct kernel."""
        distinct: dict[object, Launch] = {}
        for step, launch in self.steps:
            distinct.setdefault((step.spec, launch.schedule), launch)
        return "\n\n".join(module for launch in distinct.values() for module in launch.sources())

    def __repr__(self) -> str:
        rows: list[tuple[str, ...]] = [("step", "batch", "M", "N", "K", "terms", "schedule")]
        for scheduled in self.steps:
            step, launch = scheduled
            what = step.title.replace(self.problem.title, "").removesuffix(" of ") or "the output"
            rows.append(
                (what, *(f"{n:,}" for n in (*step.layout.sizes, scheduled.terms)), str(launch.schedule))
            )
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join([first.ljust(widths[0]), *map(str.rjust, numbers, widths[1:]), last])
            for first, *numbers, last in rows
        ]
        dtypes = ", ".join(array.dtype for array in self.problem.outputs)
        cost = f"{self.terms:,} terms, {self.memory:,} bytes at the peak"
        return "\n".join([self.problem.title, f"{dtypes} on {self.executable.backend.name}: {cost}", *lines])

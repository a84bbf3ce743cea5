"""What a call would run."""

import re
from dataclasses import dataclass
from importlib import import_module
from typing import NamedTuple

from semigemm.planning.plan import memory_profile
from semigemm.planning.step import Step
from semigemm.problem.problem import Problem
from semigemm.runtime.backend import Launch
from semigemm.runtime.executable import Executable


class Scheduled(NamedTuple):
    name: str
    step: Step
    launch: Launch
    held: int  # bytes of temporaries while it runs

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
        steps = []
        for step, held in memory_profile(executable.plan):
            if isinstance(step, Step):
                name = step.title.replace(problem.title, "").removesuffix(" of ") or "the output"
                launch = executable.launch(step)
                steps.append(Scheduled(name, step, launch, held + launch.scratch))
        return cls(problem, executable, tuple(steps), memory)

    @property
    def terms(self) -> int:
        return sum(scheduled.terms for scheduled in self.steps)

    @property
    def kernels(self) -> list[tuple[Scheduled, int]]:
        """The first step of each distinct generated kernel, and the number of steps that run it."""
        by_schedule: dict[object, list[Scheduled]] = {}
        for scheduled in self.steps:
            by_schedule.setdefault((scheduled.step.spec, scheduled.launch.schedule), []).append(scheduled)
        by_code: dict[str, list[Scheduled]] = {}
        for group in by_schedule.values():
            by_code.setdefault(_code(group[0].launch), []).extend(group)
        return [(group[0], len(group)) for group in by_code.values()]

    @property
    def source(self) -> str:
        return "\n\n".join(module for scheduled, _ in self.kernels for module in scheduled.launch.sources())

    @property
    def summary(self) -> str:
        dtypes = ", ".join(array.dtype for array in self.problem.outputs)
        cost = f"{self.terms:,} terms, {self.memory:,} bytes at the peak"
        if division := self.executable.division:
            cost = f"{division}, the first with these steps and {cost}"
        return f"{dtypes} on {self.executable.backend.name}: {cost}"

    @property
    def rows(self) -> list[tuple[str, ...]]:
        """The table of steps, its heading first."""
        rows: list[tuple[str, ...]] = [("step", "batch", "M", "N", "K", "terms", "bytes held", "schedule")]
        for scheduled in self.steps:
            numbers = (*scheduled.step.layout.sizes, scheduled.terms, scheduled.held)
            rows.append((scheduled.name, *(f"{n:,}" for n in numbers), str(scheduled.launch.schedule)))
        return rows

    def __repr__(self) -> str:
        rows = self.rows
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join([first.ljust(widths[0]), *map(str.rjust, numbers, widths[1:]), last])
            for first, *numbers, last in rows
        ]
        return "\n".join([self.problem.title, self.summary, *lines])

    def _repr_html_(self) -> str:
        return import_module("semigemm.frameworks.display.explanation").page(self)


def _code(launch: Launch) -> str:
    """The launch's source, less the comments and the buffers' names, in which steps that share it differ."""
    return re.sub(r"#.*\n|\w+_ptr", "", "".join(launch.sources()))

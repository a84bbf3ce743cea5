"""What a call would run."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module

from semigemm.problem.graph import Graph
from semigemm.problem.operands import Array
from semigemm.problem.printing import printed
from semigemm.runtime.direct import Direct
from semigemm.runtime.overlap import Overlaps
from semigemm.runtime.scheduled import Scheduled
from semigemm.runtime.sliced import Divided


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """The steps of a call, their sizes and schedules. Where the data decides, the usual case is shown."""

    title: str
    device: str
    outputs: tuple[Array, ...]
    steps: tuple[Scheduled, ...]
    divisions: tuple[str, ...]  # how statements are cut into slices, where they are
    memory: int  # the most bytes that the call adds to the device's use
    graphs: Mapping[str, Graph]  # as written, and then after each pass
    slices: int = 1  # the most into which a statement is cut

    @classmethod
    def of(cls, call: Direct, overlaps: Overlaps) -> "Explanation":
        bound, steps, divisions, memory, slices = call.bound, [], [], 0, 1
        is_lone = len(bound.script.statements) == 1
        for part in call.run.usual_steps():
            problem, executable = part.stage.problem, part.executable(overlaps)
            memory = max(memory, part.stage.memory(executable))
            if isinstance(executable, Divided):
                slices = max(slices, executable.slicing.count)
                divisions.append(
                    executable.division if is_lone else f"{problem.title} is {executable.division}"
                )
            for scheduled in executable.scheduled(part.stage.held):
                step = scheduled.step
                short = "the output" if step.title == problem.title else step.label or step.title
                steps.append(scheduled._replace(name=short) if is_lone else scheduled)
        title = "\n".join(statement.title for statement in bound.statements)
        outputs = tuple(array for result in bound.results for array in result.arrays)
        graphs = {
            "as written": bound.as_written,
            "sharing": bound.graph,
            "gradient" if bound.wanted else "writes": call.graph,
            **call.run.passes,
        }
        return cls(
            title, bound.site.backend.name, outputs, tuple(steps), tuple(divisions), memory, graphs, slices
        )

    @property
    def passes(self) -> dict[str, str]:
        """The graph in notation: as written, and then after each pass that changed it."""
        texts: dict[str, str] = {}
        for name, graph in self.graphs.items():
            if (text := printed(graph)) not in texts.values():
                texts[name] = text
        return texts

    @property
    def terms(self) -> int:
        return sum(scheduled.terms for scheduled in self.steps)

    @property
    def kernels(self) -> list[tuple[Scheduled, int]]:
        """The first step of each distinct generated kernel, and the number of steps that run it."""
        by_schedule: dict[object, list[Scheduled]] = {}
        for scheduled in self.steps:
            by_schedule.setdefault((scheduled.step.spec, scheduled.launch.schedule), []).append(scheduled)
        by_code: dict[object, list[Scheduled]] = {}
        for group in by_schedule.values():
            by_code.setdefault(group[0].launch.identity(), []).extend(group)
        return [(group[0], len(group)) for group in by_code.values()]

    @property
    def source(self) -> str:
        return "\n\n".join(module for scheduled, _ in self.kernels for module in scheduled.launch.sources())

    @property
    def heading(self) -> str:
        return self.title

    @property
    def summary(self) -> str:
        dtypes = ", ".join(array.dtype for array in self.outputs)
        cost = f"{self.terms:,} terms, {self.memory:,} bytes at the peak"
        if division := "; ".join(self.divisions):
            cost = f"{division}, the first with these steps and {cost}"
        return f"{dtypes} on {self.device}: {cost}"

    @property
    def rows(self) -> list[tuple[str, ...]]:
        """The table of steps, its heading first."""
        rows: list[tuple[str, ...]] = [("step", "batch", "M", "N", "K", "terms", "bytes held", "schedule")]
        for scheduled in self.steps:
            numbers = (*scheduled.sizes, scheduled.terms, scheduled.held)
            rows.append((scheduled.name, *(f"{n:,}" for n in numbers), str(scheduled.launch.schedule)))
        return rows

    def __repr__(self) -> str:
        rows = self.rows
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join([first.ljust(widths[0]), *map(str.rjust, numbers, widths[1:]), last])
            for first, *numbers, last in rows
        ]
        return "\n".join([self.heading, self.summary, *lines])

    def _repr_html_(self) -> str:
        page = import_module("semigemm.frameworks.display.explanation").page
        return page(self.heading, self.summary, self.steps, self.rows, self.kernels, self.passes)

"""Runs a graph: one statement after another, with each temporary freed when its last reader is done."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from semigemm.errors import NotationError
from semigemm.passes.blocks import in_blocks, largest_kept
from semigemm.passes.fusion import fused
from semigemm.passes.recurrent.pipeline import recurrent_passes
from semigemm.planning.plan import Settings
from semigemm.planning.planner import offer_to_fuse
from semigemm.planning.sweeps.planner import plan_recurrence
from semigemm.planning.walks.planner import plan_walk
from semigemm.problem.bounding import bounded
from semigemm.problem.graph import Either, Graph, with_last_uses
from semigemm.problem.operands import Array, size_of
from semigemm.problem.problem import Problem
from semigemm.problem.recurrence import Recurrence
from semigemm.problem.walk import Walk
from semigemm.runtime import fitting, staging
from semigemm.runtime.backend import Frame
from semigemm.runtime.branching import Branching
from semigemm.runtime.executable import Executable, takes
from semigemm.runtime.overlap import Overlaps
from semigemm.runtime.stage import CONTRACTION, Method, Site, Stage
from semigemm.runtime.walking import Measurer

APART = Overlaps()


class Run:
    """A graph at a site. A call leaves its outputs in the frame, as arrays of the site's library."""

    def __init__(self, graph: Graph, site: Site, method: Method = CONTRACTION, held: int = 0) -> None:
        self.passes: dict[str, Graph] = {}  # the graph after each pass of `in_blocks`
        self.steps: list[Step | Branching[Run]] = []
        self._unused: list[list[str]] = []  # after each step
        live: set[Array] = set()
        for statement, finished in with_last_uses(graph.statements, graph.outputs):
            temporaries = {array.name for array in statement.makes} - {array.name for array in graph.outputs}
            if isinstance(statement, Either):
                self.steps.append(
                    Branching(statement, site, temporaries, partial(Run, held=held + size_of(live)))
                )
            elif isinstance(statement, Recurrence):
                self.steps.append(_Sweeping(Stage(statement, site, held=held + size_of(live)), temporaries))
            elif isinstance(statement, Walk):
                walking = _Measuring if statement.is_measured else _Walking
                self.steps.append(walking(Stage(statement, site, held=held + size_of(live))))
            else:
                problem = bounded(statement, site.options.check, statement.arg)
                self.steps.append(Step(Stage(problem, site, method, held + size_of(live)), temporaries))
            self._unused.append([array.name for array in finished])
            live = live.union(statement.makes).difference(finished)

    @classmethod
    def in_blocks(
        cls, graph: Graph, site: Site, method: Method = CONTRACTION, size: int | None = None
    ) -> "Run":
        """The run in which no temporary of more than `size` bytes is stored whole."""
        limit, options = site.options.memory_limit, site.options
        splits_chains = site.backend.name != "cpu"
        passes = dict(
            recurrent_passes(graph, largest_kept(graph, limit) if size is None else size, splits_chains)
        )
        graph = [graph, *passes.values()][-1]
        if len(graph.statements) > 1:
            large = largest_kept(graph, limit) if size is None else size
            is_forced = getattr(options.schedule, "fuses", False)
            graph = fused(graph, large, is_forced, partial(_fuses, site)) or in_blocks(graph, large)
            passes["blocks"] = graph
        run = cls(graph, site, method)
        run.passes = passes
        return run

    def __call__(self, frame: Frame, overlaps: Overlaps = APART) -> None:
        for step, unused in zip(self.steps, self._unused, strict=True):
            step(frame, overlaps)
            for name in unused:
                del frame.owners[name], frame.addresses[name]

    def require(self, overlaps: Overlaps = APART) -> None:
        """Plans every statement that is sure to run, and refuses the call if one cannot fit its memory."""
        for step in self.steps:
            if isinstance(step, Step):
                step.require(overlaps)

    @property
    def may_wait(self) -> bool:
        """Whether the host may wait for the device during a run."""
        return any(step.may_wait for step in self.steps)

    def usual_steps(self) -> Iterator["Step"]:
        for step in self.steps:
            yield from [step] if isinstance(step, Step) else step.then.usual_steps()


def _fuses(site: Site, problem: Problem) -> bool:
    """Whether the back end would run a statement and its inner ones as one step."""
    settings = Settings(site.options.check, problem.arg, problem.optimize, shared=problem.shared)
    offer = offer_to_fuse(problem, settings)
    return offer is not None and takes(site.backend, site.options.preferences, offer)


class Step:
    """A stage, and its plan for each way in which its output has overlapped the operands."""

    def __init__(self, stage: Stage, temporaries: set[str]) -> None:
        self.stage, self._site, self._temporaries = stage, stage.site, temporaries
        self._writes = stage.problem.assignment != ":="
        self._executables: dict[Overlaps, Executable] = {}

    def __call__(self, frame: Frame, overlaps: Overlaps) -> None:
        stage, site, executable = self.stage, self._site, self.require(overlaps)
        for array in stage.new_outputs:
            site.make(array, array.name not in self._temporaries, frame)
        if not site.staged:
            executable(frame)
            return
        apart = frame.copy()  # for the copies
        if executable.takes_host_arrays:
            executable(apart)
        else:
            staging.run(executable, apart, stage.inputs, stage.outputs)

    @property
    def may_wait(self) -> bool:
        return self.executable(APART).may_wait

    def require(self, overlaps: Overlaps) -> Executable:
        """The plan, unless it needs more memory than the call may have."""
        executable = self._executables.get(overlaps) or self.executable(overlaps)
        if not executable.fits:
            fitting.require(self.stage, executable)
            executable.fits = True
        return executable

    def executable(self, overlaps: Overlaps) -> Executable:
        if overlaps not in self._executables:
            problem, options = self.stage.problem, self._site.options
            settings = Settings(
                options.check,
                problem.arg,
                problem.optimize,
                options.memory_limit,
                *(overlaps if self._writes else APART),
                shared=problem.shared,
                on_host=self._site.backend.name == "cpu",
            )
            whole = self.stage.whole(settings)
            fitted = fitting.fitted(self.stage, whole, settings)
            if not fitted.fits:
                return fitted  # not kept, since more memory may be free next time
            self._executables[overlaps] = fitted
        return self._executables[overlaps]


class _Sweeping(Step):
    """A recurrence. It cannot be cut into slices, so it fits its memory whole or not at all."""

    def executable(self, overlaps: Overlaps) -> Executable:
        recurrence, options = self.stage.problem, self._site.options
        assert isinstance(recurrence, Recurrence)
        if options.executor is not None:
            raise NotationError("executor= runs the slices of a contraction, and a recurrence has none")
        if APART not in self._executables:
            plan = plan_recurrence(recurrence, Settings(options.check))
            given = {*recurrence.reads, *(array.name for array in recurrence.makes)}
            self._executables[APART] = Executable.of(plan, given, self._site.backend, options.preferences)
        return self._executables[APART]


class _Walking(Step):
    """A walk of the sizes that it has. It too fits its memory whole or not at all."""

    def __init__(self, stage: Stage[Walk]) -> None:
        super().__init__(stage, {stage.problem.tallies.name})

    def executable(self, overlaps: Overlaps) -> Executable:
        if APART not in self._executables:
            walk, site = self.stage.problem, self._site
            given = {*walk.reads, *(array.name for array in walk.outputs)}
            executable = Executable.of(plan_walk(walk), given, site.backend, site.options.preferences)
            self._executables[APART] = executable
        return self._executables[APART]


class _Measuring(_Walking):
    """A walk that must find its sizes as it runs."""

    may_wait = True

    def __init__(self, stage: Stage[Walk]) -> None:
        super().__init__(stage)
        self._measurer = Measurer(stage.problem, stage.site, self._resized)

    def __call__(self, frame: Frame, overlaps: Overlaps) -> None:
        self._measurer(frame)

    def _resized(self, walk: Walk) -> Callable[[Frame], None]:
        return partial(_Walking(replace(self.stage, problem=walk)), overlaps=APART)

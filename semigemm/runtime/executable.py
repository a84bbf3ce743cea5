"""Runs a plan on a back end."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Set
from functools import cache, lru_cache, partial

import numpy as np

from semigemm.planning.fusion.fused import Fused
from semigemm.planning.liveness import with_lifetimes
from semigemm.planning.nest import Nest
from semigemm.planning.ordered import is_along_pattern, plan_in_order
from semigemm.planning.paths.frontier import Frontier
from semigemm.planning.plan import (
    Action,
    Allocate,
    Choice,
    Free,
    Host,
    Offer,
    Plan,
    Rebase,
    Work,
    memory_profile,
    peak_memory,
    settled,
)
from semigemm.planning.precision import rounded_dtypes
from semigemm.planning.rows.rows import Rows
from semigemm.planning.step import Step
from semigemm.planning.sweeps.sweep import Sweep
from semigemm.planning.top.selection import Selection
from semigemm.problem.operands import Array
from semigemm.runtime.backend import Backend, Frame, Launch, Preferences
from semigemm.runtime.progress import with_progress
from semigemm.runtime.scheduled import Scheduled

Runner = Callable[[Frame], None]
_MANY_STEPS = 4
_MOST_BRANCHES = 64  # of one choice, whose plans are kept


class Executable:
    """A plan whose steps have been scheduled. Threads may run it at once, each with its own frame."""

    division = ""  # how the work is cut into slices, if it is
    takes_host_arrays = False  # whether it moves the operands and outputs to and from the device itself

    def __init__(self, plan: Plan, backend: Backend, preferences: Preferences) -> None:
        """The plan has no open offer, and holds its allocations: see `of`."""
        self.backend, self.preferences = backend, preferences
        self.plan = plan
        self.fits = False  # set once its memory has been found to fit
        self._launches: dict[int, tuple[Work, Launch]] = {}
        self._cases: dict[int, list[Executable]] = {}
        self._runners = [self._runner(action) for action in self.plan]
        self._is_long = (
            sum(isinstance(action, Step) and not action.auxiliary for action in self.plan) >= _MANY_STEPS
        )

    @staticmethod
    def of(plan: Plan, given: Set[str], backend: Backend, preferences: Preferences) -> "Executable":
        """Finishes a planner's plan. The frame will hold the arrays `given`; the others are temporary."""
        plan = settled(plan, partial(takes, backend, preferences))
        return Executable(with_lifetimes(plan, given), backend, preferences)

    def __call__(self, frame: Frame) -> None:
        if self._is_long and self.preferences.progress is not False:
            with with_progress(self._runners, self.preferences.progress) as runners:
                for run in runners:
                    run(frame)
        else:
            for run in self._runners:
                run(frame)

    @property
    def runner(self) -> Runner:
        """The quickest way to call this."""
        return self._runners[0] if len(self._runners) == 1 else self

    @property
    def may_wait(self) -> bool:
        """Whether the host may wait for the device during a run."""
        return any(
            isinstance(action, Host | Frontier) or (isinstance(action, Choice) and not self._gated(action))
            for action in self.plan
        )

    def launch(self, step: Work) -> Launch:
        if id(step) not in self._launches:
            preferences = Preferences() if step.auxiliary else self.preferences
            if isinstance(step, Sweep):
                self._launches[id(step)] = step, self.backend.prepare_sweep(step, preferences)
            elif isinstance(step, Rows | Frontier):
                self._launches[id(step)] = step, self.backend.prepare_rows(step)
            elif isinstance(step, Selection):
                self._launches[id(step)] = step, self.backend.prepare_selection(step, preferences)
            else:
                self._launches[id(step)] = step, self.backend.prepare(step, preferences)
        return self._launches[id(step)][1]

    def temporary_memory(self) -> int:
        """The most bytes that a run takes from `Frame.allocate` at once."""
        return peak_memory(self.plan, lambda step: self.launch(step).scratch)

    def scheduled(self, held: int = 0) -> Iterator[Scheduled]:
        """The steps that usually run, while other arrays take `held` bytes."""
        for step, own in memory_profile(self.plan):
            if isinstance(step, Work):
                launch = self.launch(step)
                yield Scheduled(step.title, step, launch, held + own + launch.scratch)

    def _runner(self, action: Action) -> Runner:
        match action:
            case Step(scatter=Nest() as nest) if not self.backend.scatters_in_order and rounded_dtypes(
                nest.accumulator
            ):
                if nest.accumulator.is_sum and is_along_pattern(nest):
                    return self._in_order(nest)
                return partial(_scatter, self.launch(action), cache(partial(self._in_order, nest)))
            case Step() | Sweep() | Selection() | Rows() | Frontier():
                return self.launch(action)
            case Allocate(arrays):
                return partial(_allocate, [(array.name, max(1, array.nbytes)) for array in arrays])
            case Free(arrays):
                return partial(_free, arrays)
            case Rebase():
                return partial(_rebase, action)
            case Host():
                return partial(self._on_host, action)
            case Choice() if branches := self._gated(action):
                return partial(self._queue_all, action.evidence, branches)
            case Choice():
                return partial(self._choose, action, lru_cache(_MOST_BRANCHES)(partial(self._branch, action)))
            case Offer():
                raise AssertionError("offers are settled before a plan runs")

    def _in_order(self, scatter: Nest) -> "Executable":
        return Executable.of(
            plan_in_order(scatter), set(scatter.buffers), self.backend, Preferences(progress=False)
        )

    def _read(self, array: Array, frame: Frame) -> np.ndarray:
        values = np.empty(array.shape, array.dtype)
        self.backend.read(frame.addresses[array.name], values, frame.stream)
        return values

    def _on_host(self, action: Host, frame: Frame) -> None:
        results = action.function(*(self._read(array, frame) for array in action.reads))
        for array, values in zip(action.writes, results, strict=True):
            self.backend.write(
                frame.addresses[array.name], np.ascontiguousarray(values, array.dtype), frame.stream
            )

    def _branch(self, choice: Choice, key: Hashable) -> "Executable":
        return Executable(choice.branch(key), self.backend, self.preferences)

    def _gated(self, choice: Choice) -> list["Executable"]:
        """Every branch behind the device's gate, or none if the host must choose."""
        if id(choice) not in self._cases and (backend := self.backend.gated):
            branches = [Executable(choice.branch(key), backend, self.preferences) for key in choice.cases]
            self._cases[id(choice)] = [] if any(branch.may_wait for branch in branches) else branches
        return self._cases.get(id(choice), [])

    def _queue_all(self, evidence: Array, branches: list["Executable"], frame: Frame) -> None:
        assert self.backend.gated
        for number, branch in enumerate(branches):
            with self.backend.gated.branch(frame.addresses[evidence.name], number):
                branch(frame.copy())
        _free((evidence,), frame)

    def _choose(self, choice: Choice, branch: Callable[[Hashable], "Executable"], frame: Frame) -> None:
        key = choice.decide(self._read(choice.evidence, frame))
        while choice.repeats and key is not None:
            branch(key)(frame)
            key = choice.decide(self._read(choice.evidence, frame))
        _free((choice.evidence,), frame)
        branch(key)(frame)


def takes(backend: Backend, preferences: Preferences, offer: Offer) -> bool:
    """Whether the back end can use the offer's feature."""
    if isinstance(offer.step, Rows | Frontier):
        return backend.scatters_in_order
    if offer.feature == "mask":
        return not preferences.may_wait and backend.name != "cpu"
    if offer.feature == "signs":
        return backend.wants_signs(offer.step)
    if offer.feature == "window":
        return backend.wants_window_parts(offer.step)
    if isinstance(offer.step, Fused):
        return backend.wants_fused(offer.step, preferences)
    return backend.runs_in_place(offer.step, preferences)


def allocate(arrays: Iterable[Array], frame: Frame) -> None:
    """Gives the arrays memory for as long as the frame lasts."""
    _allocate([(array.name, max(1, array.nbytes)) for array in arrays], frame)


def _scatter(launch: Launch, in_order: Callable[[], Executable], frame: Frame) -> None:
    """A GPU's threads arrive in any order, which shows in the last bits of a sum."""
    if frame.is_deterministic():
        in_order()(frame)
    else:
        launch(frame)


def _allocate(sizes: list[tuple[str, int]], frame: Frame) -> None:
    for name, size in sizes:
        frame.owners[name], frame.addresses[name] = frame.allocate(size)


def _free(arrays: tuple[Array, ...], frame: Frame) -> None:
    for array in arrays:
        del frame.owners[array.name], frame.addresses[array.name]


def _rebase(action: Rebase, frame: Frame) -> None:
    frame.addresses[action.name] = frame.addresses[action.base.name] + action.shift

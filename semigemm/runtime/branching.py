"""Runs one of two graphs, as a number in the data decides."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Generic, Protocol, TypeVar

from semigemm.planning.cases import choosing
from semigemm.problem.graph import Either, Graph
from semigemm.problem.operands import Array
from semigemm.runtime.backend import Frame, Launch, Preferences
from semigemm.runtime.executable import allocate
from semigemm.runtime.overlap import Overlaps
from semigemm.runtime.stage import Site
from semigemm.scalar.build import apply, cast, const


class _Runs(Protocol):
    @property
    def may_wait(self) -> bool: ...

    def __call__(self, frame: Frame) -> None: ...


R = TypeVar("R", bound=_Runs)


class Branching(Generic[R]):
    """The host reads the number, and plans a branch when it is first taken. Or else a GPU chooses."""

    def __init__(
        self, either: Either, site: Site, temporaries: set[str], run: Callable[[Graph, Site], R]
    ) -> None:
        self._either, self._site, self._temporaries, self._run = either, site, temporaries, run
        self.then, self._otherwise = self._branches(site)

    def __call__(self, frame: Frame, overlaps: Overlaps) -> None:
        if self._gated:
            self._queue_both(frame)
            return
        risk, inside = self._site.number_in(self._either.risk, frame), frame.copy()
        (self.then if risk <= self._either.most else self._otherwise)(inside)
        for name in (array.name for array in self._either.makes):
            frame.owners[name], frame.addresses[name] = inside.owners[name], inside.addresses[name]

    @property
    def may_wait(self) -> bool:
        return not self._gated

    def _branches(self, site: Site) -> list[R]:
        either = self._either
        return [self._run(Graph(branch, either.makes), site) for branch in (either.then, either.otherwise)]

    @cached_property
    def _gated(self) -> list[R]:
        """The branches behind the device's gate, unless the call may wait or has to anyway."""
        site = self._site
        if site.options.check or site.staged or site.options.executor or not site.backend.gated:
            return []
        branches = self._branches(replace(site, backend=site.backend.gated))
        return [] if any(branch.may_wait for branch in branches) else branches

    @cached_property
    def _chooser(self) -> tuple[Launch, Array]:
        """What writes the number of the branch, and where."""
        risk, most = cast(self._either.risk.at(), "float64"), const(self._either.most, "float64")
        step, number = choosing([apply("le", risk, most)])
        return self._site.backend.prepare(step, Preferences()), number

    def _queue_both(self, frame: Frame) -> None:
        """The host never learns which branch has run, so both must leave their arrays in one place."""
        for array in self._either.makes:
            if array.name not in frame.addresses:
                self._site.make(array, array.name not in self._temporaries, frame)
        places = {array.name: frame.addresses[array.name] for array in self._either.makes}
        inside = replace(frame.copy(), outputs=places)
        (choose, chosen), gated = self._chooser, self._site.backend.gated
        assert gated
        allocate([chosen], inside)
        choose(inside)
        for number, branch in enumerate(self._gated):
            with gated.branch(inside.addresses[chosen.name], number):
                branch(inside.copy())

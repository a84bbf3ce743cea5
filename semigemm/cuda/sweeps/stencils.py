"""Sorts out what a lane must keep in registers, to work out a strip of a stencil's cells with no branch."""

from collections.abc import Iterator
from typing import NamedTuple

from semigemm.cuda.sweeps.early import Needs
from semigemm.cuda.sweeps.module import register_words
from semigemm.cuda.sweeps.positions import Shortened
from semigemm.cuda.sweeps.spreads import results_in
from semigemm.planning.sweeps.sweep import Store
from semigemm.problem.limits import conjuncts
from semigemm.scalar.build import TRUE, all_of, where
from semigemm.scalar.expr import Expr


class Window(NamedTuple):
    """The latest rows of a `result` in a strip, with so many rows above and so many columns before it."""

    result: Expr
    up: int
    left: int


class Stores(NamedTuple):
    """Stores that a row makes after all its cells, and only if the `gate` holds.

    If it `is_alarm`, the gate is a condition of each cell, and must hold for any one of them.
    """

    gate: Expr
    is_alarm: bool
    stores: tuple[Store, ...]


class Strip:
    """A stencil's cell as `assignments`, and what it reads and stores."""

    def __init__(self, sweep: Shortened) -> None:
        assert sweep.spec.stencil
        phase, self.neighbours = sweep.spec.stencil.phase, sweep.spec.stencil.neighbours
        self.rows, self.columns = phase.cells
        self.assignments = [
            (result, where(fold.guard, output, otherwise))
            for fold in phase.folds
            for result, output, otherwise in zip(fold.results, fold.outputs, fold.otherwise, strict=True)
        ]
        self.windows = [self._window(result) for result in dict.fromkeys(n.result for n in self.neighbours)]

        stored = [x for store in phase.stores for x in (store.condition, store.value, *store.target.args)]
        self._batch = sweep.spec.batch
        self._needs = Needs([*(value for _, value in self.assignments), *stored], sweep.changing)
        held = self._needs.held((*self._batch, self.columns))
        self.held = [expr for expr in held if self._needs.uses(expr, [self.columns])]  # for each column
        self.fixed = [expr for expr in held if expr not in self.held]  # for the whole entry
        self.fetched = self._needs.fetched(self._batch, self.rows)  # for each row
        self.stores = list(self._grouped(phase.stores))
        self.kept = results_in(stored)  # for each column, until the stores

    @property
    def column_registers(self) -> int:
        """The registers that each column of the strip takes."""
        windows = sum(register_words(window.result) * max(1, window.up) for window in self.windows)
        return max(1, windows + sum(map(register_words, self.held)))

    @property
    def reach(self) -> int:
        """The most columns by which a read goes to the left."""
        return max((window.left for window in self.windows), default=0)

    def _window(self, result: Expr) -> Window:
        own = [neighbour for neighbour in self.neighbours if neighbour.result is result]
        return Window(result, max(each.up for each in own), max(each.left for each in own))

    def _grouped(self, stores: tuple[Store, ...]) -> Iterator[Stores]:
        groups: dict[tuple[Expr, bool], list[Store]] = {}
        for store in stores:
            parts = conjuncts(store.condition)
            of_row = [x for x in parts if Needs([x], ()).is_settled_by(x, (*self._batch, self.rows))]
            is_alarm = not of_row and store.condition is not TRUE and bool(results_in([store.condition]))
            groups.setdefault((store.condition if is_alarm else all_of(of_row), is_alarm), []).append(store)
        return (Stores(*key, tuple(group)) for key, group in groups.items())

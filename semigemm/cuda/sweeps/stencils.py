"""Sorts out what a lane must keep in registers, to work out a strip of a stencil's cells with no branch."""

from typing import NamedTuple

from semigemm.cuda.sweeps.early import Needs
from semigemm.cuda.sweeps.positions import Shortened
from semigemm.cuda.sweeps.spreads import results_in
from semigemm.cuda.sweeps.widths import register_words
from semigemm.planning.sweeps.sweep import Store
from semigemm.problem.limits import conjuncts
from semigemm.scalar.build import all_of, substitute, where
from semigemm.scalar.expr import Expr


class Window(NamedTuple):
    """The latest rows of a `result` in a strip, with so many rows above and so many columns before it."""

    result: Expr
    up: int
    left: int


class Gate(NamedTuple):
    """A store's condition, split by what each part depends on. A row skips its stores unless all three hold.

    That `of_column` need hold only somewhere in the strip, and that `of_cell` only somewhere in its row.
    """

    of_row: Expr
    of_column: Expr
    of_cell: Expr


class Strip:
    """A stencil's cell as `assignments`, and what it reads and stores. A row stores after all its cells."""

    def __init__(self, sweep: Shortened) -> None:
        assert sweep.spec.stencil
        phase, self.neighbours = sweep.spec.stencil.phase, sweep.spec.stencil.neighbours
        self.rows, self.columns = phase.cells
        self._batch = sweep.spec.batch
        self.windows = [self._window(result) for result in dict.fromkeys(n.result for n in self.neighbours)]

        # 1. A result that reads no neighbour, such as a symbol's fault, is worked out only where it is used.
        self.assignments: dict[Expr, Expr] = {}
        plain: dict[Expr, Expr] = {}
        for fold in phase.folds:
            for result, output, otherwise in zip(fold.results, fold.outputs, fold.otherwise, strict=True):
                (value,) = substitute([where(fold.guard, output, otherwise)], plain)
                is_plain = not results_in([value]) and all(result is not w.result for w in self.windows)
                (plain if is_plain else self.assignments)[result] = value
        stores = [Store(*substitute(store, plain)) for store in phase.stores]
        self.kept = results_in([x for store in stores for x in store])  # for each column, until the stores
        self.stores: dict[Gate, list[Store]] = {}
        for store in stores:
            self.stores.setdefault(self._gate(store.condition), []).append(store)

        # 2. What every row works out is worth loading early.
        gates = (part for gate in self.stores for part in (gate.of_row, gate.of_cell))
        needs = Needs([*self.assignments.values(), *gates], sweep.changing)
        held = needs.held((*self._batch, self.columns))
        self.held = [expr for expr in held if needs.uses(expr, [self.columns])]  # for each column
        self.fixed = [expr for expr in held if expr not in self.held]  # for the whole entry
        self.fetched = needs.fetched(self._batch, self.rows)  # for each row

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

    def _gate(self, condition: Expr) -> Gate:
        parts = conjuncts(condition)
        needs = Needs(parts, ())
        of_row = [x for x in parts if needs.is_settled_by(x, (*self._batch, self.rows))]
        of_column = [
            x for x in parts if x not in of_row and needs.is_settled_by(x, (*self._batch, self.columns))
        ]
        of_cell = [x for x in parts if x not in of_row and x not in of_column]
        return Gate(all_of(of_row), all_of(of_column), all_of(of_cell))

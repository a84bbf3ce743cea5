"""Applies every pivot of a closure to its paths, in groups of blocks.

    for group in pivots:
        for block in group:
            paths[block, :] ⊕= columns[earlier, block] ⊗ rows[earlier, :]        # two thin products
            paths[:, block] ⊕= columns[earlier, :] ⊗ rows[earlier, block]
            rows[block, :], columns[block, :] = …                                # the sweeps of `pivots`
        paths ⊕= columns ⊗ rows                                                  # one large product

`earlier` are the group's pivots before the block. Applying them twice changes nothing.
"""

from collections.abc import Sequence
from functools import cache

from semigemm.planning.lowering import lower
from semigemm.planning.nest import Nest, temporaries
from semigemm.planning.pivots import Pivots, predecessor
from semigemm.planning.plan import Offer, Plan, Rebase
from semigemm.planning.sides import split
from semigemm.planning.signs import with_signs
from semigemm.problem.operands import Array
from semigemm.problem.problem import Problem
from semigemm.scalar import dtypes
from semigemm.scalar.affine import ceil_div, index
from semigemm.scalar.build import apply, cast
from semigemm.scalar.expr import Expr
from semigemm.semiring.accumulator import Element, with_arg

_PIVOT = "#pivot"
Arrays = tuple[Array, ...]


class PivotGroups:
    """The pivots in blocks of `width` and groups of `group`.

    Those on a cycle that improves are noted in `diverging`.
    The paths and the pivots' rows have a last array for the predecessors, if those are wanted.
    """

    def __init__(
        self, problem: Problem, paths: Arrays, diverging: Array | None, width: int, group: int, on_host: bool
    ) -> None:
        self.paths, self.diverging, self.on_host = paths, diverging, on_host
        self.algebra, self.extents, working = problem.algebra, problem.extents, problem.algebra.working
        *self.batch, self.row, self.column = problem.free
        self.n, self.width, self.group = problem.extents[self.row], width, group
        self.fields, self.has_predecessors = len(working), len(paths) > len(working)
        panel, padded = (*self.batch, _PIVOT, self.column), {**self.extents, _PIVOT: group}
        padded[self.column] = _pitch(self.n)
        kinds = (*working, "int32") if self.has_predecessors else working
        self.rows = temporaries("rows", padded, panel, kinds)[0]
        self.columns = temporaries("columns", padded, panel, working)[0]
        # Blocks differ only in where their views start, so each step is made once.
        self._sweeps, self._relax = cache(self._new_sweeps), cache(self._new_relaxation)

    def plan(self) -> Plan:
        plan: Plan = []
        for start in range(0, self.n, self.group):
            depth = min(self.group, self.n - start)
            for done in range(0, depth, self.width):
                plan += self._block(start + done, done, min(self.width, depth - done))
            plan += self._relax(self.paths, self.columns, self.rows, depth)
        return plan

    def _block(self, first: int, done: int, width: int) -> Plan:
        """Makes the rows and columns of the pivots from `first`, after `done` others of their group."""
        moves: Plan = []

        def part(arrays: Arrays, start: int, *axes: int) -> Arrays:
            """Views that have only the block's pivots along these axes."""
            views = []
            for array in arrays:
                shape = [width if at - len(array.shape) in axes else n for at, n in enumerate(array.shape)]
                views.append(array._replace(name=f"{array.name}@{axes}", shape=tuple(shape)))
                shift = start * sum(array.strides[axis] for axis in axes) * dtypes.itemsize(array.dtype)
                moves.append(Rebase(views[-1].name, array, shift))
            return tuple(views)

        leaving, entering = part(self.paths, first, -2), part(self.paths, first, -1)
        work: Plan = []
        if done:
            work += self._relax(leaving, part(self.columns, first, -1), self.rows, done)
            work += self._relax(entering, self.columns, part(self.rows, first, -1), done)
        corner = part(self.paths[: self.fields], first, -2, -1)
        diverging = part((self.diverging,), first, -1)[0] if self.diverging else None
        made = part(self.rows, done, -2), part(self.columns, done, -2)
        return [*moves, *work, *self._sweeps(corner, diverging, leaving, entering[: self.fields], *made)]

    def _new_sweeps(
        self,
        corner: Arrays,
        diverging: Array | None,
        leaving: Arrays,
        entering: Arrays,
        rows: Arrays,
        columns: Arrays,
    ) -> Plan:
        batch = {name: self.extents[name] for name in self.batch}
        pivots = Pivots.of(self.algebra, batch, corner[0].shape[-1])
        return [
            pivots.corner(corner, diverging),
            pivots.panels(leaving, entering, rows, columns, self.on_host),
        ]

    def _new_relaxation(self, paths: Arrays, columns: Arrays, rows: Arrays, depth: int) -> Plan:
        """Applies the group's first `depth` pivots to these paths."""
        algebra, i, j, k = self.algebra, index(self.row), index(self.column), index(_PIVOT)
        term = algebra.times(self._at(columns, k, i), self._at(rows[: self.fields], k, j))
        accumulator = with_arg(algebra.accumulator, "int32") if self.has_predecessors else algebra.accumulator
        old = self._at(paths, i, j)
        new = algebra.plus(old[: self.fields], accumulator.finish[: self.fields])
        if self.has_predecessors:
            winner = cast(apply("max", accumulator.finish[-1], 0), "int64")
            new += (predecessor(new, old, *self._at(rows[-1:], winner, j)),)
        height, length = paths[0].shape[-2:]
        extents = {**self.extents, self.row: height, self.column: length, _PIVOT: depth}
        free = (*self.batch, self.row, self.column)
        nest = Nest("paths through some pivots", extents, free, (_PIVOT,), term, accumulator)
        return [_surveyed(nest.writing(old, new))]

    def _at(self, arrays: Sequence[Array], *subscripts: Expr) -> Element:
        return tuple(array.at(*map(index, self.batch), *subscripts) for array in arrays)


def _pitch(n: int) -> int:
    """The length of a pivot's row in memory. Long rows are padded, so that they do not share cache sets."""
    return 16 * (ceil_div(n, 16) | 1) if n >= 512 else n


def _surveyed(product: Nest) -> Offer:
    """Offers a product after a survey of its signs, from which the device itself chooses a kernel."""
    step = lower(product)

    def after_survey() -> Plan:
        sides = split((product.valid, *product.term), product.free, product.extents)
        return with_signs(product, sides, step, check=False) or [step]

    return Offer("signs", step, cache(after_survey), lambda: [step])

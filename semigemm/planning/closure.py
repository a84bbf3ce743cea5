"""Plans the closure of a square matrix: Floyd-Warshall, a block of pivots at a time.

For each block, the pivots' rows and columns are first brought to the values that the plain algorithm
would see, one vector-matrix product each. One large product then applies all of them. The result is that
of the plain algorithm bit for bit, so the predecessors form trees even where paths tie. Where rounding makes
a loop of them, `trees` mends it.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import prod

from semigemm.errors import DomainError, SemiringError
from semigemm.planning.checks import plan_checks
from semigemm.planning.integers import plan_by_bounds
from semigemm.planning.lowering import lower
from semigemm.planning.nest import Nest, elementwise, temporaries
from semigemm.planning.output import plan_output
from semigemm.planning.plan import Plan, Rebase, Settings
from semigemm.planning.planner import plan
from semigemm.planning.step import Step
from semigemm.planning.trees import can_round, plan_trees
from semigemm.problem.bounding import data_dtype
from semigemm.problem.operands import Array
from semigemm.problem.problem import Check, Factor, Problem
from semigemm.scalar import dtypes
from semigemm.scalar.affine import index
from semigemm.scalar.build import any_of, apply, cast, const, where
from semigemm.scalar.dtypes import EXACT
from semigemm.scalar.expr import Expr
from semigemm.semiring import integers
from semigemm.semiring.accumulator import Element, with_arg
from semigemm.semiring.algebra import algebra_for
from semigemm.semiring.integers import extent_of, image, joined, repeated

_PIVOT = "#pivot"


def predecessors(problem: Problem) -> tuple[Array, ...]:
    return (Array.contiguous("#predecessors", "int64", problem.outputs[0].shape),)


def identity(problem: Problem) -> Problem:
    """The semiring's identity matrices, in the shape of a problem that copies square matrices."""
    algebra, (*_, row, column) = problem.algebra, problem.subscripts
    pairs = zip(algebra.exact_one, algebra.exact_zero, strict=True)
    entry = tuple(where(apply("eq", row, column), *pair) for pair in pairs)
    return replace(problem, factors=(Factor(entry),), checks=())


def plan_identity(problem: Problem, settings: Settings) -> Plan:
    return plan(identity(problem), settings)


def plan_closure(problem: Problem, settings: Settings) -> Plan:
    """`problem` copies a stack of square matrices; the plan writes their closures instead."""
    problem, longest = as_edges(problem, settings), 2 * problem.outputs[0].shape[-1]
    if 0 in problem.extents.values():
        return []

    def planned(problem: Problem, widest: str) -> Plan:
        checks = plan_checks(problem.checks, problem.extents) if settings.check else []
        return [*checks, *_Closure(with_paths_bounded(problem, settings, longest), settings).plan()]

    work = prod(problem.extents.values()) * problem.outputs[0].shape[-1]
    return plan_by_bounds(with_paths_bounded(problem, settings, longest), settings, work, planned)


def as_edges(problem: Problem, settings: Settings) -> Problem:
    """The problem with an algebra in which its one factor can be multiplied, unless it has no closure."""
    semiring, ((element, valid),) = problem.algebra.semiring, problem.factors
    algebra = algebra_for(semiring, problem.algebra.dtypes)
    if not problem.algebra.is_idempotent:
        raise SemiringError(f"a closure needs an idempotent plus (x ⊕ x = x), which {semiring.name} lacks")
    if settings.arg:
        problem.algebra.require_selective()
    return replace(
        problem, algebra=algebra, factors=(Factor(tuple(map(cast, element, algebra.dtypes)), valid),)
    )


def with_paths_bounded(problem: Problem, settings: Settings, longest: int) -> Problem:
    """The problem with an algebra that holds any path of up to so many edges."""
    algebra, (edge,) = problem.algebra, problem.factors
    if EXACT not in algebra.dtypes:
        return problem
    plus, times = (partial(image, algebra, f) for f in (algebra.semiring._plus, algebra.semiring._times))
    steps = joined(*map(extent_of, (edge.element, algebra.exact_one, algebra.exact_zero)))
    count = problem.outputs[0].shape[-1]
    paths = repeated(plus, repeated(times, steps, longest), 2**count)
    chosen = integers.held_for(algebra, paths, paths, paths, data_dtype(problem))
    chosen = chosen.carrying_faults(multiplies=True) if settings.check else chosen
    return replace(problem, algebra=integers.in_floats(chosen))


class _Closure:
    def __init__(self, problem: Problem, settings: Settings) -> None:
        self.problem, self.algebra, self.settings = problem, problem.algebra, settings
        algebra = problem.algebra
        *self.batch, self.row, self.column = problem.free
        self.n = problem.extents[self.row]
        self.width = min(self.n, 128 if self.n > 2048 else 64 if self.n > 512 else 32)
        self.extents = {**problem.extents, _PIVOT: self.width}
        self.fields = len(algebra.working)
        self.in_output = EXACT not in algebra.dtypes and algebra.working == tuple(
            a.dtype for a in problem.outputs
        )
        own = temporaries("paths", self.extents, problem.free, algebra.working)[0]
        # The paths and the pivots' rows have a last array for the predecessors, if those are wanted.
        self.paths = (*(problem.outputs if self.in_output else own), *predecessors(problem) * settings.arg)
        panel = (*self.batch, _PIVOT, self.column)
        self.rows = temporaries("rows", self.extents, panel, [array.dtype for array in self.paths])[0]
        self.columns = temporaries("columns", self.extents, panel, algebra.working)[0]

    def plan(self) -> Plan:
        plan: Plan = [self._start()]
        panels = [step for pivot in range(self.width) for step in self._panels(pivot)]
        endings = {width: self._ending(width) for width in (self.width, self.n % self.width or self.width)}
        for first in range(0, self.n, self.width):
            width = min(self.width, self.n - first)
            for arrays, axis in ((self.paths, -2), (self.paths, -1), (self.rows, -1), (self.columns, -1)):
                for array, moved in zip(arrays, _from_block(arrays, axis), strict=True):
                    shift = first * array.strides[axis] * dtypes.itemsize(array.dtype)
                    plan.append(Rebase(moved.name, array, shift))
            plan += [*panels[: 2 * width], *endings[width]]
        if self.settings.arg and self.settings.check and can_round(self.algebra):
            is_limited = self.settings.memory_limit is not None  # a limit must hold for any data
            plan += plan_trees(self.problem, self.paths[:-1], self.paths[-1], is_limited)
        return [*plan, *self._finish()]

    def _at(self, arrays: Sequence[Array], first: Expr, second: Expr) -> Element:
        return tuple(array.at(*map(index, self.batch), first, second) for array in arrays)

    def _start(self) -> Step:
        algebra, i, j = self.algebra, index(self.row), index(self.column)
        edge, diagonal = algebra.lift(self.problem.factors[0].element), apply("eq", i, j)
        start = tuple(
            where(diagonal, *pair) for pair in zip(algebra.plus(algebra.one, edge), edge, strict=True)
        )
        if self.settings.arg:
            start += (
                where(
                    apply("and", apply("not", diagonal), _differ(edge, algebra.zero)), cast(i, "int64"), -1
                ),
            )
        nest = elementwise("start the closure", self.extents, self.problem.free, start)
        return lower(nest.writing(self._at(self.paths, i, j)))

    def _panels(self, pivot: int) -> Plan:
        """The row and the column of one pivot, after the earlier pivots of its block."""
        i, j, k, earlier = index(self.row), index(self.column), const(pivot), index(_PIVOT)
        rows, columns, paths = self.rows[: self.fields], self.columns, self.paths[: self.fields]
        row = self.algebra.times(self._at(_from_block(columns, -1), earlier, k), self._at(rows, earlier, j))
        column = self.algebra.times(
            self._at(columns, earlier, i), self._at(_from_block(rows, -1), earlier, k)
        )
        old_row = self._at(_from_block(self.paths, -2), k, j)
        old_column = self._at(_from_block(paths, -1), i, k)
        return [
            self._relax("a pivot's row", (self.column,), pivot, row, old_row, self._at(self.rows, k, j)),
            self._relax("a pivot's column", (self.row,), pivot, column, old_column, self._at(columns, k, i)),
        ]

    def _ending(self, width: int) -> Plan:
        """Checks a block's pivots for diverging cycles, and applies them to every path."""
        algebra, i, j, k = self.algebra, index(self.row), index(self.column), index(_PIVOT)
        rows, paths = self.rows[: self.fields], self._at(self.paths, i, j)
        cycle = self._at(_from_block(rows, -1), k, k)
        diverges = apply(
            "and", _differ(algebra.plus(algebra.one, cycle), algebra.one), apply("not", _differ(cycle, cycle))
        )
        message = (
            f"under {algebra.semiring.name}, going round some cycle improves a path: "
            "the closure diverges, or needs paths that repeat a vertex, which it does not try"
        )
        check = plan_checks([Check(diverges, DomainError, message)], {**self.extents, _PIVOT: width})
        term = algebra.times(self._at(self.columns, k, i), self._at(rows, k, j))
        update = self._relax(
            "paths through a block of pivots", (self.row, self.column), width, term, paths, paths
        )
        return [*check, update] if self.settings.check else [update]

    def _relax(
        self, title: str, free: Sequence[str], pivots: int, term: Element, old: Element, new: Element
    ) -> Step:
        """new = old ⊕ the sum of `term` over the first pivots. An improved path ends as the pivot's does."""
        tracked = len(new) > self.fields
        accumulator = with_arg(self.algebra.accumulator, "int32") if tracked else self.algebra.accumulator
        values = self.algebra.plus(old[: self.fields], accumulator.finish[: self.fields])
        if tracked:
            winner = cast(apply("max", accumulator.finish[-1], 0), "int64")
            (through,) = self._at(self.rows[-1:], winner, index(self.column))
            values += (where(_differ(values, values), -1, where(_differ(values, old), through, old[-1])),)
        extents, panel = {**self.extents, _PIVOT: pivots}, len(free) == 1
        nest = Nest(
            title, extents, (*self.batch, *free), (_PIVOT,), term, accumulator, shared=panel, auxiliary=panel
        )
        return lower(nest.writing(new, values))

    def _finish(self) -> Plan:
        if self.in_output:
            return []
        paths = self._at(self.paths[: self.fields], *self.problem.subscripts[-2:])
        nest = elementwise("write the closure", self.extents, self.problem.free, paths)
        return plan_output(self.problem, nest, replace(self.settings, arg=False))


def _from_block(arrays: Sequence[Array], axis: int) -> list[Array]:
    """The arrays, with position 0 of this axis moved to the current block's first pivot."""
    return [array._replace(name=f"{array.name}@{axis}") for array in arrays]


def _differ(a: Element, b: Element) -> Expr:
    return any_of(apply("ne", x, y) for x, y in zip(a, b, strict=False))

"""Plans the closure of a square matrix: Floyd-Warshall, a block of pivots at a time.

For each block, the pivots' rows and columns are first brought to the values that the plain algorithm
would see, one vector-matrix product each. One large product then applies all of them. The result is that
of the plain algorithm bit for bit, so the predecessors form trees even where paths tie.
"""

from collections.abc import Hashable, Sequence

from semigemm.errors import DomainError, IntegerOverflowError, SemiringError
from semigemm.planning.checks import plan_checks, survey
from semigemm.planning.integers import is_tropical
from semigemm.planning.lowering import lower
from semigemm.planning.nest import Nest, elementwise, scan, temporaries
from semigemm.planning.output import result_dtypes
from semigemm.planning.plan import Allocate, Choice, Free, Plan, Rebase, Settings
from semigemm.planning.step import Step
from semigemm.problem.operands import Array
from semigemm.problem.problem import Check, Problem
from semigemm.scalar import dtypes
from semigemm.scalar.affine import index
from semigemm.scalar.build import FALSE, any_of, apply, cast, const, where
from semigemm.scalar.expr import Expr
from semigemm.semiring import laws
from semigemm.semiring.accumulator import Element, reducing, with_arg
from semigemm.semiring.algebra import Algebra, algebra_for

_PIVOT = "#pivot"


def predecessors(problem: Problem) -> tuple[Array, ...]:
    return (Array.contiguous("#predecessors", "int64", problem.outputs[0].shape),)


def plan_identity(problem: Problem, settings: Settings) -> Plan:
    """The semiring's identity matrices, in the shape of a problem that copies square matrices."""
    algebra, (*_, row, column) = problem.algebra, problem.subscripts
    pairs = zip(algebra.one, algebra.zero, strict=True)
    entry = algebra.lower(
        tuple(where(apply("eq", row, column), *pair) for pair in pairs), result_dtypes(problem)
    )
    nest = elementwise("the identity", problem.extents, problem.free, entry)
    targets = [array.at(*problem.subscripts) for array in problem.outputs]
    return [lower(nest.writing(targets))] if nest.work else []


def plan_closure(problem: Problem, settings: Settings) -> Plan:
    """`problem` copies a stack of square matrices; the plan writes their closures instead."""
    algebra = algebra_for(problem.algebra.semiring, problem.algebra.dtypes)
    semiring = algebra.semiring
    if not laws.is_idempotent(semiring._plus, algebra.working):
        raise SemiringError(f"a closure needs an idempotent plus (x ⊕ x = x), which {semiring.name} lacks")
    if settings.arg:
        laws.require_selective(semiring.name, semiring._plus, algebra.working)
    if 0 in problem.extents.values():
        return []
    checks = plan_checks(problem.checks, problem.extents) if settings.check else []
    if not (settings.check and is_tropical(algebra)):
        return [*checks, *_Closure(problem, algebra, algebra, settings).plan()]

    def branch(small: Hashable) -> Plan:
        inner = algebra_for(semiring, ("float64",)) if small else algebra
        return _Closure(problem, algebra, inner, settings).plan()

    # Whole numbers below 2**53 add exactly in float64, where the zero needs no care.
    (value,) = problem.factors[0].element
    magnitude = where(algebra._is_sentinel(0, value), 0, apply("abs", cast(value, "float64")))
    largest = scan("scan the range", problem.extents, (magnitude,), reducing("max", const(0, "float64")))
    steps, evidence = survey("range", [largest], "float64")
    longest = 2 * problem.outputs[0].shape[-1]
    counted = settings.memory_limit is None  # a limit must hold for any data
    return [*checks, *steps, Choice(evidence, lambda found: found.item() * longest < 2**53, branch, counted)]


class _Closure:
    """`outer` is the algebra of the input and the output, and `inner` the one that the work is done in."""

    def __init__(self, problem: Problem, outer: Algebra, inner: Algebra, settings: Settings) -> None:
        self.problem, self.outer, self.inner, self.settings = problem, outer, inner, settings
        *self.batch, self.row, self.column = problem.free
        self.n = problem.extents[self.row]
        self.width = min(self.n, 128 if self.n > 2048 else 64 if self.n > 512 else 32)
        self.extents = {**problem.extents, _PIVOT: self.width}
        self.fields = len(inner.working)
        self.in_output = tuple(array.dtype for array in problem.outputs) == inner.working
        own = temporaries("paths", self.extents, problem.free, inner.working)[0]
        # The paths and the pivots' rows have a last array for the predecessors, if those are wanted.
        self.paths = (*(problem.outputs if self.in_output else own), *predecessors(problem) * settings.arg)
        panel = (*self.batch, _PIVOT, self.column)
        self.rows = temporaries("rows", self.extents, panel, [array.dtype for array in self.paths])[0]
        self.columns = temporaries("columns", self.extents, panel, inner.working)[0]

    def plan(self) -> Plan:
        held = (*self.rows, *self.columns, *(() if self.in_output else self.paths[: self.fields]))
        plan: Plan = [Allocate(held), self._start()]
        panels = [step for pivot in range(self.width) for step in self._panels(pivot)]
        endings = {width: self._ending(width) for width in (self.width, self.n % self.width or self.width)}
        for first in range(0, self.n, self.width):
            width = min(self.width, self.n - first)
            for arrays, axis in ((self.paths, -2), (self.paths, -1), (self.rows, -1), (self.columns, -1)):
                for array, moved in zip(arrays, _from_block(arrays, axis), strict=True):
                    plan.append(
                        Rebase(
                            moved.name, array.name, first * array.strides[axis] * dtypes.itemsize(array.dtype)
                        )
                    )
            plan += [*panels[: 2 * width], *endings[width]]
        return [*plan, *self._finish(), Free(held)]

    def _at(self, arrays: Sequence[Array], first: Expr, second: Expr) -> Element:
        return tuple(array.at(*map(index, self.batch), first, second) for array in arrays)

    def _start(self) -> Step:
        inner, i, j = self.inner, index(self.row), index(self.column)
        edge, diagonal = inner.lift(self.problem.factors[0].element), apply("eq", i, j)
        start = tuple(where(diagonal, *pair) for pair in zip(inner.plus(inner.one, edge), edge, strict=True))
        if self.settings.arg:
            start += (
                where(apply("and", apply("not", diagonal), _differ(edge, inner.zero)), cast(i, "int64"), -1),
            )
        nest = elementwise("start the closure", self.extents, self.problem.free, start)
        return lower(nest.writing(self._at(self.paths, i, j)))

    def _panels(self, pivot: int) -> Plan:
        """The row and the column of one pivot, after the earlier pivots of its block."""
        i, j, k, earlier = index(self.row), index(self.column), const(pivot), index(_PIVOT)
        rows, columns, paths = self.rows[: self.fields], self.columns, self.paths[: self.fields]
        row = self.inner.times(self._at(_from_block(columns, -1), earlier, k), self._at(rows, earlier, j))
        column = self.inner.times(self._at(columns, earlier, i), self._at(_from_block(rows, -1), earlier, k))
        old_row = self._at(_from_block(self.paths, -2), k, j)
        old_column = self._at(_from_block(paths, -1), i, k)
        return [
            self._relax("a pivot's row", (self.column,), pivot, row, old_row, self._at(self.rows, k, j)),
            self._relax("a pivot's column", (self.row,), pivot, column, old_column, self._at(columns, k, i)),
        ]

    def _ending(self, width: int) -> Plan:
        """Checks a block's pivots for diverging cycles, and applies them to every path."""
        inner, i, j, k = self.inner, index(self.row), index(self.column), index(_PIVOT)
        rows, paths = self.rows[: self.fields], self._at(self.paths, i, j)
        cycle = self._at(_from_block(rows, -1), k, k)
        diverges = apply(
            "and", _differ(inner.plus(inner.one, cycle), inner.one), apply("not", _differ(cycle, cycle))
        )
        message = (
            f"under {inner.semiring.name}, going round some cycle improves a path: "
            "the closure diverges, or needs paths that repeat a vertex, which it does not try"
        )
        check = plan_checks([Check(diverges, DomainError, message)], {**self.extents, _PIVOT: width})
        term = inner.times(self._at(self.columns, k, i), self._at(rows, k, j))
        update = self._relax(
            "paths through a block of pivots", (self.row, self.column), width, term, paths, paths
        )
        return [*check * self.settings.check, update]

    def _relax(
        self, title: str, free: Sequence[str], pivots: int, term: Element, old: Element, new: Element
    ) -> Step:
        """new = old ⊕ the sum of `term` over the first pivots. An improved path ends as the pivot's does."""
        tracked = len(new) > self.fields
        accumulator = with_arg(self.inner.accumulator, "int32") if tracked else self.inner.accumulator
        values = self.inner.plus(old[: self.fields], accumulator.finish[: self.fields])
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
        problem, into = self.problem, result_dtypes(self.problem)
        paths = self._at(self.paths[: self.fields], *problem.subscripts[-2:])
        if self.inner != self.outer:
            paths = (self.outer.convert(0, paths[0], "int64"),)
        misfit = self.outer.misfit(paths, into) if self.settings.check else FALSE
        message = f"a finite path does not fit {into[0]}"
        checks = [] if misfit is FALSE else [Check(misfit, IntegerOverflowError, message)]
        nest = elementwise("write the closure", self.extents, problem.free, self.outer.lower(paths, into))
        targets = [array.at(*problem.subscripts) for array in problem.outputs]
        return [*plan_checks(checks, self.extents), lower(nest.writing(targets))]


def _from_block(arrays: Sequence[Array], axis: int) -> list[Array]:
    """The arrays, with position 0 of this axis moved to the current block's first pivot."""
    return [array._replace(name=f"{array.name}@{axis}") for array in arrays]


def _differ(a: Element, b: Element) -> Expr:
    return any_of(apply("ne", x, y) for x, y in zip(a, b, strict=False))

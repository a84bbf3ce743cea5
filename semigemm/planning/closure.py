"""Plans the closure of a square matrix: Floyd-Warshall, a block of pivots at a time.

For each block, the pivots' rows and columns are first brought to the values that the plain algorithm
would see. One large product then applies a group of blocks to every path: see `pivot_groups`.
The result is that of the plain algorithm bit for bit, so the predecessors form trees even where paths tie.
Where rounding makes a loop of them, `trees` mends it.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import log2, prod

from semigemm.errors import DomainError, SemiringError
from semigemm.planning.checks import plan_checks
from semigemm.planning.integers import plan_by_bounds
from semigemm.planning.lowering import lower
from semigemm.planning.nest import elementwise, temporaries
from semigemm.planning.output import plan_output
from semigemm.planning.pivot_groups import PivotGroups
from semigemm.planning.pivots import differ
from semigemm.planning.plan import Plan, Settings
from semigemm.planning.planner import plan
from semigemm.planning.step import Step
from semigemm.planning.trees import can_round, plan_trees
from semigemm.problem.bounding import data_dtype
from semigemm.problem.operands import Array, size_of
from semigemm.problem.problem import Check, Factor, Problem
from semigemm.scalar.affine import index
from semigemm.scalar.build import apply, cast, where
from semigemm.scalar.dtypes import EXACT
from semigemm.scalar.expr import Expr
from semigemm.semiring import integers
from semigemm.semiring.accumulator import Element
from semigemm.semiring.algebra import algebra_for
from semigemm.semiring.integers import extent_of, image, joined, repeated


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
        return [*checks, *_fitting(with_paths_bounded(problem, settings, longest), settings).plan()]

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


def _widths(n: int, settings: Settings) -> tuple[int, int]:
    """The pivots in a block and in a group.

    The sweeps' work grows with the block, and the thin products' with the group. Each group costs a pass over
    the paths, which matters once they outgrow the cache, or with arg, which searches for each one's winner.
    """
    width = 64 if settings.on_host and n > (256 if settings.arg else 512) else 32
    if n <= (512 if settings.arg else 2048):
        return width, width
    group = min(2 ** round(log2(n / 8)), 256 if settings.on_host or n <= 4096 else 512)
    return 32 if settings.arg else width, group


def _fitting(problem: Problem, settings: Settings) -> "_Closure":
    """A closure cannot be sliced, so narrower blocks make room under `memory_limit`. No bit changes."""
    n = problem.outputs[0].shape[-1]
    width, group = (min(n, most) for most in _widths(n, settings))
    for widths in ((width, group), (width, width)):
        closure = _Closure(problem, settings, *widths)
        if settings.memory_limit is None or closure.most_bytes <= settings.memory_limit:
            return closure
    narrow = max(width // 4, 1)
    return _Closure(problem, settings, narrow, narrow)


class _Closure:
    def __init__(self, problem: Problem, settings: Settings, width: int, group: int) -> None:
        self.problem, self.algebra, self.settings = problem, problem.algebra, settings
        algebra = problem.algebra
        *self.batch, self.row, self.column = problem.free
        self.extents, self.fields = problem.extents, len(algebra.working)
        self.in_output = EXACT not in algebra.dtypes and algebra.working == tuple(
            a.dtype for a in problem.outputs
        )
        own = temporaries("paths", self.extents, problem.free, algebra.working)[0]
        self.paths = problem.outputs if self.in_output else own
        if settings.arg:
            self.paths += predecessors(problem)
        (self.diverging,), _ = temporaries("diverging", self.extents, (*self.batch, self.row), ["bool"])
        diverging = self.diverging if settings.check else None
        self.groups = PivotGroups(problem, self.paths, diverging, width, group, settings.on_host)

    @property
    def most_bytes(self) -> int:
        """A bound on the blocks' memory, with the operand's copy on a device and the tables of the corner."""
        whole = {*self.problem.reads.values(), *self.problem.outputs, *self.paths, self.diverging}
        return size_of(whole) + 3 * size_of((*self.groups.rows, *self.groups.columns))

    def plan(self) -> Plan:
        """The host waits for nothing until every block has run."""
        plan: Plan = [self._start(), *self.groups.plan()]
        if self.settings.check:
            plan += self._check()
        if self.settings.arg and self.settings.check and can_round(self.algebra):
            is_limited = self.settings.memory_limit is not None  # a limit must hold for any data
            plan += plan_trees(self.problem, self.paths[:-1], self.paths[-1], is_limited)
        return [*plan, *self._finish()]

    def _at(self, arrays: Sequence[Array], *subscripts: Expr) -> Element:
        return tuple(array.at(*map(index, self.batch), *subscripts) for array in arrays)

    def _start(self) -> Step:
        algebra, i, j = self.algebra, index(self.row), index(self.column)
        edge, diagonal = algebra.lift(self.problem.factors[0].element), apply("eq", i, j)
        start = tuple(
            where(diagonal, *pair) for pair in zip(algebra.plus(algebra.one, edge), edge, strict=True)
        )
        if self.settings.arg:
            is_edge = apply("and", apply("not", diagonal), differ(edge, algebra.zero))
            start += (where(is_edge, cast(i, "int64"), -1),)
        nest = elementwise("start the closure", self.extents, self.problem.free, start)
        return lower(nest.writing(self._at(self.paths, i, j)))

    def _check(self) -> Plan:
        message = (
            f"under {self.algebra.semiring.name}, going round some cycle improves a path: "
            "the closure diverges, or needs paths that repeat a vertex, which it does not try"
        )
        (diverges,) = self._at([self.diverging], index(self.row))
        return plan_checks([Check(diverges, DomainError, message)], self.extents)

    def _finish(self) -> Plan:
        if self.in_output:
            return []
        paths = self._at(self.paths[: self.fields], *self.problem.subscripts[-2:])
        nest = elementwise("write the closure", self.extents, self.problem.free, paths)
        return plan_output(self.problem, nest, replace(self.settings, arg=False))

"""Plans the closure of a square matrix: Floyd-Warshall, a block of pivots at a time.

For each block, the pivots' rows and columns are first brought to the values that the plain algorithm
would see, by the two sweeps of `pivots`. One large product then applies all of them. The result is that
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
from semigemm.planning.pivots import Pivots, differ, predecessor
from semigemm.planning.plan import Plan, Rebase, Settings
from semigemm.planning.planner import plan
from semigemm.planning.step import Step
from semigemm.planning.trees import can_round, plan_trees
from semigemm.problem.bounding import data_dtype
from semigemm.problem.operands import Array, size_of
from semigemm.problem.problem import Check, Factor, Problem
from semigemm.scalar import dtypes
from semigemm.scalar.affine import index
from semigemm.scalar.build import apply, cast, where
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


def _block_width(n: int, arg: bool) -> int:
    """Each block costs a pass over the paths, and with arg a search for each. Its own work grows with it."""
    width = 128 if n > 2048 else 64 if n > 512 else 32
    return min(n, 2 * width if arg and n > 256 else width)


def _fitting(problem: Problem, settings: Settings) -> "_Closure":
    """A closure cannot be sliced, so narrower blocks make room under `memory_limit`. No bit changes."""
    width = _block_width(problem.outputs[0].shape[-1], settings.arg)
    usual = _Closure(problem, settings, width)
    if settings.memory_limit is None or usual.most_bytes <= settings.memory_limit:
        return usual
    return _Closure(problem, settings, max(width // 4, 1))


class _Closure:
    def __init__(self, problem: Problem, settings: Settings, width: int) -> None:
        self.problem, self.algebra, self.settings = problem, problem.algebra, settings
        algebra = problem.algebra
        *self.batch, self.row, self.column = problem.free
        self.n, self.width = problem.extents[self.row], width
        self.extents = {**problem.extents, _PIVOT: self.width}
        self.fields = len(algebra.working)
        self.in_output = EXACT not in algebra.dtypes and algebra.working == tuple(
            a.dtype for a in problem.outputs
        )
        own = temporaries("paths", self.extents, problem.free, algebra.working)[0]
        # The paths and the pivots' rows have a last array for the predecessors, if those are wanted.
        self.paths = problem.outputs if self.in_output else own
        if settings.arg:
            self.paths += predecessors(problem)
        panel = (*self.batch, _PIVOT, self.column)
        kinds = (*algebra.working, "int32") if settings.arg else algebra.working
        self.rows = temporaries("rows", self.extents, panel, kinds)[0]
        self.columns = temporaries("columns", self.extents, panel, algebra.working)[0]
        (self.diverging,), _ = temporaries("diverging", self.extents, (*self.batch, self.row), ["bool"])

    @property
    def most_bytes(self) -> int:
        """A bound on the blocks' memory, with the operand's copy on a device and the tables of the corner."""
        whole = {*self.problem.reads.values(), *self.problem.outputs, *self.paths, self.diverging}
        return size_of(whole) + 3 * size_of((*self.rows, *self.columns))

    def plan(self) -> Plan:
        """The host waits for nothing until every block has run."""
        plan: Plan = [self._start()]
        blocks = {width: self._block(width) for width in {self.width, self.n % self.width or self.width}}
        for first in range(0, self.n, self.width):
            moves, steps = blocks[min(self.width, self.n - first)]
            plan += [*(move._replace(shift=first * move.shift) for move in moves), *steps]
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

    def _block(self, width: int) -> tuple[list[Rebase], Plan]:
        """The work of a block of so many pivots, after the moves of its views. Those are for one pivot."""
        moves: list[Rebase] = []

        def in_block(arrays: Sequence[Array], *axes: int) -> list[Array]:
            """Views that have only the block's pivots along these axes."""
            views = []
            for array in arrays:
                shape = [width if at - len(array.shape) in axes else n for at, n in enumerate(array.shape)]
                views.append(array._replace(name=f"{array.name}@{axes}", shape=tuple(shape)))
                shift = sum(array.strides[axis] for axis in axes) * dtypes.itemsize(array.dtype)
                moves.append(Rebase(views[-1].name, array, shift))
            return views

        values = self.paths[: self.fields]
        pivots = Pivots.of(self.algebra, {name: self.extents[name] for name in self.batch}, width)
        diverging = in_block([self.diverging], -1)[0] if self.settings.check else None
        return moves, [
            pivots.corner(in_block(values, -2, -1), diverging),
            pivots.panels(in_block(self.paths, -2), in_block(values, -1), self.rows, self.columns),
            self._relax(width),
        ]

    def _relax(self, width: int) -> Step:
        """Applies a block's pivots to every path."""
        algebra, i, j, k = self.algebra, index(self.row), index(self.column), index(_PIVOT)
        term = algebra.times(self._at(self.columns, k, i), self._at(self.rows[: self.fields], k, j))
        accumulator = with_arg(algebra.accumulator, "int32") if self.settings.arg else algebra.accumulator
        old = self._at(self.paths, i, j)
        new = algebra.plus(old[: self.fields], accumulator.finish[: self.fields])
        if self.settings.arg:
            winner = cast(apply("max", accumulator.finish[-1], 0), "int64")
            new += (predecessor(new, old, *self._at(self.rows[-1:], winner, j)),)
        extents, title = {**self.extents, _PIVOT: width}, "paths through a block of pivots"
        return lower(Nest(title, extents, self.problem.free, (_PIVOT,), term, accumulator).writing(old, new))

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

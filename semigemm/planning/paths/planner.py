"""Plans the rows of a closure that belong to some sources, at a cost that follows the edges."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import prod

from semigemm.planning.checks import plan_checks
from semigemm.planning.closure import as_edges, predecessors, with_paths_bounded
from semigemm.planning.integers import plan_by_bounds
from semigemm.planning.lowering import lower
from semigemm.planning.nest import elementwise, temporaries
from semigemm.planning.output import plan_output
from semigemm.planning.paths.edges import TAIL, Edges, Paths, divergence, over_dense_edges
from semigemm.planning.paths.frontier import lower_frontier
from semigemm.planning.paths.rounding import plan_second_search
from semigemm.planning.paths.rounds import plan_rounds
from semigemm.planning.plan import Offer, Plan, Settings
from semigemm.planning.trees import can_round
from semigemm.problem.problem import Problem
from semigemm.scalar.affine import index
from semigemm.scalar.build import apply, where
from semigemm.scalar.dtypes import EXACT
from semigemm.scalar.expr import Expr


def plan_paths(problem: Problem, settings: Settings) -> Plan:
    """`problem` is `rows[s,j] := a[sources[s],j]`; the plan writes those rows of the closure instead.

    For a sparse `a`, it has been through `edges.over_edges`.
    """
    problem, shape = as_edges(problem, settings), problem.outputs[0].shape
    count = shape[-1]
    if 0 in shape:
        return []
    if TAIL not in problem.extents:
        problem = over_dense_edges(problem)

    # A diverging cycle is found before a path has more edges than this, and so before its integers overflow.
    longest = (2 * count + 2) * (1 if problem.algebra.is_selective else count)

    def planned(problem: Problem, widest: str) -> Plan:
        checks = plan_checks(problem.checks, problem.extents) if settings.check else []
        return [*checks, *_plan(with_paths_bounded(problem, settings, longest), settings)]

    return plan_by_bounds(
        with_paths_bounded(problem, settings, longest), settings, prod(shape) * count, planned
    )


def _plan(problem: Problem, settings: Settings) -> Plan:
    algebra = problem.algebra
    in_output = EXACT not in algebra.dtypes and algebra.working == tuple(a.dtype for a in problem.outputs)
    values = (
        problem.outputs
        if in_output
        else temporaries("paths", problem.extents, problem.free, algebra.working)[0]
    )
    paths, cell = (
        Paths(problem, values, predecessors(problem)[0] if settings.arg else None),
        problem.subscripts,
    )
    elements = tuple(array.at(*cell) for array in values)
    writing = elementwise("write the closure", problem.extents, problem.free, elements)
    finish = [] if in_output else plan_output(problem, writing, replace(settings, arg=False))
    if not can_round(algebra):
        return [*_search_or_raise(paths), *finish]
    is_limited = settings.memory_limit is not None  # a limit must hold for any data
    again = partial(plan_second_search, paths, search=_search_or_raise, counted=is_limited)
    return [*_search(paths, again), *finish]


def _search_or_raise(paths: Paths) -> Plan:
    problem = paths.problem
    return _search(
        paths, lambda diverges: plan_checks([divergence(problem.algebra, diverges)], problem.extents)
    )


def _search(paths: Paths, judged: Callable[[Expr], Plan]) -> Plan:
    """`judged` plans what follows the search, from the condition that it has met a diverging cycle."""
    problem, algebra, edges = paths.problem, paths.problem.algebra, Edges.of(paths.problem)

    def in_rounds() -> Plan:
        plan, diverges = plan_rounds(paths)
        return [*plan, *judged(diverges)]

    if edges.tail is not index(TAIL):
        return in_rounds()

    is_source = apply("eq", problem.subscripts[-1], edges.source)
    start = tuple(where(is_source, *pair) for pair in zip(algebra.one, algebra.zero, strict=True))
    elements = [array.at(*problem.subscripts) for array in paths.values]
    (verdicts,), (diverges,) = temporaries("diverges", problem.extents, problem.free[:-1], ["bool"])
    frontier = lower_frontier(paths, verdicts)
    searching: Plan = [
        lower(elementwise("start the paths", problem.extents, problem.free, start).writing(elements)),
        frontier,
        *judged(diverges),
    ]
    if edges.limits or algebra.is_selective:  # the back end is known to take such a frontier
        return searching
    return [Offer("order", frontier, lambda: searching, in_rounds)]

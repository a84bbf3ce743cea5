"""Makes sure that the predecessors of a closure form trees.

In exact arithmetic they do. With floats, a turn round a cycle of length 0 can seem to shorten a path, as in
(0.1 + 5.1) - 5.1 < 0.1, and the cycle's vertices then precede one another. Three steps deal with that, and
each runs only if the one before leaves a doubt:

1. If every vertex is strictly further than its predecessor, there is no loop.
2. Each vertex jumps to its n-th ancestor, by doubling. Only a vertex on or below a loop has one.
3. The host finds the tree of each such source again, and never closes a loop as it does so.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from semigemm.planning.checks import plan_surveys
from semigemm.planning.lowering import lower
from semigemm.planning.nest import elementwise, survey, temporaries
from semigemm.planning.plan import Choice, Host, Plan
from semigemm.problem.operands import Array
from semigemm.problem.problem import Problem
from semigemm.scalar import dtypes
from semigemm.scalar.build import FALSE, all_of, apply, cast, where
from semigemm.scalar.expr import Expr, walk
from semigemm.semiring.accumulator import reducing
from semigemm.semiring.algebra import Algebra
from semigemm.semiring.definition import Semiring

NEVER_ROUND = (
    "var",
    "const",
    "where",
    "max",
    "min",
    "fmax",
    "fmin",
    "lt",
    "le",
    "eq",
    "ne",
    "and",
    "or",
    "not",
    "cast",
)
_NEVER = np.iinfo(np.int64).max


def can_round(algebra: Algebra) -> bool:
    """Whether times does arithmetic on floats."""
    computes = any(expr.op not in NEVER_ROUND for expr in walk(algebra.semiring._times.results))
    return computes and any(map(dtypes.is_float, algebra.dtypes))


def plan_trees(problem: Problem, paths: Sequence[Array], before: Array, counted: bool) -> Plan:
    """Mends `before`, the predecessors on the `paths`. With `counted`, explanations show the worst case."""
    algebra, extents, free, here = problem.algebra, problem.extents, problem.free, problem.subscripts

    def only_if(condition: Expr, plan: Callable[[], Plan], *reads: str) -> Plan:
        looking = survey("look for a loop of predecessors", extents, (condition,), reducing("or", FALSE))
        steps, evidence = plan_surveys("loops", [looking], "bool")
        buffers = (*problem.reads, *reads)
        return [
            *steps,
            Choice(evidence, np.any, lambda found: plan() if found else [], counted, buffers, (before,)),
        ]

    def at_parent(array: Array, parents: Array) -> Expr:
        return array.at(*here[:-1], cast(apply("max", parents.at(*here), 0), "int64"))

    def jumping() -> Plan:
        pair, _ = temporaries("ancestors", extents, free, [before.dtype] * 2)
        plan: Plan = []
        old = before
        for jump in range(before.shape[-1].bit_length()):
            further = where(apply("lt", old.at(*here), 0), -1, at_parent(old, old))
            old = pair[jump % 2]
            plan.append(
                lower(elementwise("jump to an ancestor", extents, free, (further,)).writing([old.at(*here)]))
            )
        return [*plan, *only_if(apply("le", 0, old.at(*here)), partial(regrowing, old), old.name)]

    def regrowing(ancestors: Array) -> Plan:
        edge = tuple(cast(field, "float64") for field in problem.factors[0].element)
        edges, targets = temporaries("edges", extents, free, ["float64"] * len(edge))
        copying = lower(elementwise("copy the edges", extents, free, edge).writing(targets))
        mending = Host((before, ancestors, *edges), (before,), partial(_mended, algebra.semiring))
        return [copying, mending]

    own, parent = tuple(a.at(*here) for a in paths), tuple(at_parent(a, before) for a in paths)
    is_no_further = all_of(apply("eq", *pair) for pair in zip(algebra.plus(own, parent), own, strict=True))
    return only_if(apply("and", apply("le", 0, before.at(*here)), is_no_further), jumping)


def _mended(
    semiring: Semiring, before: np.ndarray, ancestors: np.ndarray, *edges: np.ndarray
) -> list[np.ndarray]:
    """The predecessors, with a new row for each source that has a loop."""
    for graph in np.ndindex(before.shape[:-2]):
        sources = np.flatnonzero((ancestors[graph] >= 0).any(axis=1))
        trees = _grown(semiring, [field[graph] for field in edges], sources)
        before[graph][sources] = np.where(before[graph][sources] < 0, -1, trees)  # a NaN keeps its -1
    return [before]


def _grown(semiring: Semiring, edges: Sequence[np.ndarray], sources: np.ndarray) -> np.ndarray:
    """Bellman-Ford from all the sources at once. In each turn, each takes the first vertex of its queue."""
    count = len(edges[0])
    shape, roots = (len(sources), count), (np.arange(len(sources)), sources)
    best = [np.full(shape, zero, float) for zero in semiring._zero]
    for field, one in zip(best, semiring._one, strict=True):
        field[roots] = one
    before, queued_at = np.full(shape, -1), np.full(shape, _NEVER)
    queued_at[roots] = 0
    for turn in range(1, count * count + 1):
        (rows,) = (queued_at.min(axis=1) < _NEVER).nonzero()
        if not rows.size:
            break
        vertex = queued_at[rows].argmin(axis=1)
        queued_at[rows, vertex] = _NEVER
        old, reached = [field[rows] for field in best], [field[rows, vertex, None] for field in best]
        new = semiring._plus.evaluate(*old, *semiring._times.evaluate(*reached, *(e[vertex] for e in edges)))
        improves: Any = np.any([a != b for a, b in zip(new, old, strict=True)], axis=0)
        improves &= ~np.isnan(new).any(axis=0) & ~_ancestry(before[rows], vertex)
        row, column = improves.nonzero()
        changed = rows[row], column
        for field, values in zip(best, new, strict=True):
            field[changed] = values[improves]
        before[changed], queued_at[changed] = vertex[row], np.minimum(queued_at[changed], turn)
    return before


def _ancestry(before: np.ndarray, vertex: np.ndarray) -> np.ndarray:
    """For each row, a mask of its vertex and of that vertex's ancestors."""
    mask, rows = np.zeros(before.shape, bool), np.arange(len(before))
    while rows.size:
        mask[rows, vertex] = True
        vertex = before[rows, vertex]
        rows, vertex = rows[vertex >= 0], vertex[vertex >= 0]
    return mask

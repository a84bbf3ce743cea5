"""Finds paths in rounds of ordinary steps, on a GPU, under a plus that merges paths instead of picking one.

In a round, each vertex adds up the edges that come to it from the frontier: the vertices that the last round
improved. Nothing is atomic, so the paths are the same in every run.
"""

from collections.abc import Hashable, Sequence

import numpy as np

from semigemm.planning.lowering import lower
from semigemm.planning.nest import Nest, elementwise, fill, temporaries, temporary
from semigemm.planning.paths.edges import TAIL, Edges, Paths, improves
from semigemm.planning.plan import Choice, Plan
from semigemm.planning.ragged import plan_masked
from semigemm.planning.step import Step
from semigemm.scalar.affine import index
from semigemm.scalar.build import FALSE, all_of, apply, cast, const, substitute, where
from semigemm.scalar.expr import Expr
from semigemm.semiring.accumulator import Element, reducing


def plan_rounds(paths: Paths) -> tuple[Plan, Expr]:
    """The search, and the condition that it diverges. The edges must be stored by their heads."""
    assert paths.before is None, "no one path wins"
    return _Rounds(paths).plan()


class _Rounds:
    """Its arrays have the sources as their last axis, so that an edge is read once for them all."""

    def __init__(self, paths: Paths) -> None:
        self._paths, problem = paths, paths.problem
        self._algebra, self._edges, self._extents = problem.algebra, Edges.of(problem), problem.extents
        *rows, self._vertex = problem.free
        self._cell = (*rows[:-1], self._vertex, rows[-1])
        self._best = self._new("best paths", self._algebra.working)
        (self._is_fresh,) = self._new("frontier", ["bool"])
        self._progress = temporary("progress", "int64", (2,))  # the rounds, and whether the last one gained

    def plan(self) -> tuple[Plan, Expr]:
        is_source = apply("eq", index(self._vertex), self._edges.source)
        start = (where(is_source, *pair) for pair in zip(self._algebra.one, self._algebra.zero, strict=True))
        state = (*self._best, self._is_fresh)
        written = (*(load.value for load in state), self._progress)
        buffers = (*self._paths.problem.reads, *(array.name for array in written))
        results = [array.at(*self._paths.problem.subscripts) for array in self._paths.values]
        plan: Plan = [
            self._setting("start the paths", state, (*start, is_source)),
            lower(fill([self._progress], (const(0, "int64"),))),
            Choice(self._progress, self._decide, self._branch, "relax", buffers, written, repeats=True),
            self._setting("write the paths", results, self._best),
        ]
        return plan, self._is_fresh

    def _decide(self, progress: np.ndarray) -> Hashable:
        rounds, has_improved = progress.tolist()
        is_over = rounds > 2 * self._extents[TAIL]  # which is enough to reach a NaN, and to spread it
        return None if is_over or (rounds and not has_improved) else "relax"

    def _branch(self, key: Hashable) -> Plan:
        return [] if key is None else self._round()

    def _round(self) -> Plan:
        algebra, edges = self._algebra, self._edges

        # 1. The sum of the paths through each vertex's edges from the frontier.
        *own, is_fresh = substitute((*self._best, self._is_fresh), {index(self._vertex): edges.tail})
        valid = all_of([*(edges.limits.conditions if edges.limits else ()), is_fresh])
        inner, term = (edges.inner or TAIL,), algebra.times(tuple(own), edges.weight)
        through = self._new("paths through the frontier", algebra.working)
        title = self._paths.problem.title
        nest = Nest(title, self._extents, self._cell, inner, term, algebra.accumulator, valid)

        # 2. It is added to the vertex's own. Those that this changes make the next frontier.
        new = (*algebra.plus(self._best, through), improves(algebra, self._best, through))
        rounds, has_improved = (self._progress.at(const(at)) for at in range(2))
        seen = nest.surveying("look at the frontier", (self._is_fresh,), reducing("or", FALSE))
        return [
            *plan_masked(nest.writing(through)),
            self._setting("improve the paths", (*self._best, self._is_fresh), new),
            lower(seen.writing([has_improved, rounds], [*seen.accumulator.finish, apply("add", rounds, 1)])),
        ]

    def _new(self, name: str, kinds: Sequence[str]) -> Element:
        return temporaries(name, self._extents, self._cell, kinds)[1]

    def _setting(self, title: str, targets: Sequence[Expr], values: Sequence[Expr]) -> Step:
        term = tuple(cast(value, target.dtype) for value, target in zip(values, targets, strict=True))
        return lower(elementwise(title, self._extents, self._cell, term).writing(targets))

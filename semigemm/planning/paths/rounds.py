"""Finds paths in rounds of ordinary steps, for a back end that takes all the vertices at once.

In a round, each vertex looks at the edges that come to it from the frontier: the vertices that the last round
improved. Nothing is atomic, so the paths and their ties are the same in every run.
"""

from collections.abc import Hashable, Sequence

import numpy as np

from semigemm.planning.lowering import lower
from semigemm.planning.nest import Nest, elementwise, fill, survey, temporaries, temporary
from semigemm.planning.paths.edges import TAIL, Edges, Paths, improves, is_undefined
from semigemm.planning.plan import Choice, Plan
from semigemm.planning.ragged import plan_masked
from semigemm.planning.step import Step
from semigemm.scalar.affine import index
from semigemm.scalar.build import FALSE, all_of, apply, cast, const, substitute, where
from semigemm.scalar.expr import Expr
from semigemm.semiring.accumulator import Element, reducing, with_arg

_FIRST_LOOK = 16  # the round after which cycles are first looked for; then after twice as many, and so on


def plan_rounds(paths: Paths) -> tuple[Plan, Expr]:
    """The search, and the condition that it diverges. The edges must be stored by their heads."""
    return _Rounds(paths).plan()


class _Rounds:
    """Its arrays have the sources as their last axis, so that an edge is read once for them all."""

    def __init__(self, paths: Paths) -> None:
        self._paths, problem = paths, paths.problem
        self._algebra, self._edges, self._extents = problem.algebra, Edges.of(problem), problem.extents
        *rows, self._vertex = problem.free
        self._cell, self._tracks = (*rows[:-1], self._vertex, rows[-1]), self._algebra.is_selective
        self._best = self._new("best paths", self._algebra.working)
        self._is_fresh, self._before = self._new("frontier", ["bool", "int64"])
        # The rounds so far, whether the last improved a path, and whether a cycle has been found.
        self._progress = temporary("progress", "int64", (3,))

    def plan(self) -> tuple[Plan, Expr]:
        is_source = apply("eq", index(self._vertex), self._edges.source)
        start = (where(is_source, *pair) for pair in zip(self._algebra.one, self._algebra.zero, strict=True))
        state = (*self._best, self._is_fresh, self._before)
        written = (*(load.value for load in state), self._progress)
        buffers = (*self._paths.problem.reads, *(array.name for array in written))
        results = [array.at(*self._paths.problem.subscripts) for array in self._paths.values]
        found = list(self._best)
        if self._paths.before:
            results.append(self._paths.before.at(*self._paths.problem.subscripts))
            found.append(self._before)
        looking, has_cycle = self._look_for_cycles()
        plan: Plan = [
            self._setting("start the paths", state, (*start, is_source, const(-1, "int64"))),
            lower(fill([self._progress], (const(0, "int64"),))),
            Choice(self._progress, self._decide, self._branch, "relax", buffers, written, repeats=True),
            self._setting("write the paths", results, found),
        ]
        return [*plan, *looking], apply("or", self._is_fresh, has_cycle)

    def _decide(self, progress: np.ndarray) -> Hashable:
        rounds, has_improved, has_cycle = progress.tolist()
        if has_cycle or (rounds and not has_improved):
            return None
        if rounds > 2 * self._extents[TAIL]:  # which is enough to reach a NaN, and to spread it
            return None
        return "look" if rounds >= _FIRST_LOOK and rounds.bit_count() == 1 else "relax"

    def _branch(self, key: Hashable) -> Plan:
        if key is None:
            return []
        if key == "relax" or not self._tracks:
            return self._round()
        looking, has_cycle = self._look_for_cycles()
        noting = survey("note a cycle", self._extents, (has_cycle,), reducing("or", FALSE))
        return [*looking, lower(noting.writing([self._progress.at(const(2))])), *self._round()]

    def _round(self) -> Plan:
        algebra, edges, fields = self._algebra, self._edges, len(self._best)

        # 1. The best path through each vertex's edges from the frontier.
        *own, is_fresh = substitute((*self._best, self._is_fresh), {index(self._vertex): edges.tail})
        valid = all_of([*(edges.limits.conditions if edges.limits else ()), is_fresh])
        inner, term = edges.inner or TAIL, algebra.times(tuple(own), edges.weight)
        accumulator = with_arg(algebra.accumulator, "int64") if self._tracks else algebra.accumulator
        through = self._new("paths through the frontier", [field.dtype for field in accumulator.finish])
        nest = Nest(self._paths.problem.title, self._extents, self._cell, (inner,), term, accumulator, valid)

        # 2. Those that improve a path replace it, and make the next frontier.
        is_better, new = (
            improves(algebra, self._best, through[:fields]),
            algebra.plus(self._best, through[:fields]),
        )
        before = self._before
        if self._tracks and self._extents[inner]:
            (tail,) = substitute([edges.tail], {index(inner): apply("max", through[-1], 0)})
            before = where(is_undefined(new), -1, where(is_better, tail, before))
        rounds, has_improved = (self._progress.at(const(at)) for at in range(2))
        seen = nest.surveying("look at the frontier", (self._is_fresh,), reducing("or", FALSE))
        return [
            *plan_masked(nest.writing(through)),
            self._setting(
                "improve the paths", (*self._best, self._is_fresh, self._before), (*new, is_better, before)
            ),
            lower(seen.writing([has_improved, rounds], [*seen.accumulator.finish, apply("add", rounds, 1)])),
        ]

    def _look_for_cycles(self) -> tuple[Plan, Expr]:
        """Jumps ever further back along the paths. Only on a cycle is there always a vertex before."""
        if not self._tracks:
            return [], FALSE
        ancestors, plan = [self._before, *self._new("ancestors", ["int64"] * 2)], Plan()
        latest = self._before
        for level in range(self._extents[TAIL].bit_length()):
            (further,) = substitute([latest], {index(self._vertex): apply("max", latest, 0)})
            target = ancestors[1 + level % 2]
            plan.append(
                self._setting("look for a cycle", [target], [where(apply("lt", latest, 0), -1, further)])
            )
            latest = target
        return plan, apply("le", 0, latest)

    def _new(self, name: str, kinds: Sequence[str]) -> Element:
        return temporaries(name, self._extents, self._cell, kinds)[1]

    def _setting(self, title: str, targets: Sequence[Expr], values: Sequence[Expr]) -> Step:
        term = tuple(cast(value, target.dtype) for value, target in zip(values, targets, strict=True))
        return lower(elementwise(title, self._extents, self._cell, term).writing(targets))

"""Tells a cycle that diverges from one that only seems to, because floats round.

(0.1 + 0.7) - 0.7 is less than 0.1, so a search takes a cycle of length 0 for a negative one. A search that
has met such a cycle is therefore made again. This time it compares paths by bounds that are rounded towards
the worse, and no cycle can improve those unless it does so in exact arithmetic.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from semigemm.planning.checks import plan_surveys
from semigemm.planning.nest import survey, temporaries
from semigemm.planning.paths.edges import Paths, improves
from semigemm.planning.plan import Choice, Plan
from semigemm.planning.trees import can_round
from semigemm.scalar.build import FALSE, apply, const, where
from semigemm.scalar.expr import Expr
from semigemm.semiring.accumulator import Element, reducing
from semigemm.semiring.algebra import Algebra, algebra_for

_SPACING = 2.0**-52  # of float64, which is at least twice the relative error of one operation


def may_seem_to_diverge(algebra: Algebra) -> bool:
    return algebra.traits.is_extremum and can_round(algebra)


def plan_second_search(paths: Paths, diverges: Expr, search: Callable[[Paths], Plan], counted: bool) -> Plan:
    """Searches again if the first search `diverges`. With `counted`, explanations show that it does."""
    problem, algebra = paths.problem, paths.problem.algebra

    def branch(is_needed: object) -> Plan:
        if not is_needed:
            return []
        bounded = _Bounded(algebra.semiring, algebra.dtypes, ("float64", *algebra.working))
        bounds, _ = temporaries("bounds of paths", problem.extents, problem.free, ["float64"])
        return search(Paths(replace(problem, algebra=bounded), (*bounds, *paths.values), paths.before))

    looking = survey("look for a diverging cycle", problem.extents, (diverges,), reducing("or", FALSE))
    steps, evidence = plan_surveys("cycles", [looking], "bool")
    written = (*paths.values, *([paths.before] if paths.before else []))
    buffers = (*problem.reads, *(array.name for array in written))
    return [*steps, Choice(evidence, np.any, branch, counted, buffers, written)]


@dataclass(frozen=True)
class _Bounded(Algebra):
    """An element is a float64 that is no better than a path's exact value, and then its value as usual."""

    is_selective = True

    def lift(self, element: Element) -> Element:
        return super().lift((*element, *element))

    def plus(self, a: Element, b: Element) -> Element:
        is_better = improves(algebra_for(self.semiring, ("float64",)), a[:1], b[:1])
        return tuple(where(is_better, new, old) for old, new in zip(a, b, strict=True))

    def times(self, a: Element, b: Element) -> Element:
        (bound,) = algebra_for(self.semiring, ("float64",)).times(a[:1], b[:1])
        (value,) = algebra_for(self.semiring, self.working[1:]).times(a[1:], b[1:])
        worse = _SPACING if self.traits.plus == "min" else -_SPACING
        scale = where(apply("lt", bound, 0), const(1 - worse, "float64"), const(1 + worse, "float64"))
        return apply("mul", bound, scale), value

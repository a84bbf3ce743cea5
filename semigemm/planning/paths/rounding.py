"""Tells a cycle that diverges from one that only seems to, because floats round.

(0.1 + 0.7) - 0.7 is less than 0.1, so a search takes a cycle of length 0 for a negative one. A search that
has met such a cycle is therefore made again. This time it compares paths by bounds that are rounded towards
the worse, and no cycle can improve those unless it does so in exact arithmetic.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations

import numpy as np

from semigemm.planning.checks import plan_surveys
from semigemm.planning.nest import survey, temporaries
from semigemm.planning.paths.edges import Paths, improves
from semigemm.planning.plan import Choice, Plan
from semigemm.planning.trees import NEVER_ROUND
from semigemm.scalar.build import FALSE, all_of, apply, cast, where
from semigemm.scalar.dtypes import is_float
from semigemm.scalar.expr import Expr, walk
from semigemm.semiring.accumulator import Element, reducing
from semigemm.semiring.algebra import Algebra

_SPACING = 2.0**-52  # of float64, which is at least twice the relative error of one operation


def plan_second_search(paths: Paths, diverges: Expr, search: Callable[[Paths], Plan], counted: bool) -> Plan:
    """Searches again if the first search `diverges`. With `counted`, explanations show that it does."""
    problem, algebra = paths.problem, paths.problem.algebra

    def branch(is_needed: object) -> Plan:
        if not is_needed:
            return []
        bounded = _Bounded.of(algebra)
        bounds, _ = temporaries("bounds of paths", problem.extents, problem.free, bounded.wide.working)
        return search(Paths(replace(problem, algebra=bounded), (*bounds, *paths.values), paths.before))

    looking = survey("look for a diverging cycle", problem.extents, (diverges,), reducing("or", FALSE))
    steps, evidence = plan_surveys("cycles", [looking], "bool")
    written = (*paths.values, *([paths.before] if paths.before else []))
    buffers = (*problem.reads, *(array.name for array in written))
    return [*steps, Choice(evidence, np.any, branch, counted, buffers, written)]


@dataclass(frozen=True, kw_only=True)
class _Bounded(Algebra):
    """An element is a bound that is no better than a path's exact value, and then its value as usual."""

    usual: Algebra
    wide: Algebra  # that of the bounds, whose floats are float64

    @classmethod
    def of(cls, usual: Algebra) -> "_Bounded":
        kinds = zip(usual.dtypes, usual.working, strict=True)
        wide = replace(usual, working=tuple("float64" if is_float(own) else held for own, held in kinds))
        return cls(usual.semiring, usual.dtypes, wide.working + usual.working, usual=usual, wide=wide)

    @cached_property
    def is_selective(self) -> bool:
        return self.usual.is_selective

    def lift(self, element: Element) -> Element:
        return self.wide.lift(element) + self.usual.lift(element)

    def plus(self, a: Element, b: Element) -> Element:
        count, both = len(self.dtypes), b
        if not self.is_selective:
            both = self.wide.plus(a[:count], b[:count]) + self.usual.plus(a[count:], b[count:])
        is_better = improves(self.wide, a[:count], b[:count])
        return tuple(where(is_better, new, old) for old, new in zip(a, both, strict=True))

    def times(self, a: Element, b: Element) -> Element:
        count = len(self.dtypes)
        product = self.wide.times(a[:count], b[:count])
        bounds = list(product)
        for at in (at for at, dtype in enumerate(self.dtypes) if is_float(dtype)):
            # Plus says which way is worse. An exact field is left alone, so that the next still breaks ties.
            larger, smaller = (
                (*product[:at], apply("mul", product[at], 1 + by), *product[at + 1 :])
                for by in (_SPACING, -_SPACING)
            )
            worse = where(improves(self.wide, larger, smaller), larger[at], smaller[at])
            bounds[at] = where(_is_exact(product[at], {*a, *b}), product[at], worse)
        return (*bounds, *self.usual.times(a[count:], b[count:]))


def _is_exact(value: Expr, given: set[Expr]) -> Expr:
    """A condition under which nothing has been rounded in working out a float64 from those given."""
    conditions: list[Expr] = []
    for expr in walk([value], given.__contains__):
        if expr in given or not is_float(expr.dtype) or expr.op in NEVER_ROUND:
            continue
        if expr.op == "add":  # taking away the larger term is always exact
            conditions += (apply("eq", apply("sub", expr, x), y) for x, y in permutations(expr.args))
        elif expr.op == "mul":  # a float64 holds the product of two float32s
            conditions += (apply("eq", cast(cast(x, "float32"), "float64"), x) for x in expr.args)
        else:
            return FALSE
    return all_of(conditions)

"""Integer max-plus and min-plus as a plain add and compare, where the data's range allows."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace

import numpy as np

from semigemm.planning.checks import survey
from semigemm.planning.nest import scan
from semigemm.planning.plan import Choice, Plan
from semigemm.problem.problem import Problem
from semigemm.scalar import dtypes
from semigemm.scalar.build import FALSE, apply, cast, const, where
from semigemm.scalar.expr import Expr
from semigemm.semiring.accumulator import Element, folding
from semigemm.semiring.algebra import Algebra, identity

_HEADROOM = 7  # finite values stay within 1/7 of the range, so that no sum with a stand-in is among theirs


@dataclass(frozen=True)
class Bounded(Algebra):
    """For two factors whose finite sums fit. With `stand_in`, a zero is half the dtype's limit."""

    stand_in: bool = False

    def lift(self, element: Element) -> Element:
        (value,), limit = element, self.zero[0].value
        working = cast(value, self.working[0])
        return (where(self._is_sentinel(0, value), limit // 2, working) if self.stand_in else working,)

    def times(self, a: Element, b: Element) -> Element:
        return (apply("add", *a, *b),)

    def lower(self, element: Element, into: tuple[str, ...]) -> Element:
        (value,), reach = element, 2 * (dtypes.limits(self.working[0])[1] // _HEADROOM)
        if not self.stand_in:
            return (self.convert(0, value, into[0]),)
        is_zero = apply("lt", value, -reach) if self.zero[0].value < 0 else apply("lt", reach, value)
        return (where(is_zero, identity(self.semiring._zero[0], into[0]), cast(value, into[0])),)

    def misfit(self, element: Element, into: tuple[str, ...]) -> Expr:
        return FALSE


def is_tropical(algebra: Algebra) -> bool:
    """Whether this is max-plus or min-plus on integers."""
    semiring = algebra.semiring
    operations = semiring._plus.operation, semiring._times.operation, *semiring._zero
    tropical = operations in (("max", "add", -math.inf), ("min", "add", math.inf))
    return tropical and algebra.exact[0]


def plan_by_range(problem: Problem, result: str, plan: Callable[[Problem], Plan], limited: bool) -> Plan:
    """Scans both factors, and plans the problem in the narrowest algebra that is exact for their values."""
    algebra, dtype = problem.algebra, problem.algebra.dtypes[0]
    least, greatest = (const(limit, dtype) for limit in dtypes.limits(dtype))
    extremes = folding(
        (greatest, least, const(0, dtype)), lambda a, b: tuple(map(apply, ("min", "max", "max"), a, b))
    )
    scans = []
    for (value,), _ in problem.factors:
        is_zero = algebra._is_sentinel(0, value)
        term = where(is_zero, greatest, value), where(is_zero, least, value), cast(is_zero, dtype)
        scans.append(scan("scan the range", problem.extents, term, extremes))
    steps, evidence = survey("ranges", scans, dtype)
    candidates = ("int16", "int32", "int64")[dtypes.itemsize(dtype) > 2 :]
    fitting = algebra.finite_range(0, result if dtypes.is_integer(result) else dtype)

    def decide(found: np.ndarray) -> tuple[str, bool] | None:
        finite = [(low, high) if low <= high else (0, 0) for low, high, _ in found.tolist()]
        low, high = (sum(ends) for ends in zip(*finite, strict=True))
        largest, has_zero = max(abs(end) for ends in finite for end in ends), bool(found[:, 2].any())
        for working in candidates if fitting[0] <= low and high <= fitting[1] else ():
            limit = dtypes.limits(working)[1]
            if largest <= limit // _HEADROOM if has_zero else max(largest, -low, high) < limit:
                return working, has_zero
        return None

    def branch(key: Hashable) -> Plan:
        if not isinstance(key, tuple):
            return plan(problem)
        return plan(
            replace(problem, algebra=Bounded(algebra.semiring, algebra.dtypes, key[:1], (False,), key[1]))
        )

    counted = None if limited else (candidates[0], False)  # a memory limit must hold for any data
    return [*steps, Choice(evidence, decide, branch, counted)]

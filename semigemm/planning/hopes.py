"""Picks bounds for a problem's integers before they are surveyed, for a device that chooses its own kernels.

A checked call plans for the bounds that it has found. An unchecked one must have its plans ready. So it plans
for the widest bounds that still allow the narrowest arithmetic, and again for any data.
"""

from bisect import bisect_left
from collections.abc import Sequence

from semigemm.problem.bounding import bounded, with_bounds
from semigemm.problem.operands import Array
from semigemm.problem.problem import Problem
from semigemm.scalar import dtypes
from semigemm.scalar.bounds import Bounds
from semigemm.scalar.build import all_of, apply, const
from semigemm.scalar.expr import Expr

Hope = tuple[Bounds, ...]
"""Bounds for each of a problem's leaves."""

_MOST_BITS = 62


def hoped_bounds(problem: Problem, leaves: Sequence[Expr], arg: bool) -> list[Hope]:
    """The bounds that are worth a plan: one set for finite data, and one with the leaves' infinities."""
    if len(problem.factors) > 2 or not problem.reduced:  # each of many steps would be queued several times
        return []

    def arithmetic(hope: Hope, widest: str = "int32") -> tuple[type, tuple[str, ...]]:
        narrower = with_bounds(problem, dict(zip(leaves, hope, strict=True)))
        algebra = bounded(narrower, check=False, arg=arg, widest=widest).algebra
        return type(algebra), algebra.working

    def widest_hope(is_finite: bool) -> Hope:
        def up_to(bits: int) -> Hope:
            return tuple(_clipped(leaf.value, 2**bits, is_finite) for leaf in leaves)

        narrowest = arithmetic(up_to(0))
        return up_to(
            bisect_left(range(_MOST_BITS), True, key=lambda b: arithmetic(up_to(b + 1)) != narrowest)
        )

    _, for_any_data = arithmetic(tuple(leaf.value for leaf in leaves), "int64")
    hopes = dict.fromkeys(map(widest_hope, (True, False)))
    return [hope for hope in hopes if arithmetic(hope)[1] != for_any_data]


def within(hope: Hope, leaves: Sequence[Expr], evidence: Array) -> Expr:
    """Whether the data is within the bounds, given a row for each leaf as `integers.survey_of` writes it."""
    conditions: list[Expr] = []
    for row, (leaf, bounds) in enumerate(zip(leaves, hope, strict=True)):
        low, high, *ends = (evidence.at(const(row), const(at)) for at in range(evidence.shape[1]))
        conditions += apply("le", bounds.low, low), apply("le", high, bounds.high)
        limits = dtypes.limits(leaf.args[0].dtype)
        if leaf.args[0].dtype == "uint64":  # whose upper half the evidence holds as negative numbers
            limits = 0, -1
            conditions.append(apply("le", 0, high))
        for infinity, end in zip(sorted(leaf.value.infinities), ends, strict=False):
            if infinity not in bounds.infinities:
                conditions.append(apply("ne", end, limits[infinity > 0]))
    return all_of(conditions)


def _clipped(given: Bounds, magnitude: int, is_finite: bool) -> Bounds:
    infinities = frozenset() if is_finite else given.infinities
    return Bounds(max(given.low, -magnitude), min(given.high, magnitude), infinities)

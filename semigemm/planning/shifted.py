"""The log semiring as an ordinary product of shifted exponentials, where the data's spread allows.

    log Σ exp(a + b) = max a + max b + log Σ exp(a - max a) · exp(b - max b)

takes an exp for each element instead of each term. It is used only when no product can underflow.
`passes.gradient.shifted` builds the gradient from the same `Shift`. It has the product's result to judge the
risk by, so it surveys no spreads.
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

from semigemm.planning.cases import plan_cases
from semigemm.planning.checks import plan_surveys
from semigemm.planning.lowering import lower
from semigemm.planning.nest import Nest, Write, temporaries
from semigemm.planning.plan import Choice, Plan
from semigemm.planning.sides import Sides
from semigemm.scalar.build import apply, const, substitute, where
from semigemm.scalar.expr import Expr, var
from semigemm.semiring.accumulator import folding, log_sum_exp, reducing

_WIDEST_SPREAD = {"float32": 80, "float64": 700}  # exp(-spread) is still a normal number


def is_log_zero(value: Expr) -> Expr:
    """Whether the value is -inf, which adds nothing to a log-sum."""
    return apply("eq", value, -math.inf)


class Shift(NamedTuple):
    """What is subtracted from a row of values, so that their exponentials are at most 1."""

    amount: Expr

    @classmethod
    def below(cls, greatest: Expr) -> "Shift":
        """The shift for values that have this greatest one. Values that are all -inf stay as they are."""
        return cls(where(is_log_zero(greatest), 0, greatest))

    def weight(self, value: Expr) -> Expr:
        """exp(value - amount), for a value that is no greater than that."""
        return apply("decay", apply("sub", value, self.amount))


def total_shift(shifts: Iterable[Shift]) -> Expr:
    """The logarithm of the factor by which a product of weights falls short."""
    return reduce(partial(apply, "add"), (shift.amount for shift in shifts))


def shifted_exponentials(nest: Nest, sides: Sides, check: bool) -> Plan | None:
    """None if the nest is not a log-semiring product."""
    dtype = nest.accumulator.dtypes[0]
    if dtype not in _WIDEST_SPREAD or nest.accumulator != log_sum_exp(dtype):
        return None
    if sides.roots[1:] != (apply("add", var("a0", dtype), var("b0", dtype)),):
        return None
    low, high = const(-math.inf, dtype), const(math.inf, dtype)
    extremes = folding((low, high), lambda a, b: (apply("max", a[0], b[0]), apply("min", a[1], b[1])))
    plan: Plan = []
    shifts, weights, spreads = [], [], []
    for name, value, own in (("rows", sides.left[0], sides.rows), ("columns", sides.right[0], sides.columns)):
        _, (peak, spread) = temporaries(name, nest.extents, (*sides.batch, *own), [dtype] * 2)
        finite = where(is_log_zero(value), high, value)
        survey = nest.surveying(f"find the {name}' peaks", (value, finite), extremes, (*sides.batch, *own))
        greatest, least = extremes.state
        values = Shift.below(greatest).amount, where(is_log_zero(greatest), 0, apply("sub", greatest, least))
        plan.append(lower(survey.writing((peak, spread), values)))
        shifts.append(Shift(peak))
        weights.append(shifts[-1].weight(value))
        spreads.append(nest.surveying("find the widest spread", (spread,), reducing("max", const(0, dtype))))
    total = reducing("add", const(0, dtype))
    state = dict(zip(nest.accumulator.state, (total_shift(shifts), *total.state), strict=True))
    writes = tuple(Write(target, *substitute([value], state)) for target, value in nest.writes)
    fast = replace(nest, term=(apply("mul", *weights),), accumulator=total, writes=writes)
    surveys, evidence = plan_surveys("spreads", spreads, dtype)
    choice = Choice(
        evidence,
        decide=lambda found: sum(found.ravel().tolist()) <= _WIDEST_SPREAD[dtype],  # false for NaN too
        branch=lambda narrow: [lower(fast if narrow else nest)],
        usual=True,
        buffers=fast.buffers,
        writes=nest.written,
    )
    if check:
        return [*plan, *surveys, choice]
    spread = apply("add", *(evidence.at(const(side), const(0)) for side in range(2)))
    return [*plan, *surveys, *plan_cases(choice, {True: apply("le", spread, _WIDEST_SPREAD[dtype])}, False)]

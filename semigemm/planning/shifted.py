"""The log semiring as an ordinary product of shifted exponentials, where the data's spread allows.

    log Σ exp(a + b) = max a + max b + log Σ exp(a - max a) · exp(b - max b)

takes an exp for each element instead of each term. It is used only when no product can underflow.
The gradient of a log product is built from the same shifts and exponentials.
"""

import math
from dataclasses import replace

from semigemm.planning.checks import plan_surveys
from semigemm.planning.lowering import lower
from semigemm.planning.nest import Nest, Write, temporaries
from semigemm.planning.plan import Choice, Plan
from semigemm.planning.sides import Sides
from semigemm.scalar.build import apply, const, substitute, where
from semigemm.scalar.expr import Expr, var
from semigemm.semiring.accumulator import folding, log_sum_exp, reducing

_WIDEST_SPREAD = {"float32": 80, "float64": 700}  # exp(-spread) is still a normal number


def shift_for(greatest: Expr) -> Expr:
    """What to subtract from values that have this greatest one. Values that are all -inf stay as they are."""
    return where(apply("eq", greatest, -math.inf), 0, greatest)


def shifted_exponential(value: Expr, shift: Expr) -> Expr:
    """exp(value - shift), for a value that is no greater than its shift."""
    return apply("decay", apply("sub", value, shift))


def shifted_exponentials(nest: Nest, sides: Sides) -> Plan | None:
    """None if the nest is not a log-semiring product."""
    dtype = nest.accumulator.dtypes[0]
    if dtype not in _WIDEST_SPREAD or nest.accumulator != log_sum_exp(dtype):
        return None
    if sides.roots[1:] != (apply("add", var("a0", dtype), var("b0", dtype)),):
        return None
    low, high = const(-math.inf, dtype), const(math.inf, dtype)
    extremes = folding((low, high), lambda a, b: (apply("max", a[0], b[0]), apply("min", a[1], b[1])))
    plan: Plan = []
    peaks, weights, spreads = [], [], []
    for name, value, own in (("rows", sides.left[0], sides.rows), ("columns", sides.right[0], sides.columns)):
        _, (peak, spread) = temporaries(name, nest.extents, (*sides.batch, *own), [dtype] * 2)
        finite = where(apply("eq", value, low), high, value)
        survey = nest.surveying(f"find the {name}' peaks", (value, finite), extremes, (*sides.batch, *own))
        greatest, least = extremes.state
        empty = apply("eq", greatest, low)
        values = shift_for(greatest), where(empty, 0, apply("sub", greatest, least))
        plan.append(lower(survey.writing((peak, spread), values)))
        peaks.append(peak)
        weights.append(shifted_exponential(value, peak))
        spreads.append(nest.surveying("find the widest spread", (spread,), reducing("max", const(0, dtype))))
    total = reducing("add", const(0, dtype))
    state = dict(zip(nest.accumulator.state, (apply("add", *peaks), *total.state), strict=True))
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
    return [*plan, *surveys, choice]

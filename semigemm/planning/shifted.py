"""The log semiring as an ordinary product of shifted exponentials, where the data's spread allows.

    log Σ exp(a + b) = max a + max b + log Σ exp(a - max a) · exp(b - max b)

takes an exp for each element instead of each term. It is right whenever no product can underflow, which a
survey of the spreads shows. It is also right where the sum is so large that what underflowed does not count.
So on wider data a GPU tries it anyway, and takes an exp for each term only if some sum came out too small.
`passes.gradient.shifted` builds the gradient from the same `Shift`. It has the product's result to judge the
risk by, so it surveys no spreads.
"""

import math
from collections.abc import Hashable, Iterable
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from semigemm.planning.cases import plan_cases
from semigemm.planning.checks import plan_surveys
from semigemm.planning.lowering import lower
from semigemm.planning.nest import Nest, Write, names_in, temporaries
from semigemm.planning.plan import Choice, Plan
from semigemm.planning.sides import Sides
from semigemm.planning.step import Step
from semigemm.scalar.affine import size
from semigemm.scalar.build import FALSE, all_of, apply, cast, const, substitute, where
from semigemm.scalar.dtypes import is_float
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


def is_log_product(nest: Nest, sides: Sides) -> bool:
    """Whether the nest takes the log-sum of a left value plus a right one."""
    dtype = nest.accumulator.dtypes[0]
    return (
        dtype in _WIDEST_SPREAD
        and nest.accumulator == log_sum_exp(dtype)
        and sides.roots[1:] == (apply("add", var("a0", dtype), var("b0", dtype)),)
    )


class _Surveyed(NamedTuple):
    """A side's value, with the shift and the spread of its row or column."""

    value: Expr
    shift: Shift
    spread: Expr  # the greatest value less the least finite one, or -inf if none is finite


def shifted_exponentials(nest: Nest, sides: Sides, check: bool, on_host: bool) -> Plan | None:
    """None if the nest is not a log-semiring product."""
    if not is_log_product(nest, sides):
        return None
    dtype = nest.accumulator.dtypes[0]
    first, left = _survey(nest, "rows", sides.left[0], (*sides.batch, *sides.rows))
    second, right = _survey(nest, "columns", sides.right[0], (*sides.batch, *sides.columns))
    widest = reducing("max", const(0, dtype))
    spreads = [nest.surveying("find the widest spread", (side.spread,), widest) for side in (left, right)]
    surveys, evidence = plan_surveys("spreads", spreads, dtype)
    weights = [side.shift.weight(side.value) for side in (left, right)]
    fast = _summing(nest, weights, total_shift([left.shift, right.shift]), var("s0", dtype))

    # A trial's products may be subnormal, which stalls some CPUs.
    may_try = not on_host and _can_be_redone(nest)

    def branch(is_narrow: Hashable) -> Plan:
        if is_narrow:
            return [lower(fast)]
        return _plan_trial(nest, left, right, check) if may_try else [lower(nest)]

    choice = Choice(
        evidence,
        decide=lambda found: sum(found.ravel().tolist()) <= _WIDEST_SPREAD[dtype],  # false for NaN too
        branch=branch,
        usual=True,
        buffers=(*fast.buffers, *names_in([left.spread, right.spread])),
        writes=nest.written,
    )
    if check:
        return [first, second, *surveys, choice]
    spread = apply("add", *(evidence.at(const(side), const(0)) for side in range(2)))
    cases = {True: apply("le", spread, _WIDEST_SPREAD[dtype])}
    return [first, second, *surveys, *plan_cases(choice, cases, False)]


def _survey(nest: Nest, name: str, value: Expr, kept: tuple[str, ...]) -> tuple[Step, _Surveyed]:
    """The step that finds a side's shift and spread for each value of the `kept` indices."""
    dtype = value.dtype
    low, high = const(-math.inf, dtype), const(math.inf, dtype)
    extremes = folding((low, high), lambda a, b: (apply("max", a[0], b[0]), apply("min", a[1], b[1])))
    _, (peak, spread) = temporaries(name, nest.extents, kept, [dtype] * 2)
    finite = where(is_log_zero(value), high, value)
    survey = nest.surveying(f"find the {name}' peaks", (value, finite), extremes, kept)
    greatest, least = extremes.state
    values = Shift.below(greatest).amount, apply("sub", greatest, least)
    return lower(survey.writing((peak, spread), values)), _Surveyed(value, Shift(peak), spread)


def _summing(nest: Nest, weights: list[Expr], peak: Expr, total: Expr) -> Nest:
    """The nest as a sum `s0` of products of weights. `peak` and `total` stand for the log-sum's state."""
    state = dict(zip(nest.accumulator.state, (peak, total), strict=True))
    writes = tuple(Write(target, *substitute([value], state)) for target, value in nest.writes)
    accumulator = reducing("add", const(0, total.dtype))
    return replace(nest, term=(apply("mul", *weights),), accumulator=accumulator, writes=writes)


def _can_be_redone(nest: Nest) -> bool:
    """Whether the nest reads nothing that it writes, and its first target can hold a NaN."""
    read = names_in([*nest.term, *(write.value for write in nest.writes)])
    return is_float(nest.writes[0].target.dtype) and not any(array.name in read for array in nest.written)


def _plan_trial(nest: Nest, left: _Surveyed, right: _Surveyed, check: bool) -> Plan:
    """Tries shifted exponentials on wide data, and runs the nest itself if any output may be inexact."""
    dtype = nest.accumulator.dtypes[0]
    info, total = np.finfo(dtype), var("s0", dtype)

    # 1. Weights are scaled up to `top`, so that they use the exponents above 1 too.
    top = 2.0 ** (3 * info.maxexp // 8)
    halves = (apply("mul", apply("sub", side.value, side.shift.amount), 0.5) for side in (left, right))
    roots = (apply("mul", apply("decay", half), math.sqrt(top)) for half in halves)
    weights = [apply("mul", root, root) for root in roots]

    # 2. The scale is divided out exactly, unless that would underflow. Then it joins the shifts.
    is_large, peak = apply("le", 1, total), total_shift([left.shift, right.shift])
    trial = _summing(
        nest,
        weights,
        where(is_large, peak, apply("sub", peak, 2 * math.log(top))),
        where(is_large, apply("mul", total, top**-2), total),
    )

    # 3. Underflow takes at most `tiny * top` from each term. An output where that could show becomes NaN.
    terms = cast(size("terms", nest.volume(nest.reduced)), dtype)
    least = apply("mul", terms, float(info.tiny) * top / float(info.epsneg))
    is_narrow = apply("le", apply("add", left.spread, right.spread), _WIDEST_SPREAD[dtype])
    is_sure = all_of([apply("or", is_narrow, apply("le", least, total)), apply("lt", total, math.inf)])
    (target, value), *others = trial.writes
    marked = Write(target, where(is_sure, value, const(math.nan, value.dtype)))
    trial = replace(trial, writes=(marked, *others))

    # 4. If there is a NaN, the nest itself overwrites the outputs.
    search = nest.surveying("check the trial", (apply("ne", target, target),), reducing("or", FALSE))
    surveys, evidence = plan_surveys("any inexact", [search], "bool")
    choice = Choice(
        evidence,
        decide=lambda found: bool(found.any()),
        branch=lambda again: [lower(nest)] if again else [],
        buffers=nest.buffers,
        writes=nest.written,
    )
    choosing = [choice] if check else plan_cases(choice, {True: evidence.at(const(0), const(0))}, False)
    return [lower(trial), *surveys, *choosing]

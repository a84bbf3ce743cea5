"""The weight of each term of a log-sum, such that the weights add up to 1 at any scale.

A term weighs exp(term - output), but a large output has been rounded: in float32, two terms of 1e8 give 1e8,
and each would weigh 1. The sum therefore also writes a correction, here 1/2, which scales every weight.
"""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from semigemm.passes.gradient.problems import term_of, valid_of
from semigemm.problem.operands import Array
from semigemm.problem.problem import Factor, Problem, result_variables
from semigemm.scalar.build import apply, const, where
from semigemm.scalar.expr import Expr
from semigemm.scalar.rounding import repeatable
from semigemm.semiring.accumulator import Accumulator, log_sum_exp
from semigemm.semiring.algebra import Algebra, algebra_for
from semigemm.semiring.definition import Semiring


def _plus(a: Any, b: Any) -> tuple[Any, Any]:
    peak = np.maximum(a.peak, b.peak)
    return peak, sum(x.total * np.where(x.peak == peak, 1, np.exp(x.peak - peak)) for x in (a, b))


def _times(a: Any, b: Any) -> tuple[Any, Any]:
    return a.peak + b.peak, a.total * b.total


_SCALED = Semiring("total · exp(peak)", _plus, _times, (-math.inf, 0), (0, 1), fields=("peak", "total"))


class _OneExpATerm(Algebra):
    @cached_property
    def accumulator(self) -> Accumulator:
        merging = log_sum_exp(self.working[0]).merging()
        return replace(merging, finish=merging.state)


def peak_and_total(dtype: str) -> Algebra:
    """The algebra of numbers that are kept as total · exp(peak), so that none overflows."""
    plain = algebra_for(_SCALED, (dtype, dtype))
    return _OneExpATerm(*(getattr(plain, name) for name in plain.__dataclass_fields__))


def with_correction(problem: Problem) -> Problem:
    """The log-sum as a problem with a second output, the correction that `weight_of` reads."""
    (dtype,), (zero,) = problem.algebra.dtypes, problem.algebra.zero
    algebra, one = peak_and_total(dtype), const(1, dtype)
    peak, total = result_variables(algebra)
    if math.isfinite(zero.value):  # a stand-in for -inf, such as -1e30
        peak, total = algebra.plus((peak, total), (zero, one))
    output = repeatable(apply("add", peak, apply("log", total)))
    rise = where(apply("eq", output, peak), 0, apply("sub", output, peak))  # the two may be infinite
    return replace(
        problem,
        algebra=algebra,
        factors=(Factor((repeatable(term_of(problem)), one), valid_of(problem)),),
        finaliser=(output, apply("div", apply("exp", rise), apply("max", total, 1))),
        outputs=(problem.outputs[0], _correction(problem)),
    )


def weight_of(problem: Problem) -> tuple[Expr, Expr]:
    """A term's rough weight and its output's correction, once `with_correction(problem)` has run.

    Their product is the weight. Terms of +inf share the whole weight.
    """
    gap = apply("sub", repeatable(term_of(problem)), subtrahend(problem))
    return apply("decay", where(apply("le", gap, 0), gap, 0)), _correction(problem).at(*problem.subscripts)


def subtrahend(problem: Problem) -> Expr:
    """A log-sum's output, or +inf where that is -inf, so that exp(term - this) is 0 there and not NaN."""
    output = problem.outputs[0].at(*problem.subscripts)
    return where(apply("eq", output, -math.inf), math.inf, output)


def _correction(problem: Problem) -> Array:
    return problem.outputs[0]._replace(name=f"correction of {problem.outputs[0].name}")

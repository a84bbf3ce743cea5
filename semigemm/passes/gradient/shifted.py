"""The gradient of a log-sum as ordinary products, where the data allows.

    exp(a + b - output) = exp(a - max a) · exp(b - max b) · exp(max a + max b - output)

takes an exp for each element instead of each term. While the last factor is modest, a term that the first
two lose to underflow has no weight to speak of. A large output has lost the digits that the last factor
needs, which is then found as 1 / Σ exp(a - max a) · exp(b - max b), at the cost of one more product.
"""

import math
import sys
from collections.abc import Collection
from typing import NamedTuple

from semigemm.passes.gradient.adjoints import Backward, Share, adjoints, seed_of
from semigemm.passes.gradient.problems import (
    MAXIMUM,
    contraction,
    elements_held,
    extents_of,
    factor_indices,
    is_log_sum,
    new_element,
)
from semigemm.passes.gradient.weighted import weighted
from semigemm.passes.gradient.weights import subtrahend
from semigemm.planning.shifted import Shift, is_log_zero, total_shift
from semigemm.problem.problem import Factor, Problem
from semigemm.scalar.build import all_of, apply, const, where
from semigemm.scalar.derivatives import scaled
from semigemm.scalar.expr import Expr, is_load
from semigemm.scalar.rounding import repeatable, unfused

_LARGEST_EXPONENT = {"float32": 40, "float64": 300}  # of the last factor: under half of the dtype's range
_MODEST = {"float32": 2.0**10, "float64": 2.0**20}  # below these, a rounding moves a weight by 3e-5 or 6e-11
_LEAST_REUSE = 8  # terms for each element


class Shortcut(NamedTuple):
    """A faster backward pass, which is right if the risk is at most `most_risk`.

    The risk is the output of the last problem of `survey`. With no survey, it is the previous shortcut's.
    """

    survey: tuple[Problem, ...]
    most_risk: float
    backward: Backward


def is_shiftable(problem: Problem, least_work: int) -> bool:
    """Whether the problem is a log-semiring product of at least so many terms, which reuses its elements."""
    is_product = is_log_sum(problem) and problem.algebra.traits.times_is_sum
    if not (is_product and problem.reduced) or problem.scatters:
        return False
    largest = max(*(_volume(problem, f) for f in problem.factors), math.prod(problem.outputs[0].shape))
    return math.prod(extents_of(problem).values()) >= max(least_work, _LEAST_REUSE * largest)


def shortcuts(problem: Problem, wanted: Collection[str]) -> list[Shortcut]:
    """The faster passes of a shiftable problem, in the order in which to try them."""
    shifted = _Shifted(problem, wanted)
    found = [shifted.by_output()]
    if all(_volume(problem, factor) <= elements_held(problem) for factor in problem.factors):
        found.append(Shortcut((), sys.float_info.max, weighted(problem, wanted)))
    return [*found, shifted.by_total()]


def _volume(problem: Problem, factor: Factor) -> int:
    return math.prod(extents_of(problem, factor_indices(factor)).values())


class _Shifted:
    """Each factor's peaks and its shifted exponentials, and the two ways to scale their product."""

    def __init__(self, problem: Problem, wanted: Collection[str]) -> None:
        self.problem, self.wanted, (self.dtype,) = problem, wanted, problem.algebra.dtypes
        self.output = problem.outputs[0].at(*problem.subscripts)
        self.is_empty = is_log_zero(self.output)
        self.finding_peaks: list[Problem] = []
        self.finding_weights: list[Problem] = []
        self.shifts: list[Shift] = []
        self.weights: list[Factor] = []
        for at, factor in enumerate(problem.factors):
            value, indices = repeatable(factor.element[0]), factor_indices(factor)
            free = tuple(name for name in indices if name in problem.free)
            peak = self._kept(f"peaks {at}", Factor((value,), factor.valid), free, self.finding_peaks)
            self.shifts.append(shift := Shift.below(peak))
            weight = shift.weight(apply("min", value, shift.amount))  # a padded read may exceed it
            if _volume(problem, factor) <= elements_held(problem):
                weight = self._kept(f"weights {at}", Factor((weight,)), indices, self.finding_weights)
            self.weights.append(Factor((weight,), factor.valid))

    def by_output(self) -> Shortcut:
        """Trusts the output. The risk is infinite where that would lose digits, or the seed is huge."""
        seed, survey, prelude = seed_of(self.problem), [*self.finding_peaks], [*self.finding_weights]
        exponent = apply("sub", total_shift(self.shifts), subtrahend(self.problem))
        rounded = (self.output, *(shift.amount for shift in self.shifts))
        modest = (apply("lt", apply("abs", x), _MODEST[self.dtype]) for x in rounded)
        rounds_alike = all(unfused(value) is value for (value,), _ in self.problem.factors)
        is_precise = all_of([*modest, const(rounds_alike)])
        risk = where(is_precise, apply("div", exponent, _LARGEST_EXPONENT[self.dtype]), math.inf)
        is_bounded = apply("lt", apply("abs", seed), math.exp(_LARGEST_EXPONENT[self.dtype]))
        risk = where(is_bounded, where(self.is_empty, 0, risk), math.inf)
        self._kept("spread", Factor((risk,)), (), survey)
        backward = self._backward(apply("mul", seed, apply("exp", exponent)), prelude)
        is_finite = all(is_load(value) for (value,), _ in self.problem.factors)  # so that each slope is 1
        return Shortcut(tuple(survey), 1, backward._replace(is_finite=is_finite))

    def by_total(self) -> Shortcut:
        """Adds up the weights and divides by that, which is right at any scale. It follows `by_output`."""
        problem, extents = self.problem, extents_of(self.problem)
        total = new_element(f"total weight of {problem.outputs[0].name}", self.dtype, problem.free, extents)
        adding = contraction(f"total weight of {problem.title}", total, self.weights, extents)
        survey = [*self.finding_weights, adding]
        share = where(self.is_empty, 0, apply("div", 1, total))
        self._kept("spread", Factor((share,)), (), survey)
        backward = self._backward(scaled(seed_of(problem), share), [])
        return Shortcut(tuple(survey), math.exp(_LARGEST_EXPONENT[self.dtype]), backward)

    def _backward(self, scaled_seed: Expr, prelude: list[Problem]) -> Backward:
        problem, weights = self.problem, self.weights
        seed = self._kept("scaled gradient", Factor((scaled_seed,)), problem.free, prelude)
        shares = (
            Share(value, weights[at].element[0], valid, (*weights[:at], *weights[at + 1 :]))
            for at, ((value,), valid) in enumerate(problem.factors)
        )
        return Backward(tuple(prelude), adjoints(problem, seed, shares, self.wanted))

    def _kept(self, what: str, factor: Factor, indices: tuple[str, ...], into: list[Problem]) -> Expr:
        """Stores the factor's greatest value for each value of these indices."""
        problem = self.problem
        entry = new_element(f"{what} of {problem.outputs[0].name}", self.dtype, indices, problem.extents)
        loops = extents_of(problem, (*indices, *factor_indices(factor)))
        into.append(contraction(f"{what} of {problem.title}", entry, [factor], loops, MAXIMUM))
        return entry

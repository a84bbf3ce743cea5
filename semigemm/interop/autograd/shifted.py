"""The gradient of a log-sum as ordinary products, where the data allows.

    exp(a + b - output) = exp(a - max a) · exp(b - max b) · exp(max a + max b - output)

takes an exp for each element instead of each term. While the last factor is modest, a term that the first
two lose to underflow has no weight to speak of.
"""

import math
from collections.abc import Collection
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from semigemm.interop.autograd.adjoints import Backward, Share, adjoints, seed_of
from semigemm.interop.autograd.problems import (
    MAXIMUM,
    contraction,
    elements_held,
    extents_of,
    factor_indices,
    is_log_sum,
    new_element,
)
from semigemm.interop.autograd.rules import finite_part, subtrahend
from semigemm.interop.autograd.weighted import weighted
from semigemm.planning.output import is_scatter
from semigemm.problem.problem import Factor, Problem
from semigemm.scalar.build import apply, where
from semigemm.scalar.expr import Expr

_LARGEST_EXPONENT = {"float32": 40, "float64": 300}  # of the last factor: under half of the dtype's range
_LEAST_REUSE = 8  # terms for each element


class Shifted(NamedTuple):
    """The last problem of `survey` gives a risk. Up to 1, `backward` may be used; if finite, `wider`."""

    survey: tuple[Problem, ...]
    backward: Backward
    wider: Backward | None


def shifted(problem: Problem, wanted: Collection[str], least_work: int) -> Shifted | None:
    """None unless the problem is a log-semiring product of at least so many terms."""
    extents, (dtype,), name = extents_of(problem), problem.algebra.dtypes, problem.outputs[0].name
    work = math.prod(extents.values())
    volumes = [math.prod(extents_of(problem, factor_indices(factor)).values()) for factor in problem.factors]
    is_product = is_log_sum(problem) and problem.algebra.semiring._times.operation == "add"
    if not (is_product and problem.reduced) or is_scatter(problem) or work < least_work:
        return None
    if work < _LEAST_REUSE * max(*volumes, math.prod(problem.outputs[0].shape)):
        return None
    survey: list[Problem] = []
    prelude: list[Problem] = []

    def kept(what: str, factor: Factor, indices: tuple[str, ...], into: list[Problem]) -> Expr:
        """Stores the factor's greatest value for each value of these indices."""
        entry = new_element(f"{what} of {name}", dtype, indices, extents)
        loops = extents_of(problem, (*indices, *factor_indices(factor)))
        into.append(contraction(f"{what} of {problem.title}", entry, [factor], loops, MAXIMUM))
        return entry

    peaks, weights = [], []
    for at, (factor, volume) in enumerate(zip(problem.factors, volumes, strict=True)):
        indices = factor_indices(factor)
        peak = kept(f"peaks {at}", factor, tuple(n for n in indices if n in problem.free), survey)
        peaks.append(where(apply("eq", peak, -math.inf), 0, peak))
        weight = apply("decay", apply("min", apply("sub", *factor.element, peaks[-1]), 0))
        if volume <= elements_held(problem):
            weight = kept(f"weights {at}", Factor((weight,)), indices, prelude)
        weights.append(Factor((weight,), factor.valid))

    # Huge values have lost the digits that a difference with the output needs.
    output = problem.outputs[0].at(*problem.subscripts)
    exponent = apply("sub", reduce(partial(apply, "add"), peaks), subtrahend(problem))
    magnitude = reduce(partial(apply, "add"), (apply("abs", value) for value in (output, *peaks)))
    is_precise = apply("lt", magnitude, 1 / (8 * float(np.finfo(dtype).eps)))
    risk = where(is_precise, apply("div", exponent, _LARGEST_EXPONENT[dtype]), math.inf)
    kept("spread", Factor((where(apply("eq", output, -math.inf), 0, risk),)), (), survey)

    scaled_seed = Factor((apply("mul", seed_of(problem), apply("exp", exponent)),))
    seed = kept("scaled gradient", scaled_seed, problem.free, prelude)
    shares = (
        Share(finite_part(value), weights[at].element[0], valid, (*weights[:at], *weights[at + 1 :]))
        for at, ((value,), valid) in enumerate(problem.factors)
    )
    wider = weighted(problem, wanted) if max(volumes) <= elements_held(problem) else None
    return Shifted(tuple(survey), Backward(tuple(prelude), adjoints(problem, seed, shares, wanted)), wider)

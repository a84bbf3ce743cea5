"""The gradient of a log-sum at any spread of values, in a form that can be tiled.

    Σ seed · exp(a + b - output) = exp(a) · Σ seed · exp(b - output)

takes `a` out of the loop. The sum on the right is kept as a peak and a total relative to it, so that
nothing overflows.
"""

import math
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from semigemm.interop.autograd.adjoints import Adjoint, Backward, Share, adjoints, seed_of
from semigemm.interop.autograd.problems import contraction, extents_of, factor_indices, new_element
from semigemm.interop.autograd.rules import ONE, finite_part, subtrahend
from semigemm.problem.problem import Factor, Problem, result_variables
from semigemm.scalar.build import apply, const
from semigemm.scalar.expr import valued_loads
from semigemm.semiring.accumulator import Accumulator, log_sum_exp
from semigemm.semiring.algebra import Algebra
from semigemm.semiring.definition import Semiring


def _plus(a: Any, b: Any) -> tuple[Any, Any]:
    peak = np.maximum(a.peak, b.peak)
    return peak, sum(x.total * np.where(x.peak == peak, 1, np.exp(x.peak - peak)) for x in (a, b))


def _times(a: Any, b: Any) -> tuple[Any, Any]:
    return a.peak + b.peak, a.total * b.total


_WEIGHTED = Semiring("total · exp(peak)", _plus, _times, (-math.inf, 0), (0, 1), fields=("peak", "total"))


class _OneExpATerm(Algebra):
    @cached_property
    def accumulator(self) -> Accumulator:
        merging = log_sum_exp(self.working[0]).merging()
        return replace(merging, finish=merging.state)


def weighted(problem: Problem, wanted: Collection[str]) -> Backward:
    """First the gradient with respect to each factor as a whole, and from that those of its loads."""
    extents, (dtype,) = extents_of(problem), problem.algebra.dtypes
    algebra = _OneExpATerm(_WEIGHTED, (dtype, dtype), (dtype, dtype), (False, False))
    peak, total = result_variables(algebra)
    seed = Factor((apply("neg", subtrahend(problem)), seed_of(problem)))
    lifted = [Factor((value, const(1, dtype)), valid) for (value,), valid in problem.factors]
    prelude: list[Problem] = []
    found: list[Adjoint] = []
    for at, factor in enumerate(problem.factors):
        ((value,), valid), indices = factor, factor_indices(factor)
        if not any(load.value.name in wanted for load in valued_loads([value])):
            continue
        entry = new_element(f"gradient for factor {at} of {problem.outputs[0].name}", dtype, indices, extents)
        prelude.append(
            replace(
                contraction(f"gradient for factor {at} of {problem.title}", entry, [factor], extents),
                algebra=algebra,
                factors=(*lifted[:at], seed, *lifted[at + 1 :]),
                finaliser=(apply("mul", total, apply("exp", apply("add", peak, value))),),
            )
        )
        alone = contraction(problem.title, entry, [factor], extents_of(problem, indices))
        found += adjoints(alone, entry, [Share(finite_part(value), ONE, valid)], wanted)
    return Backward(tuple(prelude), tuple(found))

"""The gradient of a log-sum at any spread of values, in a form that can be tiled.

    Σ seed · exp(a + b - output) = exp(a) · Σ seed · exp(b - output)

takes `a` out of the loop. The sum on the right is kept as a peak and a total relative to it, so that
nothing overflows. The regrouping rounds anew, so it suits only values of modest size.
"""

from collections.abc import Collection
from dataclasses import replace

from semigemm.passes.gradient.adjoints import ONE, Adjoint, Backward, Share, adjoints, seed_of
from semigemm.passes.gradient.problems import contraction, extents_of, factor_indices, new_element
from semigemm.passes.gradient.weights import peak_and_total, subtrahend
from semigemm.problem.problem import Factor, Problem, result_variables
from semigemm.scalar.build import apply, const
from semigemm.scalar.expr import valued_loads


def weighted(problem: Problem, wanted: Collection[str]) -> Backward:
    """First the gradient with respect to each factor as a whole, and from that those of its loads."""
    extents, (dtype,) = extents_of(problem), problem.algebra.dtypes
    algebra = peak_and_total(dtype)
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
        found += adjoints(alone, entry, [Share(value, ONE, valid)], wanted)
    return Backward(tuple(prelude), tuple(found))

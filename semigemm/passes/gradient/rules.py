"""The gradient of one stage, for each kind of plus."""

import cmath
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from functools import partial

from semigemm.passes.gradient.adjoints import ONE, Adjoint, Backward, Share, adjoints, seed_of
from semigemm.passes.gradient.problems import fields_of_term, is_log_sum, is_sum, valid_of
from semigemm.passes.gradient.stages import is_pointwise, positions_written
from semigemm.passes.gradient.weights import weight_of
from semigemm.passes.gradient.winners import find_winners
from semigemm.problem.problem import Problem
from semigemm.scalar import dtypes
from semigemm.scalar.build import TRUE, all_of, apply, substitute
from semigemm.scalar.derivatives import scaled
from semigemm.scalar.expr import Expr


def needs_correction(problem: Problem) -> bool:
    """Whether the problem adds up terms by logaddexp, so that its gradient reads a correction."""
    return is_log_sum(problem) and not is_pointwise(problem)


def backward(problem: Problem, wanted: Collection[str], has_correction: bool) -> Backward:
    """The contractions that give the gradients of the `wanted` arrays."""
    if 0 in problem.extents.values():
        return Backward((), ())
    if is_pointwise(problem) and (problem.finaliser or not problem.algebra.traits.is_plus_times):
        return Backward((), _adjoints_of_fields(problem, partial(_pointwise, problem), wanted))
    if is_sum(problem):
        return Backward((), _adjoints_of_fields(problem, partial(_summed, problem), wanted))
    if is_log_sum(problem):
        return _weighted(problem, wanted, has_correction)
    return _selected(problem, wanted)


def _adjoints_of_fields(
    problem: Problem, shares_of: Callable[[int], Iterable[Share]], wanted: Collection[str]
) -> tuple[Adjoint, ...]:
    """The adjoints from each output's seed. An integer field of a tuple has none."""
    found: list[Adjoint] = []
    for field, output in enumerate(problem.outputs):
        if dtypes.kind(output.dtype) > 1:
            found += adjoints(problem, seed_of(problem, field), shares_of(field), wanted)
    return tuple(found)


def _addends(problem: Problem, field: int = 0) -> list[Expr]:
    """Expressions whose slopes add up to that of one field of the term."""
    if problem.algebra.traits.times_is_sum:
        return [factor.element[field] for factor in problem.factors]
    return [fields_of_term(problem)[field]]


def _summed(problem: Problem, field: int) -> Iterator[Share]:
    if not problem.algebra.traits.is_plus_times:
        yield Share(fields_of_term(problem)[field], ONE, valid_of(problem))
        return
    for at, ((value,), valid) in enumerate(problem.factors):
        yield Share(value, ONE, valid, problem.factors[:at] + problem.factors[at + 1 :])


def _weighted(problem: Problem, wanted: Collection[str], has_correction: bool) -> Backward:
    """Each term of a log-sum has its weight. If the forward pass wrote no correction, it is run again."""
    source, (output,) = problem, problem.outputs
    if not has_correction:
        source = replace(problem, outputs=(output._replace(name=f"{output.name} again"),), checks=())
    weight, correction = weight_of(source)
    shares = (Share(value, weight, valid_of(problem)) for value in _addends(problem))
    seed = scaled(seed_of(problem), correction)  # once for each output, rather than for each term
    return Backward(() if has_correction else (source,), adjoints(problem, seed, shares, wanted))


def _pointwise(problem: Problem, field: int) -> Iterator[Share]:
    fields = fields_of_term(problem)
    if problem.finaliser:
        finished = substitute(problem.finaliser, dict(zip(problem.result, fields, strict=True)))
        yield Share(finished[field], ONE, TRUE)
        return
    term, zero, counts = fields[field], problem.algebra.zero[field], [valid_of(problem)]
    if problem.algebra.is_selective:
        counts.append(apply("eq", term, term))  # as if it had to win a reduction
    if not cmath.isfinite(zero.value):
        counts.append(apply("ne", term, zero))
    yield from (Share(value, ONE, all_of(counts)) for value in _addends(problem, field))


def _selected(problem: Problem, wanted: Collection[str]) -> Backward:
    """Only the winning term counts, so each index that is not the output's becomes a gather of its winner."""
    subscripts, extents = positions_written(problem)
    per_output = replace(problem, extents=extents, free=tuple(extents), reduced=(), subscripts=subscripts)
    prelude, won, winners = find_winners(problem, subscripts)

    def shares_of(field: int) -> list[Share]:
        return [Share(value, ONE, won) for value in substitute(_addends(problem, field), winners)]

    return Backward(prelude, _adjoints_of_fields(per_output, shares_of, wanted))

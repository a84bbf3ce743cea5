"""The gradient of one stage, for each kind of plus."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from semigemm.passes.gradient.adjoints import ONE, Backward, Share, adjoints, seed_of
from semigemm.passes.gradient.problems import has_finite_zero, is_log_sum, is_sum, term_of, valid_of
from semigemm.passes.gradient.stages import is_pointwise, positions_written
from semigemm.passes.gradient.weights import weight_of
from semigemm.passes.gradient.winners import find_winners
from semigemm.problem.problem import Problem
from semigemm.scalar.build import TRUE, all_of, apply, substitute
from semigemm.scalar.expr import Expr


def needs_winners(problem: Problem) -> bool:
    """Whether the forward pass must run with arg."""
    return bool(problem.reduced) and not (is_sum(problem) or is_log_sum(problem) or problem.scatters)


def needs_correction(problem: Problem) -> bool:
    """Whether the problem adds up terms by logaddexp, so that its gradient reads a correction."""
    return is_log_sum(problem) and not is_pointwise(problem)


def backward(problem: Problem, wanted: Collection[str], has_correction: bool) -> Backward:
    """The contractions that give the gradients of the `wanted` arrays."""
    if 0 in problem.extents.values():
        return Backward((), ())
    if is_pointwise(problem) and (problem.finaliser or not _is_sum_of_products(problem)):
        shares = _pointwise(problem)
    elif is_sum(problem):
        shares = _summed(problem)
    elif is_log_sum(problem):
        return _weighted(problem, wanted, has_correction)
    else:
        return _selected(problem, wanted)
    return Backward((), adjoints(problem, seed_of(problem), shares, wanted))


def _is_sum_of_products(problem: Problem) -> bool:
    return problem.algebra.traits.is_plus_times


def _addends(problem: Problem) -> list[Expr]:
    """Expressions whose slopes add up to the term's."""
    adds = problem.algebra.traits.times_is_sum
    return [factor.element[0] for factor in problem.factors] if adds else [term_of(problem)]


def _summed(problem: Problem) -> Iterator[Share]:
    if not _is_sum_of_products(problem):
        yield Share(term_of(problem), ONE, valid_of(problem))
        return
    for at, ((value,), valid) in enumerate(problem.factors):
        yield Share(value, ONE, valid, problem.factors[:at] + problem.factors[at + 1 :])


def _weighted(problem: Problem, wanted: Collection[str], has_correction: bool) -> Backward:
    """Each term of a log-sum has its weight. If the forward pass wrote no correction, it is run again."""
    source, (output,) = problem, problem.outputs
    if not has_correction:
        source = replace(problem, outputs=(output._replace(name=f"{output.name} again"),), checks=())
    shares = (Share(value, weight_of(source), valid_of(problem)) for value in _addends(problem))
    return Backward(() if has_correction else (source,), adjoints(problem, seed_of(problem), shares, wanted))


def _pointwise(problem: Problem) -> Iterator[Share]:
    term, (zero,) = term_of(problem), problem.algebra.zero
    if problem.finaliser:
        yield Share(substitute(problem.finaliser, {problem.result[0]: term})[0], ONE, TRUE)
        return
    counts = [valid_of(problem)]
    if problem.algebra.is_selective:
        counts.append(apply("eq", term, term))  # as if it had to win a reduction
    if not has_finite_zero(problem):
        counts.append(apply("ne", term, zero))
    yield from (Share(value, ONE, all_of(counts)) for value in _addends(problem))


def _selected(problem: Problem, wanted: Collection[str]) -> Backward:
    """Only the winning term counts, so each index that is not the output's becomes a gather of its winner."""
    subscripts, extents = positions_written(problem)
    per_output = replace(problem, extents=extents, free=tuple(extents), reduced=(), subscripts=subscripts)
    prelude, won, winners = find_winners(problem, subscripts)
    shares = (Share(value, ONE, won) for value in substitute(_addends(problem), winners))
    return Backward(prelude, adjoints(per_output, seed_of(per_output), shares, wanted))

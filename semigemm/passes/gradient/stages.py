"""Cuts a problem into stages that each have a rule for their gradient."""

from dataclasses import replace
from typing import Any

from semigemm.errors import SemiringError
from semigemm.passes.gradient.pairs import in_pairs
from semigemm.passes.gradient.problems import (
    has_finite_zero,
    is_log_sum,
    is_sum,
)
from semigemm.planning.network import contractions_of, network_of, new_elements
from semigemm.planning.order import order_of_factors
from semigemm.problem.problem import Factor, Problem
from semigemm.scalar import dtypes
from semigemm.scalar.affine import affine, index
from semigemm.scalar.expr import Expr, indices_in

_MOST_FUSED_READS = 32  # in a stage of a large network, since the gradient of each read is a kernel


def stages_of(problem: Problem, is_tracked: bool, optimize: Any) -> list[Problem]:
    """The last stage writes the problem's outputs, which must be new. `is_tracked` is of the factors."""
    reduction, *finishing = _apart_from_finaliser(problem)
    if not (is_tracked and _adds_floats(reduction)) or problem.algebra.is_selective:
        return [reduction, *finishing]
    if is_sum(problem) or is_log_sum(problem):
        return [*_pairwise(reduction, optimize), *finishing]
    if problem.scatters:
        raise SemiringError(
            f"the scatter {problem.title} has no gradient, since the plus of {problem.algebra.semiring.name} "
            "is not a sum or logaddexp and does not pick one of its arguments; "
            "pass tensor.detach() for the values alone"
        )
    stages: list[Problem] = []
    for stage in _pairwise(reduction, optimize):
        stages += in_pairs(stage) if _adds_floats(stage) else [stage]
    return [*stages, *finishing]


def _adds_floats(problem: Problem) -> bool:
    """Whether plus is ever applied, and to numbers that can have a gradient."""
    has_floats = any(dtypes.kind(dtype) > 1 for dtype in problem.algebra.dtypes)
    return has_floats and not is_pointwise(problem) and 0 not in problem.extents.values()


def is_pointwise(problem: Problem) -> bool:
    """Whether plus is never applied."""
    return not problem.reduced and not problem.scatters


def positions_written(problem: Problem) -> tuple[tuple[Expr, ...], dict[str, int]]:
    """Subscripts that reach each written element of the output once, and the extents of their indices."""
    subscripts, extents = list(problem.subscripts), dict(problem.extents)
    for axis, subscript in enumerate(problem.subscripts):
        position = affine(subscript)
        if not position or len(indices_in([subscript])) > 1:
            subscripts[axis], extents[f"axis {axis}"] = index(f"axis {axis}"), problem.outputs[0].shape[axis]
    return tuple(subscripts), {name: extents[name] for name in indices_in(subscripts)}


def _apart_from_finaliser(problem: Problem) -> list[Problem]:
    """Where a rule reads the reduction's result, that is kept, and in full precision."""
    output, algebra = problem.outputs[0], problem.algebra
    if is_log_sum(problem):
        is_kept_apart = (output.dtype,) != algebra.dtypes
    else:  # a winner of the zero is found from the result, which the caller must stay free to change
        is_kept_apart = bool(problem.reduced) and algebra.is_selective and has_finite_zero(problem)
    if not (problem.finaliser or is_kept_apart):
        return [problem]
    subscripts, extents = positions_written(problem)
    reduced, result = new_elements(f"unfinished {output.name}", algebra, output.shape, subscripts)
    finishing = replace(
        problem,
        extents=extents,
        free=tuple(extents),
        reduced=(),
        factors=(Factor(result),),
        finaliser=problem.finaliser or problem.result,
        subscripts=subscripts,
        checks=(),
    )
    return [replace(problem, finaliser=None, outputs=reduced), finishing]


def _pairwise(problem: Problem, optimize: Any) -> list[Problem]:
    """A stage for each statement of a network, as the planner would run it."""
    if len(problem.factors) <= 2 or 0 in problem.extents.values():
        return [problem]
    order = order_of_factors(network_of(problem), optimize, problem.algebra.semiring.commutative)
    prefix = f"for {problem.outputs[0].name}, step "
    intermediates, last, _ = contractions_of(problem, order, most_reads=_MOST_FUSED_READS, prefix=prefix)
    return [*(intermediate.statement for intermediate in intermediates), last]

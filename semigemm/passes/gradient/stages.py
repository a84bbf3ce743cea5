"""Cuts a problem into stages that each have a rule for their gradient. Autograd chains them."""

from dataclasses import replace
from math import prod
from typing import Any

from semigemm.errors import SemiringError
from semigemm.passes.gradient.problems import (
    ANY,
    contraction,
    extents_of,
    has_finite_zero,
    is_log_sum,
    is_sum,
    new_element,
)
from semigemm.planning.network import contractions_of, network_of
from semigemm.planning.order import order_of_factors
from semigemm.problem.operands import Array
from semigemm.problem.problem import Factor, Problem
from semigemm.scalar import dtypes
from semigemm.scalar.affine import affine, index
from semigemm.scalar.build import TRUE, where
from semigemm.scalar.dtypes import EXACT
from semigemm.scalar.expr import Expr, indices_in

OLD = "the old output"
_MOST_FUSED_READS = 32  # in a stage of a large network, since the gradient of each read is a kernel


def stages_of(problem: Problem, is_tracked: bool, optimize: Any) -> list[Problem]:
    """The last stage writes the problem's output, which must be new. `is_tracked` is of the factors."""
    reduction, *finishing = _apart_from_finaliser(problem)
    if not is_tracked or is_pointwise(reduction):
        return [reduction, *finishing]
    if is_sum(problem) or is_log_sum(problem):
        return [*_pairwise(reduction, optimize), *finishing]
    semiring = problem.algebra.semiring
    if not problem.algebra.is_selective:
        raise SemiringError(
            f"{problem.title} has no gradient, since the plus of {semiring.name} is not a sum or logaddexp "
            "and does not pick one of its arguments; pass tensor.detach() for the values alone"
        )
    return [reduction, *finishing]


def added_to_old(problem: Problem, dtype: str) -> list[Problem]:
    """The stages of `+=`: the array `OLD` plus the problem's output, where the problem writes that."""
    (result,), semiring, title = problem.outputs, problem.algebra.semiring, problem.title
    extents = {f"axis {axis}": length for axis, length in enumerate(result.shape)}

    def element(name: str, dtype: str) -> Expr:
        return new_element(name, dtype, list(extents), extents)

    old, new = element(OLD, dtype), element("the new output", dtype)
    total = Factor(semiring._plus(old, element(result.name, result.dtype)))
    subscripts, written = positions_written(problem)
    if prod(written.values()) == prod(result.shape):
        return [contraction(title, new, [total], extents, semiring)]
    mask, summed = element("the written part", "bool"), element("the sum", dtype)
    return [
        contraction(title, mask.value.at(*subscripts), [Factor((TRUE,))], written, ANY),
        contraction(title, summed, [total._replace(valid=mask)], extents, semiring),
        contraction(title, new, [Factor((where(mask, summed, old),))], extents),
    ]


def laid_over_old(problem: Problem) -> list[Problem]:
    """The stages of a scatter with `=`: the problem's output where it arrives, and `OLD` elsewhere."""
    (result,), title = problem.outputs, problem.title
    extents = {f"axis {axis}": length for axis, length in enumerate(result.shape)}
    names = {
        OLD: result.dtype,
        result.name: result.dtype,
        "the new output": result.dtype,
        "the reached part": "bool",
    }
    old, found, new, mask = (
        new_element(name, dtype, list(extents), extents) for name, dtype in names.items()
    )
    arrivals = [Factor((TRUE,), problem.arrives)]
    return [
        contraction(
            title, mask.value.at(*problem.subscripts), arrivals, extents_of(problem, problem.free), ANY
        ),
        contraction(title, new, [Factor((where(mask, found, old),))], extents),
    ]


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
    output, (dtype,) = problem.outputs[0], problem.algebra.dtypes
    if is_log_sum(problem):
        is_kept_apart = output.dtype != dtype
    else:  # a winner of the zero is found from the result, which the caller must stay free to change
        is_kept_apart = bool(problem.reduced) and not is_sum(problem) and has_finite_zero(problem)
    if not (problem.finaliser or is_kept_apart):
        return [problem]
    reduced = Array.contiguous(f"unfinished {output.name}", dtypes.widest(dtype), output.shape)
    subscripts, extents = positions_written(problem)
    result = reduced.at(*subscripts)
    if dtype == EXACT:
        result = problem.algebra.stored_as(0, reduced.dtype).decode(result)
    finishing = replace(
        problem,
        extents=extents,
        free=tuple(extents),
        reduced=(),
        factors=(Factor((result,)),),
        finaliser=problem.finaliser or problem.result,
        subscripts=subscripts,
        checks=(),
    )
    return [replace(problem, finaliser=None, outputs=(reduced,)), finishing]


def _pairwise(problem: Problem, optimize: Any) -> list[Problem]:
    """A stage for each statement of a network, as the planner would run it."""
    if len(problem.factors) <= 2 or 0 in problem.extents.values():
        return [problem]
    order = order_of_factors(network_of(problem), optimize, problem.algebra.semiring.commutative)
    prefix = f"for {problem.outputs[0].name}, step "
    intermediates, last, _ = contractions_of(problem, order, most_reads=_MOST_FUSED_READS, prefix=prefix)
    return [*(statement for _, statement in intermediates), last]

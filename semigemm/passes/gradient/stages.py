"""Cuts a problem into stages that each have a rule for their gradient. Autograd chains them."""

from collections.abc import Iterable
from dataclasses import replace
from math import prod
from typing import Any

from semigemm.errors import SemiringError
from semigemm.passes.gradient.problems import (
    ANY,
    contraction,
    extents_of,
    factor_indices,
    has_finite_zero,
    is_log_sum,
    is_sum,
    new_element,
)
from semigemm.planning.network import LARGEST_COPY, MOST_FUSED, network_of, reads_of
from semigemm.planning.order import find_order
from semigemm.problem.operands import Array
from semigemm.problem.problem import Factor, Problem
from semigemm.scalar import dtypes
from semigemm.scalar.affine import affine, index
from semigemm.scalar.build import TRUE, all_of, where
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
    """A stage for each contraction of a network. As in the planner, one that reduces nothing is fused."""
    count = len(problem.factors)
    if count <= 2 or 0 in problem.extents.values():
        return [problem]
    network = network_of(problem)
    *inner, root = network.merges(find_order(network, optimize, problem.algebra.semiring.commutative))
    products: list[tuple[Factor, ...]] = [(factor,) for factor in problem.factors]
    covered = [{at} for at in range(count)]  # the problem's own factors in each product
    stages: list[Problem] = []

    def any_valid(factors: Iterable[Factor], free: tuple[str, ...]) -> Expr:
        """Where `pad` leaves these factors a term. Elsewhere, a zero must not meet an infinity or a NaN."""
        conditions = list(dict.fromkeys(factor.valid for factor in factors if factor.valid is not TRUE))
        if not conditions:
            return TRUE
        loops = extents_of(problem, indices_in(conditions))
        mask = new_element(f"mask {len(stages)}", "bool", [name for name in loops if name in free], loops)
        stages.append(
            contraction(problem.title, mask, [Factor((valid,)) for valid in conditions], loops, ANY)
        )
        return mask

    for merge in inner:
        factors = tuple(factor for at in merge.operands for factor in products[at])
        covered.append({own for at in merge.operands for own in covered[at]})
        is_large = network.volume(merge.kept) > LARGEST_COPY and reads_of(factors) <= _MOST_FUSED_READS
        if not merge.reduced and (count <= MOST_FUSED or is_large):
            products.append(factors)
            continue
        first, last = (factor_indices(*products[merge.operands[at]]) for at in (0, -1))
        ordered = dict.fromkeys((*(name for name in first if name in last), *first, *last))
        free, reduced = tuple(name for name in ordered if name in merge.kept), tuple(sorted(merge.reduced))
        # An entry that the other factors never use has a gradient of zero, so its terms are left out too.
        used = any_valid((f for at, f in enumerate(problem.factors) if at not in covered[-1]), free)
        valid, (lead, *others) = any_valid(factors, free), factors
        entry = new_element(f"step {len(stages) + 1}", problem.algebra.dtypes[0], free, problem.extents)
        stages.append(
            replace(
                problem,
                title=f"{entry.value.name} of {problem.title}",
                extents=extents_of(problem, (*free, *reduced)),
                free=free,
                reduced=reduced,
                factors=(Factor(lead.element, all_of([lead.valid, used])), *others),
                outputs=(entry.value,),
                subscripts=entry.args,
                checks=(),
            )
        )
        products.append((Factor((entry,), valid),))
    factors = tuple(factor for at in root.operands for factor in products[at])
    return [*stages, replace(problem, reduced=tuple(sorted(root.reduced)), factors=factors)]

"""Cuts a problem into stages that each have a rule for their gradient. Autograd chains them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from math import prod
from operator import add, mul
from typing import Any

from semigemm.errors import SemiringError
from semigemm.passes.gradient.pairs import in_pairs
from semigemm.passes.gradient.problems import (
    ANY,
    chosen,
    contraction,
    extents_of,
    has_finite_zero,
    is_log_sum,
    is_sum,
)
from semigemm.planning.network import contractions_of, element_of, network_of, new_elements
from semigemm.planning.order import order_of_factors
from semigemm.problem.operands import Array
from semigemm.problem.problem import Factor, Problem
from semigemm.scalar import dtypes
from semigemm.scalar.affine import affine, index
from semigemm.scalar.build import TRUE
from semigemm.scalar.expr import Expr, indices_in
from semigemm.semiring.algebra import Algebra, algebra_for
from semigemm.semiring.definition import Semiring

OLD = "the old output"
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


def old_name(field: int) -> str:
    """The name by which stages know what a given output held before the statement."""
    return f"{OLD} {field}" if field else OLD


def added_to_old(problem: Problem, *kinds: str) -> list[Problem]:
    """The stages of `+=`: the old outputs, of these dtypes, plus the problem's, where it writes those."""
    title, results, shape = problem.title, problem.outputs, problem.outputs[0].shape
    old = [Array.contiguous(old_name(field), dtype, shape) for field, dtype in enumerate(kinds)]
    common = (dtypes.promote(a.dtype, b.dtype) for a, b in zip(old, results, strict=True))
    algebra, everywhere = algebra_for(problem.algebra.semiring, tuple(common)), _everywhere(shape)
    total = algebra.plus(element_of(old, algebra, everywhere), element_of(results, algebra, everywhere))
    subscripts, written = positions_written(problem)
    if prod(written.values()) == prod(shape):
        return [_elementwise(title, algebra, Factor(total), _like(old, "the new output"))]
    mask, sums = Array.contiguous("the written part", "bool", shape), _like(old, "the sum")
    return [
        contraction(title, mask.at(*subscripts), [Factor((TRUE,))], written, ANY),
        _elementwise(title, algebra, Factor(total, mask.at(*everywhere)), sums),
        _over_old(title, mask, sums),
    ]


def laid_over_old(problem: Problem) -> list[Problem]:
    """The stages of `=` into a part of the output: the new values there, and the old ones elsewhere."""
    mask = Array.contiguous("the reached part", "bool", problem.outputs[0].shape)
    arrivals, loops = (
        [Factor((TRUE,), problem.arrives)],
        extents_of(problem, (*problem.free, *indices_in([problem.arrives]))),
    )
    marking = contraction(problem.title, mask.at(*problem.subscripts), arrivals, loops, ANY)
    return [marking, _over_old(problem.title, mask, problem.outputs)]


def keeps_old_values(problem: Problem) -> bool:
    """Whether the problem has `=`, and may leave a part of its output as it was."""
    is_whole = prod(positions_written(problem)[1].values()) == prod(problem.outputs[0].shape)
    return problem.assignment == "=" and (problem.scatters or not is_whole)


def _over_old(title: str, mask: Array, found: Sequence[Array]) -> Problem:
    """The stage that copies these arrays where the mask holds, and the old outputs elsewhere."""
    old = [array._replace(name=old_name(field)) for field, array in enumerate(found)]
    kinds, everywhere = tuple(array.dtype for array in found), _everywhere(mask.shape)
    algebra = algebra_for(_plain_tuples(len(found)), kinds, adds=False, multiplies=False)
    choices = (element_of(arrays, algebra, everywhere) for arrays in (found, old))
    element = chosen(mask.at(*everywhere), *choices)
    return _elementwise(title, algebra, Factor(element), _like(found, "the new output"))


@cache
def _plain_tuples(count: int) -> Semiring:
    """Ordinary arithmetic on each of so many fields, in which no number stands for an infinity."""
    plus, times = (lambda a, b: tuple(map(add, a, b))), (lambda a, b: tuple(map(mul, a, b)))
    fields = [f"field{at}" for at in range(count)]
    return Semiring("plain tuples", plus, times, (0,) * count, (1,) * count, fields=fields)


def _everywhere(shape: Sequence[int]) -> tuple[Expr, ...]:
    return tuple(index(f"axis {axis}") for axis in range(len(shape)))


def _like(arrays: Sequence[Array], name: str) -> tuple[Array, ...]:
    return tuple(array._replace(name=f"{name} {field}") for field, array in enumerate(arrays))


def _elementwise(title: str, algebra: Algebra, factor: Factor, outputs: tuple[Array, ...]) -> Problem:
    """The problem that writes a factor, which is in terms of `_everywhere`, to all of the outputs."""
    subscripts = _everywhere(outputs[0].shape)
    extents = dict(zip(indices_in(subscripts), outputs[0].shape, strict=True))
    starts = dict.fromkeys(extents, 0)
    return Problem(
        title, extents, starts, tuple(extents), (), algebra, (factor,), None, outputs, subscripts, ":="
    )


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

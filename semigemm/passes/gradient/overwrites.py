"""Writes `+=`, and `=` into a part of an output, as stages that make new arrays and so have gradients.

D[i,i] = v[i]        becomes        result[i,i] := v[i]
                                    mask[i,i] := true
                                    new[i,j] := where(mask[i,j], result[i,j], D[i,j])
"""

from collections.abc import Sequence
from functools import cache
from math import prod
from operator import add, mul

from semigemm.passes.gradient.problems import (
    ANY,
    chosen,
    contraction,
    extents_of,
)
from semigemm.passes.gradient.stages import positions_written
from semigemm.planning.network import element_of
from semigemm.problem.operands import Array
from semigemm.problem.problem import Factor, Problem
from semigemm.scalar import dtypes
from semigemm.scalar.affine import index
from semigemm.scalar.build import TRUE
from semigemm.scalar.expr import Expr, indices_in
from semigemm.semiring.algebra import Algebra, algebra_for
from semigemm.semiring.definition import Semiring


def old_name(field: int) -> str:
    """The name by which stages know what a given output held before the statement."""
    return f"the old output {field}"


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

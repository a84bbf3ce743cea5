"""Builds and inspects the problems that a differentiable call is made of."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from math import prod

from semigemm.planning.network import multiplied
from semigemm.problem.operands import Array
from semigemm.problem.problem import Factor, Problem
from semigemm.scalar import dtypes
from semigemm.scalar.affine import index
from semigemm.scalar.build import TRUE, all_of, cast, where
from semigemm.scalar.derivatives import chain_product
from semigemm.scalar.expr import Expr, indices_in, is_load
from semigemm.semiring.accumulator import Element
from semigemm.semiring.algebra import algebra_for
from semigemm.semiring.catalogue import REDUCERS
from semigemm.semiring.definition import Semiring

SUM, MAXIMUM, MINIMUM, ANY = (REDUCERS[name][0] for name in ("+", "max", "min", "|"))
CHAIN = Semiring("the chain rule", operator.add, chain_product, 0, 1)


def contraction(
    title: str, target: Expr, factors: Sequence[Factor], extents: Mapping[str, int], semiring: Semiring = SUM
) -> Problem:
    """Writes the load `target`, reducing the factors' product over the other indices of `extents`."""
    free = indices_in(target.args)
    dtype = dtypes.promote(*(factor.element[0].dtype for factor in factors))
    algebra = algebra_for(semiring, (dtypes.WEAK.get(dtype, dtype),))
    return Problem(
        title=title,
        extents=extents,
        starts=dict.fromkeys(extents, 0),
        free=free,
        reduced=tuple(name for name in extents if name not in free),
        algebra=algebra,
        factors=tuple(Factor((cast(value, algebra.dtypes[0]),), valid) for (value,), valid in factors),
        finaliser=None,
        outputs=(target.value,),
        subscripts=target.args,
        assignment=":=",
    )


def new_element(name: str, dtype: str, indices: Sequence[str], extents: Mapping[str, int]) -> Expr:
    """The element of a new array that has an axis for each index."""
    return Array.contiguous(name, dtype, [extents[at] for at in indices]).at(*map(index, indices))


def extents_of(problem: Problem, indices: Iterable[str] | None = None) -> dict[str, int]:
    """Those of these indices, or else of the problem's own loops."""
    names = (*problem.free, *problem.reduced) if indices is None else indices
    return {name: problem.extents[name] for name in names}


def factor_indices(*factors: Factor) -> tuple[str, ...]:
    return indices_in(expr for element, valid in factors for expr in (*element, valid))


def elements_held(problem: Problem) -> int:
    """The size of the operands and the output together, which no temporary should exceed."""
    return sum(prod(array.shape) for array in (*problem.reads.values(), *problem.outputs))


def copied_array(problem: Problem) -> str | None:
    """The name of the array of which the problem's output is only a copy, if there is one."""
    ((value, *fields), valid), *others = problem.factors
    if fields or others or valid is not TRUE or problem.reduced or problem.finaliser or not is_load(value):
        return None
    is_whole = problem.subscripts == value.args == tuple(map(index, problem.free))
    return value.value.name if is_whole and value.value[1:] == problem.outputs[0][1:] else None


def fields_of_term(problem: Problem) -> Element:
    """The product of all the factors."""
    return multiplied(problem.algebra, problem.factors).element


def term_of(problem: Problem) -> Expr:
    """The product of all the factors, under a semiring whose elements are numbers."""
    (term,) = fields_of_term(problem)
    return term


def chosen(condition: Expr, yes: Element, no: Element) -> Element:
    """One element or the other, field by field."""
    return tuple(where(condition, *pair) for pair in zip(yes, no, strict=True))


def valid_of(problem: Problem) -> Expr:
    """Whether there is a term, which only `pad` makes false."""
    return all_of(factor.valid for factor in problem.factors)


def has_finite_zero(problem: Problem) -> bool:
    """Whether the semiring's zero is an ordinary number, which has a gradient like any other."""
    return problem.algebra.traits.has_finite_zero


def is_sum(problem: Problem) -> bool:
    """Whether plus is ordinary addition, of numbers or of each field of a tuple."""
    return problem.algebra.traits.adds_fields


def is_log_sum(problem: Problem) -> bool:
    return problem.algebra.traits.is_log_sum

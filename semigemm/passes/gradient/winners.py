"""Which term won each output of a semiring whose plus picks an argument."""

import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np

from semigemm.passes.gradient.problems import (
    MINIMUM,
    contraction,
    extents_of,
    fields_of_term,
    has_finite_zero,
    new_element,
    valid_of,
)
from semigemm.planning.network import element_of
from semigemm.problem.operands import Array
from semigemm.problem.problem import Factor, Problem, arg_outputs, result_variables
from semigemm.scalar.affine import index, size
from semigemm.scalar.bounds import Bounds
from semigemm.scalar.build import TRUE, all_of, apply, cast, const, substitute, where
from semigemm.scalar.exact import decoded
from semigemm.scalar.expr import Expr, indices_in
from semigemm.semiring.algebra import algebra_for
from semigemm.semiring.definition import Semiring, pack

_NOWHERE = 2**62  # a position after that of any term


class Winners(NamedTuple):
    search: tuple[Problem, ...]  # to be run first
    exists: Expr
    indices: dict[Expr, Expr]  # the winning value of each; 0 where there is none


def find_winners(problem: Problem, subscripts: tuple[Expr, ...]) -> Winners:
    """The winners of the output at these subscripts. The forward pass has found them, unless it scatters."""
    if problem.scatters:
        return _of_scatter(problem, subscripts)
    found = [array.at(*subscripts) for array in arg_outputs(problem)]
    indices = {index(name): apply("max", at, 0) for name, at in zip(problem.reduced, found, strict=True)}
    has_won = apply("le", 0, found[0])
    if not has_finite_zero(problem):
        return Winners((), has_won, indices)

    # Arg gives -1 where the result is the zero. All the terms tie there, so the first one wins.
    first = _first_terms(problem)
    is_zero = _equal(element_of(problem.outputs, problem.algebra, subscripts), problem.algebra.zero)
    indices = {name: where(has_won, at, first.indices[name]) for name, at in indices.items()}
    return Winners(first.search, apply("or", has_won, apply("and", is_zero, first.exists)), indices)


def _equal(a: Sequence[Expr], b: Sequence[Expr]) -> Expr:
    return all_of(apply("eq", *pair) for pair in zip(a, b, strict=True))


def _first_terms(problem: Problem) -> Winners:
    """The first term of each output that `pad` leaves in. Its indices are found one after another."""
    masks = tuple(factor.valid for factor in problem.factors if factor.valid is not TRUE)
    indices = {index(name): const(0) for name in problem.reduced}
    padded, search = indices_in(masks), []
    free = [name for name in padded if name in problem.free]
    for name in (name for name in problem.reduced if name in padded):
        least = new_element(f"first {name} of {problem.outputs[0].name}", "float64", free, problem.extents)
        factors = [Factor((cast(index(name), "float64"),)), *(Factor((const(0.0),), mask) for mask in masks)]
        loops = extents_of(problem, (*free, *indices_in(masks)))
        search.append(contraction(f"first {name} of {problem.title}", least, factors, loops, MINIMUM))
        indices[index(name)] = cast(where(apply("lt", least, math.inf), least, 0), "int64")
        masks = substitute(masks, {index(name): indices[index(name)]})
    return Winners(tuple(search), all_of(masks), indices)


def _of_scatter(problem: Problem, subscripts: tuple[Expr, ...]) -> Winners:
    """Scatters each term again, paired with its position among those that could compete with it."""
    kept, output = indices_in(subscripts), problem.outputs[0]
    extents = {name: size(f"{name}.extent", n) for name, n in extents_of(problem).items() if name not in kept}
    position = const(0)
    for name, extent in extents.items():
        position = apply("add", apply("mul", position, extent), index(name))
    algebra = algebra_for(_with_positions(problem.algebra.semiring), (*problem.algebra.dtypes, "int64"))
    *best, first = result_variables(algebra)
    table = Array.contiguous(f"winners of {output.name}", "int64", output.shape)
    has_won = all_of([_equal(best, best), apply("lt", first, _NOWHERE)])
    if not has_finite_zero(problem):
        has_won = apply("and", has_won, apply("not", _equal(best, problem.algebra.zero)))
    search = replace(
        problem,
        algebra=algebra,
        factors=(
            Factor((*fields_of_term(problem), decoded(position, Bounds(0, _NOWHERE))), valid_of(problem)),
        ),
        finaliser=(where(has_won, first, -1),),
        outputs=(table,),
        checks=(),
    )
    indices, rest = {}, apply("max", table.at(*subscripts), 0)
    for name, extent in reversed(extents.items()):
        indices[index(name)], rest = apply("rem", rest, extent), apply("quot", rest, extent)
    return Winners((search,), apply("le", 0, table.at(*subscripts)), indices)


@lru_cache(maxsize=64)
def _with_positions(semiring: Semiring) -> Semiring:
    """Its plus keeps the winner's position, the lowest of a tie. Its times is never used."""

    def equal(a: Any, b: Any) -> Any:
        return reduce(operator.and_, map(operator.eq, a, b))

    def plus(a: Any, b: Any) -> tuple[Any, ...]:
        best = semiring.plus(pack(semiring.fields, a[:-1]), pack(semiring.fields, b[:-1]))
        best = tuple(best) if isinstance(best, tuple | list) else (best,)
        unequal = np.where(equal(best, a[:-1]), a.position, b.position)
        return *best, np.where(equal(a[:-1], b[:-1]), np.minimum(a.position, b.position), unequal)

    zero = *semiring.traits.zero, _NOWHERE
    fields = [*(f"field{at}" for at in range(len(zero) - 1)), "position"]
    return Semiring(semiring.name, plus, lambda a, b: a, zero, zero, fields=fields)

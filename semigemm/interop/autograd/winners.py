"""Which term won each output of a semiring whose plus picks an argument."""

from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from semigemm.interop.autograd.problems import extents_of, term_of
from semigemm.planning.output import arg_outputs, is_scatter
from semigemm.problem.operands import Array
from semigemm.problem.problem import Factor, Problem, result_variables
from semigemm.scalar.affine import index, size
from semigemm.scalar.build import all_of, apply, cast, const, where
from semigemm.scalar.expr import Expr, indices_in
from semigemm.semiring.algebra import algebra_for
from semigemm.semiring.definition import Semiring


class Winners(NamedTuple):
    search: tuple[Problem, ...]  # to be run first
    exists: Expr
    indices: dict[Expr, Expr]  # the winning value of each; 0 where there is none


def find_winners(problem: Problem, subscripts: tuple[Expr, ...]) -> Winners:
    """The winners of the output at these subscripts. The forward pass has found them, unless it scatters."""
    if is_scatter(problem):
        return _of_scatter(problem, subscripts)
    found = [array.at(*subscripts) for array in arg_outputs(problem)]
    indices = {index(name): apply("max", at, 0) for name, at in zip(problem.reduced, found, strict=True)}
    return Winners((), apply("le", 0, found[0]), indices)


def _of_scatter(problem: Problem, subscripts: tuple[Expr, ...]) -> Winners:
    """Scatters each term again, paired with its position among those that could compete with it."""
    kept, (output,) = indices_in(subscripts), problem.outputs
    extents = {name: size(f"{name}.extent", n) for name, n in extents_of(problem).items() if name not in kept}
    position = const(0)
    for name, extent in extents.items():
        position = apply("add", apply("mul", position, extent), index(name))
    algebra = algebra_for(_with_positions(problem.algebra.semiring), (*problem.algebra.dtypes, "int64"))
    value, first = result_variables(algebra)
    table = Array.contiguous(f"winners of {output.name}", "int64", output.shape)
    valid = all_of(factor.valid for factor in problem.factors)
    search = replace(
        problem,
        algebra=algebra,
        factors=(Factor((term_of(problem), cast(position, "int64")), valid),),
        finaliser=(where(apply("eq", value, value), first, -1),),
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

    def plus(a: Any, b: Any) -> tuple[Any, Any]:
        best = semiring.plus(a.value, b.value)
        unequal = np.where(best == a.value, a.position, b.position)
        return best, np.where(a.value == b.value, np.minimum(a.position, b.position), unequal)

    zero = semiring.zero, -1
    return Semiring(semiring.name, plus, lambda a, b: a, zero, zero, fields=("value", "position"))

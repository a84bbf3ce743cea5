"""The gradient of a closure, found by multiplying the edges along each best path.

With `before[i,j]` the vertex before j on the best path from i, each round doubles a stretch's length:

    stretch[i,j] := a[before[i,j], j]                         start[i,j] := before[i,j]
    longer[i,j] := stretch[i, start[i,j]] * stretch[i,j]      earlier[i,j] := start[i, start[i,j]]

A stretch that has reached i stays there. None of these statements reduces, so they take O(n² log n) in all.
"""

from dataclasses import replace
from typing import NamedTuple

from semigemm.errors import SemiringError
from semigemm.passes.gradient.problems import chosen, contraction, new_element
from semigemm.planning.closure import identity, predecessors
from semigemm.planning.network import element_of, new_elements
from semigemm.problem.operands import Array
from semigemm.problem.problem import Factor, Problem
from semigemm.scalar.affine import index
from semigemm.scalar.bounds import Bounds
from semigemm.scalar.build import apply, cast, substitute, where
from semigemm.scalar.exact import decoded
from semigemm.semiring.accumulator import Element
from semigemm.semiring.algebra import algebra_for

_VERTICES = Bounds(0, 2**31 - 1)


class Rewriting(NamedTuple):
    """Ordinary statements that write the outputs of a matrix function, so that it has a gradient.

    They may read `solution`: the values and then the winners of the function's arg form, as constants.
    """

    statements: list[Problem]
    solution: tuple[Array, ...] = ()


def power_0(problem: Problem) -> Rewriting:
    """The identity matrices. They name the operand in a branch that is never taken, to give it zeros."""
    constant, ((operand, _),) = identity(problem), problem.factors
    entry = chosen(apply("lt", problem.subscripts[-1], 0), operand, constant.factors[0].element)
    return Rewriting([replace(constant, factors=(Factor(entry),))])


def along_best_paths(problem: Problem) -> Rewriting:
    """The closure of the matrices that `problem` copies. The solution supplies entries that use no edge."""
    algebra = algebra_for(problem.algebra.semiring, problem.algebra.dtypes)
    if algebra.is_idempotent and not algebra.is_selective:
        raise SemiringError(f"under {algebra.semiring.name} no one path is the best, so a closure has none")
    closure = [array._replace(name=f"solved {array.name}") for array in problem.outputs]
    (table,), problem = predecessors(problem), replace(problem, arg=False)
    *_, row, column = subscripts = tuple(map(index, problem.free))
    shape, name = table.shape, problem.outputs[0].name
    stages: list[Problem] = []

    def stage(element: Element, outputs: tuple[Array, ...]) -> Problem:
        return replace(problem, algebra=algebra, factors=(Factor(element),), outputs=outputs, checks=())

    before = table.at(*subscripts)
    has_edge = apply("le", 0, before)
    start = where(has_edge, before, row)
    last_edge = algebra.lift(substitute(problem.factors[0].element, {row: start}))
    stretch = chosen(has_edge, last_edge, algebra.one)
    for number in range(max(0, shape[-1] - 2).bit_length()):  # a best path has at most n - 1 edges
        arrays, kept = new_elements(f"stretches {number} of {name}", algebra, shape, subscripts)
        starts = new_element(f"starts {number} of {name}", "int32", problem.free, problem.extents)
        vertex = Factor((decoded(start, _VERTICES),))
        stages += [stage(stretch, arrays), contraction(problem.title, starts, [vertex], problem.extents)]
        reached = cast(starts, "int64")
        stretch = algebra.times(substitute(kept, {column: reached}), kept)
        (start,) = substitute([reached], {column: reached})
    whole = chosen(has_edge, stretch, element_of(closure, algebra, subscripts))
    return Rewriting([*stages, stage(whole, problem.outputs)], (*closure, table))

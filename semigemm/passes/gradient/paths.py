"""The gradient of a closure, found by multiplying the edges along each best path.

With `before[i,j]` the vertex before j on the best path from i, each round doubles a stretch's length:

    stretch[i,j] := a[before[i,j], j]                         start[i,j] := before[i,j]
    longer[i,j] := stretch[i, start[i,j]] * stretch[i,j]      earlier[i,j] := start[i, start[i,j]]

A stretch that has reached i stays there. None of these statements reduces, so they take O(n² log n) in all.
"""

from collections.abc import Sequence
from dataclasses import replace

from semigemm.passes.gradient.problems import chosen, contraction, new_element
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


def along_best_paths(problem: Problem, closure: Sequence[Array], predecessors: Array) -> list[Problem]:
    """The stages that write the closure of the matrices that `problem` copies, from what argclosure gives.

    Those arrays are constants. They supply only the entries whose best path has no edge, or that have none.
    """
    algebra = algebra_for(problem.algebra.semiring, problem.algebra.dtypes)
    *_, row, column = subscripts = tuple(map(index, problem.free))
    shape, name = predecessors.shape, problem.outputs[0].name
    stages: list[Problem] = []

    def stage(element: Element, outputs: tuple[Array, ...]) -> Problem:
        return replace(problem, algebra=algebra, factors=(Factor(element),), outputs=outputs, checks=())

    before = predecessors.at(*subscripts)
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
    return [*stages, stage(whole, problem.outputs)]

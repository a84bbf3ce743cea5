"""The gradient of a reduction under any plus, found by adding its terms in pairs.

    (*) y[i] := A[i,k]        becomes, for 4 terms,        T[i,k] := A[i,k]
                                                           U[i,p] := T[i,2p] * T[i,2p+1]
                                                           y[i] := U[i,0] * U[i,1]

None of these statements reduces, so the derivatives of plus itself give their gradients. Nothing is divided
out of the result, so a product with zeros or infinities among its terms needs no case of its own.
"""

from dataclasses import replace

from semigemm.passes.gradient.problems import chosen, extents_of, fields_of_term, valid_of
from semigemm.planning.network import new_elements
from semigemm.problem.problem import Factor, Problem
from semigemm.scalar.affine import index
from semigemm.scalar.build import apply, const, substitute
from semigemm.semiring.accumulator import Element


def in_pairs(problem: Problem) -> list[Problem]:
    """The stages of a reduction that has no finaliser and does not scatter. The last writes its output."""
    algebra, extents = problem.algebra, extents_of(problem)
    stages: list[Problem] = []

    def stored(element: Element, name: str) -> Element:
        """Keeps the element. A spare position along this index holds the zero, for an odd one out."""
        free = tuple(extents)
        shape = [length + 1 if at == name else length for at, length in extents.items()]
        subscripts, label = tuple(map(index, free)), f"round {len(stages)} of {problem.outputs[0].name}"
        arrays, kept = new_elements(label, algebra, shape, subscripts)
        stages.append(
            replace(
                problem,
                title=f"round {len(stages)} of {problem.title}",
                extents=dict(extents),
                free=free,
                reduced=(),
                factors=(Factor(element),),
                outputs=arrays,
                subscripts=subscripts,
                checks=(),
            )
        )
        return kept

    element = chosen(valid_of(problem), fields_of_term(problem), algebra.zero)
    for name in reversed(problem.reduced):  # so that, in every pair, the earlier term comes first
        even = apply("mul", 2, index(name))
        for _ in range(max(1, (extents[name] - 1).bit_length())):
            kept = stored(element, name)
            first, second = (substitute(kept, {index(name): at}) for at in (even, apply("add", even, 1)))
            element = algebra.plus(first, second)
            extents[name] = (extents[name] + 1) // 2
        element = substitute(element, {index(name): const(0, "int64")})
        del extents[name]
    return [*stages, replace(problem, reduced=(), factors=(Factor(element),))]

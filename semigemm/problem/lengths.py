"""Measures what only the data can tell: the axis of `H[bin[n]] := w[n]`, or the reach of `(t in 0:L[b])`.

The statement is bound once to find what must be measured, and again with those `Contraction.lengths`.
"""

from semigemm.problem.operands import Array
from semigemm.problem.problem import Factor, Problem, result_variables
from semigemm.scalar.affine import affine
from semigemm.scalar.build import apply, cast
from semigemm.scalar.dtypes import EXACT
from semigemm.scalar.expr import Expr, indices_in
from semigemm.semiring.algebra import algebra_for
from semigemm.semiring.catalogue import REDUCERS

UNMEASURED = 2**62  # the length of a scattered axis until its positions have been seen


def measurements(problem: Problem) -> dict[int | str, Problem]:
    """The statements that find the problem's lengths, by their keys in `Contraction.lengths`.

    A range goes first, since the positions of a scatter may depend on it.
    """
    if problem.unmeasured:
        return {name: _largest(problem, name, *found) for name, found in problem.unmeasured.items()}
    lengths = problem.outputs[0].shape if problem.assignment == ":=" else ()
    return {
        axis: _largest(problem, f"the length of axis {axis}", position, problem.arrives, beyond=1)
        for axis, (length, position) in enumerate(zip(lengths, problem.subscripts, strict=False))
        if length == UNMEASURED and not affine(position)
    }


def _largest(problem: Problem, title: str, value: Expr, valid: Expr, beyond: int = 0) -> Problem:
    """The statement that finds the largest value where `valid` holds, plus `beyond`; or 0 if that is more."""
    algebra = algebra_for(REDUCERS["max"][0], (EXACT,))
    extents = {name: problem.extents[name] for name in indices_in([value, valid])}
    return Problem(
        title=f"{title} of {problem.title}",
        extents=extents,
        starts=dict.fromkeys(extents, 0),
        free=(),
        reduced=tuple(extents),
        algebra=algebra,
        factors=(Factor((cast(value, EXACT),), valid),),
        finaliser=(apply("max", apply("add", *result_variables(algebra), beyond), 0),),
        outputs=(Array.contiguous(f"#{title}", "int64", ()),),
        subscripts=(),
        assignment=":=",
    )

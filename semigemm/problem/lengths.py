"""Measures the axes of a new output that a scatter subscripts, as in `H[bin[n]] := w[n]`."""

from semigemm.problem.operands import Array
from semigemm.problem.problem import Factor, Problem, result_variables
from semigemm.scalar.affine import affine
from semigemm.scalar.build import apply, cast
from semigemm.scalar.dtypes import EXACT
from semigemm.scalar.expr import indices_in
from semigemm.semiring.algebra import algebra_for
from semigemm.semiring.catalogue import REDUCERS

UNMEASURED = 2**62  # the length of a scattered axis until its positions have been seen


def unmeasured_axes(problem: Problem) -> list[int]:
    """The axes of a new output whose lengths only the data can tell."""
    lengths = problem.outputs[0].shape if problem.assignment == ":=" else ()
    return [
        axis
        for axis, length in enumerate(lengths)
        if length == UNMEASURED and not affine(problem.subscripts[axis])
    ]


def measurement(problem: Problem, axis: int) -> Problem:
    """The statement that finds an axis's length: one more than its largest position, or 0 if it has none."""
    position, algebra = problem.subscripts[axis], algebra_for(REDUCERS["max"][0], (EXACT,))
    extents = {name: problem.extents[name] for name in indices_in([position])}
    return Problem(
        title=f"the length of axis {axis} of {problem.title}",
        extents=extents,
        starts=dict.fromkeys(extents, 0),
        free=(),
        reduced=tuple(extents),
        algebra=algebra,
        factors=(Factor((cast(position, EXACT),)),),
        finaliser=(apply("max", apply("add", *result_variables(algebra), 1), 0),),
        outputs=(Array.contiguous(f"#length {axis}", "int64", ()),),
        subscripts=(),
        assignment=":=",
    )

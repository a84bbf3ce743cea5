"""Builds the elementwise statements that passes add to a graph."""

from collections.abc import Callable

from semigemm.problem.operands import Array
from semigemm.problem.problem import Factor, Problem
from semigemm.scalar import dtypes
from semigemm.scalar.affine import index
from semigemm.scalar.build import cast
from semigemm.scalar.expr import Expr
from semigemm.semiring.algebra import algebra_for
from semigemm.semiring.catalogue import DEFAULT


def elementwise(title: str, output: Array, value: Callable[..., Expr], assignment: str = ":=") -> Problem:
    """Sets each element of the output to `value` of its subscripts."""
    extents = {f"axis {axis}": length for axis, length in enumerate(output.shape)}
    subscripts = tuple(map(index, extents))
    algebra = algebra_for(DEFAULT, (dtypes.computed_in(output.dtype),), adds=False, multiplies=False)
    return Problem(
        title=title,
        extents=extents,
        starts=dict.fromkeys(extents, 0),
        free=tuple(extents),
        reduced=(),
        algebra=algebra,
        factors=(Factor((cast(value(*subscripts), algebra.dtypes[0]),)),),
        finaliser=None,
        outputs=(output,),
        subscripts=subscripts,
        assignment=assignment,
    )


def copying(source: Array, target: Array, assignment: str) -> Problem:
    return elementwise(f"copy {source.name}", target, source.at, assignment)

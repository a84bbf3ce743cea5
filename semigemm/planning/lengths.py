"""Measures the axes of a new output that a scatter subscripts, as in `H[bin[n]] := w[n]`."""

from semigemm.planning.checks import survey
from semigemm.planning.nest import scan
from semigemm.planning.plan import Plan
from semigemm.problem.operands import Array
from semigemm.problem.problem import Problem
from semigemm.scalar.affine import affine
from semigemm.scalar.build import cast, const
from semigemm.semiring.accumulator import reducing


def measured_axes(problem: Problem) -> list[int]:
    """The axes of a new output whose lengths do not follow from the ranges."""
    if problem.assignment != ":=":
        return []
    return [axis for axis, subscript in enumerate(problem.subscripts) if not affine(subscript)]


def plan_largest_positions(problem: Problem) -> tuple[Plan, Array]:
    """Fills an array with a row for each measured axis: its largest position, or -1 if it has none."""
    largest = reducing("max", const(-1, "int64"))
    scans = [
        scan(
            "find the largest position", problem.extents, (cast(problem.subscripts[axis], "int64"),), largest
        )
        for axis in measured_axes(problem)
    ]
    return survey("largest positions", scans, "int64")

"""Finds the arrays through which a gradient passes."""

from collections.abc import Collection

from semigemm.problem.graph import Graph
from semigemm.problem.problem import Problem
from semigemm.problem.recurrence import Recurrence
from semigemm.scalar import dtypes
from semigemm.scalar.expr import valued_loads


def depends_on(problem: Problem, names: Collection[str]) -> bool:
    """Whether a gradient can pass from the problem's outputs to one of these arrays."""
    values = (*(field for element, _ in problem.factors for field in element), *(problem.finaliser or ()))
    is_continuous = any(dtypes.kind(array.dtype) > 1 for array in problem.outputs)
    return is_continuous and any(load.value.name in names for load in valued_loads(values))


def active_in(recurrence: Recurrence, names: Collection[str]) -> set[str]:
    """The recurrence's float arrays, and its copies of them, that are computed from these arrays."""
    active = set(names)
    for _ in recurrence.tables:
        for piece in (piece for piece in recurrence.pieces if depends_on(piece, active)):
            active.update(array.name for array in piece.outputs if dtypes.kind(array.dtype) > 1)
    active.update(tap.target.value.name for tap in recurrence.taps if tap.value.value.name in active)
    return active.difference(names)


def dependents(graph: Graph, wanted: Collection[str]) -> set[str]:
    """The wanted inputs, and the float arrays that are computed from them."""
    names = set(wanted)
    for leaf in graph.leaves:
        if isinstance(leaf, Recurrence):
            names.update(active_in(leaf, names))
        elif depends_on(leaf, names):
            names.update(array.name for array in leaf.outputs if dtypes.kind(array.dtype) > 1)
    return names

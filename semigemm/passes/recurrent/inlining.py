"""Makes a large temporary that a recurrence reads one of its tables, so that only its live cells are kept.

d[i,j] := (X[i,k] - Y[j,k])**2                  becomes one recurrence of d and D
D[i+1,j+1] := (D[i,j] ⊕ D[i,j+1] ⊕ D[i+1,j]) * d[i,j]
"""

from dataclasses import replace

from semigemm.passes.blocks import large_statements
from semigemm.passes.recurrent.helpers import with_tables
from semigemm.problem.graph import Graph
from semigemm.problem.problem import Problem
from semigemm.problem.recurrence import Recurrence, Table
from semigemm.scalar.affine import index
from semigemm.scalar.build import TRUE
from semigemm.scalar.expr import loads_in


def with_makers_inside(graph: Graph, large: int) -> Graph:
    """A temporary is large if it takes more than this many bytes."""
    ordinary = Graph(tuple(s for s in graph.statements if not isinstance(s, Recurrence)), graph.outputs)
    makers, statements = large_statements(ordinary, large), list(graph.statements)
    for at, recurrence in enumerate(statements):
        # One that leaves a large table of its own would save little, and lose the temporary's tiled kernel.
        if isinstance(recurrence, Recurrence) and all(array.nbytes <= large for array in recurrence.makes):
            for maker in reversed(makers):
                recurrence = _with_maker(recurrence, maker) or recurrence
            statements[at] = recurrence
    changed = Graph(tuple(statements), graph.outputs)
    return graph if changed.statements == graph.statements else changed.pruned()


def _with_maker(recurrence: Recurrence, maker: Problem) -> Recurrence | None:
    names, shape = {array.name for array in maker.outputs}, maker.outputs[0].shape
    is_plain = maker.subscripts == tuple(map(index, maker.free)) and not maker.arg and maker.arrives is TRUE
    if (
        names.isdisjoint(recurrence.reads)
        or not is_plain
        or maker.rank
        or shape != tuple(maker.extents[n] for n in maker.free)
    ):
        return None
    tapped = (x for tap in recurrence.taps for x in (*tap.target.args, tap.value, tap.condition))
    outside = loads_in([*tapped, *(check.condition for check in recurrence.checks)])
    if any(load.value.name in names for load in outside):
        return None
    inside = {array.name: array._replace(name=f"{array.name} inside") for array in maker.outputs}
    arrays, zero = tuple(inside.values()), tuple(maker.algebra.semiring._zero)
    table = Table(arrays[0].name, arrays, maker.free, (replace(maker, outputs=arrays),), zero[: len(arrays)])
    return with_tables(recurrence, [table, *recurrence.with_arrays(inside).tables])

"""Makes a program's `=` and `+=` take effect at its end, so that every statement reads the old values.

x[i] = y[i]                x'[i] := x[i];  x'[i] = y[i]
y[i] = x[i]       -->      y'[i] := y[i];  y'[i] = x[i]
                           x[i] = x'[i];   y[i] = y'[i]
"""

from dataclasses import replace

from semigemm.problem.copies import copying
from semigemm.problem.graph import Graph
from semigemm.problem.operands import Array
from semigemm.problem.problem import Problem


def with_writes_last(graph: Graph) -> Graph:
    """A lone write just moves to the end. Several go to copies, which are written back when all are done."""
    writes = [statement for statement in graph.problems if statement.assignment != ":="]
    made = [statement for statement in graph.statements if statement not in writes]
    if len(writes) < 2:
        return Graph((*made, *writes), graph.outputs)
    copies: dict[Array, Array] = {}
    statements: list[Problem] = []
    for write in writes:
        for array in (array for array in write.outputs if array not in copies):
            copies[array] = Array.contiguous(f"new {array.name}", array.dtype, array.shape)
            statements.append(copying(array, copies[array], ":="))
        statements.append(replace(write, outputs=tuple(map(copies.__getitem__, write.outputs))))
    back = (copying(copy, array, "=") for array, copy in copies.items())
    return Graph((*made, *statements, *back), graph.outputs)

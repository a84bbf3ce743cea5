"""Makes a graph's outputs what a framework needs them to be: new arrays, of dtypes that it has."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from semigemm.errors import IntegerOverflowError
from semigemm.problem.copies import copying
from semigemm.problem.graph import Graph
from semigemm.problem.operands import Array
from semigemm.problem.problem import Check, Problem
from semigemm.scalar import dtypes
from semigemm.scalar.build import apply, cast


def with_own_outputs(graph: Graph, inputs: Collection[str]) -> Graph:
    """The graph with a copy in place of each output that is one of these inputs, or is another output."""
    taken, statements, outputs = set(inputs), list(graph.statements), []
    for at, array in enumerate(graph.outputs):
        if array.name in taken:
            own = Array.contiguous(f"copy {at} of {array.name}", array.dtype, array.shape)
            statements.append(copying(array, own, ":="))
            array = own
        taken.add(array.name)
        outputs.append(array)
    return Graph(tuple(statements), tuple(outputs))


def with_narrow_outputs(graph: Graph, narrower: Mapping[str, str], positions: Collection[int]) -> Graph:
    """The graph with its outputs converted to the `narrower` dtypes. An integer that does not fit raises.

    The outputs at these places are `positions` along an axis, which need no check.
    """
    statements, outputs = list(graph.statements), list(graph.outputs)
    for at, array in enumerate(graph.outputs):
        if array.dtype in narrower:
            outputs[at] = Array.contiguous(f"{array.name} as output {at}", narrower[array.dtype], array.shape)
            copy = copying(array, outputs[at], ":=")
            is_checked = dtypes.is_integer(array.dtype) and at not in positions
            statements.append(replace(copy, checks=(_fits(array, copy),)) if is_checked else copy)
    return Graph(tuple(statements), tuple(outputs))


def _fits(source: Array, copy: Problem) -> Check:
    value, dtype = source.at(*copy.subscripts), copy.outputs[0].dtype
    message = f"a result does not fit {dtype}, and {source.dtype} is not enabled"
    return Check(apply("ne", cast(cast(value, dtype), value.dtype), value), IntegerOverflowError, message)

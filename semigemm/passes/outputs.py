"""Makes a graph's outputs what a framework needs them to be: new arrays, of dtypes that it has."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from semigemm.errors import IntegerOverflowError
from semigemm.problem.copies import copying, elementwise
from semigemm.problem.graph import Graph
from semigemm.problem.operands import Array
from semigemm.problem.problem import Check, Problem
from semigemm.scalar import dtypes
from semigemm.scalar.build import apply, cast, const, where
from semigemm.scalar.expr import Expr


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


def with_narrow_outputs(
    graph: Graph, narrower: Mapping[str, str], infinities: Mapping[int, Collection[float]]
) -> Graph:
    """The graph with its outputs converted to the `narrower` dtypes.

    For the place of each output of integers, `infinities` has those that its limits stand for. They become
    the narrower dtype's limits, and a number that does not fit raises. Positions are not listed: they fit.
    """
    statements, outputs = list(graph.statements), list(graph.outputs)
    for at, array in enumerate(graph.outputs):
        if array.dtype in narrower:
            outputs[at] = Array.contiguous(f"{array.name} as output {at}", narrower[array.dtype], array.shape)
            if at in infinities:
                statements.append(_narrowing(array, outputs[at], infinities[at]))
            else:
                statements.append(copying(array, outputs[at], ":="))
    return Graph(tuple(statements), tuple(outputs))


def _narrowing(source: Array, target: Array, infinities: Collection[float]) -> Problem:
    def limit(end: float, dtype: str) -> Expr:
        return const(dtypes.limits(dtype)[end > 0], source.dtype)

    def converted(value: Expr, old: str, new: str) -> Expr:
        """The value with the infinities of one dtype as those of another."""
        result = value
        for end in sorted(infinities):
            result = where(apply("eq", value, limit(end, old)), limit(end, new), result)
        return result

    def narrowed(*subscripts: Expr) -> Expr:
        return cast(converted(source.at(*subscripts), source.dtype, target.dtype), target.dtype)

    copy = elementwise(f"copy {source.name}", target, narrowed)
    restored = converted(cast(narrowed(*copy.subscripts), source.dtype), target.dtype, source.dtype)
    message = f"a result does not fit {target.dtype}, and {source.dtype} is not enabled"
    is_lost = apply("ne", restored, source.at(*copy.subscripts))
    return replace(copy, checks=(Check(is_lost, IntegerOverflowError, message),))

"""Finds readers of a large temporary that can share its blocks, so that it is made once for all of them.

    S[i,j] := q[i,c] * k[j,c]                       o[i,e] := exp(S[i,j] - Z[i]) * v[j,e]
    (logsumexp) Z[i] := S[i,j]              -->         with S[i,a] := q[i,c] * k[a,c]
    o[i,e] := exp(S[i,j] - Z[i]) * v[j,e]               with (logsumexp) Z[i] := S[i,b]

Row i of `o` needs just row i of `S` and of `Z`, and nothing else needs those. So a slice of `o` can make a
band of whole rows of each. `blocks` does that, with the bands that are found here.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from math import prod

from semigemm.planning.slices import cuttable
from semigemm.problem.graph import Graph, Statement
from semigemm.problem.operands import size_of
from semigemm.problem.problem import Problem
from semigemm.scalar.affine import index
from semigemm.scalar.expr import Expr, loads_in

# A block must hold this many rows in this many bytes. Each band reads the other operands whole, so a thinner
# one spends more on that than sharing saves.
_LEAST_ROWS, _BLOCK = 64, 5 << 19

Followed = tuple[Expr | None, ...]
"""For each axis of a temporary, the reader's subscript if only those positions are made, or else None."""

Band = dict[Problem, Followed]
"""The statements that a reader makes once in each of its slices."""


def bands_of(
    graph: Graph, large: Collection[Problem], movable: Collection[Problem], size: int
) -> dict[Problem, Band]:
    """The band of each reader that has one. A block of it must fit in `size` bytes.

    `movable` has the statements that make only temporaries, and `large` those of them that are large.
    """
    readers: dict[str, list[Statement]] = defaultdict(list)
    for statement in graph.statements:
        for name in statement.reads:
            readers[name].append(statement)
    read_by = {s: {reader for array in s.makes for reader in readers[array.name]} for s in movable}
    large_names = {array.name for statement in large for array in statement.makes}
    reached = graph.reached_from(large_names)
    candidates = [s for s in movable if s in large or not reached.isdisjoint(s.reads)]

    bands: dict[Problem, Band] = {}
    for last in graph.statements:
        if not isinstance(last, Problem) or last in large or large_names.isdisjoint(last.reads):
            continue
        band, shared = _feeding(last, candidates, read_by)
        rows = prod(last.extents[name] for name in shared)
        made = [array for statement in band for array in statement.makes]
        outside = large_names.difference(array.name for array in made)
        saves = any(statement in large and len(read_by[statement]) > 1 for statement in band)
        is_closed = all(outside.isdisjoint(statement.reads) for statement in band)
        if saves and is_closed and rows > 1 and _LEAST_ROWS * size_of(made) <= rows * min(size, _BLOCK):
            bands[last] = band
            candidates = [s for s in candidates if s is not last and s not in band]
    return bands


def _feeding(
    last: Problem, candidates: Sequence[Problem], read_by: Mapping[Problem, set[Statement]]
) -> tuple[Band, set[str]]:
    """The candidates that serve `last` alone, and the indices of `last` that they all follow."""
    shared = set(cuttable(last, last.arg))
    finalised = {load.value.name for load in loads_in(last.finaliser or ())}  # read when a band is gone
    band: Band = {}
    # For each statement so far, what its own indices are in `last`.
    meanings: dict[Statement, dict[Expr, Expr]] = {last: {index(name): index(name) for name in shared}}
    for maker in reversed(candidates):
        names = {array.name for array in maker.makes}
        if not read_by[maker] or not read_by[maker] <= meanings.keys() or names & finalised:
            continue
        uses = [
            [meanings[reader].get(subscript) for subscript in load.args]
            for reader in read_by[maker]
            if isinstance(reader, Problem)
            for load in reader.loads
            if load.value.name in names
        ]
        band[maker] = tuple(
            _agreed(maker, axis, {use[axis] for use in uses}, last) for axis in range(len(maker.subscripts))
        )
        meanings[maker] = {own: at for own, at in zip(maker.subscripts, band[maker], strict=True) if at}
        shared &= {at.value for at in band[maker] if at}
    return band, shared


def _agreed(maker: Problem, axis: int, subscripts: set[Expr | None], last: Problem) -> Expr | None:
    """The one index of `last` at which every reader reads this axis, if there is one."""
    subscript = subscripts.pop() if len(subscripts) == 1 else None
    fills = subscript and last.extents[subscript.value] == maker.outputs[0].shape[axis]
    return subscript if fills and runs_along(maker, axis) else None


def runs_along(problem: Problem, axis: int) -> bool:
    """Whether the output's subscript is an index that fills this axis, and no earlier one.

    A top-k finds all of its ranks at once, so a reader cannot have just some of them made.
    """
    subscript = problem.subscripts[axis]
    if subscript.op != "index" or subscript in problem.subscripts[:axis] or subscript.value == problem.rank:
        return False
    return problem.extents[subscript.value] == problem.outputs[0].shape[axis]

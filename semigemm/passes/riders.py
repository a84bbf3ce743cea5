"""Lets a fused sum share the pass of another that has the same scores, and a few channels as well.

    top[i,c] := K[i,j] * Y[j,c]                 top[i,c], wide[i,c] := (K[i,j] * Y[j,c], K[i,j])
    bottom[i] := K[i,j]                -->      bottom[i] := wide[i,0]

Here `bottom` is the *rider* and `top` its *host*. The gradients for a kernel sum's weights and for its points
are such a pair. Both already have their inner statements.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import permutations
from math import prod

from semigemm.passes.siblings import joined, renamed
from semigemm.planning.network import multiplied
from semigemm.problem.copies import elementwise
from semigemm.problem.graph import Either, Graph, Statement
from semigemm.problem.operands import Array
from semigemm.problem.problem import Problem
from semigemm.scalar.affine import index
from semigemm.scalar.build import TRUE, const

_MOST_CHANNELS = 8  # since the rider's result is stored for each


def with_riders(graph: Graph, fuses: Callable[[Problem], bool]) -> Graph:
    """The graph in which each rider and its host are one statement, in the place of the earlier."""
    statements = list(graph.statements)
    for host, rider in permutations([s for s in statements if isinstance(s, Problem) and _is_sum(s)], 2):
        if host not in statements or rider not in statements:
            continue
        first, last = sorted(map(statements.index, (host, rider)))
        if _can_move_before(statements[last], statements[first:last]):
            both = _sharing_a_pass(host, rider)
            if both and fuses(both[0]):
                statements[first : last + 1] = *both, *statements[first + 1 : last]
    return Graph(tuple(statements), graph.outputs)


def _is_sum(problem: Problem) -> bool:
    """Whether it sums its inner statements along one index, into the whole of a new array of floats."""
    output, free = problem.outputs[0], problem.free
    if not (problem.inner and problem.algebra.traits.is_sum and len(problem.reduced) == 1):
        return False
    is_whole = problem.subscripts == tuple(map(index, free)) and problem.arrives is TRUE
    is_whole &= output.shape == tuple(problem.extents[name] for name in free)
    is_plain = problem.assignment == ":=" and not problem.checks
    return is_whole and is_plain and problem.algebra.dtypes == (output.dtype,) and "float" in output.dtype


def _can_move_before(statement: Statement, others: Sequence[Statement]) -> bool:
    """Whether the others only make new arrays, none of which the statement reads."""
    if not all(isinstance(other, Problem | Either) for other in others):
        return False
    return all(
        isinstance(leaf, Problem)
        and leaf.assignment == ":="
        and statement.reads.keys().isdisjoint(array.name for array in leaf.makes)
        for leaf in Graph(tuple(others), ()).leaves
    )


def _sharing_a_pass(host: Problem, rider: Problem) -> tuple[Problem, Problem] | None:
    """The statement that makes both sums, and the one that copies out the rider's."""
    (output,), shape, rows = rider.outputs, host.outputs[0].shape, len(rider.free)
    names = dict(zip((*rider.reduced, *rider.free), (*host.reduced, *host.free), strict=False))
    is_alike = all(rider.extents[own] == host.extents[name] for own, name in names.items())
    if not (is_alike and output.dtype == host.outputs[0].dtype and 1 < prod(shape[rows:]) <= _MOST_CHANNELS):
        return None

    # 1. The rider reads the host's inner arrays. It may bring others only if they reduce nothing.
    hosts = {_work_of(statement, {}, host): statement for statement in host.inner}
    arrays: dict[str, Array] = {}
    inner = list(host.inner)
    for own in rider.inner:
        statement = own.with_arrays(arrays)
        if not (same := hosts.get(_work_of(statement, names, rider))):
            if statement.reduced or not names.keys() >= set(statement.free):
                return None
            outputs = tuple(array._replace(name=f"{array.name} for {output.name}") for array in own.outputs)
            same = replace(renamed(statement, [names[name] for name in own.free]), outputs=outputs)
            inner.append(same)
        arrays.update((old.name, new) for old, new in zip(own.makes, same.makes, strict=True))
    if len(inner) == len(host.inner) + len(rider.inner):
        return None

    # 2. It takes the host's loops.
    wide = Array.contiguous(f"{output.name} in each channel", output.dtype, shape)
    moved = renamed(replace(rider, inner=()).with_arrays(arrays), (*host.free[:rows], *host.reduced))
    moved = replace(moved, extents=host.extents, starts=host.starts, free=host.free, outputs=(wide,))
    members = renamed(host, (*host.free, *host.reduced)), moved
    if len({multiplied(each.algebra, each.factors).valid for each in members}) > 1:
        return None
    first_channel = [const(0)] * (len(shape) - rows)
    copy = elementwise(f"write {output.name}", output, lambda *at: wide.at(*at, *first_channel))
    return replace(joined(members), inner=tuple(inner)), copy


def _work_of(statement: Problem, names: dict[str, str], reader: Problem) -> tuple[object, ...]:
    """All that decides an inner statement's arrays, once its reader's indices have these names."""
    loops = enumerate((*statement.free, *statement.reduced))
    own = renamed(statement, [names.get(i, i) if i in reader.extents else str(at) for at, i in loops])
    arrays = tuple((array.dtype, array.shape) for array in own.makes)
    ranges = tuple(own.extents.items()), tuple(own.starts.items())
    return own.factors, own.finaliser, own.subscripts, own.arrives, own.checks, own.algebra, arrays, ranges

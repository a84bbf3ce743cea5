"""Rewrites a gradient that scatters along a pattern's columns as a sum along the rows of its transpose.

    dx[columns[e]] := v[e] * dy[i]                         (e in row i)
    -->
    dx[j] := v[order[e]] * dy[transpose's columns[e]]      (e in row j of the transpose)

On a GPU that needs no atomics, so it is faster and it repeats to the bit.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from semigemm.passes.gradient.activity import dependents
from semigemm.passes.gradient.problems import is_sum, valid_of
from semigemm.passes.sparse.entries import kept_inside, within_row
from semigemm.planning.network import multiplied
from semigemm.planning.rows.lowering import starts_in
from semigemm.problem.graph import Graph
from semigemm.problem.limits import conjuncts, limits_in
from semigemm.problem.operands import Array
from semigemm.problem.problem import Factor, Problem, arg_outputs
from semigemm.problem.sparse import Part, Pattern, Role
from semigemm.scalar.affine import index
from semigemm.scalar.build import TRUE, all_of, apply, cast, substitute
from semigemm.scalar.expr import Expr, indices_in, loads_in

_LINE, _ENTRY = "#line", "#winning entry"


def parts_to_pull(graph: Graph, wanted: Iterable[str], parts: Iterable[Part]) -> list[Part]:
    """What the gradients of the `wanted` arrays need, given the parts that the graph has."""
    active = dependents(graph, list(wanted))
    reads = (load for problem in graph.problems for load in problem.loads if load.value.name in active)
    subscripts = {inner.value.name for load in reads for inner in loads_in(load.args)}
    needed = []
    for part in (part for part in parts if part.name in subscripts):
        if part.role is Role.ROWS:
            needed.append(Part(Role.STARTS, part.pattern))
        elif part.role is Role.COLUMNS:
            needed += (
                Part(role, part.pattern.transposed) for role in (Role.STARTS, Role.COLUMNS, Role.ORDER)
            )
    return needed


def pulled(backward: Graph, forward: Graph, arrays: Mapping[str, Array]) -> Graph:
    """The backward pass, with each such scatter rewritten whose parts are among the `arrays`."""
    if not arrays:
        return backward

    def rewritten(problem: Problem) -> Problem:
        over_all = _over_entries(problem, forward)
        return (_pulled(over_all, arrays) or problem) if over_all.scatters else over_all

    return backward.mapped(rewritten)


def _over_entries(problem: Problem, forward: Graph) -> Problem:
    """Makes a scatter to winning entries, or to their columns, a sum over all entries that have won."""
    if not is_sum(problem):
        return problem
    winners = {load.value.name: load for load in loads_in(problem.subscripts)}
    for maker in (each for each in forward.problems if each.reduced and not each.scatters):
        names = dict(zip(maker.reduced, (array.name for array in arg_outputs(maker)), strict=False))
        for limits in filter(starts_in, limits_in(conjuncts(valid_of(maker)))):
            winner = winners.get(names.get(limits.name, ""))
            if winner is None or not {*map(index, limits.rows)} <= set(maker.subscripts):
                continue
            entry, count = index(_ENTRY), maker.extents[limits.name]
            places = {**dict(zip(maker.subscripts, winner.args, strict=True)), index(limits.name): entry}
            has_won = all_of([*substitute(limits.conditions, places), apply("eq", winner, entry)])
            known = {apply("max", winner, 0): entry}
            over_all = problem.rewritten(partial(_substituted, known))
            free, (element, valid) = (
                indices_in(over_all.subscripts),
                multiplied(problem.algebra, over_all.factors),
            )
            return replace(
                over_all,
                extents={**problem.extents, _ENTRY: count},
                starts={**problem.starts, _ENTRY: 0},
                free=free,
                reduced=tuple(name for name in (*problem.free, *problem.reduced) if name not in free),
                factors=(Factor(element, all_of([valid, has_won])),),
            )
    return problem


def _pulled(problem: Problem, arrays: Mapping[str, Array]) -> Problem | None:
    # 1. One subscript is the row or the column of an entry, and each other is an index of its own.
    gathered = [at for at in problem.subscripts if at.op != "index"]
    is_plain = is_sum(problem) and problem.arrives is TRUE and not (problem.finaliser or problem.checks)
    if not is_plain or len(gathered) != 1 or len(loads := loads_in(gathered)) != 1:
        return None
    (subscript,), (load,), line = gathered, loads, index(_LINE)
    role, _, name = load.value.name.partition(" of ")
    if role not in (Role.ROWS.value, Role.COLUMNS.value) or (entry := load.args[0]).op != "index":
        return None
    subscripts = tuple(line if at is subscript else at for at in problem.subscripts)
    own = Pattern(name, (0, 0))  # of which only the name is needed
    starts = arrays.get(Part(Role.STARTS, own if role == Role.ROWS.value else own.transposed).name)
    if starts is None or len({*subscripts, entry}) <= len(subscripts):
        return None
    extents, bare = {**problem.extents, _LINE: starts.shape[0] - 1}, cast(load, "int64")
    is_whole = tuple(extents[at.value] for at in subscripts) == problem.outputs[0].shape
    if not is_whole or subscript not in (bare, kept_inside(bare, extents[_LINE])):
        return None

    # 2. The transpose gives each entry's place among the values, and its row.
    (element, valid), known = multiplied(problem.algebra, problem.factors), {subscript: line}
    conditions, reduced = conjuncts(valid), list(problem.reduced)
    found = [each for each in limits_in(conditions) if starts_in(each)]
    if role == Role.COLUMNS.value:
        order, rows = (arrays.get(Part(each, own.transposed).name) for each in (Role.ORDER, Role.COLUMNS))
        if order is None or rows is None:
            return None
        known[entry], own_starts = cast(order.at(entry), "int64"), arrays.get(Part(Role.STARTS, own).name)
        for row in problem.reduced if own_starts else ():
            assert own_starts
            within = within_row(own_starts, index(row), entry)
            if set(within) <= set(conditions) and extents[row] == own_starts.shape[0] - 1:
                known[index(row)] = cast(rows.at(entry), "int64")
                conditions, found = [each for each in conditions if each not in within], found[1:]
                reduced.remove(row)
    if found:  # the entry is within some other range
        return None
    valid = all_of([*substitute(conditions, known), *within_row(starts, line, entry)])
    return replace(
        problem,
        extents=extents,
        starts={**problem.starts, _LINE: 0},
        free=tuple(at.value for at in subscripts),
        reduced=(*reduced, entry.value),
        factors=(Factor(substitute(element, known), valid),),
        subscripts=subscripts,
        joins=(),
    )


def _substituted(known: Mapping[Expr, Expr], roots: Sequence[Expr]) -> tuple[Expr, ...]:
    return substitute(roots, known)

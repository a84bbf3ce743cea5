"""Copies out of a recurrence just the cells that later statements read, so that it need keep no others.

a[b,t,j] := …                           a[b,t,j] := …,  and  last[b,j] = a[b,t,j]  where t == L[b]-1
z[b] := a[b,L[b]-1,j]         -->       z[b] := last[b,j]
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import count

from semigemm.problem.graph import Graph, Statement
from semigemm.problem.operands import Array, size_of
from semigemm.problem.problem import Problem
from semigemm.problem.recurrence import Recurrence, Table, Tap, in_bounds_anywhere, whole_taps
from semigemm.scalar.affine import index, size
from semigemm.scalar.build import apply, substitute
from semigemm.scalar.expr import Expr, indices_in, loads_in
from semigemm.scalar.linear import Solution, solved
from semigemm.scalar.machine import both


def with_narrow_taps(graph: Graph) -> Graph:
    statements = list(graph.statements)
    for at in reversed(range(len(statements))):
        if isinstance(recurrence := statements[at], Recurrence):
            later = Graph(tuple(statements[at + 1 :]), graph.outputs)
            taps = [tap for tap in recurrence.taps if tap.target.value.name in later.inputs]
            for table in recurrence.tables:
                for whole in (tap for tap in whole_taps(table) if tap in taps):
                    if narrowed := _narrowed(recurrence, table, whole.target.value, later):
                        taps.remove(whole)
                        taps, later = [*taps, *narrowed[0]], narrowed[1]
            if tuple(taps) != recurrence.taps:
                statements[at:] = replace(recurrence, taps=tuple(taps)), *later.statements
    return Graph(tuple(statements), graph.outputs)


def _narrowed(
    recurrence: Recurrence, table: Table, array: Array, later: Graph
) -> tuple[list[Tap], Graph] | None:
    """A tap for each load of the array, and the later statements reading those; None if that is no gain."""
    readers = [statement for statement in later.statements if array.name in statement.reads]
    if array in later.outputs or not all(isinstance(reader, Problem) for reader in readers):
        return None
    unmade = {made.name for statement in (recurrence, *later.statements) for made in statement.makes}
    taps: list[Tap] = []
    changed: dict[Statement, Statement] = {}
    for reader in (reader for reader in readers if isinstance(reader, Problem)):
        copies = {}
        for load in (load for load in reader.loads if load.value == array):
            if not unmade.isdisjoint(inner.value.name for inner in loads_in(load.args)):
                return None  # its position is not known while the recurrence runs
            names = indices_in(load.args)
            name = next(each for n in count() if (each := f"{array.name} part {n}") not in unmade)
            copy = Array.contiguous(name, array.dtype, [reader.extents[n] for n in names])
            unmade.add(name)
            if not (tap := _tap(table, load, copy, reader.extents)):
                return None
            taps.append(tap)
            copies[load] = copy.at(*map(index, names))
        changed[reader] = reader.rewritten(partial(substitute, replacements=copies))
    if size_of(tap.target.value for tap in taps) >= array.nbytes:
        return None
    return taps, Graph(tuple(changed.get(s, s) for s in later.statements), later.outputs)


def _tap(table: Table, load: Expr, copy: Array, extents: Mapping[str, int]) -> Tap | None:
    """The tap that fills `copy` with what the load reads."""
    if not (reading := cell_reading(table, load.args, extents)):
        return None
    condition, *position = in_bounds_anywhere([both(*reading.conditions), *reading.values.values()])
    return Tap(table.name, copy.at(*position), load.value.at(*table.cell), condition)


def cell_reading(table: Table, subscripts: Sequence[Expr], extents: Mapping[str, int]) -> Solution | None:
    """The values of a reader's indices at which it reads a cell, unless there may be several such."""
    names = {name: f"{name} of the reader" for name in indices_in(subscripts)}
    apart = substitute(subscripts, {index(old): index(new) for old, new in names.items()})
    found, conditions = solved(list(zip(table.cell, apart, strict=True)), list(names.values()))
    if len(found) < len(names):
        return None
    values, inside = {index(old): found[index(new)] for old, new in names.items()}, list[Expr]()
    for name, at in zip(names, values.values(), strict=True):
        inside += apply("le", 0, at), apply("lt", at, size(f"length of {name}", extents[name]))
    return Solution(values, (*inside, *conditions))

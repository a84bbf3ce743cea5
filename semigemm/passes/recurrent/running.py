"""Reduces a table while it is made, so that a statement which reads all of it does not make it be kept.

H[i,j] := …                     H[i,j] := …;   r[i,j] := max(r[i,j-1], H[i,j])
(max) best := H[i,j]     -->    (max) best := r[i,-1]
"""

from dataclasses import replace
from functools import partial
from math import prod

from semigemm.passes.recurrent.helpers import with_tables
from semigemm.passes.recurrent.taps import cell_reading
from semigemm.planning.network import multiplied, new_elements
from semigemm.planning.sweeps.placing import by_length
from semigemm.problem.graph import Graph, Statement
from semigemm.problem.problem import Factor, Problem
from semigemm.problem.recurrence import Recurrence, Table, guarded, in_bounds_anywhere, whole_taps
from semigemm.scalar.affine import affine, size
from semigemm.scalar.build import apply, const, substitute, where
from semigemm.scalar.expr import indices_in, loads_in
from semigemm.scalar.machine import both

_LEAST_CELLS = 1 << 16  # of a table that is worth not keeping


def with_running_totals(graph: Graph) -> Graph:
    statements = list(graph.statements)
    for at, recurrence in enumerate(statements):
        if not (isinstance(recurrence, Recurrence) and recurrence.order.times):
            continue
        later = statements[at + 1 :]
        kept = {array.name for array in graph.outputs}
        kept.update(
            name for statement in later if not isinstance(statement, Problem) for name in statement.reads
        )
        unmade = {array.name for statement in later for array in statement.makes}
        for place, reader in enumerate(later, at + 1):
            if (
                isinstance(reader, Problem)
                and not reader.rank
                and kept.union(unmade).isdisjoint(_term_reads(reader))
            ):
                recurrence, statements[place] = _absorbed(recurrence, reader) or (recurrence, reader)
        statements[at] = recurrence
    return Graph(tuple(statements), graph.outputs)


def _term_reads(reader: Problem) -> set[str]:
    return {
        load.value.name
        for load in loads_in(x for element, valid in reader.factors for x in (*element, valid))
    }


def _absorbed(recurrence: Recurrence, reader: Problem) -> tuple[Recurrence, Statement] | None:
    """The recurrence with a table of the reader's running totals, and the reader of their last."""
    loads = [load for load in reader.loads if load.value.name in recurrence.owners]
    others = replace(reader, factors=()).reads
    if not loads or reader.arg or len(reader.factors) > 2 or not others.keys().isdisjoint(recurrence.owners):
        return None
    table, subscripts = recurrence.owners[loads[0].value.name], loads[0].args
    time = recurrence.order.times[0][table.name]
    is_one_cell = all((x.args, x.value.shape) == (subscripts, loads[0].value.shape) for x in loads)
    if not (is_one_cell and time.coefficients and prod(table.extents.values()) >= _LEAST_CELLS):
        return None

    # 1. The axis of time must have a reduced index to itself, and the cell must tell them all.
    axis = table.axes.index(next(name for name in by_length(table) if name in time.coefficients))
    along, rest = indices_in([subscripts[axis]]), indices_in((*subscripts[:axis], *subscripts[axis + 1 :]))
    term, valid = multiplied(reader.algebra, reader.factors)
    if len(along) != 1 or along[0] in (*reader.free, *rest) or not affine(subscripts[axis]):
        return None
    if not set(indices_in((*term, valid))) <= {*along, *rest} or not all(reader.extents.values()):
        return None
    if not (reading := cell_reading(table, subscripts, reader.extents)):
        return None

    # 2. Each cell of the new table adds its term to the cell before it.
    algebra, step = reader.algebra, time.coefficients[table.axes[axis]]
    name, length = f"running {reader.outputs[0].name}", table.arrays[0].shape[axis]
    elements = partial(new_elements, name, algebra, table.arrays[0].shape)
    behind = apply("sub", table.cell[axis], step)
    has_begun = apply("le", 0, behind) if step > 0 else apply("lt", behind, size(f"length of {name}", length))
    arrays, earlier = elements(
        [*table.cell[:axis], guarded(behind, table.arrays[0], axis), *table.cell[axis + 1 :]]
    )
    changes = {**reading.values} | {load: load.value.at(*table.cell) for load in loads}
    counts, *fields = in_bounds_anywhere(
        [both(*reading.conditions, *substitute([valid], changes)), *substitute(term, changes)]
    )
    parts = (
        tuple(map(partial(where, holds), own, algebra.zero))
        for holds, own in ((has_begun, earlier), (counts, fields))
    )
    total = Problem(
        title=f"{name} of {reader.title}",
        extents=table.extents,
        starts=dict.fromkeys(table.axes, 0),
        free=table.axes,
        reduced=(),
        algebra=algebra,
        factors=(Factor(algebra.plus(*parts)),),
        finaliser=None,
        outputs=arrays,
        subscripts=table.cell,
        assignment=":=",
    )
    totals = Table(name, arrays, table.axes, (total,), tuple(algebra.semiring._zero))
    if not (changed := with_tables(recurrence, [*recurrence.tables, totals])):
        return None

    # 3. The reader is left with the other indices.
    end = size(f"end of {name}", length - 1) if step > 0 else const(0)
    _, last = elements([*subscripts[:axis], end, *subscripts[axis + 1 :]])
    reduced = tuple(name for name in reader.reduced if name != along[0])
    reader = replace(reader, reduced=reduced, factors=(Factor(last),))
    return replace(changed, taps=(*changed.taps, *whole_taps(totals))), reader

"""Plans the statements into which `network` cuts a problem: a nest for each, and with arg a traceback."""

from dataclasses import replace
from math import prod

from semigemm.planning.hypergraph import Groups
from semigemm.planning.nest import Nest, elementwise, new_serial, survey, temporaries
from semigemm.planning.network import Purpose, contractions_of, multiplied
from semigemm.planning.output import plan_output
from semigemm.planning.plan import Plan, Settings
from semigemm.planning.ragged import plan_masked
from semigemm.planning.strategies import plan_nest
from semigemm.planning.traceback import Table, plan_traceback
from semigemm.problem.problem import Problem
from semigemm.scalar.affine import index
from semigemm.scalar.build import FALSE, TRUE
from semigemm.semiring.accumulator import Accumulator, reducing, with_arg


def plan_network(problem: Problem, order: Groups, settings: Settings) -> Plan:
    """Plans each of the network's statements and, with arg, the traceback through their winners."""
    if settings.arg:
        problem.algebra.require_selective()
    intermediates, last, shared = contractions_of(problem, order, settings.shared, serial=new_serial())
    plan: Plan = []
    tables: list[Table] = []

    def new_table(nest: Nest) -> Table:
        """Where the nest records its winners, which are kept until the traceback."""
        kinds = nest.accumulator.dtypes[-1:]
        (array,), _ = temporaries(f"winners {len(tables)}", nest.extents, nest.free, kinds)
        tables.append(Table(array, nest.free, nest.reduced))
        return tables[-1]

    # 1. The intermediates.
    for purpose, statement, label in intermediates:
        arrays = statement.outputs
        if purpose is Purpose.CONTRACT:
            nest = nest_of(statement, shared, settings.arg and bool(statement.reduced), problem.scatters)
        else:
            nest = replace(_auxiliary_nest(purpose, statement), shared=shared)
        if nest.accumulator.ranked:
            arrays += (new_table(nest).array,)
        nest = replace(nest, label=label).writing([array.at(*statement.subscripts) for array in arrays])
        plan += plan_masked(nest) if purpose is Purpose.MASK else plan_nest(nest, settings)

    # 2. The output. If an intermediate has winners, the last step's go to a table too.
    nest = nest_of(last, shared, settings.arg and bool(problem.reduced), problem.scatters)
    if not tables:
        return [*plan, *plan_output(problem, nest, settings)]
    table = new_table(nest).array
    plan += plan_output(problem, nest, settings, table.at(*map(index, nest.free)))
    return [*plan, *plan_traceback(problem, tables, settings)]


def nest_of(statement: Problem, shared: bool, arg: bool, scatters: bool) -> Nest:
    """The nest of a statement of at most two factors. It has no writes yet."""
    title, extents, free, reduced = statement.title, statement.extents, statement.free, statement.reduced
    element, valid = multiplied(statement.algebra, statement.factors)
    if not (reduced or arg or shared or scatters) and valid is TRUE:
        return replace(elementwise(title, extents, free, element), auxiliary=False)
    accumulator: Accumulator = statement.algebra.accumulator
    if arg:
        depth = prod(extents[name] for name in reduced)
        accumulator = with_arg(accumulator, "int32" if depth < 2**31 else "int64")
    return Nest(
        title, extents, free, reduced, element, accumulator, valid, shared=shared, algebra=statement.algebra
    )


def _auxiliary_nest(purpose: Purpose, statement: Problem) -> Nest:
    ((element, _),) = statement.factors
    if purpose is Purpose.MASK:
        return survey(statement.title, statement.extents, element, reducing("or", FALSE), statement.free)
    return elementwise(statement.title, statement.extents, statement.free, element)

"""Gives tables and ordinary statements the one form that a walk visits: pieces over the axes of a cell."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from math import prod
from typing import NamedTuple

from semigemm.errors import NotationError
from semigemm.problem.operands import Array
from semigemm.problem.problem import Problem
from semigemm.problem.recurrence import Recurrence, Table
from semigemm.scalar.affine import index, size
from semigemm.scalar.build import apply, const, substitute
from semigemm.scalar.expr import Expr
from semigemm.scalar.linear import solved, tidied
from semigemm.scalar.machine import both


class Source(NamedTuple):
    """The arrays that one table or one statement makes, and the pieces that define their cells."""

    statement: Problem | Recurrence
    name: str
    arrays: tuple[Array, ...]
    extents: Mapping[str, int]
    pieces: tuple[Problem, ...]


def sources_of(statement: Problem | Recurrence) -> list[Source]:
    if isinstance(statement, Recurrence):
        return [Source(statement, t.name, t.arrays, t.extents, t.pieces) for t in statement.tables]
    extents = {f"axis {axis}": length for axis, length in enumerate(statement.outputs[0].shape)}
    arrays = tuple(dict.fromkeys((*statement.outputs, *statement.makes)))
    return [Source(statement, statement.outputs[0].name, arrays, extents, (statement,))]


def by_position(problem: Problem, extents: Mapping[str, int]) -> Problem:
    """An ordinary statement as a piece: `y[i+1] := x[i]` becomes `y[p] := x[p-1]`, where `1 <= p`."""
    if problem.scatters or problem.assignment == "+=":
        raise NotationError(f"a path cannot pass through a scatter or +=, as in {problem.title}")
    cell = tuple(map(index, extents))
    values, conditions = solved(list(zip(cell, problem.subscripts, strict=True)), problem.free)
    inside = list(conditions)
    for name in problem.free:
        length = size(f"{name}.extent", problem.extents[name])
        inside += apply("le", 0, values[index(name)]), apply("lt", values[index(name)], length)
    turned = replace(problem, checks=()).rewritten(partial(substitute, replacements=values))
    return replace(
        turned,
        extents={**extents, **{name: problem.extents[name] for name in problem.reduced}},
        free=tuple(extents),
        subscripts=cell,
        assignment=":=",
        arrives=both(*tidied(inside)),
    )


def ranks_of(sources: list[Source]) -> Iterator[tuple[Expr, int]]:
    """For each source, the order in which its cells are made, as one number, and a bound on that number.

    Ranks rise with the statement, the time, the table, and then the position.
    """
    first = 0
    for statement in dict.fromkeys(source.statement for source in sources):
        own = [source for source in sources if source.statement is statement]
        most_cells = max(prod(source.extents.values()) for source in own)
        steps = statement.steps if isinstance(statement, Recurrence) else 1
        last = first + steps * len(own) * most_cells
        for number, source in enumerate(own):
            rank = const(0)
            if isinstance(statement, Recurrence):
                rank = _step_of(statement, next(t for t in statement.tables if t.name == source.name))
            rank = apply("add", apply("mul", rank, len(own)), number)
            rank = apply("add", apply("mul", rank, size("most cells", most_cells)), _offset(source.extents))
            yield apply("add", rank, size("first rank", first)), last
        first = last


def most_on_a_chain(source: Source) -> int | None:
    """The cells of the source that a derivation with no branches can have, if that is a close bound."""
    if not isinstance(source.statement, Recurrence) or not source.statement.order.times:
        return 1
    (time, *others), ranges = source.statement.order.times, {n: range(e) for n, e in source.extents.items()}
    first, last = time[source.name].bounds(ranges)
    return None if others else last - first + 1


def _step_of(recurrence: Recurrence, table: Table) -> Expr:
    step = const(0)
    for number, (time, span) in enumerate(zip(recurrence.order.times, recurrence.spans, strict=True)):
        form = time[table.name]
        now = size(f"start of time {number}", form.constant - span.start)
        for axis, coefficient in form.coefficients.items():
            now = apply("add", now, apply("mul", coefficient, index(axis)))
        step = apply("add", apply("mul", step, size(f"length of time {number}", len(span))), now)
    return step


def _offset(extents: Mapping[str, int]) -> Expr:
    offset = const(0)
    for axis, length in extents.items():
        offset = apply("add", apply("mul", offset, size(f"length of {axis}", length)), index(axis))
    return offset

"""Makes a `Graph` of a script and its operands."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from semigemm.notation.contraction import Contraction
from semigemm.notation.groups import Group
from semigemm.notation.script import Script
from semigemm.problem.bind import bind
from semigemm.problem.copies import copying
from semigemm.problem.graph import Graph, Leaf
from semigemm.problem.lengths import measurements
from semigemm.problem.operands import Array, Operand, operand_of
from semigemm.problem.problem import Problem, arg_outputs
from semigemm.problem.recurrence import Recurrence
from semigemm.problem.recurrent.binding import GroupBinder, doubled
from semigemm.problem.recurrent.scope import Context
from semigemm.scalar import dtypes
from semigemm.scalar.bounds import Bounds
from semigemm.scalar.build import apply
from semigemm.scalar.expr import Expr
from semigemm.semiring.catalogue import DEFAULT, REDUCERS
from semigemm.semiring.definition import Semiring


class Result(NamedTuple):
    """What a statement's name stands for: an array, or one for each of the `fields`."""

    name: str
    fields: tuple[str, ...] | None
    arrays: tuple[Array, ...]


class BoundScript(NamedTuple):
    """The script's statements, each after those that it reads.

    They stop early at one whose shape only the data can tell. Then `unsized` is its place in the text.
    """

    statements: tuple[Leaf, ...]
    results: dict[str, Result]
    last: Leaf | None  # what has become of the last statement of the text
    unsized: int | None = None

    def graph(self, outputs: tuple[Array, ...]) -> Graph:
        """Statements with `=` and `+=` come last, since the others read the values from before the call."""
        return Graph(tuple(sorted(self.statements, key=lambda leaf: leaf.assignment != ":=")), outputs)


def semiring_of(statement: Contraction, given: Semiring | None) -> Semiring:
    return REDUCERS[statement.reducer.value][0] if statement.reducer else given or DEFAULT


def bind_script(
    script: Script,
    operands: Mapping[str, Operand],
    semiring: Semiring | None,
    dtype_of: Callable[[Contraction], str | None],
    pad: Expr | None,
    arg: bool,
) -> BoundScript:
    """With `arg`, the last statement also finds its winners."""
    binder, final, last = _Binder(script, operands, semiring, dtype_of, pad), script.statements[-1], None
    groups = script.groups_for(operands)
    if not final.reduced and any(group.is_recurrence for group in groups):
        arg = False  # it has none, and its plus need not select for a path to pass through it
    for group in groups:
        if group.is_recurrence:
            leaf: Leaf = binder.add_recurrence(group)
        else:
            (statement,) = group.statements
            leaf = problem = binder.add_statement(statement, arg and statement is final)
            if measurements(problem):
                return BoundScript(tuple(binder.leaves), {}, None, script.statements.index(statement))
        last = leaf if final in group.statements else last
    return BoundScript(tuple(binder.leaves), binder.results, last)


class _Binder:
    """Binds one group after another, and remembers what the later ones need to know of their arrays."""

    def __init__(
        self,
        script: Script,
        operands: Mapping[str, Operand],
        semiring: Semiring | None,
        dtype_of: Callable[[Contraction], str | None],
        pad: Expr | None,
    ) -> None:
        self._semiring_of, self._dtype_of, self._pad = partial(semiring_of, given=semiring), dtype_of, pad
        self._returned = {node.value for node in script.returns or [script.statements[-1].target]}
        self._known = dict(operands)
        self._carried: dict[str, Operand] = {}  # the arrays that are held more finely than users see them
        self._made: dict[str, Bounds] = {}
        self._zeros: dict[str, tuple[complex, ...]] = {}
        self.leaves: list[Leaf] = []
        self.results: dict[str, Result] = {}

    def add_statement(self, statement: Contraction, arg: bool) -> Problem:
        name, semiring, dtype = (
            statement.target.value,
            self._semiring_of(statement),
            self._dtype_of(statement),
        )
        arg = arg or statement.gives_position
        problem = bind(statement, self._known, semiring, dtype, self._pad, arg, self._made, self._zeros)
        if any(mention in self._carried for mention in statement.mentions):
            known, dtype = self._known | self._carried, dtype and doubled(dtype)
            finer = bind(statement, known, semiring, dtype, self._pad, arg, self._made, self._zeros)
            problem = replace(finer, outputs=problem.outputs)
        problem = replace(problem, arg=arg)
        if statement.gives_position:
            problem = _for_winners_alone(problem)
        self.leaves.append(problem)
        arrays = arg_outputs(problem) if statement.gives_position else problem.outputs
        self.results[name] = Result(name, semiring.fields, arrays)
        if statement.assignment == ":=":
            self._known[name] = operand_of(arrays)
            self._made.update(_bounds_of_integers(problem, arrays))
        return problem

    def add_recurrence(self, group: Group) -> Recurrence:
        context = Context((), self._known, self._zeros, self._made, self._pad)
        recurrence, seen, zeros, made = GroupBinder(group, context, self._semiring_of, self._dtype_of).bind(
            self._carried
        )
        self.leaves.append(recurrence)
        self._zeros.update(zeros)
        self._made.update(made)
        for table in recurrence.tables:
            name, arrays = table.name, seen[table.name]
            self._known[name] = operand_of(arrays)
            if arrays != table.arrays:
                self._carried[name] = operand_of(table.arrays)
                if name in self._returned:
                    arrays = tuple(map(self._rounded, table.arrays, arrays))
            last = next(s for s in reversed(group.statements) if s.target.value == name)
            self.results[name] = Result(name, self._semiring_of(last).fields, arrays)
        return recurrence

    def _rounded(self, carried: Array, seen: Array) -> Array:
        """The array in which a result leaves the call."""
        if carried == seen:
            return seen
        rounded = seen._replace(name=f"rounded {seen.name}")
        self.leaves.append(copying(carried, rounded, ":="))
        return rounded


def _bounds_of_integers(problem: Problem, arrays: Sequence[Array]) -> Iterator[tuple[str, Bounds]]:
    for at, array in enumerate(arrays):
        if dtypes.is_integer(array.dtype):
            is_value = array in problem.outputs  # a position is never infinite
            yield (
                array.name,
                problem.algebra.stored_as(at, array.dtype).bounds if is_value else Bounds.of_dtype("int64"),
            )


def _for_winners_alone(problem: Problem) -> Problem:
    """Nobody reads the values of `(argmin)`, so they need not fit: it stores whether each is a number."""
    (value,), (output,) = problem.finaliser or problem.result, problem.outputs
    return replace(problem, finaliser=(apply("eq", value, value),), outputs=(output._replace(dtype="bool"),))

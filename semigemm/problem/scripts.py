"""Makes a `Graph` of a script and its operands."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from semigemm.notation.contraction import Contraction
from semigemm.notation.script import Script
from semigemm.problem.bind import bind
from semigemm.problem.graph import Graph
from semigemm.problem.lengths import measurements
from semigemm.problem.operands import Array, Operand
from semigemm.problem.problem import Problem, arg_outputs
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
    """`problems` are in written order. They stop early at one whose shape only the data can tell."""

    problems: tuple[Problem, ...]
    results: dict[str, Result]

    def graph(self, outputs: tuple[Array, ...]) -> Graph:
        """Statements with `=` and `+=` come last, since the others read the values from before the call."""
        return Graph(tuple(sorted(self.problems, key=lambda problem: problem.assignment != ":=")), outputs)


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
    known, problems, results = dict(operands), [], {}
    made: dict[str, Bounds] = {}
    for statement in script.statements:
        name, own = statement.target.value, semiring_of(statement, semiring)
        finds_winners = statement.gives_position or (arg and statement is script.statements[-1])
        problem = bind(statement, known, own, dtype_of(statement), pad, finds_winners, made)
        problem = replace(problem, arg=finds_winners)
        if statement.gives_position:
            problem = _for_winners_alone(problem)
        problems.append(problem)
        if measurements(problem):
            break
        arrays = arg_outputs(problem) if statement.gives_position else problem.outputs
        results[name] = Result(name, own.fields, arrays)
        if statement.assignment == ":=":
            known[name] = arrays[0] if len(arrays) == 1 else list(arrays)
            made.update(_bounds_of_integers(problem, arrays))
    return BoundScript(tuple(problems), results)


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

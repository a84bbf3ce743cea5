"""Takes the guard against zero times infinity off the inner statements of a product that is looked at.

A large product of a backward pass runs plainly, and again with the guard if a NaN comes out: see `ledger`. An
inner statement whose every NaN would reach that product's output can run plainly with it.
"""

from collections.abc import Collection, Iterable
from dataclasses import replace

from semigemm.passes.gradient.problems import CHAIN, SUM
from semigemm.problem.graph import Either, Graph, Statement
from semigemm.problem.problem import Problem
from semigemm.scalar.expr import Expr, is_load, loads_in, walk
from semigemm.semiring.algebra import algebra_for

_PASSING = ("add", "mul", "neg")  # operations that give NaN for a NaN


def unguarded(graph: Graph) -> Graph:
    """The graph, with plain inner statements in each product that a later choice may make again."""
    choices = (s for s in graph.statements if isinstance(s, Either) and not s.then)
    again = Graph(tuple(choices), ()).problems
    remade = {problem.outputs[0] for problem in again if problem.algebra.semiring is CHAIN}

    def changed(statement: Statement) -> Statement:
        if isinstance(statement, Problem) and statement.inner and statement.outputs[0] in remade:
            return _with_plain_inner(statement)
        return statement

    return Graph(tuple(map(changed, graph.statements)), graph.outputs)


def _with_plain_inner(reader: Problem) -> Problem:
    hidden, inner = _hiding(reader, ()), list[Problem]()
    for statement in reversed(reader.inner):
        if statement.algebra.semiring is CHAIN and statement.outputs[0].name not in hidden:
            statement = replace(statement, algebra=algebra_for(SUM, statement.algebra.dtypes))
        hidden |= _hiding(statement, hidden)
        inner.append(statement)
    return replace(reader, inner=tuple(reversed(inner)))


def _hiding(statement: Problem, hidden: Collection[str]) -> set[str]:
    """The arrays in which this statement might meet a NaN that never reaches the look."""
    is_plain = statement.algebra.traits.is_plus_times and not statement.finaliser
    if not is_plain or statement.outputs[0].name in hidden:
        return set(statement.reads)
    masks = (factor.valid for factor in statement.factors)
    terms = walk((factor.element[0] for factor in statement.factors), lambda expr: expr.op not in _PASSING)
    return _names([*masks, *(expr for expr in terms if expr.op not in _PASSING and not is_load(expr))])


def _names(roots: Iterable[Expr]) -> set[str]:
    return {load.value.name for load in loads_in(roots)}

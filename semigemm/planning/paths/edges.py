"""The graph and the paths that both ways of finding a closure's rows work on."""

from dataclasses import replace
from typing import NamedTuple

from semigemm.errors import DomainError
from semigemm.problem.limits import Limits, conjuncts, limits_in
from semigemm.problem.operands import Array
from semigemm.problem.problem import Check, Factor, Problem
from semigemm.scalar.affine import index
from semigemm.scalar.build import TRUE, any_of, apply, substitute
from semigemm.scalar.expr import Expr, loads_in, valued_loads
from semigemm.semiring.accumulator import Element
from semigemm.semiring.algebra import Algebra

TAIL, ENTRY = "#tail", "#entry"


def over_edges(
    problem: Problem, edges: dict[Expr, Expr], valid: Expr = TRUE, entries: int | None = None
) -> Problem:
    """Makes the problem `rows[s,j] := a[sources[s],j]` read all of the graph.

    `edges` has what replaces each load of `a`: its element at `TAIL` and j, or at an `ENTRY` of so many,
    whose row and column `valid` then gives. The new problem `arrives` where `TAIL` is the source.
    """
    origin, extents = _origin_in(next(iter(edges))), {TAIL: problem.outputs[0].shape[-1]}
    if entries is not None:
        extents[ENTRY] = entries
    problem = problem.rewritten(lambda roots: substitute(roots, edges))
    return replace(
        problem,
        extents={**problem.extents, **extents},
        starts={**problem.starts, **dict.fromkeys(extents, 0)},
        factors=(Factor(problem.factors[0].element, valid),),
        arrives=apply("eq", index(TAIL), origin),
    )


def over_dense_edges(problem: Problem) -> Problem:
    loads = valued_loads(problem.factors[0].element)
    return over_edges(
        problem, {load: substitute([load], {_origin_in(load): index(TAIL)})[0] for load in loads}
    )


def _origin_in(load: Expr) -> Expr:
    """The subscript that reads the sources. Any others but the last are those of a stack of matrices."""
    return next(subscript for subscript in load.args if loads_in([subscript]))


class Edges(NamedTuple):
    """Each value of the index `inner` is an edge, of those that `limits` give the vertex on its rows."""

    weight: Element  # in the working dtypes
    tail: Expr
    head: Expr
    inner: str | None  # None for a dense matrix, whose edges are all pairs of a tail and a head
    limits: Limits | None
    source: Expr  # of each row of the output

    @classmethod
    def of(cls, problem: Problem) -> "Edges":
        ((element, valid),), ends = problem.factors, [index(TAIL), index(problem.free[-1])]
        weight, source = problem.algebra.lift(element), problem.arrives.args[1]
        if valid is TRUE:
            return cls(weight, ends[0], ends[1], None, None, source)
        (limits,) = limits_in(conjuncts(valid))
        (column,) = (each.args[1] for each in conjuncts(valid) if each.op == "eq")
        tail, head = (end if end.value in limits.rows else column for end in ends)
        return cls(weight, tail, head, ENTRY, limits, source)


class Paths(NamedTuple):
    """The best path that is known from each source to each vertex."""

    problem: Problem
    values: tuple[Array, ...]  # in the working dtypes
    before: Array | None  # the vertex before the last, if that is wanted


def improves(algebra: Algebra, old: Element, other: Element) -> Expr:
    """Whether adding the other changes the old value. Nothing changes a NaN."""
    pairs = zip(algebra.plus(old, other), old, strict=True)
    return any_of(apply("and", apply("ne", new, field), apply("eq", field, field)) for new, field in pairs)


def is_undefined(element: Element) -> Expr:
    return any_of(apply("ne", field, field) for field in element)


def divergence(algebra: Algebra, condition: Expr) -> Check:
    message = (
        f"under {algebra.semiring.name}, going round some cycle that a source reaches improves a path: "
        "the closure diverges, or needs paths that repeat a vertex, which it does not try"
    )
    return Check(condition, DomainError, message)

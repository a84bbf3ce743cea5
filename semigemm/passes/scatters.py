"""Gives a scatter its winners, by scattering each term again together with its position.

(max) H[bin[n]] := w[n]       -->       (max) H[bin[n]] := w[n]
with the winning n                      (max) W[bin[n]] := (w[n], n) |> its position;  n[h] := W[h]
"""

from dataclasses import replace
from functools import lru_cache, partial

from semigemm.notation.contraction import Contraction, Node
from semigemm.passes.gradient.stages import positions_written
from semigemm.passes.gradient.winners import find_winners
from semigemm.problem.copies import elementwise
from semigemm.problem.problem import Problem, arg_outputs
from semigemm.problem.scripts import BoundScript
from semigemm.scalar.affine import index, size
from semigemm.scalar.build import all_of, apply, substitute, where
from semigemm.scalar.expr import Expr


@lru_cache(maxsize=256)
def competing(statement: Contraction) -> tuple[str, ...]:
    """The indices that have winners: those that only say where a scatter's terms go, and the reduced ones."""

    def is_linear(node: Node) -> bool:
        varying = [child for child in node.children if statement.indices_in(child)]
        is_product = node.value in ("*", "mul") and len(varying) == 1
        is_kept = node.kind == "operator" and (node.value in ("+", "-") or is_product)
        return not varying or (is_kept and all(map(is_linear, varying)))

    subscripts = (statement.indices_in(at) for at in statement.target.children if is_linear(at))
    placed = {names[0] for names in subscripts if len(names) == 1}
    return (*(name for name in statement.free if name not in placed), *statement.reduced)


def with_winners_of_scatter(bound: BoundScript, statement: Contraction) -> BoundScript:
    """The script, in which other statements find the winners of its last one, if that scatters."""
    problem = bound.last
    if not (isinstance(problem, Problem) and problem.arg and problem.scatters) or problem.assignment == "+=":
        return bound
    if statement.gives_position or not all(isinstance(each, Problem) for each in bound.statements):
        return bound  # which the planner refuses
    problem.algebra.require_selective()
    values, named = replace(problem, arg=False), replace(problem, reduced=competing(statement))
    subscripts, _ = positions_written(problem)
    (search,), has_won, indices = find_winners(replace(values, assignment=":="), subscripts)

    # Unlike a gradient, arg has no winner where the value is the zero.
    is_zero = all_of(
        apply("eq", *pair) for pair in zip(search.result, problem.algebra.exact_zero, strict=False)
    )
    search = replace(search, finaliser=(where(is_zero, -1, *search.finaliser or ()),), optimize="auto")

    def winner(name: str, *at: Expr) -> Expr:
        found = where(
            has_won, apply("add", indices[index(name)], size(f"{name}.start", problem.starts[name])), -1
        )
        return substitute([found], {search.outputs[0].at(*subscripts): search.outputs[0].at(*at)})[0]

    winners = [
        elementwise(f"find the winning {name} of {problem.title}", array, partial(winner, name))
        for name, array in zip(named.reduced, arg_outputs(named), strict=True)
    ]
    others = [each for each in bound.statements if each is not problem]
    return bound._replace(statements=(*others, values, search, *winners), last=named)

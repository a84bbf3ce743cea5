"""Plans a whole top-k: a selection of each row's best entries, and a step that takes them to the output.

(min 10) d[i,r] := D[i,j] |> sqrt       -->     value[i,:], at[i,:] := the 10 first of (D[i,j], j)
                                                d[i,r] := sqrt(value[i,r])
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod

from semigemm.planning.nest import elementwise, temporaries
from semigemm.planning.output import plan_output
from semigemm.planning.plan import Plan, Settings
from semigemm.planning.top.fusing import plan_fused_top
from semigemm.planning.top.lowering import lower_selection
from semigemm.problem.problem import Factor, Problem
from semigemm.scalar.affine import index, size
from semigemm.scalar.build import apply, cast, const, where
from semigemm.scalar.expr import Expr
from semigemm.semiring.accumulator import Element
from semigemm.semiring.ranking import Ranking, ranking_of


def plan_top(problem: Problem, settings: Settings) -> Plan:
    """The problem's integers must be bounded."""
    (*rows, rank), ((value, valid),) = problem.free, problem.factors
    terms = prod(problem.extents[name] for name in problem.reduced)
    ranking, kept = ranking_of(problem.algebra, terms), min(problem.extents[rank], terms)
    if 0 in problem.extents.values():
        return plan_ranks(problem, ranking.absent, settings)
    if settings.fuse:
        return plan_fused_top(problem, ranking, settings)
    position = position_of({name: index(name) for name in problem.reduced}, problem.extents)
    entry = Factor((*problem.algebra.lift(value), cast(position, ranking.dtypes[-1])), valid)
    extents = {**problem.extents, rank: kept}
    selecting, best = plan_selection(problem.title, extents, problem.free, problem.reduced, entry, ranking)
    if kept < problem.extents[rank]:
        last = size("last rank", kept - 1)
        clamped = (load.value.at(*map(index, rows), apply("min", index(rank), last)) for load in best)
        best = present_or_absent(apply("le", index(rank), last), tuple(clamped), ranking)
    return [*selecting, *plan_ranks(problem, best, settings)]


def plan_selection(
    title: str,
    extents: Mapping[str, int],
    free: Sequence[str],
    reduced: Sequence[str],
    entry: Factor,
    ranking: Ranking,
    auxiliary: bool = False,
) -> tuple[Plan, Element]:
    """Selects into temporaries, and gives their entry at the `free` indices, the last being the rank."""
    arrays, best = temporaries("best", extents, free, ranking.dtypes)
    nest = elementwise(title, extents, free[:-1], present_or_absent(entry.valid, entry.element, ranking))
    nest = replace(nest, reduced=tuple(reduced), valid=entry.valid, auxiliary=auxiliary)
    return [lower_selection(nest, ranking, arrays)], best


def plan_ranks(problem: Problem, best: Element, settings: Settings) -> Plan:
    """Takes each rank's entry to the output, and with arg its position to the winners."""
    title = f"write {problem.outputs[0].name}"
    nest = elementwise(title, problem.extents, problem.free, best if settings.arg else best[:-1])
    return plan_output(problem, nest, settings)


def present_or_absent(is_present: Expr, entry: Element, ranking: Ranking) -> Element:
    return tuple(where(is_present, *pair) for pair in zip(entry, ranking.absent, strict=True))


def position_of(values: Mapping[str, Expr], extents: Mapping[str, int]) -> Expr:
    """The place in row-major order of the term at which the reduced indices have these values."""
    position = const(0)
    for name, value in values.items():
        position = apply("add", apply("mul", position, size(f"{name}.extent", extents[name])), value)
    return position

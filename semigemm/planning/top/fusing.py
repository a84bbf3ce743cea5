"""Plans a top-k of inner statements' arrays as one fused step, whose channels are the ranks."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from semigemm.planning.fusion.fused import MOST_RANKS, Fused
from semigemm.planning.fusion.inner import Unfusable
from semigemm.planning.nest import Nest
from semigemm.planning.output import plan_output
from semigemm.planning.plan import Plan, Settings
from semigemm.planning.top.lowering import expanded_ranking
from semigemm.problem.problem import Problem
from semigemm.semiring.accumulator import with_arg
from semigemm.semiring.ranking import Ranking


def plan_fused_top(problem: Problem, ranking: Ranking, settings: Settings) -> Plan:
    """Raises `Unfusable` if the top-k must run in blocks."""
    ((value, valid),), ranks = problem.factors, problem.extents[problem.free[-1]]
    if ranks > MOST_RANKS or not settings.fuse:
        raise Unfusable

    # The state of an arg is an entry, and it starts as the absent one.
    entries = with_arg(problem.algebra.accumulator, ranking.dtypes[-1])
    entries = replace(entries, finish=entries.state if settings.arg else entries.state[:-1])
    term = problem.algebra.lift(value)
    nest = Nest(problem.title, problem.extents, problem.free, problem.reduced, term, entries, valid)
    return plan_output(problem, nest, replace(settings, fuse=partial(_ranked, settings.fuse, ranking, ranks)))


def _ranked(fuse: Callable[[Nest], Plan], ranking: Ranking, ranks: int, nest: Nest) -> Plan:
    if not nest.reduced:
        return fuse(nest)
    match fuse(nest):
        case [Fused() as step] if step.layout.sizes[2] == ranks and not step.spec.has_channels:
            return [replace(step, spec=replace(step.spec, ranking=expanded_ranking(ranking)))]
    raise Unfusable

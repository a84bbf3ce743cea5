"""Plans a whole problem."""

from dataclasses import replace
from functools import partial
from math import prod

from semigemm.errors import NotationError
from semigemm.planning.checks import plan_checks
from semigemm.planning.contractions import plan_network
from semigemm.planning.fusion.planner import fusion_offer, nested
from semigemm.planning.hypergraph import Groups
from semigemm.planning.integers import plan_by_bounds
from semigemm.planning.network import network_of
from semigemm.planning.order import order_of_factors
from semigemm.planning.plan import Offer, Plan, Settings
from semigemm.planning.top.planner import plan_top
from semigemm.problem.bounding import bounded
from semigemm.problem.problem import Factor, Problem
from semigemm.scalar.build import FALSE
from semigemm.scalar.narrowing import has_integers


def plan(problem: Problem, settings: Settings, given_order: Groups | None = None) -> Plan:
    """Checks first, then the contractions in order; only the last actions write the output."""
    if problem.inner:
        offer = offer_to_fuse(problem, settings, given_order)
        return [offer] if offer else _with_inner_statements(problem, settings, given_order)
    if settings.arg and problem.assignment == "+=":
        raise NotationError(f"arg is not defined for +=, as in {problem.title}: the old value has no index")
    if 0 in problem.outputs[0].shape:
        return []
    if 0 in problem.extents.values():
        problem = replace(problem, factors=(Factor(problem.algebra.exact_zero, FALSE),))
        return _plan_bounded([(0,)], settings, problem, "int64")
    order = given_order or order_of(problem, settings)
    problem, planner = bounded(problem, settings.check, settings.arg), partial(_plan_bounded, order, settings)
    if settings.fuse or not has_integers((*problem.expressions, *problem.result)):
        return planner(problem, "int64")
    work = max(network_of(problem).cost(order), prod(problem.extents[name] for name in problem.free))
    return plan_by_bounds(problem, settings, work, planner)


def offer_to_fuse(problem: Problem, settings: Settings, order: Groups | None = None) -> Offer | None:
    """The offer to run a problem and its inner statements as one step, if they have that form."""
    unfused = partial(_with_inner_statements, problem, settings, order)
    return fusion_offer(problem, settings, partial(plan, given_order=order), unfused)


def _with_inner_statements(problem: Problem, settings: Settings, order: Groups | None) -> Plan:
    apart = replace(settings, overlapping=frozenset(), identical=frozenset())
    actions: Plan = []
    for statement in nested(problem):
        own = replace(apart, arg=statement.arg, optimize=statement.optimize, shared=statement.shared)
        actions += plan(statement, own)
    return [*actions, *plan(replace(problem, inner=()), settings, order)]


def _plan_bounded(order: Groups, settings: Settings, problem: Problem, widest: str) -> Plan:
    problem = bounded(problem, settings.check, settings.arg, widest)
    checks = plan_checks(problem.checks, problem.extents) if settings.check else []
    if problem.rank:
        return [*checks, *plan_top(problem, settings)]
    return [*checks, *plan_network(problem, order, settings)]


def order_of(problem: Problem, settings: Settings) -> Groups:
    """The order in which the problem's factors are contracted."""
    return order_of_factors(network_of(problem), settings.optimize, problem.algebra.semiring.commutative)

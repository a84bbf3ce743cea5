"""Plans a whole problem."""

from dataclasses import replace
from functools import partial
from math import prod

from semigemm.errors import NotationError
from semigemm.planning.checks import plan_checks
from semigemm.planning.integers import plan_by_bounds
from semigemm.planning.network import network_of, plan_network
from semigemm.planning.order import Groups, find_order
from semigemm.planning.plan import Allocate, Free, Plan, Settings
from semigemm.problem.bounding import bounded
from semigemm.problem.graph import with_last_uses
from semigemm.problem.problem import Factor, Problem
from semigemm.scalar.build import FALSE
from semigemm.scalar.narrowing import has_integers


def plan(problem: Problem, settings: Settings, given_order: Groups | None = None) -> Plan:
    """Checks first, then the contractions in order; only the last actions write the output."""
    if problem.inner:
        return _with_inner_statements(problem, settings, given_order)
    if settings.arg and problem.assignment == "+=":
        raise NotationError(f"arg is not defined for +=, as in {problem.title}: the old value has no index")
    if 0 in problem.outputs[0].shape:
        return []
    if 0 in problem.extents.values():
        problem = replace(problem, factors=(Factor(problem.algebra.exact_zero, FALSE),))
        return _plan_bounded([(0,)], settings, problem, "int64")
    order = given_order or order_of(problem, settings)
    problem, planner = bounded(problem, settings.check, settings.arg), partial(_plan_bounded, order, settings)
    if not has_integers((*problem.expressions, *problem.result)):
        return planner(problem, "int64")
    work = max(network_of(problem).cost(order), prod(problem.extents[name] for name in problem.free))
    return plan_by_bounds(problem, settings, work, planner)


def _with_inner_statements(problem: Problem, settings: Settings, order: Groups | None) -> Plan:
    outer, actions = replace(problem, inner=()), Plan()
    apart = replace(settings, overlapping=frozenset(), identical=frozenset())
    for statement, finished in with_last_uses((*problem.inner, outer), kept=outer.makes):
        if statement is outer:
            actions += plan(outer, settings, order)
        else:
            own = replace(apart, arg=statement.arg, optimize=statement.optimize, shared=statement.shared)
            actions += [Allocate(statement.makes), *plan(statement, own)]
        actions.append(Free(finished))
    return actions


def _plan_bounded(order: Groups, settings: Settings, problem: Problem, widest: str) -> Plan:
    problem = bounded(problem, settings.check, settings.arg, widest)
    checks = plan_checks(problem.checks, problem.extents) if settings.check else []
    return [*checks, *plan_network(problem, order, settings)]


def order_of(problem: Problem, settings: Settings) -> Groups:
    """The order of the factors that have indices. A scalar joins the first of them, at no cost."""
    network, commutative = network_of(problem), problem.algebra.semiring.commutative
    count = len(network.inputs)
    scalars = [at for at, names in enumerate(network.inputs) if not names]
    if not (commutative and settings.optimize == "auto" and 0 < len(scalars) < count - 1):
        return find_order(network, settings.optimize, commutative)
    others = [at for at, names in enumerate(network.inputs) if names]
    groups = [(scalar, count + at - 1 if at else others[0]) for at, scalar in enumerate(scalars)]
    numbers = [count + len(groups) - 1, *others[1:], *range(count + len(groups), 2 * count)]
    rest = find_order(replace(network, inputs=[network.inputs[at] for at in others]), "auto", commutative)
    return [*groups, *(tuple(numbers[at] for at in group) for group in rest)]

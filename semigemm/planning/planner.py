"""Plans a whole problem."""

from dataclasses import replace

from semigemm.errors import NotationError
from semigemm.planning.checks import plan_checks
from semigemm.planning.integers import is_tropical, plan_by_range
from semigemm.planning.network import network_of, plan_network
from semigemm.planning.order import Groups, find_order
from semigemm.planning.output import result_dtypes
from semigemm.planning.plan import Plan, Settings
from semigemm.problem.problem import Factor, Problem
from semigemm.scalar.build import FALSE
from semigemm.semiring.algebra import identity


def plan(problem: Problem, settings: Settings, given_order: Groups | None = None) -> Plan:
    """Checks first, then the contractions in order; only the last actions write the output."""
    if settings.arg and problem.assignment == "+=":
        raise NotationError(f"arg is not defined for +=, as in {problem.title}: the old value has no index")
    if 0 in problem.outputs[0].shape:
        return []
    checks = plan_checks(problem.checks, problem.extents) if settings.check else []
    if 0 in problem.extents.values():
        zero = tuple(map(identity, problem.algebra.semiring._zero, problem.algebra.dtypes))
        problem = replace(problem, factors=(Factor(zero, FALSE),))
        return [*checks, *plan_network(problem, [(0,)], settings)]
    order = given_order or order_of(problem, settings)
    if settings.check and len(problem.factors) == 2 and is_tropical(problem.algebra):
        result, limited = result_dtypes(problem)[0], settings.memory_limit is not None
        ranged = plan_by_range(problem, result, lambda p: plan_network(p, order, settings), limited)
        return [*checks, *ranged]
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

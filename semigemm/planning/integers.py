"""Surveys a problem's integers, so that their real bounds can prove a narrow dtype and spare the checks.

With no survey, only an array's dtype is known. The plan is then right for any data, but it may need
128 bits and a check of each result.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from math import inf, prod

import numpy as np

from semigemm.planning.cases import plan_cases
from semigemm.planning.checks import plan_surveys
from semigemm.planning.guesses import plan_guessed
from semigemm.planning.hopes import hoped_bounds, within
from semigemm.planning.nest import Nest, survey
from semigemm.planning.plan import Choice, Plan, Settings
from semigemm.planning.stores import stores_of
from semigemm.problem.bounding import needs_128_bits, with_bounds
from semigemm.problem.problem import Problem, arg_outputs
from semigemm.scalar import dtypes
from semigemm.scalar.affine import index
from semigemm.scalar.bounds import Bounds
from semigemm.scalar.build import apply, const, where
from semigemm.scalar.expr import Expr, indices_in, is_load, variables, walk
from semigemm.scalar.machine import Integer
from semigemm.semiring.accumulator import folding
from semigemm.semiring.integers import Integers

Planner = Callable[[Problem, str], Plan]
"""Plans a problem whose leaves have their best known bounds, given the widest dtype that is worth keeping."""

_ARITHMETIC = ("add", "sub", "mul", "neg", "floordiv", "mod", "pow", "lshift", "rshift")

# A pass over the operands is cheap beside a problem of this many terms that uses each element this often.
_LEAST_WORK, _LEAST_REUSE = 1 << 20, 16
_FINE_WORK = 1 << 24  # the terms from which tight bounds are worth planning anew whenever they change


def plan_by_bounds(problem: Problem, settings: Settings, work: int, plan: Planner) -> Plan:
    """Plans a problem of this many terms with the best bounds that are worth finding."""
    looks = settings.check or (work >= _LEAST_WORK and settings.surveys(work))
    surveys = {leaf: survey_of(leaf, problem) for leaf in leaves_of(problem)} if looks else {}
    reuses = work >= _LEAST_REUSE * sum(nest.work for nest in surveys.values())
    if not surveys:
        return plan(problem, "int64")
    surveyed = partial(_surveyed, problem, settings, work, plan, surveys, reuses and work >= _LEAST_WORK)
    may_guess = settings.check and not (reuses or settings.arg or settings.memory_limit is not None)
    return (plan_guessed(problem, surveyed) if may_guess else None) or surveyed()


def _surveyed(
    problem: Problem,
    settings: Settings,
    work: int,
    plan: Planner,
    surveys: Mapping[Expr, Nest],
    is_cheap: bool,
) -> Plan:
    hoped = hoped_bounds(problem, list(surveys), settings.arg) if is_cheap and not settings.check else []
    if not (_pays(problem, work, is_cheap) if settings.check else hoped):
        return plan(problem, "int64")
    steps, evidence = plan_surveys("bounds", list(surveys.values()), "int64")

    def decide(found: np.ndarray) -> Hashable:
        return tuple(map(partial(bounds_found, fine=work >= _FINE_WORK), surveys, found.tolist()))

    def branch(key: Hashable) -> Plan:
        if not isinstance(key, tuple):
            return plan(problem, "int64")
        narrower = with_bounds(problem, dict(zip(surveys, key, strict=True)))
        return plan(narrower, "int32" if is_cheap and len(problem.factors) <= 2 else "int64")

    # A limit on memory must hold for any data.
    usual = next(iter(hoped), (Bounds(1, 1),) * len(surveys)) if settings.memory_limit is None else None
    writes = (*problem.outputs, *arg_outputs(problem)) if settings.arg else problem.outputs
    choice = Choice(evidence, decide, branch, usual, tuple(problem.reads), writes)
    if settings.check:
        return [*steps, choice]
    return [*steps, *plan_cases(choice, {key: within(key, list(surveys), evidence) for key in hoped}, None)]


def leaves_of(problem: Problem) -> list[Expr]:
    """The integers that come from one array's element, unless they are only used as positions."""
    values = [*(x for element, _ in problem.factors for x in element), *(problem.finaliser or ())]
    used = {
        *walk(values, is_load),
        *(x for e in walk(problem.expressions) if e.op in _ARITHMETIC for x in e.args),
    }
    return [
        expr
        for expr in walk(problem.expressions)
        if expr.op == "decode" and expr in used and _is_of_one_element(expr.args[0])
    ]


def _is_of_one_element(value: Expr) -> bool:
    variables = [expr for expr in walk([value], is_load) if expr.op in ("load", "index", "var")]
    return len(variables) == 1 and is_load(variables[0])


def _pays(problem: Problem, work: int, is_cheap: bool) -> bool:
    """Whether a survey is likely to save more than it costs."""
    algebra = problem.algebra
    encodings = [e for e in algebra.encodings if e] if isinstance(algebra, Integers) else []
    conditions = walk(check.condition for check in problem.checks)
    if any(encoding.faults for encoding in encodings) or any(expr.op == "fails" for expr in conditions):
        return True
    if work >= _LEAST_WORK and not is_cheap and problem.assignment == ":=" and not problem.scatters:
        return False  # the work waits for memory, so wide arithmetic costs less than a second pass
    if needs_128_bits(problem) or (is_cheap and any(dtypes.itemsize(e.dtype) > 2 for e in encodings)):
        return True
    targets = tuple(array.at(*problem.subscripts) for array in problem.outputs)
    return bool(
        stores_of(problem, algebra.result(variables("s", algebra.working)), targets, check=True).faults
    )


def survey_of(leaf: Expr, problem: Problem) -> Nest:
    """Finds the least and the greatest finite value, then the same with the infinities, where it has any."""
    (value,), extents = leaf.args, problem.extents
    if is_load(value) and prod(extents[name] for name in indices_in([value])) >= prod(value.value.shape):
        extents = {f"#{axis}": length for axis, length in enumerate(value.value.shape)}
        value = value.value.at(*map(index, extents))
    least, greatest = const(-inf, value.dtype), const(inf, value.dtype)
    term, ops = [value, value], ["min", "max"]
    for at, (end, other) in enumerate(((-inf, greatest), (inf, least))):
        if end in leaf.value.infinities:
            term[at] = where(Integer(value, leaf.value).is_infinite(end), other, value)
            term.append(value)
            ops.append(ops[at])
    start = tuple(greatest if op == "min" else least for op in ops)
    extremes = folding(start, lambda a, b: tuple(map(apply, ops, a, b)))
    return survey("survey the integers", extents, tuple(term), extremes)


def bounds_found(leaf: Expr, found: Sequence[int], fine: bool) -> Bounds:
    """The bounds that a survey has found, rounded outwards so that like data shares a plan."""
    dtype, given = leaf.args[0].dtype, leaf.value
    low, high, *ends = (x % 2**64 for x in found) if dtype == "uint64" else found
    limits = zip(sorted(given.infinities), ends, strict=False)
    infinities = frozenset(end for end, x in limits if x == dtypes.limits(dtype)[end > 0])
    low = 1 if low > 0 else -_rounded(-low, fine)
    high = -1 if high < 0 else _rounded(high, fine)
    return Bounds(max(min(low, high), given.low), min(high, given.high), infinities)


def _rounded(magnitude: int, fine: bool) -> int:
    """Keeps five bits if `fine`. Otherwise it keeps only the length, in steps of four bits."""
    length = magnitude.bit_length()
    if fine or magnitude < 2:
        return magnitude | ((1 << max(length - 5, 0)) - 1)
    return (1 << (length + 3) // 4 * 4) - 1

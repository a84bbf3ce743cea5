"""Scans a problem's integers, so that their real bounds can prove a narrow dtype and spare the checks.

With no scan, all that is known of an array is its dtype. The plan is then right for any data, but it may need
128 bits and a check of each result.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from math import inf, prod

import numpy as np

from semigemm.planning.checks import survey
from semigemm.planning.nest import Nest, scan
from semigemm.planning.plan import Choice, Plan, Settings
from semigemm.planning.stores import stores_of
from semigemm.problem.problem import Factor, Problem
from semigemm.scalar import dtypes
from semigemm.scalar.affine import index
from semigemm.scalar.bounds import Bounds, bounds_of
from semigemm.scalar.build import apply, const, rebuilt, where
from semigemm.scalar.dtypes import EXACT
from semigemm.scalar.exact import decoded
from semigemm.scalar.expr import Expr, fold, indices_in, is_load, valued_loads, variables, walk
from semigemm.scalar.machine import Integer
from semigemm.semiring.accumulator import folding
from semigemm.semiring.integers import Integers

# A pass over the operands is cheap beside a problem of this many terms that uses each element this often.
_LEAST_WORK, _LEAST_REUSE = 1 << 20, 16
_FINE_WORK = 1 << 24  # the terms from which tight bounds are worth planning anew whenever they change


def plan_by_bounds(
    problem: Problem, settings: Settings, work: int, plan: Callable[[Problem, str], Plan]
) -> Plan:
    """`plan` takes the problem with its leaves' best known bounds, and the widest dtype worth keeping."""
    leaves = _leaves(problem) if settings.check else []
    scans = [_scan(leaf, problem) for leaf in leaves]
    reuses = work >= max(_LEAST_WORK, _LEAST_REUSE * sum(nest.work for nest in scans))
    if not leaves or not _pays(problem, work, reuses):
        return plan(problem, "int64")
    steps, evidence = survey("bounds", scans, "int64")

    def decide(found: np.ndarray) -> Hashable:
        return tuple(map(partial(_bounds, fine=work >= _FINE_WORK), leaves, found.tolist()))

    def branch(key: Hashable) -> Plan:
        if not isinstance(key, tuple):
            return plan(problem, "int64")
        narrower = _with_bounds(problem, dict(zip(leaves, key, strict=True)))
        return plan(narrower, "int32" if reuses and len(problem.factors) <= 2 else "int64")

    usual = (
        (Bounds(1, 1),) * len(leaves) if settings.memory_limit is None else None
    )  # a limit is for any data
    return [*steps, Choice(evidence, decide, branch, usual)]


def _roots(problem: Problem) -> list[Expr]:
    return [*problem.expressions, *(check.condition for check in problem.checks)]


def _leaves(problem: Problem) -> list[Expr]:
    """The integers that are read from one array's element."""
    leaves = []
    for expr in (expr for expr in walk(_roots(problem)) if expr.op == "decode"):
        loads = valued_loads(expr.args)
        if len(loads) == 1 and all(e.op not in ("index", "var") for e in walk(expr.args, is_load)):
            leaves.append(expr)
    return leaves


def _pays(problem: Problem, work: int, reuses: bool) -> bool:
    """Whether a scan is likely to save more than it costs."""
    algebra, nodes = problem.algebra, walk(_roots(replace(problem, finaliser=None)))
    encodings = [e for e in algebra.encodings if e] if isinstance(algebra, Integers) else []
    if any(encoding.faults for encoding in encodings) or any(expr.op == "fails" for expr in nodes):
        return True
    if work >= _LEAST_WORK and not reuses and problem.assignment == ":=" and not problem.scatters:
        return False  # the work waits for memory, so wide arithmetic costs less than a second pass
    known = [bounds_of(expr) for expr in nodes if expr.dtype == EXACT]
    targets = tuple(array.at(*problem.subscripts) for array in problem.outputs)
    if stores_of(problem, algebra.result(variables("s", algebra.working)), targets, check=True).faults:
        return True
    if not all(bounds.fits("int64") or bounds.fits("uint64") for bounds in known):
        return True
    return any(dtypes.itemsize(encoding.dtype) > (2 if reuses else 8) for encoding in encodings)


def _scan(leaf: Expr, problem: Problem) -> Nest:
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
    return scan("scan the integers", extents, tuple(term), extremes)


def _bounds(leaf: Expr, found: Sequence[int], fine: bool) -> Bounds:
    """The bounds that a scan has found, rounded outwards so that like data shares a plan."""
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


def _with_bounds(problem: Problem, bounds: dict[Expr, Bounds]) -> Problem:
    def visit(expr: Expr, args: list[Expr]) -> Expr:
        return decoded(args[0], bounds[expr]) if expr in bounds else rebuilt(expr, args)

    def tightened(roots: Sequence[Expr]) -> tuple[Expr, ...]:
        return fold(roots, visit)

    return replace(
        problem,
        factors=tuple(Factor(tightened(element), *tightened([valid])) for element, valid in problem.factors),
        finaliser=problem.finaliser and tightened(problem.finaliser),
        subscripts=tightened(problem.subscripts),
        checks=tuple(check._replace(condition=tightened([check.condition])[0]) for check in problem.checks),
    )

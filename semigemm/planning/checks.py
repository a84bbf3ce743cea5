"""Looks at the data before anything is written."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from semigemm.planning.nest import Nest, names_in, survey, temporary
from semigemm.planning.plan import Choice, Plan
from semigemm.planning.ragged import plan_masked
from semigemm.problem.limits import conjuncts, limits_in
from semigemm.problem.operands import Array
from semigemm.problem.problem import Check
from semigemm.scalar.build import FALSE, all_of, apply, cast, const, where
from semigemm.scalar.expr import Expr, indices_in, loads_in
from semigemm.scalar.narrowing import narrowed
from semigemm.semiring.accumulator import reducing

_MOST_CODES = 255  # the faults that one byte can tell apart


def plan_surveys(name: str, surveys: Sequence[Nest], dtype: str) -> tuple[Plan, Array]:
    """Runs reductions to scalars, and gathers their results in one array, a row each, for one read."""
    evidence = temporary(name, dtype, (len(surveys), max(len(nest.accumulator.finish) for nest in surveys)))
    plan: Plan = []
    for row, nest in enumerate(surveys):
        targets = [evidence.at(const(row), const(at)) for at in range(len(nest.accumulator.finish))]
        plan += plan_masked(nest.writing(targets))
    return plan, evidence


def plan_checks(checks: Sequence[Check], extents: Mapping[str, int]) -> Plan:
    """Raises the error of the first check whose condition holds anywhere."""
    conditions = narrowed(check.condition for check in checks)
    checks = [
        check._replace(condition=c)
        for check, c in zip(checks, conditions, strict=True)
        if FALSE not in conjuncts(c)
    ]
    if not checks:
        return []

    reads = names_in(expr for check in checks for expr in (check.condition, check.witness) if expr)

    def exactly() -> Plan:
        return _plan_first_failure(checks, extents, lambda first: _failing(checks[first], extents), reads)

    unmasked = [_unmasked(check, extents) for check in checks]
    if unmasked == checks:
        return exactly()
    return _plan_first_failure(unmasked, extents, lambda _: exactly(), reads)


def _unmasked(check: Check, extents: Mapping[str, int]) -> Check:
    """The check inside and outside its dependent ranges, if one pass over its arrays does that.

    Data that passes this, as most does, needs no search of its rows.
    """
    parts = conjuncts(check.condition)
    others = [condition for condition in parts if not limits_in([condition])]
    work = math.prod(extents[name] for name in indices_in(others))
    is_one_pass = work <= sum(math.prod(load.value.shape) for load in loads_in(others))
    drops_index = len(indices_in(others)) < len(indices_in(parts))
    return check._replace(condition=all_of(others)) if is_one_pass and drops_index else check


def _plan_first_failure(
    checks: Sequence[Check], extents: Mapping[str, int], then: Callable[[int], Plan], reads: tuple[str, ...]
) -> Plan:
    """Runs `then`, which `reads` these arrays, for the number of the first check that fails anywhere."""

    def branch(first: Hashable) -> Plan:
        return then(first) if isinstance(first, int) else []

    def first_failure(found: np.ndarray) -> int | None:
        codes = zip(chains, found.ravel().tolist(), strict=True)
        return next((chain[-code] for chain, code in codes if code), None)

    chains, worst = _nested(checks), reducing("max", const(0, "uint8"))
    chained = ([checks[number] for number in chain] for chain in chains)
    nests = [_confined(survey("check the data", extents, (first_fault(c),), worst), c) for c in chained]
    plan, evidence = plan_surveys("faults", nests, "uint8")
    return [*plan, Choice(evidence, first_failure, branch, buffers=reads)]


def _confined(nest: Nest, checks: Sequence[Check]) -> Nest:
    """The nest, masked by the dependent ranges outside which none of its checks can fail."""
    first, *others = (conjuncts(check.condition) for check in checks)
    shared = [condition for condition in first if all(condition in other for other in others)]
    return replace(nest, valid=all_of(condition for condition in shared if limits_in([condition])))


def _nested(checks: Sequence[Check]) -> list[list[int]]:
    """Groups the checks' numbers, so that one survey serves each level of a gather such as `x[p[q[i]]]`."""
    chains: list[list[int]] = []
    last_loads: set[Expr] = set()
    last_indices: set[str] = set()
    for number, check in enumerate(checks):
        loads, indices = set(loads_in([check.condition])), set(indices_in([check.condition]))
        if last_loads and last_loads < loads and last_indices == indices and len(chains[-1]) < _MOST_CODES:
            chains[-1].append(number)
        else:
            chains.append([number])
        last_loads, last_indices = loads, indices
    return chains


def first_fault(faults: Sequence[Check]) -> Expr:
    """A byte that is 0 if none of the conditions holds, and otherwise is greater for an earlier one."""
    code = const(0, "uint8")
    for number, fault in enumerate(reversed(faults), 1):
        code = where(fault.condition, const(number, "uint8"), code)
    return code


def plan_refusal(faults: Sequence[Check], codes: Expr, extents: Mapping[str, int]) -> Plan:
    """Raises the error of the earliest fault among the `codes`, which `first_fault` has made."""

    def decide(found: np.ndarray) -> None:
        if number := found.item():
            raise faults[-number].error(faults[-number].message)

    worst = survey("check the results", extents, (codes,), reducing("max", const(0, "uint8")))
    plan, evidence = plan_surveys("worst fault", [worst], "uint8")
    return [*plan, Choice(evidence, decide)]


def _failing(failed: Check, extents: Mapping[str, int]) -> Plan:
    """Raises the check's error, at once or when it has found the witness."""
    if not failed.witness:
        raise failed.error(failed.message)

    def decide(found: np.ndarray) -> None:
        raise failed.error(f"{failed.message}\n    it takes the value {found.item()}")

    least = const(-math.inf, "int64")
    witness = apply("min", apply("max", failed.witness, -(2**63)), 2**63 - 1)
    term = where(failed.condition, cast(witness, "int64"), least)
    nest = _confined(survey("find the fault", extents, (term,), reducing("max", least)), [failed])
    plan, evidence = plan_surveys("witness", [nest], "int64")
    return [*plan, Choice(evidence, decide)]

"""Looks at the data before anything is written."""

import math
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from semigemm.planning.lowering import lower
from semigemm.planning.nest import Nest, scan
from semigemm.planning.plan import Allocate, Choice, Plan
from semigemm.problem.operands import Array
from semigemm.problem.problem import Check
from semigemm.scalar.build import FALSE, apply, cast, const, where
from semigemm.scalar.expr import Expr, indices_in, loads_in
from semigemm.scalar.narrowing import narrowed
from semigemm.semiring.accumulator import reducing

_MOST_CODES = 255  # the faults that one byte can tell apart


def survey(name: str, scans: Sequence[Nest], dtype: str) -> tuple[Plan, Array]:
    """Runs reductions to scalars, and gathers their results in one array, a row each, for one read."""
    evidence = Array.contiguous(
        f"#{name}", dtype, (len(scans), max(len(nest.accumulator.finish) for nest in scans))
    )
    plan: Plan = [Allocate((evidence,))]
    for row, nest in enumerate(scans):
        plan.append(
            lower(
                nest.writing(
                    [evidence.at(const(row), const(at)) for at in range(len(nest.accumulator.finish))]
                )
            )
        )
    return plan, evidence


def plan_checks(checks: Sequence[Check], extents: Mapping[str, int]) -> Plan:
    """Raises the error of the first check whose condition holds anywhere."""
    conditions = narrowed(check.condition for check in checks)
    checks = [
        check._replace(condition=c) for check, c in zip(checks, conditions, strict=True) if c is not FALSE
    ]
    if not checks:
        return []

    def branch(first: Hashable) -> Plan:
        return _failing(checks[first], extents) if isinstance(first, int) else []

    def first_failure(found: np.ndarray) -> int | None:
        codes = zip(chains, found.ravel().tolist(), strict=True)
        return next((chain[-code] for chain, code in codes if code), None)

    chains, worst = _nested(checks), reducing("max", const(0, "uint8"))
    codes = (first_fault([checks[number] for number in chain]) for chain in chains)
    plan, evidence = survey("faults", [scan("check the data", extents, (c,), worst) for c in codes], "uint8")
    return [*plan, Choice(evidence, first_failure, branch)]


def _nested(checks: Sequence[Check]) -> list[list[int]]:
    """Groups the checks' numbers, so that one scan serves all the levels of a gather such as `x[p[q[i]]]`."""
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

    worst = scan("check the results", extents, (codes,), reducing("max", const(0, "uint8")))
    plan, evidence = survey("worst fault", [worst], "uint8")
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
    plan, evidence = survey(
        "witness", [scan("find the fault", extents, (term,), reducing("max", least))], "int64"
    )
    return [*plan, Choice(evidence, decide)]

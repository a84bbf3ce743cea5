"""Looks at the data before anything is written."""

import math
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from semigemm.planning.lowering import lower
from semigemm.planning.nest import Nest, scan
from semigemm.planning.plan import Allocate, Choice, Plan
from semigemm.problem.operands import Array
from semigemm.problem.problem import Check
from semigemm.scalar.build import FALSE, cast, const, where
from semigemm.semiring.accumulator import reducing


def survey(name: str, scans: Sequence[Nest], dtype: str) -> tuple[Plan, Array]:
    """Runs reductions to scalars, and gathers their results in one array, a row each, for one read."""
    evidence = Array.contiguous(f"#{name}", dtype, (len(scans), len(scans[0].accumulator.finish)))
    plan: Plan = [Allocate((evidence,))]
    for row, nest in enumerate(scans):
        plan.append(
            lower(nest.writing([evidence.at(const(row), const(at)) for at in range(evidence.shape[1])]))
        )
    return plan, evidence


def plan_checks(checks: Sequence[Check], extents: Mapping[str, int]) -> Plan:
    """Raises the error of the first check whose condition holds anywhere."""
    if not checks:
        return []

    def branch(first: Hashable) -> Plan:
        return _failing(checks[first], extents) if isinstance(first, int) else []

    scans = [scan("check the data", extents, (check.condition,), reducing("or", FALSE)) for check in checks]
    plan, evidence = survey("faults", scans, "bool")
    return [*plan, Choice(evidence, lambda found: int(found.argmax()) if found.any() else None, branch)]


def _failing(failed: Check, extents: Mapping[str, int]) -> Plan:
    """Raises the check's error, at once or when it has found the witness."""
    if not failed.witness:
        raise failed.error(failed.message)

    def decide(found: np.ndarray) -> None:
        raise failed.error(f"{failed.message}\n    it takes the value {found.item()}")

    least = const(-math.inf, "int64")
    term = where(failed.condition, cast(failed.witness, "int64"), least)
    plan, evidence = survey(
        "witness", [scan("find the fault", extents, (term,), reducing("max", least))], "int64"
    )
    return [*plan, Choice(evidence, decide)]

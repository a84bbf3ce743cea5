"""Looks at the data before anything is written."""

from collections.abc import Mapping, Sequence

import numpy as np

from semigemm.planning.lowering import lower
from semigemm.planning.nest import Nest, scan
from semigemm.planning.plan import Allocate, Choice, Plan
from semigemm.problem.operands import Array
from semigemm.problem.problem import Check
from semigemm.scalar.build import FALSE, const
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

    def decide(found: np.ndarray) -> None:
        if found.any():
            failed = checks[int(found.argmax())]
            raise failed.error(failed.message)

    scans = [scan("check the data", extents, (check.condition,), reducing("or", FALSE)) for check in checks]
    plan, evidence = survey("faults", scans, "bool")
    return [*plan, Choice(evidence, decide)]

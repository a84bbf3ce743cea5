"""Turns a choice into one that a device can make for itself, with no wait."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from semigemm.planning.lowering import lower
from semigemm.planning.nest import elementwise, temporary
from semigemm.planning.plan import Choice, Plan
from semigemm.planning.step import Step
from semigemm.problem.operands import Array
from semigemm.scalar.build import const, where
from semigemm.scalar.expr import Expr


def choosing(conditions: Sequence[Expr]) -> tuple[Step, Array]:
    """A step that finds the position of the first true condition, or else their count, and where it goes."""
    number, value = temporary("branch", "int32", ()), const(len(conditions), "int32")
    for at, condition in reversed(list(enumerate(conditions))):
        value = where(condition, const(at, "int32"), value)
    return lower(elementwise("choose a branch", {}, (), (value,)).writing([number.at()])), number


def plan_cases(choice: Choice, cases: Mapping[Any, Expr], otherwise: Hashable) -> Plan:
    """The choice, with just these keys. Their conditions on its evidence take the place of `decide`."""
    (step, number), keys = choosing(list(cases.values())), (*cases, otherwise)
    return [step, choice._replace(evidence=number, decide=lambda found: keys[found.item()], cases=keys)]

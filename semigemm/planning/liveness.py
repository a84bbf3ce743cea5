"""Allocates each temporary just before it is made, and frees it just after it is last read."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from semigemm.planning.plan import Allocate, Free, Plan
from semigemm.problem.operands import Array


class Part(NamedTuple):
    """Some actions of a plan, the arrays that they read, and the temporaries that they make."""

    actions: Plan
    reads: Collection[Array]
    makes: tuple[Array, ...]


def with_lifetimes(parts: Sequence[Part]) -> Plan:
    """The parts' actions in order, with each temporary held for no longer than it is needed."""
    last_use = {array.name: at for at, part in enumerate(parts) for array in (*part.makes, *part.reads)}
    ending: list[list[Array]] = [[] for _ in parts]
    plan: Plan = []
    for at, part in enumerate(parts):
        for array in part.makes:
            ending[last_use[array.name]].append(array)
        if part.makes:
            plan.append(Allocate(part.makes))
        plan += part.actions
        if ending[at]:
            plan.append(Free(tuple(ending[at])))
    return plan

"""Allocates each temporary just before it is made, and frees it just after it is last read."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from semigemm.planning.plan import Allocate, Free, Plan
from semigemm.problem.graph import with_last_uses
from semigemm.problem.operands import Array


class Part(NamedTuple):
    """Some actions of a plan, the names of the arrays that they read, and the temporaries that they make."""

    actions: Plan
    reads: Collection[str]
    makes: tuple[Array, ...]


def with_lifetimes(parts: Sequence[Part]) -> Plan:
    """The parts' actions in order, with each temporary held for no longer than it is needed."""
    plan: Plan = []
    for part, finished in with_last_uses(parts, kept=()):
        if part.makes:
            plan.append(Allocate(part.makes))
        plan += part.actions
        if finished:
            plan.append(Free(finished))
    return plan

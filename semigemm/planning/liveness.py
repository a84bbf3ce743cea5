"""Allocates each temporary of a plan just before it is first written, and frees it after its last use.

                                        allocate s
    s[k] := A[i,k]                      s[k] := A[i,k]
                                        allocate t
    t[j] := s[k] * B[k,j]       -->     t[j] := s[k] * B[k,j]
                                        free s
    y := t[j] * C[j,l]                  y := t[j] * C[j,l]
                                        free t

A temporary is any array that the plan writes and its caller does not provide.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Set
from dataclasses import dataclass
from functools import partial

from semigemm.planning.plan import Action, Allocate, Choice, Free, Host, Offer, Plan, Rebase
from semigemm.problem.operands import Array


def with_lifetimes(plan: Plan, given: Set[str]) -> Plan:
    """The settled plan with its allocations, in the branches of choices too. The caller provides `given`."""
    allocated, freed = defaultdict(list), defaultdict(list)
    for life in _lives(plan, given):
        allocated[life.first].append(life.array)
        if life.last is not None:
            freed[life.last].append(life.array)
    placed: Plan = []
    for at, action in enumerate(plan):
        if at in allocated:
            placed.append(Allocate(tuple(allocated[at])))
        if isinstance(action, Choice):
            action = action._replace(branch=partial(_placed_branch, action, given))
        placed.append(action)
        if at in freed:
            placed.append(Free(tuple(freed[at])))
    return placed


def _placed_branch(choice: Choice, given: Set[str], key: Hashable) -> Plan:
    branch = choice.branch(key)
    return branch and with_lifetimes(branch, {*given, *(array.name for array in choice.writes)})


def _uses(action: Action) -> tuple[Iterable[str], Iterable[Array]]:
    """The names of the arrays that an action may read, and the arrays that it may write."""
    match action:
        case Host():
            return (array.name for array in action.reads), action.writes
        case Rebase():
            return (), (action.base,)  # which may be written under its new name
        case Allocate() | Free() | Offer():
            raise AssertionError("lifetimes are placed once, after offers are settled")
        case _:
            return action.buffers, action.writes


@dataclass
class _Life:
    """A temporary, and the places in the plan of the first and the last action that use it."""

    array: Array
    first: int
    last: int | None  # None if that action frees it, as a choice does its evidence


def _lives(plan: Plan, given: Set[str]) -> list[_Life]:
    lives: list[_Life] = []
    latest: dict[str, _Life] = {}  # under each name
    bases: dict[str, str] = {}  # of the names that a `Rebase` has made
    for at, action in enumerate(plan):
        read, written = _uses(action)
        for array in written:
            name = bases.get(array.name, array.name)
            if name in given:
                continue
            life = latest.get(name)
            if life and (array.name in bases or life.array.serial == array.serial):
                life.last = at
            else:
                latest[name] = _Life(array, at, at)
                lives.append(latest[name])
        for name in read:  # which may name what it writes too
            if life := latest.get(bases.get(name, name)):
                life.last = at
        if isinstance(action, Rebase):
            bases[action.name] = action.base.name
        elif isinstance(action, Choice):
            latest.pop(action.evidence.name).last = None
    return lives

"""A plan: steps, and the few things that the host does between them."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from semigemm.planning.step import Step
from semigemm.problem.operands import Array, size_of


class Target(Protocol):
    """What the planner asks about the device. See `runtime.backend.Backend`."""

    def wants_signs(self, step: Step) -> bool: ...

    def runs_in_place(self, step: Step) -> bool: ...


@dataclass(frozen=True)
class Settings:
    target: Target
    check: bool = True  # whether the host may wait for the device, to look at the data
    arg: bool = False
    optimize: object = "auto"
    memory_limit: int | None = None
    overlapping: frozenset[str] = frozenset()  # the inputs whose memory overlaps an output's
    identical: frozenset[str] = frozenset()  # those of them that are the very same view as the output
    shared: bool = False  # whether the problem is one of the many steps of a network


class Allocate(NamedTuple):
    arrays: tuple[Array, ...]


class Free(NamedTuple):
    arrays: tuple[Array, ...]


class Rebase(NamedTuple):
    """Names the address that lies `shift` bytes past another, so that one step can walk through an array."""

    name: str
    base: str
    shift: int


class Host(NamedTuple):
    """Calls `function` with the contiguous arrays `reads`, and writes what it returns to `writes`."""

    reads: tuple[Array, ...]
    writes: tuple[Array, ...]
    function: Callable[..., Sequence[np.ndarray]]


class Choice(NamedTuple):
    """Reads and frees `evidence`, and runs the branch for the key that `decide` gives, unless that raises.

    A branch is planned when it is first taken. `usual` is the key that an explanation shows.
    """

    evidence: Array
    decide: Callable[[np.ndarray], Hashable]
    branch: Callable[[Hashable], "Plan"] = lambda key: []
    usual: Hashable = None


Action = Step | Allocate | Free | Rebase | Host | Choice
Plan = list[Action]


def usual_actions(plan: Iterable[Action]) -> Iterator[Action]:
    """The plan with each choice replaced by its usual branch."""
    for action in plan:
        if isinstance(action, Choice):
            yield Free((action.evidence,))
            yield from usual_actions(action.branch(action.usual))
        else:
            yield action


def memory_profile(plan: Iterable[Action]) -> Iterator[tuple[Action, int]]:
    """Each of the usual actions, and the bytes that temporaries hold once it has run."""
    held = 0
    for action in usual_actions(plan):
        if isinstance(action, Allocate | Free):
            held += size_of(action.arrays) * (1 if isinstance(action, Allocate) else -1)
        yield action, held


def peak_memory(plan: Iterable[Action], scratch: Callable[[Step], int] = lambda step: 0) -> int:
    """The most bytes that the plan's temporaries hold at once."""
    profile = memory_profile(plan)
    return max((held + (scratch(a) if isinstance(a, Step) else 0) for a, held in profile), default=0)

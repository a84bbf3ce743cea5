"""A plan: steps, and the few things that the host does between them.

A plan is made without a back end. Where back ends differ in what they can use, it holds an `Offer`.
No planner allocates: each action says which arrays it uses, and `liveness` adds every `Allocate` and `Free`.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from semigemm.planning.nest import Nest
from semigemm.planning.paths.frontier import Frontier
from semigemm.planning.rows.rows import Rows
from semigemm.planning.step import Step
from semigemm.planning.sweeps.sweep import Sweep
from semigemm.planning.top.selection import Selection
from semigemm.problem.operands import Array, size_of

LEAST_UNCHECKED_WORK = 1 << 29  # terms, from which a survey saves more than its launches cost


@dataclass(frozen=True)
class Settings:
    check: bool = True  # whether bad data raises
    arg: bool = False
    optimize: object = "auto"
    memory_limit: int | None = None
    overlapping: frozenset[str] = frozenset()  # the inputs whose memory overlaps an output's
    identical: frozenset[str] = frozenset()  # those of them that are the very same view as the output
    shared: bool = False  # whether the problem is one of the many steps of a network
    fuse: Callable[[Nest], "Plan"] | None = None  # plans any nest that reads an inner statement's array
    on_host: bool = False  # whether the kernels run on the CPU, where nothing has to be waited for

    @property
    def may_wait(self) -> bool:
        """Whether the host may look at the data."""
        return self.check or self.on_host

    def surveys(self, work: int) -> bool:
        """Whether a product of this many terms may survey its data, to choose a faster kernel."""
        return self.may_wait or work >= LEAST_UNCHECKED_WORK


class Allocate(NamedTuple):
    arrays: tuple[Array, ...]


class Free(NamedTuple):
    arrays: tuple[Array, ...]


class Rebase(NamedTuple):
    """Names the address that lies `shift` bytes past another, so that one step can walk through an array."""

    name: str
    base: Array
    shift: int


class Host(NamedTuple):
    """Calls `function` with the contiguous arrays `reads`, and writes what it returns to `writes`."""

    reads: tuple[Array, ...]
    writes: tuple[Array, ...]
    function: Callable[..., Sequence[np.ndarray]]


class Choice(NamedTuple):
    """Reads and frees `evidence`, and runs the branch for the key that `decide` gives, unless that raises.

    A branch is planned when it is first taken. `usual` is the key that an explanation shows. Since the
    branches are not known yet, `buffers` names the arrays that they may read and `writes` has those that they
    may write. A branch's own temporaries are in neither.

    One that `repeats` is a loop: its branches write the evidence anew, and it ends with the key None.

    If it has `cases`, those are all its keys, and the evidence is one int32: a position among them. A device
    can then choose for itself.
    """

    evidence: Array
    decide: Callable[[np.ndarray], Hashable]
    branch: Callable[[Hashable], "Plan"] = lambda key: []
    usual: Hashable = None
    buffers: tuple[str, ...] = ()
    writes: tuple[Array, ...] = ()
    cases: tuple[Hashable, ...] = ()
    repeats: bool = False


class Offer(NamedTuple):
    """Two plans with one result: `taken` is for a back end that can use a `feature` on `step`.

    - `signs`: it runs the step so much faster when it knows `Step.signs` that finding them pays.
    - `in place`: it reads all of a batch entry's terms before it writes any output of that entry.
    - `fusion`: it runs the step, which is `Fused`, faster than it would run its parts in blocks.
    - `window`: the step is long enough to be worth the launches of a window's passes and edges.
    - `mask`: it would rather work through a batch's padding than wait for the host to sort the rows.
    - `order`: it runs `Rows` that scatter, or a `Frontier`, which take their entries one after another.
    """

    feature: Literal["signs", "in place", "fusion", "window", "mask", "order"]
    step: Step | Rows | Frontier
    taken: Callable[[], "Plan"]
    declined: Callable[[], "Plan"]


Work = Step | Sweep | Selection | Rows | Frontier
"""What a back end runs."""
Action = Work | Allocate | Free | Rebase | Host | Choice | Offer
Plan = list[Action]


def settled(plan: Iterable[Action], takes: Callable[[Offer], bool]) -> Plan:
    """The plan with each offer replaced by one of its two plans, in the branches of choices too."""
    actions: Plan = []
    for action in plan:
        if isinstance(action, Offer):
            actions += settled(action.taken() if takes(action) else action.declined(), takes)
        elif isinstance(action, Choice):
            actions.append(action._replace(branch=partial(_settled_branch, action, takes)))
        else:
            actions.append(action)
    return actions


def _settled_branch(choice: Choice, takes: Callable[[Offer], bool], key: Hashable) -> Plan:
    return settled(choice.branch(key), takes)


def usual_actions(plan: Iterable[Action]) -> Iterator[Action]:
    """The plan with each choice replaced by its usual branch, and each offer that is still open declined."""
    for action in plan:
        if isinstance(action, Choice):
            yield Free((action.evidence,))
            yield from usual_actions(action.branch(action.usual))
        elif isinstance(action, Offer):
            yield from usual_actions(action.declined())
        else:
            yield action


def memory_profile(plan: Iterable[Action]) -> Iterator[tuple[Action, int]]:
    """Each of the usual actions, and the bytes that temporaries hold once it has run."""
    held = 0
    for action in usual_actions(plan):
        if isinstance(action, Allocate | Free):
            held += size_of(action.arrays) * (1 if isinstance(action, Allocate) else -1)
        yield action, held


def peak_memory(plan: Iterable[Action], scratch: Callable[[Work], int] = lambda step: 0) -> int:
    """The most bytes that the plan's temporaries hold at once."""
    profile = memory_profile(plan)
    return max((held + (scratch(a) if isinstance(a, Work) else 0) for a, held in profile), default=0)

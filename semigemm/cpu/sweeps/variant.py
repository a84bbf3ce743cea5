"""All that decides the source of a sweep's kernel, and the words that a call gives it."""

from dataclasses import dataclass
from enum import IntEnum

from semigemm.cpu.sweeps.schedule import Family
from semigemm.planning.sweeps.sweep import Phase, SweepSpec
from semigemm.scalar.expr import var

IS_FIRST_ENTRY = var("is_first_entry", "bool")
"""Holds in the first entry of the batch that uses a set of locals. Later ones find what it left there."""

LANE_ZERO = var("lane_zero", "int64")
"""With lanes along the batch, the entry that the first lane has."""


class Call(IntEnum):
    """The words of a call. The addresses of the buffers and locals follow them, and then the parameters."""

    FIRST = 0  # task: an entry of the batch, or a few together
    LAST = 1
    STOP = 2
    COUNTERS = 3  # of `primitives.tickets`
    PARTS = 4
    OPERANDS = 5


@dataclass(frozen=True)
class Form:
    """A phase, and how it is run. Lanes lie along the innermost loop of the cells, or of some folds."""

    phase: Phase
    family: Family = "scalar"
    lanes: int = 1
    folds: frozenset[int] = frozenset()  # the numbers of those whose terms take the lanes
    fills_lanes: bool = False  # whether the count of cells is always a multiple of the lanes
    is_short: bool = False  # whether too few vectors of cells are whole to earn code of their own
    group: int = 1  # the terms that are combined with one another before they meet a fold's state
    is_shared: bool = False  # whether its outermost loop is cut into parts


@dataclass(frozen=True)
class Variant:
    """A kernel. It has the phases of its `forms`, in place of those of its `spec`."""

    spec: SweepSpec
    forms: tuple[Form, ...]
    sizes: frozenset[int]  # the parameters that are too small for a sum of them to overflow
    lanes: int = 1  # along the innermost loop of the batch
    rows: int = 1  # the entries of that loop in a task, where they take no lanes
    is_watchful: bool = False  # whether a step is so long that each loop must look for Ctrl-C

    @property
    def is_shared(self) -> bool:
        return any(form.is_shared for form in self.forms)

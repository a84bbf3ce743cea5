"""Opens one element of a step's result into its terms, among which `sample` and `best` choose.

Both walk down the tree on the host, and know an element of a table by its position in row-major order.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from math import prod
from typing import Any

import numpy as np

from semigemm.errors import DomainError
from semigemm.networks.solver import Solver
from semigemm.networks.tree import Form
from semigemm.runtime.libraries.base import TRACED

_SMALL = 1024  # entries of a list of offsets that is worth keeping
_BYTES_A_TERM = 64  # that a pass takes while it weighs one
_MOST_AT_ONCE = 1 << 18  # terms, which stay in the cache


class Opening:
    """The positions, in each operand of a form of step, of the factors of an element's terms."""

    def __init__(self, form: Form) -> None:
        self._extents = form.extents
        self._strides = np.zeros((len(form.extents), len(form.scopes), 1), np.intp)
        for at, scope in enumerate(form.scopes):
            for axis, label in enumerate(scope):
                self._strides[label, at] += prod(form.extents[x] for x in scope[axis + 1 :])
        self._reduced = [x for x, extent in enumerate(form.extents) if x not in form.output and extent > 1]
        self.shape = tuple(form.extents[label] for label in self._reduced)  # of one element's terms
        self.size, self.width = form.size, prod(self.shape)
        self.is_small = self.size * self.width <= _SMALL

        # A position is read a few labels at a time, each run of them from a short list of offsets.
        runs: list[list[int]] = [[]]
        for label in reversed(form.output):
            if runs[-1] and prod(form.extents[x] for x in (label, *runs[-1])) > _SMALL:
                runs.append([])
            runs[-1].insert(0, label)
        self._runs = [self._offsets(run) for run in runs]

    def starts(self, positions: np.ndarray) -> np.ndarray:
        """For each operand, where the first term of each of these elements is."""
        starts: Any = 0
        for run in self._runs[:-1]:
            positions, own = np.divmod(positions, run.shape[1])
            starts = starts + run.take(own, axis=1)
        last = self._runs[-1].take(positions, axis=1)
        return starts + last if self._runs[1:] else last

    def terms(self) -> np.ndarray:
        """For each operand, how far each of an element's terms is from its first."""
        return self._few_terms if self.width <= _SMALL else self._offsets(self._reduced)

    def factors(self, side: int, positions: np.ndarray, chosen: np.ndarray | None) -> np.ndarray:
        """Where one operand has its factor of the chosen term of each element, or of its only term."""
        if self.is_small:
            return self.whole[side].take(positions if chosen is None else positions * self.width + chosen)
        starts = self.starts(positions)[side]
        return starts if chosen is None else starts + self.terms()[side].take(chosen)

    @cached_property
    def whole(self) -> np.ndarray:
        """For each operand, the position of every term of every element."""
        return self.starts(np.arange(self.size))[:, :, None] + self.terms()[:, None]

    def values(self, chosen: np.ndarray) -> Sequence[np.ndarray]:
        """The value of each reduced label that has several, in the terms with these numbers."""
        return np.unravel_index(chosen, self.shape) if len(self.shape) > 1 else (chosen,)

    @cached_property
    def _few_terms(self) -> np.ndarray:
        return self._offsets(self._reduced)

    def _offsets(self, labels: Sequence[int]) -> np.ndarray:
        offsets = np.zeros((self._strides.shape[1], 1), np.intp)
        for label in reversed(labels):
            steps = self._strides[label] * np.arange(self._extents[label])
            offsets = (steps[:, :, None] + offsets[:, None]).reshape(len(offsets), -1)
        return offsets


opening_of = lru_cache(maxsize=1024)(Opening)


def require_data(solver: Solver) -> None:
    if solver.device is TRACED:
        name = solver.question.value
        raise DomainError(
            f"{name} chooses on the host, so it cannot be traced; call it outside the traced function"
        )


def blocks(solver: Solver, rows: int, width: int, least: int = 1) -> Iterator[slice]:
    """Cuts rows of this many terms into blocks that fit the memory, or else have the `least` terms."""
    at_once = _MOST_AT_ONCE
    if solver.options.memory_limit is not None:
        at_once = min(at_once, solver.fitted.spare // _BYTES_A_TERM)
    height = max(max(at_once, least) // width, 1)
    return (slice(start, start + height) for start in range(0, rows, height))

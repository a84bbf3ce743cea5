"""Gives a call its walk, and runs one whose lengths only the data can tell, as those of a parse tree."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from math import prod

import numpy as np

from semigemm.errors import NotationError, ShapeError
from semigemm.notation.script import Script
from semigemm.passes.derivations.tracing import traced
from semigemm.problem.bind import title_of
from semigemm.problem.graph import Graph
from semigemm.problem.operands import Array
from semigemm.problem.scripts import semiring_of
from semigemm.problem.walk import Walk
from semigemm.runtime.backend import Frame
from semigemm.runtime.stage import Site
from semigemm.semiring.definition import Semiring

_MOST_SHAPES = 64  # of the paths, whose plans are kept
_GROWTH = 4
_LEAST_VISITS = 2**16  # that a sample may always take


def with_walk(
    graph: Graph, script: Script, semiring: Semiring | None, names: Sequence[str], samples: int | None
) -> tuple[Graph, tuple[Array, ...]]:
    """The script's graph with a walk, and the arrays of its last statement's winners and of these paths."""
    last = script.statements[-1]
    for name in (name for name in last.reduced if name in names):
        message = f"the winners of index {name} and the path of array {name} would share a key; rename one"
        raise NotationError(last.pointing(message, [last.indices[name]]))
    title = title_of(last, semiring_of(last, semiring))
    graph, walk = traced(graph, last.target.value, title, len(last.reduced), samples)
    paths = {path.name: listing for path, listing in zip(walk.paths, walk.listings, strict=True)}
    return graph, (*walk.winners, *(paths[name] for name in names))


class Measurer:
    """Walks with the sizes that served the last call, and again with the right ones if those were wrong."""

    def __init__(self, walk: Walk, site: Site, step_for: Callable[[Walk], Callable[[Frame], None]]) -> None:
        self._walk, self._site = walk, site
        self._step = lru_cache(_MOST_SHAPES)(lambda *sizes: step_for(walk.resized(*sizes)))
        self._sizes = walk.steps, tuple(path.length for path in walk.paths)

    def __call__(self, frame: Frame) -> None:
        steps, lengths = self._sizes
        while True:
            self._step(steps, lengths)(frame)
            *needed, is_unfinished = self._greatest_tallies(frame)
            if is_unfinished:
                steps = self._more_than(steps)
            elif tuple(needed) != lengths:
                lengths = tuple(needed)
            else:
                self._sizes = steps, lengths
                return

    def _greatest_tallies(self, frame: Frame) -> list[int]:
        array = self._walk.tallies
        tallies = self._site.numbers_in(array, frame).reshape(-1, array.shape[-1])
        del frame.owners[array.name], frame.addresses[array.name]
        return np.max(tallies, axis=0, initial=0).tolist()

    def _more_than(self, steps: int) -> int:
        """The best derivation visits a cell once for each link to it. A sample draws it afresh each time."""
        walk = self._walk
        cells = sum(prod(stop.extents.values()) for stop in walk.stops)
        if steps > max(cells * walk.branches, _LEAST_VISITS):
            raise ShapeError(
                f"one of {walk.title} uses its cells over {steps:,} times, which is too large a tree to draw"
            )
        return steps * _GROWTH

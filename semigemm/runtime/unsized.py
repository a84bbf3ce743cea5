"""A call with a shape or a range that only the data can tell, as in `H[bin[n]] := w[n]`."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any

from semigemm.notation.script import Script
from semigemm.problem.graph import Graph
from semigemm.problem.lengths import measurements
from semigemm.runtime.arguments import Arguments
from semigemm.runtime.bound import Bound, Call
from semigemm.runtime.direct import Direct

_MOST_SHAPES = 64  # of the output, whose plans are kept


class Unsized:
    """Measures the lengths, and then makes the call that `bind` gives for a script that has them."""

    def __init__(self, bound: Bound, bind: Callable[[Script], Call]) -> None:
        self.bound, script, site = bound, bound.script, bound.site
        assert bound.unsized is not None
        place, keys = bound.unsized, list(measurements(bound.problems[-1]))
        if site.device == "cpu" and len(_measuring(bound).statements) == len(keys):
            # Positions that are on the host are measured there, rather than copied to a device twice.
            options = replace(bound.options, device=None, stream=None, schedule=None, executor=None)
            bound = Bound(script, options, bound.key, site.backend_for, bound.method, bound.request)
        self._measure = Direct(bound, _measuring(bound))

        @lru_cache(maxsize=_MOST_SHAPES)
        def with_lengths(*lengths: int) -> Call:
            sized = list(script.statements)
            found = dict(zip(keys, lengths, strict=True))
            sized[place] = replace(sized[place], lengths={**sized[place].lengths, **found})
            return bind(replace(script, statements=tuple(sized)))

        self._with_lengths = with_lengths

    def __call__(self, arguments: Arguments) -> Any:
        return self.resolved(arguments)(arguments)

    def resolved(self, arguments: Arguments) -> Call:
        frame, site = self._measure.finished_frame(arguments), self._measure.bound.site
        lengths = (site.number_in(array, frame) for array in self._measure.graph.outputs)
        return self._with_lengths(*lengths).resolved(arguments)


def _measuring(bound: Bound) -> Graph:
    """The statements that find the lengths, with the earlier ones that those need."""
    earlier, unsized = bound.statements[:-1], bound.problems[-1]
    measuring = measurements(unsized).values()
    statements = *(problem for problem in earlier if problem.assignment == ":="), *measuring
    return Graph(statements, tuple(each.outputs[0] for each in measuring)).pruned()

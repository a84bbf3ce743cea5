"""A scatter into a new array, as in `H[bin[n]] := w[n]`, whose shape only the data can tell."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any

from semigemm.notation.script import Script
from semigemm.problem.graph import Graph
from semigemm.problem.lengths import measurement, unmeasured_axes
from semigemm.runtime.arguments import Arguments
from semigemm.runtime.bound import Bound, Call
from semigemm.runtime.direct import Direct

_MOST_SHAPES = 64  # of the output, whose plans are kept


class Unsized:
    """Finds the largest positions, and then makes the call that `bind` gives for a script with that shape."""

    def __init__(self, bound: Bound, bind: Callable[[Script], Call]) -> None:
        self.bound, script, site = bound, bound.script, bound.site
        place, axes = len(bound.problems) - 1, unmeasured_axes(bound.problems[-1])
        if site.device == "cpu" and len(_measuring(bound).statements) == len(axes):
            # Positions that are on the host are measured there, rather than copied to a device twice.
            options = replace(bound.options, device=None, stream=None, schedule=None, executor=None)
            bound = Bound(script, options, bound.key, site.backend_for, bound.method, bound.request)
        self._measure = Direct(bound, _measuring(bound))

        @lru_cache(maxsize=_MOST_SHAPES)
        def with_lengths(*lengths: int) -> Call:
            sized = list(script.statements)
            sized[place] = replace(sized[place], lengths=dict(zip(axes, lengths, strict=True)))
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
    *earlier, scatter = bound.problems
    measurements = [measurement(scatter, axis) for axis in unmeasured_axes(scatter)]
    statements = *(problem for problem in earlier if problem.assignment == ":="), *measurements
    return Graph(statements, tuple(each.outputs[0] for each in measurements)).pruned()

"""A scatter into a new array, as in `H[bin[n]] := w[n]`, whose shape only the data can tell."""

from collections.abc import Hashable
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from semigemm.planning.lengths import measured_axes, plan_largest_positions
from semigemm.runtime.arguments import Arguments
from semigemm.runtime.backend import Frame, Preferences
from semigemm.runtime.bound import Bound
from semigemm.runtime.executable import Executable

_MOST_SHAPES = 64  # of the output, whose plans are kept


class Unsized(Bound):
    """Scans for the largest positions, and then makes the call that `wanted` would be with that shape."""

    def __init__(self, wanted: Bound, key: tuple[tuple[str, Hashable], ...]) -> None:
        statement, semiring, options = wanted.statement, wanted.semiring, wanted.options
        context = key, wanted.backend_for, wanted.method, wanted.arg

        # Host arrays are scanned on the host, so that they are not copied to a device twice.
        in_place = replace(options, device=None, stream=None) if wanted.device == "cpu" else options
        super().__init__(statement, semiring, in_place, *context)
        plan, self._largest = plan_largest_positions(self.problem)
        self._scan = Executable(plan, self.backend, Preferences())

        @lru_cache(maxsize=_MOST_SHAPES)
        def with_lengths(*lengths: int) -> Bound:
            by_axis = dict(zip(measured_axes(self.problem), lengths, strict=True))
            return type(wanted)(replace(statement, lengths=by_axis), semiring, options, *context)

        self._with_lengths = with_lengths

    def __call__(self, arguments: Arguments) -> Any:
        return self.resolved(arguments)(arguments)

    def resolved(self, arguments: Arguments) -> Bound:
        self._convert(arguments.scalars)
        lengths, _ = self.streams.run(partial(self._measure, arguments), arguments.owners)
        return self._with_lengths(*lengths)

    def _measure(self, arguments: Arguments, stream: int) -> list[int]:
        frame = Frame(
            dict(arguments.addresses), arguments.scalars, stream, self.streams.allocator(stream), {}
        )
        self._scan(frame)
        largest = np.empty(self._largest.shape, self._largest.dtype)
        self.backend.read(frame.addresses[self._largest.name], largest, stream)
        return [position + 1 for (position,) in largest.tolist()]

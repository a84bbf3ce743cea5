"""Chooses the passes that fold a flat window along one of its axes.

Under a plus that is surely idempotent, terms may be counted twice. A window can then be made of a few
narrower ones that overlap. For a width of 51:

    y[i] := x[i+a]  (a in 0:51)    becomes     s[u] := x[u+a]            (a in 0:9)
                                               y[i] := s[i+7a]           (a in 0:7)

Their number grows with the logarithm of the width. A wider window is instead made of the whole chunks that it
covers, and of its two ends:

    y[i] := x[i+a]  (a in 0:255)   becomes     c[q] := x[8q+a]           (a in 0:8)
                                               m[q] := c[q+a]            (a in 0:31)
                                               e[i] := x[i+248side+a]    (side in 0:2, a in 0:7)
                                               y[i] := e[i] ⊕ m[ceil(i/8)]

The window over the chunks is made in the same way. It has an eighth of the outputs, so the cost of all the
levels together has a bound that does not depend on the width.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from semigemm.scalar.affine import ceil_div

PASS = 16  # the terms that could be folded in the time that storing and loading a state takes
_GATHER = 200  # terms that a CPU folds in vectors while it loads one element by itself
_LONGEST_RUN = 256  # taps whose halo a GPU's block can hold


class Pass(NamedTuple):
    """One nest. Each of its `outputs` folds `taps` states, which lie `spacing` taps of its window apart."""

    outputs: int
    taps: int
    spacing: int = 1
    stride: int = 1  # from one output to the next, in the positions that it reads


class Chunked(NamedTuple):
    """A window of `width` taps, as its `ends` and the `middle` passes over the `chunks` between them."""

    width: int
    chunks: Pass
    middle: "Passes"
    ends: Pass


Passes = Sequence[Pass] | Chunked


@dataclass(frozen=True)
class Line:
    """What decides the cost of the passes along one axis."""

    dilation: int  # its magnitude
    may_overlap: bool
    is_contiguous: bool
    on_host: bool
    is_ranked: bool

    def cheapest(self, whole: Pass) -> Passes:
        """The passes that do the work of this one."""
        return min(self._options(whole), key=self.cost) if self.may_overlap else [whole]

    def cost(self, passes: Passes) -> float:
        """In terms."""
        if not isinstance(passes, Chunked):
            return sum(each.outputs * (PASS + self._terms(each)) for each in passes)
        _, chunks, middle, ends = passes
        cost = chunks.outputs * chunks.taps * (1 + PASS / 2) + self.cost(middle)
        cost += ends.outputs * (PASS + 2 * ends.taps)
        return cost + (ends.outputs * _GATHER if self.on_host and self.is_contiguous else 0)

    def _terms(self, each: Pass) -> float:
        """A GPU's thread folds the taps that its consecutive outputs share just once."""
        is_run = each.spacing == each.stride == self.dilation == 1 and each.taps <= _LONGEST_RUN
        if is_run and not self.on_host and not self.is_ranked:
            return min(each.taps, 4 + each.taps / 16)
        return each.taps

    def _options(self, whole: Pass) -> Iterator[Passes]:
        yield [whole]
        for count in range(2, whole.taps.bit_length() // 2 + 1):
            yield self._overlapping(whole, count)
        if self.dilation == 1:
            chunks = (4, 8) if self.on_host else (8,)
            yield from (self._chunked(whole, chunk) for chunk in chunks if whole.taps >= 4 * chunk)

    def _overlapping(self, whole: Pass, count: int) -> list[Pass]:
        """So many passes, of about equally many taps. They are found from the last to the first."""
        passes: list[Pass] = []
        outputs, width, _, stride = whole
        for left in range(count, 0, -1):
            taps = round(width ** (1 / left)) if left > 1 else width
            spacing = width // taps
            passes.insert(0, Pass(outputs, taps, spacing, stride))
            outputs = stride * (outputs - 1) + self.dilation * spacing * (taps - 1) + 1
            width, stride = width - spacing * (taps - 1), 1  # no less than the spacing, so none is skipped
        return passes

    def _chunked(self, whole: Pass, chunk: int) -> Chunked:
        covered = (whole.taps - chunk + 1) // chunk  # by a window, wherever it starts
        starts = ceil_div(whole.stride * (whole.outputs - 1), chunk) + 1
        chunks = Pass(starts + covered - 1, chunk, stride=chunk)
        ends = whole._replace(taps=whole.taps - chunk * covered)
        return Chunked(whole.taps, chunks, self.cheapest(Pass(starts, covered)), ends)

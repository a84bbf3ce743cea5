"""Cuts a group of loops into runs, the unit in which kernels walk any layout.

A run is the group's innermost axes and a stretch of the next one. All runs therefore have the same
pattern of offsets, which one small table holds, and differ only in where they start. So one kernel
serves a matrix and a tensor of thirty permuted axes, and divides once a run, not once an element.
"""

import enum
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from semigemm.planning.step import Axis
from semigemm.scalar.affine import ceil_div

WIDEST = 256  # lanes; a table's rows can be read this far past their end


class Word(enum.IntEnum):
    """The int64 words that describe a group to a kernel."""

    RUNS = 0
    LENGTH = 1  # of a whole run
    SPAN = 2  # the positions in the axis that is cut and all inside it
    TABLE = 3  # the address of the offsets within a run, a row for each form
    PITCH = 4  # of those rows
    RANK = 5
    AXES = 6  # that count the runs, innermost first: each an extent, then a stride for each form


def round_up(a: int, multiple: int) -> int:
    return ceil_div(a, multiple) * multiple


@dataclass(frozen=True)
class Runs:
    """A group of axes: those that count the runs, and those within a run, each outermost first."""

    outer: tuple[Axis, ...]
    inner: tuple[Axis, ...]
    span: int

    @cached_property
    def count(self) -> int:
        return prod(axis.extent for axis in self.outer)

    @cached_property
    def length(self) -> int:
        return prod(axis.extent for axis in self.inner)

    def stride(self, form: int) -> int | None:
        """What each step along a run adds to a form, if that is always the same."""
        stride, positions = self.inner[-1].strides[form], 1
        for axis in reversed(self.inner):
            if axis.extent > 1 and axis.strides[form] != stride * positions:
                return None
            positions *= axis.extent
        return stride

    def words(self, tabulated: bool) -> np.ndarray:
        """The description that `Word` indexes. The table follows it, for a kernel that reads one."""
        axes = [word for axis in reversed(self.outer) for word in (axis.extent, *axis.strides)]
        forms, pitch, size = len(self.inner[0].strides), self.length, Word.AXES + len(axes)
        words = np.zeros(size + tabulated * (forms * pitch + WIDEST), np.int64)
        words[:size] = (
            self.count,
            self.length,
            self.span,
            words.ctypes.data + 8 * size,
            pitch,
            len(self.outer),
            *axes,
        )
        if tabulated:
            table = np.zeros((forms, 1), np.int64)
            for axis in reversed(self.inner):
                steps = np.multiply.outer(np.array(axis.strides, np.int64), np.arange(axis.extent))
                table = (steps[:, :, None] + table[:, None, :]).reshape(forms, axis.extent * table.shape[1])
            words[size : size + table.size] = table.ravel()
        return words


def cut(
    axes: tuple[Axis, ...], forms: int, longest: int, *, within: int | None = None, grain: int = 1
) -> Runs:
    """Runs of at most `longest` positions, as even as a multiple of `grain` allows.

    A run keeps to the last `within` axes, if that is given.
    """
    still = Axis(1, (0,) * forms)
    if any(axis.extent == 0 for axis in axes):
        return Runs((still,), (Axis(0, still.strides),), 0)
    split = 0 if within is None else max(len(axes) - within, 0)
    outer, candidates = axes[:split], list(axes[split:]) or [still]
    inner: list[Axis] = []
    while len(candidates) > 1 and candidates[-1].extent * 2 <= longest:
        inner.insert(0, candidates.pop())
        longest //= inner[0].extent
    axis = candidates.pop()
    grain = 1 if inner or grain > longest else grain
    cuts = ceil_div(axis.extent, longest // grain * grain)
    stretch = min(round_up(ceil_div(axis.extent, cuts), grain), axis.extent)
    counter = Axis(ceil_div(axis.extent, stretch), tuple(stride * stretch for stride in axis.strides))
    span = axis.extent * prod(whole.extent for whole in inner)
    return Runs((*outer, *candidates, counter), (Axis(stretch, axis.strides), *inner), span)

"""Writes recurrences that sweep their axes, each forwards or backwards, one inside another.

A read of the arrays being defined keeps the outer axes, steps back along one, and may look anywhere
along the inner ones. Or it reads the same cell of an earlier array. So an order always exists.
"""

import re
from typing import NamedTuple

import numpy as np

from tests.recurrences.arithmetic import shifted, subscripted


class Axis(NamedTuple):
    """An axis, in whose index a piece writes at `index + offset`. A batch has the direction 0."""

    index: str
    length: int
    direction: int
    offset: int


class Sweep:
    """One to three arrays that share axes. The later ones may lack the innermost axis."""

    def __init__(self, rng, arithmetic, length):
        self.rng, self.arithmetic = rng, arithmetic
        rank = rng.choice([1, 2, 2, 2, 3, 3])
        self.axes = []  # from the outermost to the innermost
        for depth, index in enumerate(rng.sample("tijs", rank)):
            direction = 0 if depth == 0 and rank > 1 and rng.random() < 0.4 else rng.choice([1, 1, -1])
            size = length()
            self.axes.append(
                Axis(index, size, direction, int(direction > 0 and size > 0 and rng.random() < 0.25))
            )
        self.first = next(axis for axis in self.axes if axis.direction)
        self.lengths = None  # the read of a ragged batch's lengths
        if self.first is not self.axes[0] and rng.random() < 0.5:
            batch, longest = self.axes[0], self.first.length - self.first.offset
            self.lengths = arithmetic.integers([batch.index], [batch.length], 0, longest)
        self.arrays = {}  # each array's axes, in the order of its subscripts
        for name in "PQR"[: rng.choice([1, 1, 1, 2, 2, 3])]:
            is_lower = self.arrays and self.first is not self.axes[-1] and rng.random() < 0.3
            axes = self.axes[:-1] if is_lower else self.axes
            self.arrays[name] = rng.sample(axes, len(axes)) if rng.random() < 0.3 else axes
        self.shapes = {name: tuple(axis.length for axis in axes) for name, axes in self.arrays.items()}
        self.lines = [
            line for name in rng.sample([*self.arrays], len(self.arrays)) for line in self.pieces(name)
        ]

    def ends(self, name):
        """For a reader: the subscript of the last cell along each axis, and any index that it names."""
        if not self.lengths or self.first.direction < 0:
            return ["-1" if axis.direction >= 0 else "0" for axis in self.arrays[name]]
        special = {self.axes[0]: self.axes[0].index, self.first: shifted(self.lengths, self.first.offset - 1)}
        return [special.get(axis, "-1") for axis in self.arrays[name]]

    def pieces(self, name):
        rng, axes = self.rng, self.arrays[name]
        edges = [
            axis for axis in axes if axis.direction and rng.random() < (0.85 if axis is self.first else 0.3)
        ]
        lines = [self.base(name, edge) for edge in edges if edge.length]
        lines += [self.step(name, is_partial=True) for _ in range(rng.random() < 0.15)]
        lines.append(self.step(name))
        is_whole = not re.search(r"[-+(]|\[\w*\[|\b\d", lines[-1])
        if not is_whole and rng.random() < 0.25:
            everywhere = [axis.index for axis in axes]
            weights = self.arithmetic.weights(everywhere, self.shapes[name])
            lines.append(f"{self.arithmetic.reducer}{subscripted(name, everywhere)} := {weights}")
        return lines

    def base(self, name, edge):
        """A piece for the cells at which the sweep of one axis starts."""
        rng, arithmetic, axes = self.rng, self.arithmetic, self.arrays[name]
        start = "0" if edge.direction > 0 else "-1"
        if self.lengths and edge is self.first and edge.direction < 0:
            start = f"{self.lengths}-1"
        target = subscripted(name, [start if axis is edge else axis.index for axis in axes])
        others = [axis for axis in axes if axis is not edge]
        if arithmetic.one() and rng.random() < 0.3:
            value = arithmetic.one()
            if others and arithmetic.is_ordinary and rng.random() < 0.4:
                value = rng.choice(others).index
        elif others:
            value = arithmetic.weights([axis.index for axis in others], [axis.length for axis in others], 0)
        else:
            value = arithmetic.weights([rng.choice(["0", "-1"])], [2], 0)
        return f"{arithmetic.reducer}{target} := {value}"

    def step(self, name, is_partial=False):
        """A piece that reads the arrays being defined."""
        rng, arithmetic, axes = self.rng, self.arithmetic, self.arrays[name]
        self.name, self.ranges, self.reduced, self.guards = name, {}, {}, []
        self.may_reduce = rng.random() < 0.6
        reads = [self.read() for _ in range(rng.choice([1, 1, 2, 2, 3]))]
        if self.reduced or rng.random() < 0.5:
            is_product = arithmetic.semiring != "plus_times" and len(reads) == 2 and rng.random() < 0.2
            term = arithmetic.product(reads) if is_product else arithmetic.sum(reads)
            factors = [term, *(self.weights(*pair) for pair in self.reduced.items())]
            factors += [self.weights() for _ in range(rng.random() < 0.6)]
            term = arithmetic.product(rng.sample(factors, len(factors)))
        else:
            terms = [arithmetic.product([read, self.weights()]) for read in reads]
            term = arithmetic.sum(terms + [self.weights() for _ in range(rng.random() < 0.4)])
        self.bound(axes, is_partial)
        for axis in axes:  # only an operand can give a length to a ragged axis, or to a band
            if any(sign in self.ranges.get(axis.index, "") for sign in "[("):
                term = arithmetic.product([term, self.weights(axis.index, axis.length - axis.offset)])
        if self.guards:
            term = f"where({' & '.join(self.guards)}, {term}, {self.weights()})"
        elif arithmetic.is_ordinary and rng.random() < 0.1:
            term = f"where({self.condition()}, {self.weights()}, {term})"
        if arithmetic.is_ordinary and rng.random() < 0.2:
            self.may_reduce = False
            term += arithmetic.finaliser(self.read(is_plain=True) if rng.random() < 0.4 else self.weights())
        for axis in axes:
            is_anchored = any(f"{left}{axis.index}{right}" in term for left in "[," for right in "],")
            if axis.index not in self.ranges and (axis.offset or not is_anchored or rng.random() < 0.3):
                self.ranges[axis.index] = f"0:{axis.length - axis.offset}"
        target = subscripted(name, [shifted(axis.index, axis.offset) for axis in axes])
        ranges = ", ".join(f"{index} in {ends}" for index, ends in self.ranges.items())
        return f"{arithmetic.reducer}{target} := {term}" + (f"  ({ranges})" if ranges else "")

    def bound(self, axes, is_partial):
        """Gives some free indices a ragged range, a part of their axis, a triangle or a band."""
        rng = self.rng
        if self.lengths:
            start = int(self.first.direction > 0 and not self.first.offset and rng.random() < 0.5)
            self.ranges[self.first.index] = f"{start}:{self.lengths}"
        axis, other = rng.choice(axes), rng.choice(axes)
        stop = axis.length - axis.offset
        if axis.index in self.ranges or not (is_partial or rng.random() < 0.15):
            return
        forms = [f"{rng.randint(0, stop // 2)}:{rng.randint(stop // 2, stop)}"]
        if other is not axis and other.index not in self.ranges:
            row = other.index
            forms += [f"{row}:{stop}", f"0:min({row}+1, {stop})", f"max({row}-1, 0):min({row}+2, {stop})"]
        self.ranges[axis.index] = rng.choice(forms)

    def condition(self):
        axis = self.rng.choice(self.arrays[self.name])
        if self.rng.random() < 0.3:
            return f"{axis.index} % 3 == 1"
        flags = np.array([self.rng.random() < 0.25 for _ in range(axis.length - axis.offset)], bool)
        return self.arithmetic.read("G", flags, [axis.index])

    def weights(self, index=None, length=None):
        """Reads an operand at some of the free indices, perhaps through a gather, and at a reduced one."""
        rng, axes = self.rng, self.arrays[self.name]
        chosen = rng.sample(axes, rng.randint(0 if index else 1, min(len(axes), 2)))
        uses = [(axis.index, axis.length - axis.offset) for axis in chosen]
        if uses and rng.random() < 0.15:
            uses[0] = self.arithmetic.integers([uses[0][0]], [uses[0][1]], 0, 2), 3
        uses += [(index, length)] if index else []
        return self.arithmetic.weights(*zip(*rng.sample(uses, len(uses)), strict=True))

    def read(self, is_plain=False):
        """Reads a cell that has been made. A plain read has no `pad` and needs no guard."""
        rng, mine = self.rng, self.arrays[self.name]
        name = rng.choice([self.name, *self.arrays])
        axes = self.arrays[name]
        if name < self.name and rng.random() < 0.5:
            stepped = None
        else:
            shared = [axis for axis in self.axes if axis.direction and axis in axes and axis in mine]
            stepped = rng.choice([self.first, *shared])
        subscripts = []
        for axis in axes:
            if axis is stepped:
                subscripts.append(self.behind(axis, is_plain))
            elif axis not in mine or (stepped and self.axes.index(axis) > self.axes.index(stepped)):
                subscripts.append(self.anywhere(axis, axis in mine, is_plain))
            else:
                subscripts.append(shifted(axis.index, axis.offset))
        return subscripted(name, subscripts)

    def new_index(self, length):
        index = "kdmnuvwxyz"[len(self.reduced)]
        self.reduced[index] = length
        return index

    def can_reduce(self):
        return self.may_reduce and len(self.reduced) < 2

    def behind(self, axis, is_plain):
        """A subscript that is strictly earlier in the axis's sweep."""
        rng, sign = self.rng, "-" if axis.direction > 0 else "+"
        distance, here = rng.choice([1, 1, 1, 1, 2, 3]), shifted(axis.index, axis.offset)
        there = shifted(axis.index, axis.offset - axis.direction * distance)
        if self.can_reduce() and rng.random() < 0.12:
            index = self.new_index(axis.length)
            self.ranges[index] = f"0:{here}" if axis.direction > 0 else f"{here}+1:{axis.length}"
            return index
        if self.can_reduce() and rng.random() < 0.15:
            there, distance = f"{there}{sign}{self.new_index(2)}", distance + 1
        elif not is_plain and not self.may_reduce and rng.random() < 0.2:
            self.guards.append(f"({there} >= 0)" if axis.direction > 0 else f"({there} < {axis.length})")
            return there
        if is_plain or rng.random() < 0.6:
            return there
        margin = rng.choice([distance, distance, 1])
        margins = rng.choice([f"{margin}", f"{margin},0" if axis.direction > 0 else f"0,{margin}"])
        return f"pad({there},{margins})"

    def anywhere(self, axis, is_free, is_plain):
        rng, index = self.rng, axis.index
        if self.can_reduce() and rng.random() < (0.5 if is_free else 0.9):
            other = self.new_index(2 if is_free and rng.random() < 0.3 else axis.length)
            return other if self.reduced[other] == axis.length else f"pad({index}-{other},1,0)"
        if not is_free:
            return rng.choice(["0", "-1"])
        by = rng.choice([-1, 1])
        forms = [shifted(index, axis.offset)] * 4 + [shifted(index, by), f"{axis.length - 1}-{index}"]
        forms += [f"mod({shifted(index, by)})", f"clamp({shifted(index, by)})", f"{index}//2", "0", "-1"]
        forms += [] if is_plain else [f"pad({shifted(index, by)},1)"] * 3
        if axis.length and rng.random() < 0.1:
            return self.arithmetic.integers([index], [axis.length - axis.offset], 0, axis.length - 1)
        return rng.choice(forms)

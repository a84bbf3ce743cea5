"""Makes every cell of a program, each when it is first needed."""

import ast
import operator
from functools import partial, reduce

import numpy as np

from tests.recurrences.model import terms, traced
from tests.recurrences.model.pieces import (
    CONSTANTS,
    called,
    is_from_a_length,
    is_from_the_end,
    names_in,
    parsed,
    subscripts_of,
)
from tests.recurrences.model.ranges import Ranges, shapes_of
from tests.recurrences.model.terms import ABSENT


class Cycle(Exception):
    """A cell needs itself."""


class _Needed(Exception):
    """A cell that has not been made yet was read."""


class Tables:
    """All the arrays of a program. A read out of bounds raises `IndexError`.

    `semiring` is a name in `tests.algebras`. With `trace`, cells and float operands are `Traced`.
    """

    def __init__(self, text, operands, semiring=None, trace=False):
        self.pieces, self.results = parsed(text, operands)
        self.algebra, self.trace = terms.ALGEBRAS[semiring or "plus_times"], trace
        self.cells, self.shapes, self.zeros, self.needs = {}, {}, {}, {}
        self.recurrent = set()
        for name, operand in operands.items():
            self.load(name, operand)
        for group in groups_of(self.pieces):
            self.define(group)

    def array(self, name):
        """An array of Python's numbers, or of tuples of them."""
        array = np.empty(self.shapes[name], object)
        for at in np.ndindex(array.shape):
            array[at] = traced.plain(self.cells[name, at])
        return array

    def load(self, name, operand):
        fields = [np.asarray(field) for field in (operand if isinstance(operand, tuple) else [operand])]
        self.shapes[name] = fields[0].shape
        for at in np.ndindex(fields[0].shape):
            values = [field.item(*at) for field in fields]
            if self.trace and fields[0].dtype.kind == "f":
                values[0] = traced.variable((name, at), values[0])
            self.cells[name, at] = tuple(values) if isinstance(operand, tuple) else values[0]

    def define(self, group):
        pieces = [piece for piece in self.pieces if piece.name in group]
        all_ranges = [Ranges(piece, group, self.shapes, self.integer) for piece in pieces]
        self.shapes |= shapes_of(group, all_ranges)
        if len(pieces) > 1 or all_ranges[0].on_group:
            self.recurrent |= group
        makers = {}
        for ranges in all_ranges:
            name = ranges.piece.name
            self.zeros[name] = self.algebra_of(ranges.piece).zero
            for cell, at in ranges.covered():
                makers.setdefault((name, cell), partial(self.made, ranges, at))
        for name in sorted(group):
            for cell in np.ndindex(self.shapes[name]):
                self.make((name, cell), makers)

    def make(self, wanted, makers):
        """Makes a cell and those that it needs, with a stack of its own, since Python's is shallow."""
        waiting = [] if wanted in self.cells else [wanted]
        while waiting:
            cell, self.reading = waiting[-1], set()
            try:
                value = makers[cell]() if cell in makers else self.zeros[cell[0]]
            except _Needed as needed:
                if needed.args[0] in waiting:
                    raise Cycle(cell) from None
                waiting.append(needed.args[0])
            else:
                is_noted = self.trace and cell[0] in self.recurrent
                self.cells[cell] = traced.stored(cell, value) if is_noted else value
                self.needs[waiting.pop()] = self.reading

    def algebra_of(self, piece):
        return terms.REDUCERS[piece.reducer] if piece.reducer else self.algebra

    def made(self, ranges, at):
        piece, algebra = ranges.piece, self.algebra_of(ranges.piece)
        found = []
        for point in ranges.points(piece.reduced, at):
            term = terms.evaluated(
                piece.term, partial(self.leaf, point), algebra, algebra.plus is operator.add
            )
            if term is not ABSENT:
                found.append(terms.element(algebra, term))
        value = reduce(algebra.plus, found) if found else algebra.zero
        for finaliser in piece.finalisers:
            value = terms.evaluated(finaliser, partial(self.leaf, at | {"_": value}))
        return value

    def integer(self, node, at):
        return terms.evaluated(node, partial(self.leaf, at))

    def leaf(self, at, node):
        if isinstance(node, ast.Name):
            if node.id in at:
                return at[node.id]
            return self.cells[node.id, ()] if node.id in self.shapes else CONSTANTS[node.id]
        name, cell = node.value.id, []
        for subscript, length in zip(subscripts_of(node), self.shapes[name], strict=True):
            place = self.position(subscript, length, at)
            if place is ABSENT:
                return ABSENT
            counts_back = is_from_the_end(subscript) or is_from_a_length(subscript)
            if place < 0 and counts_back and name in self.recurrent:
                return self.zeros[name]
            if not 0 <= place < length:
                raise IndexError(f"{ast.unparse(node)} reads position {place} of {length}")
            cell.append(place)
        if (key := (name, tuple(cell))) not in self.cells:
            raise _Needed(key)
        if name in self.recurrent:
            self.reading.add(key)
        return self.cells[key]

    def position(self, subscript, length, at):
        if is_from_the_end(subscript):
            return length + self.integer(subscript, at)
        if called(subscript) not in ("pad", "mod", "clamp"):
            return self.integer(subscript, at)
        place, *margins = (self.integer(argument, at) for argument in subscript.args)
        if called(subscript) == "pad":
            is_in_margin = -margins[0] <= place < 0 or length <= place < length + margins[-1]
            return ABSENT if is_in_margin else place
        return place % max(length, 1) if called(subscript) == "mod" else min(max(place, 0), length - 1)


def groups_of(pieces):
    """The sets of arrays that read one another, each after those that it reads."""
    reached = {piece.name: {piece.name} for piece in pieces}
    for _ in reached:
        for piece in pieces:
            for name in [*names_in(piece.term, *piece.finalisers), *(read.name for read in piece.reads)]:
                reached[piece.name] |= reached.get(name, set())
    groups = [{other for other in reached[name] if name in reached[other]} for name in reached]
    groups = [group for number, group in enumerate(groups) if group not in groups[:number]]
    return sorted(groups, key=lambda group: len(reached[min(group)]))

"""Finds shapes and ranges by trying every value."""

import ast

from tests.recurrences.model.pieces import called, is_affine, is_from_the_end


class Unbounded(Exception):
    """Nothing gives an axis or an index a length."""


class Ranges:
    """The ranges of one piece, in a `group` of arrays that are defined together.

    `shapes` has the shapes that are known so far, and `value(node, at)` evaluates a subscript.
    """

    def __init__(self, piece, group, shapes, value):
        self.piece, self.shapes, self.value = piece, shapes, value
        axes = [(read, axis, node) for read in piece.reads for axis, node in enumerate(read.subscripts)]
        self.on_operands = [use for use in axes if use[0].name not in group]
        self.on_group = [use for use in axes if use[0].name in group]
        # A shift in a branch of `where` is checked where it is read, and does not bind its index.
        self.binding = [
            use for use in self.on_operands if not use[0].is_in_branch or isinstance(use[2], ast.Name)
        ]

    def written_length(self, subscript):
        """The length of an axis that holds these writes, or None if operands and ranges do not bound them."""
        if is_from_the_end(subscript) or not is_affine(subscript):
            return None
        try:
            points = list(self.points(self.piece.indices(subscript), {}, self.extent))
        except Unbounded:
            return None
        return max([0, *(self.value(subscript, at) + 1 for at in points)])

    def extent(self, index, at):
        """The values that an index may have. One with a dependent range takes its operands' whole axis."""
        length = self.bare_length(index, self.on_operands)
        if self.piece.is_dependent(index) and length is not None:
            return range(length)
        return self.bounded(index, at, self.on_operands)

    def bounded(self, index, at, uses):
        """The values that a written range, or else these subscripts of operands, give to an index."""
        piece = self.piece
        if index in piece.ranges:
            return range(*(self.value(end, at) for end in piece.ranges[index]))
        if index in piece.reduced:
            length = self.bare_length(index, self.on_operands + self.on_group)
            if length is None:
                raise Unbounded(index)
            return range(length)
        uses = [use for use in uses if self.narrowed(use[2]) == [index]]
        if not uses:
            raise Unbounded(index)
        uses = [use for use in uses if self.piece.indices(use[2]) == [index]] or uses
        reach = max(self.shapes[read.name][axis] for read, axis, _ in uses) + 9
        return [value for value in range(-reach, reach) if self.in_bounds(uses, at | {index: value})]

    def values(self, index, at):
        """The same, but an index with no other bound takes the axis that it writes."""
        try:
            return self.bounded(index, at, self.binding)
        except Unbounded:
            axes = zip(self.piece.target, self.shapes[self.piece.name], strict=True)
            lengths = [length for node, length in axes if index in self.piece.indices(node)]
            if not lengths:
                raise
            return range(min(lengths))

    def bare_length(self, index, uses):
        for read, axis, node in uses:
            if isinstance(node, ast.Name) and node.id == index and read.name in self.shapes:
                return self.shapes[read.name][axis]
        return None

    def points(self, indices, at, values=None):
        """Every way to give values to the indices, and to those that their ranges name, the first slowest."""
        pending = [index for index in indices if index not in at]
        if not pending:
            yield at
            return
        index = pending[0]
        while needed := [i for i in self.piece.indices(*self.piece.ranges.get(index, ())) if i not in at]:
            index = needed[0]
        for value in (values or self.values)(index, at):
            yield from self.points(pending, at | {index: value}, values)

    def narrowed(self, subscript):
        """The free indices whose ranges a subscript narrows."""
        indices = self.piece.indices(subscript)
        reduced = [index for index in indices if index in self.piece.reduced]
        if not is_affine(subscript) or any(map(self.piece.is_dependent, reduced)):
            return []
        return [index for index in indices if index not in reduced]

    def in_bounds(self, uses, at):
        """Whether these subscripts stay within their axes and margins, for all the reduced indices."""
        for read, axis, node in uses:
            inner, margins = node, [0]
            if called(node) == "pad":
                inner, margins = node.args[0], [self.value(margin, at) for margin in node.args[1:]]
            allowed = range(-margins[0], self.shapes[read.name][axis] + margins[-1])
            if any(
                self.value(inner, point) not in allowed for point in self.points(self.piece.indices(node), at)
            ):
                return False
        return True

    def covered(self):
        """Each cell that the piece could define, with the values of its free indices there."""
        piece, shape = self.piece, self.shapes[self.piece.name]
        narrowing = [use for use in self.on_group if not use[0].is_in_branch and self.narrowed(use[2])]
        self.check_operands()
        for at in self.points(piece.free, {}):
            cell = []
            for node, length in zip(piece.target, shape, strict=True):
                cell.append(self.value(node, at) + (length if is_from_the_end(node) else 0))
                if cell[-1] >= length and self.depends_on_data(node):
                    raise IndexError(f"{piece.name} is written at {cell[-1]}, on an axis of {length}")
            is_inside = all(0 <= place < length for place, length in zip(cell, shape, strict=True))
            if is_inside and self.in_bounds(narrowing, at) and not self.reads_an_empty_operand():
                yield tuple(cell), at

    def check_operands(self):
        """As in any statement, an operand's affine subscripts stay in bounds, and its bare ones agree."""
        lengths = {}
        for use in self.binding:
            read, axis, node = use
            if self.piece.indices(node) and not self.depends_on_data(node) and not self.in_bounds([use], {}):
                raise IndexError(f"a range of {self.piece.name} leaves {read.name}")
            length = self.shapes[read.name][axis]
            if isinstance(node, ast.Name) and lengths.setdefault(node.id, length) != length:
                raise IndexError(f"index {node.id} has two lengths")

    def depends_on_data(self, subscript):
        return not is_affine(subscript) or any(map(self.piece.is_dependent, self.piece.indices(subscript)))

    def reads_an_empty_operand(self):
        fixed = [(read, axis) for read, axis, node in self.on_operands if not self.piece.indices(node)]
        return any(self.shapes[read.name][axis] == 0 for read, axis in fixed)


def shapes_of(group, all_ranges):
    """The shape of each array of a group, from the `Ranges` of all its pieces."""
    lengths, ties = {}, []
    for ranges in all_ranges:
        piece = ranges.piece
        for axis, node in enumerate(piece.target):
            length = ranges.written_length(node)
            lengths.setdefault((piece.name, axis), []).extend([] if length is None else [length])
        mine = [(piece.name, axis, node) for axis, node in enumerate(piece.target)]
        mine += [(read.name, axis, node) for read, axis, node in ranges.on_group]
        for name, axis, node in (use for use in mine if piece.indices(use[2]) and is_affine(use[2])):
            for read, other, subscript in ranges.on_operands:
                if ast.dump(subscript) == ast.dump(node):
                    lengths.setdefault((name, axis), []).append(ranges.shapes[read.name][other])
            if name == piece.name and ranges.written_length(piece.target[axis]) is None:
                alike = [use[:2] for use in mine if use[0] != name and ast.dump(use[2]) == ast.dump(node)]
                ties += [((name, axis), other) for other in alike]
    for _ in lengths:
        for axis, other in ties:
            lengths[axis] = sorted({*lengths[axis], *lengths[other]})
    if not all(lengths.values()):
        raise Unbounded(lengths)
    return {name: tuple(max(lengths[key]) for key in sorted(lengths) if key[0] == name) for name in group}

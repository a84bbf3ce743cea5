"""Finds the length of each axis of a recurrence's arrays.

An axis holds all the writes that an operand or a written range bounds, and is as long as any operand's axis
that has the same subscript. Where a piece that reads the arrays has no bound for an index, the axis is also
as long as another of the arrays' with the same subscript: so the gap tables of an alignment get their shape.
"""

from collections.abc import Iterator, Sequence
from math import prod

from semigemm.errors import NotationError, ShapeError
from semigemm.notation.contraction import Node, counts_back
from semigemm.problem.dependent import masks_of
from semigemm.problem.limits import conjuncts
from semigemm.problem.ranges import Use
from semigemm.problem.recurrent.scope import PieceScope
from semigemm.problem.subscripts import has_array, integer
from semigemm.scalar.affine import Affine, affine
from semigemm.scalar.facts import Facts

OPEN = 2**58
"""The length that every axis is given until its own is known."""

_LONGEST = 2**50  # a write beyond this has no bound but `OPEN`
_MOST_CELLS = 2**58

Axis = tuple[str, int]


def shapes_of(scopes: Sequence[PieceScope]) -> dict[str, tuple[int, ...]]:
    """The shape of each array, from pieces that were translated with every axis `OPEN`."""
    targets = {scope.statement.target.value: scope.statement.target for scope in scopes}
    lengths = {(name, axis): 0 for name, target in targets.items() for axis in range(len(target.children))}
    bounded: set[Axis] = set()  # by more than a fixed position
    unbounded: dict[Axis, Node] = {}
    borrowing: set[Axis] = set()
    twins: list[tuple[Axis, Axis]] = []

    for scope in scopes:
        statement = scope.statement
        for axis, (subscript, last) in enumerate(
            zip(statement.target.children, _last_writes(scope), strict=True)
        ):
            own = statement.target.value, axis
            if last > _LONGEST:
                unbounded.setdefault(own, subscript)
                if not set(scope.names).isdisjoint(statement.mentions):
                    borrowing.add(own)
                continue
            lengths[own] = max(lengths[own], int(last) + 1)
            if statement.indices_in(subscript) and not has_array(subscript):
                bounded.add(own)
        for use, other in _same_subscripts(scope):
            if other.access.value in scope.names:
                twins.append((_axis_of(use), _axis_of(other)))
            else:
                lengths[_axis_of(use)] = max(lengths[_axis_of(use)], other.shape[_axis_of(other)[1]])
                bounded.add(_axis_of(use))

    for _ in borrowing:  # a length may pass through a chain of them
        for own, twin in twins:
            if own in borrowing and twin in bounded and own[0] != twin[0]:
                lengths[own] = max(lengths[own], lengths[twin])
                bounded.add(own)

    pointing = scopes[0].statement.pointing
    for own, subscript in unbounded.items():
        if own not in bounded:
            advice = "give its index a range whose ends are numbers, as in (i in 0:n)"
            raise NotationError(
                pointing(f"the length of this axis of {own[0]} cannot be inferred", [subscript], advice)
            )
    shapes = {
        name: tuple(lengths[name, axis] for axis in range(len(t.children))) for name, t in targets.items()
    }
    for name, shape in shapes.items():
        if prod(shape) > _MOST_CELLS:
            raise ShapeError(
                pointing(f"{name} has shape {shape}, which no device can count", [targets[name]])
            )
    return shapes


def _last_writes(scope: PieceScope) -> Iterator[float]:
    """For each axis, the greatest position that the piece writes; -1 if it demands no length."""
    statement = scope.statement
    masks = masks_of(scope, scope.given_ranges)
    for subscript in statement.target.children:
        is_fixed = not (scope.is_idle or counts_back(subscript) or has_array(subscript))
        form = affine(integer(scope, subscript)) if is_fixed else None
        if form is None:
            yield -1
            continue
        if any(not scope.loops[name] for name in form.coefficients):
            yield _before_empty_range(scope, form)
            continue
        # An empty batch, or an empty row of a triangle, leaves the other axes their lengths.
        inside = conjuncts(*(mask for name, mask in masks.items() if name in form.coefficients))
        extents = {name: max(len(scope.loops[name]), 1) for name in statement.free}
        yield max(-1, Facts.within(extents).given(*inside).greatest(form))


def _before_empty_range(scope: PieceScope, form: Affine) -> int:
    """The position before a piece's first write, if an empty operand has left it none; or else -1.

    Beside `a[i-1]`, `D[i]` has one cell more than `a` has, and that holds for an empty `a` too.
    """
    name, *others = form.coefficients
    span = scope.ranges[name]
    is_written = any(given.index.value == name for given in scope.statement.ranges)
    is_plain = form.coefficients[name] == 1 and span.start == span.stop
    return form.constant - 1 if is_plain and not (others or is_written) else -1


def _same_subscripts(scope: PieceScope) -> Iterator[tuple[Use, Use]]:
    """Each subscript of an array being defined, with each other subscript that is the same.

    `i+$k` is not `i` even if `k` is 0, so that a shape does not jump with the value of a scalar.
    """

    def meaning(use: Use) -> tuple[Affine, set[str]]:
        names = {node.value for node in use.subscript.walk() if node.kind in ("name", "given")}
        return use.position, names if use.subscript.value != "pad" else set(use.position.coefficients)

    for use in scope.uses:
        if use.access.value in scope.names and use.position.coefficients:
            yield from ((use, other) for other in scope.uses if meaning(other) == meaning(use))


def _axis_of(use: Use) -> Axis:
    return use.access.value, use.access.children.index(use.subscript)

"""Binds one statement of a recurrence, and turns it round so that it says what each cell is.

D[i+1,j+1] := D[i,j] * x[i]       -->       D[i,j] := D[i-1,j-1] * x[i-1]   where 1 <= i and 1 <= j
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from semigemm.errors import NotationError, OutOfBoundsError, ShapeError
from semigemm.notation.contraction import Node, counts_back, counts_from_end, is_boundary
from semigemm.problem.bind import reduction_of, title_of
from semigemm.problem.dependent import masks_of
from semigemm.problem.limits import conjuncts
from semigemm.problem.operands import arrays_of
from semigemm.problem.problem import Check, Problem, result_variables
from semigemm.problem.ranges import Use
from semigemm.problem.recurrence import in_bounds_anywhere
from semigemm.problem.recurrent.scope import PieceScope
from semigemm.problem.subscripts import has_array, integer
from semigemm.problem.target import output_arrays
from semigemm.scalar.affine import index, size
from semigemm.scalar.build import FALSE, TRUE, apply, cast, substitute
from semigemm.scalar.expr import Expr, indices_in
from semigemm.scalar.facts import Facts
from semigemm.scalar.linear import solved, tidied
from semigemm.scalar.machine import both


class Piece(NamedTuple):
    """A statement as it is written. Its outputs are those that it would make if it stood alone."""

    problem: Problem
    scope: PieceScope
    placing: tuple[Check, ...]  # that the cells which it writes lie within the array


def bind_piece(scope: PieceScope) -> Piece:
    statement = scope.statement
    _check_whole_axes(scope)
    _check_free_ranges(scope)

    # 1. The cells that it writes.
    free_ranges = {name: given for name, given in scope.given_ranges.items() if name in statement.free}
    scope.guard = in_ranges = both(*masks_of(scope, free_ranges).values())
    subscripts = tuple(_written(scope, axis) for axis in range(len(statement.target.children)))
    scope.check_faults(statement.target, subscripts)
    placing, scope.checks = scope.checks, []

    # 2. What it writes there.
    masks = masks_of(scope, scope.given_ranges)
    scope.guard = both(*masks.values())
    reduced_masks = {name: mask for name, mask in masks.items() if name in statement.reduced}
    algebra, factors, result, sums = reduction_of(scope, reduced_masks, bool(statement.reduced), TRUE)
    shape = arrays_of(scope.operands[statement.target.value])[0].shape
    problem = Problem(
        title=title_of(statement, scope.promotion.semiring),
        extents={name: len(span) for name, span in scope.ranges.items()},
        starts={name: span.start for name, span in scope.ranges.items()},
        free=statement.free,
        reduced=statement.reduced,
        algebra=algebra,
        factors=factors,
        finaliser=None if result == result_variables(algebra) else result,
        outputs=output_arrays(scope, result, shape, sums),
        subscripts=subscripts,
        assignment=":=",
        checks=tuple(check for check in dict.fromkeys(scope.checks) if check not in placing),
        arrives=FALSE if scope.is_idle else both(in_ranges, *scope.covers),
        joins=tuple(scope.joins),
    )
    return Piece(problem, scope, tuple(placing))


def by_cell(piece: Piece, axes: Sequence[str]) -> tuple[Problem, dict[Expr, Node]]:
    """The piece over the indices of a cell, and where each of its loads of the recurrence is written.

    It arrives at every cell that it covers, whether or not an earlier piece does too.
    """
    problem, statement = piece.problem, piece.scope.statement
    extents = dict(zip(axes, problem.outputs[0].shape, strict=True))

    # 1. Its own indices make way for the cell's.
    renamed = {name: f"{name} of the piece" for name in problem.free}
    renamed.update(
        (name, _unused(name, [*axes, *problem.extents])) for name in problem.reduced if name in axes
    )
    apart = {index(old): index(new) for old, new in renamed.items()}

    # 2. The subscripts on the left give each free index.
    equations = list(zip(map(index, axes), substitute(problem.subscripts, apart), strict=True))
    values, conditions = solved(equations, [renamed[name] for name in problem.free])
    changes, inside = dict(apart), list[Expr]()
    for name in problem.free:
        if (value := values.get(index(renamed[name]))) is None or not set(indices_in([value])) <= set(axes):
            message = (
                f"in a recurrence the cell must tell the value of index {name}, so there are no scatters"
            )
            advice = f"take {name} off the left, and keep the terms that belong to each cell with where(…)"
            raise NotationError(statement.pointing(message, [statement.indices[name]], advice))
        changes[index(name)] = value
        inside += apply("le", 0, value), apply("lt", value, size(f"{name}.extent", problem.extents[name]))

    def moved(roots: Iterable[Expr]) -> tuple[Expr, ...]:
        return tidied(substitute(roots, changes))

    reduced = tuple(renamed.get(name, name) for name in problem.reduced)
    sources = dict(zip(reduced, problem.reduced, strict=True))
    turned = replace(
        problem.rewritten(moved),
        extents=extents | {new: problem.extents[old] for new, old in sources.items()},
        starts=dict.fromkeys(axes, 0) | {new: problem.starts[old] for new, old in sources.items()},
        free=tuple(axes),
        reduced=reduced,
        subscripts=tuple(map(index, axes)),
    )
    covers = _covering([*conditions, *inside, *conjuncts(turned.arrives)], extents)
    reads = dict(zip(moved(piece.scope.reads), piece.scope.reads.values(), strict=True))
    return replace(turned, arrives=covers), reads


def _covering(conditions: Sequence[Expr], extents: Mapping[str, int]) -> Expr:
    """All of the conditions, less those that earlier ones imply. It is safe to work out for any cell."""
    everywhere = facts = Facts.within(extents)
    kept: list[Expr] = []
    for condition in everywhere.simplified(in_bounds_anywhere(conditions)):
        if facts.is_empty:
            break
        if facts.simplified([condition]) != (TRUE,):
            kept.append(condition)
            facts = facts.given(condition)
    return FALSE if facts.is_empty else both(*kept)


def _written(scope: PieceScope, axis: int) -> Expr:
    """A subscript on the left. It may lie before the start if it counts back, and then covers no cell."""
    statement, target = scope.statement, scope.statement.target
    subscript, length = target.children[axis], arrays_of(scope.operands[target.value])[0].shape[axis]
    if is_boundary(subscript, scope.operands):
        message = f"a piece of an array cannot be placed with {subscript.value}(…); give its index a range"
        raise NotationError(statement.pointing(message, [subscript]))
    wanted, extent = integer(scope, subscript), size(f"{target.value}.shape[{axis}]", length)
    if counts_from_end(subscript):
        return apply("add", extent, wanted)
    if has_array(subscript) or wanted.dtype != "int":
        outside = apply("or", apply("lt", wanted, -counts_back(subscript)), apply("le", extent, wanted))
        message = f"this subscript of {target.value} leaves its axis, which has length {length}"
        scope.check(Check(outside, OutOfBoundsError, statement.pointing(message, [subscript]), wanted))
        return cast(apply("min", apply("max", wanted, -1), extent), "int64")
    return wanted


def _check_free_ranges(scope: PieceScope) -> None:
    statement = scope.statement
    for name, given in scope.given_ranges.items():
        reduced = [other for other in statement.indices_in(*given.ends) if other in statement.reduced]
        if name in statement.free and reduced:
            message = f"in a recurrence, the range of {name} cannot depend on the reduced index {reduced[0]}"
            advice = f"give {reduced[0]} a range that depends on {name} instead"
            raise NotationError(statement.pointing(message, [given.index], advice))


def _check_whole_axes(scope: PieceScope) -> None:
    """Refuses `a[t-1,i] * A[i,j]` with a short `A`, which would silently sum a part of the row."""
    statement = scope.statement
    shifted = (
        name for use in scope.uses if use.subscript.kind != "name" for name in use.position.coefficients
    )
    chosen = {*shifted, *(given.index.value for given in statement.ranges)}
    first: dict[str, Use] = {}
    for use in (use for use in scope.uses if use.subscript.kind == "name"):
        name = use.subscript.value
        if name in statement.reduced and name not in chosen:
            earlier = first.setdefault(name, use)
            if earlier.allowed != use.allowed:
                message = f"index {name} has {earlier.length} but {use.length.removeprefix('length ')}"
                advice = f"to use a part of the longer axis, write its subscript as {name}+0"
                raise ShapeError(statement.pointing(message, [earlier.subscript, use.subscript], advice))


def _unused(name: str, taken: Sequence[str]) -> str:
    while name in taken:
        name += "'"
    return name

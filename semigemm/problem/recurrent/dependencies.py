"""Says which cells of a recurrence read which, as affine forms over sets of points."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from semigemm.problem.limits import conjuncts
from semigemm.problem.problem import Problem
from semigemm.problem.recurrence import Table, unguarded
from semigemm.scalar.affine import Affine, affine, index
from semigemm.scalar.build import apply
from semigemm.scalar.expr import Expr, indices_in, walk
from semigemm.scalar.facts import Facts, inequalities, negated

_MOST_PARTS = 16  # into which the cells of one piece are cut, to leave out those of earlier pieces


class Dependency(NamedTuple):
    """At each point of `where`, a cell of `reader` reads the cell of `source` at `position`.

    A subscript that is not affine is an index of its own, which may be anywhere on its axis.
    """

    reader: Table
    source: Table
    load: Expr
    position: tuple[Affine, ...]
    where: Facts

    def lag(self, time: Mapping[str, Affine]) -> Affine:
        """The time of the cell that reads, less that of the cell that is read."""
        theirs = time[self.source.name]
        lag = time[self.reader.name].plus(Affine(theirs.constant, {}), -1)
        for axis, at in zip(self.source.axes, self.position, strict=True):
            lag = lag.plus(at, -theirs.coefficients.get(axis, 0))
        return lag

    def least(self, form: Affine) -> float:
        return self.where.least(form) if form.coefficients else form.constant

    def greatest(self, form: Affine) -> float:
        return self.where.greatest(form) if form.coefficients else form.constant


def dependencies_of(tables: Sequence[Table]) -> list[Dependency]:
    """Every read that may count. One that no cell makes at these sizes is left out."""
    owners = {array.name: table for table in tables for array in table.arrays}
    found: list[Dependency] = []
    for table in tables:
        for piece in table.pieces:
            parts = _parts(piece)
            for load, conditions in needs_of(piece).items():
                if load.op == "load" and (source := owners.get(load.value.name)):
                    position, inside = _position(load)
                    wheres = (part.given(*conditions).including(inside) for part in parts)
                    found += (Dependency(table, source, load, position, w) for w in wheres if not w.is_empty)
    return found


def _parts(piece: Problem) -> list[Facts]:
    """Sets of points that together hold those at which the piece arrives."""
    conditions = conjuncts(piece.arrives)
    parts = [Facts.within({name: piece.extents[name] for name in piece.free}).given(*conditions)]
    for excluded in (condition.args[0] for condition in conditions if condition.op == "not"):
        sides = [inequalities(condition) for condition in conjuncts(excluded)]
        if None not in sides:
            outside = (
                part.including([negated(form)]) for part in parts for side in sides for form in side or ()
            )
            if len(cut := [part for part in outside if not part.is_empty]) <= _MOST_PARTS:
                parts = cut
    return parts


def needs_of(piece: Problem) -> dict[Expr, frozenset[Expr]]:
    """For each part of the piece, the conditions that hold wherever its value counts."""
    masks = [valid for _, valid in piece.factors]
    counting = _in_loops(piece, piece.reduced).union(conjuncts(*masks))
    needs: dict[Expr, frozenset[Expr]] = {}

    def need(roots: Iterable[Expr], conditions: frozenset[Expr]) -> None:
        for root in roots:
            needs[root] = needs.get(root, conditions) & conditions

    need((field for element, _ in piece.factors for field in element), counting)
    need([*masks, piece.arrives, *(piece.finaliser or ())], frozenset())
    for check in piece.checks:  # a pass may have moved the term that it checks to another table
        others = [name for name in indices_in([check.condition]) if name not in piece.free]
        need([check.condition], frozenset(conjuncts(check.condition)) | _in_loops(piece, others))
    for expr in reversed(walk(list(needs))):
        if expr.op == "where":
            condition, yes, no = expr.args
            need([condition], needs[expr])
            need([yes], needs[expr].union(conjuncts(condition)))
            need([no], needs[expr] | {apply("not", condition)})
        else:
            need(expr.args, needs[expr])
    return needs


def _in_loops(piece: Problem, names: Iterable[str]) -> frozenset[Expr]:
    ends = ((apply("le", 0, index(name)), apply("lt", index(name), piece.extents[name])) for name in names)
    return frozenset(condition for pair in ends for condition in pair)


def _position(load: Expr) -> tuple[tuple[Affine, ...], list[Affine]]:
    """The cell that a load reads, and the forms that are at least 0 since that is within the table."""
    position, inside = [], list[Affine]()
    for axis, (subscript, length) in enumerate(zip(load.args, load.value.shape, strict=True)):
        form = affine(unguarded(subscript)) or Affine(0, {f"#subscript {axis}": 1})
        position.append(form)
        inside += form, Affine(length - 1, {}).plus(form, -1)
    return tuple(position), inside

"""Finds in a term the form f(left, right), which is what can be tiled."""

import itertools
from collections.abc import Mapping, Sequence
from math import prod
from typing import NamedTuple

from semigemm.scalar.build import substitute
from semigemm.scalar.expr import Expr, fold, indices_in, var, walk

_LEFT, _RIGHT, _EITHER = 1, 2, 4


class Sides(NamedTuple):
    """`left` has no index of `columns` and `right` none of `rows`. `roots` read them as `a…` and `b…`."""

    left: tuple[Expr, ...]
    right: tuple[Expr, ...]
    roots: tuple[Expr, ...]
    batch: tuple[str, ...]
    rows: tuple[str, ...]
    columns: tuple[str, ...]


def split(roots: Sequence[Expr], free: Sequence[str], extents: Mapping[str, int]) -> Sides:
    """Cuts `roots` at the largest expressions that belong to one side."""
    atoms = {expr: set(indices_in([expr])) for expr in walk(roots, _is_atom) if _is_atom(expr)}
    operands = list(dict.fromkeys(map(_operand, atoms)))
    if len(operands) <= 2 and all(atom.op == "load" for atom in atoms):
        # By operand rather than by index, so that all steps of a network get the same spec.
        sides = {atom: _RIGHT if _operand(atom) != operands[0] else _LEFT for atom in atoms}
        on_left, on_right = (
            set().union(*(atoms[a] for a in atoms if sides[a] == side)) for side in (_LEFT, _RIGHT)
        )
        rows = [name for name in free if name not in on_right]
        columns = [name for name in free if name in on_right and name not in on_left]
    else:
        rows, columns = _partition(atoms, free, extents)
        sides = {
            atom: _LEFT if names.intersection(rows) else _RIGHT if names.intersection(columns) else _EITHER
            for atom, names in atoms.items()
        }

    def visit(expr: Expr, args: list[int]) -> int:
        return sides.setdefault(
            expr, sum(bit for bit in (_LEFT, _RIGHT, _EITHER) if any(a & bit for a in args))
        )

    def is_cut(expr: Expr) -> bool:
        return sides[expr] != 0 and sides[expr] & (_LEFT | _RIGHT) != _LEFT | _RIGHT

    fold(roots, visit, _is_atom)
    cuts = [expr for expr in walk(roots, is_cut) if is_cut(expr)]
    left = tuple(expr for expr in cuts if not sides[expr] & _RIGHT)
    right = tuple(expr for expr in cuts if sides[expr] & _RIGHT)
    names = {
        expr: var(f"{prefix}{at}", expr.dtype)
        for prefix, side in (("a", left), ("b", right))
        for at, expr in enumerate(side)
    }
    batch = tuple(name for name in free if name not in rows and name not in columns)
    return Sides(left, right, substitute(roots, names), batch, tuple(rows), tuple(columns))


def _is_atom(expr: Expr) -> bool:
    return expr.op in ("load", "index")


def _operand(atom: Expr) -> object:
    """The same for the fields of one operand at one position."""
    return (atom.value.operand, atom.args) if atom.op == "load" else atom


def _partition(
    atoms: Mapping[Expr, set[str]], free: Sequence[str], extents: Mapping[str, int]
) -> tuple[list[str], list[str]]:
    """Rows and columns that no load has both of, as near to a large square as can be found greedily."""
    classes: dict[frozenset[Expr], list[str]] = {}
    for name in free:
        if extents[name] != 1:
            holders = frozenset(atom for atom, names in atoms.items() if name in names)
            classes.setdefault(holders, []).append(name)

    def squareness(pair: tuple[frozenset[Expr], ...]) -> list[int]:
        return sorted(prod(extents[name] for name in classes[loads]) for loads in pair)

    pairs = [(a, b) for a, b in itertools.combinations(classes, 2) if not a & b]
    if not pairs:
        return list(free), []
    left, right = max(pairs, key=squareness)
    rows, columns = classes.pop(left), classes.pop(right)
    for loads, names in classes.items():
        if not loads & right:
            left, rows = left | loads, rows + names
        elif not loads & left:
            right, columns = right | loads, columns + names
    return rows, columns

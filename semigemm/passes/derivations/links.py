"""Finds the cells that a piece's value is derived from.

    max(a[i], b[j]) + c[k]        -->        where(b[j] <= a[i], a[i], b[j])  and  c[k]

A condition or a subscript is no part of a derivation. Each kind of walk has its own `Rules` for the rest.
"""

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import NamedTuple, Protocol

from semigemm.problem.problem import Problem
from semigemm.problem.walk import HAS_WINNER, NOWHERE, Link
from semigemm.scalar.build import TRUE, const, where
from semigemm.scalar.expr import Expr
from semigemm.semiring.accumulator import Element

Links = tuple[Link, ...]
_NO_LINK = Link(const(NOWHERE), ())
_WRAPPERS = ("cast", "decode", "require", "excuse")  # whose value is that of their first argument


class Parts(NamedTuple):
    """What a value is made of: `first` and `second`, or the one that a `choice` picks, `first` if true."""

    first: Element
    second: Element = ()
    choice: Expr | None = None


class Rules(Protocol):
    def parts(self, expr: Expr, piece: Problem) -> Parts:
        """The parts of an operation that has a cell in its value. Raises if no derivation passes it."""

    def together(self, groups: Sequence[Links]) -> Links:
        """The links of a product, given those of each factor."""


class Linker:
    """Links one piece to the `stops`, which are numbered by the names of their arrays."""

    def __init__(self, piece: Problem, stops: Mapping[str, int], rules: Rules) -> None:
        self._piece, self._stops, self._rules = piece, stops, rules
        self._has_cell: dict[Expr, bool] = {}
        self._found: dict[Expr, Links] = {}
        has_terms = all(piece.extents[name] for name in piece.reduced)
        self.term = self._together([field for element, _ in piece.factors for field in element if has_terms])

    def links(self) -> Links:
        """The links of the piece's value. Those of the term count where the finaliser takes it."""
        is_sure = not self._piece.reduced and all(valid is TRUE for _, valid in self._piece.factors)
        term = self.term if is_sure and not self._piece.finaliser else _either(HAS_WINNER, self.term, ())
        for field in self._piece.result:
            self._has_cell[field], self._found[field] = bool(term), term
        return self._together(self._piece.finaliser or self._piece.result)

    def has_cell(self, root: Expr) -> bool:
        """Whether a cell of a stop is in this value."""
        pending = [root]
        while pending:
            if (expr := pending.pop()) in self._has_cell:
                continue
            values = valued_arguments(expr)
            if unknown := [arg for arg in values if arg not in self._has_cell]:
                pending += expr, *unknown
            else:
                is_cell = expr.op == "load" and expr.value.name in self._stops
                self._has_cell[expr] = is_cell or any(self._has_cell[arg] for arg in values)
        return self._has_cell[root]

    def _together(self, roots: Sequence[Expr]) -> Links:
        pending = list[tuple[Expr, Parts | None]]((root, None) for root in roots)
        while pending:
            expr, parts = pending.pop()
            if expr in self._found:
                continue
            if parts:
                self._found[expr] = self._joined(parts)
            elif not self.has_cell(expr):
                self._found[expr] = ()
            elif expr.op == "load":
                self._found[expr] = (Link(const(self._stops[expr.value.name]), expr.args),)
            else:
                parts = self._rules.parts(expr, self._piece)
                pending += (expr, parts), *((part, None) for part in (*parts.first, *parts.second))
        return self._joined(Parts(tuple(roots)))

    def _joined(self, parts: Parts) -> Links:
        first, second = ([self._found[part] for part in side] for side in parts[:2])
        if parts.choice is None:
            return self._rules.together([*first, *second])
        return _either(parts.choice, self._rules.together(first), self._rules.together(second))


def valued_arguments(expr: Expr) -> Element:
    """The arguments that are neither subscripts nor conditions."""
    if expr.op in ("load", "fails"):
        return ()
    if expr.op in _WRAPPERS:
        return expr.args[:1]
    return expr.args[1:] if expr.op == "where" else expr.args


def plain_parts(expr: Expr) -> Parts | None:
    """The parts of a conversion or a `where`, which are the same for any kind of walk."""
    if expr.op == "where":
        return Parts(expr.args[1:2], expr.args[2:], expr.args[0])
    return Parts(expr.args[:1]) if expr.op in _WRAPPERS else None


def _either(choice: Expr, yes: Links, no: Links) -> Links:
    """As many links as the longer side has. One that leads nowhere borrows the other's position."""
    links = []
    for a, b in zip_longest(yes, no, fillvalue=_NO_LINK):
        pairs = zip_longest(a.position, b.position)
        position = (where(choice, x, y) if x and y else x or y for x, y in pairs)
        links.append(Link(where(choice, a.stop, b.stop), tuple(position)))
    return tuple(links)

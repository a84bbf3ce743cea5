"""Proves bounds on affine forms of the loop indices, from inequalities that are known to hold."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from math import gcd, inf

from semigemm.scalar.affine import ZERO, Affine, affine
from semigemm.scalar.build import FALSE, TRUE, rebuilt
from semigemm.scalar.expr import Expr, fold
from semigemm.scalar.linear import is_position, tidied
from semigemm.scalar.machine import both, either

_Row = tuple[tuple[tuple[str, int], ...], int]
"""The coefficients and the constant of a form that is at least 0."""

_GOAL = "#goal"
_MOST_ROWS = 200  # beyond which some are forgotten, so that a bound is weaker but still true
_MINUS_ONE = Affine(-1, {})


@dataclass(frozen=True)
class Facts:
    """A set of integer points: those at which each of some affine forms is at least 0."""

    rows: frozenset[_Row] = frozenset()

    @classmethod
    def within(cls, extents: Mapping[str, int]) -> "Facts":
        """Each index runs from 0 to its extent."""
        ends = ((Affine(0, {name: 1}), Affine(extent - 1, {name: -1})) for name, extent in extents.items())
        return cls().including(form for pair in ends for form in pair)

    def __and__(self, other: "Facts") -> "Facts":
        return Facts(self.rows | other.rows)

    def including(self, forms: Iterable[Affine]) -> "Facts":
        """These facts, and that each form is at least 0."""
        return Facts(self.rows.union(_row(form.coefficients, form.constant) for form in forms))

    def given(self, *conditions: Expr) -> "Facts":
        """These facts, and whatever of the conditions is affine."""
        return self.including(form for condition in conditions for form in inequalities(condition) or ())

    def least(self, form: Affine) -> float:
        """A lower bound on the form, which is infinite if there is no point."""
        goal = Affine(0, {_GOAL: 1}).plus(form, -1)
        return _least_goal(self.including([goal]).rows)

    def greatest(self, form: Affine) -> float:
        return -self.least(ZERO.plus(form, -1))

    @property
    def is_empty(self) -> bool:
        return self.least(ZERO) == inf

    def simplified(self, roots: Iterable[Expr]) -> tuple[Expr, ...]:
        """The expressions, without the comparisons, minima and maxima of indices that the facts decide."""
        return fold(tidied(roots), lambda expr, args: self._decided(rebuilt(expr, args)))

    def _decided(self, expr: Expr) -> Expr:
        if expr.dtype == "bool" and expr.op in ("and", "or"):
            return both(*expr.args) if expr.op == "and" else either(expr.args)
        if expr.op not in ("lt", "le", "eq", "ne", "min", "max") or not (gap := _gap(expr)):
            return expr
        low, high = self.least(gap), self.greatest(gap)
        if expr.op in ("min", "max"):
            lesser, greater = expr.args if low >= 0 else expr.args[::-1]
            return expr if low < 0 < high else lesser if expr.op == "min" else greater
        if expr.op in ("lt", "le"):
            needed = 1 if expr.op == "lt" else 0
            return TRUE if low >= needed else FALSE if high < needed else expr
        if low > 0 or high < 0 or low == high:
            return TRUE if (low == high == 0) == (expr.op == "eq") else FALSE
        return expr


def inequalities(condition: Expr) -> list[Affine] | None:
    """The forms that are all at least 0 just where a comparison holds, or None if it has no such forms."""
    if condition.op == "const":
        return [] if condition is TRUE else [_MINUS_ONE]
    if condition.op == "not":
        forms = inequalities(condition.args[0])
        return [negated(forms[0])] if forms and len(forms) == 1 else None
    if condition.op not in ("lt", "le", "eq") or not (gap := _gap(condition)):
        return None
    if condition.op == "eq":
        return [gap, ZERO.plus(gap, -1)]
    return [gap.plus(_MINUS_ONE) if condition.op == "lt" else gap]


def negated(form: Affine) -> Affine:
    """The form that is at least 0 just where this one is not."""
    return _MINUS_ONE.plus(form, -1)


def _gap(expr: Expr) -> Affine | None:
    """The second argument less the first."""
    if not all(map(is_position, expr.args)):
        return None
    left, right = map(affine, expr.args)
    return right.plus(left, -1) if left and right else None


def _row(coefficients: Mapping[str, int], constant: int) -> _Row:
    divisor = gcd(*coefficients.values()) or 1  # the indices are whole, so the constant may be rounded down
    return tuple(sorted((name, c // divisor) for name, c in coefficients.items() if c)), constant // divisor


@lru_cache(maxsize=4096)
def _least_goal(given: frozenset[_Row]) -> float:
    """Fourier-Motzkin elimination: removes one index after another, until only the goal is left."""
    rows = _tightest(sorted(given))
    while rows.get((), 0) >= 0:
        signs: dict[str, list[int]] = {}
        for name, coefficient in (pair for coefficients in rows for pair in coefficients):
            signs.setdefault(name, [0, 0])[coefficient < 0] += 1
        signs.pop(_GOAL, None)
        if not signs:
            return -rows.get(((_GOAL, 1),), inf)
        rows = _tightest(_without(min(signs, key=lambda name: signs[name][0] * signs[name][1]), rows))
    return inf


def _without(name: str, rows: Mapping[tuple[tuple[str, int], ...], int]) -> Iterator[_Row]:
    forms = [Affine(constant, dict(coefficients)) for coefficients, constant in rows.items()]
    yield from (row for row, form in zip(rows.items(), forms, strict=True) if name not in form.coefficients)
    for lower in (form for form in forms if form.coefficients.get(name, 0) > 0):
        for upper in (form for form in forms if form.coefficients.get(name, 0) < 0):
            joined = ZERO.plus(lower, -upper.coefficients[name]).plus(upper, lower.coefficients[name])
            yield _row(joined.coefficients, joined.constant)


def _tightest(rows: Iterable[_Row]) -> dict[tuple[tuple[str, int], ...], int]:
    found: dict[tuple[tuple[str, int], ...], int] = {}
    for coefficients, constant in rows:
        found[coefficients] = min(constant, found.get(coefficients, constant))
    return dict(sorted(found.items(), key=lambda row: len(row[0]))[:_MOST_ROWS])

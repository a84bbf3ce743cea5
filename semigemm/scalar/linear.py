"""Rearranges sums of integers as they are written, so that sizes stay data and never become constants."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from semigemm.scalar.affine import index
from semigemm.scalar.build import apply, cast, const, rebuilt, substitute
from semigemm.scalar.dtypes import EXACT
from semigemm.scalar.expr import Expr, fold, indices_in

Terms = dict[Expr, int]
"""A sum of whole multiples of expressions. The multiple of `ONE` is its constant."""

ONE = const(1)


def is_position(expr: Expr) -> bool:
    """Whether it has a dtype in which subscripts and loops are counted."""
    return expr.dtype in ("int", "int64")


def terms_of(expr: Expr) -> Terms:
    """`i + 2 * (n - i) + 1` has the terms `{i: -1, n: 2, ONE: 1}`."""

    def visit(part: Expr, args: list[Terms]) -> Terms:
        if part.op == "const":
            return _sum(({ONE: 1}, part.value))
        if not args:
            return {part: 1}
        if part.op in ("add", "sub"):
            return _sum((args[0], 1), (args[1], 1 if part.op == "add" else -1))
        if part.op == "mul":
            scale, scaled = args if part.args[0].op == "const" else reversed(args)
            return _sum((scaled, scale.get(ONE, 0)))
        return _sum((args[0], -1 if part.op == "neg" else 1))

    return fold([expr], visit, lambda part: not _is_linear(part))[0]


def summed(terms: Terms) -> Expr:
    """The expression with these terms. The positive ones come first, and the constant last."""
    total: Expr | None = None
    for part, multiple in sorted(terms.items(), key=_place_in_sum):
        if part is ONE:
            addend = const(abs(multiple))
        else:
            addend = part if abs(multiple) == 1 else apply("mul", abs(multiple), part)
        if total is None:
            total = addend if multiple > 0 else apply("neg", addend)
        else:
            total = apply("add" if multiple > 0 else "sub", total, addend)
    return const(0) if total is None else total


def tidied(roots: Iterable[Expr]) -> tuple[Expr, ...]:
    """The expressions, with like terms collected in each sum of indices and sizes."""

    def visit(expr: Expr, args: list[Expr]) -> Expr:
        expr = rebuilt(expr, args)
        return summed(terms_of(expr)) if expr.dtype == "int" and _is_linear(expr) else expr

    return fold(roots, visit)


def isolated(expr: Expr, name: str) -> tuple[int, Expr] | None:
    """The `multiple` and the `rest` for which `expr` is `multiple * index + rest`, if it has that form."""
    terms = terms_of(expr)
    multiple = terms.pop(index(name), 0)
    return (multiple, summed(terms)) if multiple and name not in indices_in(terms) else None


def as_position(expr: Expr) -> Expr:
    """An exact integer as a sum of positions: its indices, and all the rest as one term.

    That term is cut off far beyond any axis, so the sum is right wherever it lies on one.
    """

    def visit(part: Expr, args: list[Terms]) -> Terms:
        if part.op == "decode" and part.args[0].dtype == "int":
            return terms_of(part.args[0])
        if not args:
            return {part: 1}
        if part.op == "mul":
            scale, scaled = part.args if part.args[0].op == "const" else reversed(part.args)
            return _sum((args[part.args.index(scaled)], scale.value))
        return _sum(*zip(args, {"add": (1, 1), "sub": (1, -1), "neg": (-1,)}[part.op], strict=True))

    def is_term(part: Expr) -> bool:
        is_scaling = part.op == "mul" and any(
            arg.op == "const" and abs(arg.value) < 2**8 for arg in part.args
        )
        return not (is_scaling or part.op in ("add", "sub", "neg"))

    if is_position(expr):
        return expr
    (terms,) = fold([expr], visit, is_term)
    own = {part: multiple for part, multiple in terms.items() if part.op == "index"}
    rest = cast(summed({part: multiple for part, multiple in terms.items() if part not in own}), EXACT)
    return summed(own | {cast(apply("min", apply("max", rest, -(2**61)), 2**61), "int64"): 1})


class Solution(NamedTuple):
    """A value for each index that was solved for. The equations hold just where the `conditions` do."""

    values: Mapping[Expr, Expr]
    conditions: tuple[Expr, ...]


def solved(equations: Sequence[tuple[Expr, Expr]], unknowns: Collection[str]) -> Solution:
    """Solves each equation for one of the unknown indices, of which earlier ones are preferred.

    `row = i` and `column = i + w` give `i = row` and `w = column - row`.
    """
    values: dict[Expr, Expr] = {}
    conditions: list[Expr] = []
    for sides in sorted(equations, key=lambda sides: len(set(indices_in(sides)).intersection(unknowns))):
        left, right = tidied(substitute(sides, values))
        gap = apply("sub", left, right)
        ways = [(name, *parts) for name in unknowns if (parts := isolated(gap, name))]
        if not ways:
            conditions.append(const(True) if left is right else apply("eq", left, right))
            continue
        name, multiple, rest = min(ways, key=lambda way: abs(way[1]))
        (value,) = tidied([rest if multiple < 0 else apply("neg", rest)])
        if abs(multiple) > 1:
            conditions.append(apply("eq", apply("rem", value, abs(multiple)), 0))
            value = apply("quot", value, abs(multiple))
        values = dict(zip(values, tidied(substitute(values.values(), {index(name): value})), strict=True))
        values[index(name)] = value
    return Solution(values, tidied(substitute(conditions, values)))


def _is_linear(expr: Expr) -> bool:
    if not (is_position(expr) and all(map(is_position, expr.args))):
        return False
    is_scaling = expr.op == "mul" and any(arg.op == "const" for arg in expr.args)
    return is_scaling or expr.op in ("add", "sub", "neg", "cast")


def _sum(*parts: tuple[Terms, int]) -> Terms:
    total: Terms = {}
    for terms, scale in parts:
        for part, multiple in terms.items():
            total[part] = total.get(part, 0) + scale * multiple
    return {part: multiple for part, multiple in total.items() if multiple}


def _place_in_sum(term: tuple[Expr, int]) -> tuple[bool, bool, str, str]:
    part, multiple = term
    name = part.value if part.op == "index" else part.value[0] if part.op == "size" else ""
    return part is ONE, multiple < 0, part.op, name

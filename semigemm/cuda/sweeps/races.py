"""Keeps a thread from loading a cell that another may be storing, in a branch whose value is thrown away.

    where(k < step, c[k] + x, s)    -->    where(k < step, c[where(k < step, k, -1)] + x, s)

Such a load cannot change a result, but it is a race, and `compute-sanitizer` reports it as one.
It goes instead to a spare element before the array, which nothing stores.
"""

from collections.abc import Collection, Iterable
from functools import reduce

from semigemm.problem.limits import conjuncts
from semigemm.scalar.build import TRUE
from semigemm.scalar.expr import Expr, fold, is_load, node, walk


def without_races(roots: Iterable[Expr], contested: Collection[int]) -> tuple[Expr, ...]:
    """The expressions, with each load of a `contested` buffer turned aside where its value is not used."""
    roots = tuple(roots)
    parts, at_risk = walk(roots), set[Expr]()
    for expr in parts:
        if (is_load(expr) and expr.value in contested) or not at_risk.isdisjoint(expr.args):
            at_risk.add(expr)

    # 1. From the roots down, find where each part is used, as far as conditions with no such load say.
    uses: dict[Expr, Expr] = dict.fromkeys(roots, TRUE)
    for expr in filter(at_risk.__contains__, reversed(parts)):
        is_made_anyway = is_load(expr) and expr.value not in contested  # so its offset must be right
        for arg, condition in zip(expr.args, _conditions(expr, at_risk), strict=True):
            here = TRUE if is_made_anyway else _both(uses[expr], condition)
            uses[arg] = _either(uses.get(arg, here), here)

    # 2. Build the parts again, with no simplifying, so that those which a kernel has at hand stay the same.
    def visit(expr: Expr, args: list[Expr]) -> Expr:
        if is_load(expr) and expr.value in contested and uses[expr] is not TRUE:
            (offset,), dtype = args, args[0].dtype
            args = [node("where", (uses[expr], offset, node("const", (), dtype, -1)), dtype)]
        return node(expr.op, tuple(args), expr.dtype, expr.value) if expr in at_risk else expr

    return fold(roots, visit)


def _conditions(expr: Expr, at_risk: Collection[Expr]) -> list[Expr]:
    """For each argument, a condition without which its value does not matter."""

    def sure_part(condition: Expr) -> Expr:
        return reduce(_both, (part for part in conjuncts(condition) if part not in at_risk), TRUE)

    if expr.op == "where":
        choice = expr.args[0]
        return [TRUE, sure_part(choice), TRUE if choice in at_risk else node("not", (choice,), "bool")]
    return [sure_part(expr) if (expr.op, expr.dtype) == ("and", "bool") else TRUE] * len(expr.args)


def _both(a: Expr, b: Expr) -> Expr:
    return b if a is TRUE else a if b is TRUE or a is b else node("and", (a, b), "bool")


def _either(a: Expr, b: Expr) -> Expr:
    return TRUE if a is TRUE or b is TRUE else a if a is b else node("or", (a, b), "bool")

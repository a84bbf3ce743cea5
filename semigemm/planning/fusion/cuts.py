"""Cuts lowered expressions by the loops along which they vary, so that each part is computed once."""

import enum
from collections.abc import Callable, Mapping, Sequence

from semigemm.scalar.build import substitute
from semigemm.scalar.expr import Expr, fold, var, walk


class Varies(enum.Flag):
    """The loops of a fused step that a value may change with. A constant or a parameter has none."""

    NEVER = 0
    BATCH = enum.auto()
    ROWS = enum.auto()
    COLUMNS = enum.auto()
    CHANNELS = enum.auto()
    DEPTH = enum.auto()


Side = Callable[[Varies], bool]


def cut(
    roots: Sequence[Expr], forms: Sequence[Varies], sides: Mapping[str, Side]
) -> tuple[tuple[Expr, ...], list[tuple[Expr, ...]]]:
    """Names the largest parts of the roots that a side takes. Returns the new roots, and each side's parts.

    A part goes to the first side that takes it, whose key is the prefix of its variable.
    """
    varies: dict[Expr, Varies] = {}

    def visit(expr: Expr, args: list[Varies]) -> Varies:
        found = forms[expr.value] if expr.op == "form" else Varies.NEVER
        if expr.op == "var":  # a score
            found = Varies.ROWS | Varies.COLUMNS
        for arg in args:
            found |= arg
        return varies.setdefault(expr, found)

    def side_of(expr: Expr) -> str | None:
        return next((prefix for prefix, takes in sides.items() if varies[expr] and takes(varies[expr])), None)

    fold(roots, visit)
    nodes = walk(roots, lambda expr: side_of(expr) is not None)
    parts = [tuple(expr for expr in nodes if side_of(expr) == prefix) for prefix in sides]
    names = {
        expr: var(f"{prefix}{at}", expr.dtype)
        for prefix, own in zip(sides, parts, strict=True)
        for at, expr in enumerate(own)
    }
    return substitute(roots, names), parts


def without(loop: Varies) -> Side:
    """The side of the values that are the same all along this loop."""
    return lambda varies: loop not in varies

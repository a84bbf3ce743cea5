"""A semiring as an HTML table of its traced operations."""

from html import escape

from semigemm.scalar.expr import Expr, fold
from semigemm.scalar.operations import OPERATIONS
from semigemm.scalar.trace import Traced
from semigemm.semiring.laws import Functions

_LONGEST = 300


def table(name: str, functions: Functions, fields: tuple[str, ...] | None, commutative: bool) -> str:
    rows = {
        "a ⊕ b": _function(functions.plus, fields),
        "a ⊗ b": _function(functions.times, fields),
        "zero": ", ".join(map(str, functions.zero)),
        "one": ", ".join(map(str, functions.one)),
    }
    cells = "".join(
        f'<tr><th style="white-space:nowrap">{label}</th><td style="text-align:left">'
        f'<code style="white-space:pre-wrap">{escape(text)}</code></td></tr>'
        for label, text in rows.items()
    )
    remark = "" if commutative else " (⊗ does not commute)"
    heading = f'<th colspan="2" style="text-align:left">{escape(name)}{remark}</th>'
    return f"<table><tr>{heading}</tr>{cells}</table>"


def _function(function: Traced, fields: tuple[str, ...] | None) -> str:
    suffixes = [f".{field}" for field in fields] if fields else [""]
    names = dict(
        zip(function.arguments, (side + suffix for side in "ab" for suffix in suffixes), strict=True)
    )

    def is_infix(expr: Expr) -> bool:
        return expr.op in OPERATIONS and (OPERATIONS[expr.op].source or "").startswith("{")

    def visit(expr: Expr, args: list[str]) -> str:
        if not args:
            return names.get(expr) or str(expr.value)
        if is_infix(expr):
            enclosed = (
                f"({text})" if is_infix(arg) else text for arg, text in zip(expr.args, args, strict=True)
            )
            text = str(OPERATIONS[expr.op].source).format(*enclosed)
        else:
            text = f"{expr.value or expr.op}({', '.join(args)})"
        return text if len(text) <= _LONGEST else text[:_LONGEST] + "…"

    results = fold(function.results, visit)
    return (
        "\n".join(f"{field}: {text}" for field, text in zip(fields, results, strict=True))
        if fields
        else results[0]
    )

"""Prints scalar expressions as Python that Numba types exactly as the expressions are typed."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping

from semigemm.codegen.writer import Writer
from semigemm.scalar import dtypes
from semigemm.scalar.expr import Expr, walk
from semigemm.scalar.operations import OPERATIONS

Spelling = Callable[[Expr, list[str]], str]
_LONGEST_INLINE = 60


def type_name(dtype: str) -> str:
    return "boolean" if dtype == "bool" else dtype


def literal(expr: Expr) -> str:
    """A constant, always cast: a bare literal would turn float32 arithmetic into float64."""
    if expr.dtype == "bool":
        return str(expr.value)
    return f"{expr.dtype}({'nan' if math.isnan(expr.value) else repr(expr.value)})"


def spell(expr: Expr, args: list[str]) -> str:
    """A constant or an operation, on the source of its arguments. Numba widens integers, so they are cast."""
    if expr.op == "const":
        return literal(expr)
    if expr.op == "cast":
        return f"{type_name(expr.dtype)}({args[0]})"
    if expr.op == "rounded":  # see `planning.fusion.fused`
        return f"rounded_to_{expr.value}({args[0]})"
    template = OPERATIONS[expr.op].source
    assert template, f"{expr.op} should have been expanded"
    source = template.format(*args)
    if template.endswith(")") and expr.op != "abs":
        return source
    return f"{expr.dtype}({source})" if dtypes.is_integer(expr.dtype) else f"({source})"


def spell_with_names(expr: Expr, args: list[str]) -> str:
    """As `spell`, in a kernel where each variable has its own name, and parameter `n` is `pn`."""
    if expr.op == "var":
        return str(expr.value)
    if expr.op == "parameter":
        return f"p{expr.value}"
    return spell(expr, args)


def emit(
    out: Writer,
    roots: Iterable[Expr],
    known: Mapping[Expr, str],
    spelling: Spelling = spell,
    prefix: str = "v",
) -> list[str]:
    """The source of each root. Shared and long parts are first written to `out`, as `prefix0 = …`.

    `known` gives the source of variables, forms and parameters; `spelling` that of all else, loads included.
    """
    roots = tuple(roots)
    order = walk(roots, known.__contains__)
    uses = Counter([*roots, *(arg for expr in order if expr not in known for arg in expr.args)])
    sources, count = dict(known), 0
    for expr in order:
        if expr in known:
            continue
        source = spelling(expr, [sources[arg] for arg in expr.args])
        if expr.args and (uses[expr] > 1 or len(source) > _LONGEST_INLINE):
            out(f"{prefix}{count} = {source}")
            source, count = f"{prefix}{count}", count + 1
        sources[expr] = source
    return [sources[root] for root in roots]

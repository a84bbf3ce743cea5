"""Evaluates expressions with NumPy."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from semigemm.scalar.dtypes import UNKNOWN, WEAK
from semigemm.scalar.expr import Expr, fold
from semigemm.scalar.operations import OPERATIONS


def evaluate(roots: Iterable[Expr], values: Mapping[Expr, Any]) -> tuple[Any, ...]:
    """The value of each root, given those of its leaves, which may be arrays."""

    def visit(expr: Expr, args: list[Any]) -> Any:
        if expr in values:
            return values[expr]
        if expr.op == "const":
            return expr.value if expr.dtype in (*WEAK, UNKNOWN) else np.dtype(expr.dtype).type(expr.value)
        if expr.op == "cast":
            return np.asarray(args[0]).astype(WEAK.get(expr.value, expr.value))[()]
        return np.asarray(OPERATIONS[expr.op].function(*args))[()]

    with np.errstate(all="ignore"):
        return fold(roots, visit, values.__contains__)

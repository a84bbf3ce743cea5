"""The operators and functions of the notation. Each is held as a trace, as a user's function is."""

from collections.abc import Callable
from functools import cache, partial, reduce
from math import inf, nan, pi
from typing import NamedTuple

import numpy as np

from semigemm.errors import NotationError, suggestion
from semigemm.notation.contraction import Node, is_boundary
from semigemm.scalar.build import apply
from semigemm.scalar.dtypes import UNKNOWN
from semigemm.scalar.expr import Expr, variables
from semigemm.scalar.operations import OPERATIONS
from semigemm.scalar.symbolic import NUMPY_RULES
from semigemm.scalar.trace import Traced


class Function(NamedTuple):
    build: Callable[..., Expr]
    arities: range


def _operation(op: str) -> Function:
    arity = OPERATIONS[op].arity
    return Function(partial(apply, op), range(arity, arity + 1))


def _variadic(op: str) -> Function:
    return Function(lambda *args: reduce(partial(apply, op), args), range(2, 1001))


def _numpy(function: object, arity: int = 1) -> Function:
    return Function(NUMPY_RULES[function], range(arity, arity + 1))


CONSTANTS = {"inf": inf, "nan": nan, "pi": pi, "True": True, "False": False}

PREFIX_OPERATORS = {"+": _numpy(np.positive), "-": _operation("neg"), "~": _operation("not")}

_SYMBOLS = {
    "+": "add", "-": "sub", "*": "mul", "mul": "mul", "/": "div", "//": "floordiv", "%": "mod", "**": "pow",
    "<": "lt", "<=": "le", "==": "eq", "!=": "ne", "&": "and", "|": "or",
}  # fmt: skip
BINARY_OPERATORS = {
    **{symbol: _operation(op) for symbol, op in _SYMBOLS.items()},
    ">": _numpy(np.greater, 2),
    ">=": _numpy(np.greater_equal, 2),
}

_NAMED = (
    "abs", "abs2", "acos", "asin", "atan", "atan2", "ceil", "conj", "copysign", "cos", "cosh", "exp", "expm1",
    "floor", "hypot", "imag", "log", "log10", "log1p", "log2", "logaddexp", "mod", "real", "sign", "sin",
    "sinh", "sqrt", "tan", "tanh", "where", "xor",
)  # fmt: skip
FUNCTIONS = {
    **{op: _operation(op) for op in _NAMED},
    **{op: _variadic(op) for op in ("max", "min", "mul")},
    **{f.__name__: _numpy(f) for f in (np.isnan, np.isinf, np.isfinite, np.exp2, np.trunc, np.round)},
    "clamp": _numpy(np.clip, 3),
}


def function_of(node: Node) -> Traced:
    """What an operator or a call means."""
    name, count = node.value, len(node.children)
    if node.kind == "operator":
        return _traced((PREFIX_OPERATORS if count == 1 else BINARY_OPERATORS)[name], count)
    if is_boundary(node):
        raise NotationError(f"{name}(…) must be a whole subscript, as in x[{name}(i+a)]")
    if name not in FUNCTIONS:
        advice = f"pass a Python function as {name}=…"
        raise NotationError(f"unknown function {name}{suggestion(name, FUNCTIONS)}; {advice}")
    arities = FUNCTIONS[name].arities
    if count not in arities:
        wanted = f"{arities[0]}{' or more' * (len(arities) > 1)} argument{'s' * (arities[0] > 1)}"
        raise NotationError(f"{name} takes {wanted}, not {count}")
    return _traced(FUNCTIONS[name], count)


@cache
def _traced(function: Function, count: int) -> Traced:
    return Traced((function.build(*variables("x", [UNKNOWN] * count)),), count)

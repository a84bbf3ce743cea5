"""Gives a function that is being traced its own `max` and `min`, which mean np.maximum and np.minimum.

The builtins compare and branch, which drops NaN and doubles the paths to trace at every use.
"""

from collections.abc import Callable
from functools import partial, reduce
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from semigemm.scalar.symbolic import Symbolic


def _extremum(builtin: Callable[..., Any], ufunc: np.ufunc, *values: Any, **keywords: Any) -> Any:
    items = list(values[0] if len(values) == 1 else values)
    traced = any(isinstance(item, Symbolic) for item in items) and not keywords
    return reduce(ufunc, items) if traced else builtin(items, **keywords)


_EXTREMA = {"max": partial(_extremum, max, np.maximum), "min": partial(_extremum, min, np.minimum)}


def with_numpy_extrema(function: Any, copies: dict[Any, FunctionType] | None = None) -> Any:
    """A copy of a Python function, and of the helpers that it names as globals."""
    copies = {} if copies is None else copies
    if not isinstance(function, FunctionType):
        return function
    if function not in copies:
        scope = {**_EXTREMA, **function.__globals__}
        copy = FunctionType(function.__code__, scope, None, function.__defaults__, function.__closure__)
        copy.__kwdefaults__, copies[function] = function.__kwdefaults__, copy
        for name in _names_in(function.__code__) & scope.keys():
            scope[name] = with_numpy_extrema(scope[name], copies)
    return copies[function]


def _names_in(code: CodeType) -> set[str]:
    return set(code.co_names).union(
        *(_names_in(inner) for inner in code.co_consts if isinstance(inner, CodeType))
    )

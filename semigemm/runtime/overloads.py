"""Spares Numba from searching a function's overloads again for each use, in each round of type inference."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any


@contextmanager
def resolved_once(typing_context: Any) -> Iterator[None]:
    """Hold Numba's compiler lock around this, since the user's own compiles share the context."""
    typing_context.resolve_function_type = _remembering(typing_context)
    try:
        yield
    finally:
        del typing_context.resolve_function_type


@cache
def _remembering(typing_context: Any) -> Callable[[Any, Any, Any], Any]:
    afresh = typing_context.resolve_function_type
    once = lru_cache(maxsize=4096)(lambda function, args: afresh(function, args, {}))

    def resolve(function: Any, args: Any, keywords: Any) -> Any:
        return afresh(function, args, keywords) if keywords else once(function, tuple(args))

    return resolve

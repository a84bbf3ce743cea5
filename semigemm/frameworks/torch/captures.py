"""Finds the numbers and strings that a user's function takes from outside, for a graph to watch."""

from collections.abc import Collection, Iterator
from functools import partial
from types import FunctionType, MethodType
from typing import Any

import numpy as np

Route = tuple[tuple[bool, Any], ...]
"""The way from a function to a value: at each turn, whether to take an attribute or an item, and which."""

_LONGEST = 12  # turns
_MOST_ITEMS = 64  # of a container


def routes_from(value: Any, names: Collection[str] = (), route: Route = ()) -> Iterator[Route]:
    """`names` are the globals and attributes that the nearest function's code mentions."""
    if isinstance(value, int | float | complex | str | np.generic | np.ndarray):
        yield route
    elif len(route) < _LONGEST:
        if isinstance(value, FunctionType):
            names = value.__code__.co_names
        elif isinstance(value, MethodType):
            names = getattr(getattr(value.__func__, "__code__", None), "co_names", ())
        for turns in _turns(value, names):
            yield from routes_from(followed(value, turns), names, (*route, *turns))


def followed(value: Any, route: Route) -> Any:
    for is_attribute, key in route:
        value = getattr(value, key) if is_attribute else value[key]
    return value


def _turns(value: Any, names: Collection[str]) -> list[Route]:
    def attributes(*given: str) -> list[Route]:
        return [((True, name),) for name in given]

    if isinstance(value, FunctionType):
        cells = range(len(value.__closure__ or ()))
        return [
            *(((True, "__closure__"), (False, at), (True, "cell_contents")) for at in cells),
            *(((True, "__globals__"), (False, name)) for name in names if name in value.__globals__),
            *attributes("__defaults__"),
        ]
    if isinstance(value, MethodType):
        return attributes("__func__", "__self__")
    if isinstance(value, partial):
        return attributes("func", "args", "keywords")
    if isinstance(value, tuple | list | dict):
        keys = value if isinstance(value, dict) else range(len(value))
        plain = [key for key in keys if isinstance(key, int | str)]
        return [((False, key),) for key in plain[:_MOST_ITEMS]]
    own = getattr(value, "__dict__", {})
    is_callable_object = callable(value) and isinstance(type(value).__call__, FunctionType)
    return attributes(*(name for name in own if name in names or (is_callable_object and name[0] != "_")))

"""Puts a call of a public function into the graph of `torch.compile` as one node.

Dynamo reads Python code, and must not read semigemm's. So it traces only `record`, and the next stage of the
compiler runs `_in_graph` on tensors that hold no data. That reaches the operator as any traced call does.
"""

from collections.abc import Callable
from itertools import count
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.symbolic_shapes import guard_scalar
from torch.utils import _pytree as pytree

from semigemm.errors import SemigemmError
from semigemm.frameworks.torch.captures import followed, routes_from
from semigemm.runtime.libraries.torch import is_tracing
from semigemm.runtime.options import NAMES

_FIXED = (*NAMES, "size", "rng")  # the keywords whose integers are never symbols

_HELD = SimpleNamespace()  # the objects that compiled graphs refer to, by number
_NUMBERS = count()
_structures: dict[int, Any] = {}  # of each call's result, by the number of its function


def record(function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """What the function returns. A call that has no tensor, or cannot be traced, breaks the graph."""
    if not (torch.compiler.is_dynamo_compiling() and _has_tensor((*arguments, *keywords.values()))):
        return torch.compiler.disable(function)(*arguments, **keywords)
    number = _hold(function)
    named = {name: _graphable(value) for name, value in keywords.items()}
    outputs = _in_graph(number, _graphable(arguments), named, _dual_level())
    return pytree.tree_unflatten(list(outputs), _held(_structure(number)))


def constant(function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """The object that the function returns while the graph is traced."""
    if not torch.compiler.is_dynamo_compiling():
        return torch.compiler.disable(function)(*arguments, **keywords)
    return _held(_hold_result(_hold(function), *arguments, **keywords))


def _has_tensor(value: Any) -> bool:
    return (
        any(map(_has_tensor, value)) if isinstance(value, tuple | list) else isinstance(value, torch.Tensor)
    )


def _graphable(value: Any) -> Any:
    """The value, with a number in place of each object that a graph cannot hold."""
    if value is None or isinstance(value, (torch.Tensor, str, int, float)):
        return value
    if isinstance(value, np.ndarray):
        return torch.as_tensor(value)
    if isinstance(value, (tuple, list)):
        items = [_graphable(item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    number = _hold(value)
    for route in _routes(number):
        try:
            guard_scalar(followed(value, route))  # Dynamo compiles again when this number changes
        except AttributeError:  # it cannot look into a function that is made inside the compiled one
            guard_scalar(followed(_held(number), route))
    return {"held": number}


@torch.compiler.assume_constant_result
def _hold(value: Any) -> int:
    number = next(_NUMBERS)
    setattr(_HELD, f"number{number}", value)
    return number


@torch.compiler.assume_constant_result
def _hold_result(number: int, /, *arguments: Any, **keywords: Any) -> int:
    return _hold(_held(number)(*arguments, **keywords))


def _held(number: int) -> Any:
    return getattr(_HELD, f"number{number}")


@torch.compiler.assume_constant_result
def _routes(number: int) -> Any:
    value = _held(number)
    is_function = callable(value) and not isinstance(value, type)
    return tuple(routes_from(value)) if is_function else ()


@torch.compiler.assume_constant_result
def _structure(number: int) -> int:
    return _hold(_structures[number])


@torch.compiler.assume_constant_result
def _dual_level() -> int:
    return forward_ad._current_level


@torch.compiler.allow_in_graph
def _in_graph(number: int, arguments: Any, keywords: Any, dual_level: int) -> Any:
    """A graph enters forward mode without telling `forward_ad`, where a call looks for tangents."""
    outer, forward_ad._current_level = forward_ad._current_level, dual_level
    try:
        return _flat_call(number, arguments, keywords)
    finally:
        forward_ad._current_level = outer


@torch.compiler.disable
def _flat_call(number: int, arguments: Any, keywords: Any) -> Any:
    given = {
        n: x if isinstance(x, torch.SymInt) and n not in _FIXED else _restored(x) for n, x in keywords.items()
    }
    try:
        result = _held(number)(*_restored(arguments), **given)
    except SemigemmError as error:
        if not is_tracing():
            raise
        raise NotImplementedError(
            f"{type(error).__name__}: {error}"
        ) from error  # at which Dynamo breaks the graph
    outputs, _structures[number] = pytree.tree_flatten(result)
    return tuple(outputs)


def _restored(value: Any) -> Any:
    """The value that `_graphable` was given. A symbolic number is fixed at its traced value."""
    if isinstance(value, dict):
        return _held(value["held"])
    if isinstance(value, tuple | list):
        items = list(map(_restored, value))
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, torch.SymInt):
        return int(value)
    return float(value) if isinstance(value, torch.SymFloat) else value

"""Puts a call of a public function into the graph of `torch.compile` as one node.

Dynamo reads Python code, and must not read semigemm's. So it traces only `record`, and the next stage of the
compiler runs `_in_graph` on tensors that hold no data. That reaches the operator as any traced call does.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch._dynamo.comptime import comptime
from torch._dynamo.eval_frame import skip_code
from torch.autograd import forward_ad
from torch.utils import _pytree as pytree

from semigemm.errors import SemigemmError
from semigemm.frameworks.torch.captures import begin_call, end_call
from semigemm.frameworks.torch.holding import held, hold, number_of
from semigemm.runtime.libraries.torch import is_tracing
from semigemm.runtime.options import NAMES

_FIXED = (*NAMES, "size", "rng")  # the keywords whose integers are never symbols

_structures: dict[int, Any] = {}  # of each call's result, by the number of its function


def record(function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """What the function returns. A call that has no tensor, or cannot be traced, breaks the graph."""
    if not (torch.compiler.is_dynamo_compiling() and _has_tensor((*arguments, *keywords.values()))):
        return torch.compiler.disable(function)(*arguments, **keywords)
    comptime(begin_call)
    number = number_of(function)
    named = {name: _graphable(value) for name, value in keywords.items()}
    outputs = _in_graph(number, _graphable(arguments), named, _dual_level())
    comptime(end_call)
    return pytree.tree_unflatten(list(outputs), held(_structure(number)))


def constant(function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """The object that the function returns while the graph is traced."""
    if not torch.compiler.is_dynamo_compiling():
        return torch.compiler.disable(function)(*arguments, **keywords)
    named = {name: _graphable(value) for name, value in keywords.items()}
    return held(_hold_result(number_of(function), _graphable(arguments), named))


# Dynamo reads these two only as part of a caller. After a graph break, they run as plain Python.
skip_code(record.__code__)
skip_code(constant.__code__)


def _has_tensor(value: Any) -> bool:
    return (
        any(map(_has_tensor, value)) if isinstance(value, (tuple, list)) else isinstance(value, torch.Tensor)
    )


def _graphable(value: Any) -> Any:
    """The value, with a number in place of each object that a graph cannot hold."""
    if value is None or isinstance(value, (torch.Tensor, str, int, float)):
        return value
    if isinstance(value, np.ndarray):
        if not value.ndim:  # Dynamo makes an array of a scalar, whose dtype would then widen the result's
            torch._dynamo.graph_break(msg="give semigemm a Python number or a tensor, not a NumPy scalar")
        return torch.as_tensor(value)
    if isinstance(value, (tuple, list)):
        items = [_graphable(item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return {"held": number_of(value)}


@torch.compiler.assume_constant_result
def _hold_result(number: int, arguments: Any, keywords: Any) -> int:
    return hold(held(number)(*_restored(arguments), **{name: _restored(x) for name, x in keywords.items()}))


@torch.compiler.assume_constant_result
def _structure(number: int) -> int:
    return hold(_structures[number])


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
        result = held(number)(*_restored(arguments), **given)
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
        return held(value["held"])
    if isinstance(value, tuple | list):
        items = list(map(_restored, value))
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, torch.SymInt):
        return int(value)
    return float(value) if isinstance(value, torch.SymFloat) else value

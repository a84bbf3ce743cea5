"""Keeps `torch.compile` from reading semigemm's code: a public function's call is one node of its graph."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from semigemm.runtime.forks import imported

Function = TypeVar("Function", bound=Callable[..., Any])
_adapter: Any = None


def is_compiling() -> bool:
    """Whether `torch.compile` is reading this code, or is watching for functions to read as it runs."""
    if "torch._dynamo" not in sys.modules:
        return False
    torch = sys.modules["torch"]
    return torch.compiler.is_dynamo_compiling() or bool(torch._C._dynamo.eval_frame.get_eval_frame_callback())


def _at_compile_time(function: Function) -> Function:
    """As `torch.compiler.assume_constant_result`, for which PyTorch would have to be imported."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def recorded(function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """The call, while `torch.compile` reads its caller."""
    _import_adapter()
    return _adapter.record(function, arguments, keywords)


def made_once(function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """The result of a call that takes no tensor, as a constant of the graph."""
    _import_adapter()
    return _adapter.constant(function, arguments, keywords)


def one_node(function: Function) -> Function:
    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        return recorded(function, arguments, keywords) if is_compiling() else function(*arguments, **keywords)

    return cast(Function, call)


def never_compiled(function: Function) -> Function:
    """As `torch.compiler.disable`, which would take a second to import the compiler where nothing uses it."""

    @wraps(function)
    def call(*arguments: Any) -> Any:
        return (sys.modules["torch"].compiler.disable(function) if is_compiling() else function)(*arguments)

    return cast(Function, call)


@_at_compile_time
def _import_adapter() -> None:
    global _adapter
    _adapter = imported("semigemm.frameworks.torch.dynamo")

"""Keeps `torch.compile` from tracing into semigemm: its graph breaks at a call, which then runs as usual."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


def is_traced() -> bool:
    return "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling()


def untraced(function: Function) -> Function:
    return sys.modules["torch"].compiler.disable(function)


def eager(function: Function) -> Function:
    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        return (untraced(function) if is_traced() else function)(*arguments, **keywords)

    return cast(Function, call)

"""Numbers the Python objects that a compiled graph refers to, since a graph can hold only the numbers."""

from types import SimpleNamespace
from typing import Any

import torch
from torch._dynamo.comptime import comptime
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.variables import NestedUserFunctionVariable, UserDefinedObjectVariable

_HELD = SimpleNamespace()  # Dynamo would compile again whenever a list or a dict of them grew
_MADE_INSIDE: set[int] = set()


def hold(value: Any) -> int:
    """Keeps the object, and gives its number. Dynamo runs this as it compiles, in one thread at a time."""
    number = len(vars(_HELD))
    setattr(_HELD, f"number{number}", value)
    return number


def held(number: int) -> Any:
    return getattr(_HELD, f"number{number}")


def number_of(value: Any) -> int:
    """As `hold`, in code that Dynamo traces. The graph is compiled again for another object."""
    comptime(_hold_traced)
    return _last_number()


@torch.compiler.assume_constant_result
def is_made_inside(number: int) -> bool:
    """Whether the object is a function that the compiled one defines."""
    return number in _MADE_INSIDE


def _hold_traced(context: Any) -> None:
    traced = context.get_local("value")._i_will_not_complain_if_bc_breaks_VariableTracker().realize()
    if isinstance(traced, NestedUserFunctionVariable):
        _MADE_INSIDE.add(len(vars(_HELD)))
    if isinstance(traced, UserDefinedObjectVariable) and traced.source:
        install_guard(traced.make_guard(GuardBuilder.ID_MATCH))
        hold(traced.value)
    elif traced.is_python_constant():
        hold(traced.as_python_constant())
    elif isinstance(traced, NestedUserFunctionVariable) and not traced.closure:  # no constant in PyTorch 2.8
        hold(traced.get_function())
    else:
        context.graph_break("make semigemm's semirings and functions outside the compiled function")


@torch.compiler.assume_constant_result
def _last_number() -> int:
    return len(vars(_HELD)) - 1

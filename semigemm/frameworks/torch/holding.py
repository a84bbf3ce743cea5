"""Numbers the Python objects that a compiled graph refers to, since a graph can hold only the numbers."""

from functools import partial
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any

import torch
from torch._dynamo.comptime import comptime
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.variables import NestedUserFunctionVariable, UserDefinedObjectVariable

from semigemm.frameworks.torch.captures import watch

_ADVICE = "make semigemm's semirings and functions outside the compiled function"
_HELD = SimpleNamespace()  # Dynamo would compile again whenever a list or a dict of them grew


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


def _hold_traced(context: Any) -> None:
    traced = context.get_local("value")._i_will_not_complain_if_bc_breaks_VariableTracker().realize()
    is_made_inside = isinstance(traced, NestedUserFunctionVariable)
    if isinstance(traced, UserDefinedObjectVariable) and traced.source:
        install_guard(traced.make_guard(GuardBuilder.ID_MATCH))
        value = traced.value
    elif traced.is_python_constant():
        value = traced.as_python_constant()
    elif is_made_inside and not traced.closure:  # no constant in PyTorch 2.8
        value = traced.get_function()
    else:
        context.graph_break(_ADVICE)
    if not traced.source and any(map(_is_bound, _parts_of(value))):
        context.graph_break(_ADVICE)
    hold(value)
    watch(value, traced.source)


def _parts_of(value: Any) -> list[Any]:
    """What was put into a function as it was made."""
    if isinstance(value, partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, FunctionType):
        cells = (cell.cell_contents for cell in value.__closure__ or ())
        return [*cells, *(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
    return []


def _is_bound(value: Any) -> bool:
    """Whether a function may have values of its own. Dynamo takes two with the same code for one."""
    if isinstance(value, tuple | list):
        return any(map(_is_bound, value))
    is_local = isinstance(value, FunctionType) and "<locals>" in value.__qualname__
    return is_local or isinstance(value, partial | MethodType)


@torch.compiler.assume_constant_result
def _last_number() -> int:
    return len(vars(_HELD)) - 1

"""The Numba types of kernels, and the one way in which a primitive is declared.

A primitive is written straight into its caller as LLVM IR. Numba compiles no function for it, which is
what keeps a kernel's compile short.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import types
from numba.core.imputils import lower_builtin
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import models, register_model

from semigemm.cpu.primitives.values import INT64, Value, llvm_type


class Vector(types.Type):
    """SIMD lanes. LLVM splits a vector that is wider than a register over several."""

    def __init__(self, dtype: str, lanes: int) -> None:
        self.element, self.lanes = dtype, lanes
        super().__init__(f"{dtype}x{lanes}")


class Prefix(types.Type):
    """The first few of a vector's lanes: those that lie inside the loop."""

    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(f"prefix{lanes}")


class Pointer(types.Type):
    """The address of elements of a dtype, half floats included."""

    def __init__(self, dtype: str) -> None:
        self.element = dtype
        super().__init__(f"{dtype}_pointer")


class Point(types.Type):
    """The value of each of a step's forms at one place in its loops."""

    def __init__(self, forms: int) -> None:
        self.forms = forms
        super().__init__(f"point{forms}")


def _represent(kind: type, representation: Callable[[Any], ir.Type]) -> None:
    @register_model(kind)
    class Model(models.PrimitiveModel):
        def __init__(self, manager: Any, type_: types.Type) -> None:
            super().__init__(manager, type_, representation(type_))


_represent(Vector, lambda vector: llvm_type(vector.element, vector.lanes))
_represent(Prefix, lambda _: INT64)
_represent(Pointer, lambda _: ir.IntType(8).as_pointer())
_represent(Point, lambda point: ir.ArrayType(INT64, point.forms))


def dtype_of(type_: types.Type) -> str:
    return type_.element if isinstance(type_, Vector | Pointer) else types.unliteral(type_).name


def lanes_of(type_: types.Type | None) -> int:
    return type_.lanes if isinstance(type_, Vector | Prefix) else 0


def numba_type(dtype: str, lanes: int = 0) -> types.Type:
    return Vector(dtype, lanes) if lanes else types.boolean if dtype == "bool" else getattr(types, dtype)


Definition = Callable[..., tuple[types.Type, Callable[..., Any]] | None]


def primitive(definition: Definition, key: Any = None, *patterns: tuple[type, ...]) -> Any:
    """Declares a function for kernels, or with a `key` and `patterns` of types extends one of Python's.

    `definition` takes the arguments' types. It returns the result's type, and a function that writes the
    code from the builder and the arguments, of which numbers and vectors are `Value`s.
    """
    key = key or definition

    def generic(_: Any, args: tuple[types.Type, ...], keywords: Any) -> Any:
        if patterns and not any(all(map(isinstance, args, pattern)) for pattern in patterns):
            return None
        defined = definition(*args)
        return defined and defined[0](*args)

    def lower(context: Any, builder: ir.IRBuilder, signature: Any, args: list[ir.Value]) -> ir.Value:
        numeric = Vector, types.Number, types.Boolean
        values = [
            Value(builder, arg, dtype_of(type_)) if isinstance(type_, numeric) else arg
            for type_, arg in zip(signature.args, args, strict=True)
        ]
        defined = definition(*signature.args)
        assert defined
        result = defined[1](builder, *values)
        if result is None:
            return context.get_dummy_value()
        return result.raw if isinstance(result, Value) else result

    members = {"key": key, "generic": generic, "prefer_literal": True}
    infer_global(key, types.Function(type(f"{key.__name__}_template", (AbstractTemplate,), members)))
    for pattern in patterns or [(types.VarArg(types.Any),)]:
        lower_builtin(key, *pattern)(lower)
    return key


def named(name: str, definition: Definition) -> Any:
    """A primitive that is one of a family with a common definition."""

    def function(*args: types.Type) -> Any:
        return definition(*args)

    function.__name__ = function.__qualname__ = name
    return primitive(function)

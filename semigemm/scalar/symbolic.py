"""The stand-in for a number that a user's function is called with while it is traced."""

from collections.abc import Callable
from typing import Any, NoReturn, Protocol

import numpy as np

from semigemm.errors import SemiringError
from semigemm.scalar.build import apply, cast, const, where
from semigemm.scalar.expr import Expr
from semigemm.scalar.operations import OPERATIONS

Rule = Callable[..., Expr]


def _operation(op: str) -> Rule:
    def rule(*args: Expr) -> Expr:
        if len(args) != (arity := OPERATIONS[op].arity):
            name = "round" if op == "rint" else op
            raise SemiringError(f"it gives {name} {len(args)} arguments, and only {arity} can be traced")
        if op == "add" and all(map(_is_condition, args)):
            raise SemiringError(
                "it adds two conditions, which Python counts but NumPy takes for `or`; "
                "write p | q, or np.where(p, 1, 0) + q"
            )
        return apply(op, *args)

    return rule


def _is_condition(expr: Expr) -> bool:
    return expr.op in OPERATIONS and OPERATIONS[expr.op].rule == "compare"


def _swapped(rule: Rule) -> Rule:
    return lambda a, b: rule(b, a)


def _logical(op: str) -> Rule:
    return lambda *args: apply(op, *(cast(arg, "bool") for arg in args))


NUMPY_RULES: dict[Any, Rule] = {
    **{operation.function: _operation(op) for op, operation in OPERATIONS.items()},
    np.exp: _operation("exp"),
    np.left_shift: _operation("lshift"),
    np.right_shift: _operation("rshift"),
    np.greater: _swapped(_operation("lt")),
    np.greater_equal: _swapped(_operation("le")),
    np.logical_and: _logical("and"),
    np.logical_or: _logical("or"),
    np.logical_xor: _logical("xor"),
    np.logical_not: _logical("not"),
    np.fmod: lambda a, b: apply("mul", apply("sign", a), apply("mod", apply("abs", a), apply("abs", b))),
    np.fabs: _operation("abs"),
    np.round: _operation("rint"),
    np.positive: lambda x: x,
    np.square: lambda x: apply("mul", x, x),
    np.exp2: lambda x: apply("pow", 2.0, x),
    np.trunc: lambda x: where(apply("lt", x, 0), apply("ceil", x), apply("floor", x)),
    np.clip: lambda x, low, high: apply("min", apply("max", x, low), high),
    np.isnan: lambda x: apply("ne", x, x),
    np.isinf: lambda x: apply("eq", apply("abs", x), np.inf),
    np.isposinf: lambda x: apply("eq", x, np.inf),
    np.isneginf: lambda x: apply("eq", x, -np.inf),
    np.isfinite: lambda x: apply("lt", apply("abs", x), np.inf),
}


def as_expr(value: Any) -> Expr:
    """The expression of a traced value or a plain number."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, Symbolic):
        return value.expr
    if isinstance(value, bool | int | float | complex | np.number | np.bool_):
        return const(value)
    raise SemiringError(f"it uses a {type(value).__name__} where a number is needed")


def _applied(function: Any, args: Any, keywords: Any) -> Expr:
    if function not in NUMPY_RULES or keywords:
        raise SemiringError(
            f"numpy.{function.__name__} cannot be traced{' with keywords' if keywords else ''}; write it "
            "with operators, `if`, and elementwise functions such as np.maximum, np.exp and np.where"
        )
    return NUMPY_RULES[function](*map(as_expr, args))


def _method(function: Any, reflected: bool = False) -> Callable[..., "Symbolic"]:
    def method(self: "Symbolic", *others: Any) -> "Symbolic":
        return self._call(function, *((*others, self) if reflected else (self, *others)))

    return method


def _methods(function: Any) -> tuple[Callable[..., "Symbolic"], ...]:
    return _method(function), _method(function, reflected=True)


class Path(Protocol):
    """One run of a function that is being traced."""

    def decide(self, condition: Expr) -> bool:
        """The truth of a condition on this run."""

    def refuse(self, error: Exception) -> NoReturn:
        """Raises the error, and fails the trace even if the function catches it."""


class Symbolic:
    """Records the arithmetic done on it. Its truth is whatever the path being traced decides."""

    def __init__(self, expr: Expr, path: Path) -> None:
        self.expr, self._path = expr, path

    def _call(self, function: Any, *args: Any, **keywords: Any) -> "Symbolic":
        try:
            return Symbolic(_applied(function, args, keywords), self._path)
        except Exception as error:
            self._path.refuse(error)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **keywords: Any) -> "Symbolic":
        return self._call(ufunc if method == "__call__" else getattr(ufunc, method), *args, **keywords)

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> "Symbolic":
        if function is np.clip and len(args) == 3 and (args[1] is None or args[2] is None):
            function = np.minimum if args[1] is None else np.maximum
            args = [arg for arg in args if arg is not None]
        return self._call(function, *args, **keywords)

    def __bool__(self) -> bool:
        return self._path.decide(self.expr)

    def __getattr__(self, name: str) -> NoReturn:
        """A method that numbers do have, such as `is_integer`, must not seem to be missing."""
        error = AttributeError(f"a traced number has no attribute {name!r}")
        if not name.startswith("_") and (hasattr(int, name) or hasattr(float, name)):
            self._path.refuse(error)
        raise error

    def _needs_a_number(self, *args: Any, **keywords: Any) -> NoReturn:
        message = (
            "it asks for a plain number, as float(), int(), range(), np.array() and the math module do; "
            "write NumPy's elementwise function instead, such as np.log for math.log or np.exp for math.exp"
        )
        self._path.refuse(SemiringError(message))

    __float__ = __int__ = __index__ = __complex__ = __array__ = __hash__ = _needs_a_number
    __add__, __radd__ = _methods(np.add)
    __sub__, __rsub__ = _methods(np.subtract)
    __mul__, __rmul__ = _methods(np.multiply)
    __truediv__, __rtruediv__ = _methods(np.divide)
    __floordiv__, __rfloordiv__ = _methods(np.floor_divide)
    __mod__, __rmod__ = _methods(np.remainder)
    __divmod__, __rdivmod__ = _methods(np.divmod)
    __pow__, __rpow__ = _methods(np.power)
    __and__, __rand__ = _methods(np.bitwise_and)
    __or__, __ror__ = _methods(np.bitwise_or)
    __xor__, __rxor__ = _methods(np.bitwise_xor)
    __lshift__, __rlshift__ = _methods(np.left_shift)
    __rshift__, __rrshift__ = _methods(np.right_shift)
    __lt__, __gt__ = _methods(np.less)
    __le__, __ge__ = _methods(np.less_equal)
    __eq__, __ne__ = _method(np.equal), _method(np.not_equal)  # type: ignore[assignment]
    __neg__, __pos__, __invert__ = _method(np.negative), _method(np.positive), _method(np.invert)
    __abs__, __round__, conjugate = _method(np.absolute), _method(np.rint), _method(np.conjugate)
    __floor__, __ceil__, __trunc__ = _method(np.floor), _method(np.ceil), _method(np.trunc)
    real, imag = property(_method(np.real)), property(_method(np.imag))

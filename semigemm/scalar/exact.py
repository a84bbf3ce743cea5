"""Builds integer arithmetic that means what Python's does: it has no width, and it may be infinite.

Such an expression has the dtype `EXACT`. Besides the table's operations it has these nodes:

- `decode` reads a machine integer, whose `Bounds` it holds. A limit may stand for an infinity.
- `require` is its first argument, but has the `Fault` that it holds wherever its second is true.
- `excuse` is its first argument, but only its other arguments can give it `Fault.NO_VALUE`.
- `fails` is a condition: whether its argument has the `Fault` that it holds.

`scalar.narrowing` turns all of them into machine arithmetic.
"""

from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from math import inf

from semigemm.errors import DomainError, IntegerOverflowError
from semigemm.scalar import dtypes
from semigemm.scalar.bounds import Bounds
from semigemm.scalar.build import all_of, apply, cast, const, rebuilt, where
from semigemm.scalar.dtypes import EXACT
from semigemm.scalar.expr import Expr, fold, node
from semigemm.scalar.operations import OPERATIONS

Operate = Callable[..., Expr]
"""Applies an operation, given by name, to expressions."""

_KEEP_BOOLEANS = ("and", "or", "xor", "not", "max", "min", "fmax", "fmin", "abs", "where")
_KEEP_INTEGERS = ("floor", "ceil", "rint", "conj", "real")


class Fault(Enum):
    """A reason why an integer expression has no value. Only a branch that is taken can have one."""

    FRACTION = "dtype= asks for integers, but a value is NaN or not whole"
    ZERO_DIVISOR = "an integer is divided by zero"
    NEGATIVE_POWER = "an integer is raised to a negative power; make the base a float, as in 2.0**k"
    NEGATIVE_SHIFT = "an integer is shifted by a negative count"
    NO_VALUE = "an integer infinity meets arithmetic that has no answer, as inf - inf; pass dtype='float64'"
    OVERFLOW = (
        "an integer on the way does not fit int64; pass dtype='float64', or write floats, as in 2.0**k; "
        "a sum of products is exact with dtype=object"
    )

    @property
    def error(self) -> type[DomainError]:
        return IntegerOverflowError if self in (Fault.NO_VALUE, Fault.OVERFLOW) else DomainError


def decoded(integer: Expr, bounds: Bounds) -> Expr:
    return node("decode", (integer,), EXACT, bounds)


def required(value: Expr, fault: Fault, condition: Expr) -> Expr:
    return node("require", (value, condition), EXACT, fault)


def excused(value: Expr, arguments: Iterable[Expr]) -> Expr:
    return node("excuse", (value, *arguments), value.dtype)


def fails(value: Expr, fault: Fault) -> Expr:
    return node("fails", (value,), "bool", fault)


def is_infinity(expr: Expr) -> bool:
    """Whether this is a literal `inf` or `-inf`."""
    return expr is const(inf) or expr is const(-inf)


def computed(op: str, *args: Expr) -> Expr:
    """The operation as `build.apply` has it, except that integers never wrap and booleans count."""
    conditions, values = (args[:1], args[1:]) if op == "where" else ((), args)
    rule = OPERATIONS[op].rule
    if rule == "compare" and any(value.dtype == EXACT for value in values):
        values = tuple(const(value.value, EXACT) if is_infinity(value) else value for value in values)
    if rule == "float" or any(dtypes.kind(value.dtype) > 1 for value in values):
        return apply(op, *conditions, *values)
    if all(value.dtype == "bool" for value in values) and (op in _KEEP_BOOLEANS or rule == "compare"):
        return apply(op, *args)
    if all(arg.op == "const" and arg.dtype != EXACT for arg in args):
        return apply(op, *(const(int(arg.value)) for arg in args))
    a, b = cast(values[0], EXACT), cast(values[-1], EXACT)
    if op in _KEEP_INTEGERS or (op == "mod" and _is_boolean(a) and b.op == "const" and 1 < b.value < inf):
        return a
    if op == "ne" and _is_boolean(a) and b is const(0, EXACT):
        return a.args[0]
    if op == "imag":
        return const(0, EXACT)
    if op == "abs2":
        return apply("mul", a, a)
    if op == "pow" and b.op == "const" and abs(b.value) < inf:
        return _power(a, b.value) if b.value >= 0 else apply("pow", a, const(float(b.value)))
    return apply(op, *conditions, *(a, b)[: len(values)])


def called(results: Iterable[Expr], arguments: Mapping[Expr, Expr], operate: Operate) -> tuple[Expr, ...]:
    """The results of a traced function for these arguments, with each operation made by `operate`."""

    def visit(expr: Expr, args: list[Expr]) -> Expr:
        if expr in arguments:
            return arguments[expr]
        return operate(expr.op, *args) if expr.op in OPERATIONS else rebuilt(expr, args)

    return fold(results, visit)


def whole(number: Expr, dtype: str, truncates: bool = False) -> Expr:
    """A float as an exact integer, on its way to this dtype. Unless it `truncates`, it must be whole."""
    number = cast(number, "float64")
    # Arithmetic may have rounded a float above 2**53, and then its last digits mean nothing.
    largest = 2.0**63 if _is_given(number) or truncates else 2.0**53
    is_infinite = apply("eq", apply("abs", number), inf)
    is_small = apply("lt", apply("abs", number), largest)
    integer = cast(where(is_small, number, 0.0), "int64")
    for end in (-inf, inf):
        integer = where(apply("eq", number, end), const(end, "int64"), integer)
    value, fits = decoded(integer, Bounds.of_dtype("int64", (-inf, inf))), is_small
    if dtype == "uint64" and largest == 2.0**63:
        is_large = all_of([apply("le", largest, number), apply("lt", number, 2.0**64)])
        value = where(is_large, cast(cast(where(is_large, number, 0.0), "uint64"), EXACT), value)
        fits = apply("or", is_small, is_large)
    is_number = apply("eq", number, number)
    value = required(
        value, Fault.OVERFLOW, all_of([is_number, *(apply("not", c) for c in (fits, is_infinite))])
    )
    return (
        value if truncates else required(value, Fault.FRACTION, apply("ne", apply("floor", number), number))
    )


def _is_given(number: Expr) -> bool:
    return (number.args[0] if number.op == "cast" else number).op in ("load", "scalar", "const")


def _is_boolean(expr: Expr) -> bool:
    return expr.op == "cast" and expr.args[0].dtype == "bool"


def _power(base: Expr, exponent: int) -> Expr:
    if exponent < 2:
        return base if exponent else const(1, EXACT)
    half = _power(base, exponent // 2)
    even = apply("mul", half, half)
    return apply("mul", even, base) if exponent % 2 else even

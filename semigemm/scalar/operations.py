"""The table of operations: each one's type rule, meaning (a NumPy function) and Python spelling."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

Rule = Literal["same", "float", "compare", "bits", "real", "where"]


@dataclass(frozen=True)
class Operation:
    """One scalar operation.

    `rule` says how it is typed: the arguments are promoted together and the result is of the `same`
    dtype; is at least `float`; is boolean (`compare`); must be boolean or integer (`bits`); or is the
    `real` counterpart. `source` is how a kernel spells it, or None where `scalar.expand` rewrites it
    into others first, so that no back end meets it.
    """

    rule: Rule
    function: Callable[..., Any]
    arity: int
    source: str | None


def _quotient(a: Any, b: Any) -> Any:
    return np.floor_divide(a - np.fmod(a, b), b)


def _squared_modulus(a: Any) -> Any:
    return np.real(a) ** 2 + np.imag(a) ** 2


_ELEMENTARY = {
    "exp": np.exp, "expm1": np.expm1, "log": np.log, "log1p": np.log1p, "log2": np.log2, "log10": np.log10,
    "sqrt": np.sqrt, "sin": np.sin, "cos": np.cos, "tan": np.tan, "asin": np.arcsin, "acos": np.arccos,
    "atan": np.arctan, "sinh": np.sinh, "cosh": np.cosh, "tanh": np.tanh,
}  # fmt: skip

OPERATIONS: dict[str, Operation] = {
    "add": Operation("same", np.add, 2, "{0} + {1}"),
    "sub": Operation("same", np.subtract, 2, "{0} - {1}"),
    "mul": Operation("same", np.multiply, 2, "{0} * {1}"),
    "div": Operation("float", np.divide, 2, "{0} / {1}"),
    "neg": Operation("same", np.negative, 1, "-{0}"),
    "abs": Operation("real", np.absolute, 1, "abs({0})"),
    "pow": Operation("same", np.power, 2, "power({0}, {1})"),  # kernels meet it on floats only
    "max": Operation("same", np.maximum, 2, "maximum({0}, {1})"),  # NaN if either is
    "min": Operation("same", np.minimum, 2, "minimum({0}, {1})"),
    "lt": Operation("compare", np.less, 2, "{0} < {1}"),
    "le": Operation("compare", np.less_equal, 2, "{0} <= {1}"),
    "eq": Operation("compare", np.equal, 2, "{0} == {1}"),
    "ne": Operation("compare", np.not_equal, 2, "{0} != {1}"),
    "and": Operation("bits", np.bitwise_and, 2, "{0} & {1}"),
    "or": Operation("bits", np.bitwise_or, 2, "{0} | {1}"),
    "xor": Operation("bits", np.bitwise_xor, 2, "{0} ^ {1}"),
    "not": Operation("bits", np.invert, 1, "invert({0})"),
    "where": Operation("where", np.where, 3, "where({0}, {1}, {2})"),
    **{name: Operation("float", function, 1, name + "({0})") for name, function in _ELEMENTARY.items()},
    "atan2": Operation("float", np.arctan2, 2, "atan2({0}, {1})"),
    "hypot": Operation("float", np.hypot, 2, "hypot({0}, {1})"),
    "copysign": Operation("float", np.copysign, 2, "copysign({0}, {1})"),
    "floor": Operation("same", np.floor, 1, "floor({0})"),  # these three meet kernels on floats only
    "ceil": Operation("same", np.ceil, 1, "ceil({0})"),
    "rint": Operation("same", np.rint, 1, "rint({0})"),
    # Only the compiler writes the next five, where it knows that their conditions hold.
    "decay": Operation("float", np.exp, 1, "decay({0})"),  # exp of x <= 0 or NaN; may flush subnormals
    "quot": Operation("same", _quotient, 2, "quotient({0}, {1})"),  # C's integer /, by neither 0 nor -1
    "rem": Operation("same", np.fmod, 2, "remainder({0}, {1})"),  # C's % likewise, and fmod on floats
    "shl": Operation("bits", np.left_shift, 2, "{0} << {1}"),  # by less than the dtype's width
    "shr": Operation("bits", np.right_shift, 2, "{0} >> {1}"),
    "lshift": Operation("bits", np.left_shift, 2, None),
    "rshift": Operation("bits", np.right_shift, 2, None),
    "floordiv": Operation("same", np.floor_divide, 2, None),
    "mod": Operation("same", np.remainder, 2, None),
    "fmax": Operation("same", np.fmax, 2, None),
    "fmin": Operation("same", np.fmin, 2, None),
    "sign": Operation("same", np.sign, 1, None),
    "logaddexp": Operation("float", np.logaddexp, 2, None),
    "conj": Operation("same", np.conjugate, 1, None),
    "real": Operation("real", np.real, 1, None),
    "imag": Operation("real", np.imag, 1, None),
    "abs2": Operation("real", _squared_modulus, 1, None),
}


def is_costly(op: str) -> bool:
    """Whether this is a division or an elementary function, which takes many instructions."""
    return op in ("pow", "quot", "rem") or (op in OPERATIONS and OPERATIONS[op].rule == "float")

"""Rewrites expressions into the real, machine-sized operations that kernels have."""

from collections.abc import Callable, Iterable

from semigemm.errors import DomainError
from semigemm.scalar import dtypes
from semigemm.scalar.build import apply, cast, const, where
from semigemm.scalar.dtypes import WEAK
from semigemm.scalar.expr import Expr, fold, node
from semigemm.scalar.pairs import COMPLEX_RULES, WIDE_RULES, Parts, cast_parts, part_dtypes, split_constant

_LEAVES = ("var", "index", "scalar", "size", "load")


def expand(roots: Iterable[Expr], split: Callable[[Expr, list[Expr]], Parts]) -> tuple[Parts, ...]:
    """The parts of each root: one expression, or two for a complex number or an int128.

    `split(leaf, subscripts)` gives the parts of every leaf but a constant.
    """

    def visit(expr: Expr, args: list[Parts]) -> Parts:
        dtype = WEAK.get(expr.dtype, expr.dtype)
        if expr.op == "const":
            return split_constant(expr.value, dtype)
        if expr.op in _LEAVES:
            return split(node(expr.op, expr.args, dtype, expr.value), [parts[0] for parts in args])
        source = WEAK.get(expr.args[-1].dtype, expr.args[-1].dtype)
        if expr.op == "cast":
            return cast_parts(args[0], source, dtype)
        if expr.op == "where":
            return tuple(where(args[0][0], yes, no) for yes, no in zip(args[1], args[2], strict=True))
        if len(part_dtypes(source)) == 1:
            return (_simple(expr.op, *(parts[0] for parts in args)),)
        rules = WIDE_RULES if source == "int128" else COMPLEX_RULES
        if expr.op == "pow" and (exponent := _whole_number(expr.args[1])) is not None:
            one = split_constant(1, source)
            power = _by_squaring(args[0], abs(exponent), one, rules["mul"])
            return rules["div"](one, power) if exponent < 0 else power
        if expr.op not in rules:
            raise DomainError(f"'{expr.op}' is not supported on {source}")
        return rules[expr.op](*args)

    return fold(roots, visit)


def _simple(op: str, *args: Expr) -> Expr:
    if op in ("floor", "ceil", "rint") and not dtypes.is_float(args[0].dtype):
        return args[0]
    if op == "abs" and args[0].dtype.startswith(("uint", "bool")):
        return args[0]
    return _RULES[op](*args) if op in _RULES else apply(op, *args)


def _whole_number(expr: Expr) -> int | None:
    small = expr.op == "const" and expr.value == expr.value.real and abs(expr.value) <= 64
    return int(expr.value.real) if small and expr.value.real % 1 == 0 else None


def _by_squaring(base: Parts, exponent: int, one: Parts, times: Callable[[Parts, Parts], Parts]) -> Parts:
    if exponent < 2:
        return base if exponent else one
    even = _by_squaring(times(base, base), exponent // 2, one, times)
    return times(even, base) if exponent % 2 else even


def _power(base: Expr, exponent: Expr) -> Expr:
    one, whole = const(1, base.dtype), _whole_number(exponent)
    if whole is not None and whole >= 0 and (whole <= 4 or dtypes.is_integer(base.dtype)):
        return _by_squaring((base,), whole, (one,), lambda a, b: (apply("mul", *a, *b),))[0]
    if dtypes.is_float(base.dtype):
        return apply("sqrt", base) if exponent is const(0.5, base.dtype) else apply("pow", base, exponent)
    result, square = one, base
    for bit in range(8 * dtypes.itemsize(base.dtype) - dtypes.is_signed(base.dtype)):
        result = where(apply("and", exponent, 1 << bit), apply("mul", result, square), result)
        square = apply("mul", square, square)
    vanishes = apply("and", apply("lt", exponent, 0), apply("ne", apply("abs", base), 1))
    return where(vanishes, 0, result)


def _divide(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """NumPy's floor division and remainder, from C's."""
    if dtypes.is_float(a.dtype):
        rest = apply("rem", a, b)
        quotient = apply("rint", apply("div", apply("sub", a, rest), b))
        quotient = where(apply("eq", b, 0), apply("div", a, b), quotient)
    else:
        by_zero = apply("eq", b, 0)
        by_minus_one = apply("eq", b, -1) if dtypes.is_signed(b.dtype) else const(False)
        safe = where(apply("or", by_zero, by_minus_one), 1, b)
        rest = apply("rem", a, safe)
        quotient = where(by_zero, 0, where(by_minus_one, apply("neg", a), apply("quot", a, safe)))
    wraps = apply("and", apply("ne", rest, 0), apply("ne", apply("lt", rest, 0), apply("lt", b, 0)))
    return where(wraps, apply("sub", quotient, 1), quotient), where(wraps, apply("add", rest, b), rest)


def _shift(op: str, a: Expr, count: Expr) -> Expr:
    bits = 8 * dtypes.itemsize(a.dtype)
    beyond = apply("shr", a, bits - 1) if op == "shr" and dtypes.is_signed(a.dtype) else 0
    within = apply("and", apply("le", 0, count), apply("lt", count, bits))
    return where(within, apply(op, a, apply("and", count, bits - 1)), beyond)


def _ignoring_nan(op: str, a: Expr, b: Expr) -> Expr:
    return where(apply("ne", a, a), b, where(apply("ne", b, b), a, apply(op, a, b)))


def _sign(x: Expr) -> Expr:
    unit = apply("sub", cast(apply("lt", 0, x), x.dtype), cast(apply("lt", x, 0), x.dtype))
    return where(apply("ne", x, x), x, unit)


def _logaddexp(a: Expr, b: Expr) -> Expr:
    gap = where(apply("eq", a, b), 0, apply("neg", apply("abs", apply("sub", a, b))))
    return apply("add", apply("max", a, b), apply("log1p", apply("exp", gap)))


_RULES: dict[str, Callable[..., Expr]] = {
    "pow": _power,
    "floordiv": lambda a, b: _divide(a, b)[0],
    "mod": lambda a, b: _divide(a, b)[1],
    "lshift": lambda a, count: _shift("shl", a, count),
    "rshift": lambda a, count: _shift("shr", a, count),
    "fmax": lambda a, b: _ignoring_nan("max", a, b),
    "fmin": lambda a, b: _ignoring_nan("min", a, b),
    "sign": _sign,
    "logaddexp": _logaddexp,
    "conj": lambda x: x,
    "real": lambda x: x,
    "imag": lambda x: const(0, x.dtype),
    "abs2": lambda x: apply("mul", x, x),
}

"""Turns exact integer arithmetic into machine arithmetic, in dtypes that its bounds prove wide enough.

    (decode(a, 0:255) - decode(b, 0:255))**2      with a and b of uint8, becomes
    int32(int16(a) - int16(b))**2

What may go wrong, such as a division by zero or a value too large for any dtype, is kept beside each value.
"""

from collections.abc import Iterable
from typing import NamedTuple

from semigemm.scalar import dtypes
from semigemm.scalar.bounds import Bounds, bounds_of, hull, unclipped
from semigemm.scalar.build import FALSE, apply, cast, const, rebuilt, where
from semigemm.scalar.dtypes import EXACT, WEAK
from semigemm.scalar.exact import Fault
from semigemm.scalar.expr import Expr, fold, walk
from semigemm.scalar.machine import Faults, Integer, both, either, operated
from semigemm.scalar.operations import OPERATIONS

MODULAR = ("add", "sub", "mul", "neg", "and", "or", "xor", "not", "where")
"""The operations whose low bits depend only on their arguments' low bits."""

_LADDER = ("int16", "int32", "int64", "uint64", "int128")


class Narrowed(NamedTuple):
    """An expression with no exact integer in it. Where it has one of its faults, its value means nothing."""

    value: Expr
    faults: Faults


def narrowed(roots: Iterable[Expr]) -> tuple[Expr, ...]:
    """The values of expressions that are not exact integers themselves, but may have some inside."""
    roots = tuple(roots)
    if not has_integers(roots):
        return roots
    narrower = Narrower()
    return tuple(narrower(root).value for root in roots)


def possible_faults(roots: Iterable[Expr]) -> set[Fault]:
    roots, narrower = tuple(roots), Narrower()
    return {fault for root in roots for fault in narrower(root).faults} if has_integers(roots) else set()


def has_integers(roots: Iterable[Expr]) -> bool:
    return any(expr.dtype == EXACT for expr in walk(roots))


def holding(bounds: Bounds, candidates: Iterable[str], least_size: int = 1) -> str:
    """The first candidate that holds the bounds, or else the narrowest of this size or more that does."""
    ladder = (dtype for dtype in _LADDER if dtypes.itemsize(dtype) >= least_size)
    return next((dtype for dtype in (*candidates, *ladder) if bounds.fits(dtype)), "int128")


class Narrower:
    """Narrows expressions that may share parts. Whatever the `preferred` dtype holds is given that dtype."""

    def __init__(self, preferred: str | None = None) -> None:
        self._preferred = [preferred] if preferred else []
        self._done: dict[Expr, Narrowed] = {}

    def __call__(self, root: Expr) -> Narrowed:
        for expr in walk([root], self._done.__contains__):
            if expr not in self._done:
                value, faults = self._visit(expr, [self._done[arg] for arg in expr.args])
                self._done[expr] = Narrowed(value, {f: c for f, c in faults.items() if c is not FALSE})
        return self._done[root]

    def integer(self, root: Expr) -> Integer:
        return Integer(self(root).value, bounds_of(root))

    def wrapped(self, root: Expr, dtype: str) -> Narrowed:
        """An exact integer in this dtype: the value if it fits, and otherwise its low bits.

        A sum or a product may then wrap on the way, so none of it needs a wider dtype.
        """

        def is_leaf(expr: Expr) -> bool:
            if expr.dtype != EXACT or expr.op not in MODULAR or bounds_of(expr).infinities:
                return True
            return dtypes.itemsize(self(expr).value.dtype) < dtypes.itemsize(dtype)

        def visit(expr: Expr, args: list[Narrowed]) -> Narrowed:
            if args:
                return Narrowed(apply(expr.op, *(arg.value for arg in args)), _inherited(expr, args))
            own = self(expr)
            return own._replace(value=self.integer(expr).to(dtype)) if expr.dtype == EXACT else own

        return fold([root], visit, is_leaf)[0]

    def _visit(self, expr: Expr, args: list[Narrowed]) -> Narrowed:
        if expr.op == "fails":
            return Narrowed(args[0].faults.get(expr.value, FALSE), {})
        if expr.op == "require":
            return Narrowed(args[0].value, _merged([_inherited(expr, args), {expr.value: args[1].value}]))
        if expr.op == "excuse":
            given = either(arg.faults.get(Fault.NO_VALUE, FALSE) for arg in args[1:])
            return Narrowed(args[0].value, {**args[0].faults, Fault.NO_VALUE: given})
        if expr.dtype == EXACT and expr.op in ("const", "decode", "cast"):
            return Narrowed(self._leaf(expr, args), _inherited(expr, args))
        if expr.dtype == EXACT:
            return self._operation(expr, args)
        if not any(arg.dtype == EXACT for arg in expr.args):
            return Narrowed(rebuilt(expr, (arg.value for arg in args)), _inherited(expr, args))
        if expr.op == "cast":  # to a machine integer only where the value is known to fit it
            value = self.integer(expr.args[0]).to(WEAK.get(expr.dtype, expr.dtype))
            return Narrowed(cast(value, expr.dtype), args[0].faults)
        return Narrowed(self._comparison(expr), _inherited(expr, args))

    def _leaf(self, expr: Expr, args: list[Narrowed]) -> Expr:
        bounds = bounds_of(expr)
        if expr.op == "const":
            return const(expr.value, holding(bounds, self._preferred))
        given = args[0].value
        given = cast(given, {"bool": "int8", "int": "int64"}.get(given.dtype, given.dtype))
        return Integer(given, bounds).to(next(filter(bounds.fits, self._preferred), given.dtype))

    def _common_dtype(self, args: list[Integer], *others: Bounds) -> str:
        """A dtype that holds these values and bounds. That of the widest argument saves conversions."""
        found = [arg.value.dtype for arg in args if arg.value.op != "const"]
        size = min(max(map(dtypes.itemsize, found), default=1), 8)
        widest = (dtype for dtype in found if dtypes.itemsize(dtype) == size)
        return holding(hull(*(arg.bounds for arg in args), *others), (*self._preferred, *widest), size)

    def _comparison(self, expr: Expr) -> Expr:
        assert OPERATIONS[expr.op].rule == "compare"
        a, b = map(self.integer, expr.args)
        for x, constant in ((a, expr.args[1]), (b, expr.args[0])):
            if expr.op == "eq" and constant.op == "const" and bounds_of(constant).infinities:
                return x.is_infinite(constant.value)
        dtype = self._common_dtype([a, b])
        return apply(expr.op, a.to(dtype), b.to(dtype))

    def _operation(self, expr: Expr, args: list[Narrowed]) -> Narrowed:
        integers = [self.integer(arg) for arg in expr.args if arg.dtype == EXACT]
        bounds = unclipped(expr, [integer.bounds for integer in integers])
        dtype = self._common_dtype(integers, bounds)
        if expr.op == "where":
            value = where(args[0].value, *(integer.to(dtype) for integer in integers))
            return Narrowed(value, _inherited(expr, args))
        if dtype == "int128" and (mask := _mask(expr)) is not None and not integers[0].bounds.infinities:
            bits, faults = self.wrapped(
                expr.args[0], "uint64"
            )  # as of a hash, whose high bits are not needed
            return Narrowed(apply("and", bits, const(mask, "uint64")), faults)
        value, own = operated(expr.op, integers, bounds, dtype)
        inherited = dict(_inherited(expr, args))
        own = _when(
            apply("not", either(inherited.values())), own
        )  # a divisor that overflowed may look like 0
        if expr.op == "mul" and Fault.OVERFLOW in inherited:  # zero times any integer is zero
            pairs = zip(integers, args, strict=True)
            is_zero = either(both(x.is_zero, apply("not", either(arg.faults.values()))) for x, arg in pairs)
            inherited[Fault.OVERFLOW] = both(inherited[Fault.OVERFLOW], apply("not", is_zero))
        return Narrowed(value, _merged([inherited, own]))


def _mask(expr: Expr) -> int | None:
    """The low bits, of at most 64, that a `&` or a `%` by a power of two keeps."""
    constant = expr.args[-1]
    if expr.op not in ("and", "mod") or constant.op != "const" or not 0 < constant.value <= 2**64:
        return None
    if expr.op == "and":
        return constant.value if constant.value < 2**64 else None
    return constant.value - 1 if constant.value.bit_count() == 1 else None


def _inherited(expr: Expr, args: list[Narrowed]) -> Faults:
    """The arguments' faults, less those in a branch that is not taken or a condition that is not needed."""
    if not any(arg.faults for arg in args):
        return {}
    if expr.op == "where":
        (condition, own), yes, no = args
        return _merged([own, _when(condition, yes.faults), _when(apply("not", condition), no.faults)])
    if expr.dtype == "bool" and expr.op in ("and", "or"):

        def leaves_open(arg: Narrowed) -> Expr:
            return either([arg.value if expr.op == "and" else apply("not", arg.value), *arg.faults.values()])

        return _merged(_when(leaves_open(other), own.faults) for own, other in (args, args[::-1]))
    return _merged(arg.faults for arg in args)


def _when(condition: Expr, faults: Faults) -> Faults:
    return {fault: both(condition, occurs) for fault, occurs in faults.items()}


def _merged(parts: Iterable[Faults]) -> Faults:
    parts = list(parts)
    present = (fault for fault in Fault if any(fault in part for part in parts))
    return {fault: either(part.get(fault, FALSE) for part in parts) for fault in present}

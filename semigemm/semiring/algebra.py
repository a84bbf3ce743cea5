"""A semiring at given dtypes: typed zero, plus and times, and the rules that keep integers exact."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from semigemm.errors import DomainError
from semigemm.scalar import dtypes
from semigemm.scalar.build import FALSE, any_of, apply, cast, const, where
from semigemm.scalar.dtypes import WEAK
from semigemm.scalar.expr import Expr, variables, walk
from semigemm.scalar.pairs import WIDE_RULES
from semigemm.semiring.accumulator import Accumulator, Element, folding, log_sum_exp
from semigemm.semiring.definition import Semiring
from semigemm.semiring.infinities import ARITHMETIC, carried, extended

_LOGIC = ("var", "const", "where", "and", "or", "not", "cast")  # a traced function casts only to bool
_ORDERING = ("max", "min", "fmax", "fmin", "lt", "le", "logaddexp")


@dataclass(frozen=True)
class Algebra:
    """Elements come in with `dtypes`, are `lift`ed to the `working` dtypes, combined, and `lower`ed again.

    On integers an infinite zero is the dtype's limit. A field that plus compares, and that has
    arithmetic done on it, is `exact`: it is worked in a wider dtype, where that zero absorbs and nothing
    wraps, and a result that does not fit is a `misfit`.
    """

    semiring: Semiring
    dtypes: tuple[str, ...]
    working: tuple[str, ...]
    exact: tuple[bool, ...]

    @cached_property
    def zero(self) -> Element:
        return tuple(map(identity, self.semiring._zero, self.working))

    @cached_property
    def one(self) -> Element:
        return tuple(map(identity, self.semiring._one, self.working))

    def plus(self, a: Element, b: Element) -> Element:
        return tuple(map(cast, extended(self.semiring._plus, (*a, *b), self.semiring), self.working))

    def times(self, a: Element, b: Element) -> Element:
        product = list(map(cast, extended(self.semiring._times, (*a, *b), self.semiring), self.working))
        for at in (at for at, exact in enumerate(self.exact) if exact):
            if _uses(self.semiring._times.results[at], "mul"):  # saturate, or a long product would wrap
                low, high = dtypes.limits(self.dtypes[at])
                saturated = apply("min", apply("max", product[at], low - 1), high + 1)
                product[at] = where(self._is_sentinel(at, product[at]), product[at], saturated)
        return tuple(product)

    def lift(self, element: Element) -> Element:
        return tuple(self.convert(at, field, self.working[at]) for at, field in enumerate(element))

    def lower(self, element: Element, into: tuple[str, ...]) -> Element:
        """The element in these dtypes. A misfit saturates."""
        lowered = []
        for at, (field, dtype) in enumerate(zip(element, into, strict=True)):
            nearest = field
            if self._can_misfit(at, field, dtype):
                low, high = self.finite_range(at, dtype)
                low, high = max(low, dtypes.limits(field.dtype)[0]), min(high, dtypes.limits(field.dtype)[1])
                nearest = apply("min", apply("max", field, low), high)
            lowered.append(self.convert(at, field, dtype, nearest))
        return tuple(lowered)

    def misfit(self, element: Element, into: tuple[str, ...]) -> Expr:
        """Whether some field is finite and beyond the finite range of its dtype in `into`."""
        conditions = []
        for at, (field, dtype) in enumerate(zip(element, into, strict=True)):
            if self._can_misfit(at, field, dtype):
                (low, high), (least, greatest) = self.finite_range(at, dtype), dtypes.limits(field.dtype)
                under = apply("lt", field, low) if low > least else FALSE
                over = apply("lt", high, field) if high < greatest else FALSE
                infinite = any_of(self._infinite_ends(at, field))
                conditions.append(apply("and", apply("or", under, over), apply("not", infinite)))
            elif _is_truncated(field, dtype) and _is_compared(self.semiring, at):
                low, high = self.finite_range(at, dtype)
                inside = apply("and", apply("lt", low - 1, field), apply("lt", field, high + 1))  # NaN is not
                conditions.append(apply("not", any_of([inside, *self._infinite_ends(at, field)])))
        return any_of(conditions)

    def convert(self, at: int, field: Expr, dtype: str, value: Expr | None = None) -> Expr:
        """`value` (by default the field) in another dtype, where an infinite zero or one stays what it is."""
        converted = cast(value or field, dtype)
        if field.dtype not in (dtype, "bool") and any(map(dtypes.is_integer, (dtype, field.dtype))):
            ends = self.semiring._one[at], self.semiring._zero[at]
            return carried((end.real for end in ends if end in (math.inf, -math.inf)), field, converted)
        return converted

    def finite_range(self, at: int, dtype: str) -> tuple[int, int]:
        """The values of an integer dtype that do not stand for an infinite zero."""
        (low, high), zero = dtypes.limits(dtype), self.semiring._zero[at]
        if not (dtypes.is_signed(dtype) or self.exact[at]):
            return low, high  # with no sum for it to absorb, an unsigned limit is an ordinary number too
        return low + (zero == -math.inf), high - (zero == math.inf)

    @cached_property
    def accumulator(self) -> Accumulator:
        if self.semiring._plus.operation == "logaddexp" and self.semiring._zero == (-math.inf,):
            return log_sum_exp(self.working[0])
        return folding(self.zero, self.plus)

    def without_times(self) -> "Algebra":
        """The algebra of a lone factor, which cannot overflow unless plus computes."""
        if _plus_computes(self.semiring):
            return self
        working = (
            d if exact else w for d, w, exact in zip(self.dtypes, self.working, self.exact, strict=True)
        )
        return replace(self, working=tuple(working), exact=(False,) * len(self.exact))

    def _is_sentinel(self, at: int, field: Expr) -> Expr:
        return _is_infinite(self.semiring._zero[at], field)

    def _infinite_ends(self, at: int, field: Expr) -> list[Expr]:
        return [_is_infinite(end, field) for end in (self.semiring._zero[at], self.semiring._one[at])]

    def _can_misfit(self, at: int, field: Expr, dtype: str) -> bool:
        integers = dtypes.is_integer(field.dtype) and dtypes.is_integer(dtype) and field.dtype != dtype
        return integers and _is_compared(self.semiring, at)


@lru_cache(maxsize=1024)
def algebra_for(semiring: Semiring, given: tuple[str, ...]) -> Algebra:
    """The algebra of elements with at least these dtypes: a semiring that needs floats gets them."""
    kinds = [dtypes.promote(d, "bool") for d in given]
    for _ in range(len(given) + 2):
        kinds = [dtypes.computed_in(WEAK.get(dtype, dtype)) for dtype in kinds]
        pair = *variables("a", kinds), *variables("b", kinds)
        plus, times = (extended(f, pair, semiring) for f in (semiring._plus, semiring._times))
        results = list(zip(plus, times, strict=True))
        needed = zip(kinds, results, semiring._zero, semiring._one, strict=True)
        kinds = [dtypes.promote(d, p.dtype, t.dtype, _least_dtype(z, o)) for d, (p, t), z, o in needed]
    fields = range(len(kinds))
    if any(dtypes.is_complex(kinds[at]) and _is_compared(semiring, at) for at in fields):
        raise DomainError(
            f"semiring {semiring.name} does not take {', '.join(kinds)}: complex numbers have no order"
        )
    exact = [dtypes.is_integer(kinds[at]) and _can_overflow(semiring, at) for at in fields]

    def working(at: int) -> str:
        if all(result.dtype == "bool" for result in results[at]):
            return "bool"
        return _wider(semiring, at, kinds[at]) if exact[at] else kinds[at]

    return Algebra(semiring, tuple(kinds), tuple(map(working, fields)), tuple(exact))


def combined(semiring: Semiring, old: Element, new: Element) -> Element:
    """`old ⊕ new`, in their common dtypes."""
    if not _plus_computes(semiring):
        return extended(semiring._plus, (*old, *new), semiring)
    common = tuple(dtypes.promote(a.dtype, b.dtype) for a, b in zip(old, new, strict=True))
    algebra = algebra_for(semiring, common)
    return algebra.lower(algebra.plus(algebra.lift(old), algebra.lift(new)), algebra.dtypes)


def identity(value: complex, dtype: str) -> Expr:
    """A zero or a one in a dtype. As in C, -1 is an unsigned dtype's greatest value."""
    return const(math.inf if value == -1 and dtype.startswith("uint") else value, dtype)


def _is_infinite(end: complex, field: Expr) -> Expr:
    """Whether the field is this zero or one, if that is an infinity."""
    return apply("eq", field, identity(end, field.dtype)) if abs(end) == math.inf else FALSE


def _is_truncated(field: Expr, dtype: str) -> bool:
    return dtypes.is_float(field.dtype) and dtypes.is_integer(dtype)


def _least_dtype(*identities: complex) -> str:
    if any(isinstance(value, complex) for value in identities):
        return "complex"
    return "bool" if all(math.isinf(value.real) or value.real % 1 == 0 for value in identities) else "float"


def _uses(result: Expr, *ops: str) -> bool:
    return any(expr.op in ops for expr in walk([result]))


@lru_cache(maxsize=1024)
def _is_compared(semiring: Semiring, at: int) -> bool:
    """Whether plus orders elements by this field."""
    plus = semiring._plus
    comparisons = (expr for expr in walk(plus.results) if expr.op in _ORDERING)
    return any(plus.arguments[at] in walk(expr.args) for expr in comparisons)


def _plus_computes(semiring: Semiring) -> bool:
    """Whether plus does arithmetic on a field that it compares, as `a if a - b > 0 else b` does."""
    results = enumerate(semiring._plus.results)
    return any(_is_compared(semiring, at) and _uses(result, *ARITHMETIC) for at, result in results)


def _can_overflow(semiring: Semiring, at: int) -> bool:
    results = semiring._plus.results[at], semiring._times.results[at]
    if not (_is_compared(semiring, at) and any(_uses(result, *ARITHMETIC) for result in results)):
        return False
    others = {expr.op for expr in walk(results)} - {*WIDE_RULES, *_LOGIC, "fmax", "fmin"}
    if others and abs(semiring._zero[at]) == math.inf:
        raise DomainError(
            f"semiring {semiring.name} cannot keep its infinite zero through '{min(others)}' on integers; "
            "pass floats, or a float dtype="
        )
    return not others


def _wider(semiring: Semiring, at: int, dtype: str) -> str:
    multiplies = _uses(semiring._times.results[at], "mul")
    if multiplies and dtype == "uint64":
        raise DomainError(f"semiring {semiring.name} cannot check uint64 products for overflow; use int64")
    return "int128" if dtypes.itemsize(dtype) == 8 or (multiplies and dtype == "uint32") else "int64"

"""A semiring at given dtypes: its typed zero, plus and times."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

from semigemm.errors import DomainError, SemiringError
from semigemm.scalar import dtypes
from semigemm.scalar.bounds import Bounds, bounds_of
from semigemm.scalar.build import cast, const
from semigemm.scalar.dtypes import EXACT, WEAK
from semigemm.scalar.encoding import Encoding
from semigemm.scalar.exact import called, computed, excused, is_infinity
from semigemm.scalar.expr import Expr, variables, walk
from semigemm.scalar.trace import Traced
from semigemm.semiring import laws
from semigemm.semiring.accumulator import Accumulator, Element, folding, log_sum_exp
from semigemm.semiring.definition import Semiring
from semigemm.semiring.traits import Traits

_ORDERING = ("max", "min", "fmax", "fmin", "lt", "le", "logaddexp")


@dataclass(frozen=True)
class Algebra:
    """Elements come in with `dtypes`, are `lift`ed to the `working` dtypes, and are combined to a `result`.

    An integer field's dtype is `EXACT`. Kernels can work on it once `semiring.integers` has bounded it.
    """

    semiring: Semiring
    dtypes: tuple[str, ...]
    working: tuple[str, ...]
    has_reducer: bool = False  # see `stored_as`

    @property
    def traits(self) -> Traits:
        return self.semiring.traits

    @cached_property
    def is_selective(self) -> bool:
        """Whether plus returns one of its arguments, so that one term of a reduction wins."""
        return laws.is_selective(self.semiring._plus, self.working)

    @cached_property
    def is_idempotent(self) -> bool:
        """Whether a ⊕ a = a, as far as samples show."""
        return laws.is_idempotent(self.semiring._plus, self.working)

    @cached_property
    def ignores_repeats(self) -> bool:
        """Whether a ⊕ a = a is proved, so that a reduction may take a term twice."""
        if self.working == ("bool",):  # the samples then include every element
            return self.is_idempotent
        return laws.is_idempotent_by_form(self.semiring._plus)

    def require_selective(self) -> None:
        """Refuses arg unless one term wins."""
        if not self.is_selective:
            raise SemiringError(
                "arg needs a plus that picks one of its arguments, as max and min do; "
                f"that of {self.semiring.name} does not, so no one term wins"
            )

    @cached_property
    def exact_zero(self) -> Element:
        return tuple(map(const, self.semiring._zero, self.dtypes))

    @cached_property
    def exact_one(self) -> Element:
        return tuple(map(const, self.semiring._one, self.dtypes))

    @cached_property
    def zero(self) -> Element:
        return self.lift(self.exact_zero)

    @cached_property
    def one(self) -> Element:
        return self.lift(self.exact_one)

    def lift(self, element: Element) -> Element:
        return tuple(map(cast, element, self.working))

    def plus(self, a: Element, b: Element) -> Element:
        return tuple(map(cast, add(self.semiring, a, b), self.working))

    def times(self, a: Element, b: Element) -> Element:
        return tuple(map(cast, multiply(self.semiring, a, b), self.working))

    def result(self, element: Element) -> Element:
        return tuple(map(cast, element, self.dtypes))

    def stored_as(self, at: int, dtype: str) -> Encoding:
        return stored_as(self.semiring, at, dtype, self.has_reducer)

    @cached_property
    def accumulator(self) -> Accumulator:
        if self.traits.is_log_sum and self.traits.zero == (-math.inf,):
            return log_sum_exp(self.working[0])
        return folding(self.zero, self.plus)


@lru_cache(maxsize=1024)
def algebra_for(
    semiring: Semiring, given: tuple[str, ...], adds: bool = True, multiplies: bool = True
) -> Algebra:
    """The algebra of elements with at least these dtypes: a semiring that needs floats gets them.

    Booleans become integers if the plus that `adds`, or the times that `multiplies`, does arithmetic on them.
    """
    kinds = [EXACT if dtypes.is_integer(dtype) else dtype for dtype in given]
    for _ in range(len(given) + 2):
        kinds = [dtypes.computed_in(WEAK.get(dtype, dtype)) for dtype in kinds]
        pair = *variables("a", kinds), *variables("b", kinds)
        sums, products = applied(semiring._plus, pair), applied(semiring._times, pair)
        for at, (zero, one) in enumerate(zip(semiring._zero, semiring._one, strict=True)):
            results = (sums[at].dtype, adds), (products[at].dtype, multiplies)
            needed = [dtype for dtype, is_used in results if is_used or not dtypes.is_integer(dtype)]
            kind = dtypes.promote(kinds[at], *needed, _least_dtype(zero, one))
            is_logical = sums[at].dtype == products[at].dtype == "bool"
            kinds[at] = "bool" if is_logical else EXACT if dtypes.is_integer(kind) else kind
    if any(dtypes.is_complex(kind) and _is_compared(semiring, at) for at, kind in enumerate(kinds)):
        raise DomainError(
            f"semiring {semiring.name} does not take {', '.join(kinds)}: complex numbers have no order"
        )
    return Algebra(semiring, tuple(kinds), tuple(kinds))


def applied(function: Traced, fields: Element) -> Element:
    """A semiring's function of two elements' fields. Among integers, a literal infinity is an integer too."""

    def operate(op: str, *args: Expr) -> Expr:
        if any(arg.dtype == EXACT for arg in args):
            args = tuple(const(arg.value, EXACT) if is_infinity(arg) else arg for arg in args)
        return computed(op, *args)

    return called(function.results, dict(zip(function.arguments, fields, strict=True)), operate)


def add(semiring: Semiring, a: Element, b: Element) -> Element:
    return _on_elements(semiring, semiring._plus, (*a, *b))


def multiply(semiring: Semiring, a: Element, b: Element) -> Element:
    return _on_elements(semiring, semiring._times, (*a, *b))


def _on_elements(semiring: Semiring, function: Traced, fields: Element) -> Element:
    """A function may subtract the zero from itself, as `a if a - b > 0 else b` does, and still be right."""
    results = applied(function, fields)
    met = {end for field in fields if field.dtype == EXACT for end in bounds_of(field).infinities}
    if not met or not met.issubset((*semiring._zero, *semiring._one)):
        return results
    return tuple(excused(result, fields) for result in results)


def stored_as(semiring: Semiring, at: int, dtype: str, has_reducer: bool) -> Encoding:
    """How an integer or boolean array holds a field: which of its limits stand for infinities."""
    ends = infinities(semiring, at)
    if dtype == "bool":
        return Encoding(dtype, Bounds(0, 1, ends))
    if not dtypes.is_signed(dtype):
        ends = frozenset() if has_reducer else ends - {-math.inf}
    return Encoding(dtype, Bounds.of_dtype(dtype, ends))


@lru_cache(maxsize=1024)
def infinities(semiring: Semiring, at: int) -> frozenset[float]:
    """The field's zero and one, where they are infinite, unless plus would make floats of integers anyway."""
    if at >= len(semiring._zero):  # a further field, which a finaliser has made
        return frozenset()
    fields = variables("x", [EXACT] * semiring._plus.width)
    if applied(semiring._plus, fields)[at].dtype != EXACT:
        return frozenset()
    return frozenset(end for end in (semiring._zero[at], semiring._one[at]) if end in (math.inf, -math.inf))


@lru_cache(maxsize=1024)
def sources(semiring: Semiring, at: int) -> frozenset[int]:
    """The fields whose values plus or times may bring into this one, other than through a condition."""
    found, count = {at}, len(semiring._zero)
    for function in (semiring._plus, semiring._times):
        reached = values_in(function.results[at])
        found |= {n % count for n, argument in enumerate(function.arguments) if argument in reached}
    return frozenset(found)


def values_in(root: Expr) -> set[Expr]:
    """The nodes under `root`, less those that are only in a subscript or in the condition of a `where`."""
    found, pending = set(), [root]
    while pending:
        if (expr := pending.pop()) not in found:
            found.add(expr)
            pending += () if expr.op == "load" else expr.args[1:] if expr.op == "where" else expr.args
    return found


def _least_dtype(*identities: complex) -> str:
    if any(isinstance(value, complex) for value in identities):
        return "complex"
    return "bool" if all(math.isinf(value.real) or value.real % 1 == 0 for value in identities) else "float"


def _is_compared(semiring: Semiring, at: int) -> bool:
    """Whether plus orders elements by this field."""
    plus = semiring._plus
    comparisons = (expr for expr in walk(plus.results) if expr.op in _ORDERING)
    return any(plus.arguments[at] in walk(expr.args) for expr in comparisons)

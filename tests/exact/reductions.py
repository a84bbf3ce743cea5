"""Each way to reduce integers: the reducers, the built-in semirings and some users' ones."""

import operator
from collections.abc import Callable
from typing import NamedTuple

from tests import algebras
from tests.exact.terms import NO_ANSWER, OPERATIONS, add, multiply
from tests.oracle import ALGEBRAS, Algebra, inf, log_add_exp, maximum, minimum


class Reduction(NamedTuple):
    """A reducer, whose name is in parentheses, or a value of `semiring=`."""

    name: str
    algebra: Algebra
    growth: tuple  # a plus and a times of magnitudes, which bound every value on the way in any order of work
    joint: str = "⊗"  # the operation between a network's factors
    admit: Callable = lambda x: x  # makes a number an element
    bounds: tuple = (-inf, inf)  # of the numbers that an operand may hold
    mixed_field: int | None = None  # a tuple's field that is computed from all the others too
    options: dict | None = None  # for `sg.Semiring`, if this is a user's semiring

    @property
    def is_reducer(self):
        return self.name.startswith("(")

    @property
    def is_sum(self):
        return self.name in ("plus_times", "(+)")

    @property
    def is_tuple(self):
        return isinstance(self.algebra.zero, tuple)

    @property
    def has_arg(self):
        return self.name in (*algebras.PICKING, "(max)", "(min)")


def to_float(x):
    return float(x) if abs(x) < 2**1000 else inf if x > 0 else -inf


def modulo(prime):
    algebra = Algebra(lambda a, b: (a + b) % prime, lambda a, b: a * b % prime, 0, 1)
    growth = max, lambda a, b: prime * prime
    return Reduction(f"modulo_{prime}", algebra, growth, bounds=(0, prime - 1), options={})


def users(name, growth, **keywords):
    return Reduction(name, algebras.USERS[name], growth, options=algebras.OPTIONS.get(name, {}), **keywords)


SUMS, PRODUCTS = (operator.add, operator.mul), (operator.mul, operator.mul)
BEST_SUM, BEST_PRODUCT, NO_GROWTH = (max, operator.add), (max, operator.mul), (max, max)
COUNTS = algebras.add_fields, ALGEBRAS["counting_max_plus"].times
MAX_PLUS, MIN_PLUS = Algebra(maximum, add, -inf, 0), Algebra(minimum, add, inf, 0)

# Those whose factors may be any arithmetic.
GENERAL = [
    Reduction("plus_times", ALGEBRAS["plus_times"], SUMS, "*"),
    Reduction("(+)", ALGEBRAS["plus_times"], SUMS, "*"),
    Reduction("(*)", Algebra(multiply, None, 1, None), PRODUCTS, "*"),
    Reduction("max_plus", MAX_PLUS, BEST_SUM),
    Reduction("(max)", MAX_PLUS, BEST_SUM, "+"),
    Reduction("min_plus", MIN_PLUS, BEST_SUM),
    Reduction("(min)", MIN_PLUS, BEST_SUM, "+"),
    Reduction(
        "max_times",
        ALGEBRAS["max_times"],
        BEST_PRODUCT,
        admit=lambda x: NO_ANSWER if x < 0 else x,
        bounds=(0, inf),
    ),
    Reduction("max_min", ALGEBRAS["max_min"], NO_GROWTH),
    Reduction("min_max", ALGEBRAS["min_max"], NO_GROWTH),
    Reduction("boolean", Algebra(operator.or_, operator.and_, 0, 1), NO_GROWTH, admit=lambda x: int(x != 0)),
    Reduction("gf2", Algebra(operator.xor, operator.and_, 0, 1), NO_GROWTH, admit=lambda x: x % 2),
    Reduction("(|)", Algebra(OPERATIONS["|"], None, 0, None), NO_GROWTH, "&"),
    Reduction("(&)", Algebra(OPERATIONS["&"], None, -1, None), NO_GROWTH, "|"),
    Reduction("(logsumexp)", Algebra(log_add_exp, None, -inf, None), BEST_SUM, "+", admit=to_float),
    users("widest", NO_GROWTH),
    Reduction("branching", Algebra(algebras.larger, operator.add, -inf, 0), BEST_SUM, options={}),
]

# Those whose factors are bare arrays, or tuples of arrays.
BARE = [
    modulo(251),
    modulo(10**9 + 7),
    modulo(2**61 - 1),
    Reduction("counting_max_plus", ALGEBRAS["counting_max_plus"], COUNTS),
    Reduction("counting_min_plus", ALGEBRAS["counting_min_plus"], COUNTS),
    users("lexicographic", (max, algebras.add_fields)),
    users("expectation", algebras.USERS["expectation"][:2], mixed_field=1),
    users("triangular", algebras.USERS["triangular"][:2], mixed_field=1),
]
REDUCTIONS = {reduction.name: reduction for reduction in GENERAL + BARE}

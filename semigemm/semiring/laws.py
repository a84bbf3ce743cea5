"""The semiring laws, and the properties of a plus that arg and closure need."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from semigemm.scalar.dtypes import EXACT
from semigemm.scalar.expr import Expr
from semigemm.scalar.trace import Traced

Values = Sequence[Any]  # one number or array for each field
_CHOOSING = ("where", "max", "min", "fmax", "fmin")  # operations that give one of their last two arguments


class Functions(NamedTuple):
    """All of a semiring that its laws speak of."""

    plus: Traced
    times: Traced
    zero: Values
    one: Values


class Law(NamedTuple):
    """`sides(s, a, …)` works out both sides with the `plus`, `times`, `zero` and `one` of `s`."""

    fault: str
    sides: Callable[..., tuple[Values, Values]]
    up_to_reduction: bool = False  # whether a side is an element as given, which may be unreduced

    @property
    def arity(self) -> int:
        return self.sides.__code__.co_argcount - 1

    def breach(self, elements: Sequence[Any], left: Any, right: Any) -> str:
        """The message for a counter-example."""
        named = ", ".join(f"{name} = {element}" for name, element in zip("abc", elements, strict=False))
        return f"{self.fault} fails for {named}, where the sides are {left} and {right}"


ZERO_IS_NEUTRAL = Law(
    "zero is not the identity of plus: zero ⊕ a = a",
    lambda s, a: (s.plus(s.zero, a), a),
    up_to_reduction=True,
)
ONE_IS_NEUTRAL = (
    Law("one is not the identity of times: one ⊗ a = a", lambda s, a: (s.times(s.one, a), a)),
    Law("one is not the identity of times: a ⊗ one = a", lambda s, a: (s.times(a, s.one), a)),
)
PLUS_COMMUTES = Law("plus is not commutative: a ⊕ b = b ⊕ a", lambda s, a, b: (s.plus(a, b), s.plus(b, a)))
PLUS_ASSOCIATES = Law(
    "plus is not associative: (a ⊕ b) ⊕ c = a ⊕ (b ⊕ c)",
    lambda s, a, b, c: (s.plus(s.plus(a, b), c), s.plus(a, s.plus(b, c))),
)
TIMES_COMMUTES = Law(
    "times is not commutative (say commutative=False): a ⊗ b = b ⊗ a",
    lambda s, a, b: (s.times(a, b), s.times(b, a)),
)
TIMES_ASSOCIATES = Law(
    "times is not associative: (a ⊗ b) ⊗ c = a ⊗ (b ⊗ c)",
    lambda s, a, b, c: (s.times(s.times(a, b), c), s.times(a, s.times(b, c))),
)
DISTRIBUTION = (
    Law(
        "times is not distributive: a ⊗ (b ⊕ c) = a ⊗ b ⊕ a ⊗ c",
        lambda s, a, b, c: (s.times(a, s.plus(b, c)), s.plus(s.times(a, b), s.times(a, c))),
    ),
    Law(
        "times is not distributive: (a ⊕ b) ⊗ c = a ⊗ c ⊕ b ⊗ c",
        lambda s, a, b, c: (s.times(s.plus(a, b), c), s.plus(s.times(a, c), s.times(b, c))),
    ),
)
ZERO_ABSORBS = (
    Law("zero does not absorb: zero ⊗ a = zero", lambda s, a: (s.times(s.zero, a), s.zero)),
    Law("zero does not absorb: a ⊗ zero = zero", lambda s, a: (s.times(a, s.zero), s.zero)),
)
OF_PLUS = (ZERO_IS_NEUTRAL, PLUS_COMMUTES, PLUS_ASSOCIATES)
"""What any reduction relies on, since kernels start from the zero, and split and reorder the terms."""
OF_REGROUPING = (TIMES_ASSOCIATES, *DISTRIBUTION)
"""What a product of several matrices relies on, since it is regrouped."""


def is_selective(plus: Traced, dtypes: Sequence[str]) -> bool:
    """Whether plus returns one of its arguments: each field by its form, and all together on samples."""
    if set(dtypes) != {"bool"} and not _is_made_of(plus, _CHOOSING):
        return False
    a, b = _samples(dtypes)
    result = plus.evaluate(*a, *b)
    return bool((agree(result, a) | agree(result, b)).all())


def is_idempotent(plus: Traced, dtypes: Sequence[str]) -> bool:
    """Whether a ⊕ a = a on samples. That is evidence enough only beside the distributive law."""
    a, _ = _samples(dtypes)
    return bool(agree(plus.evaluate(*a, *a), a).all())


def is_idempotent_by_form(plus: Traced) -> bool:
    """Whether the operations of plus prove that a ⊕ a = a for every element."""
    return _is_made_of(plus, (*_CHOOSING, "and", "or"))


def _samples(dtypes: Sequence[str]) -> list[Values]:
    """Two elements' worth of small whole numbers, with many ties."""
    numbers = np.random.default_rng(0).integers(0, 4, size=(2, len(dtypes), 1000))
    kinds = ["int64" if dtype in ("int128", EXACT) else dtype for dtype in dtypes]
    return [[row.astype(dtype) for row, dtype in zip(rows, kinds, strict=True)] for rows in numbers]


def _is_made_of(plus: Traced, operations: Sequence[str]) -> bool:
    """Whether each field of the sum comes from that field of the arguments, by these operations alone."""
    size = len(plus.results)
    return all(
        _sources(result, operations) <= set(plus.arguments[at::size])
        for at, result in enumerate(plus.results)
    )


def _sources(result: Expr, operations: Sequence[str]) -> set[Expr]:
    """What these operations make `result` from, apart from the conditions of `where`."""
    found, pending = set(), [result]
    while pending:
        expr = pending.pop()
        if expr.op in operations:
            pending += expr.args[-2:]
        else:
            found.add(expr)
    return found


def agree(left: Values, right: Values) -> np.ndarray:
    """Where two arrays of elements are equal, but for rounding."""

    def close(x: Any, y: Any) -> Any:
        exact = np.result_type(x, y).kind in "biu"
        return np.equal(x, y) if exact else np.isclose(x, y, rtol=1e-7, atol=1e-9, equal_nan=True)

    return np.all(np.broadcast_arrays(*map(close, left, right)), axis=0)

"""Tries algebraic laws on samples."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from semigemm.errors import SemiringError
from semigemm.scalar.expr import Expr
from semigemm.scalar.trace import Traced

_MOST_TRIPLES = 200_000
Values = Sequence[Any]  # one number or array for each field


def check(
    name: str,
    plus: Traced,
    times: Traced,
    zero: Values,
    one: Values,
    commutative: bool,
    samples: Sequence[Values],
) -> None:
    """Raises `SemiringError` at the first law that a triple of the samples breaks."""
    if not samples:
        raise SemiringError("check_laws needs at least one sample")
    count = len(samples)
    if count**3 <= _MOST_TRIPLES:
        triples = np.array(list(itertools.product(range(count), repeat=3))).T
    else:
        triples = np.random.default_rng(0).integers(count, size=(3, _MOST_TRIPLES))
    a, b, c = ([np.array(field)[chosen] for field in zip(*samples, strict=True)] for chosen in triples)

    def add(x: Values, y: Values) -> Values:
        return plus.evaluate(*x, *y)

    def mul(x: Values, y: Values) -> Values:
        return times.evaluate(*x, *y)

    try:
        laws = {
            "zero is not the identity of plus: zero ⊕ a = a": (add(zero, a), a),
            "one is not the identity of times: one ⊗ a = a": (mul(one, a), a),
            "one is not the identity of times: a ⊗ one = a": (mul(a, one), a),
            "plus is not commutative: a ⊕ b = b ⊕ a": (add(a, b), add(b, a)),
            "plus is not associative: (a ⊕ b) ⊕ c = a ⊕ (b ⊕ c)": (add(add(a, b), c), add(a, add(b, c))),
            "times is not associative: (a ⊗ b) ⊗ c = a ⊗ (b ⊗ c)": (mul(mul(a, b), c), mul(a, mul(b, c))),
            "times is not distributive: a ⊗ (b ⊕ c) = a ⊗ b ⊕ a ⊗ c": (
                mul(a, add(b, c)),
                add(mul(a, b), mul(a, c)),
            ),
            "times is not distributive: (a ⊕ b) ⊗ c = a ⊗ c ⊕ b ⊗ c": (
                mul(add(a, b), c),
                add(mul(a, c), mul(b, c)),
            ),
            "zero does not absorb: zero ⊗ a = zero": (mul(zero, a), zero),
            "zero does not absorb: a ⊗ zero = zero": (mul(a, zero), zero),
        }
        if commutative:
            laws["times is not commutative (say commutative=False): a ⊗ b = b ⊗ a"] = mul(a, b), mul(b, a)
    except TypeError as error:
        raise SemiringError(f"semiring {name} is not defined on these samples: {error}") from error
    for law, (left, right) in laws.items():
        holds = np.broadcast_to(_agree(left, right), triples[0].shape)
        if not holds.all():
            shown = [_element(values, int(holds.argmin())) for values in (a, b, c, left, right)]
            example = "a = {}, b = {}, c = {}, where the sides are {} and {}".format(*shown)
            raise SemiringError(f"in semiring {name}, {law} fails for {example}")


def is_selective(plus: Traced, dtypes: Sequence[str]) -> bool:
    """Whether plus returns one of its arguments: each field by its form, and all together on samples."""
    size = len(dtypes)
    own = (_sources(result) <= set(plus.arguments[at::size]) for at, result in enumerate(plus.results))
    if set(dtypes) != {"bool"} and not all(own):
        return False
    a, b = _samples(dtypes)
    result = plus.evaluate(*a, *b)
    return bool((_agree(result, a) | _agree(result, b)).all())


def require_selective(name: str, plus: Traced, dtypes: Sequence[str]) -> None:
    if not is_selective(plus, dtypes):
        raise SemiringError(
            f"arg needs a plus that picks one of its arguments, as max and min do; that of {name} does not, "
            "so no one term wins"
        )


def is_idempotent(plus: Traced, dtypes: Sequence[str]) -> bool:
    a, _ = _samples(dtypes)
    return bool(_agree(plus.evaluate(*a, *a), a).all())


def _samples(dtypes: Sequence[str]) -> list[Values]:
    """Two elements' worth of small whole numbers, with many ties."""
    numbers = np.random.default_rng(0).integers(0, 4, size=(2, len(dtypes), 1000))
    return [
        [row.astype(dtype.replace("int128", "int64")) for row, dtype in zip(rows, dtypes, strict=True)]
        for rows in numbers
    ]


def _sources(result: Expr) -> set[Expr]:
    """What `result` chooses among."""
    found, pending = set(), [result]
    while pending:
        expr = pending.pop()
        if expr.op in ("where", "max", "min", "fmax", "fmin"):
            pending += expr.args[-2:]
        else:
            found.add(expr)
    return found


def _agree(left: Values, right: Values) -> np.ndarray:
    def close(x: Any, y: Any) -> Any:
        exact = np.result_type(x, y).kind in "biu"
        return np.equal(x, y) if exact else np.isclose(x, y, rtol=1e-7, atol=1e-9, equal_nan=True)

    return np.all(np.broadcast_arrays(*map(close, left, right)), axis=0)


def _element(values: Values, at: int) -> Any:
    fields = tuple((value[at] if np.ndim(value) else np.asarray(value)).item() for value in values)
    return fields if len(fields) > 1 else fields[0]

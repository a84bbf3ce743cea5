"""The built-in semirings, made as a user's are, and the registry of names."""

import operator
from collections.abc import Callable, Mapping
from math import inf
from types import MappingProxyType
from typing import Any

import numpy as np

from semigemm.errors import SemiringError, suggestion
from semigemm.semiring.definition import Semiring
from semigemm.semiring.families import Polynomial

_registry: dict[str, Semiring] = {}
semirings: Mapping[str, Semiring] = MappingProxyType(_registry)
"""The registered semirings, by name."""


def register_semiring(semiring: Semiring, replace: bool = False) -> None:
    """Makes `semiring=semiring.name` work. A name that is taken needs `replace=True`."""
    if not isinstance(semiring, Semiring):
        raise SemiringError(f"register_semiring takes a Semiring, not {semiring!r}")
    if isinstance(semiring, Polynomial):
        raise SemiringError(f"{semiring.name} cannot be registered; pass semiring=sg.{semiring.name} itself")
    if semiring.name in _registry and not replace:
        raise SemiringError(f"a semiring named {semiring.name} is already registered; pass replace=True")
    _registry[semiring.name] = semiring


def resolve(semiring: Any) -> Semiring:
    """The semiring that the option `semiring=` means."""
    if isinstance(semiring, Semiring):
        return semiring
    if isinstance(semiring, str) and semiring in _registry:
        return _registry[semiring]
    advice = f"pass a Semiring or one of {', '.join(_registry)}"
    raise SemiringError(f"unknown semiring {semiring!r}{suggestion(semiring, _registry)}; {advice}")


def _is_odd(x: Any) -> Any:
    return x % 2 != 0


def _counting(name: str, best: Callable[[Any, Any], Any], zero: float) -> Semiring:
    def plus(a: Any, b: Any) -> tuple[Any, Any]:
        value = best(a.values, b.values)
        return value, np.where(a.values == value, a.counts, 0) + np.where(b.values == value, b.counts, 0)

    def times(a: Any, b: Any) -> tuple[Any, Any]:
        return a.values + b.values, a.counts * b.counts

    return Semiring(name, plus, times, (zero, 0), (0, 1), fields=("values", "counts"))


for _semiring in (
    Semiring("plus_times", operator.add, operator.mul, 0, 1),
    Semiring("max_plus", max, operator.add, -inf, 0),
    Semiring("min_plus", min, operator.add, inf, 0),
    Semiring("max_times", max, operator.mul, 0, 1),
    Semiring("max_min", max, min, -inf, inf),
    Semiring("min_max", min, max, inf, -inf),
    Semiring("boolean", np.logical_or, np.logical_and, False, True),
    Semiring("log", np.logaddexp, operator.add, -inf, 0),
    Semiring("gf2", lambda a, b: _is_odd(a) ^ _is_odd(b), lambda a, b: _is_odd(a) & _is_odd(b), False, True),
    _counting("counting_max_plus", np.maximum, -inf),
    _counting("counting_min_plus", np.minimum, inf),
):
    register_semiring(_semiring)

_COUNTING = [_registry[name]._functions for name in ("counting_max_plus", "counting_min_plus")]


def counts_optima(semiring: Semiring) -> bool:
    """Whether an element is the best of some sums and the number of ways to attain it."""
    return semiring._functions in _COUNTING


DEFAULT = _registry["plus_times"]
"""What a call with no `semiring=` uses, whatever is later registered under that name."""

LOGICAL = _registry["boolean"]
"""What NumPy makes of sums and products of booleans."""

ORDERED_LOGIC = {"or": _registry["max_min"], "and": _registry["min_max"]}
"""For each plus of booleans, a semiring that agrees with it on 0 and 1 and has a zero beyond both."""

REDUCERS: dict[str, tuple[Semiring, str | None]] = {
    "+": (DEFAULT, "*"),
    "max": (_registry["max_plus"], "+"),
    "min": (_registry["min_plus"], "+"),
    "logsumexp": (_registry["log"], "+"),
    "|": (Semiring("or_and", operator.or_, operator.and_, 0, -1), "&"),
    "&": (Semiring("and_or", operator.and_, operator.or_, -1, 0), "|"),
    "*": (Semiring("product", operator.mul, operator.pow, 1, 1, commutative=False), None),
}
"""For each reducer prefix, the semiring whose plus it is, and the operator that distributes over it."""

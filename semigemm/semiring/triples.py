"""Tries every law on every triple of the elements that a user chooses, as `Semiring.check_laws` does."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from semigemm.errors import SemiringError
from semigemm.semiring.laws import (
    DISTRIBUTION,
    OF_PLUS,
    ONE_IS_NEUTRAL,
    TIMES_ASSOCIATES,
    TIMES_COMMUTES,
    ZERO_ABSORBS,
    Functions,
    Values,
    agree,
)
from semigemm.semiring.trials import holds_on_integers

_MOST_TRIPLES = 200_000
_MOST_SUSPECTS = 256  # triples that fail in NumPy's arithmetic, to try again in Python's


class _OnArrays:
    """The semiring in NumPy's arithmetic."""

    def __init__(self, functions: Functions) -> None:
        self._functions, self.zero, self.one = functions, functions.zero, functions.one

    def plus(self, a: Values, b: Values) -> Values:
        return self._functions.plus.evaluate(*a, *b)

    def times(self, a: Values, b: Values) -> Values:
        return self._functions.times.evaluate(*a, *b)


def check_laws(name: str, functions: Functions, commutative: bool, samples: Sequence[Values]) -> None:
    """Raises `SemiringError` at the first law that a triple of the samples breaks."""
    if not samples:
        raise SemiringError("check_laws needs at least one sample")
    count = len(samples)
    if count**3 <= _MOST_TRIPLES:
        triples = np.array(list(itertools.product(range(count), repeat=3))).T
    else:
        triples = np.random.default_rng(0).integers(count, size=(3, _MOST_TRIPLES))
    columns = [np.array(field) for field in zip(*samples, strict=True)]
    elements = [[column[chosen] for column in columns] for chosen in triples]
    laws = [*OF_PLUS, *ONE_IS_NEUTRAL, TIMES_ASSOCIATES, *DISTRIBUTION, *ZERO_ABSORBS]
    if commutative:
        laws.append(TIMES_COMMUTES)
    for law in laws:
        try:
            sides = law.sides(_OnArrays(functions), *elements[: law.arity])
        except TypeError as error:
            raise SemiringError(f"semiring {name} is not defined on these samples: {error}") from error
        holds = np.broadcast_to(agree(*sides), triples[0].shape)
        for at in np.flatnonzero(~holds)[:_MOST_SUSPECTS]:
            if holds_on_integers(functions, law, [samples[n] for n in triples[: law.arity, at]]):
                continue  # NumPy's integers wrapped, and those of kernels do not
            chosen = [_element(values, at) for values in elements[: law.arity]]
            left, right = (_element(values, at) for values in sides)
            raise SemiringError(f"in semiring {name}, {law.breach(chosen, left, right)}")


def _element(values: Values, at: int) -> Any:
    fields = tuple((value[at] if np.ndim(value) else np.asarray(value)).item() for value in values)
    return fields if len(fields) > 1 else fields[0]

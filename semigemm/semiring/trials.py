"""Looks for a broken law among a few elements, without being asked.

Nobody chose these elements, so a law counts as broken only beyond doubt: not through rounding or overflow,
and not where a side is undefined.
"""

import itertools
import statistics
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from typing import Any

from semigemm.scalar.rational import call, exactly, is_finite, is_unknown
from semigemm.semiring.laws import ONE_IS_NEUTRAL, PLUS_COMMUTES, ZERO_IS_NEUTRAL, Functions, Law, Values

_TOLERANCE = Fraction(1, 10**5)  # of the largest number on the way, unless all are integers
_MOST_TRIALS = 64  # of each law


def find_breach(functions: Functions, laws: Iterable[Law], elements: Sequence[Values]) -> str | None:
    """A description of the first law that some of the elements break, or None."""
    elements = list(dict.fromkeys(tuple(map(exactly, element)) for element in elements))
    sizes = [abs(x) for element in elements for x in element if is_finite(x)]
    typical = statistics.median_low(sizes) if sizes else 0
    for law in laws:
        for chosen in _choices(elements, law.arity):
            trial = _Trial(functions, typical)
            left, right = law.sides(trial, *chosen)
            # An operand may be an unreduced element, as 9 is modulo 7. A product with one reduces it.
            reduced = (trial.times(side, trial.one) for side in (left, right))
            if trial.differ(left, right) and (not law.up_to_reduction or trial.differ(*reduced)):
                return law.breach([_shown(x) for x in chosen], _shown(left), _shown(right))
    return None


def find_wrong_identity(functions: Functions, commutative: bool) -> str | None:
    """A description of the first law that the zero and the one break between them, or None.

    A times that does not commute needs an identity on one side only, as `lambda a, b: a` has.
    """
    identities = [functions.zero, functions.one]
    sided = [find_breach(functions, [law], identities) for law in ONE_IS_NEUTRAL]
    if breach := find_breach(functions, [ZERO_IS_NEUTRAL._replace(up_to_reduction=False)], identities):
        return breach
    if commutative or all(sided):
        breach = sided[0] or sided[1]
    return breach or find_breach(functions, [PLUS_COMMUTES], identities)


def holds_on_integers(functions: Functions, law: Law, elements: Sequence[Values]) -> bool:
    """Whether the elements are made of integers, and the law holds for them in exact arithmetic."""
    if not all(isinstance(field, int) for element in elements for field in element):
        return False
    left, right = law.sides(_Trial(functions, 0), *elements)
    return all(x == y for x, y in zip(left, right, strict=True))


class _Trial:
    """The semiring in exact arithmetic. It remembers the numbers on the way, which set the tolerance."""

    def __init__(self, functions: Functions, typical: Any) -> None:
        self._functions, self._met = functions, [typical]
        self.zero, self.one = (tuple(map(exactly, x)) for x in (functions.zero, functions.one))

    def plus(self, a: Values, b: Values) -> Values:
        return call(self._functions.plus, (*a, *b), self._met)

    def times(self, a: Values, b: Values) -> Values:
        return call(self._functions.times, (*a, *b), self._met)

    def differ(self, left: Values, right: Values) -> bool:
        if any(map(is_unknown, (*left, *right))):
            return False
        finite = list(filter(is_finite, self._met))
        slack = 0 if all(isinstance(x, int) for x in finite) else _TOLERANCE * max(map(abs, finite))
        return any(
            abs(x - y) > slack if is_finite(x) and is_finite(y) else x != y
            for x, y in zip(left, right, strict=True)
        )


def _choices(elements: Sequence[Values], count: int) -> Iterator[tuple[Values, ...]]:
    """Every choice of so many elements or, of too many choices, an even spread."""
    step = (len(elements) ** count // _MOST_TRIALS) | 1
    return itertools.islice(itertools.product(elements, repeat=count), 0, None, step)


def _shown(element: Values) -> Any:
    fields = tuple(float(x) if isinstance(x, Fraction) and abs(x) < 1e308 else x for x in element)
    return fields if len(fields) > 1 else fields[0]

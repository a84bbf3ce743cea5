"""The semirings that have a parameter: integers modulo a number, and polynomials up to a degree."""

import operator
from functools import lru_cache
from typing import Any

from semigemm.errors import SemiringError
from semigemm.semiring.definition import Semiring


class Modular(Semiring):
    """Made by `modular`. Each factor is reduced as it is read."""

    def __init__(self, p: int) -> None:
        super().__init__(
            f"modular({p})", lambda a, b: (a + b) % p, lambda a, b: (a % p) * (b % p) % p, 0, 1 % p
        )
        self.modulus = p


class Polynomial(Semiring):
    """Made by `polynomial`. Its plus, times, zero and one are those of the coefficients."""

    def __init__(self, degree: int) -> None:
        super().__init__(f"polynomial({degree})", operator.add, operator.mul, 0, 1)
        self.degree = degree


_modular, _polynomial = lru_cache(maxsize=256)(Modular), lru_cache(maxsize=256)(Polynomial)


def modular(p: int) -> Semiring:
    """The integers modulo `p`, which may be any whole number from 2 to 2⁶³ - 1. Results are from 0 to p - 1.

    >>> sg.matmul([[2**60, -1]], [[2**60], [5]], semiring=sg.modular(2**61 - 1))
    array([[576460752303423483]])
    """
    if not _is_whole(p) or not 2 <= p < 2**63:
        raise SemiringError(f"modular takes a whole number from 2 to 2**63 - 1, not {p!r}")
    return _modular(int(p))


def polynomial(degree: int) -> Semiring:
    """Polynomials, cut off above `degree`. Their coefficients lie along an extra last axis, lowest first.

    An operand may have any number of coefficients. A result has `degree + 1`.

    >>> sg.einsum(",->", [1, 1], [1, 2, 1], semiring=sg.polynomial(4))
    array([1, 3, 3, 1, 0])
    """
    if not _is_whole(degree) or not 0 <= degree < 2**31:
        raise SemiringError(f"polynomial takes a degree, a whole number from 0 to 2**31 - 1, not {degree!r}")
    return _polynomial(int(degree))


def _is_whole(number: Any) -> bool:
    return hasattr(number, "__index__") and not isinstance(number, bool) and not getattr(number, "shape", ())

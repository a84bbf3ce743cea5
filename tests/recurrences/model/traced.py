"""A number that remembers how it was made."""

import math
import operator

from tests import oracle
from tests.slopes import chained


def plain(number):
    if isinstance(number, tuple):
        return tuple(map(plain, number))
    return number.value if isinstance(number, Traced) else number


def _compared(function):
    return lambda self, other: function(self.value, plain(other))


class Traced:
    """A number, its slope along each element of the operands, and the cells of its derivation.

    A maximum returns one of its arguments, and so follows the winner in both.
    """

    def __init__(self, value, *parts):
        """Each part is a number that this one was made from, after the rate at which it follows that."""
        self.value, self.slopes, self.cells = value, {}, frozenset()
        for rate, part in parts:
            if isinstance(part, Traced):
                self.cells |= part.cells
                for key, slope in part.slopes.items():
                    self.slopes[key] = self.slopes.get(key, 0) + chained(rate, slope)

    def __add__(self, other):
        return Traced(self.value + plain(other), (1, self), (1, other))

    def __mul__(self, other):
        return Traced(self.value * plain(other), (plain(other), self), (self.value, other))

    def __sub__(self, other):
        return self + -other

    def __rsub__(self, other):
        return -self + other

    def __neg__(self):
        return self * -1

    def __abs__(self):
        return Traced(abs(self.value), ((self.value > 0) - (self.value < 0), self))

    def __bool__(self):
        return bool(self.value)

    __radd__, __rmul__ = __add__, __mul__
    __lt__, __le__, __gt__, __ge__ = map(_compared, (operator.lt, operator.le, operator.gt, operator.ge))
    __eq__, __ne__ = map(_compared, (operator.eq, operator.ne))
    __hash__ = None


def variable(key, value):
    number = Traced(value)
    number.slopes[key] = 1
    return number


def stored(cell, number):
    """The number as it is read from a cell."""
    if isinstance(number, tuple):
        return tuple(stored(cell, field) for field in number)
    number = Traced(plain(number), (1, number))
    number.cells |= {cell}
    return number


def log_add_exp(a, b):
    total = oracle.log_add_exp(plain(a), plain(b))
    if not (isinstance(a, Traced) or isinstance(b, Traced)) or not math.isfinite(total):
        return total
    return Traced(total, *((math.exp(plain(x) - total), x) for x in (a, b)))


def bottleneck(a, b):
    """The smaller number, as a semiring's times: it has the slopes of one, but is derived from both."""
    smaller = oracle.minimum(a, b)
    if not (isinstance(a, Traced) or isinstance(b, Traced)):
        return smaller
    return Traced(plain(smaller), (1, smaller), (0, a), (0, b))

"""An oracle for gradients: Python's fractions, with their slopes. It imports nothing of semigemm."""

import math
from fractions import Fraction
from functools import reduce


def chained(a, b):
    return 0 if a == 0 or b == 0 else a * b


class Dual:
    """A number, and its slope along each element of the operands that it depends on."""

    def __init__(self, value, *parts):
        """Each part is another dual, and the rate at which this one follows it."""
        self.value, self.slopes = Fraction(value), {}
        for rate, part in parts:
            for key, slope in part.slopes.items():
                self.slopes[key] = self.slopes.get(key, 0) + chained(rate, slope)

    def __add__(self, other):
        return Dual(self.value + other.value, (1, self), (1, other))

    def __sub__(self, other):
        return Dual(self.value - other.value, (1, self), (-1, other))

    def __mul__(self, other):
        return Dual(self.value * other.value, (other.value, self), (self.value, other))


def variable(key, value):
    dual = Dual(value)
    dual.slopes[key] = 1
    return dual


def sqrt(x):
    root = math.sqrt(x.value)
    return Dual(root, (0.5 / root if root else math.inf, x))


def total(terms):
    return reduce(Dual.__add__, terms, Dual(0))


def largest(terms):
    """The first of the largest terms."""
    return max(terms, key=lambda term: term.value)


def log_sum(terms):
    terms = list(terms)
    peak = largest(terms).value
    weights = [math.exp(max(term.value - peak, -1000)) for term in terms]
    shares = [weight / sum(weights) for weight in weights]
    return Dual(peak + Fraction(math.log(sum(weights))), *zip(shares, terms, strict=True))

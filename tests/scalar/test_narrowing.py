"""Random integer expressions, narrowed to machine arithmetic and run by NumPy, against Python's integers."""

import math
import operator
import random

import numpy as np
import pytest

from semigemm.scalar import dtypes
from semigemm.scalar.bounds import Bounds, bounds_of
from semigemm.scalar.build import cast, const
from semigemm.scalar.dtypes import EXACT
from semigemm.scalar.evaluate import evaluate
from semigemm.scalar.exact import Fault, computed, decoded
from semigemm.scalar.expand import expand
from semigemm.scalar.expr import var
from semigemm.scalar.narrowing import Narrower

inf = math.inf
POINTS = 150


class Undefined(Exception):
    pass


def power(a, b):
    if is_infinite(a, b):
        with np.errstate(all="ignore"):
            return float(
                np.power(*(float(x if is_infinite(x) else max(-(2**200), min(x, 2**200))) for x in (a, b)))
            )
    if b < 0 and abs(a) != 1:
        raise Undefined
    return a ** (min(b, 200 + b % 2) if b >= 0 else b % 2)


def quotient(a, b):
    return a / b if is_infinite(a) else a // b if not is_infinite(b) else -int(a != 0 and (a < 0) != (b < 0))


def shift(a, count, function):
    if count < 0 or is_infinite(count):
        raise Undefined
    return a if is_infinite(a) else function(a, min(count, 200))


def is_infinite(*values):
    return any(value in (inf, -inf) for value in values)


def finite(function):
    def checked(*values):
        if is_infinite(*values):
            raise Undefined
        return function(*values)

    return checked


UNARY = {"neg": operator.neg, "abs": abs, "sign": lambda x: (x > 0) - (x < 0), "not": finite(operator.invert)}
BINARY = {
    **{op: getattr(operator, op) for op in ("add", "sub", "mul")},
    **{"max": max, "min": min, "floordiv": quotient, "mod": finite(operator.mod), "pow": power},
    **{op: finite(getattr(operator, f"__{op}__")) for op in ("and", "or", "xor")},
    "lshift": lambda a, count: shift(a, count, operator.lshift),
    "rshift": lambda a, count: shift(a, count, operator.rshift),
}


class Case:
    """A random expression, as a pair: its exact form, and a Python function of a point's number."""

    def __init__(self, seed):
        self.random, self.leaves, self.largest = random.Random(seed), {}, 0
        self.expr, self.function = self.part(self.random.randint(1, 3))

    def part(self, depth):
        choice = self.random.random()
        if depth == 0:
            return self.constant() if choice < 0.25 else self.leaf()
        if choice < 0.12:
            op = self.random.choice(["lt", "le", "eq", "ne"])
            (a, f), (b, g), (yes, h), (no, k) = (self.part(depth - 1) for _ in range(4))
            expr = computed("where", computed(op, a, b), yes, no)
            return expr, lambda at: h(at) if getattr(operator, op)(f(at), g(at)) else k(at)
        table = UNARY if choice < 0.25 else BINARY
        op = self.random.choice(list(table))
        parts = [self.part(depth - 1) for _ in range(1 if table is UNARY else 2)]
        if op == "pow" and parts[1][0].op == "const":  # a negative literal would make a float
            parts[1] = self.constant([0, 1, 2, 3, 5])
        expr = computed(op, *(expr for expr, _ in parts))
        return expr, lambda at: self.met(table[op](*(function(at) for _, function in parts)))

    def met(self, value):
        if value != value:
            raise Undefined
        self.largest = max(self.largest, 0 if is_infinite(value) else abs(value))
        return value if is_infinite(value) else int(value)

    def constant(self, choices=(0, 1, -1, 2, -3, 7, 255, 256, 2**32, 2**63 - 1, 2**64 - 1, 2**64)):
        number = self.random.choice(choices)
        return const(number, EXACT), lambda at: self.met(number)

    def leaf(self):
        dtype = self.random.choice(dtypes.INTEGERS)
        ends = [end for end in (-inf, inf) if self.random.random() < 0.2 and (end > 0 or dtype[0] == "i")]
        low, high, _ = Bounds.of_dtype(dtype, ends)
        if self.random.random() < 0.5:  # as a survey finds them
            low, high = max(low, -self.random.choice([0, 3, 100])), min(high, self.random.choice([1, 5, 70]))
        near = [x for x in (low, low + 1, -2, -1, 0, 1, 2, 3, high - 1, high) if low <= x <= high]
        values = [self.random.choice([*near, *ends, self.random.randint(low, high)]) for _ in range(POINTS)]
        held = var(f"x{len(self.leaves)}", dtype)
        self.leaves[held] = np.array([const(value, dtype).value for value in values], dtype)
        return decoded(held, Bounds(low, high, frozenset(ends))), lambda at: self.met(values[at])

    def run(self, roots):
        """The values of machine expressions, as Python numbers."""
        results = []
        for parts in expand(roots, lambda leaf, _: (leaf,)):
            low, *high = (np.broadcast_to(x, POINTS).tolist() for x in evaluate(parts, self.leaves))
            results.append([x % 2**64 + (y << 64) for x, y in zip(low, *high, strict=True)] if high else low)
        return results


@pytest.mark.parametrize(
    "chunk", [*range(2), *(pytest.param(n, marks=pytest.mark.full) for n in range(2, 60))]
)
def test_a_value_is_exact_and_within_its_bounds_or_has_a_fault(chunk):
    exact = 0
    for seed in range(200 * chunk, 200 * (chunk + 1)):
        case = Case(seed)
        narrower, bounds = (
            Narrower(case.random.choice([None, "int16", "int32", "uint8"])),
            bounds_of(case.expr),
        )
        value, faults = narrower(case.expr)
        low_bits = narrower.wrapped(case.expr, "int32").value
        found, wrapped, floats, *occurs = case.run(
            [value, low_bits, narrower(cast(case.expr, "float64")).value, *faults.values()]
        )
        for at in range(POINTS):
            met, case.largest = {fault for fault, holds in zip(faults, occurs, strict=True) if holds[at]}, 0
            try:
                wanted = case.function(at)
            except (Undefined, ZeroDivisionError, OverflowError):
                assert met or case.largest >= 2**63, seed  # zero times a value that is too large is zero
                continue
            if met:
                assert Fault.OVERFLOW in met and case.largest >= 2**63, seed
            elif is_infinite(wanted):
                assert wanted in bounds.infinities and floats[at] == wanted, seed
            else:
                assert found[at] == wanted and bounds.low <= wanted <= bounds.high, seed
                assert (wrapped[at] - wanted) % 2**32 == 0 and math.isclose(floats[at], wanted), seed
                exact += 1
    assert exact > 100 * POINTS

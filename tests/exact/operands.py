"""Draws the operands of a generated call, from small numbers to the limits of its dtypes."""

import math
import random

import numpy as np

from tests.exact.storage import infinities, limits
from tests.exact.terms import is_padded, nodes_in
from tests.oracle import inf
from tests.statements import strided

# Each call is made once with each kind of data, since new values cost no compilation.
KINDS = ["small", "small and positive", "one extreme", "a few extremes", "middling", "many extremes"]


def extremes(dtype):
    """The limits, the numbers just inside them, and those whose sums and products land near them."""
    low, high = limits(dtype)
    root = math.isqrt(high)
    near = [high, high, high - 1, high - 2, high - 3, high // 2, high // 2 + 1, root, root + 1]
    return near + ([low, low, low + 1, low + 2, low + 3, low // 2, -root - 1] if low else [0])


class Drawer:
    """Draws numbers of one kind for one call."""

    def __init__(self, call, kind, seed):
        self.call, self.kind, self.rng = call, kind, random.Random(f"{seed} {kind}")
        dtypes = [dtype for array in call.arrays.values() for dtype in array.dtypes]
        self.dtypes = [dtype for dtype in [*dtypes, call.dtype] if dtype is not None and dtype.kind != "f"]
        self.chosen = self.rng.choice(list(call.arrays))  # the array that holds the one extreme

    def number(self, dtype, role, is_extreme):
        rng = self.rng
        if dtype.kind == "f":
            return rng.randint(-3, 3)
        low, high = limits(dtype)
        low, high = max(low, self.call.reduction.bounds[0]), min(high, self.call.reduction.bounds[1])
        if role == "exponent":
            number = rng.choice([-1, 7, 8, 31, 62, 63, 64, 70]) if is_extreme else rng.randint(0, 3)
        elif is_extreme:  # mostly of its own dtype, but also of those that it may be converted to
            number = rng.choice(extremes(rng.choice([dtype, dtype, rng.choice(self.dtypes or [dtype])])))
        elif self.kind == "middling":
            reach = rng.choice([math.isqrt(high), math.isqrt(high) // 4, high // 4]) + 1
            number = rng.randint(max(low, -reach), reach)
        else:
            number = rng.randint(1 if self.kind == "small and positive" else max(low, -3), 3)
        if role == "divisor" and number == 0 and not is_extreme:
            number = 1
        return number % 2 if dtype.kind == "b" or role == "bit" else min(max(number, low), high)

    def array(self, name, dtype):
        shape, _, role = self.call.arrays[name]
        size = math.prod(shape)
        counts = {"one extreme": int(name == self.chosen), "a few extremes": self.rng.randint(0, 2)}
        count = (size + 1) // 2 if self.kind == "many extremes" else counts.get(self.kind, 0)
        extreme = self.rng.sample(range(size), min(count, size))
        numbers = [self.number(dtype, role, position in extreme) for position in range(size)]
        return np.array(numbers, dtype).reshape(shape)

    def operand(self, name):
        arrays = [self.array(name, dtype) for dtype in self.call.arrays[name].dtypes]
        if self.call.reduction.is_tuple:
            complete_zeros(self.call.reduction, arrays)
        views = tuple(strided(array, random.Random(name + self.call.text)) for array in arrays)
        return views if self.call.reduction.is_tuple else views[0]

    def scalar(self, role):
        is_extreme = "extremes" in self.kind and self.rng.random() < 0.4
        return self.number(self.rng.choice([*self.dtypes, np.dtype(np.int64)]), role, is_extreme)


def complete_zeros(reduction, arrays):
    """Where a tuple's first field is infinite, makes the whole tuple the zero. Counts are never negative."""
    zero = reduction.algebra.zero
    if reduction.name.startswith("counting"):
        arrays[1][arrays[1] < 1] = 1
    limit = infinities(reduction, arrays[0].dtype).get(zero[0])
    if limit is not None:
        arrays[1][arrays[0] == limit] = limits(arrays[1].dtype)[1] if zero[1] == inf else zero[1]


def draw(call, kind, seed):
    """The call's operands by name, and `pad` if it has a padding value."""
    drawer = Drawer(call, kind, seed)
    operands = {name: drawer.operand(name) for name in call.arrays}
    operands |= {name: drawer.scalar(role) for name, role in call.scalars.items()}
    if call.has_pad_value and any(map(is_padded, nodes_in(call.term))):
        operands["pad"] = drawer.scalar("value")
    return operands | call.tables

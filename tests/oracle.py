"""The slow model that results are compared with: plain loops over Python numbers.

It imports nothing of semigemm. Python's integers do not overflow, and tests use small whole numbers, on
which floating-point arithmetic is exact in any order.
"""

import math
import operator
from collections.abc import Callable
from functools import reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np

inf, nan = math.inf, math.nan


class Algebra(NamedTuple):
    """A semiring. An element is a number or a tuple of numbers."""

    plus: Callable
    times: Callable
    zero: Any
    one: Any


def maximum(a, b):
    return a if a >= b or a != a else b


def minimum(a, b):
    return a if a <= b or a != a else b


def log_add_exp(a, b):
    high = maximum(a, b)
    return high + math.log1p(math.exp(-abs(a - b))) if math.isfinite(high) else high


def counting(best, zero):
    def plus(a, b):
        value = best(a[0], b[0])
        return value, sum(count for candidate, count in (a, b) if candidate == value)

    return Algebra(plus, lambda a, b: (a[0] + b[0], a[1] * b[1]), (zero, 0), (0, 1))


ALGEBRAS = {
    "plus_times": Algebra(operator.add, operator.mul, 0, 1),
    "max_plus": Algebra(maximum, operator.add, -inf, 0),
    "min_plus": Algebra(minimum, operator.add, inf, 0),
    "max_times": Algebra(maximum, operator.mul, 0, 1),
    "max_min": Algebra(maximum, minimum, -inf, inf),
    "min_max": Algebra(minimum, maximum, inf, -inf),
    "boolean": Algebra(operator.or_, operator.and_, False, True),
    "log": Algebra(log_add_exp, operator.add, -inf, 0),
    "gf2": Algebra(operator.xor, operator.and_, False, True),
    "counting_max_plus": counting(maximum, -inf),
    "counting_min_plus": counting(minimum, inf),
}


def fold(algebra, terms):
    return reduce(algebra.plus, terms, algebra.zero)


def first_winner(algebra, terms):
    """The position of the first term that equals the terms' sum; -1 if that is the zero or NaN."""
    total = fold(algebra, terms)
    return -1 if total == algebra.zero or total != total else terms.index(total)


def loop(algebra, outer, inner, term, combine=fold):
    """An object array: for each `i` in `outer`, the sum of `term(*i, *k)` over each `k` in `inner`.

    Both are lists of lengths or ranges. A term that is None is left out.
    """
    outer, inner = ([range(r) if isinstance(r, int) else r for r in ranges] for ranges in (outer, inner))
    result = np.empty([len(r) for r in outer], object)
    for position, i in zip(np.ndindex(result.shape), product(*outer), strict=True):
        terms = [term(*i, *k) for k in product(*inner)]
        result[position] = combine(algebra, [value for value in terms if value is not None])
    return result


def einsum(algebra, subscripts, *operands, combine=fold):
    """The explicit form, with no ellipsis, on arrays of elements."""
    inputs, output = subscripts.split("->")
    inputs = inputs.split(",")
    operands = [np.asarray(operand, object) for operand in operands]
    lengths = {}
    for labels, operand in zip(inputs, operands, strict=True):
        lengths.update(zip(labels, operand.shape, strict=True))
    reduced = [label for label in lengths if label not in output]
    places = [[[*output, *reduced].index(label) for label in labels] for labels in inputs]

    def term(*at):
        factors = (x[tuple([at[p] for p in place])] for x, place in zip(operands, places, strict=True))
        return reduce(algebra.times, factors)

    outer, inner = ([lengths[label] for label in labels] for labels in (output, reduced))
    return loop(algebra, outer, inner, term, combine)


def matmul(algebra, a, b, combine=fold):
    """`einsum` of `bik,bkj->bij`, several times faster."""
    rows, columns = a.tolist(), b.transpose(0, 2, 1).tolist()
    result = np.empty((len(a), a.shape[1], b.shape[2]), object)
    for batch, i, j in np.ndindex(result.shape):
        result[batch, i, j] = combine(algebra, list(map(algebra.times, rows[batch][i], columns[batch][j])))
    return result


def to_arrays(algebra, elements, dtype):
    """Elements as semigemm takes and gives them: an array or a tuple of arrays.

    In an integer dtype an infinity is the greatest or least value. Other numbers must fit.
    """
    elements = np.asarray(elements, object)
    if not isinstance(algebra.zero, tuple):
        return _stored(list(elements.flat), np.dtype(dtype)).reshape(elements.shape)
    dtypes = dtype if isinstance(dtype, tuple) else [dtype] * len(algebra.zero)
    fields = ([element[field] for element in elements.flat] for field in range(len(dtypes)))
    return tuple(_stored(f, np.dtype(d)).reshape(elements.shape) for f, d in zip(fields, dtypes, strict=True))


def _stored(numbers, dtype):
    if dtype.kind not in "iu":
        return np.array(numbers).astype(dtype)
    ends = {-inf: np.iinfo(dtype).min, inf: np.iinfo(dtype).max}
    return np.array([ends[x] if x in ends else int(x) for x in numbers], dtype)

"""Semirings as users write them. The oracle calls these very functions; semigemm traces them."""

from functools import cache

import numpy as np

from tests import oracle
from tests.oracle import Algebra, inf


def larger(a, b):
    if a > b:
        return a
    return b


def expectation_times(a, b):
    (mass, moment), (other_mass, other_moment) = a, b
    return mass * other_mass, mass * other_moment + moment * other_mass


def add_fields(a, b):
    return tuple(x + y for x, y in zip(a, b, strict=True))


def triangular_times(a, b):
    """The product of the matrices [[p, q], [0, r]]."""
    return a[0] * b[0], a[0] * b[1] + a[1] * b[2], a[2] * b[2]


def cheaper_then_shorter(a, b):
    if a[0] < b[0] or (a[0] == b[0] and a[1] <= b[1]):
        return a
    return b


USERS = {
    "widest": Algebra(max, min, -inf, inf),
    "branching": Algebra(larger, lambda a, b: a + b, -inf, 0),
    "capped": Algebra(np.minimum, lambda a, b: np.minimum(a + b, 20), 20, 0),
    "modulo_7": Algebra(lambda a, b: (a + b) % 7, lambda a, b: a * b % 7, 0, 1),
    "expectation": Algebra(add_fields, expectation_times, (0, 0), (1, 0)),
    "triangular": Algebra(add_fields, triangular_times, (0, 0, 0), (1, 0, 1)),
    "lexicographic": Algebra(cheaper_then_shorter, add_fields, (inf, inf), (0, 0)),
}
OPTIONS = {
    "expectation": {"fields": ("mass", "moment")},
    "triangular": {"fields": ("p", "q", "r"), "commutative": False},
    "lexicographic": {"fields": ("cost", "hops")},
}
ALGEBRAS = oracle.ALGEBRAS | USERS
PICKING = ("max_plus", "min_plus", "max_times", "max_min", "min_max", "boolean")
PICKING += ("widest", "branching", "capped", "lexicographic")  # those whose plus picks an argument


@cache
def semiring(name):
    """A value for `semiring=`."""
    import semigemm as sg  # not above, since the models that call these functions import nothing of it

    return sg.Semiring(name, *USERS[name], **OPTIONS.get(name, {})) if name in USERS else name


def samples(name, dtype):
    """Small whole elements of the semiring, other than its zero, that the dtype holds exactly."""
    kind = np.dtype(dtype).kind
    negative, natural = range(-40, 0), range(1, 41)
    match name:
        case _ if kind == "b":
            return [True]
        case "plus_times" if kind == "c":
            return [complex(x, y) for x in (-2, 1, 3) for y in (-1, 0, 2)]
        case "plus_times":
            return [1, 2, 3] if kind == "u" else [-2, -1, 1, 2]
        case "max_times" | "capped":
            return list(range(1, 11))
        case "modulo_7":
            return list(range(1, 7))
        case "log":
            return list(range(-4, 3))
        case "counting_max_plus" | "counting_min_plus" | "lexicographic":
            return [(value, count) for value in range(-5, 0) for count in (1, 2, 3)]
        case "expectation":
            return [(mass, moment) for mass in (1, 2) for moment in (-2, 1, 3)]
        case "triangular":
            return [(p, q, r) for p in (-1, 2) for q in (-2, 1, 3) for r in (1, 3)]
        case "min_plus" | "min_max":  # on the side of 0 where a stray 0 would win
            return list(natural)
    return list(natural if kind == "u" else negative)


def random_elements(name, dtype, shape, seed, zeros=0.15):
    """An object array of elements, of which about that share are the zero."""
    rng, choices = np.random.default_rng(seed), samples(name, dtype)
    zeros = 0.7 if zeros and choices == [True] else zeros
    elements = np.empty(shape, object)
    for at in np.ndindex(*shape):
        elements[at] = ALGEBRAS[name].zero if rng.random() < zeros else choices[rng.integers(len(choices))]
    return elements


def arrays(name, elements, dtype):
    return oracle.to_arrays(ALGEBRAS[name], elements, dtype)


def tolerance(name, dtype):
    """Only `log` rounds on whole numbers."""
    return {"float64": 1e-12, "float32": 1e-5}.get(np.dtype(dtype).name, 1e-2) if name == "log" else 0

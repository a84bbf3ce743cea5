"""Small networks, and the value of each of their assignments by brute force."""

import itertools
import math
from functools import reduce

import numpy as np


def random_network(seed, values=lambda rng, shape: rng.integers(0, 4, shape).astype(float), labels=6):
    """Factors of up to three labels, with diagonals, axes of length 1, stretched axes and scalars."""
    rng = np.random.default_rng(seed)
    extents = dict(zip("abcdefgh"[:labels], rng.choice([1, 2, 2, 3, 4], labels).tolist(), strict=True))
    arguments = []
    for _ in range(rng.integers(1, 9)):
        sublist = rng.choice(list(extents), rng.choice([0, 1, 2, 2, 3])).tolist()
        stretched = {label for label in sublist if rng.random() < 0.1}
        arguments += [values(rng, [1 if x in stretched else extents[x] for x in sublist])[...], sublist]
    return arguments


def graph_network(edges, vertex, edge):
    vertices = sorted({v for pair in edges for v in pair})
    return [x for v in vertices for x in (vertex, [v])] + [x for pair in edges for x in (edge, list(pair))]


def grid_edges(n):
    cells = list(itertools.product(range(n), repeat=2))
    return [((i, j), other) for i, j in cells for other in ((i + 1, j), (i, j + 1)) if max(other) < n]


def copies(count, values):
    """So many like components, each a chain of three labels, and one unlike them."""
    rng, shapes = np.random.default_rng(0), [(2,), (2, 3), (3, 2)]
    scopes = (
        [[(at, 0)] for at in range(count)],
        *([[(at, n), (at, n + 1)] for at in range(count)] for n in (0, 1)),
    )
    pairs = [(values(rng, shape), scope) for shape, own in zip(shapes, scopes, strict=True) for scope in own]
    return [x for pair in [*pairs, (values(rng, (4,)), ["odd"])] for x in pair]


def extents_of(arguments):
    extents = {}
    for array, sublist in zip(arguments[::2], arguments[1::2], strict=True):
        for label, length in zip(sublist, np.shape(array), strict=False):
            extents[label] = max(length, extents.get(label, 1))
    return extents


def value_at(arguments, assignment, times):
    factors = (
        np.asarray(array).item(*(assignment[x] % n for x, n in zip(sublist, np.shape(array), strict=True)))
        for array, sublist in zip(arguments[::2], arguments[1::2], strict=True)
    )
    return reduce(times, factors)


def all_values(arguments, times):
    """The value of each assignment, which is a tuple in the order in which the labels appear."""
    extents = extents_of(arguments)
    points = itertools.product(*map(range, extents.values()))
    return {point: value_at(arguments, dict(zip(extents, point, strict=True)), times) for point in points}


def assignments_in(by_label):
    return list(zip(*(np.asarray(values).tolist() for values in by_label.values()), strict=True))


def scores(rng, shape):
    """Whole numbers, and some impossible entries."""
    return np.where(rng.random(shape) < 0.1, -math.inf, rng.integers(-3, 4, shape))


PETERSEN = [pair for i in range(5) for pair in ((i, (i + 1) % 5), (i, i + 5), (i + 5, (i + 2) % 5 + 5))]

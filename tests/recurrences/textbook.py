"""The gallery's algorithms as plain loops. It imports nothing of semigemm."""

import math
from functools import cache
from itertools import product

import numpy as np

from tests import algebras
from tests.oracle import inf

PLUSES = {"log": np.logaddexp, "max_plus": np.maximum}


def chain(p, A, E, L=None, *, plus):
    """The total weight of a chain's paths, or that of each chain of a batch."""
    if E.ndim == 3:
        ends = [E.shape[1]] * len(E) if L is None else L
        return np.array([chain(p, A, scores[:end], plus=plus) for scores, end in zip(E, ends, strict=True)])
    if not len(E):
        return -inf
    weights = p + E[0]
    for scores in E[1:]:
        weights = plus.reduce(weights[:, None] + A) + scores
    return plus.reduce(weights)


def profile(p, A, E, skip):
    table = np.empty(E.shape)
    table[0] = p + E[0]
    for t, j in product(range(1, len(E)), range(len(p))):
        table[t, j] = max(table[t - 1] + A[:, j]) + E[t, j]
        if j:
            table[t, j] = max(table[t, j], table[t, j - 1] + skip[j])
    return table


def warping(x, y, w=inf, m=None):
    """The cost of dynamic time warping, with positions at most `w` apart. `m` is the length of `y`."""
    if x.ndim == 2:
        return np.array([warping(*pair) for pair in zip(x, y, strict=True)])
    above = [0] + [inf] * len(y)
    for i, a in enumerate(x.tolist()):
        row = [inf]
        for j, b in enumerate(y.tolist()):
            row.append(min(above[j], above[j + 1], row[j]) + abs(a - b) if abs(i - j) <= w else inf)
        above = row
    return above[-1]


def edit_distance(a, b):
    above = list(range(len(b) + 1))
    for i, mine in enumerate(a.tolist()):
        row = [i + 1]
        for j, theirs in enumerate(b.tolist()):
            row.append(min(above[j + 1] + 1, row[j] + 1, above[j] + (mine != theirs)))
        above = row
    return above[-1]


def ctc(p, z, W, T=None, S=None):
    """The logarithm of a transcript's probability, or that of each transcript of a batch."""
    if p.ndim == 3:
        if T is None:
            T, S = [p.shape[1]] * len(p), [z.shape[1]] * len(p)
        return np.array([ctc(p[b, : T[b]], z[b, : S[b]], W[b, : S[b]]) for b in range(len(p))])
    if not len(p):
        return -inf
    weights = np.where(np.arange(len(z)) < 2, p[0, z], -inf)
    for scores in p[1:]:
        padded = np.concatenate([[-inf, -inf], weights])
        moves = [padded[2 - d : len(padded) - d] + W[:, d] for d in range(3)]
        weights = np.logaddexp.reduce(moves) + scores[z]
    return np.logaddexp.reduce(weights[-2:])


def inside(e, R, n):
    """The logarithm of the total weight of the parses of a sentence whose root is symbol 0."""
    spans = {(i, i + 1): e[i] for i in range(n)}
    for width in range(2, n + 1):
        for i in range(n - width + 1):
            splits = [R + spans[i, k][:, None] + spans[k, i + width] for k in range(i + 1, i + width)]
            spans[i, i + width] = np.logaddexp.reduce(np.stack(splits, 1).reshape(len(R), -1), axis=1)
    return spans[0, n][0]


def matrix_chain(d, n):
    @cache
    def cost(i, j):
        splits = (cost(i, k) + cost(k + 1, j) + d[i] * d[k + 1] * d[j + 1] for k in range(i, j))
        return min(splits, default=0)

    return cost(0, n - 1)


def _alignments(a, b, S, opening, extension, restart):
    """The best scores of two prefixes that end in a pair, in a gap in `b` and in a gap in `a`."""
    M, X, Y = tables = np.full((3, len(a) + 1, len(b) + 1), -inf)
    M[0, 0] = 0
    for i, j in np.ndindex(M.shape):
        if i and j:
            M[i, j] = max(restart, *tables[:, i - 1, j - 1]) + S[a[i - 1], b[j - 1]]
        if i:
            X[i, j] = max(M[i - 1, j] + opening, Y[i - 1, j] + opening, X[i - 1, j] + extension)
        if j:
            Y[i, j] = max(M[i, j - 1] + opening, X[i, j - 1] + opening, Y[i, j - 1] + extension)
    return tables


def global_alignment(**operands):
    return _alignments(**operands, restart=-inf)[:, -1, -1].max()


def local_alignment(**operands):
    return _alignments(**operands, restart=0)[0].max()


def knapsack(w, v, capacity):
    best = [0] * (capacity + 1)
    for weight, value in zip(w.tolist(), v.tolist(), strict=True):
        for room in range(capacity, weight - 1, -1):
            best[room] = max(best[room], best[room - weight] + value)
    return best[-1]


def catalan(n):
    return np.array([math.comb(2 * m, m) // (m + 1) for m in range(n)], np.int64)


def fibonacci(n):
    numbers = [1, 1]
    while len(numbers) < n:
        numbers.append(numbers[-1] + numbers[-2])
    return np.array(numbers[:n], np.int64)


def linear_filter(x, a):
    y = []
    for sample in x:
        y.append(sample + sum(tap * old for tap, old in zip(a, reversed(y), strict=False)))
    return np.array(y)


def floyd_warshall(G, n):
    for k in range(n):
        G = np.minimum(G, G[:, k, None] + G[k])
    return G


def staircase(semiring, c):
    """For each cell of a grid, the sum over the paths that reach it from the corner, rightwards and down."""
    algebra = algebras.ALGEBRAS[semiring]
    table = np.empty(np.shape(c)[-2:], object)
    for i, j in np.ndindex(table.shape):
        above, left = table[i - 1, j] if i else algebra.zero, table[i, j - 1] if j else algebra.zero
        cost = tuple(field[i, j] for field in c) if isinstance(c, tuple) else c[i, j]
        table[i, j] = algebra.times(algebra.plus(above, left), cost) if i or j else cost
    return algebras.arrays(semiring, table, "float64")


def automaton(start, T, word):
    """The states that a nondeterministic automaton can be in after each prefix of a word."""
    rows = [start]
    for letter in word:
        rows.append(T[letter][rows[-1]].any(axis=0))
    return np.array(rows)

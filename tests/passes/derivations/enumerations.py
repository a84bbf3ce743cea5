"""Lists every derivation of some small recurrences, as pairs of its cells and the sum of its weights."""

from itertools import pairwise, product

import numpy as np

MOVES = ((1, 1), (1, 0), (0, 1))


def listed(rows):
    """The cells of one path, which must be padded only at its end."""
    cells = tuple(tuple(row) for row in np.asarray(rows).tolist() if row[0] >= 0)
    assert (np.asarray(rows)[len(cells) :] == -1).all()
    return cells


def chain_weight(cells, p, A, E):
    states = [state for *_, state in cells]
    moves = sum(A[move] for move in pairwise(states))
    return p[states[0]] + moves + sum(E[t, state] for t, state in enumerate(states))


def chains(p, A, E):
    for states in product(range(len(p)), repeat=len(E)):
        cells = tuple(enumerate(states))
        yield cells, chain_weight(cells, p, A, E)


def warpings(x, y, cell=None):
    i, j = cell = cell or (len(x), len(y))
    if cell == (0, 0):
        yield (cell,), 0.0
    elif i and j:
        for up, left in MOVES:
            for cells, weight in warpings(x, y, (i - up, j - left)):
                yield (*cells, cell), weight + abs(x[i - 1] - y[j - 1])


def alignments(p, z, W):
    """CTC's, which start at one of the first two symbols and end at one of the last two."""
    for symbols in product(range(len(z)), repeat=len(p)):
        moves = [(after, after - before) for before, after in pairwise(symbols)]
        if symbols[0] < 2 and symbols[-1] >= len(z) - 2 and all(0 <= move <= 2 for _, move in moves):
            emitted = sum(p[t, z[symbol]] for t, symbol in enumerate(symbols))
            yield tuple(enumerate(symbols)), emitted + sum(W[move] for move in moves)


def parses(e, R, n, cell=None):
    """CKY's by width. The cells are sorted, which is the order in which they are made."""
    width, start, symbol = cell = cell or (n - 1, 0, 0)
    if not width:
        yield (cell,), e[start, symbol]
    for k, first, second in product(range(width), range(len(R)), range(len(R))):
        sides = parses(e, R, n, (k, start, first)), parses(e, R, n, (width - 1 - k, start + k + 1, second))
        for (left, mine), (right, theirs) in product(*sides):
            yield tuple(sorted((*left, *right, cell))), mine + theirs + R[symbol, first, second]


def binary_trees(nodes):
    """For each tree, the sizes that its subtrees have."""
    if not nodes:
        yield ((0,),), 0.0
    for left in range(nodes):
        for (mine, _), (theirs, _) in product(binary_trees(left), binary_trees(nodes - 1 - left)):
            yield tuple(sorted({*mine, *theirs, (nodes,)})), 0.0

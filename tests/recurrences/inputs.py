"""Operands for the gallery's recurrences. Each function takes a random generator and a size of at least 1."""

import numpy as np

from tests import algebras


def whole(rng, low, high, *shape):
    """Floats on which sums are exact, and ties are many."""
    return rng.integers(low, high, shape, endpoint=True).astype(np.float64)


def lengths(rng, size, batch):
    """The whole axis, 1 and 0 come first, and the rest are random."""
    return np.concatenate([[size, 1, 0], rng.integers(1, size, batch, endpoint=True)])[:batch]


def chain(rng, size, states=3):
    """The logarithms of a chain's weights: at the start, of each move, and of each state at each time."""
    start, moves = whole(rng, -4, 0, states), whole(rng, -6, 0, states, states)
    return {"p": start, "A": moves, "E": whole(rng, -9, 0, size, states)}


def chains(rng, size, states=3, batch=5):
    return chain(rng, size, states) | {"E": whole(rng, -9, 0, batch, size, states)}


def ragged_chains(rng, size, states=3, batch=5):
    return chains(rng, size, states, batch) | {"L": lengths(rng, size, batch)}


def profile(rng, size, states=4):
    return chain(rng, size, states) | {"skip": whole(rng, -2, 0, states)}


def series(rng, size):
    return {"x": whole(rng, -9, 9, size), "y": whole(rng, -9, 9, size + 2)}


def batch_of_series(rng, size, batch=3):
    return {"x": whole(rng, -9, 9, batch, size), "y": whole(rng, -9, 9, batch, size + 2)}


def series_and_band(rng, size, band=2):
    return series(rng, size) | {"w": band, "m": size + 2}


def strings(rng, size):
    return {"a": rng.integers(0, 4, size + 1), "b": rng.integers(0, 4, size)}


def scored_strings(rng, size):
    scores = whole(rng, -3, -1, 4, 4) + 6 * np.eye(4)
    return strings(rng, size) | {"S": scores, "opening": -3, "extension": -1}


def with_blanks(labels):
    """CTC's symbols `z`, with the blank 0 round each label, and `W`, which allows a move of 0, 1 or 2."""
    z = np.zeros((*labels.shape[:-1], 2 * labels.shape[-1] + 1), np.int64)
    z[..., 1::2] = labels
    moves = np.zeros((*z.shape, 3))
    moves[..., 2] = -np.inf
    moves[..., 2:, 2][z[..., 2:] != z[..., :-2]] = 0
    return {"z": z, "W": moves}


def transcripts(rng, size, symbols=5, batch=4):
    scores = rng.normal(size=(batch, size, symbols))
    scores -= np.logaddexp.reduce(scores, axis=-1, keepdims=True)
    return {"p": scores} | with_blanks(rng.integers(1, symbols, (batch, size // 3 + 1)))


def transcript(rng, size, symbols=5):
    return {name: array[0] for name, array in transcripts(rng, size, symbols, 1).items()}


def ragged_transcripts(rng, size, symbols=5, batch=5):
    """`T` counts frames, and `S` symbols with their blanks. Some transcripts are empty or impossible."""
    labels = rng.integers(0, size // 3 + 1, batch, endpoint=True)
    return transcripts(rng, size, symbols, batch) | {"T": lengths(rng, size, batch), "S": 2 * labels + 1}


def grammar(rng, size, symbols=3):
    return {"e": whole(rng, -5, 0, size, symbols), "R": whole(rng, -5, 0, *[symbols] * 3), "n": size}


def dimensions(rng, size):
    return {"d": rng.integers(1, 30, size + 1), "n": size}


def items(rng, size):
    return {"w": rng.integers(0, 9, size), "v": rng.integers(1, 20, size), "capacity": 2 * size}


def count(least, most, rng, size):
    """A number of terms that covers the base cases, and whose last term fits int64."""
    return {"n": min(max(size, least), most)}


def signal(rng, size):
    return {"x": whole(rng, -9, 9, size)}


def signal_and_taps(rng, size):
    return signal(rng, size) | {"a": np.array([0.5, -0.25, 0.125])}


def graph(rng, size):
    weights = np.where(rng.random((size, size)) < 0.4, whole(rng, 1, 20, size, size), np.inf)
    np.fill_diagonal(weights, 0)
    return {"G": weights, "n": size}


def grid(semiring, rng, size):
    """A few cells are walls, but none of the first row."""
    elements = algebras.random_elements(semiring, "float64", (size, size + 1), rng, zeros=0.05)
    elements[0] = algebras.random_elements(semiring, "float64", (size + 1,), rng, zeros=0)
    return {"c": algebras.arrays(semiring, elements, "float64")}


def automaton(rng, size, states=5):
    moves = rng.random((3, states, states)) < 0.15
    for letter in moves:
        letter[np.arange(states), rng.permutation(states)] = True
    return {"start": np.arange(states) == 0, "T": moves, "word": rng.integers(0, 3, size)}

"""The recurrences that the suites time, and their operands as NumPy arrays."""

import numpy as np

Operands = dict[str, np.ndarray]

HIDDEN_MARKOV = """
    a[0,j] := p[j] * B[o[0],j]
    a[t,j] := a[t-1,i] * A[i,j] * B[o[t],j]
    z := a[-1,j]
"""
CHAINS = """
    a[b,0,j] := p[j] * E[b,0,j]
    a[b,t,j] := a[b,t-1,i] * A[i,j] * E[b,t,j]
    z[b] := a[b,-1,j]
"""
WARPING = """
    D[0,0] := 0
    D[i+1,j+1] := (D[i,j] ⊕ D[i,j+1] ⊕ D[i+1,j]) * abs2(x[i] - y[j])
    cost := D[-1,-1]
"""
WARPINGS = """
    D[b,0,0] := 0
    D[b,i+1,j+1] := (D[b,i,j] ⊕ D[b,i,j+1] ⊕ D[b,i+1,j]) * abs2(x[b,i] - y[b,j])
    cost[b] := D[b,-1,-1]
"""
CTC = """
    a[b,0,s] := p[b,0,z[b,s]]  (s in 0:2)
    a[b,t,s] := a[b,t-1,pad(s-d,2,0)] * W[b,s,d] * p[b,t,z[b,s]]
    total[b] := a[b,-1,-1] ⊕ a[b,-1,-2]
"""
EDIT_DISTANCE = """
    D[i,0] := i;  D[0,j] := j
    D[i+1,j+1] := min(D[i,j+1] + 1, D[i+1,j] + 1, D[i,j] + (a[i] != b[j]))
    distance := D[-1,-1]
"""
ALIGNMENT = """
    M[0,0] := 0
    M[i+1,j+1] := (M[i,j] ⊕ X[i,j] ⊕ Y[i,j]) * S[a[i],b[j]]
    X[i+1,j] := (M[i,j] ⊕ Y[i,j]) * opening ⊕ X[i,j] * extension
    Y[i,j+1] := (M[i,j] ⊕ X[i,j]) * opening ⊕ Y[i,j] * extension
    score := M[-1,-1] ⊕ X[-1,-1] ⊕ Y[-1,-1]
"""


def log_distributions(rng: np.random.Generator, *shape: int) -> np.ndarray:
    """The logarithms of probabilities that sum to 1 along the last axis."""
    return np.log(rng.dirichlet(np.ones(shape[-1]), shape[:-1]))


def hidden_markov(length: int, states: int, symbols: int = 8) -> Operands:
    rng = np.random.default_rng(0)
    start, moves = log_distributions(rng, states), log_distributions(rng, states, states)
    emissions = log_distributions(rng, states, symbols).T.copy()
    return {"p": start, "A": moves, "B": emissions, "o": rng.integers(0, symbols, length)}


def chains(batch: int, length: int, states: int) -> Operands:
    rng = np.random.default_rng(0)
    shapes = {"p": (states,), "A": (states, states), "E": (batch, length, states)}
    return {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def series(*shape: int) -> Operands:
    """Two random walks, or two batches of them."""
    x, y = np.random.default_rng(0).standard_normal((2, *shape)).cumsum(-1)
    return {"x": x, "y": y}


def transcripts(batch: int, frames: int, labels: int, symbols: int) -> Operands:
    """CTC's scores `p`, its labels `z` with the blank 0 round each, and `W`, which allows each move."""
    rng, z = np.random.default_rng(0), np.zeros((batch, 2 * labels + 1), np.int64)
    z[:, 1::2] = rng.integers(1, symbols, (batch, labels))
    moves = np.zeros((*z.shape, 3), np.float32)
    moves[:, :2, 2] = -np.inf
    moves[:, 2:, 2][z[:, 2:] == z[:, :-2]] = -np.inf
    return {"p": log_distributions(rng, batch, frames, symbols).astype(np.float32), "z": z, "W": moves}


def words(length: int, letters: int) -> Operands:
    a, b = np.random.default_rng(0).integers(0, letters, (2, length), np.uint8)
    return {"a": a, "b": b}

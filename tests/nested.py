"""Nested reductions, each with its operands at any size and what NumPy makes of them."""

from collections.abc import Callable
from typing import NamedTuple

import ml_dtypes
import numpy as np
from scipy.special import logsumexp, softmax

import semigemm as sg
from semigemm.planning import planner
from semigemm.planning.fusion.fused import Fused

SQUARES = "D[i,j] := (X[i,k] - Y[j,k])**2; "
DOTS = "S[i,j] := X[i,k] * Y[j,k]; "


class Case(NamedTuple):
    """`shapes` spells each operand's axes by the letters b, m, n, k and c."""

    text: str
    expected: Callable
    shapes: dict = {}  # noqa: RUF012
    dtype: type = np.float32
    tolerance: float = 0.0
    semiring: str | None = None
    fused: int = 1  # the steps that are

    def operands(self, sizes, seed=0):
        """Small whole numbers, so that sums are exact and ties are many. `L` holds lengths up to n."""
        rng, made = np.random.default_rng(seed), {}
        for name, axes in ({"X": "mk", "Y": "nk"} | self.shapes).items():
            shape = [sizes[axis] for axis in axes]
            if name == "L":
                made[name] = rng.integers(0, sizes["n"], shape, endpoint=True)
            else:
                low = 0 if np.dtype(self.dtype).kind in "ub" else -2
                made[name] = rng.integers(low, 1 if self.dtype is bool else 2, shape, endpoint=True)
                made[name] = made[name].astype(self.dtype)
        return made

    def given(self, operands):
        """The operands as the semiring takes them: under one that counts, each with a count of 1."""
        return {k: (v, np.ones_like(v)) if self.semiring else v for k, v in operands.items()}

    def result(self, operands):
        wide = {"f": np.float64, "V": np.float64, "c": np.complex128}
        with np.errstate(all="ignore"):
            return self.expected(
                **{k: v.astype(wide.get(v.dtype.kind, np.int64)) for k, v in operands.items()}
            )


def squares(X, Y):
    return ((X[..., :, None, :] - Y[..., None, :, :]) ** 2).sum(-1)


def before(lengths, count):
    return np.arange(count) < np.asarray(lengths)[..., None]


def halved(x, dtype=np.float16):
    return x.astype(dtype).astype(np.float64)


def argmin_within(d, mask):
    return np.where(mask.any(1), np.where(mask, d, np.inf).argmin(1), -1)


def counted(X, Y):
    sums = X[:, None] + Y
    return sums.min((1, 2)), (sums == sums.min((1, 2), keepdims=True)).sum((1, 2))


CASES = {
    "nearest": Case(
        SQUARES + "(min) d[i] := D[i,j]; (argmin) at[i] := D[i,j]; return d, at",
        lambda X, Y: (squares(X, Y).min(1), squares(X, Y).argmin(1)),
    ),
    "over the rows": Case(SQUARES + "(argmax) at[j] := D[i,j]", lambda X, Y: squares(X, Y).argmax(0)),
    "both ways": Case(
        SQUARES + "(min) a[i] := D[i,j]; (min) b[j] := D[i,j]; return a, b",
        lambda X, Y: (squares(X, Y).min(1), squares(X, Y).min(0)),
        dtype=np.float64,
        fused=2,
    ),
    "several": Case(
        SQUARES + "(logsumexp) a[i] := -D[i,j] / 3; (max) b[p] := D[p,q] |> _ - p; c[i] := D[i,j] * w[j];"
        "return a, b, c",
        lambda X, Y, w: (
            logsumexp(-squares(X, Y) / 3, 1),
            squares(X, Y).max(1) - np.arange(len(X)),
            squares(X, Y) @ w,
        ),
        {"w": "n"},
        tolerance=1e-5,
    ),
    "total": Case(SQUARES + "t := D[i,j] * w[j]", lambda X, Y, w: (squares(X, Y) @ w).sum(), {"w": "n"}),
    "Sinkhorn": Case(
        SQUARES + "(logsumexp) f[i] := (g[j] - D[i,j]) / 4 |> _ + h[i]",
        lambda X, Y, g, h: logsumexp((g - squares(X, Y)) / 4, 1) + h,
        {"g": "n", "h": "m"},
        tolerance=1e-5,
    ),
    "kernel product": Case(
        SQUARES + "K[i,j] := exp(-D[i,j] / 16); y[i,c] := K[i,j] * w[j,c]",
        lambda X, Y, w: np.exp(-squares(X, Y) / 16) @ w,
        {"w": "nc"},
        tolerance=1e-4,
    ),
    "forces": Case(
        SQUARES + "F[i,k] := D[i,j] * (X[i,k] - Y[j,k])",
        lambda X, Y: (squares(X, Y)[..., None] * (X[:, None] - Y)).sum(1),
    ),
    "arg of each channel": Case(
        DOTS + "(argmax) at[i,c] := S[i,j] + w[j,c]",
        lambda X, Y, w: ((X @ Y.T)[..., None] + w).argmax(1),
        {"w": "nc"},
    ),
    "attention": Case(
        "S[b,i,j] := X[b,i,k] * Y[b,j,k]; (logsumexp) Z[b,i] := S[b,i,j];"
        "o[b,i,c] := exp(S[b,i,j] - Z[b,i]) * w[b,j,c]",
        lambda X, Y, w: softmax(X @ Y.swapaxes(1, 2), 2) @ w,
        {"X": "bmk", "Y": "bnk", "w": "bnc"},
        tolerance=1e-4,
        fused=2,
    ),
    "two products": Case(
        SQUARES + "S[i,j] := U[i,c] * V[j,c]; (max) y[i] := D[i,j] * S[i,j]",
        lambda X, Y, U, V: (squares(X, Y) * (U @ V.T)).max(1),
        {"U": "mc", "V": "nc"},
    ),
    "no product": Case(
        "G[i,j] := abs(X[i] - Y[j]); (max) y[i] := G[i,j]",
        lambda X, Y: abs(X[:, None] - Y).max(1),
        {"X": "m", "Y": "n"},
    ),
    "differences": Case(
        "E[i,j,k] := X[i,k] - Y[j,k]; D[i,j] := abs(E[i,j,k]) |> 2 * _; (min) y[i] := D[i,j]",
        lambda X, Y: 2 * abs(X[:, None] - Y).sum(2).min(1),
    ),
    "a bias of each pair": Case(
        DOTS + "(max) y[i] := S[i,j] + B[i,j] + (i - j)",
        lambda X, Y, B: (X @ Y.T + B + np.arange(len(X))[:, None] - np.arange(len(Y))).max(1),
        {"B": "mn"},
    ),
    "max-plus under log": Case(
        "(max) M[i,j] := X[i,k] + Y[j,k]; (logsumexp) y[i] := M[i,j]",
        lambda X, Y: logsumexp((X[:, None] + Y).max(2), 1),
        tolerance=1e-5,
    ),
    "log under max": Case(
        "(logsumexp) M[i,j] := X[i,k] * Y[j,k]; (max) y[i] := M[i,j]",
        lambda X, Y: logsumexp(X[:, None] * Y, 2).max(1),
        dtype=np.float64,
        tolerance=1e-12,
    ),
    "tuples": Case(DOTS + "y[i] := S[i,j]", counted, semiring="counting_min_plus"),
    "triangle": Case(
        SQUARES + "(argmin) at[i] := D[i,j] (j in 0:min(i, L[i]))",
        lambda X, Y, L: argmin_within(squares(X, Y), before(np.minimum(np.arange(len(X)), L), len(Y))),
        {"L": "m"},
    ),
    "ragged": Case(
        "S[i,j] := X[i,k] * Y[j,k] (j in 0:L[i]); y[i,c] := (S[i,j] + 1) * w[j,c] (j in L[i] // 2:L[i])",
        lambda X, Y, L, w: ((X @ Y.T + 1) * (before(L, len(Y)) & ~before(L // 2, len(Y)))) @ w,
        {"L": "m", "w": "nc"},
    ),
    "bytes": Case(
        SQUARES + "(min) d[i] := D[i,j]; (argmin) at[i] := D[i,j]; return d, at",
        lambda X, Y: (squares(X, Y).min(1), squares(X, Y).argmin(1)),
        dtype=np.uint8,
    ),
    "booleans": Case(
        "(|) R[i,j] := X[i,k] < Y[j,k]; (+) n[i] := R[i,j]",
        lambda X, Y: (X[:, None] < Y).any(2).sum(1),
        dtype=bool,
    ),
    "complex": Case(
        DOTS + "y[i,c] := S[i,j] * w[j,c]", lambda X, Y, w: X @ Y.T @ w, {"w": "nc"}, dtype=np.complex64
    ),
    "MaxSim": Case(
        "S[a,b,q,d] := X[a,q,k] * Y[b,d,k]; (max) m[a,b,q] := S[a,b,q,d]",
        lambda X, Y: halved(np.einsum("aqk,bdk->abqd", X, Y)).max(3),
        {"X": "bmk", "Y": "bnk"},
        dtype=np.float16,
    ),
    "half product": Case(
        DOTS + "y[i,c] := S[i,j] * w[j,c]",
        lambda X, Y, w: halved(halved(X @ Y.T, ml_dtypes.bfloat16) @ w, ml_dtypes.bfloat16),
        {"w": "nc"},
        dtype=ml_dtypes.bfloat16,
    ),
}


def fused_steps(text, operands, **options):
    """The rows of the program's explanation that are fused steps."""
    steps = sg.compile(text, **options).explain(**operands).steps
    return [scheduled for scheduled in steps if isinstance(scheduled.step, Fused)]


def without_fusion(monkeypatch):
    """Has every inner statement run in blocks."""
    monkeypatch.setattr(planner, "fusion_offer", lambda *_: None)

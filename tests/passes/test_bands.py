"""Readers that need the same rows of a large temporary make it once."""

import numpy as np
import pytest
from scipy.special import softmax

import semigemm as sg
from semigemm.passes import bands, blocks
from tests.devices import assert_same
from tests.memories import Card, Inline, Watched, cut_at_random
from tests.nested import without_fusion

SCORES = "(+) S[i,j] := X[i,k] * X[j,k] + i"
ATTENTION = "(logsumexp) Z[i] := S[i,j];  o[i,e] := exp(S[i,j] - Z[i]) * X[j,e]"

# The readers, what they compute from S and X, and the times that S is made.
READERS = {
    ATTENTION: (lambda s, x: softmax(s, 1) @ x, 1),
    "(max) m[a] := S[a,b]; E[i,j] := exp(S[i,j] - m[i]); l[i] := E[i,j]; o[r,e] := E[r,j] * X[j,e] / l[r]": (
        lambda s, x: softmax(s, 1) @ x,
        1,
    ),
    "m[j] := S[i,j]; o := (S[i,j] - m[j])**2": (lambda s, x: ((s - s.sum(0)) ** 2).sum(), 1),
    "(argmin) p[i] := S[i,j]; o[i] := S[i,p[i]]": (lambda s, x: s.min(1), 1),
    "(argmax) p[i] := S[i,j]; o[p[i]] := S[i,j]": (lambda s, x: np.bincount(s.argmax(1), s.sum(1)), 1),
    "m[i] := S[i,j]; o[i] := S[i,j] * m[j]": (lambda s, x: s @ s.sum(1), 2),
    "m[i] := S[i,j]; n[j] := S[i,j]; o[i] := S[i,j] * m[i] * n[j]": (lambda s, x: s @ s.sum(0) * s.sum(1), 3),
    "m[i] := S[i,j]; o[i] := S[i,j]**2 |> _ - m[i]": (lambda s, x: (s**2).sum(1) - s.sum(1), 2),
    "m[i] := S[i,j]; o[i] := S[i,j] * m[i]; return o, m": (lambda s, x: (s.sum(1) ** 2, s.sum(1)), 2),
}


def times_made(explanation):
    return explanation.passes["blocks"].count("with `S'#")


@pytest.mark.parametrize("manner", ["in place", "streamed", pytest.param("executor", marks=pytest.mark.full)])
@pytest.mark.parametrize("readers", READERS)
def test_readers_share_what_they_can_under_any_cut(monkeypatch, readers, manner):
    without_fusion(monkeypatch)
    monkeypatch.setattr(blocks, "_LEAST_SIZE", 0)
    monkeypatch.setattr(blocks, "_RATIO", 1)
    monkeypatch.setattr(bands, "_LEAST_ROWS", 1)
    x, (formula, times) = np.random.default_rng(0).random((12, 2)), READERS[readers]
    options = {
        "device": (Card if manner == "streamed" else Watched)("simulator"),
        "executor": Inline() if manner == "executor" else None,
    }
    program = sg.compile(f"{SCORES}; {readers}", **options)
    with cut_at_random(len(readers), copied=manner != "in place"):
        assert times_made(program.explain(X=x)) == times
        found = program(X=x)
    assert_same(found, formula(x @ x.T + 2 * np.arange(12)[:, None], x), tolerance=1e-11)


@pytest.mark.parametrize(
    ("count", "limit", "times"), [(2000, None, 1), (20_000, None, 2), (2000, 500_000, 2)]
)
def test_rows_that_are_too_long_for_a_block_are_not_shared(monkeypatch, count, limit, times):
    without_fusion(monkeypatch)
    explanation = sg.compile(f"{SCORES}; {ATTENTION}", memory_limit=limit).explain(X=np.zeros((count, 4)))
    assert times_made(explanation) == times
    assert explanation.memory <= (limit or 6e6)

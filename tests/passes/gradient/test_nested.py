"""Backward passes of nested reductions: by saved winners where plus selects, and fused elsewhere."""

import numpy as np
import pytest
import torch

import semigemm as sg
from semigemm.passes.gradient import thin
from semigemm.planning.fusion.fused import Fused
from tests.nested import DOTS, SQUARES, squares

FULL = pytest.mark.full
ATTENTION = DOTS + "(logsumexp) Z[i] := S[i,j] {0}; o[i,c] := exp(S[i,j] - Z[i]) * w[j,c] {0}"
ROWS, COLUMNS = 70, 100


def causal(scores):
    return scores.masked_fill(torch.ones_like(scores).triu(1) > 0, -torch.inf)


THIN = {
    "nearest": (SQUARES + "(min) d[i] := D[i,j]", lambda X, Y: squares(X, Y).amin(1)),
    "Chamfer": (
        SQUARES + "R[i,j] := sqrt(D[i,j]); (min) a[i] := R[i,j]; (min) b[j] := R[i,j]; c[i,j] := a[i] * b[j]",
        lambda X, Y: squares(X, Y).sqrt().amin(1)[:, None] * squares(X, Y).sqrt().amin(0),
    ),
    "top": (
        SQUARES + "(max 3) d[i,r] := exp(-D[i,j]) * w[j,0]",
        lambda X, Y, w: ((-squares(X, Y)).exp() * w[:, 0]).topk(3).values,
    ),
    "all axes": (DOTS + "(max) m := S[i,j]", lambda X, Y: (X @ Y.T).max()),
    "triangle": (DOTS + "(max) m[i] := S[i,j] (j in 0:i+1)", lambda X, Y: causal(X @ Y.T).amax(1)),
    "over max-plus": (
        "(max) M[i,j] := X[i,k] + Y[j,k]; (min) m[i] := M[i,j]",
        lambda X, Y: (X[:, None] + Y).amax(2).amin(1),
    ),
    "over log": (
        "(logsumexp) M[i,j] := X[i,k] * Y[j,k]; (max) m[j] := M[i,j]",
        lambda X, Y: (X[:, None] * Y).logsumexp(2).amax(0),
    ),
    "a row": (DOTS + "y[k] := S[3,k]**2 + S[k % 7,k]", lambda X, Y: row(X @ Y.T)),
}
DENSE = {
    "attention": (ATTENTION.format(""), lambda X, Y, w: (X @ Y.T).softmax(1) @ w),
    "causal": (ATTENTION.format("(j in 0:i+1)"), lambda X, Y, w: causal(X @ Y.T).softmax(1) @ w),
    "kernel": (SQUARES + "y[i,c] := exp(-D[i,j]) * w[j,c]", lambda X, Y, w: (-squares(X, Y)).exp() @ w),
    "Sinkhorn": (
        SQUARES + "(logsumexp) f[i] := (w[j,0] - D[i,j]) / 0.3",
        lambda X, Y, w: ((w[:, 0] - squares(X, Y)) / 0.3).logsumexp(1),
    ),
    "contrastive": (
        DOTS + "(logsumexp) Z[i] := S[i,j]; loss[i] := Z[i] - S[i,i]",
        lambda X, Y: (X @ Y.T).logsumexp(1) - (X @ Y.T).diagonal(),
    ),
}


def row(scores):
    columns = torch.arange(COLUMNS)
    return scores[3] ** 2 + scores[columns % 7, columns]


def tensors(text, rows, columns, device="cpu"):
    rng, shapes = np.random.default_rng(0), {"X": (rows, 3), "Y": (columns, 3), "w": (columns, 5)}
    made = {name: torch.tensor(rng.random(shape), device=device) for name, shape in shapes.items()}
    return {name: tensor.requires_grad_() for name, tensor in made.items() if f"{name}[" in text}


def gradients(output, operands, **options):
    return torch.autograd.grad((output**2).sum(), list(operands.values()), **options)


def explained(text, operands):
    return sg.compile(text).explain(*operands, **{name: x.detach() for name, x in operands.items()})


def some(cases, *quick):
    return [pytest.param(*case, id=name, marks=() if name in quick else FULL) for name, case in cases.items()]


@pytest.mark.parametrize(("text", "formula"), some(THIN, "top"))
def test_thin_gradients_are_those_of_torch(text, formula, device, monkeypatch):
    monkeypatch.setattr(thin, "LEAST_SIZE", 0)
    operands = tensors(text, ROWS, COLUMNS, device)
    found = gradients(sg.contract(text, **operands), operands)
    torch.testing.assert_close(found, gradients(formula(**operands), operands))


@pytest.mark.parametrize("name", ["nearest", "top", "triangle"])
def test_saved_winners_spare_every_other_pair(name):
    text, pairs = THIN[name][0], 20_000**2
    explanation = explained(text, tensors(text, 20_000, 20_000))
    assert explanation.terms < 4.1 * pairs  # the forward pass has four terms for each
    assert explanation.memory < 2**24
    assert not explanation.divisions


@FULL
def test_a_thin_gradient_has_a_gradient(monkeypatch):
    monkeypatch.setattr(thin, "LEAST_SIZE", 0)
    text, formula = THIN["Chamfer"]
    operands = tensors(text, ROWS, COLUMNS)
    firsts = (
        gradients(y, operands, create_graph=True)
        for y in (sg.contract(text, **operands), formula(**operands))
    )
    torch.testing.assert_close(*(gradients(torch.cat(first), operands) for first in firsts))


@FULL
def test_a_loser_or_a_row_with_no_winner_spreads_no_nan(monkeypatch):
    monkeypatch.setattr(thin, "LEAST_SIZE", 0)
    x, y = np.arange(100.0)[:, None], np.arange(100.0)[:, None] + 0.25
    x[5], y[0] = np.nan, np.inf
    _, found = sg.compile(SQUARES + "(min) d[i] := D[i,j]").grad("X", "Y", X=x, Y=y)
    np.testing.assert_array_equal(found["X"][:7, 0], [-2.5, -0.5, -0.5, -0.5, -0.5, 0, -0.5])
    np.testing.assert_array_equal(found["Y"][:7, 0], [0, 3, 0.5, 0.5, 0.5, 0, 0.5])


@pytest.mark.parametrize(("text", "formula"), some(DENSE, "attention"))
def test_fused_gradients_are_those_of_torch(text, formula, device):
    operands = tensors(text, 640, 640, device)
    found = gradients(sg.contract(text, **operands), operands)
    torch.testing.assert_close(found, gradients(formula(**operands), operands))


@pytest.mark.parametrize("name", ["attention", "kernel", "Sinkhorn"])
def test_every_step_over_all_pairs_is_fused(name):
    text = DENSE[name][0]
    steps = explained(text, tensors(text, 20_000, 20_000)).steps
    assert {type(each.step) for each in steps if each.terms >= 2**21} == {Fused}


@FULL
def test_zero_times_infinity_inside_a_fused_gradient_is_zero():
    """The slope of the root is infinite where a point meets itself, and the weight there is zero."""
    x = np.random.default_rng(0).random((700, 3))
    text = SQUARES + "y[i] := sqrt(D[i,j]) * (i != j)"
    _, found = sg.compile(text).grad("X", X=x, Y=x.copy())
    lengths = np.sqrt(squares(x, x) + np.eye(len(x)))
    np.testing.assert_allclose(found["X"], ((x[:, None] - x) / lengths[..., None]).sum(1), atol=1e-9)

"""The gradients of recurrences on infinities, garbage, huge numbers and long chains."""

from math import inf, nan

import numpy as np
import pytest

from tests.devices import assert_same
from tests.passes.gradient.recurrent.test_values import FULL, grad
from tests.recurrences import gallery, inputs


def marginals(p, A, E):
    """The gradients of one chain's log-sum, by the forward and backward algorithms in float64."""
    p, A, E = (np.asarray(x, float) for x in (p, A, E))
    ahead, behind = np.zeros_like(E), np.zeros_like(E)
    for t in range(len(E)):
        ahead[t] = E[t] + (np.logaddexp.reduce(ahead[t - 1, :, None] + A) if t else p)
    for t in reversed(range(len(E) - 1)):
        behind[t] = np.logaddexp.reduce(A + E[t + 1] + behind[t + 1], axis=1)
    total = np.logaddexp.reduce(ahead[-1]) if len(E) else -inf
    if total == -inf:
        return {"p": np.zeros_like(p), "A": np.zeros_like(A), "E": np.zeros_like(E)}
    states = np.exp(ahead + behind - total)
    moves = np.exp(ahead[:-1, :, None] + A + (E + behind)[1:, None] - total)
    return {"p": states[0], "A": moves.sum(0), "E": states}


def check_ragged(on, text, operands, tolerance=1e-12, **options):
    found = grad(on, text, "pAE", operands, semiring="log", **options)
    expected = {name: np.zeros(operands[name].shape) for name in "pAE"}
    for b, length in enumerate(operands["L"]):
        own = marginals(operands["p"], operands["A"], operands["E"][b, :length])
        expected["p"] += own["p"]
        expected["A"] += own["A"]
        expected["E"][b, :length] = own["E"]
    for name in "pAE":
        assert_same(found[name], expected[name], operands[name].dtype, tolerance)


@pytest.mark.parametrize("check", [True, pytest.param(False, marks=FULL)])
@pytest.mark.parametrize("text", [gallery.FORWARD_RAGGED, pytest.param(gallery.BACKWARD_RAGGED, marks=FULL)])
def test_padding_and_impossible_sequences_add_nothing(on, plain, text, check):
    operands = inputs.ragged_chains(np.random.default_rng(0), 4)
    operands["L"][3:] = 3, 4
    operands["A"][np.tril_indices(3, -1)] = operands["E"][4, 2] = -inf
    for scores, length, garbage in zip(operands["E"], operands["L"], [0, nan, nan, inf, 0], strict=True):
        scores[length:] = garbage
    check_ragged(on, text, operands, check=check)


def test_a_path_whose_weight_underflows_is_found_by_the_careful_pass(on, plain):
    """Only state 2 can end well, and it lies far below the others until then."""
    operands = inputs.ragged_chains(np.random.default_rng(0), 4)
    operands["A"] = np.where(np.eye(3), 0.0, -inf)
    operands["E"][:, 0, 2], operands["E"][:, 3, :2] = -2000, -5000
    check_ragged(on, gallery.FORWARD_RAGGED, operands)


@FULL
@pytest.mark.parametrize("scale", [1e8, -1e30])
@pytest.mark.parametrize("check", [True, False])
def test_marginals_add_up_to_one_at_any_scale(on, plain, scale, check):
    operands = {"p": np.zeros(4, "f4"), "A": np.zeros((4, 4), "f4"), "E": np.full((9, 4), scale, "f4")}
    found = grad(on, gallery.FORWARD, "E", operands, semiring="log", check=check)
    assert_same(found["E"], np.full((9, 4), 0.25), tolerance=1e-6)


@pytest.mark.parametrize("check", [True, pytest.param(False, marks=FULL)])
def test_float32_stays_accurate_over_100_000_steps(on, check):
    rng = np.random.default_rng(0)
    operands = {"p": rng.normal(size=4), "A": rng.normal(size=(4, 4)), "E": rng.normal(-3, 2, (100_000, 4))}
    operands["A"][[0, 1, 2], [2, 3, 0]] = -inf
    operands = {name: x.astype("f4") for name, x in operands.items()}
    found = grad(on, gallery.FORWARD, "pAE", operands, semiring="log", check=check)
    for name, expected in marginals(**operands).items():
        assert_same(found[name], expected, "float32", 1e-5)


@FULL
def test_zero_times_an_infinite_slope_is_zero(on, plain):
    text = "h[0,j] := sqrt(x[0,j]);  h[t,j] := h[t-1,i] * W[i,j] * x[t,j];  z := h[-1,j]"
    found = grad(on, text, "x", {"x": np.array([[0.0, 4], [1, 1]]), "W": np.array([[0.0, 0], [1, 1]])})
    assert_same(found["x"], [[0, 0.5], [2, 2]])


@FULL
def test_a_nan_among_the_terms_that_count_is_not_hidden(on, plain):
    operands = inputs.chain(np.random.default_rng(0), 5)
    operands["A"][1, 1] = nan
    assert np.isnan(grad(on, gallery.FORWARD, "A", operands, semiring="log")["A"][1, 1])


@FULL
@pytest.mark.parametrize("length", [0, 1])
def test_an_axis_of_one_step_or_none(on, length):
    operands = inputs.chains(np.random.default_rng(0), length) | {"L": np.full(5, length)}
    check_ragged(on, gallery.FORWARD_RAGGED, operands)

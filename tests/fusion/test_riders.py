"""A fused sum shares the pass of another that has the same scores and a few channels."""

import numpy as np
import pytest
import torch

import semigemm as sg
from semigemm.planning.fusion.fused import Fused
from tests.devices import On, assert_same, device_named
from tests.fusion.test_choice import card, points
from tests.nested import SQUARES, fused_steps, squares
from tests.test_nested_conformance import PATHS

KERNEL = SQUARES + "K[i,j] := exp(-D[i,j] / 3); "
SHIFT = "top[i,k] := K[i,j] * (Y[j,k] - X[i,k]); "


def paths():
    for device, schedules in PATHS.items():
        for number, path in enumerate(name for name in schedules if "mma" not in name):
            is_usual = (device == "simulator" and "a row" in path) or (device == "cpu" and number == 0)
            marks = [pytest.mark.gpu] if device == "cuda" else [] if is_usual else [pytest.mark.full]
            yield pytest.param(device, schedules[path], id=f"{device}-{path}", marks=marks)


@pytest.mark.parametrize(("device", "schedule"), list(paths()))
def test_a_mean_shift_takes_one_pass(device, schedule):
    on, rng = On(device_named(device)), np.random.default_rng(0)
    x, y = rng.random((5, 3), "f4"), rng.random((19, 3), "f4")
    text = KERNEL + "bottom[p] := K[p,q] |> _ + p; " + SHIFT + "return top, bottom"
    assert len(fused_steps(text, {"X": x, "Y": y}, device=on.device, schedule=schedule)) == 1
    weights = np.exp(-squares(x, y).astype("f8") / 3)
    expected = (weights[..., None] * (y - x[:, None])).sum(1), weights.sum(1) + np.arange(5)
    assert_same(on.contract(text, X=x, Y=y, schedule=schedule), expected, tolerance=1e-5)


@pytest.mark.parametrize(
    ("readers", "depth", "passes"),
    [
        (SHIFT + "bottom[i] := K[i,j]", 3, 1),
        (SHIFT + "bottom[i] := K[i,j]", 9, 2),
        (SHIFT + "bottom[j] := K[i,j]", 3, 2),
        (SHIFT + "bottom[i] := K[i,j] (j in 0:i)", 3, 2),
        (SHIFT + "bottom[i] := K[i,j+0] (j in 1:20000)", 3, 2),
        (SHIFT + "bottom[i] := K[i,j] + top[j,0] * K[i,j]", 3, 2),
        (SHIFT + "(max) bottom[i] := K[i,j]", 3, 2),
    ],
)
def test_which_sums_ride(readers, depth, passes):
    text = f"{KERNEL}{readers}; return top, bottom"
    assert len(fused_steps(text, points(20_000, 20_000, depth), device=card())) == passes


@pytest.mark.parametrize(
    "reader", ["y[i] := exp(-D[i,j]) * w[j]", "(logsumexp) y[i] := (w[j] - D[i,j]) / 0.1"]
)
def test_the_gradients_for_the_columns_share_a_pass(reader):
    operands = points(20_000, 20_000, 3) | {"w": np.zeros(20_000, "f4")}
    steps = sg.compile(SQUARES + reader, device=card()).explain(*operands, **operands).steps
    assert sum(isinstance(each.step, Fused) for each in steps) == 3


@pytest.mark.full
@pytest.mark.parametrize("has_infinity", [False, True])
def test_those_gradients_are_right_even_where_zero_meets_infinity(has_infinity, device):
    torch.manual_seed(0)
    x, y, w = (
        torch.rand(shape, dtype=torch.float64, device=device) for shape in ((700, 3), (800, 3), (800,))
    )
    expected = [each.clone().requires_grad_() for each in (x, y, w)]
    kept = slice(int(has_infinity), None)
    ((-squares(expected[0][kept], expected[1])).exp() @ expected[2]).sum().backward()
    if has_infinity:
        x[0, 0] = torch.inf
    _, found = sg.compile(SQUARES + "y[i] := exp(-D[i,j]) * w[j]").grad("X", "Y", "w", X=x, Y=y, w=w)
    torch.testing.assert_close(list(found.values()), [each.grad for each in expected])

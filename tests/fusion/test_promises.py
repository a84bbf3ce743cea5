"""What a nested reduction promises on every schedule, fused or in blocks: exact distances, ties and NaN."""

import numpy as np
import pytest
from scipy.special import logsumexp

from tests.devices import On, assert_same, device_named, whole_numbers
from tests.nested import SQUARES, fused_steps, squares, without_fusion
from tests.test_nested_conformance import PATHS
from tests.top.reference import ranked

NEAREST = SQUARES + "(min) d[i] := D[i,j]; (argmin) at[i] := D[i,j]; return d, at"


def paths():
    for device, schedules in PATHS.items():
        for number, path in enumerate(name for name in schedules if "mma" not in name):
            marks = [pytest.mark.gpu] if device == "cuda" else [pytest.mark.full] * (number != 1)
            yield pytest.param((device, schedules[path]), id=f"{device}-{path}", marks=marks)


@pytest.fixture(params=list(paths()))
def forced(request):
    """Runs a program on one path, having made sure that it is fused there."""
    device, schedule = request.param
    on = On(device_named(device))

    def run(text, **operands):
        assert fused_steps(text, operands, device=on.device, schedule=schedule)
        with np.errstate(all="ignore"):
            return on.contract(text, **operands, schedule=schedule)

    return run


def far_points(count, depth):
    """The expansion |x|² + |y|² - 2xy would be off by about a million here."""
    return (1e6 + np.random.default_rng(0).random((count, depth)) * 100).astype(np.float32)


def test_duplicates_far_from_the_origin_are_at_zero_and_the_first_wins(forced):
    x = far_points(11, 12)
    assert_same(forced(NEAREST, X=x, Y=np.tile(x, (4, 1))), (np.zeros(11), np.arange(11)))


@pytest.mark.parametrize("fuses", [True, False])
def test_the_same_holds_on_default_schedules(on, fuses, monkeypatch):
    if not fuses:
        without_fusion(monkeypatch)
    x = far_points(1500 + fuses, 12)
    operands = {"X": x, "Y": np.tile(x, (3, 1))}
    assert bool(fused_steps(NEAREST, operands, device=on.device)) == fuses
    assert_same(on.contract(NEAREST, **operands), (np.zeros(len(x)), np.arange(len(x))))


@pytest.mark.parametrize("column", [0, 20, 36])
def test_a_nan_in_any_column_reaches_every_row(forced, column):
    x, y = far_points(5, 12), far_points(37, 12)
    y[column, 7] = np.nan
    assert_same(forced(NEAREST, X=x, Y=y), (np.full(5, np.nan), np.full(5, -1)))


def test_a_nan_or_an_infinity_in_a_row_stays_in_that_row(forced):
    x = far_points(5, 12)
    y = np.tile(x, (7, 1))
    x[1, 0], x[3, 11] = np.nan, np.inf
    assert_same(forced(NEAREST, X=x, Y=y), (np.array([0, np.nan, 0, np.inf, 0]), np.array([0, -1, 2, -1, 4])))


@pytest.mark.full
@np.errstate(all="ignore")
def test_log_sums_of_infinities_and_nan(forced):
    x, y = whole_numbers(0, 5, 2, dtype="f4"), whole_numbers(1, 37, 2, dtype="f4")
    x[1, 0], x[2, 0] = np.nan, np.inf
    for special in (-np.inf, np.inf):
        g = np.where(np.arange(37) % 9, 1, special).astype("f4")
        found = forced(SQUARES + "(logsumexp) f[i] := (g[j] - D[i,j]) / e", X=x, Y=y, g=g, e=0.7)
        assert_same(found, logsumexp((g - squares(x, y)) / 0.7, 1), tolerance=1e-6)


@np.errstate(all="ignore")
def test_division_by_a_constant_is_correctly_rounded(forced):
    """The top-k of all the columns shows every quotient."""
    x = np.array([1, 1.7, 0, 3e-39, 1e-20, 1e30, -np.inf], "f4")[:, None]
    y = np.random.default_rng(0).uniform(1, 2, (12, 1)).astype("f4")
    x, y = (np.hstack([side, np.zeros_like(side)]) for side in (x, y))
    text = "S[i,j] := X[i,k] * Y[j,k]; (max 12) q[i,r] := S[i,j] / e"
    for divisor in np.array([0.3, -7, 2 - 2**-23, 1e-11, 1e-42, 3e38, 0], "f4"):
        assert_same(forced(text, X=x, Y=y, e=divisor), ranked(x @ y.T / divisor, 12, "max")[0])

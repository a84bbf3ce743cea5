"""What a nested reduction promises on every schedule, fused or in blocks: exact distances, ties and NaN."""

import numpy as np
import pytest
from scipy.special import logsumexp

from tests.devices import On, assert_same, device_named, whole_numbers
from tests.nested import DOTS, SQUARES, fused_steps, squares, without_fusion
from tests.test_nested_conformance import PATHS, holding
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
    device, schedule = request.param[0], holding(request.param[1], 12)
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


@pytest.mark.parametrize("slope", [0.5, 40, -40])
def test_a_log_sum_is_right_whether_its_terms_creep_up_or_leap(forced, slope):
    x, y = whole_numbers(0, 3, 2, dtype="f4"), whole_numbers(1, 70, 2, dtype="f4")
    g = slope * np.arange(70, dtype="f4")
    found = forced(SQUARES + "(logsumexp) f[i] := (g[j] - D[i,j]) / 4", X=x, Y=y, g=g)
    assert_same(found, logsumexp((g - squares(x, y)).astype("f8") / 4, 1), tolerance=1e-6)


@np.errstate(all="ignore")
def test_the_exponentials_of_a_sum_are_within_5_ulp_over_their_whole_range(forced):
    """Each row has one term that is not zero."""
    powers = [*np.linspace(-104, 88.7, 57), 0, -0.0, 89, 200, -200, 3e38, -3e38, np.inf, -np.inf, np.nan]
    x, y = np.array([powers, np.zeros_like(powers)], "f4").T, np.array([[1, 0], [1, 0]], "f4")
    for sign, spelt in ((1, ""), (-1, "-")):
        found = forced(DOTS + f"y[i] := where(j == 0, exp({spelt}S[i,j]), 0)", X=x, Y=y)
        expected = np.exp(sign * x[:, 0].astype("f8")).astype("f4")
        np.testing.assert_allclose(found, expected, rtol=5 * 2.0**-24, atol=2.0**-149)


@np.errstate(all="ignore")
def test_quotients_in_a_sum_are_correctly_rounded_too(forced):
    x = np.array([[1, 0], [1.7, 0], [0, 0], [3e-39, 0], [1e30, 0], [-np.inf, 0]], "f4")
    y = np.array([[1.3, 0]] * 17, "f4")
    for rows, divisor in ((x[:2], 0.3), (x, 0.3), (x, 1e-42)):
        found = forced(DOTS + "q[i] := where(j == 0, S[i,j] / e, 0)", X=rows, Y=y, e=np.float32(divisor))
        assert_same(found, rows[:, 0] * y[0, 0] / np.float32(divisor))

"""On wide data a GPU tries shifted exponentials, and takes an exp for each term only if they fail."""

import numpy as np
import pytest

from semigemm.cuda.launch import Launch
from semigemm.planning import plan, strategies
from semigemm.semiring.accumulator import log_sum_exp
from tests import paths_cuda
from tests.conftest import CUDA
from tests.devices import On, device_named
from tests.oracle import inf, nan

PRODUCT = "C[i,j] := A[i,k] * B[k,j]"
pytestmark = pytest.mark.parametrize("where", ["simulator", CUDA])


@pytest.fixture
def contract(where, monkeypatch):
    """Makes a small product choose as a large one does. Also tells whether the slow step was queued."""
    for module, name in [
        (plan, "LEAST_UNCHECKED_WORK"),
        (strategies, "_LEAST_WORK"),
        (strategies, "_LEAST_REUSE"),
    ]:
        monkeypatch.setattr(module, name, 0)
    queued = []

    def noting(launch, frame, plain=Launch.__call__):
        queued.append(launch.kernel.grid.variant.spec.accumulator)
        plain(launch, frame)

    monkeypatch.setattr(Launch, "__call__", noting)

    def call(text, **keywords):
        queued.clear()
        on = On(device_named(where))
        result = on.contract(text, semiring="log", schedule=paths_cuda.PATHS["tiled"], **keywords)
        return result, log_sum_exp(keywords["A"].dtype.name) in queued

    return call


def sides(gap, dtype, share=0.5):
    """Each side's peak is 0 and meets a mask. The other terms are `gap` below, `share` of it on the left."""
    a, b = np.full((3, 9), -1e9, dtype), np.full((9, 4), -1e9, dtype)
    a[:, 0], b[1] = 0, 0
    noise = np.random.default_rng(0).random((7, 7))
    a[:, 2:], b[2:] = -gap * share - noise[:3], -gap * (1 - share) - noise[:, :4]
    return a, b


def formula(a, b):
    with np.errstate(invalid="ignore"):
        return np.logaddexp.reduce(a.astype(np.longdouble)[:, :, None] + b, axis=1).astype(a.dtype)


@pytest.mark.parametrize(
    ("dtype", "gap", "is_redone"),
    [
        *(("f4", gap, gap > 100) for gap in (0, 60, 70, 95, 110, 140, 400)),
        *(("f8", gap, gap > 930) for gap in (0, 600, 900, 1000)),
    ],
)
@pytest.mark.parametrize("share", [0, pytest.param(0.5, marks=pytest.mark.full)])
def test_a_trial_is_kept_only_where_it_is_accurate(contract, dtype, gap, is_redone, share):
    a, b = sides(gap, dtype, share)
    result, was_redone = contract(PRODUCT, A=a, B=b)
    np.testing.assert_allclose(result, formula(a, b), rtol=0, atol=4 * np.finfo(dtype).eps * (gap + 1))
    assert was_redone == is_redone


@pytest.mark.parametrize("check", [True, False])
@pytest.mark.parametrize(("stray", "is_redone"), [(-inf, False), (-500, True), (inf, True), (nan, True)])
def test_one_row_can_fail_the_trial(contract, check, stray, is_redone):
    a, b = sides(1, "f4")
    a[2, 2:] = stray
    if stray == -inf:
        a[2] = stray
    result, was_redone = contract(PRODUCT + " |> min(_, 9)", A=a, B=b, check=check)
    np.testing.assert_allclose(result, np.minimum(formula(a, b), 9), rtol=2e-7, atol=1e-6)
    assert was_redone == is_redone or not check  # which queues every branch


@pytest.mark.parametrize("gap", [1, 400])
def test_an_output_that_is_read_is_written_once(contract, gap):
    (a, b), old = sides(gap, "f4"), np.full((3, 4), -gap, "f4")
    expected = np.logaddexp(formula(a, b), old)
    np.testing.assert_allclose(
        contract("C[i,j] += A[i,k] * B[k,j]", C=old, A=a, B=b)[0], expected, atol=1e-6 * gap
    )

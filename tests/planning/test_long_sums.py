"""Float sums of many terms, whether scattered, sliced or plain: they neither drift nor stall."""

from math import log

import ml_dtypes
import numpy as np
import pytest

import semigemm as sg
from semigemm.cpu import Schedule
from semigemm.planning import precision
from semigemm.planning.precision import MOST_ROUNDINGS
from tests.algebras import semiring

SCATTER = "y[p[i]] += x[i]"


@pytest.mark.parametrize(
    ("name", "term", "expected"),
    [
        ("plus_times", np.float32(0.1), 1e6),
        ("plus_times", np.complex64(0.1 - 0.1j), 1e6 - 1e6j),
        ("log", np.float32(0), log(1e7)),
    ],
)
def test_the_cpu_keeps_a_long_chain_of_runs_in_float64(name, term, expected):
    total = sg.compile("s := x[i] |> 2 * _", semiring=name, schedule=Schedule("scalar", block=(1, 1, 3)))
    result = total(x=np.broadcast_to(term, 10**7))
    assert result.dtype == term.dtype
    np.testing.assert_allclose(result, 2 * expected, rtol=1e-6)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize(("m", "k", "n"), [(1, 2**38, 1), (10**6, 2**25, 1), (2048, 2**22, 2048)])
def test_no_thread_of_a_gpu_takes_a_long_chain_of_terms(m, k, n, dtype):
    one = np.ones((), dtype)
    operands = {"A": np.broadcast_to(one, (m, k)), "B": np.broadcast_to(one, (k, n))}
    program = sg.compile("C[i,j] := A[i,k] * B[k,j]", device="cuda")
    schedule = program.explain(**operands).steps[-1].launch.schedule
    assert k / (schedule.splits * getattr(schedule, "lanes", 1)) <= MOST_ROUNDINGS


def test_a_gpu_keeps_in_float64_a_sum_that_no_grid_can_split():
    source = sg.compile("s := x[i]", device="cuda").source(x=np.broadcast_to(np.float32(1), 2**42))
    assert 's0 = registers(THREAD_M, THREAD_N, "float64")' in source


@pytest.mark.gpu
def test_a_long_product_with_many_outputs_on_a_gpu():
    import torch

    ones = torch.ones((), device="cuda").expand(256, 2**25)
    assert (sg.matmul(ones, ones.T) == 2**25).all()


def into_one_bin(term, count):
    return {"p": np.broadcast_to(0, count), "x": np.broadcast_to(term, count)}


def test_twenty_million_ones_in_one_bin(device):
    y = sg.contract(SCATTER, y=np.zeros(2, "f4"), **into_one_bin(np.float32(1), 20_000_000), device=device)
    assert y.tolist() == [2e7, 0]


@pytest.mark.parametrize("term", [np.float16(0.001), ml_dtypes.bfloat16(0.9)])
def test_a_crowded_bin_is_rounded_once(device, term):
    operands = into_one_bin(np.array(term), 2**20)
    y = sg.contract(SCATTER, y=np.zeros(1, type(term)), **operands, device=device)
    assert y[0] == type(term)(2**20 * float(term))


def test_crowded_bins_of_log_sums_complex_numbers_and_tuples(device):
    count, p = 2 * MOST_ROUNDINGS, np.arange(2 * MOST_ROUNDINGS) % 64
    x = np.where(np.arange(count) < 64, 0, -17).astype("f4")  # each later term is below half a float32 ulp
    y = sg.contract(SCATTER, y=np.full(64, -np.inf, "f4"), p=p, x=x, semiring="log", device=device)
    np.testing.assert_allclose(y, np.log1p((count / 64 - 1) * np.exp(-17)), rtol=1e-4)

    weights, total = np.where(x, 1, 2**24).astype("f4"), np.float32(2**24 + count / 64 - 1)
    y = sg.contract(SCATTER, y=np.zeros(64, "c8"), p=p, x=weights * np.complex64(1 - 1j), device=device)
    assert (y == total * (1 - 1j)).all()

    paths = np.zeros(count, "f4"), weights
    old = np.full(64, np.inf, "f4"), np.zeros(64, "f4")
    _, ways = sg.contract(SCATTER, y=old, p=p, x=paths, semiring=semiring("counting_min_plus"), device=device)
    assert (ways == total).all()


def test_a_sum_of_many_slices(monkeypatch):
    monkeypatch.setattr(precision, "MOST_ROUNDINGS", 16)
    a = np.full((1000, 2), 2.0**-30, "f4")
    a[0] = 1
    chain = sg.compile("s := a[i,j] * b[j,k] * a[i,k]", optimize=False, memory_limit=100)
    b = np.eye(2, dtype="f4")
    assert "slices" in str(chain.explain(a=np.sqrt(a), b=b))
    assert chain(a=np.sqrt(a), b=b) == np.float32(a.sum(dtype="f8"))


def test_a_scatter_keeps_subnormal_numbers(on_any):
    tiny, least_normal = 2.0**-140, 2.0**-126
    x = np.float32([tiny, 2 * tiny, 0, 1.5 * least_normal, -least_normal, tiny, 1, np.nan])
    y = on_any.contract(SCATTER, y=np.zeros(4, "f4"), p=np.array([0, 0, 0, 1, 1, 2, 2, 3]), x=x)
    np.testing.assert_array_equal(y, np.float32([3 * tiny, least_normal / 2, 1, np.nan]))

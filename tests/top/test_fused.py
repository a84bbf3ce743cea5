"""A top-k of a contraction, as one fused step on every forced path."""

import numpy as np
import pytest
import torch

import semigemm as sg
from tests.devices import On, assert_same, device_named, whole_numbers
from tests.nested import DOTS, SQUARES, fused_steps, squares
from tests.test_nested_conformance import PATHS, holding
from tests.top.reference import awkward, ranked

NEAREST = SQUARES + "(min $n) d[i,r] := D[i,j]"


def nearest(m, n, k):
    x, y = (
        whole_numbers(0, m, k, low=-2, high=2, dtype="f4"),
        whole_numbers(1, n, k, low=-2, high=2, dtype="f4"),
    )
    y[n // 2, 0], y[1, 0], x[-1, 0] = np.nan, np.inf, np.inf
    return NEAREST, {"X": x, "Y": y}, lambda count: ranked(squares(x, y), count)


def falling(m, n, k):
    """Every column beats all before it."""
    x, y = np.ones((m, k)), np.arange(n * k, dtype=float).reshape(n, k)
    return DOTS + "(max $n) d[i,r] := S[i,j]", {"X": x, "Y": y}, lambda count: ranked(x @ y.T, count, "max")


def ragged(m, n, k):
    x, y, w = whole_numbers(0, 2, m, k, dtype="f4"), whole_numbers(1, 2, n, k, dtype="f4"), awkward(2, n)
    lengths = whole_numbers(3, m, low=0, high=n, dtype=int)
    text = "S[b,i,j] := X[b,i,k] * Y[b,j,k]; (max $n) d[b,i,r] := S[b,i,j] + w[j] |> _ - i (j in 0:L[i])"

    def expected(count):
        values, positions = ranked(x @ y.swapaxes(1, 2) + w, count, "max", np.arange(n) < lengths[:, None])
        return values - np.arange(m)[:, None], positions

    return text, {"X": x, "Y": y, "w": w, "L": lengths}, expected


def of_bytes(m, n, k):
    x, y = (whole_numbers(seed, rows, k, low=0, high=255, dtype="u1") for seed, rows in enumerate((m, n)))
    terms = squares(x.astype(int), y.astype(int))
    return NEAREST, {"X": x, "Y": y}, lambda count: ranked(terms, count, zero=2**63 - 1)


def of_halves(m, n, k):
    x, y = whole_numbers(0, m, k, dtype="f2"), whole_numbers(1, n, k, dtype="f2")
    terms = (x.astype("f4") @ y.T.astype("f4")).astype("f2")
    return DOTS + "(max $n) d[i,r] := S[j,i]", {"X": y, "Y": x}, lambda count: ranked(terms, count, "max")


CASES = nearest, falling, ragged, of_bytes, of_halves
SIZES = (9, 35, 3, 5), (3, 21, 17, 33), (2, 2, 2, 1), (131, 700, 40, 64), (70, 900, 3, 40)


def matrix():
    for device, paths in PATHS.items():
        for number, case in enumerate(CASES):
            fitting = [path for path in paths if "mma" not in path or case is of_halves]
            for path in fitting:
                marks = [pytest.mark.gpu] if device == "cuda" else []
                is_usual = device == "cuda" or path == fitting[-1 - number % len(fitting)]
                yield pytest.param(device, path, case, marks=marks if is_usual else [pytest.mark.full])


@pytest.mark.parametrize(("device", "path", "case"), list(matrix()))
@np.errstate(all="ignore")
def test_fused_paths(device, path, case, request):
    on = On(device_named(device))
    listed = SIZES[:3] if device == "simulator" else SIZES
    if device != "cuda" and not request.config.getoption("--full"):
        listed = [listed[CASES.index(case) % 2]] if device == "simulator" else [listed[0], listed[-1]]
    for *sizes, count in listed:
        text, operands, expected = case(*sizes)
        schedule = holding(PATHS[device][path], sizes[-1])
        assert len(fused_steps(text, operands | {"n": count}, device=on.device, schedule=schedule)) == 1
        values, winners = on.argcontract(text, **operands, n=count, schedule=schedule)
        assert_same((values, winners["j"]), expected(count))


@pytest.mark.parametrize(("count", "steps"), [(10, 1), (64, 1), (65, 0)])
def test_up_to_64_ranks_are_fused(device, count, steps):
    operands = {"X": np.zeros((20_000, 8), "f4"), "Y": np.zeros((20_000, 8), "f4"), "n": count}
    schedule = next(iter(PATHS[device].values()))  # since blocks may be faster for many ranks
    assert len(fused_steps(NEAREST, operands, device=device, schedule=schedule)) == steps


@pytest.mark.parametrize(("rows", "columns"), [(10, 60_000), (60_000, 16)])
def test_lopsided_shapes(on, rows, columns):
    text, operands, expected = nearest(rows, columns, 3)
    with np.errstate(all="ignore"):
        assert_same(on.contract(text, **operands, n=10), expected(10)[0])


def test_what_is_not_one_fused_top_k_is_still_right():
    x, y, w = whole_numbers(0, 6, 2), whole_numbers(1, 9, 2), whole_numbers(2, 9, 3)
    terms, options = squares(x, y), {"X": x, "Y": y, "schedule": next(iter(PATHS["cpu"].values()))}
    found = sg.contract(SQUARES + "(min 3) d[i,c,r] := D[i,j] + w[j,c]", w=w, **options)
    assert_same(found, ranked(terms[:, None] + w.T, 3)[0])
    assert_same(
        sg.contract(SQUARES + "(max 4) d[r] := D[i,j]", **options), ranked(terms.ravel(), 4, "max")[0]
    )
    found = sg.contract(SQUARES + "(min 3) d[i,r] := D[i,j]; (max) y[i] := d[i,r]", **options)
    assert_same(found, np.sort(terms)[:, 2])


def test_gradients_are_those_of_torch_topk(device):
    rng = np.random.default_rng(0)
    x, y = (torch.tensor(rng.random((rows, 3)), device=device, requires_grad=True) for rows in (900, 1000))
    assert fused_steps(NEAREST, {"X": x.detach(), "Y": y.detach(), "n": 4})
    ours, theirs = sg.contract(NEAREST, X=x, Y=y, n=4), squares(x, y).topk(4, largest=False).values
    torch.testing.assert_close(*(torch.autograd.grad((d**2).sum(), (x, y)) for d in (ours, theirs)))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("rows", "columns", "depth", "count"),
    [(100_000, 100_000, 3, 10), (100_000, 100_000, 64, 10), (10, 10**7, 3, 64), (10**7, 16, 3, 3)],
)
def test_real_sizes(rows, columns, depth, count):
    x, y = (
        whole_numbers(seed, n, depth, low=0, high=99, dtype="f4") for seed, n in enumerate((rows, columns))
    )
    values, winners = On("cuda").argcontract(NEAREST, X=x, Y=y, n=count)
    for row in {*range(0, rows, rows // 10), rows - 1}:
        assert_same((values[row], winners["j"][row]), ranked(squares(x[row : row + 1], y)[0], count))

"""Fused steps by `wgmma`, against NumPy. On a GPU, this file is meant for `compute-sanitizer` too."""

import ml_dtypes
import numpy as np
import pytest
from scipy.special import logsumexp

import semigemm as sg
from semigemm.cuda import NestedWgmma
from tests.cuda.hopper.test_products import GPU, halves
from tests.devices import On, assert_same, device_named
from tests.nested import CASES, DOTS, Case, fused_steps, halved
from tests.paths_hopper import FUSED_PATHS, TWICE_PATHS


def half(text, expected, shapes=None, tolerance=0.0):
    return Case(DOTS + text, expected, shapes or {}, np.float16, tolerance)


PROGRAMS = {
    "MaxSim": CASES["MaxSim"],
    "half product": CASES["half product"],
    "arg": half("(argmin) at[i] := S[i,j] + g[j]", lambda X, Y, g: (X @ Y.T + g).argmin(1), {"g": "n"}),
    "log-sum": half(
        "(logsumexp) f[i] := (S[i,j] - g[i]) / 3",
        lambda X, Y, g: logsumexp((X @ Y.T - g[:, None]) / 3, 1),
        {"g": "m"},
        2e-3,
    ),
    "weights": Case(
        "S[b,i,j] := X[b,i,k] * Y[b,j,k]; P[b,i,j] := (S[b,i,j] + u[b,i]) * g[j] / 4;"
        "o[b,i,c] := P[b,i,j] * w[b,j,c]",
        lambda X, Y, u, g, w: halved(halved((X @ Y.swapaxes(1, 2) + u[..., None]) * g / 4) @ w),
        {"X": "bmk", "Y": "bnk", "u": "bm", "g": "n", "w": "bnc"},
        np.float16,
    ),
}
SIZES = [dict(b=2, m=9, n=136, k=24, c=8), dict(b=1, m=136, n=72, k=40, c=72), dict(b=1, m=2, n=8, k=8, c=16)]
LONG = dict(b=12, m=131, n=700, k=40, c=72)


def matrix():
    for name in PROGRAMS:
        for path in FUSED_PATHS:
            is_quick = path == "wgmma" and name in ("MaxSim", "half product")
            yield pytest.param("large simulator", path, name, marks=[] if is_quick else [pytest.mark.full])
            yield pytest.param("cuda", path, name, marks=GPU.marks)


@pytest.mark.parametrize(("where", "path", "name"), list(matrix()))
def test_fused_paths(where, path, name, request):
    case, on = PROGRAMS[name], On(device_named(where))
    schedule = (TWICE_PATHS if "w" in case.shapes else FUSED_PATHS)[path]
    chosen = [*SIZES, LONG] if where == "cuda" else SIZES if request.config.getoption("--full") else SIZES[:1]
    for turn, sizes in enumerate(chosen):
        operands = case.operands(sizes, turn)
        if turn == 1:  # each matrix is transposed
            operands = {
                k: x.swapaxes(-1, -2).copy().swapaxes(-1, -2) if x.ndim > 1 else x
                for k, x in operands.items()
            }
        assert len(fused_steps(case.text, operands, device=on.device, schedule=schedule)) == 1
        found = on.contract(case.text, **operands, schedule=schedule)
        assert_same(found, case.result(operands), tolerance=case.tolerance)


@pytest.mark.parametrize("where", [pytest.param("large simulator", marks=pytest.mark.full), GPU])
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("start", [0, 1], ids=["aligned", "misaligned"])
@np.errstate(all="ignore")
def test_edges_spread_no_nan(where, dtype, start):
    """Past the last column a score is 0, and so its weight is infinite."""
    x, y = np.ones((5, 8), dtype), np.ones((37, 16), dtype)[:, start : start + 8]
    w = abs(halves(1, 37, 8, dtype=dtype))
    x[3, 0], w[-1, 1] = np.nan, np.inf
    text = DOTS + "P[i,j] := 8 / S[i,j]; o[i,c] := P[i,j] * w[j,c]"
    found = On(device_named(where)).contract(text, X=x, Y=y, w=w, schedule=TWICE_PATHS["wgmma"])
    weights = 8 / (x.astype(float) @ y.astype(float).T)
    assert_same(found, (weights[..., None] * w.astype(float)).sum(1).astype(dtype))


@pytest.mark.parametrize("where", ["large simulator", GPU])
@pytest.mark.parametrize(
    ("reducer", "reduce"), [("max", np.max), ("argmax", np.argmax), ("logsumexp", logsumexp)]
)
def test_the_zeros_past_the_edge_never_win(where, reducer, reduce):
    x, y = 1 + abs(halves(1, 3, 8)), -1 - abs(halves(2, 70, 8))
    text = DOTS + f"({reducer}) d[i] := S[i,j]"
    found = On(device_named(where)).contract(text, X=x, Y=y, schedule=NestedWgmma((64, 64, 16), (2, 16)))
    assert_same(found, reduce(x.astype(float) @ y.astype(float).T, axis=1), tolerance=1e-3)


@pytest.mark.parametrize(
    ("reader", "limit"),
    [
        ("(max 3) d[i,r] := S[i,j]", "no top-k"),
        ("(max) d[i] := S[i,j] (j in 0:i+1)", "no range that depends on the row"),
        ("o[i,k] := exp(S[i,j]) * Y[j,k]", "a second product of half floats"),
    ],
)
def test_what_it_cannot_run_is_refused(reader, limit):
    program = sg.compile(DOTS + reader, device=device_named("large simulator"), schedule=FUSED_PATHS["wgmma"])
    with pytest.raises(sg.DeviceError, match=limit):
        program(X=halves(1, 16, 8), Y=halves(2, 16, 8))

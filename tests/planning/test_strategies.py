"""Large products take faster forms, which the data chooses: by sign, as packed bits, as shifted exponentials.

No choice may show in the result. Integer ranges are in tests/problem/test_dtypes.py.
"""

from itertools import product

import numpy as np
import pytest

import semigemm as sg
from semigemm.cuda.backend import CudaBackend
from semigemm.planning import strategies
from tests import paths_cuda
from tests.conftest import CUDA
from tests.devices import On, assert_same, device_named, whole_numbers
from tests.oracle import inf, nan

FORMULAS = {
    "(max) C[i,j] := A[i,k] + B[k,j]": lambda a, b: (a + b).max(1),
    "(min) C[i,j] := A[i,k] + B[k,j]": lambda a, b: (a + b).min(1),
    "(max) C[i,j] := A[i,k] * B[k,j]": lambda a, b: (a * b).max(1),
    "(min) C[i,j] := A[i,k] - B[k,j]": lambda a, b: (a - b).min(1),
}
CASES = [*product(FORMULAS, ["f4"]), (next(iter(FORMULAS)), "f8")]


def regimes(m, k, n, dtype):
    """Sides of one sign each, alone and with one stray value of every other class."""
    a = whole_numbers(1, m, k, low=1, high=99, dtype=dtype)
    b = whole_numbers(2, k, n, high=99, low=1, dtype=dtype)
    for left, right in [(1, 1), (-1, -1), (1, -1)]:
        for stray, partner in [
            (left, right),
            (-500 * left, right),
            (0, -0.0),
            (nan, 1),
            (left * inf, 0),
            (inf, -inf),
        ]:
            x, y = left * a, right * b
            x[-1, -2], y[-2, -1] = stray, partner
            yield x, y


@pytest.mark.parametrize(("text", "dtype"), CASES)
@pytest.mark.parametrize("where", ["simulator", CUDA])
def test_every_regime_on_small_tiles(where, text, dtype, monkeypatch):
    asked = []
    monkeypatch.setattr(strategies, "_LEAST_WORK", 0)
    monkeypatch.setattr(strategies, "_LEAST_REUSE", 0)
    monkeypatch.setattr(CudaBackend, "wants_signs", lambda self, step: asked.append(step) or True)
    for a, b in regimes(5, 19, 6, dtype):
        result = On(device_named(where)).contract(text, A=a, B=b, schedule=paths_cuda.PATHS["tiled"])
        with np.errstate(invalid="ignore"):
            assert_same(result, FORMULAS[text](a[:, :, None], b), dtype)
    assert asked


@pytest.mark.gpu
@pytest.mark.parametrize(("text", "dtype"), CASES)
def test_every_regime_at_full_size(text, dtype):
    rows, zeros = [0, 1029, -1], np.zeros((4100, 4100), dtype)
    if " - " not in text:  # a difference is not surveyed
        assert "survey the signs" in repr(
            sg.compile(text, device="cuda").explain(A=zeros[:, :1100], B=zeros[:1100])
        )
    for a, b in regimes(4100, 1100, 4100, dtype):
        result = On("cuda").contract(text, A=a, B=b)
        with np.errstate(invalid="ignore"):
            assert_same(result[rows], FORMULAS[text](a[rows, :, None], b), dtype)


@pytest.mark.parametrize("name", ["boolean", "gf2"])
@pytest.mark.parametrize("depth", [64, 95, 97, 1025])
def test_packed_bits(on, name, depth):
    rng = np.random.default_rng(depth)
    sparse, b = rng.random((130, depth)) < 2 / depth, rng.random((depth, 130)) < 0.5
    a = np.concatenate([np.eye(depth, dtype=bool), sparse, ~sparse])  # each bit counts in some row
    counts = a.astype("f4") @ b.astype("f4")
    expected = counts % 2 == 1 if name == "gf2" else counts > 0
    assert_same(on.matmul(a, b, semiring=name), expected, bool)
    assert_same(on.matmul(b.T[:, ::-1], a.T[::-1], semiring=name), expected.T, bool)


STATEMENTS = [
    ("C[e,i,j] = A[e,i,k] * B[k,j]", lambda total, old: total),
    ("C[e,i,j] += A[e,i,k] * B[k,j]", lambda total, old: np.logaddexp(total, old)),
    ("C[e,i,j] = A[e,i,k] * B[k,j] |> _ - C[e,i,j]", lambda total, old: total - old),
]


@pytest.mark.parametrize(("text", "finish"), STATEMENTS, ids=[text for text, _ in STATEMENTS])
def test_shifted_exponentials(on, text, finish):
    rng = np.random.default_rng(0)
    spreads = [1.0, 39.0, 41.0, 60.0]  # float32 products underflow from about 44
    for level, spread in product([0, -5000], spreads):
        a, b = (level - spread * (rng.random(shape) < 0.9) for shape in [(2, 130, 33), (33, 130)])
        a[1, 7], b[:, 9] = level - spread, level - spread
        a[1, 7, :2], b[:2, 9] = [level, -inf], [-inf, level]  # each side's peak meets the other's zero
        old = rng.standard_normal((2, 130, 130)).astype("f4") + 2 * level
        expected = finish(np.logaddexp.reduce(a[..., None] + b, axis=2), old)
        result = on.contract(text, C=old, A=a.astype("f4"), B=b.astype("f4"), semiring="log")
        np.testing.assert_allclose(result, expected, rtol=0, atol=3e-7 * (abs(level) + 100))


@pytest.mark.parametrize("dtype", ["i4", "i8", "u4", "u8"])
@pytest.mark.parametrize("rows", [3, 1500])
def test_a_wrong_guess_about_integers_is_noticed(on, dtype, rows):
    program, large = "y[i] := A[i,k] * x[k]", min(int(np.iinfo(dtype).max), 2**62)
    a, x = np.ones((rows, 3), dtype), np.array([1, 2, 0], dtype)
    assert sg.compile(program).explain(A=a, x=x).steps[0].name == "the output"  # no survey comes first
    assert_same(on.contract(program, A=a, x=x), np.full(rows, 3))
    a[-1] = large, 0, large
    assert_same(on.contract(program, A=a, x=x), [3] * (rows - 1) + [large])
    a[-1], x[:] = large, large
    with pytest.raises(OverflowError):
        on.contract(program, A=a, x=x)


def test_a_padded_window_that_always_has_a_term_stays_in_its_dtype():
    dilation = sg.compile("(max) y[i] := x[pad(i+a, 1)] (a in -1:2)")
    (step,) = dilation.explain(x=np.zeros(9, "u1")).steps
    assert step.step.spec.accumulator.dtypes == ("uint8",)
    with pytest.raises(OverflowError):
        sg.contract("(max) y[i+_] := x[pad(i+a, 3)] (a in -1:2)", x=np.zeros(4, "u1"))

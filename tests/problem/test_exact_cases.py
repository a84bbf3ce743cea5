"""Calls on integers, and padded reads, that are easy to get wrong: each with its one right outcome.

A row is a statement or a function's name, its keywords, and an array of the right dtype or an error.
The fixture checks that a refused call leaves its output untouched.
"""

import re
from itertools import permutations

import numpy as np
import pytest
from numpy import float32 as f4
from numpy import float64 as f8
from numpy import int8 as i1
from numpy import int16 as i2
from numpy import int32 as i4
from numpy import int64 as i8
from numpy import uint8 as u1
from numpy import uint16 as u2
from numpy import uint32 as u4
from numpy import uint64 as u8

import semigemm as sg
from tests.algebras import semiring
from tests.devices import assert_same
from tests.oracle import inf, nan

TOP, BOTTOM = 2**31 - 1, -(2**31)  # int32's limits
TOP_64, BOTTOM_64 = 2**63 - 1, -(2**63)
BILLIONS = i4([2 * 10**9])
T, F = True, False
MAX_PLUS, MIN_PLUS = {"semiring": "max_plus"}, {"semiring": "min_plus"}
PRIME = 10**9 + 7
MODULAR = sg.Semiring("modular", lambda a, b: (a + b) % PRIME, lambda a, b: a * b % PRIME, 0, 1)
DOT = "s := a[k] * b[k]"

ARITHMETIC = [
    ("(max) s := a[k] + b[k] - 1", dict(a=BILLIONS, b=BILLIONS), OverflowError),
    ("(max) s := a[k] + b[k] - 1", dict(a=BILLIONS, b=BILLIONS, dtype=i8), i8(4 * 10**9 - 1)),
    ("(max) s := a[k] + b[k] - a[k]", dict(a=BILLIONS, b=BILLIONS), BILLIONS[0]),
    ("(max) s := a[k] + b[k]", dict(a=u1([250, 10]), b=u1([10, 10])), OverflowError),
    ("(max) s := a[k] + b[k] |> clamp(_, 0, 255)", dict(a=u1([250, 10]), b=u1([10, 10])), u1(255)),
    ("(min) s := a[k] + b[k]", dict(a=u1([250, 10]), b=u1([10, 10])), u1(20)),
    ("D[i,j] := (X[i,k] - Y[j,k])**2 |> sqrt", dict(X=u1([[0]]), Y=u1([[20]])), f8([[20]])),
    ("y[i] := abs(a[i] - b[i])", dict(a=u1([0, 255]), b=u1([20, 0])), u1([20, 255])),
    ("y[i] := a[i] - b[i]", dict(a=u1([0]), b=u1([20])), OverflowError),
    ("y[i] := (a[i] + b[i]) // 2", dict(a=u1([200]), b=u1([100])), u1([150])),
    ("y[i] := (a[i] + b[i]) // 2", dict(a=u4([2**32 - 1]), b=u4([2**32 - 3])), u4([2**32 - 2])),
    ("y[i] := a[i] + 1 > a[i]", dict(a=i8([TOP_64])), i8([1])),
    ("y[i] := abs(a[i])", dict(a=i1([-128])), OverflowError),
    ("y[i] := -a[i]", dict(a=i8([BOTTOM_64])), OverflowError),
    ("y[i] := a[i] // b[i]", dict(a=i8([BOTTOM_64]), b=i8([-1])), OverflowError),
    ("y[i] := a[i] % b[i]", dict(a=i8([BOTTOM_64, -7]), b=i8([-1, 2])), i8([0, 1])),
    ("y[i] := a[i] ** b[i]", dict(a=i8([2, -2]), b=i8([62, 63])), i8([2**62, BOTTOM_64])),
    ("y[i] := a[i] ** b[i]", dict(a=i8([2]), b=i8([128])), OverflowError),
    ("y[i] := a[i] * a[i] * a[i] * a[i]", dict(a=i8([2**32])), OverflowError),
    ("y[i] := a[i] ** b[i]", dict(a=i8([2]), b=i8([-1])), sg.DomainError),
    ("y[i] := a[i] // b[i]", dict(a=i4([1]), b=i4([0])), sg.DomainError),
    ("y[i] := a[i] % b[i]", dict(a=u1([1]), b=u1([0])), sg.DomainError),
    ("y[i] := where(b[i] != 0, a[i] // b[i], 9)", dict(a=i4([7, 7]), b=i4([0, 2])), i4([9, 3])),
    ("y[i] := a[i] + b[i]", dict(a=[T, T], b=[T, F]), i8([2, 1])),
    ("y[i] := a[i] - b[i]", dict(a=[F, T], b=[T, F]), i8([-1, 1])),
    ("y[i] := a[i] & b[i]", dict(a=[T, T], b=[T, F]), np.array([T, F])),
    ("y[i] := A[i,0*i+1]", dict(A=i8([[1, 2], [3, 4]])), i8([2, 4])),
]

SUMS = [
    ("s := x[i] > 0", dict(x=np.ones(300, u1)), i8(300)),
    ("s := x[i]", dict(x=u1([200, 100])), i8(300)),
    ("s := x[i]", dict(x=u8([2**63, 2**63 - 1])), u8(2**64 - 1)),
    ("s := x[i]", dict(x=u8([2**63, 2**63])), OverflowError),
    ("s := x[i]", dict(x=i8([2**62, 2**62])), OverflowError),
    ("s := x[i]", dict(x=i8([2**62, 2**62]), check=False), i8(BOTTOM_64)),
    ("(+) s := a[i] != b[i]", dict(a=[T, T, F, T], b=[F, F, T, T]), i8(3)),
    (DOT, dict(a=[T, T, T], b=[T, F, T]), i8(2)),
    ("y[i] := a[i] * a[i] * b[i] |> _ % 10", dict(a=i8([2**20 + 1]), b=u8([2**20 + 1])), f8([3])),
    ("(&) s := x[i]", dict(x=u1([])), u1(255)),
    ("(*) s := x[i]", dict(x=i1([100, -100])), i8(-10_000)),
    ("(*) s := x[i]", dict(x=i8([2**32] * 4)), OverflowError),
    ("s := a[i] * B[i,j] * a[j]", dict(a=i1([100, 100]), B=np.full((2, 2), 100, i1)), i8(4 * 10**6)),
    ("H[p[i]] := x[i]", dict(p=i8([1, 1]), x=u1([200, 100])), i8([0, 300])),
    ("H[p[i]] += x[i]", dict(H=u1([1, 1]), p=i8([1, 1]), x=u1([200, 100])), OverflowError),
]

INFINITIES = [
    ("(min) s := a[k] + 2*b[k]", dict(a=i4([0, 1]), b=i4([TOP, 5])), i4(11)),
    ("(max) s := a[k] - 1", dict(a=i4([BOTTOM])), i4(BOTTOM)),
    ("(max) s := a[k] - 1", dict(a=i4([BOTTOM + 1])), OverflowError),  # finite, so it must not pass for -inf
    ("(min) s := where(a[k] > 9, a[k], 127) - 1", dict(a=i1([5])), i1(127)),
    ("(max) s := a[k] |> _ - 1", dict(a=np.zeros(0, bool)), i8(-1)),  # booleans have no infinity
    ("(min) s := a[k] // 2", dict(a=i1([127])), i1(127)),
    ("d[j] := a[k] * D[k,j] |> _ + 1", dict(a=i4([0]), D=i4([[TOP]]), **MIN_PLUS), i4([TOP])),
    ("d[j] := a[k] * D[k,j] |> _ / 2", dict(a=i4([0]), D=i4([[TOP, 3]]), **MIN_PLUS), f8([inf, 1.5])),
    ("d[j] := a[k] * D[k,j] |> -_", dict(a=i4([0]), D=i4([[TOP]]), **MIN_PLUS), OverflowError),
    ("(min) s := a[k] - a[k]", dict(a=i4([TOP])), sg.DomainError),
    ("(min) s := a[k] * b[k]", dict(a=i4([TOP]), b=i4([0])), sg.DomainError),
    (DOT, dict(a=i4([TOP]), b=f8([1]), **MIN_PLUS), f8(inf)),
    (DOT, dict(a=i2([-(2**15)]), b=f4([1]), **MAX_PLUS), f4(-inf)),
    (DOT, dict(a=i1([127]), b=i8([-5]), **MIN_PLUS), i8(TOP_64)),
    (DOT, dict(a=i1([127]), b=i8([-5]), **MAX_PLUS), i8(122)),
    (DOT, dict(a=i1([127]), b=i4([1000]), semiring="max_min"), i4(1000)),
    ("y[i] := x[i+a] * w[a]", dict(x=u1([10, 20, 30]), w=u1([0, 0]), **MAX_PLUS), u1([20, 30])),
    (DOT, dict(a=u4([0, 1]), b=u4([9, 1]), **MAX_PLUS), u4(9)),
    (DOT, dict(a=u1([255]), b=u2([1]), **MIN_PLUS), u2(65535)),
    ("(min) s := a[k] + b[k]", dict(a=u1([255]), b=u2([1])), u2(256)),
    ("(min) s := a[k]", dict(a=u1([])), OverflowError),
    ("s := a[k]", dict(a=u1([]), **MIN_PLUS), u1(255)),
    ("s := a[k]", dict(a=u1([]), **MAX_PLUS), OverflowError),
    ("y[i] = a[i]", dict(y=u1([7]), a=i1([-128]), **MAX_PLUS), OverflowError),
]

SEMIRINGS = [
    (DOT, dict(a=i4([PRIME - 1]), b=i4([PRIME - 1]), semiring=MODULAR), i4(1)),
    ("s := a[k]", dict(a=i4([PRIME - 1] * 5), semiring=MODULAR), i4(PRIME - 5)),
    (DOT, dict(a=i8([2]), b=i8([1]), semiring="gf2"), i8(0)),
    (DOT, dict(a=i1([-3, 4]), b=i1([5, 7]), semiring="gf2"), i1(1)),
    (DOT, dict(a=i8([2]), b=i8([1]), semiring="boolean"), i8(1)),
    (DOT, dict(a=u1([16]), b=u1([16]), semiring="max_times"), OverflowError),
    ("s := a[k]", dict(a=(i1([0] * 3), i1([100] * 3)), semiring="counting_max_plus"), OverflowError),
    ("s := a[k]", dict(a=(i1([0] * 3), i2([100] * 3)), semiring="counting_max_plus"), (i1(0), i2(300))),
    ("s := a[k]", dict(a=(i1([0, 0, 1]), i1([100] * 3)), semiring="counting_max_plus"), (i1(1), i1(100))),
    ("s := a[k] * a[k]", dict(a=(i4([1]), i8([2**32])), semiring="counting_min_plus"), OverflowError),
    (
        "y[j] := a[i] * a[i] * c[j]",  # the first field passes int16 on the way, and the second needs it
        dict(
            a=(i2([200, 200]), i4([0, 0])),
            c=(i2([0]), i4([1])),
            semiring=semiring("expectation"),
            check=False,
        ),
        (i2([0]), i4([80_000])),
    ),
]

CASTS = [
    ("y[i] = x[i]", dict(x=i8([300, -1]), y=u1([7, 7])), OverflowError),
    ("y[i] = x[i]", dict(x=i8([3, -1]), y=u8([7, 7])), OverflowError),
    ("y[i] = x[i]", dict(x=i8([255, 0]), y=u1([7, 7])), u1([255, 0])),
    ("y[i] = x[i]", dict(x=i8([1, 2]), y=np.array([F, F])), OverflowError),
    ("y[i] = x[i]", dict(x=u8([TOP_64]), y=i8([7])), i8([TOP_64])),
    ("y[i] = x[i] * x[i]", dict(x=i2([-300]), y=u8([7])), u8([90_000])),
    ("y[i] = x[i] * x[i] * x[i]", dict(x=i2([300]), y=u8([7])), u8([27_000_000])),
    ("y[i] += x[i]", dict(x=i8([1, 200]), y=u1([7, 100])), OverflowError),
    ("y[i] += x[i]", dict(x=i8([-7, 100]), y=u1([7, 100])), u1([0, 200])),
    ("s := 0.5*x[i]", dict(x=i8([1, 2, 4, 8]), dtype=int), sg.DomainError),
    ("s := 0.5*x[i]", dict(x=i8([2, 4, 8]), dtype=int), i8(7)),
    ("s := x[i]", dict(x=f8([1, nan]), dtype=int), sg.DomainError),
    ("s := x[i]", dict(x=f8([1, inf]), dtype=int), sg.DomainError),
    ("s := x[i]", dict(x=f8([0.5, 0.5]), dtype=int), sg.DomainError),
    ("s := x[i]", dict(x=f8([1, 2]), dtype=int), i8(3)),
    ("s := x[i]", dict(x=i1([100, 100]), dtype=i1), OverflowError),
    ("s := x[i] |> sqrt", dict(x=u1([200, 200]), dtype=i4), f8(20)),
]

X, W = i8([1, 2, 4, 8]), i8([1, 10, 100, 1000])
LEFT, RIGHT = "x[pad(i-1,1)]", "x[pad(i+1,1)]"
PADS = [
    (f"y[i] := {LEFT} + {RIGHT}", dict(x=X), i8([2, 5, 10, 4])),
    (f"y[i] := {LEFT} - 2*x[i] + {RIGHT}", dict(x=f4(X)), f4([0, 1, 2, -12])),
    (f"y[i] := {LEFT} - {RIGHT}", dict(x=X), i8([-2, -3, -6, 4])),
    (f"y[i] := ({LEFT} + {RIGHT}) * w[i]", dict(x=X, w=W), i8([2, 50, 1000, 4000])),
    (f"y[i] := ({LEFT} + {RIGHT}) / 2", dict(x=X), f8([1, 2.5, 5, 2])),
    (f"y[i] := {LEFT} * w[i] + {RIGHT}", dict(x=f8(X), w=f8([nan, 1, 1, 1])), f8([2, 5, 10, 4])),
    (f"y[i] := {LEFT} * {RIGHT}", dict(x=X), i8([0, 4, 16, 0])),
    (f"y[i] := max({LEFT}, {RIGHT})", dict(x=-X), i8([-2, -1, -2, -4])),
    (f"y[i] := min({LEFT}, {RIGHT})", dict(x=u1(X)), u1([2, 1, 2, 4])),
    (f"y[i] := {LEFT} ⊕ {RIGHT}", dict(x=u1(X), **MAX_PLUS), u1([2, 4, 8, 4])),
    (f"(min) y[i] := {LEFT} + {RIGHT}", dict(x=f8(X)), f8([inf, 5, 10, inf])),
    (f"y[i] := abs({LEFT} - x[i])", dict(x=X), i8([0, 1, 2, 4])),
    (f"y[i] := abs({LEFT} - {RIGHT})", dict(x=X), sg.NotationError),
    (f"y[i] := ({LEFT} + {RIGHT})**2", dict(x=X), sg.NotationError),
    (f"y[i] := where(i > 0, {LEFT}, 100) (i in 0:4)", dict(x=X), i8([100, 1, 2, 4])),
    (f"y[i] := where(i > 1, 100, {LEFT}) (i in 0:4)", dict(x=X), i8([0, 1, 100, 100])),
    (f"y[i] := where({LEFT} > 1, 5, 100) (i in 0:4)", dict(x=X), i8([0, 100, 5, 5])),
    (f"y[i] := w[i] // {LEFT}", dict(x=X, w=W), i8([0, 10, 50, 250])),
    (f"y[i] := abs({LEFT} - {RIGHT})", dict(x=X, pad=0), i8([2, 3, 6, 4])),
    (f"y[i] := {LEFT} * {RIGHT}", dict(x=X, pad=3), i8([6, 4, 16, 12])),
    (f"y[i] := {LEFT} + {RIGHT}", dict(x=u1(X), pad=-1), u1([1, 5, 10, 3])),
    (f"y[i] := {LEFT} + {RIGHT}", dict(x=u1(X), pad=255), OverflowError),
    (f"y[i] := {LEFT} + {RIGHT}", dict(x=X, pad=0.5), f8([2.5, 5, 10, 4.5])),
]

FIBONACCI = i8([[1, 1], [1, 0]])
NINETIETH = i8([[4660046610375530309, 2880067194370816120], [2880067194370816120, 1779979416004714189]])
HUNDREDS = np.full((3, 3), 100, i1)
FUNCTIONS = [
    ("matmul", (i4([TOP]), f8([1])), MIN_PLUS, f8(inf)),
    ("matmul", (u4([0, 1]), u4([9, 1])), MAX_PLUS, u4(9)),
    ("matmul", (i4([PRIME - 1]), i4([PRIME - 1])), {"semiring": MODULAR}, i4(1)),
    ("matmul", ([2], [1]), {"semiring": "gf2"}, i8(0)),
    ("matmul", (i1([100, 100]), i1([1, 1])), {}, OverflowError),
    ("matmul", (i1([100, 100]), i1([1, 1])), {"check": False}, i1(-56)),
    ("matmul", (i1([100, 100, -100]), i1([1, 1, 1])), {}, i1(100)),
    ("matmul", (i1([[100, 100]]), i1([1, 1])), {"out": u1([7])}, u1([200])),
    ("matmul", ([T, T], [T, T]), {}, np.True_),
    ("tensordot", (HUNDREDS, HUNDREDS), {}, OverflowError),
    ("tensordot", (HUNDREDS, HUNDREDS), {"dtype": i4}, i4(90_000)),
    ("matrix_power", (FIBONACCI, 90), {}, NINETIETH),
    ("matrix_power", (FIBONACCI, 100), {}, OverflowError),
    ("matrix_power", (np.ones((3, 3), i1), 5), {}, np.full((3, 3), 81, i1)),
    ("matrix_power", (np.ones((3, 3), i1), 6), {}, OverflowError),
    ("einsum", (",i->", i8(2), u1([200, 100])), {}, i8(600)),
    ("einsum", ("i->", u1([200, 100])), {}, OverflowError),
    ("einsum", ("i->", f8([1.5, 2.5])), {"dtype": int}, sg.DomainError),
    ("einsum", ("i->", f8([1.5, 2.5])), {"dtype": int, "casting": "unsafe"}, i8(3)),
    *(("einsum", ("i,i,i->i", *three), {}, f4([24])) for three in permutations([i2([2]), u2([3]), f4([4])])),
]

WINNERS = [
    ("(max) y[i] := A[i,k]", dict(A=u1([[0, 0, 0]])), [0]),
    ("(max) y[i] := A[i,k]", dict(A=np.array([[F, F], [F, T]])), [0, 1]),
    ("(max) y[i] := A[i,k]", dict(A=i1([[-128, -128], [-128, -127]])), [-1, 1]),
    ("(min) y[i] := A[i,k]", dict(A=u1([[255, 255]])), [0]),
    ("(max) y[i] := A[i,k] * A[i,k]", dict(A=u1([[0, 0]])), [0]),
    ("y[i] := A[i,k]", dict(A=u1([[0, 0, 0]]), **MAX_PLUS), [0]),
    ("y[i] := A[i,k]", dict(A=u1([[255, 255], [255, 254]]), **MIN_PLUS), [-1, 1]),
    ("y[i] := A[i,k]", dict(A=u1([[0, 0]]), semiring="max_times"), [-1]),
]


def check(function, arguments, keywords, expected):
    keywords = {name: x.copy() if isinstance(x, np.ndarray) else x for name, x in keywords.items()}
    if isinstance(expected, type):
        with pytest.raises(expected):
            function(*arguments, **keywords)
        return
    result = function(*arguments, **keywords)
    pairs = zip(result, expected, strict=True) if isinstance(expected, tuple) else [(result, expected)]
    for actual, field in pairs:
        assert_same(actual, field, field.dtype)


STATEMENTS = [*ARITHMETIC, *SUMS, *INFINITIES, *SEMIRINGS, *CASTS, *PADS]


@pytest.mark.parametrize(("text", "keywords", "expected"), STATEMENTS, ids=[row[0] for row in STATEMENTS])
def test_a_statement(on_any, text, keywords, expected):
    check(on_any.contract, [text], keywords, expected)


@pytest.mark.parametrize(
    ("name", "arguments", "keywords", "expected"), FUNCTIONS, ids=[x[0] for x in FUNCTIONS]
)
def test_a_function(on_any, name, arguments, keywords, expected):
    check(getattr(on_any, name), arguments, keywords, expected)


@pytest.mark.parametrize(("text", "keywords", "expected"), WINNERS, ids=[row[0] for row in WINNERS])
def test_a_winner(on_any, text, keywords, expected):
    assert_same(on_any.argcontract(text, **keywords)[1]["k"], expected, i8)


def test_an_overflow_names_a_dtype_that_would_do(on_any):
    operands = {"a": u1([250, 10]), "b": u1([10, 10])}
    with pytest.raises(OverflowError, match="dtype=") as caught:
        on_any.contract("(max) s := a[k] + b[k]", **operands)
    named = re.search(r"dtype=\W*(?:np\.)?(\w+)", str(caught.value))[1]
    assert_same(on_any.contract("(max) s := a[k] + b[k]", **operands, dtype=named), 260)

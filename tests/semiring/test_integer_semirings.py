"""On integers, a user's semiring gives what it gives on floats, with the dtype's limit for its infinity."""

import operator

import numpy as np
import pytest

import semigemm as sg
from tests import oracle
from tests.devices import assert_same
from tests.oracle import Algebra, inf


def two_least(a, b):
    return min(a[0], b[0]), min(max(a[0], b[0]), a[1], b[1])


def sums(a, b):
    return a[0] + b[0], a[1] + b[1]


SPELLINGS = {
    "by a difference": Algebra(lambda a, b: a if a - b >= 0 else b, operator.add, -inf, 0),
    "by negation": Algebra(lambda a, b: -min(-a, -b), lambda a, b: a - (-b), -inf, 0),
    "a difference, and no sum": Algebra(lambda a, b: b if b - a < 0 else a, max, inf, -inf),
    "guarded": Algebra(min, lambda a, b: inf if a == inf or b == inf else a + b, inf, 0),
    "guarded by NumPy": Algebra(
        max, lambda a, b: np.where(np.logical_or(np.isinf(a), np.isinf(b)), -inf, a + b) + 0, -inf, 0
    ),
    "min-times": Algebra(min, operator.mul, inf, 1),
    "two at once": Algebra(lambda a, b: (min(a[0], b[0]), min(a[1], b[1])), sums, (inf, inf), (0, 0)),
    "the two least": Algebra(
        two_least, lambda a, b: (a[0] + b[0], min(a[0] + b[1], a[1] + b[0])), (inf, inf), (0, inf)
    ),
}


def elements(algebra, shape, seed):
    """Each field is infinite on its own, and the first is never the greater."""
    rng, zero = np.random.default_rng(seed), np.ravel(algebra.zero).tolist()

    def element(*_):
        fields = sorted(end if rng.random() < 0.4 else int(rng.integers(1, 11)) for end in zero)
        return tuple(fields) if len(fields) > 1 else fields[0]

    return oracle.loop(algebra, shape, [], element, lambda _, terms: terms[0])


@pytest.mark.filterwarnings("ignore:invalid value")  # the oracle's inf - inf
@pytest.mark.parametrize("dtype", ["i1", "i8"])
@pytest.mark.parametrize("name", SPELLINGS)
def test_a_product_a_sum_and_an_update(on_any, name, dtype):
    algebra = SPELLINGS[name]
    semiring = sg.Semiring(name, *algebra, fields=("x", "y") if isinstance(algebra.zero, tuple) else None)
    a, b, c = (elements(algebra, shape, seed) for seed, shape in enumerate([(5, 3), (3, 4), (5, 4)]))
    product = oracle.einsum(algebra, "ik,kj->ij", a, b)
    for text, expected in [
        ("C[i,j] = A[i,k] * B[k,j]", product),
        ("C[i,j] += A[i,k] * B[k,j]", np.frompyfunc(algebra.plus, 2, 1)(c, product)),
        ("C[i,j] += A[i,k] * B[k,j] |> _", np.frompyfunc(algebra.plus, 2, 1)(c, product)),
        ("C[i,j] = A[i,k] (j in 0:4)", oracle.loop(algebra, [5, 4], [3], lambda i, j, k: a[i, k])),
    ]:
        given = {
            n: oracle.to_arrays(algebra, x, dtype) for n, x in zip("ABC", (a, b, c), strict=True) if n in text
        }
        assert_same(
            on_any.contract(text, **given, semiring=semiring), oracle.to_arrays(algebra, expected, dtype)
        )


def test_a_difference_in_plus_does_not_wrap():
    semiring = sg.Semiring("difference", *SPELLINGS["by a difference"])
    assert_same(sg.einsum("k->", np.int8([100, -100]), semiring=semiring), 100, np.int8)


def test_a_field_that_plus_never_compares_keeps_its_zero():
    semiring = sg.Semiring(
        "payload", lambda a, b: a if a[0] <= b[0] else b, sums, (inf, inf), (0, 0), fields=("x", "y")
    )
    none, some = (np.int8([127]),) * 2, (np.int8([3]),) * 2
    assert_same(sg.matmul(none, some, semiring=semiring), (127, 127), np.int8)


def test_the_zero_passes_through_a_division():
    semiring = sg.Semiring("scaled", min, lambda a, b: (2 * a + 2 * b) // 2, inf, 0)
    assert_same(sg.einsum("i,i->i", np.int8([3, 127]), np.int8([4, -5]), semiring=semiring), [7, 127])


@pytest.mark.parametrize(
    "text", ["C[i] += a[i] * a[i]", "C[at[i]] += a[i] * a[i]", "C[i] += a[i] * a[j] * a[j]"]
)
def test_a_result_that_loses_to_the_old_output_need_not_fit(on_any, text):
    operands = {
        "a": np.int32([1_500_000_000]),
        "semiring": "min_plus",
        **({"at": np.array([0])} if "at" in text else {}),
    }
    assert_same(on_any.contract(text, C=np.int32([7]), **operands), [7])
    with pytest.raises(OverflowError):
        on_any.contract(text, C=np.int32([2**31 - 1]), **operands)


def test_an_infinite_one_passes_through_a_difference():
    semiring = sg.Semiring("minimax", *SPELLINGS["a difference, and no sum"])
    assert_same(
        sg.closure(np.int8([[127, 5], [127, 127]]), semiring=semiring), [[-128, 5], [127, -128]], np.int8
    )


def test_a_function_gets_each_field_in_its_own_dtype():
    x, options = (np.float32([1]), np.int64([2**53])), {"semiring": "counting_max_plus"}
    assert_same(
        sg.contract("s := x[i] |> f", x=x, f=lambda e: 2 * e.counts + 1, **options), 2**54 + 1, np.int64
    )


FAR, FARTHER = np.iinfo(np.int32).max, np.iinfo(np.int64).max
ROADS = np.int32([[1, FAR], [FAR, FAR]])


def test_fmin_is_min():
    semiring, long = sg.Semiring("fmin", np.fmin, np.add, inf, 0), np.int32([2 * 10**9, 1])
    assert_same(sg.matmul(long, long, semiring=semiring), 2, np.int32)


def test_an_infinite_one_stays_one_in_another_dtype(on_any):
    itself = np.int8([[127, 3], [-128, 127]])
    assert_same(on_any.matmul(itself, np.int32([1000, 5]), semiring="max_min"), [1000, 5], np.int32)
    assert_same(
        on_any.matmul(itself, itself, semiring="max_min", out=np.zeros((2, 2))), [[inf, 3], [-inf, inf]]
    )


@pytest.mark.parametrize(
    ("statement", "extras", "expected"),
    [
        ("y[i] := min(A[i,k], A[k,i]) * x[k]", {"x": np.int64([1, 2])}, [2, FARTHER]),
        ("y[i] := f(A[i,k]) * x[k]", {"x": np.int64([1, 2]), "f": lambda a: a}, [2, FARTHER]),
        ("y[i] = A[i,k] |> min(_, A[i,1])", {"y": np.zeros(2, np.int64)}, [1, FARTHER]),
        ("y[i] = A[i,k] |> _", {"y": np.zeros(2)}, [1, inf]),
        ("y[i] := A[i,k] |> where(_ == inf, -1, _)", {}, [1, -1]),
        ("y[i] := A[i,k] |> f", {"f": lambda d: d if d < inf else -1}, [1, -1]),
        ("y[i] := A[i,k] |> isinf", {}, [0, 1]),
        ("y[i] := where(isfinite(A[i,k]), x[k], 9)", {"x": np.int64([1, 2])}, [1, 9]),
    ],
)
def test_the_zero_is_kept_by_selections_and_found_by_comparisons(on_any, statement, extras, expected):
    assert_same(on_any.contract(statement, A=ROADS, **extras, semiring="min_plus"), expected)


def test_a_limit_is_a_number_where_it_is_not_the_zero():
    assert_same(sg.contract("y[i,k] := A[i,k] < inf", A=ROADS), np.ones((2, 2)))
    assert_same(sg.contract("(min) y := A[k] < inf", A=np.uint8([255])), 1)
    assert_same(sg.contract("(min) y := min(a[k], b[k])", a=np.int8([-128]), b=np.int32([0])), -128)


@pytest.mark.parametrize(("wide", "narrow"), [("i8", "i2"), ("u4", "u1")])
def test_a_plus_that_mixes_fields_of_two_widths_keeps_both_zeros(on_any, wide, narrow):
    far, near = np.iinfo(wide).max, np.iinfo(narrow).max
    semiring = sg.Semiring(
        "two least",
        two_least,
        lambda a, b: (a[0] + b[0], min(a[0] + b[1], a[1] + b[0])),
        (inf, inf),
        (0, inf),
        fields=("first", "second"),
    )

    def added(new, old):
        a, z = ((np.array(first, wide), np.full(len(first), near, narrow)) for first in (new, old))
        return on_any.contract("Z[i] += A[i]", A=a, Z=z, semiring=semiring)

    assert_same(added([far, 3, 3], [far, far, 4]).second, [near, near, 4])
    with pytest.raises(OverflowError):
        added([40_000], [4])


@pytest.mark.parametrize("dtype", ["u1", "u8"])
def test_an_and_of_unsigned_integers_starts_from_all_bits(on_any, dtype):
    assert_same(on_any.contract("(&) s := a[i]", a=np.array([7, 13], dtype)), 5, dtype)
    assert_same(on_any.contract("(&) s := a[i]", a=np.array([], dtype)), np.iinfo(dtype).max, dtype)

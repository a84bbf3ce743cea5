"""The numerical rules: promotion, exact integers, special values and the log semiring."""

import ml_dtypes
import numpy as np
import pytest
from scipy.special import logsumexp

import semigemm as sg
from tests.devices import assert_same, whole_numbers
from tests.oracle import inf, nan

PRODUCT = "C[i,j] := A[i,k] * B[k,j]"
INTEGERS = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]


def pair(left, right=None):
    return whole_numbers(1, 3, 4, low=0, dtype=left), whole_numbers(2, 4, 5, low=0, dtype=right or left)


@pytest.mark.parametrize("dtype", ["?", "f2", "f4", "f8", "c8", "c16"])
def test_dtype_is_kept(on_any, dtype):
    a, b = pair(dtype)
    if a.dtype.kind == "c":
        a, b = a + 2j * a[::-1], b - 1j
    assert_same(on_any.matmul(a, b), a @ b, dtype)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_sums_raise_or_if_unchecked_wrap_as_numpys_do(on_any, dtype):
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    a, b = (rng.integers(limits.min, limits.max, shape, dtype) for shape in [(3, 4), (4, 5)])
    assert_same(on_any.matmul(a, b, check=False), a @ b, dtype)
    with pytest.raises(OverflowError):
        on_any.matmul(a, b)


@pytest.mark.parametrize("dtypes", ["i1 u1", "i4 f4", "i8 u8", "? i2", "f2 i2", "f4 f8", "f8 c8"])
def test_promotion(on, dtypes):
    a, b = pair(*dtypes.split())
    assert_same(on.matmul(a, b), a @ b, np.result_type(a, b))


def test_a_network_is_promoted_once(on):
    small, wide = np.full((2, 2), 100, "i1"), np.ones((2, 2), "i8")
    result = on.einsum("ab,bc,cd->ad", small, small, wide, optimize=[(0, 1), (0, 1)])
    assert_same(result, np.full((2, 2), 40_000), np.int64)


@pytest.mark.parametrize(
    ("text", "dtype", "scalar", "formula"),
    [
        ("y[i] := c * x[i]", "f4", 0.1, lambda x: 0.1 * x),
        ("y[i] := c * x[i]", "i1", 2, lambda x: 2 * x),
        ("y[i] := c * x[i]", "i4", 0.5, lambda x: 0.5 * x),
        ("y[i] := (x[i] + 1e-9) - x[i] * c", "f4", 1, lambda x: (x + 1e-9) - x),
        ("y[i] := x[i] / c", "i4", 2, lambda x: x / 2),
        ("y[i] := sqrt(x[i] * c)", "i4", 2, lambda x: np.sqrt(x * 2)),
    ],
)
def test_python_numbers_promote_as_in_numpy(on, text, dtype, scalar, formula):
    x = np.array([1, 7, 50], dtype)
    assert_same(on.contract(text, x=x, c=scalar), formula(x), formula(x).dtype)


def test_index_arrays_do_not_promote():
    assert_same(
        sg.contract("y[n] := x[at[n]]", x=np.arange(3, dtype="f4"), at=np.array([2, 0])), [2, 0], "f4"
    )


def test_the_output_promotes(on):
    a = np.full(3, 100, "i1")
    assert_same(on.einsum("k,k->", a, a, out=np.array(0)), 30_000, np.int64)


def test_dtype_overrides(on):
    a = np.full(3, 100, "i1")
    assert_same(on.einsum("k,k->", a, a, dtype=np.int32), 30_000, np.int32)
    assert_same(on.matmul(*pair("f8"), dtype="float32"), np.matmul(*pair("f8")), np.float32)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("n", [1, 130])
def test_half_floats_are_summed_in_float32(device, dtype, n):
    ones = np.ones((n, 4096), dtype)  # a sum in half precision would stop at 2048 or 256
    assert_same(sg.matmul(ones, ones.T, device=device), np.full((n, n), 4096), dtype)
    assert_same(
        sg.matmul(ones[:, 1:], ones.T[1:], dtype="float32", device=device), np.full((n, n), 4095), "f4"
    )


def test_half_floats_round_to_even(any_device):
    for dtype, big in [(np.float16, 2048), (ml_dtypes.bfloat16, 256)]:
        x = np.array([[big, 1], [big, 3], [inf, 1], [nan, 1], [2**-24, 0]], dtype)
        assert_same(sg.einsum("ik->i", x, device=any_device), [big, big + 4, inf, nan, 2**-24], dtype)


def test_float32_keeps_all_its_bits(on):
    a = np.full((256, 256), 1 + 2**-20, "f4")  # TF32 would round this to 1
    assert_same(on.matmul(a, np.eye(256, dtype="f4")), a)


def test_subnormals_are_kept(on_any):
    tiny = np.array([1e-45, 3e-45], "f4")
    assert_same(on_any.einsum("k,k->", tiny, tiny, semiring="max_plus"), 2 * tiny[1])


BROADCAST = {
    "plus_times": (np.sum, np.multiply),
    "max_plus": (np.max, np.add),
    "min_plus": (np.min, np.add),
    "max_min": (np.max, np.minimum),
    "log": (np.logaddexp.reduce, np.add),
}


def broadcast_formula(name, a, b):
    reduce, combine = BROADCAST[name]
    with np.errstate(all="ignore"):
        return np.stack([reduce(combine(row[:, None], b), axis=0) for row in a])


@pytest.mark.parametrize("name", BROADCAST)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_special_values_anywhere(on, name, dtype):
    n = 150
    for special, partner in [(nan, 1), (-nan, -1), (inf, -inf), (-inf, 0)]:
        for sign in (1, -1):  # data of one sign takes other paths
            a, b = (sign * whole_numbers(seed, n, n, low=1, dtype=dtype) for seed in (1, 2))
            a[np.arange(n), np.arange(n)], b[::7, 3] = special, partner  # at each k in turn
            a[::5] = sign
            for left, right in [(a, b), (b.T, a.T)]:
                result = on.matmul(left, right, semiring=name)
                assert_same(result, broadcast_formula(name, left, right), dtype, 1e-5 * (name == "log"))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("spread", [1e-3, 1, 30, 200, 1e4, 1e30])
def test_log_at_any_spread(on, dtype, spread):
    rng = np.random.default_rng(0)
    a, b = (spread * rng.standard_normal((2, 200, 200))).astype(dtype)
    a[3], b[:, 5], a[::3, ::4] = -inf, -inf, -inf
    expected = logsumexp(a[:, :, None].astype("f8") + b, axis=1)
    error = 20 * np.finfo(dtype).eps
    np.testing.assert_allclose(on.matmul(a, b, semiring="log"), expected, rtol=error, atol=error * spread)


def test_log_with_one_hard_output_among_easy_ones(on):
    a, b = np.random.default_rng(0).standard_normal((2, 200, 200)).astype("f4")
    a[9], b[:, 11] = -300, -300
    a[9, 0] = b[199, 11] = 0
    expected = logsumexp(a[:, :, None].astype("f8") + b, axis=1)
    np.testing.assert_allclose(on.matmul(a, b, semiring="log"), expected, rtol=3e-6)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "i4", "i8", "u8"])
@pytest.mark.parametrize("name", ["max_plus", "min_plus"])
def test_tropical_integers_use_their_whole_range(on, name, dtype):
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    zero, last, step = (low, high, 1) if name == "max_plus" else (high, low, -1)

    def dot(a, b):
        return int(on.einsum("k,k->", np.array(a, dtype), np.array(b, dtype), semiring=name))

    assert dot([zero, high - 1], [high - 1, zero]) == (zero or high - 1)  # an unsigned 0 is a number
    assert dot([high - 3, zero], [2, 5]) == high - 1
    with pytest.raises(OverflowError):
        dot([high - 1], [2])
    if low < 0:
        assert dot([last - step], [step]) == last
        assert dot([low + 1], [high - 1]) == -1
        assert dot([zero + step, 1], [zero + step, 1]) == 2  # a term that loses need not fit
        with pytest.raises(OverflowError):
            dot([low + 1], [-2])
        with pytest.raises(OverflowError):
            dot([zero + step], [-step])  # finite, so it must not pass for the zero


@pytest.mark.parametrize("dtype", ["i2", "i4"])
def test_large_tropical_integer_products(on, dtype):
    limits = np.iinfo(dtype)
    for reach in (50, limits.max // 9, limits.max // 4, limits.max // 2):
        a, b = whole_numbers(reach, 2, 150, 150, low=-reach, high=reach)
        a[::3, ::2], a[4], b[:, 9] = -inf, -inf, -inf
        stored = (np.maximum(x, limits.min).astype(dtype) for x in (a, b))
        expected = np.maximum(broadcast_formula("max_plus", a, b), limits.min)
        assert_same(on.matmul(*stored, semiring="max_plus"), expected, dtype)


def test_a_scatter_of_elements_that_take_two_registers(on_any):
    at, z = np.array([0, 1, 1]), np.array([1 + 2j, 3 + 4j, 10j])
    assert_same(on_any.contract("H[at[n]] += z[n]", H=np.ones(2, complex), at=at, z=z), [2 + 2j, 4 + 14j])
    x = np.array([-(2**62), 2**62, 5])
    least = on_any.contract("H[at[n]] += x[n] * x[n]", H=np.full(2, 99), at=at, x=x, semiring="min_plus")
    assert_same(least, [-(2**63), 10])


def test_a_warm_program_looks_at_new_data(device):
    program = sg.compile(PRODUCT, semiring="max_plus", device=device)
    a = np.ones((150, 150), "i4")
    assert (program(A=a, B=a) == 2).all()
    a[149, 149] = 2**30 + 1
    with pytest.raises(OverflowError):
        program(A=a, B=a)


@pytest.mark.parametrize("shape", [(200, 200, 200), (2, 100_000, 3)], ids=str)
def test_the_same_call_gives_the_same_bits(on, shape):
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal(shape[:2], "f4"), rng.standard_normal(shape[1:], "f4")
    results = [on.contract("C[i,j] := abs(A[i,k] - B[k,j])", A=a, B=b) for _ in range(4)]
    assert len({result.tobytes() for result in results}) == 1
    assert_same(results[0], abs(a[:, :, None] - b).sum(1, dtype="f8"), tolerance=1e-3)


def test_integers_compare_exactly(on_any):
    counts = on_any.contract("n[i] := i == label[k] (i in 0:300)", label=np.uint8([3]))
    assert_same(counts, np.arange(300) == 3)
    signed, unsigned = np.int64([2**62, -1]), np.uint64([2**62 + 1, 0])
    assert_same(on_any.contract("y[i] := a[i] < b[i]", a=signed, b=unsigned), [1, 1])


def test_the_output_promotes_plain_numbers_under_an_extremum(on):
    image = np.uint8([[0, 0], [255, 255]])
    assert_same(on.contract("(max) y[i] = A[i,k]", A=image, y=np.ones(2)), [0, 255])
    assert_same(on.contract("(min) y[i] = A[i,k]", A=image, y=np.ones(2, int)), [0, 255])
    assert_same(on.contract("(max) y[i] = A[i,k]**2", A=np.int8([[100]]), y=np.ones(1, int)), [10_000])


@pytest.mark.parametrize("name", ["max_plus", "counting_max_plus"])
@pytest.mark.parametrize("term", ["where(keep[i], a[i], -inf) * b[i]", "where(keep[i], a[i] * b[i], -inf)"])
def test_a_zero_stays_the_zero_through_where(name, term):
    operands = {"keep": [True, False], "a": np.int16([-(2**15), 1]), "b": np.int32([5, 5])}
    result = sg.contract(f"s := {term}", **operands, semiring=name)
    assert_same(getattr(result, "values", result), -(2**31), np.int32)


@pytest.mark.parametrize("value", [2.0**31, -(2.0**31), inf, nan])
def test_a_float_must_fit_a_tropical_integer_dtype(value):
    options = {"semiring": "max_plus", "dtype": "i4"}
    assert_same(sg.einsum("i->i", np.float32([-inf, 3]), **options), [-(2**31), 3])
    with pytest.raises(OverflowError if value == value else sg.DomainError):
        sg.einsum("i->i", np.float32([value, 3]), **options)


def test_a_boolean_product_of_numbers_fits_a_boolean_output():
    out = np.ones(2, bool)
    assert_same(sg.matmul([[2, 0], [0, 3]], [5, 0], out=out, semiring="boolean"), [True, False], bool)


def test_casting_applies_to_lists():
    with pytest.raises(sg.DomainError, match="casting"):
        sg.einsum("i", [1.5], dtype=int, casting="safe")


def test_an_infinite_one_becomes_an_integer_dtypes_limit():
    assert_same(sg.matmul([inf, 1.0], [2.0, 3.0], semiring="max_min", dtype="i4"), 2, np.int32)


@pytest.mark.parametrize("reducer", ["max", "min"])
def test_an_extremum_fits_the_whole_range_of_an_unsigned_dtype(reducer):
    image = np.array([[0], [255]])
    assert_same(sg.contract(f"({reducer}) y[i] = A[i,k]", A=image, y=np.ones(2, "u1")), [0, 255])
    assert_same(sg.contract(f"({reducer}) y[i] := A[i,k]", A=image * 1.0, dtype="u1"), [0, 255])


def test_a_scalar_beyond_the_dtype_still_compares():
    for n, expected in (-1, [1, 1]), (5, [0, 1]), (300, [0, 0]):
        assert_same(sg.contract("y[i] := x[i] > n", x=np.uint8([0, 255]), n=n), expected, np.uint8)


def test_a_scalar_beyond_float32_is_infinite(on_any):
    assert_same(on_any.contract("y[i] := c * x[i]", c=1e300, x=np.float32([1, -1])), [inf, -inf], np.float32)


STAMPS = 1_700_000_000_000_000_000 + np.array([0, 100, 7 * 10**9])
GAPS = (STAMPS[:, None] - STAMPS).astype(float)


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("(t[i] - t[j]) * w[j]", GAPS),
        ("(t[i] + c - t[j])**2 * w[j]", (GAPS + 1) ** 2),
        ("where(t[i] - t[j] > 0, w[j], 0)", GAPS > 0),
        ("(where(i < j, t[j], t[i]) - min(t[i], t[j])) * w[j]", abs(GAPS)),
        ("(t[i] % 7) * w[j]", STAMPS[:, None] % 7 * np.ones(3)),
        ("f(t[i], t[j]) * w[j]", GAPS**2),
        ("(abs(t[i] + 1) % 10) * w[j]", (STAMPS[:, None] + 1) % 10 * np.ones(3)),
        ("((t[i] + 1) & 1) * w[j]", np.ones((3, 3))),
        ("(clamp(t[i], t[0], t[1]) - t[0]) * w[j]", np.outer([0, 100, 100], np.ones(3))),
        ("w[j] |> where(_ > 0, t[i] - t[j], 0) (i in 0:3)", GAPS),
    ],
)
@pytest.mark.parametrize("dtype", ["i8", "u8"])
def test_64_bit_integers_keep_their_digits_among_floats(on_any, term, expected, dtype):
    extras = {"c": 1} if "+ c" in term else {"f": lambda a, b: (a - b) ** 2} if "f(" in term else {}
    result = on_any.contract(f"y[i,j] := {term}", t=STAMPS.astype(dtype), w=np.ones(3), **extras)
    assert_same(result, expected, np.float64, tolerance=1e-15)


def test_signed_arithmetic_on_a_uint64_beside_floats_does_not_wrap(on_any):
    t, w = np.uint64([2**64 - 1, 0]), np.ones(2)
    assert_same(on_any.contract("y[i] := (t[i] - 1 + t[i]) * w[i]", t=t, w=w), [2.0**65, -1])
    assert_same(on_any.contract("y[i] := ((t[i] - 1) % 10) * w[i]", t=t, w=w), [4, 9])


@pytest.mark.parametrize("dtype", ["i4", "i8"])
def test_a_comparison_sees_sums_and_products_that_pass_the_dtype(on_any, dtype):
    x, y = np.array([np.iinfo(dtype).max, np.iinfo(dtype).min, 5], dtype), np.array([1, -1, 1], dtype)
    term = "where(x[i] + y[i] > x[i], 1, 0) + where(x[i] - -y[i] > x[i], 2, 0)"
    result = on_any.contract(f"z[i] := {term} + where(x[i] * (y[i] + y[i]) > 0, 4, 0)", x=x, y=y)
    assert_same(result, [7, 4, 7], dtype)


def test_a_uint64_compares_with_a_scalar(on_any):
    assert_same(on_any.contract("y[i] := x[i] > n", x=np.uint64([0, 2**64 - 1]), n=-1), [1, 1])


HASHES = np.uint64([0x9E3779B97F4A7C15, 3])


@pytest.mark.parametrize(
    ("subscript", "expected"),
    [
        ("h[n] % 1000", HASHES % 1000),
        ("mod(h[n])", HASHES % 1000),
        ("clamp(h[n])", [999, 3]),
        ("clamp(h[n] % 10 - 4)", [1, 0]),
        ("f(h[n])", HASHES >> 60),
        ("h[n] % 10 + n", HASHES % 10 + [0, 1]),
    ],
)
def test_a_uint64_subscript_keeps_its_top_bit(on_any, subscript, expected):
    extras = {"f": lambda h: h >> 60} if "f(" in subscript else {}
    assert_same(on_any.contract(f"y[n] := T[{subscript}]", T=np.arange(1000), h=HASHES, **extras), expected)


@pytest.mark.parametrize("dtype", ["u1", "u8"])
@pytest.mark.parametrize(
    ("subscript", "extras", "expected"),
    [
        ("f(s[n])", {"f": lambda v: (v - 2) % 10}, [9, 0, 1]),
        ("clamp(f(s[n]))", {"f": lambda v: v - 2}, [0, 0, 1]),
        ("f(s[n])", {"f": lambda v: max(v - 2, 0)}, [0, 0, 1]),
        ("s[n] + $o", {"o": -1}, [0, 1, 2]),
        ("where(s[n] > 1, s[n], -1) + 1", {}, [0, 3, 4]),
        ("(s[n] + 1) & q[n]", {"q": np.int64([3, 1, 4])}, [2, 1, 4]),
    ],
)
def test_an_unsigned_subscript_may_meet_a_sign(subscript, extras, expected, dtype):
    s = np.array([1, 2, 3], dtype)
    assert_same(sg.contract(f"y[n] := T[{subscript}]", T=np.arange(10), s=s, **extras), expected)


def test_a_hash_wraps_where_it_is_told_to(on_any):
    operands = {"T": np.arange(10), "h": HASHES, "m": int(HASHES[0])}
    assert_same(on_any.contract("y[n] := T[h[n] * $m % 2**64 % 10]", **operands), HASHES * HASHES[0] % 10)
    assert_same(on_any.contract("y[n] := T[h[n] * $m & 7]", **operands), HASHES * HASHES[0] & 7)
    with pytest.raises(OverflowError):
        on_any.contract("y[n] := T[h[n] * $m % 10]", **operands)


def test_a_uint64_subscript_is_not_taken_for_a_negative_one():
    table = np.arange(9)
    assert_same(sg.contract("y[n] := T[mod(h[n] - 4n)]", T=table, h=HASHES), [int(HASHES[0]) % 9, 8])
    with pytest.raises(IndexError):
        sg.contract("y[n] := T[h[n]]", T=table, h=HASHES)

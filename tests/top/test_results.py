"""A top-k gives what a stable sort does, over any term and on every device."""

import ml_dtypes
import numpy as np
import pytest

import semigemm as sg
from tests.devices import assert_same, whole_numbers
from tests.top.reference import awkward, ranked

ROWS = "({} $n) d[i,r] := D[i,j]"


def check(found, expected, name="j"):
    (values, winners), (wanted, positions) = found, expected
    assert_same((values, winners[name]), (wanted, positions))
    assert winners[name].dtype == np.int64


@pytest.mark.parametrize("reducer", ["min", "max"])
@pytest.mark.parametrize(("length", "count"), [(1, 1), (37, 1), (37, 5), (37, 37), (5, 9), (300, 10), (0, 2)])
def test_ties_go_to_the_lowest_position_and_nan_comes_first(on_any, reducer, length, count):
    terms = awkward(length, 2, length + 1)[:, 1:]
    found, expected = (
        on_any.argcontract(ROWS.format(reducer), D=terms, n=count),
        ranked(terms, count, reducer),
    )
    check(found, expected)
    assert_same(np.signbit(found[0]), np.signbit(expected[0]))


def test_the_spellings_agree(on):
    terms = awkward(1, 4, 50)
    values, positions = ranked(terms, 3, "max")
    assert_same(on.contract("(max 3) d[i,r] := D[i,j]", D=terms), values, "float32")
    assert_same(on.contract("(max n - 1) d[i,r] := D[i,j]", D=terms, n=np.int8(4)), values)
    assert_same(on.contract("(argmax 3) p[i,r] := D[i,j]", D=terms), positions, "int64")
    assert_same(on.contract("E[i,j] := D[i,j]\n(max 3)\nd[i,r] := E[i,j]", D=terms), values)
    assert on.contract("(max 3) d[i,r] := D[i,j]", D=terms[:0]).shape == (0, 3)


@pytest.mark.parametrize(
    ("rows", "length", "count"), [(3, 200_000, 10), (1, 100_000, 100_000), (40, 3000, 700)]
)
@pytest.mark.parametrize("order", ["shuffled", "rising", "falling", "equal"])
def test_long_rows_in_any_order(on, rows, length, count, order):
    terms = awkward(2, rows, length, levels=1000)
    terms = {"shuffled": terms, "rising": np.sort(terms), "falling": np.sort(terms)[:, ::-1].copy()}.get(
        order
    )
    terms = np.ones((rows, length), np.float32) if terms is None else terms
    check(on.argcontract(ROWS.format("min"), D=terms, n=count), ranked(terms, count))


def test_arrays_as_users_hold_them(on_any):
    terms = awkward(3, 40, 6)[::-2, ::2].T
    terms.flags.writeable = False
    check(on_any.argcontract(ROWS.format("min"), D=terms, n=4), ranked(terms, 4))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64])
def test_other_floats(on_any, dtype):
    terms = awkward(4, 2, 40, dtype=dtype)
    found = on_any.argcontract(ROWS.format("max"), D=terms, n=6)
    check(found, ranked(terms.astype(np.float32), 6, "max"))
    assert found[0].dtype == dtype


@pytest.mark.parametrize(("dtype", "reducer"), [("int8", "min"), ("int64", "max"), ("uint64", "min")])
def test_integers_up_to_their_limits(on_any, dtype, reducer):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    terms = np.array([[high, low + 1, 3, low, high - 1, 3, high, low]], dtype)
    found = on_any.argcontract(ROWS.format(reducer), D=terms, n=8)
    check(found, ranked(terms, 8, reducer, zero=0))
    assert found[0].dtype == dtype


def test_a_missing_rank_of_integers_is_their_infinity_or_an_error(on):
    found = on.argcontract("(min 3) d[r] := x[j]", x=np.array([2**31 - 1, 5], np.int32))
    check(found, ([5, 2**31 - 1, 2**31 - 1], [1, 0, -1]))
    with pytest.raises(OverflowError, match="does not fit uint8"):
        on.contract("(min 3) d[r] := x[j]", x=np.array([255, 5], np.uint8))
    assert_same(on.contract("(argmin 3) p[r] := x[j]", x=np.array([255, 5], np.uint8)), [1, 0, -1])
    assert_same(on.contract("(argmax 3) p[r] := x[j]", x=np.array([False, True, False, True])), [1, 3, 0])


def test_integer_terms_are_exact_beyond_64_bits(on_any):
    x, y = np.array([2**62, 3, -(2**62), 2**62 - 1, -2]), np.array([2**62, 5, 2**62, 2**62, 7])
    assert_same(on_any.contract("(argmax 4) p[r] := x[j] * y[j]", x=x, y=y), [0, 3, 1, 4])
    with pytest.raises(OverflowError, match="does not fit int64"):
        on_any.contract("(max 4) d[r] := x[j] * y[j]", x=x, y=y)


def test_a_term_of_several_arrays_with_a_finaliser(on_any):
    x, y, w = whole_numbers(0, 3), whole_numbers(1, 40), whole_numbers(2, 2, 3)
    found = on_any.argcontract("(min 4) d[b,i,r] := (x[i] - y[j])**2 + j |> _ * w[b,i]", x=x, y=y, w=w)
    values, positions = ranked((x[:, None] - y) ** 2 + np.arange(40), 4)
    check(found, (values * w[..., None], np.stack([positions] * 2)))


@pytest.mark.parametrize("layout", ["C", "F"])
def test_several_reduced_indices_count_in_row_major_order(on_any, layout):
    terms = np.asarray(awkward(5, 2, 4, 5), order=layout)
    values, winners = on_any.argcontract("(max 22) d[i,r] := T[i,a,b]", T=terms)
    wanted, flat = ranked(terms.reshape(2, 20), 22, "max")
    assert_same(values, wanted)
    assert_same((winners["a"], winners["b"]), tuple(np.where(flat < 0, -1, at) for at in divmod(flat, 5)))


def test_padded_reads_are_no_terms(on_any):
    x = awkward(6, 7)
    at = np.arange(7)[:, None] + np.arange(-2, 3)
    values, positions = ranked(x[at % 7], 4, present=(at >= 0) & (at < 7))
    found = on_any.argcontract("(min 4) y[i,r] := x[pad(i+a-2,2)] (i in 0:7, a in 0:5)", x=x)
    check(found, (values, positions), "a")


def test_a_gather_and_a_range_that_starts_late(on_any):
    x, p = awkward(7, 9), np.array([8, 0, 3, 3, 5, 1])
    values, positions = ranked(x[p[2:]], 3)
    check(on_any.argcontract("(min 3) y[r] := x[p[j+0]] (j in 2:6)", x=x, p=p), (values, positions + 2))
    with pytest.raises(IndexError):
        on_any.contract("(min 3) y[r] := x[p[j]]", x=x, p=p + 1)


def test_dependent_ranges(on_any):
    terms, j = awkward(8, 5, 5), np.arange(5)
    found = on_any.argcontract("(max 3) d[i,r] := D[i,j] (j in 0:i)", D=terms)
    check(found, ranked(terms, 3, "max", j < j[:, None]))

    x, p, e = awkward(9, 50), np.array([3, 3, 4, 45, 50]), np.arange(50)
    found = on_any.argcontract("(min 3) d[g,r] := x[e] (e in p[g]:p[g+1])", x=x, p=p)
    check(found, ranked(np.tile(x, (4, 1)), 3, present=(p[:-1, None] <= e) & (e < p[1:, None])), "e")

    cube, lengths = awkward(10, 3, 2, 4), np.array([0, 4, 1])
    values, winners = on_any.argcontract("(min 3) d[b,r] := T[b,c,t] (t in 0:L[b])", T=cube, L=lengths)
    wanted, flat = ranked(cube.reshape(3, 8), 3, present=np.arange(8) % 4 < lengths[:, None])
    assert_same((values, np.where(flat < 0, -1, 4 * winners["c"] + winners["t"])), (wanted, flat))


def test_segments_cost_their_own_terms(on):
    """There are 10**11 pairs of a segment and a term."""
    x = awkward(11, 10**6)
    found = on.contract("(min 2) d[g,r] := x[e] (e in p[g]:p[g+1])", x=x, p=np.arange(0, 10**6 + 1, 10))
    assert_same(found, ranked(x.reshape(-1, 10), 2)[0])


def test_writing_into_the_operand(on_any):
    terms = awkward(12, 3, 6)
    wanted = ranked(terms, 6)[0]
    assert on_any.contract("(min 6) D[i,r] = D[i,j]", D=terms) is terms
    assert_same(terms, wanted)


def test_one_kernel_serves_every_count(device, kernels):
    program, terms = sg.compile(ROWS.format("min"), device=device), awkward(13, 50, 200)
    program(D=terms, n=10)
    before = len(kernels)
    for count in (11, 17, 40):
        assert_same(program(D=terms, n=count), ranked(terms, count)[0])
    assert len(kernels) <= before + 1  # the step that copies the result may take another schedule

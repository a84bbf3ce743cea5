"""`argcontract` and `argeinsum`: which term won."""

import numpy as np
import pytest

import semigemm as sg
from tests import oracle
from tests.algebras import ALGEBRAS, PICKING, arrays, random_elements, semiring
from tests.devices import assert_same, device_named, whole_numbers
from tests.oracle import inf, nan

PRODUCT = "C[i,j] := A[i,k] * B[k,j]"


@pytest.mark.parametrize(
    ("name", "dtype"), [(name, "?" if name == "boolean" else "f4") for name in PICKING] + [("min_plus", "i4")]
)
def test_winners(on_any, name, dtype):
    a, b = random_elements(name, dtype, (1, 4, 7), 1, 0.5), random_elements(name, dtype, (1, 7, 5), 2, 0.5)
    operands = {"A": arrays(name, a[0], dtype), "B": arrays(name, b[0], dtype)}
    values, indices = on_any.argcontract(PRODUCT, **operands, semiring=semiring(name))
    assert_same(values, arrays(name, oracle.matmul(ALGEBRAS[name], a, b)[0], dtype), dtype)
    assert set(indices) == {"k"}
    assert_same(indices["k"], oracle.matmul(ALGEBRAS[name], a, b, oracle.first_winner)[0], np.int64)


@pytest.mark.parametrize("shape", [(150, 700, 140), (1, 200_000, 1), (3, 5000, 70), (300, 900, 1)], ids=str)
def test_ties_across_tiles_and_splits(on, shape):
    a, b = whole_numbers(1, *shape[:2], dtype="f4"), whole_numbers(2, *shape[1:], dtype="f4")
    values, indices = on.argcontract(PRODUCT, A=a, B=b, semiring="max_plus")
    sums = a[:, :, None] + b
    assert_same(values, sums.max(1))
    assert_same(indices["k"], sums.argmax(1))


def test_no_winner_for_the_zero_or_nan(on_any):
    a = np.array([[-inf, -inf, -inf], [1, nan, 5], [nan, 1, 2], [1, 2, nan], [-inf, inf, inf]], "f4")
    values, indices = on_any.argcontract(PRODUCT, A=a, B=np.zeros((3, 1), "f4"), semiring="max_plus")
    assert_same(values[:, 0], [-inf, nan, nan, nan, inf])
    assert_same(indices["k"][:, 0], [-1, -1, -1, -1, 1])


def test_no_winner_of_an_empty_reduction(on_any):
    values, indices = on_any.argeinsum("ikl->i", np.ones((2, 0, 3)), semiring="max_plus")
    assert_same((values, indices["k"], indices["l"]), ([-inf, -inf], [-1, -1], [-1, -1]))


@pytest.mark.parametrize("order", ["C", "F"])
def test_ties_go_row_major_as_first_written(on_any, order):
    x = np.array([[0, 0, 1], [1, 0, 0]], float, order=order)
    assert on_any.argcontract("(max) s := x[k,a]", x=x)[1] == {"k": 0, "a": 2}
    assert on_any.argcontract("(max) s := z[a] + x[k,a]", x=x, z=np.zeros(3))[1] == {"k": 1, "a": 0}
    assert on_any.argcontract("(max) s := x[k,a]", x=x[::-1, ::-1])[1] == {"k": 0, "a": 2}


def test_an_index_is_reported_in_its_own_range(on_any):
    x = np.array([5.0, 1, 2, 9, 3])
    values, indices = on_any.argcontract("(max) y[i] := x[pad(i+a, 2)] (i in 0:5, a in -2:1)", x=x)
    assert_same((values, indices["a"]), ([5, 5, 5, 9, 9], [0, -1, -2, 0, -1]))


def test_the_nearest_neighbour(on_any):
    x, y = whole_numbers(1, 5), whole_numbers(2, 7)
    values, indices = on_any.argcontract("(min) d[i] := (x[i] - y[j]) ** 2 |> sqrt", x=x, y=y)
    assert_same((values, indices["j"]), (abs(x[:, None] - y).min(1), abs(x[:, None] - y).argmin(1)))


def test_labels_of_the_interleaved_form():
    a, b = whole_numbers(1, 3, 4), whole_numbers(2, 4)
    _, indices = sg.argeinsum(a, ["row", (0, 1)], b, [(0, 1)], ["row"], semiring="min_plus")
    assert_same(indices[0, 1], (a + b).argmin(1))


def test_reduced_indices_of_length_one_and_none():
    a = np.array([[3.0], [-inf]])
    assert_same(sg.argeinsum("ik->i", a, semiring="max_plus")[1]["k"], [0, -1])
    assert sg.argeinsum("ik->ki", a, semiring="max_plus")[1] == {}


def test_a_programs_arg():
    a, b = whole_numbers(1, 3, 4), whole_numbers(2, 4, 5)
    program = sg.compile(PRODUCT, semiring="min_plus")
    assert_same(program(A=a, B=b), (a[:, :, None] + b).min(1))
    assert_same(program.arg(A=a, B=b)[1]["k"], (a[:, :, None] + b).argmin(1))


@pytest.mark.parametrize("name", ["plus_times", "log", "gf2", "counting_max_plus", "modulo_7"])
def test_a_plus_that_picks_nothing_is_refused(name):
    ones = np.ones((2, 2), bool if name == "gf2" else float)
    with pytest.raises(sg.SemiringError, match=name):
        sg.argcontract(PRODUCT, A=ones, B=ones, semiring=semiring(name))


@pytest.mark.parametrize("assignment", [":=", "="])
def test_a_scatter_has_winners_for_the_indices_that_say_where_its_terms_go(on_any, assignment):
    """Bin 0 has a tie, bin 1 no term, bin 3 a NaN and bin 4 only the zero."""
    w, given = np.array([[1, 3], [2, 2], [3, 4], [2, 0], [nan, 1], [-inf, -inf]]), np.full(5, 7.0)
    output = {"H": given} if assignment == "=" else {}
    values, at = on_any.argcontract(
        f"(max) H[at[n]] {assignment} w[n,c]", at=np.array([2, 0, 2, 0, 3, 4]), w=w, **output
    )
    assert_same(values, [2, 7 if output else -inf, 4, nan, -inf])
    assert list(at) == ["n", "c"]
    assert_same((at["n"], at["c"]), ([1, -1, 2, -1, -1], [0, -1, 1, -1, -1]), np.int64)


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_a_scatter_along_a_sum_of_indices_beside_a_plain_one(dtype):
    a, b = whole_numbers(0, 2, 4, low=0, high=3, dtype=dtype), whole_numbers(1, 3, low=0, high=2, dtype=dtype)
    text = "y[r,i+j-1] := a[r,i] * b[j-1]"
    values, at = sg.argcontract(text, a=a, b=b, semiring="max_times", device=device_named("simulator"))
    for r, place in np.ndindex(2, 6):
        terms = [(-a[r, i] * b[place - i], i, place - i + 1) for i in range(4) if 0 <= place - i < 3]
        least, *winners = min(terms)
        assert (values[r, place], at["i"][r, place], at["j"][r, place]) == (
            -least,
            *(winners if least else (-1, -1)),
        )


def test_a_scatter_takes_no_argmax():
    with pytest.raises(sg.NotationError, match="has winners only through arg"):
        sg.contract("(argmax) H[at[n]] := w[n,c]", at=[0, 0], w=np.ones((2, 2)))

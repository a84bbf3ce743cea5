"""Arithmetic on indices and Python integers is exact, or refused. It never wraps."""

import numpy as np
import pytest

import semigemm as sg
from tests.devices import assert_same


@pytest.mark.parametrize("term", ["x[i] + i", "where(x[i] == 0, i, -1)", "x[i] |> _ + 199 * c"])
def test_indices_and_scalars_do_not_wrap_in_a_narrow_dtype(term):
    operands = {"x": np.zeros(200, "i1"), **({"c": 1} if "* c" in term else {})}
    with pytest.raises(OverflowError, match="int8"):
        sg.contract(f"(max) s := {term}", **operands)
    assert_same(sg.contract(f"(max) s := {term}", **operands, dtype="i4"), 199)


@pytest.mark.parametrize("term", ["x[i] + i * i", "x[i] - 1 |> _ + where(_ < 0, 69999**2 + 1, 0)"])
def test_a_product_of_indices_does_not_wrap(on, term):
    x = np.zeros(70_000, "i4")
    with pytest.raises(OverflowError, match="int32"):
        on.contract(f"(max) s := {term}", x=x)
    assert_same(on.contract(f"(max) s := {term}", x=x, dtype="i8"), 69_999**2)


def test_a_finaliser_of_indices_must_fit_the_output():
    text, x = "y[i] = x[i] |> where(_ > 0, 100 * i, 0)", np.ones(3, "i1")
    assert_same(sg.contract(text, x=x, y=np.zeros(3, "i2")), [0, 100, 200])
    with pytest.raises(OverflowError, match="int8"):
        sg.contract(text, x=x, y=np.zeros(3, "i1"))


def test_bounds_that_are_not_reached_refuse_nothing():
    assert_same(sg.contract("(max) s := x[i] + i * (20 - i)", x=np.zeros(21, "i1")), 100, np.int8)


def test_no_pass_checks_what_the_ranges_prove():
    x = np.zeros(11, "i1")
    assert len(sg.compile("y[i] := x[i]**i + i * i").explain(x=x.astype("f4")).steps) == 1
    assert len(sg.compile("y[i] := x[i] // 8 + i * i + 2**(i % 4)").explain(x=x).steps) == 1


@pytest.mark.parametrize("text", ["s := x[i] * 2**i", "s := x[i] * x[mod(3**i)]", "x[mod(3**i)] += x[i]"])
def test_indices_do_not_wrap_in_int64(text):
    with pytest.raises(OverflowError, match="int64"):
        sg.contract(text, x=np.ones(70))


def test_a_float_base_is_the_way_round():
    assert_same(sg.contract("s := x[i] * 2.0**i", x=np.ones(70)), 2.0**70, tolerance=1e-12)


@pytest.mark.parametrize(("dtype", "large", "limit"), [("i4", 70_000, "int32"), ("i8", 2**32, "int64")])
def test_a_warm_program_checks_each_new_scalar(dtype, large, limit):
    program, x = sg.compile("y[i] = x[i] + a * b"), np.ones(2, dtype)
    y = np.zeros_like(x)
    for _ in range(2):
        assert_same(program(y=y, x=x, a=large, b=3), [1 + 3 * large] * 2)
        with pytest.raises(OverflowError, match=limit):
            program(y=y, x=x, a=large, b=large)
        assert_same(y, [1 + 3 * large] * 2)


@pytest.mark.parametrize(
    ("text", "fine", "expected"),
    [
        ("y[i] = x[i]**p", 2, [4, 16]),
        ("y[i] = x[2**($p + i) // 2]", 0, [2, 4]),
        ("y[i] = x[i] + p |> 2**_", 1, [8, 32]),
    ],
)
def test_a_negative_power_of_an_integer_is_refused(text, fine, expected):
    options = {"x": np.int32([2, 4]), "y": np.zeros(2, "i4")}
    assert_same(sg.contract(text, p=fine, **options), expected)
    with pytest.raises(sg.DomainError, match="negative power"):
        sg.contract(text, p=-3, **options)
    assert_same(options["y"], expected)


def test_a_checked_finaliser_keeps_the_winners(on_any):
    values, indices = on_any.argcontract("(max) y[i] := A[i,k] |> 2**_", A=np.int32([[1, 3], [2, -9]]))
    assert_same((values, indices["k"]), ([8, 4], [1, 0]))

"""pandas and xarray operands, whose labels must not contradict the statement."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import semigemm as sg
from tests.devices import assert_same

VALUES = np.array([[1.0, 2.0], [4.0, 8.0]])
FRAME = pd.DataFrame(VALUES, index=["p", "q"], columns=["a", "b"])
PROGRAM = sg.compile("y[i] := A[i,k] * x[k]")
PRODUCTS = {
    "program": lambda a, x: PROGRAM(A=a, x=x),
    "contract": lambda a, x: sg.contract("y[i] := A[i,k] * x[k]", A=a, x=x),
    "einsum": lambda a, x: sg.einsum("ik,k", a, x),
    "interleaved": lambda a, x: sg.einsum(a, [0, 1], x, [1]),
    "matmul": sg.matmul,
    "tensordot": lambda a, x: sg.tensordot(a, x, 1),
}


def series(*labels):
    return pd.Series(np.arange(1.0, len(labels) + 1), index=labels)


@pytest.mark.parametrize("kind", [lambda array: array, xr.DataArray], ids=["pandas", "xarray"])
@pytest.mark.parametrize("name", PRODUCTS)
def test_labels_that_disagree_are_refused_on_a_warm_call(name, kind):
    for a, x in [(VALUES, np.array([1.0, 2.0])), (kind(FRAME), kind(series("a", "b")))] * 2:
        assert_same(PRODUCTS[name](a, x), [5, 20])
        for labels in ("b", "a"), (0, 1):
            with pytest.raises(sg.ShapeError, match=r"(?s)labels along index . disagree.*\['a', 'b'\]"):
                PRODUCTS[name](kind(FRAME), kind(series(*labels)))


def test_every_pairing_of_axes_is_checked():
    ab, ba = series("a", "b"), series("b", "a")
    for call in (
        lambda: sg.matmul(FRAME, xr.DataArray(ba)),
        lambda: sg.einsum("ii", FRAME),
        lambda: sg.einsum("...,...", ab, ba),
        lambda: sg.argeinsum("i,i", ab, ba, semiring="max_plus"),
        lambda: sg.einsum("i->", (ab, ba), semiring="counting_max_plus"),
        lambda: sg.contract("H[at[n]] += w[n]", H=np.zeros(3), at=ab.astype(int), w=ba),
        lambda: sg.contract("y[i] := x[i] |> _ + z[i]", x=ab, z=ba),
        lambda: sg.contract("s := x[i] * z[i] (i in 0:2)", x=ab, z=series("b", "a", "c")),
    ):
        with pytest.raises(sg.ShapeError, match="labels along"):
            call()


def test_axes_that_are_not_paired_by_an_index_may_differ():
    ab, ba = series("a", "b"), series("b", "a")
    assert_same(sg.matmul(FRAME, ba.to_numpy()), [5, 20])
    assert_same(sg.matmul(FRAME, xr.DataArray([1.0, 2.0])), [5, 20])
    assert_same(sg.einsum("i,j", ab, ba), [[1, 2], [2, 4]])
    assert_same(sg.einsum("i,i->i", ab, series("z")), [1, 2])
    assert_same(sg.contract("y[i] := x[i] * z[1-i]", x=ab, z=ba), [2, 2])


def test_dimension_names_in_another_order_are_refused():
    turned, stack = xr.DataArray(VALUES, dims=("k", "i")), xr.DataArray([VALUES], dims=("time", "k", "i"))
    for call in (
        lambda: PROGRAM(A=turned, x=[1.0, 2.0]),
        lambda: PROGRAM(A=turned.variable, x=[1.0, 2.0]),
        lambda: sg.einsum("ik->i", turned),
        lambda: sg.einsum("...ik->...i", stack),
        lambda: sg.einsum(turned.rename(k="to", i="from"), ["from", "to"], ["from"]),
    ):
        with pytest.raises(sg.ShapeError, match="its indices in another order"):
            call()
    assert_same(PROGRAM(A=turned.T, x=[1.0, 2.0]), [9, 18])
    assert_same(sg.einsum("ki,ij->kj", turned, turned), VALUES @ VALUES)


@pytest.mark.parametrize("dimensions", [("k", "i"), ("j", "k"), ("j", "i")], ids=str)
def test_functions_with_no_subscripts_take_any_dimension_names(dimensions):
    named = xr.DataArray(VALUES, dims=dimensions, coords={name: ["a", "b"] for name in dimensions})
    for a in named, named.variable:
        assert_same(sg.matmul(a, a), VALUES @ VALUES)
        assert_same(sg.tensordot(a, a, 1), VALUES @ VALUES)
        assert_same(sg.matrix_power(a, 3), VALUES @ VALUES @ VALUES)
        assert_same(sg.closure(a, semiring="min_plus"), [[0, 2], [4, 0]])


def test_a_graphs_rows_and_columns_must_be_the_same_vertices():
    graph = pd.DataFrame(VALUES, index=["a", "b"], columns=["b", "a"])
    for function in sg.closure, sg.argclosure, lambda a, **options: sg.matrix_power(a, 2, **options):
        for a in graph, xr.DataArray(graph):
            with pytest.raises(sg.ShapeError, match="labels"):
                function(a, semiring="min_plus")
    assert_same(sg.closure(graph[graph.index], semiring="min_plus"), [[0, 1], [8, 0]])

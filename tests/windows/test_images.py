"""Filters of real uint8 photographs, beside `scipy.ndimage`."""

import numpy as np
import pytest
from matplotlib import cbook, image
from scipy import ndimage

import semigemm as sg
from tests.devices import assert_same

PHOTO = image.imread(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))  # 600 × 512 × 3
GREY = np.ascontiguousarray(PHOTO[..., 1])
MODES = {"clamp": "nearest", "mod": "wrap", "reflect": "reflect"}
EACH_PIXEL = "i in 0:600, j in 0:512"
FULL = pytest.mark.full


@pytest.mark.parametrize("width", [pytest.param(7, marks=FULL), 51, pytest.param(701, marks=FULL)])
@pytest.mark.parametrize(
    "edge", [pytest.param("clamp", marks=FULL), pytest.param("mod", marks=FULL), "reflect"]
)
def test_flat_erosion(on, edge, width):
    text = f"(min) y[i,j] := x[{edge}(i+a), {edge}(j+b)] (a in -$r:$r+1, b in -$r:$r+1, {EACH_PIXEL})"
    expected = ndimage.minimum_filter(GREY, width, mode=MODES[edge])
    assert_same(on.contract(text, x=GREY, r=width // 2), expected, np.uint8)


def test_flat_dilation_of_each_colour(on):
    text = "(max) y[i,j,c] := x[pad(i+a, 7), pad(j+b, 4), c] (a in -7:8, b in -4:5)"
    assert_same(on.contract(text, x=PHOTO), ndimage.maximum_filter(PHOTO, (15, 9, 1)), np.uint8)


def test_dilation_by_a_dome(on):
    dome = (8 - np.add.outer(*[np.arange(-2, 3) ** 2] * 2)).astype(np.uint8)
    dome[0, 1] = 7  # so that it matters which way round it is
    text = f"y[i,j] := x[reflect(i-a+2), reflect(j-b+2)] * w[a,b] ({EACH_PIXEL})"
    found = on.contract(text, x=GREY // 2, w=dome, semiring="max_plus")
    assert_same(found, ndimage.grey_dilation(GREY // 2, structure=dome), np.uint8)


@FULL
def test_box_sums_with_a_value_in_the_padding(on):
    found = on.contract("y[i,j] := x[pad(i+a, 6), pad(j+b, 6)] (a in -6:7, b in -6:7)", x=GREY, pad=9)
    assert_same(found, ndimage.correlate(GREY.astype(int), np.ones((13, 13), int), mode="constant", cval=9))


@FULL
def test_laplacian_with_no_reduction(on):
    x = np.tile(GREY, (2, 2)).astype(np.float32)
    text = "y[i,j] := x[mod(i-1),j] + x[mod(i+1),j] + x[i,mod(j-1)] + x[i,mod(j+1)] - 4*x[i,j]"
    assert_same(on.contract(text, x=x), ndimage.laplace(x, mode="wrap"))


def test_the_gradient_of_a_dilation_counts_each_first_maximum():
    x = GREY[:120, :100].astype(np.float32)  # which has many ties
    program = sg.compile("(max) y[i,j] := x[pad(i+a, 4), pad(j+b, 4)] (a in -4:5, b in -4:5)")
    _, gradients = program.grad("x", x=x)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, 4, constant_values=-1), (9, 9))
    a, b = np.divmod(windows.reshape(*x.shape, 81).argmax(-1), 9)
    i, j = np.indices(x.shape)
    expected = np.zeros_like(x)
    np.add.at(expected, (i + a - 4, j + b - 4), 1)
    assert_same(gradients["x"], expected)

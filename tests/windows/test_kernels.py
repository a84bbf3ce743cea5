"""The GPU's window kernel: its conformance matrix, where it is chosen, and the code that it compiles to."""

import random
import re

import numpy as np
import pytest

import semigemm as sg
from semigemm.cuda import Generic, Windowed
from semigemm.runtime.backend import Preferences
from tests import algebras
from tests.cuda import test_compile
from tests.cuda.test_compile import CARDS, HOPPER, card, compiled
from tests.devices import On, assert_same, device_named, seeds, whole_numbers
from tests.paths_cuda import WINDOW_PATHS
from tests.test_conformance import ROWS
from tests.windows.cases import Axis, Window, random_case

WINDOWS = {
    "line": Window((Axis(26, 5),), "a"),
    "image": Window((Axis(7, 3, "pad", 1, 1), Axis(9, 2, "reflect", 1, 0)), "ab"),
    "columns": Window((Axis(7, 3), Axis(32, 1))),
    "convolution": Window((Axis(4, 3, stride=2), Axis(5, 3, "mod", 2, 1, dilation=-2)), "cab", 2, 2),
    "volume": Window((Axis(3, 2, "clamp", 1), Axis(5, 2), Axis(4, 3, dilation=-1)), "iabd"),
}
ALWAYS = [("max_plus", "float32", "arg")]


def matrix(device, *marks):
    for number, window in enumerate(WINDOWS):
        for turn, row in enumerate(ROWS):
            path = list(WINDOW_PATHS)[(number + turn) % len(WINDOW_PATHS)]
            extra = [] if row in ALWAYS or turn == 7 * number else [pytest.mark.full]
            name = "-".join([device, window, path, *row])
            yield pytest.param(device, window, path, row, number + turn, marks=[*marks, *extra], id=name)


@pytest.mark.parametrize(
    ("device", "window", "path", "row", "seed"), [*matrix("simulator"), *matrix("cuda", pytest.mark.gpu)]
)
def test_paths(device, window, path, row, seed):
    steps = WINDOWS[window].check(On(device_named(device)), *row, seed, schedule=WINDOW_PATHS[path])
    (launch,) = (each.launch for each in steps if not each.step.auxiliary)
    assert launch.kernel.grid.variant.staged, "the window was not found"


@pytest.mark.parametrize(
    ("device", "seed"), [*seeds("simulator", 6, 300), *seeds("cuda", 20, 300, pytest.mark.gpu)]
)
def test_generated_windows(device, seed):
    rng = random.Random(f"kernel {seed}")
    window, *row = random_case(rng)
    print(window.text("="), *row)
    window.check(On(device_named(device)), *row, seed, schedule=rng.choice([*WINDOW_PATHS.values()]))


def test_a_long_window_is_folded_in_chunks(gpu_or_simulator):
    window = Window((Axis(20, 331, dilation=-1),), "a")
    steps = window.check(gpu_or_simulator, "max_plus", "float32", "=", schedule=Windowed((1, 1, 4), 5))
    assert "for chunk in" in steps[-1].launch.sources()[0]


@pytest.mark.parametrize(
    ("axes", "row"),
    [
        ((Axis(23, 41, "pad", 3, 20, dilation=-1),), ("max_plus", "float32", "=")),
        ((Axis(11, 4, "mod", 1), Axis(5, 2, stride=2)), ("plus_times", "int32", "+=")),
        ((Axis(12, 7),), ("log", "float64", "=")),
    ],
)
def test_a_threads_outputs_share_a_flat_windows_taps(gpu_or_simulator, axes, row):
    steps = Window(axes, channels=2).check(gpu_or_simulator, *row, schedule=Windowed((1, 2, 2), 5))
    (launch,) = (each.launch for each in steps if not each.step.auxiliary)
    assert launch.kernel.grid.variant.shares_taps


def test_a_term_may_read_the_centre_and_the_indices(gpu_or_simulator):
    x = whole_numbers(0, 8, 9)
    text = "y[i,j] := abs(x[i+a, j+b] - x[i+1, j+1]) * (a - b) + i |> _ - x[i+2,j+2] (a in 0:3, b in 0:3)"
    found = gpu_or_simulator.contract("(+) " + text, x=x, schedule=WINDOW_PATHS["rows"])
    terms = (abs(x[a : a + 6, b : b + 7] - x[1:-1, 1:-1]) * (a - b) for a, b in np.ndindex(3, 3))
    assert_same(found, sum(terms) + 9 * np.arange(6)[:, None] - x[2:, 2:])


@pytest.fixture(params=["simulator", pytest.param("cuda", marks=pytest.mark.gpu)])
def gpu_or_simulator(request):
    return On(device_named(request.param))


def main_steps(text, dtype="float32", **shapes):
    operands = {name: np.empty(shape, dtype) for name, shape in shapes.items()}
    steps = sg.compile(text, semiring="max_plus", device="cuda").explain(**operands).steps
    return [each.step for each in steps if not each.step.auxiliary]


DILATION = "y[i,j] := x[pad(i+a-7, 7), pad(j+b-7, 7)] * w[a,b]"
FLAT = "y[i,j] := x[pad(i+a, 7), pad(j+b, 7)] (a in -7:8, b in -7:8)"


@pytest.mark.parametrize(
    ("text", "shapes", "family"),
    [
        (DILATION, dict(x=(4096, 4096), w=(15, 15)), Windowed),
        (FLAT, dict(x=(4096, 4096)), Windowed),
        ("y[i,j] := x[i+a, j] (a in 0:15)", dict(x=(4096, 4096)), Windowed),
        ("y[e,i] := x[e,i-a+30] * w[a]", dict(x=(16, 2**20), w=(31,)), Windowed),
        ("y[i,j,c] := x[2i+a, 2j+b, c] * w[a,b]", dict(x=(2048, 2048, 3), w=(5, 5)), Windowed),
        ("y[i,j,l] := x[i+a, j+b, l+d] * w[a,b,d]", dict(x=(256, 256, 256), w=(3, 3, 3)), Windowed),
        ("y[i] := x[i+100000a] * w[a]", dict(x=(2**24 + 1,), w=(5,)), Generic),
        ("y[i,j] := x[i+a, j+b] * w[a,b]", dict(x=(32, 32), w=(3, 3)), Generic),
    ],
)
def test_large_windows_get_it(text, shapes, family):
    launches = [card(HOPPER).prepare(step, Preferences()) for step in main_steps(text, **shapes)]
    assert {type(launch.schedule) for launch in launches} == {family}


def test_a_tile_that_reaches_too_far_is_refused():
    x = np.lib.stride_tricks.as_strided(np.zeros(1), (40, 40), (2**34, 8))
    options = dict(device=device_named("simulator"), schedule=WINDOW_PATHS["rows"])
    with pytest.raises(sg.DeviceError, match="offsets must fit 32 bits"):
        sg.compile("(max) y[i,j] := x[i+a,j] (a in 0:3)", **options).explain(x=x)


@test_compile.pytestmark
@pytest.mark.parametrize("capability", CARDS)
def test_a_thread_loads_each_element_of_a_column_once(capability):
    (step,) = main_steps(DILATION, x=(4096, 4096), w=(15, 15))
    launch = card(capability).prepare(step, Preferences())
    ptx, outputs = compiled(launch, capability), launch.schedule.outputs
    assert ".local" not in ptx
    assert len(re.findall(r"\badd(\.rn)?\.f32", ptx)) == 15 * outputs
    assert len(re.findall(r"\bld\.shared", ptx)) <= (outputs + 14) + 15  # the column, and its weights


@test_compile.pytestmark
@pytest.mark.parametrize("dtype", ["uint8", pytest.param("float16", marks=pytest.mark.full)])
def test_the_passes_of_a_flat_box_compile(dtype):
    for step in main_steps(FLAT, dtype, x=(4096, 4096)):
        assert ".local" not in compiled(card(HOPPER).prepare(step, Preferences()))


@test_compile.pytestmark
@pytest.mark.parametrize(
    ("name", "dtype"),
    [("max_plus", "float32"), *(pytest.param(*row[:2], marks=pytest.mark.full) for row in ROWS[::9])],
)
@pytest.mark.parametrize("window", WINDOWS)
def test_each_shape_compiles(window, name, dtype):
    elements = WINDOWS[window].elements(name, np.dtype(dtype), 0)
    operands = {key: algebras.arrays(name, array, dtype) for key, array in elements.items()}
    options = dict(semiring=algebras.semiring(name), device=card(HOPPER), schedule=WINDOW_PATHS["cube"])
    steps = sg.compile(WINDOWS[window].text("+="), **options).explain(**operands).steps
    (launch,) = (each.launch for each in steps if not each.step.auxiliary)
    assert "ld.shared" in compiled(launch)

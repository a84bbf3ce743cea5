"""Flat boxes in passes and edges apart give the oracle's results, and cost what they should."""

import random
from itertools import product
from math import prod

import numpy as np
import pytest

import semigemm as sg
from semigemm.cuda import backend as cuda_backend
from semigemm.planning import strategies
from semigemm.planning.step import is_plain
from semigemm.planning.windowed import boxes, passes
from semigemm.planning.windowed.edges import with_edges_apart
from semigemm.scalar.build import TRUE
from semigemm.scalar.expr import loads_in
from tests import algebras
from tests.devices import On, assert_same, device_named, seeds
from tests.windows.cases import EDGES, Axis, Window, random_case

IMAGE = np.zeros((1024, 1024), np.float32)


@pytest.fixture
def at_any_size(monkeypatch):
    monkeypatch.setattr(strategies, "_LEAST_WINDOW_WORK", 0)
    monkeypatch.setattr(cuda_backend, "_WORTH_PARTS", 0)
    monkeypatch.setattr(boxes, "PASS", 0)
    monkeypatch.setattr(passes, "PASS", 0)
    monkeypatch.setattr(passes, "_LONGEST_RUN", 0)


@pytest.fixture
def in_chunks(at_any_size, monkeypatch):
    """Makes a flat window of 8 taps or more from chunks of 2, and one of 30 or more from chunks of 3."""

    def cheapest(line, whole):
        return [whole] if whole.taps < 8 else line._chunked(whole, 2 if whole.taps < 30 else 3)

    monkeypatch.setattr(passes.Line, "cheapest", cheapest)
    monkeypatch.setattr(passes.Line, "cost", lambda line, passes: 0)


@pytest.mark.parametrize(
    ("device", "seed"),
    [*seeds("simulator", 12, 400), *seeds("cpu", 2, 200), *seeds("cuda", 20, 200, pytest.mark.gpu)],
)
def test_generated_windows(device, seed, at_any_size):
    window, *row = random_case(random.Random(seed))
    print(window.text("="), *row)
    window.check(On(device_named(device)), *row, seed)


WIDE_BOXES = [
    Window((Axis(14, 37, "pad", 20, 9),), batches=2),
    Window((Axis(9, 34, "mod", 3, 4, stride=2, dilation=-1),), channels=2),
    Window((Axis(6, 9, "reflect", 1, 2, dilation=-1), Axis(7, 8, "clamp", 2))),
]
IDEMPOTENT = [
    ("max_plus", "float32", "arg"),
    ("lexicographic", "float32", "arg"),
    ("min_plus", "int16", "+="),
]


def wide_boxes(device, quick, *marks):
    for at, (window, row) in enumerate(product(WIDE_BOXES, IDEMPOTENT)):
        extra = [] if at in quick else [pytest.mark.full]
        yield pytest.param(device, window, row, at, marks=[*marks, *extra], id=f"{device}-{at}")


@pytest.mark.parametrize(
    ("device", "window", "row", "seed"),
    [
        *wide_boxes("simulator", (0, 3, 8)),
        *wide_boxes("cpu", ()),
        *wide_boxes("cuda", (0, 8), pytest.mark.gpu),
    ],
)
def test_a_wide_box_is_its_chunks_and_its_ends(device, window, row, seed, in_chunks):
    steps = window.check(On(device_named(device)), *row, seed)
    values = [store.value for each in steps for store in each.step.spec.stores]
    assert not all(map(is_plain, loads_in(values)))


@pytest.mark.parametrize(
    ("name", "dtype", "mode", "count"),
    [
        ("max_plus", "float32", "arg", 4),
        ("lexicographic", "float32", "arg", 4),
        ("plus_times", "int32", "+=", 2),
        ("counting_max_plus", "float32", "=", 2),
    ],
)
def test_only_an_idempotent_plus_counts_terms_twice(name, dtype, mode, count, at_any_size):
    window = Window((Axis(12, 11, "pad", 5, 5), Axis(9, 9, "reflect", 4, 1, dilation=-1)))
    steps = window.check(On(device_named("simulator")), name, dtype, mode, seed=0)
    assert sum(not each.step.auxiliary for each in steps) == count


def box(edge, width, reducer="(max)"):
    margin = f", {width // 2}" if edge == "pad" else ""
    ranges = f"a in 0:{width}, b in 0:{width}, i in 0:1024, j in 0:1024"
    read = f"x[{edge}(i+a-{width // 2}{margin}), {edge}(j+b-{width // 2}{margin})]"
    return f"{reducer} y[i,j] := {read} ({ranges})"


def terms_of(steps):
    return sum(prod(each.step.layout.sizes) for each in steps)


@pytest.mark.parametrize("semiring", ["max_plus", algebras.semiring("branching")])
def test_a_wide_box_costs_little_more_than_a_narrow_one(semiring):
    narrow, wide = (
        sg.compile(box("pad", w, ""), semiring=semiring).explain(x=IMAGE).steps for w in (15, 101)
    )
    assert terms_of(narrow) < 32 * IMAGE.size
    assert terms_of(wide) < 1.6 * terms_of(narrow)


def test_on_a_gpu_a_wider_box_takes_no_more_passes_over_the_signal():
    def whole_passes(width):
        signal = np.empty(2**24 + width - 1, np.float32)
        steps = sg.compile(f"(max) y[i] := x[i+a] (a in 0:{width})", device="cuda").explain(x=signal).steps
        return sum(prod(each.step.layout.sizes[:3]) for each in steps) / 2**24

    assert max(map(whole_passes, (15, 255, 4095, 65535, 1_000_001))) < 2


@pytest.mark.parametrize("edge", EDGES)
def test_the_edges_that_a_cpu_takes_one_at_a_time(edge, at_any_size, monkeypatch):
    """The simulator runs them, since it compiles nothing."""
    monkeypatch.setattr(strategies, "with_edges_apart", lambda nest, _: with_edges_apart(nest, on_host=True))
    window = Window((Axis(9, 4, edge, 1, 2), Axis(11, 6, edge, 3, 2)))
    steps = window.check(On(device_named("simulator")), "max_plus", "float32", "arg")
    assert sum(each.step.title.startswith("the edges along j") for each in steps) >= 2


@pytest.mark.parametrize("edge", EDGES)
def test_only_the_edges_have_guards(edge):
    steps = sg.compile(box(edge, 5, "(+)")).explain(x=IMAGE).steps
    guarded = [
        each
        for each in steps
        if each.step.spec.valid is not TRUE or not all(map(is_plain, loads_in(each.step.spec.operands)))
    ]
    assert 0 < terms_of(guarded) < 0.01 * terms_of(steps)


def test_a_window_may_overwrite_its_own_input(on, at_any_size):
    x = np.random.default_rng(0).permutation(40).astype(float)
    expected = np.lib.stride_tricks.sliding_window_view(np.pad(x, 6, "wrap"), 13).max(1)
    on.contract("(max) x[i] = x[mod(i+a)] (a in -6:7)", x=x)
    assert_same(x, expected)


@pytest.mark.parametrize("spare", [0, 1 << 20])
def test_a_memory_limit_that_holds_the_result_needs_no_slices(spare):
    limit = IMAGE.nbytes + spare
    explanation = sg.compile(box("pad", 9), memory_limit=limit).explain(x=IMAGE)
    assert explanation.memory <= limit
    assert terms_of(explanation.steps) >= 81 * IMAGE.size


def test_a_plus_that_is_idempotent_only_for_small_numbers_counts_each_term_once():
    def plus(a, b):
        """Adds what passes a threshold."""
        return a + b - 10 if min(a, b) > 10 else max(a, b)

    excess = sg.Semiring("excess", plus, min, zero=0, one=np.inf)
    x = np.random.default_rng(0).integers(11, 20, 10_000).astype(float)
    expected = np.lib.stride_tricks.sliding_window_view(x - 10, 101).sum(1) + 10
    assert_same(sg.contract("y[i] := x[i+a] (a in 0:101)", x=x, semiring=excess), expected)

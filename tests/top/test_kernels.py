"""The kernels of a selection, under every schedule, and compiled for GPUs."""

import importlib.metadata
import re

import numpy as np
import pytest

import semigemm as sg
from semigemm.cpu.schedule import Schedule
from semigemm.cuda import Generic
from semigemm.cuda.top import launch
from tests.cuda.test_compile import card
from tests.devices import On, assert_same, device_named
from tests.top.reference import awkward, ranked

ROWS = "(min $n) d[i,r] := D[i,j]"
SEGMENTS = "(max $n) d[g,r] := x[e] (e in p[g]:p[g+1])"
ON_A_GPU = [pytest.param("simulator"), pytest.param("cuda", marks=pytest.mark.gpu)]


def check(on, terms, count, **options):
    values, winners = on.argcontract(ROWS, D=terms, n=count, **options)
    assert_same((values, winners["j"]), ranked(terms, count))


@pytest.mark.parametrize("count", [1, 7, 61])
@pytest.mark.parametrize(
    "schedule",
    [Schedule("scalar"), Schedule("depth", 8, pieces=3), Schedule("depth", 8, pieces=100)],
    ids=str,
)
def test_lanes_and_pieces_on_the_cpu(schedule, count):
    check(On("cpu"), awkward(0, 3, 61), count, schedule=schedule)


@pytest.mark.parametrize("name", ON_A_GPU)
@pytest.mark.parametrize(("splits", "count"), [(2, 3), (3, 41), (5, 12), (7, 1)])
def test_pieces_on_a_gpu(name, splits, count):
    check(On(device_named(name)), awkward(splits, 2, 41, levels=2), count, schedule=Generic(splits=splits))


@pytest.mark.parametrize("name", ON_A_GPU)
def test_segments_in_pieces_of_which_some_are_empty(name):
    x, p, e = awkward(1, 30), np.array([0, 2, 2, 30]), np.arange(30)
    found = On(device_named(name)).contract(SEGMENTS, x=x, p=p, n=4, schedule=Generic(splits=3))
    assert_same(found, ranked(np.tile(x, (3, 1)), 4, "max", (p[:-1, None] <= e) & (e < p[1:, None]))[0])


def test_a_queue_that_fills_again_and_again():
    check(On(device_named("simulator")), np.arange(900.0)[None, ::-1] // 3, 5)


@pytest.mark.parametrize("count", [50, 150])
def test_more_ranks_than_a_queue_holds_in_fewer_blocks_than_tasks(monkeypatch, count):
    monkeypatch.setattr(launch, "MOST_QUEUED", 32)
    monkeypatch.setattr(launch, "_MOST_BLOCKS", 3)
    program, terms = sg.compile(ROWS, device=device_named("simulator")), awkward(2, 2, 150)
    assert "each of 5 pieces" in str(program.explain(D=terms, n=count))
    values, winners = program.arg(D=terms, n=count)
    assert_same((values, winners["j"]), ranked(terms, count))


@pytest.mark.parametrize("splits", [1, 2])
def test_many_segments_with_more_ranks_than_shared_memory_holds(monkeypatch, splits):
    monkeypatch.setattr(launch, "MOST_QUEUED", 32)
    monkeypatch.setattr(launch, "_MANY_ROWS", 3)
    x, p, e = awkward(3, 150), np.array([0, 2, 100, 150]), np.arange(150)
    program = sg.compile(SEGMENTS, device=device_named("simulator"), schedule=Generic(splits=splits))
    assert "queue0 = pointer(" in program.source(x=x, p=p, n=40)
    wanted = ranked(np.tile(x, (3, 1)), 40, "max", (p[:-1, None] <= e) & (e < p[1:, None]))[0]
    assert_same(program(x=x, p=p, n=40), wanted)


@pytest.mark.gpu
@pytest.mark.parametrize("count", [10, 1000])
def test_segments_of_real_sizes(count):
    x = awkward(4, 10**7, levels=10**5)
    found = On("cuda").contract(SEGMENTS, x=x, p=np.arange(0, 10**7 + 1, 2000), n=count)
    assert_same(found, ranked(x.reshape(-1, 2000), count, "max")[0])


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("rows", "length", "count"),
    [
        (10, 10**7, 10),
        (10**6, 16, 3),
        (3 * 10**6, 2, 1),
        (2000, 5000, 64),
        (5, 10**6, 597),
        (2, 10**6 + 1, 10**6),
    ],
)
def test_real_sizes(rows, length, count):
    check(On("cuda"), awkward(0, rows, length, levels=10**5), count)


@pytest.mark.skipif(
    not list(importlib.metadata.distributions(name="numba-cuda")), reason="needs cu12 or cu13"
)
@pytest.mark.parametrize(
    ("capability", "text", "dtype"),
    [
        ((9, 0), "(min 10) d[i,r] := D[i,j]", "float32"),
        ((7, 5), "(argmax 900) d[i,r] := D[i,j]**2 (j in i:9999)", "int64"),
    ],
)
def test_both_kernels_compile_and_keep_to_registers(capability, text, dtype):
    from semigemm.cuda.primitives import compiler

    program = sg.compile(text, device=card(capability), check=False, schedule=Generic(splits=4))
    (selection,) = (
        each.launch
        for each in program.explain(D=np.zeros((99, 9999), dtype)).steps
        if hasattr(each.launch, "rounds")
    )
    for source in selection.identity():
        ptx = compiler.to_ptx(source, capability)
        assert compiler.to_cubin(ptx, capability).startswith(b"\x7fELF")
        assert not re.search(r"(ld|st)\.local", ptx)

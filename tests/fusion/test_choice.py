"""Which programs are fused, into how many passes, and what a GPU's fused kernels compile to."""

import importlib.metadata
import pickle
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import logsumexp

import semigemm as sg
from semigemm.cuda.backend import CudaBackend
from semigemm.planning.fusion.fused import Fused
from tests.cuda.test_compile import CARDS, HOPPER, compiled
from tests.devices import assert_same, whole_numbers
from tests.nested import CASES, DOTS, SQUARES, fused_steps, squares

NEAREST = SQUARES + "(argmin) at[i] := D[i,j]"


def card(capability=HOPPER):
    return CudaBackend("cuda:0", lambda: SimpleNamespace(device=CARDS[capability], free_memory=lambda: 2**36))


def points(rows, columns, depth, dtype="f4"):
    return {"X": np.zeros((rows, depth), dtype), "Y": np.zeros((columns, depth), dtype)}


@pytest.fixture(params=["cpu", "H100"])
def where(request):
    return {"device": "cpu" if request.param == "cpu" else card()}


@pytest.mark.parametrize(
    "sizes", [(10**5, 10**5, 3), (10**5, 10**5, 64), (10**6, 1024, 128), (10, 10**7, 3), (10**7, 16, 3)]
)
def test_square_and_lopsided_shapes_are_fused_in_little_memory(sizes, where):
    operands = points(*sizes)
    assert len(fused_steps(NEAREST, operands, **where)) == 1
    given = sum(x.nbytes for x in operands.values()) * (where["device"] != "cpu") + 8 * sizes[0]
    assert sg.compile(NEAREST, **where).explain(**operands).memory - given < 64e6


def test_a_deep_product_is_left_to_blocks(where):
    assert not fused_steps(DOTS + "(max) m[i] := S[i,j]", points(20_000, 20_000, 4096, "f2"), **where)


@pytest.mark.parametrize("depth", [64, 256])
def test_the_gradient_of_distances_is_fused_at_any_depth(depth):
    """In blocks, its sum over `P[i,j] * (X[i,k] - Y[j,k])` would be no tiled product."""
    program = sg.compile(SQUARES + "y[i] := exp(-D[i,j])", device=card())
    steps = program.explain("X", **points(10**5, 10**5, depth)).steps
    assert [each.step.layout.sizes[2] for each in steps if isinstance(each.step, Fused)] == [1, depth]


def test_deep_rows_against_a_few_columns_are_not_packed_on_a_cpu():
    assert not fused_steps(NEAREST, points(10**5, 16, 64))
    assert fused_steps(NEAREST, points(10**6, 16, 64))  # whose scores would take 64 MB


def test_a_small_temporary_is_stored(where):
    assert not fused_steps(NEAREST, points(100, 100, 3), **where)


@pytest.mark.parametrize(
    ("readers", "passes"),
    [
        ("(min) a[i] := D[i,j]; (max) b[p] := D[p,q]; c[i] := D[i,j]**2", 1),
        ("(min) a[i] := D[i,j]; (max) b[j] := D[i,j]; c[j] := D[i,j]", 2),
        ("(min) a[i] := D[i,j]; (max) b[i] := D[i,j] (j in 0:i); c[i] := D[i,j]", 2),
        ("(min) a[i] := D[i,j]; (max) b[i] := D[i,j] / a[i]; c[i] := D[i,j] * b[i]", 3),
    ],
)
def test_reductions_along_one_axis_share_a_pass(readers, passes, where):
    text = f"{SQUARES}{readers}; return a, b, c"
    assert len(fused_steps(text, points(20_000, 20_000, 64), **where)) == passes


@pytest.mark.full
@pytest.mark.parametrize("options", [{}, {"memory_limit": 2**16}, {"executor": ThreadPoolExecutor}])
def test_a_shared_pass_composes(options):
    x, y = whole_numbers(0, 900, 2), whole_numbers(1, 1000, 2)
    readers = "(min) a[i] := D[i,j] (j in 0:i); (logsumexp) b[i] := -D[i,j] (j in 0:i); c[j] := D[i,j];"
    text = SQUARES + readers + "(max) d[j] := D[i,j]; t := c[j] * d[j]; return a, b, t"
    with ThreadPoolExecutor(1) as pool:
        options = {**options, "executor": pool} if "executor" in options else options
        found = sg.contract(text, X=x, Y=y, **options)
    terms = squares(x, y)
    below = np.where(np.tri(900, 1000, -1), terms, np.inf)
    assert_same(found, (below.min(1), logsumexp(-below, 1), terms.sum(0) @ terms.max(0)), tolerance=1e-12)
    graph = sg.compile(text).explain(X=x, Y=y).graphs["blocks"]
    algebra = graph.statements[0].algebra
    assert pickle.loads(pickle.dumps(algebra)).accumulator == algebra.accumulator


@pytest.mark.skipif(not list(importlib.metadata.distributions(name="numba-cuda")), reason="needs numba-cuda")
@pytest.mark.parametrize(
    "capability", [each if each == HOPPER else pytest.param(each, marks=pytest.mark.full) for each in CARDS]
)
@pytest.mark.parametrize(
    ("text", "operands", "instructions"),
    [
        (NEAREST, points(10**5, 10**5, 64), ["ld.global.v", "ld.shared.v", "fma.rn.f32"]),
        (SQUARES + "(min 10) d[i,r] := D[i,j]", points(10**5, 10**5, 3), ["vote.sync"]),
        (SQUARES + "(logsumexp) f[i] := -D[i,j] / e", points(10**5, 10**5, 3) | {"e": 0.1}, ["ex2.approx"]),
        (DOTS + "(max) m[i] := S[i,j]", points(10**5, 10**5, 128, "f2"), ["mma."]),
    ],
    ids=["nearest", "top", "log-sum", "halves"],
)
def test_fused_kernels_compile_to_their_instructions(text, operands, instructions, capability):
    (scheduled,) = fused_steps(text, operands, device=card(capability))
    ptx = compiled(scheduled.launch, capability)
    assert ".local" not in ptx
    assert [each for each in instructions if each not in ptx] == (
        ["mma."] if "mma." in instructions and capability < (8, 0) else []
    )


@pytest.mark.full
@pytest.mark.parametrize("name", CASES)
def test_every_case_compiles_on_its_default_schedule(name):
    case = CASES[name]
    operands = case.given(case.operands(dict(b=2, m=4096, n=4096, k=12, c=6)))
    steps = fused_steps(case.text, operands, device=card(), semiring=case.semiring)
    assert [".local" in compiled(scheduled.launch) for scheduled in steps] == [False] * case.fused

"""What only a GPU can show of recurrences: full blocks, many of them at once, and captured graphs."""

import numpy as np
import pytest

import semigemm as sg
from semigemm.cuda import Cooperative, Strips, Team
from tests.devices import On, assert_same
from tests.recurrences.gallery import GALLERY

pytestmark = pytest.mark.gpu

FEW, MANY = {"states": 32, "batch": 256}, {"states": 512, "batch": 128}


@pytest.mark.parametrize(
    ("name", "size", "sizes", "schedule"),
    [
        ("forward_ragged", 512, FEW, None),
        ("viterbi_ragged", 512, FEW, Team(32)),
        ("viterbi_batched", 40, {"states": 3, "batch": 200_000}, None),
        ("viterbi_batched", 40, {"states": 3, "batch": 200_000}, Team(1, shared=False)),
        ("forward_ragged", 16, MANY, None),
        ("backward_ragged", 8, {"states": 1100, "batch": 37}, Cooperative(8, 512, entries=8)),
        ("viterbi", 30, {"states": 2000}, None),
        ("forward", 100_000, {"states": 16}, None),
        ("ctc_ragged", 600, {"symbols": 100, "batch": 64}, None),
        ("dtw_batched", 256, {"batch": 4099}, None),
        ("dtw_batched", 1000, {"batch": 300}, Strips(16, 9)),
        ("dtw", 20_000, {}, None),
        ("edit_distance", 3000, {}, Strips(32, 8)),
        ("local_alignment", 1500, {}, Strips(32, 5)),
        ("cky_by_span", 40, {"symbols": 8}, None),
        ("floyd_warshall", 600, {}, None),
        ("knapsack", 3000, {}, None),
    ],
    ids=str,
)
@pytest.mark.parametrize("dtype", ["float32", pytest.param("float64", marks=pytest.mark.full)])
def test_the_gpu_agrees_with_the_cpu(name, size, sizes, schedule, dtype):
    entry = GALLERY[name]
    operands = {
        key: x.astype(dtype) if getattr(x, "dtype", None) == np.float64 else x
        for key, x in entry.operands(size, **sizes).items()
    }
    expected = sg.contract(entry.text, **operands, **entry.options, device="cpu")
    tolerance = entry.tolerance and (1e-5 if dtype == "float32" else entry.tolerance)
    for _ in range(3):  # a race would give another result on some run
        found = On("cuda").contract(entry.text, **operands, **entry.options, schedule=schedule)
        assert_same(found, expected, tolerance=tolerance)


@pytest.mark.parametrize("schedule", [Team(64), Cooperative(4, 64)], ids=str)
def test_a_warm_call_is_captured_in_a_graph(schedule):
    torch = pytest.importorskip("torch")
    entry = GALLERY["viterbi_batched"]
    operands = {key: torch.tensor(x, device="cuda") for key, x in entry.operands(20, states=40).items()}
    program = sg.compile(entry.text, **entry.options, check=False, schedule=schedule)
    program(**operands)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = program(**operands)
    for _ in range(2):
        operands["E"].normal_()
        graph.replay()
        assert torch.equal(found, program(**operands))

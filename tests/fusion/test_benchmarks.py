"""The GPU's benchmarks of nested reductions, on the CPU at tiny sizes."""

from functools import partial

import pytest

from benchmarks import gpu_nested, harness, nested

pytestmark = pytest.mark.full

SEARCHES = [partial(build, 30, 40, 3) for build in (nested.nearest, nested.ten_nearest)]
DIFFERENTIABLE = [
    *(partial(build, 30, 40, 3) for build in (nested.least, nested.gaussian_sum, nested.sinkhorn_step)),
    partial(nested.max_sim, 2, 3, 4, 5, 8),
    partial(nested.attention, 2, 9, 8),
]


@pytest.mark.parametrize("build", SEARCHES + DIFFERENTIABLE)
def test_a_row_accepts_its_peers_result_and_no_wrong_one(build):
    case = gpu_nested.forward(build, 1, "cpu")
    assert "error" not in harness.measure(case, gpu=False, repeats=1)["peers"]["PyTorch"]
    assert case.check(case.peers["PyTorch"]())
    assert not case.check(case.call() + 1)


@pytest.mark.parametrize("build", DIFFERENTIABLE)
def test_a_row_with_gradients_runs(build):
    record = harness.measure(gpu_nested.backward(build, 3, "cpu"), gpu=False, repeats=1)
    assert record["peers"]["forward"]["ratio"] > 0

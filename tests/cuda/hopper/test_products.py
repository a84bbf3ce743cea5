"""Products of half floats by `wgmma`, against NumPy. On a GPU, it is for `compute-sanitizer` too."""

import numpy as np
import pytest

import semigemm as sg
from semigemm.cuda import Wgmma
from semigemm.cuda.hopper.product import WgmmaKernel
from tests.devices import On, assert_same, device_named, whole_numbers
from tests.paths_hopper import PATHS, on_hopper

PRODUCT, BATCHED = "C[i,j] := A[i,k] * B[k,j]", "C[e,i,j] := A[e,i,k] * B[e,k,j]"
GPU = pytest.param("cuda", marks=[pytest.mark.gpu, on_hopper])
quick = pytest.mark.parametrize("where", ["large simulator", GPU])
slow = pytest.mark.parametrize("where", [pytest.param("large simulator", marks=pytest.mark.full), GPU])


def halves(seed, *shape, order="C", dtype=np.float16):
    return np.array(whole_numbers(seed, *shape, low=-3, high=3), dtype, order=order)


def check(where, text, formula, schedule=PATHS["wgmma"], packs=0, **operands):
    """Compares bit for bit, and counts the sides that were packed."""
    on = On(device_named(where))
    (scheduled,) = sg.compile(text, device=on.device, schedule=schedule).explain(**operands).steps
    assert isinstance(scheduled.launch.kernel.grid.variant, WgmmaKernel)
    assert len(scheduled.launch.sources()) == packs + 1 + (schedule.splits > 1)
    wide = {
        name: x.astype(np.float32) if np.ndim(x) and x.itemsize == 2 else x for name, x in operands.items()
    }
    with np.errstate(all="ignore"):
        expected = formula(**wide).astype(operands["B"].dtype)
    assert_same(on.contract(text, schedule=schedule, **operands), expected, operands["B"].dtype)


def matmul(A, B):
    return (A[..., None] * B[..., None, :, :]).sum(-2)


@quick
@pytest.mark.parametrize("orders", ["CC", "CF", "FC", "FF"])
def test_transpositions_are_read_where_they_lie(where, orders):
    check(
        where, PRODUCT, matmul, A=halves(1, 24, 136, order=orders[0]), B=halves(2, 136, 16, order=orders[1])
    )


@quick
def test_a_cluster_goes_round_its_ring_and_on_to_other_tiles(where):
    check(where, PRODUCT, matmul, PATHS["wgmma in clusters"], A=halves(1, 136, 136), B=halves(2, 136, 72))


@slow
@pytest.mark.parametrize("orders", ["CF", "FC"])
def test_the_largest_tile(where, orders):
    a, b = halves(1, 136, 328, order=orders[0]), halves(2, 328, 264, order=orders[1])
    check(where, PRODUCT, matmul, Wgmma(cluster=2), A=a, B=b)


@slow
@pytest.mark.parametrize("depth", [8, 200])
def test_splits_even_if_one_is_empty(where, depth):
    check(where, PRODUCT, matmul, PATHS["wgmma split"], A=halves(1, 72, depth), B=halves(2, depth, 72))

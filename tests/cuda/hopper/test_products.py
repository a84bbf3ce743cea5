"""Products of half floats by `wgmma`, against NumPy. On a GPU, it is for `compute-sanitizer` too."""

import ml_dtypes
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


@slow
def test_batches_that_are_interleaved_reversed_or_shared(where):
    a, b = halves(1, 8, 3, 16).transpose(1, 0, 2), halves(2, 3, 16, 8)[::-1]
    check(where, BATCHED, matmul, A=a, B=b)
    check(where, BATCHED, matmul, packs=1, A=halves(1, 3, 9, 15), B=halves(2, 3, 15, 8))
    text = "C[e,f,i,j] := A[e,f,i,k] * B[e,f,k,j]"
    check(where, text, matmul, A=halves(1, 3, 2, 8, 16).swapaxes(0, 1), B=halves(2, 2, 3, 16, 8))


@quick
def test_unaligned_rows_are_packed_and_edges_spread_no_nan(where):
    a, b = halves(1, 9, 21), halves(2, 21, 13)
    a[0, -1], a[3, 0], b[-1, -1] = np.inf, np.nan, -np.inf
    check(where, PRODUCT, matmul, packs=2, A=a, B=b)


@slow
def test_addresses_that_the_copy_engine_cannot_start_at(where):
    check(where, PRODUCT, matmul, A=halves(1, 8, 24)[:, 1:17], B=halves(2, 16, 8))


@pytest.mark.parametrize(
    ("term", "formula", "packs"),
    [
        ("2*abs(A[i,k]) * B[k,j]", lambda A, B: 2 * abs(A) @ B, 1),
        ("A[i,k] * B[k,j] / 4 |> max(_, 1)", lambda A, B: np.maximum(A @ B / 4, 1), 0),
        ("max(A[i,k], 0) * -B[k,j]", lambda A, B: np.maximum(A, 0) @ -B, 2),
        ("32768 * A[i,k] * B[k,j] |> _ / 65536", lambda A, B: A @ B / 2, 0),  # whose side is beyond float16
    ],
)
@slow
def test_work_on_a_side(where, term, formula, packs):
    check(where, "C[i,j] := " + term, formula, packs=packs, A=halves(1, 8, 16), B=halves(2, 16, 8))


@slow
def test_a_gather_a_scalar_and_a_bias(where):
    text = "C[i,j] := $s * A[T[i],k] * B[k,j] |> _ + c[j]"
    operands = {"A": halves(1, 5, 16), "B": halves(2, 16, 8), "c": halves(3, 8), "T": np.array([4, 0, 0, 2])}
    on = On(device_named(where))
    found = on.contract(text, schedule=PATHS["wgmma"], s=0.5, **operands)
    assert_same(found, operands["A"][operands["T"]] @ operands["B"] / 2 + operands["c"])


@slow
@pytest.mark.parametrize("columns", [72, 67])
def test_outputs_of_other_sizes(where, columns):
    on, given = (
        On(device_named(where)),
        {"A": halves(1, 9, 8), "B": halves(2, 8, columns), "schedule": PATHS["wgmma"]},
    )
    expected = given["A"] @ given["B"]
    assert_same(on.contract(PRODUCT, dtype=np.float32, **given), expected, np.float32)
    assert_same(on.contract(PRODUCT + " |> _ > 0", **given), expected > 0)


@slow
def test_bfloat16(where):
    a, b = (halves(seed, 16, 16, dtype=ml_dtypes.bfloat16) for seed in (1, 2))
    check(where, "C[i,j] := 4*A[i,k] * B[k,j]", lambda A, B: 4 * A @ B, packs=1, A=a, B=b)


@pytest.mark.parametrize(
    ("side", "dtype"),
    [
        ("exp(A[i,k])", np.float16),
        ("(A[i,k] + 1)", np.float16),
        ("max(A[i,k], 0.1)", np.float16),
        ("3*A[i,k]", ml_dtypes.bfloat16),
        ("A[i,k]", np.float32),
    ],
)
def test_a_side_that_would_have_to_be_rounded_is_refused(side, dtype):
    program = sg.compile(
        f"(+) C[i,j] := {side} * B[k,j]", device=device_named("large simulator"), schedule=Wgmma()
    )
    with pytest.raises(sg.DeviceError, match="exact in float16, or in bfloat16"):
        program(A=np.ones((8, 8), dtype), B=np.ones((8, 8), dtype))


@pytest.mark.gpu
@on_hopper
@pytest.mark.parametrize("n", [1032, 2047])
def test_warm_calls_and_captured_graphs_follow_their_arrays(n):
    torch = pytest.importorskip("torch")
    a, b, other = (torch.tensor(halves(seed, n, n), device="cuda") for seed in range(3))
    program, graph = sg.compile(PRODUCT), torch.cuda.CUDAGraph()
    assert isinstance(program.explain(A=a, B=b).steps[0].launch.schedule, Wgmma)
    for left in (a, other):
        assert torch.equal(program(A=left, B=b), (left.float() @ b.float()).half())
    with torch.cuda.graph(graph):
        captured = program(A=a, B=b)
    program(A=b, B=other)
    a.copy_(other)
    graph.replay()
    assert torch.equal(captured, (other.float() @ b.float()).half())

"""Dask arrays, on the local scheduler and on a cluster of two worker processes."""

import math
import os
import signal
import time

import numpy as np
import pytest
from scipy.sparse.csgraph import floyd_warshall

import semigemm as sg
from tests.devices import assert_same, python, whole_numbers

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

A, B = whole_numbers(0, 23, 30), whole_numbers(1, 30, 17)
TERMS = A[:, :, None] + B
GRAPH = np.where(whole_numbers(2, 21, 21) > 6, whole_numbers(3, 21, 21, low=1), math.inf)
WIDEST = sg.Semiring("widest", lambda a, b: a if a > b else b, lambda a, b: min(a, b), -math.inf, math.inf)


def lazy(array, *chunks):
    return da.from_array(array, chunks)


def computed(result):
    assert all(isinstance(array, da.Array) for array in (result if isinstance(result, tuple) else [result]))
    if isinstance(result, tuple):
        return da.compute(*result, scheduler="sync")
    values = result.compute(scheduler="sync")
    assert values.dtype == result.dtype and values.shape == result.shape
    return values


def on_simulator():
    from semigemm.cuda.backend import simulated

    return {"device": simulated()}


@pytest.fixture(scope="module")
def client():
    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    quiet = {
        "worker_dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with (
        distributed.LocalCluster(**settings, **quiet) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.mark.parametrize(
    ("left", "right"), [((8, 4), (7, 9)), ((23, (0, 11, 0, 19)), (30, 17)), ((12, 30), None)], ids=str
)
def test_chunks_need_not_line_up(left, right):
    result = sg.matmul(lazy(A, *left), lazy(B, *right) if right else B, semiring="max_plus")
    assert_same(computed(result), TERMS.max(1))


def test_nothing_runs_until_it_is_computed():
    def unavailable(block):
        raise ConnectionError

    result = sg.matmul(lazy(A, 8, 8).map_blocks(unavailable, meta=A[:0]), B, semiring="max_plus")
    assert result.shape == (23, 17)
    with pytest.raises(ConnectionError):
        result.compute(scheduler="sync")


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("ii,ij->j", [(5, 5), (5, 3)]),
        ("...ik,...kj->...ji", [(3, 1, 2, 3), (2, 3, 2)]),
        ("ij,jk,ki,->", [(3, 4), (4, 3), (3, 3), ()]),
        ("ik,kj->ij", [(3, 0), (0, 3)]),
        ("ik,kj->ij", [(0, 3), (3, 3)]),
    ],
)
def test_einsum(subscripts, shapes):
    arrays = [whole_numbers(seed, *shape) for seed, shape in enumerate(shapes)]
    result = sg.einsum(subscripts, *(da.from_array(a, 2) for a in arrays), order="F", **on_simulator())
    assert_same(computed(result), np.einsum(subscripts, *arrays))


@pytest.mark.filterwarnings("error")
def test_complex_blocks_give_a_real_result_with_no_warning():
    result = sg.contract("y[i] := abs2(z[i,k])", z=lazy(1j * A[:3, :4], 2, 2), **on_simulator())
    assert_same(computed(result), (A[:3, :4] ** 2).sum(1), "float64")


def test_a_statement_with_functions_scalars_indices_and_a_finaliser():
    a, text = A[:5, :7], "y[i] := f(a[i,k] - c) * k * a[$row,k] |> _ * _ + a[i,0] + i"

    def run(c):
        return sg.contract(text, a=lazy(a, 2, 3), c=c, row=3, f=lambda x: abs(x) + 1, **on_simulator())

    for c, found in zip((1, 2), computed((run(1), run(2))), strict=True):
        assert_same(found, ((abs(a - c) + 1) * np.arange(7) * a[3]).sum(1) ** 2 + a[:, 0] + np.arange(5))


def test_bfloat16_blocks():
    a = A[:4, :4].astype(pytest.importorskip("ml_dtypes").bfloat16)
    assert_same(
        computed(sg.matmul(lazy(a, 2, 3), a, semiring="max_plus")), (a[:, :, None] + a).max(1), a.dtype
    )


def test_a_tuple_valued_semiring():
    counts = abs(A) + 1
    result = sg.matmul((lazy(A, 12, 4), lazy(counts, 23, 15)), lazy(B, 10, 17), semiring="counting_max_plus")
    best = TERMS.max(1)
    assert result._fields == ("values", "counts")
    assert_same(computed(result), (best, ((best[:, None] == TERMS) * counts[:, :, None]).sum(1)))


def test_partial_sums_are_exact():
    def dot(a, b, dtype, semiring):
        a, b = (lazy(np.array(x, dtype), 1) for x in (a, b))
        return computed(sg.matmul(a, b, semiring=semiring, **on_simulator()))

    assert_same(dot([-(2**62) - 9, 2**53], [-(2**62), 1], "int64", "max_plus"), 2**53 + 1)
    assert_same(dot([2048, 1, 1], [1, 1, 1], "float16", "plus_times"), 2050, "float16")
    with pytest.raises(OverflowError):
        dot([1, 100], [1, 100], "int8", "max_plus")


def test_closure():
    assert_same(computed(sg.closure(lazy(GRAPH, 8, 13), semiring="min_plus")), floyd_warshall(GRAPH))


def test_closure_of_a_stack_of_integers():
    """The path 0 → 1 → 3 is found first, and is too long for int8."""
    stack = np.full((2, 4, 4), 127, np.int8)
    stack[0, [0, 1, 0, 2], [1, 3, 2, 3]] = 100, 100, 1, 2
    expected = np.where(np.eye(4), 0, stack)
    expected[0, 0, 3] = 3
    result = sg.closure(lazy(stack, 1, 2, 2), semiring="min_plus", **on_simulator())
    assert_same(computed(result), expected, "int8")


def test_a_diverging_cycle_across_chunks():
    graph = GRAPH.copy()
    graph[0, 20], graph[20, 0] = 1, -2
    with pytest.raises(sg.DomainError, match="diverges"):
        computed(sg.closure(lazy(graph, 8, 8), semiring="min_plus"))


X = lazy(A[0], 8)
REFUSALS = {
    "reach into other chunks": lambda: sg.contract("y[i] := x[i+1] - x[i]", x=X),
    "only plain indices": lambda: sg.contract("y[i] := x[at[i]]", x=X, at=np.arange(3)),
    "c decides which chunks": lambda: sg.contract("s := x[$c]", x=X, c=lazy(np.arange(2), 2).sum()),
    "operand 1 has torch.Tensor": lambda: sg.einsum("i,i->", X, pytest.importorskip("torch").ones(30)),
    "has a diagonal": lambda: sg.contract("D[i,i] := x[i]", x=X),
    "cannot be written in place": lambda: sg.einsum("i->i", X, out=np.empty(30)),
    "grad is not supported": lambda: sg.compile("s := x[i]").grad("x", x=X),
    "the chunks decide the memory": lambda: sg.einsum("i->", X, memory_limit=10**9),
    "length 30 in operand 0 but 29": lambda: sg.einsum("i,i->", X, X[1:]),
    "idempotent": lambda: sg.closure(lazy(GRAPH, 8, 8)),
    "explained by its graph": lambda: sg.compile("s := x[i]").explain(x=X),
    "but its Dask array declares": lambda: computed(sg.einsum("i->", X.map_blocks(lambda block: block[:2]))),
}


@pytest.mark.parametrize("reason", REFUSALS)
def test_a_refusal_says_why(reason):
    with pytest.raises(sg.SemigemmError, match=reason):
        REFUSALS[reason]()


def test_unknown_chunk_sizes():
    vector, matrix = X[X > 0], lazy(GRAPH, 8, 8)[lazy(GRAPH[0], 8) > 0]
    for call in (
        lambda: sg.contract("s := x[i]", x=vector),
        lambda: sg.einsum("i->", vector),
        lambda: sg.matmul(vector, vector),
        lambda: sg.tensordot(vector, vector, 1),
        lambda: sg.closure(matrix, semiring="min_plus"),
    ):
        with pytest.raises(sg.ShapeError, match=r"unknown sizes; call its compute_chunk_sizes\(\) first"):
            call()
    assert computed(sg.einsum("i->", vector.compute_chunk_sizes())) == A[0][A[0] > 0].sum()


def test_query_planning():
    """Results of one shape are computed together, which would show if they shared keys."""
    program = """
        import dask, dask.array as da
        assert da.array_expr_enabled()
        a = np.arange(36.0).reshape(6, 6) % 7
        x = da.from_array(a, (4, 2))
        def results(x):
            product = sg.matmul(x, x + 1, semiring="max_plus")
            chained = sg.matmul(product[:, ::-1], x, semiring="max_plus") + 1
            return product, chained, sg.closure(x, semiring="min_plus"), sg.einsum("ij->", x)
        print(*map(np.array_equal, dask.compute(*results(x), scheduler="sync"), results(a)))
    """
    assert python(program, DASK_ARRAY__QUERY_PLANNING="True") == "True True True True"


def test_a_users_semiring_on_a_cluster(client):
    product = sg.matmul(lazy(A, 12, 6), lazy(B, 10, 9), semiring=WIDEST)
    assert_same(client.compute(product).result(), np.minimum(A[:, :, None], B).max(1))
    paths = sg.closure(lazy(GRAPH, 8, 8), semiring="min_plus")
    assert_same(client.compute(paths).result(), floyd_warshall(GRAPH))


@pytest.mark.parametrize("as_executor", [False, True])
def test_slices_on_a_cluster(client, as_executor):
    executor, a = client.get_executor() if as_executor else client, A[:17]
    with distributed.get_task_stream(client) as stream:
        result = sg.einsum("ik,kj->ij", a, B, semiring=WIDEST, executor=executor, memory_limit=4000)
    assert_same(result, np.minimum(a[:, :, None], B).max(1))
    assert len(stream.data) > 1


def test_a_worker_is_killed_part_way(client, tmp_path):
    """The worker that holds the first finished totals dies, so those must be computed again."""

    def held_back(block, block_id=None):
        while block_id == (1, 4) and not (tmp_path / "go").exists():
            time.sleep(0.01)
        return block

    def holds_totals(dask_worker):
        return os.getpid() if any("semigemm-sum" in str(key) for key in dask_worker.data) else None

    a = lazy(A, 12, 6).map_blocks(held_back, meta=A[:0])
    future = client.compute(sg.matmul(a, lazy(B, 6, 9), semiring=WIDEST), optimize_graph=False)
    try:
        deadline, holders = time.monotonic() + 120, []
        while not holders and time.monotonic() < deadline:
            holders = [process for process in client.run(holds_totals).values() if process]
        assert not future.done()
        os.kill(holders[0], signal.SIGKILL)
    finally:
        (tmp_path / "go").touch()
    assert_same(future.result(timeout=120), np.minimum(A[:, :, None], B).max(1))


@pytest.mark.gpu
def test_blocks_of_cupy():
    cupy = pytest.importorskip("cupy")
    a, b = (da.from_array(cupy.asarray(x, "f4"), 10, asarray=False) for x in (A[:20], B[:, :10]))
    result = sg.matmul(a, b, semiring="max_plus").compute(scheduler="threads")
    assert isinstance(result, cupy.ndarray)
    assert_same(result.get(), TERMS[:20, :, :10].max(1))
    with pytest.raises(sg.DeviceError, match="one kind"):
        sg.matmul(a, B, semiring="max_plus")


@pytest.mark.gpu
def test_blocks_of_numpy_on_a_gpu():
    a, b = lazy(A[:20].astype("f4"), 10, 10), lazy(B[:, :10].astype("f4"), 10, 10)
    assert_same(computed(sg.matmul(a, b, semiring="max_plus", device="cuda")), TERMS[:20, :, :10].max(1))


def test_arg_keeps_its_rule_for_ties():
    a, b = np.random.default_rng(0).integers(0, 3, (2, 12, 12)).astype(float)
    values, winners = sg.argeinsum("ik,kj->ij", lazy(a, 5, 4), lazy(b, 3, 7), semiring="max_plus")
    terms = a[:, :, None] + b
    assert_same((values.compute(), winners["k"].compute()), (terms.max(1), terms.argmax(1)))

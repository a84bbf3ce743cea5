"""Paths from some sources: against SciPy's, and against the rows of the whole closure."""

from math import inf

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse import csgraph

import semigemm as sg
from semigemm.cuda.rows import search
from tests import algebras
from tests.devices import assert_same, device_named
from tests.sparse.matrices import SIMULATOR, filled, matrix, run

DEVICES = [
    "simulator",
    pytest.param("cpu", marks=pytest.mark.full),
    pytest.param("cuda", marks=pytest.mark.gpu),
]
SOURCES = [0, 5, 1, 0]
BITS = sg.Semiring("bits", lambda a, b: a | b, lambda a, b: a & b, 0, 15)  # idempotent, but picks no argument
EACH_FIELD = sg.Semiring(
    "each field",
    lambda a, b: tuple(map(min, a, b)),
    algebras.add_fields,
    (inf, inf),
    (0, 0),
    fields=("x", "y"),
)


def graph(low=0, high=9, dtype=np.float64):
    """No edge leaves vertex 1, and none reaches vertex 2."""
    return matrix(1, 8, 8, density=0.25, low=low, high=high, dtype=dtype)


def with_potentials(edges, seed=0):
    """The graph with negative edges, but with the same weight on every cycle."""
    entries, height = edges.tocoo(), np.random.default_rng(seed).integers(0, 20, edges.shape[0])
    entries.data = entries.data + height[entries.row] - height[entries.col]
    return entries.tocsr()


def check_trees(values, before, dense, sources, times=np.add):
    """Following the vertices before leads to the source, along edges that give the value."""
    for row, source in enumerate(sources):
        assert before[row, source] == -1
        for vertex in np.flatnonzero(before[row] >= 0):
            at = before[row, vertex]
            assert values[row, vertex] == times(values[row, at], dense[at, vertex])
            for _ in dense:
                at = at if at == source else before[row, at]
            assert at == source


@pytest.mark.parametrize("edges", [graph(), with_potentials(graph()), graph(high=1), graph().tocsc()])
def test_shortest_paths(any_device, edges):
    values, before = run(sg.argclosure, any_device, edges, sources=SOURCES, semiring="min_plus")
    assert_same(values, csgraph.bellman_ford(edges, indices=SOURCES), np.float64)
    assert_same((before >= 0).sum(1), np.isfinite(values).sum(1) - 1)
    check_trees(values, before, filled(edges, inf), SOURCES)


def test_a_dense_matrix_gives_the_same_rows(any_device):
    dense = filled(with_potentials(graph()), inf)
    values, before = run(sg.argclosure, any_device, dense, sources=SOURCES, semiring="min_plus")
    assert_same(values, csgraph.bellman_ford(with_potentials(graph()), indices=SOURCES))
    check_trees(values, before, dense, SOURCES)


@pytest.mark.parametrize("name", DEVICES)
@pytest.mark.parametrize(
    ("semiring", "zero", "edges"),
    [
        ("max_min", -inf, graph()),
        ("min_max", inf, graph(dtype=np.int32)),
        ("max_times", 0, graph(low=1, high=8) / 8),
        ("boolean", False, graph(high=1, dtype=bool)),
        ("min_plus", inf, graph(dtype=np.int64) * 2**55),
        ("max_plus", -inf, -graph(dtype=np.int8)),
        (algebras.semiring("capped"), 20, graph(high=15, dtype=np.float32)),
        (BITS, 0, graph(high=15, dtype=np.int32)),
    ],
)
def test_idempotent_semirings(name, semiring, zero, edges):
    wanted = sg.closure(filled(edges, zero), semiring=semiring, device=SIMULATOR)
    assert_same(
        sg.closure(edges, SOURCES, semiring=semiring, device=device_named(name)),
        wanted[SOURCES],
        wanted.dtype,
    )


@pytest.mark.parametrize("name", DEVICES)
@pytest.mark.parametrize("semiring", [algebras.semiring("lexicographic"), EACH_FIELD])
def test_tuples(name, semiring):
    cost = filled(graph(high=2), inf)
    edges = cost, np.where(cost < inf, 1, inf)
    wanted = sg.closure(edges, semiring=semiring, device=SIMULATOR)
    found = sg.closure(edges, SOURCES, semiring=semiring, device=device_named(name))
    assert_same(found, tuple(field[SOURCES] for field in wanted))


@pytest.mark.parametrize("name", DEVICES)
def test_a_stack_of_dense_matrices(name):
    stack = np.stack([filled(graph(low=1), inf), filled(graph(low=1), inf).T])
    values, before = sg.argclosure(stack, SOURCES, semiring="min_plus", device=device_named(name))
    for at, dense in enumerate(stack):
        assert_same(values[at], csgraph.dijkstra(dense, indices=SOURCES))
        check_trees(values[at], before[at], dense, SOURCES)


@pytest.mark.full
def test_vmap_over_the_matrix_or_the_sources():
    torch = pytest.importorskip("torch")
    dense, sources = torch.from_numpy(filled(graph(), inf)), torch.tensor(SOURCES).reshape(2, 2)
    wanted = torch.from_numpy(csgraph.dijkstra(graph()))
    found = torch.vmap(lambda a: sg.closure(a, SOURCES, semiring="min_plus"), 2)(
        torch.stack([dense, dense.T], 2)
    )
    assert_same(found, torch.stack([wanted[SOURCES], wanted.T[SOURCES]]))
    assert_same(
        torch.vmap(lambda rows: sg.closure(dense, rows, semiring="min_plus"))(sources), wanted[sources]
    )


def ring(count, *weights, dtype=np.float64):
    """Vertex 0 leads into a cycle of these weights and then ones. The last vertex has no edge."""
    tails, heads = np.arange(count - 1), np.array([*range(1, count - 1), 1])
    data = np.concatenate([[1], weights, np.ones(count - 2 - len(weights))]).astype(dtype)
    return sparse.csr_array((data, (tails, heads)), shape=(count, count))


@pytest.mark.parametrize("edges", [ring(6, -4), ring(6, -inf), ring(3, -1), ring(24, -30)])
def test_a_diverging_cycle_raises_only_if_a_source_reaches_it(any_device, edges):
    last = edges.shape[0] - 1
    with pytest.raises(sg.DomainError, match="some cycle that a source reaches"):
        run(sg.closure, any_device, edges, sources=[last, 0], semiring="min_plus")
    assert_same(run(sg.closure, any_device, edges, sources=[last], semiring="min_plus"), [[inf] * last + [0]])


@pytest.mark.parametrize("name", DEVICES)
def test_a_diverging_cycle_of_integers_or_of_tuples(name):
    edges = ring(6, -(2**29), dtype=np.int32)
    for operand, semiring in (
        (edges, "min_plus"),
        ((filled(ring(6, -4), inf), filled(ring(6), inf)), EACH_FIELD),
    ):
        with pytest.raises(sg.DomainError, match="diverges"):
            sg.closure(operand, [0], semiring=semiring, device=device_named(name))


@pytest.mark.parametrize(
    ("semiring", "weights", "zero"),
    [
        ("min_plus", [0.1, 0.7, -0.7], inf),
        pytest.param("max_plus", [-0.1, -0.7, 0.7], -inf, marks=pytest.mark.full),
        pytest.param("min_plus", np.float32([0.1, 1e4, -1e4]), inf, marks=pytest.mark.full),
        pytest.param("max_times", [0.1, 3.0, 1 / 3], 0, marks=pytest.mark.full),
    ],
)
def test_rounding_makes_no_cycle_diverge(any_device, semiring, weights, zero):
    edges = sparse.csr_array((weights, ([0, 1, 2], [1, 2, 1])), shape=(3, 3))
    times = np.multiply if semiring == "max_times" else np.add
    for operand in (edges, filled(edges, zero)):
        values, before = run(sg.argclosure, any_device, operand, sources=[0], semiring=semiring)
        assert_same(values, [[times.identity, weights[0], times(*weights[:2])]], edges.dtype)
        assert_same(before, [[-1, 0, 1]])


@pytest.mark.parametrize("name", DEVICES)
@pytest.mark.parametrize("dtype", [np.int32, pytest.param(np.float32, marks=pytest.mark.full)])
def test_rounding_makes_no_cycle_of_tuples_diverge(name, dtype):
    """Two paths to vertex 4 cost the same, and the one with more edges is better by the second field."""
    ends = [0, 1, 2, 0, 3, 0], [1, 2, 1, 3, 4, 4]
    fields = [0.1, 0.7, -0.7, 1, 2, 3], np.array([1, 1, 1, 1, 1, 5], dtype)
    edges = tuple(filled(sparse.csr_array((field, ends), shape=(5, 5)), inf) for field in fields)
    options = {"semiring": algebras.semiring("lexicographic"), "device": device_named(name)}
    values, before = sg.argclosure(edges, [0], **options)
    assert_same(values, ([[0, 0.1, 0.1 + 0.7, 1, 3]], [[0, 1, 2, 1, 2]]))
    assert_same(before, [[-1, 0, 1, 0, 3]])
    edges[0][2, 1] -= 1e-12
    with pytest.raises(sg.DomainError, match="diverges"):
        sg.closure(edges, [0], **options)


@pytest.mark.parametrize("name", [pytest.param("simulator", marks=pytest.mark.full), *DEVICES[1:]])
def test_rounding_that_gains_on_every_lap_under_a_plus_that_picks_no_path(name):
    """Beside 2**53 each 0.75 is lost, and -1.5 becomes -2."""
    ends, weights = ([0, 1, 2, 3], [1, 2, 3, 1]), [1.5 * 2**53, 0.75, 0.75, -1.5]
    cost = filled(sparse.csr_array((weights, ends), shape=(4, 4)), inf)
    found = sg.closure((cost, abs(cost)), [0], semiring=EACH_FIELD, device=device_named(name))
    assert_same(found, ([[0, *weights[:1] * 3]],) * 2)


def test_many_cycles_of_length_0_and_one_that_is_just_negative(device):
    rng, count = np.random.default_rng(0), 300
    tails, heads = sparse.random_array((count, count), density=0.03, rng=rng).coords
    tails, heads = tails[heads > 0], heads[heads > 0]  # so that every cycle's weights are exact differences
    height = np.array([1000 / 3, *rng.uniform(1, 2, count - 1)])
    edges = sparse.csr_array((height[heads] - height[tails], (tails, heads)), shape=(count, count))
    values, before = run(sg.argclosure, device, edges, sources=[0], semiring="min_plus")
    assert_same(values[0], height - height[0], tolerance=1e-12)
    assert csgraph.connected_components(csgraph.reconstruct_path(edges, before[0].astype("i4")))[0] == 1
    edges.data[-1] -= 1e-9
    with pytest.raises(sg.DomainError, match="diverges"):
        run(sg.closure, device, edges, sources=[0], semiring="min_plus")


def test_a_nan_spreads_along_its_paths_and_has_no_vertex_before(any_device):
    values, before = run(sg.argclosure, any_device, ring(5, 1, np.nan), sources=[0], semiring="min_plus")
    assert_same((values, before), ([[0, np.nan, np.nan, np.nan, inf]], [[-1] * 5]))


def test_a_large_graph_and_a_negative_cycle_in_it(device):
    rng, count = np.random.default_rng(0), 30_000
    edges = sparse.csr_array(
        (rng.uniform(1, 9, 4 * count), rng.integers(0, count, (2, 4 * count))), shape=(count, count)
    )
    found = run(sg.closure, device, edges, sources=[0, 7, 9], semiring="min_plus")
    assert_same(found, csgraph.dijkstra(edges, indices=[0, 7, 9]))
    edges.data[: count // 10] *= -9
    with pytest.raises(sg.DomainError, match="diverges"):
        run(sg.closure, device, edges, sources=[0, 7, 9], semiring="min_plus")


@pytest.mark.parametrize("name", [DEVICES[0], DEVICES[2]])
def test_hubs_ties_and_batches_of_sources_on_a_gpu(name, monkeypatch):
    """Vertex 0 leads to all the others but the last, and they all lead to that one. The lowest wins."""
    count = 80 if name == "simulator" else 100_000
    monkeypatch.setattr(search, "MOST_CELLS", 2 * count)
    middle, last = np.arange(1, count - 1), count - 1
    ends = np.concatenate([0 * middle, middle]), np.concatenate([middle, 0 * middle + last])
    edges = sparse.csr_array((np.ones(2 * len(middle)), ends), shape=(count, count))
    values, before = run(sg.argclosure, device_named(name), edges, sources=[5, 0, 0], semiring="min_plus")
    assert_same(values, csgraph.dijkstra(edges, indices=[5, 0, 0]))
    assert_same(before[:, last], [5, 1, 1])


def test_with_no_sources_a_sparse_matrix_gives_every_row():
    assert_same(sg.closure(graph(), semiring="min_plus"), csgraph.dijkstra(graph()))


def test_empty_graphs_and_lists(any_device):
    assert run(sg.closure, any_device, graph(), sources=[], semiring="min_plus").shape == (0, 8)
    values, before = run(
        sg.argclosure, any_device, sparse.csr_array((3, 3)), sources=range(1, 2), semiring="min_plus"
    )
    assert_same((values, before), ([[inf, 0, inf]], [[-1, -1, -1]]))


@pytest.mark.parametrize(
    ("edges", "sources", "semiring", "error", "message"),
    [
        (graph(), [8], "min_plus", IndexError, "takes the value 8"),
        (graph(), [-1], "min_plus", IndexError, "takes the value -1"),
        (graph(), [0.5], "min_plus", sg.DomainError, "must be an integer"),
        (graph(), 0, "min_plus", sg.ShapeError, r"as in sources=\[0\]"),
        (graph(), [0], "plus_times", sg.SemiringError, "idempotent"),
        (-graph(), [1], "max_times", sg.DomainError, "no negative values"),
        (matrix(0, 3, 4), [0], "min_plus", sg.ShapeError, "a square matrix"),
    ],
)
def test_refusals(edges, sources, semiring, error, message):
    with pytest.raises(error, match=message):
        sg.closure(edges, sources, semiring=semiring, device=SIMULATOR)


def test_there_is_no_gradient():
    torch = pytest.importorskip("torch")
    with pytest.raises(sg.DomainError, match=r"a closure from sources=.* has none"):
        sg.closure(torch.zeros(2, 2, requires_grad=True), [0], semiring="min_plus")

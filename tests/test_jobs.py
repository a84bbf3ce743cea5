"""Real jobs, each in a few lines of the public API, against an outside oracle or a published value."""

import itertools
import tracemalloc

import numpy as np
import pytest
from scipy import ndimage, special
from scipy.sparse import csgraph
from scipy.spatial.distance import cdist

import semigemm as sg
from tests.devices import assert_same, whole_numbers
from tests.oracle import inf


@pytest.fixture(scope="module")
def hmm():
    from hmmlearn.hmm import CategoricalHMM

    rng, model = np.random.default_rng(0), CategoricalHMM(6)
    model.startprob_, model.transmat_ = rng.dirichlet(np.ones(6)), rng.dirichlet(np.ones(6), 6)
    model.emissionprob_ = rng.dirichlet(np.ones(9), 6)
    return model, model.sample(60, random_state=0)[0]


def log_tables(model, observed):
    logs = map(np.log, (model.startprob_, model.transmat_, model.emissionprob_))
    return dict(zip(["start", "T", "E"], logs, strict=True)) | {"obs": observed[:, 0]}


def test_hmm_forward(on, hmm):
    tables = log_tables(*hmm)
    alpha = tables.pop("start") + tables["E"][:, tables["obs"][0]]
    for t in range(1, 60):
        alpha = on.contract(
            "new[s] := old[r] * T[r,s] * E[s, obs[$t]]", old=alpha, t=t, **tables, semiring="log"
        )
    assert_same(on.einsum("s->", alpha, semiring="log"), hmm[0].score(hmm[1]), tolerance=1e-12)


def test_viterbi(on, hmm):
    tables = log_tables(*hmm)
    steps = (f"T[s{t - 1},s{t}] * E[s{t}, obs[{t}]]" for t in range(1, 60))
    text = "best := start[s0] * E[s0, obs[0]] * " + " * ".join(steps)
    best, states = on.argcontract(text, **tables, semiring="max_plus")

    path = np.array([states[f"s{t}"] for t in range(60)])
    score = (
        tables["start"][path[0]]
        + tables["T"][path[:-1], path[1:]].sum()
        + tables["E"][path, tables["obs"]].sum()
    )
    assert_same([best, score], [hmm[0].decode(hmm[1])[0]] * 2, tolerance=1e-12)


def test_shortest_routes(on):
    towns = np.random.default_rng(0).random((260, 2))
    roads = np.where(cdist(towns, towns) < 0.09, cdist(towns, towns) ** 2, inf)
    distances, predecessors = on.argclosure(roads, semiring="min_plus")
    expected, routes = csgraph.dijkstra(np.where(roads < inf, roads, 0), return_predecessors=True)
    assert_same(distances, expected, tolerance=1e-12)
    assert_same(predecessors, np.maximum(routes, -1))


def test_the_road_demo(device, capsys, monkeypatch):
    from examples import roads

    if device == "cpu":  # a part of the map, since SciPy is slow on all of it
        monkeypatch.setattr(roads, "road_lengths", lambda whole=roads.road_lengths: whole()[:600, :600])
    else:
        monkeypatch.setattr(roads.csgraph, "floyd_warshall", csgraph.dijkstra)
    monkeypatch.setattr("sys.argv", ["roads.py", "--device", device])
    roads.main()
    assert "agree with SciPy" in capsys.readouterr().out


def grid_edges(n):
    sites = list(itertools.product(range(n), repeat=2))
    return [((y, x), other) for y, x in sites for other in [(y, x + 1), (y + 1, x)] if max(other) < n]


def interleaved(*networks):
    return [item for network in networks for pair in network for item in pair] + [[]]


@pytest.mark.parametrize(
    ("n", "count"), list(enumerate([2, 7, 63, 1234, 55447, 5598861, 1280128950, 660647962955], start=1))
)
def test_independent_sets_of_a_grid(on, n, count):
    """OEIS A006506."""
    edges = [(np.array([[1, 1], [1, 0]]), edge) for edge in grid_edges(n)]
    assert on.einsum(*interleaved(edges, [(np.array([1, 1]), [(0, 0)])])) == count


def test_independent_sets_of_the_petersen_graph(on):
    edges = [e for v in range(5) for e in [(v, (v + 1) % 5), (v, v + 5), (v + 5, (v + 2) % 5 + 5)]]
    assert on.einsum(*interleaved((np.array([[1, 1], [1, 0]]), edge) for edge in edges)) == 76

    apart = [(np.array([[0, 0], [0, -inf]]), edge) for edge in edges]
    network = interleaved(apart, [(np.array([0.0, 1]), [v]) for v in range(10)])
    assert tuple(on.einsum(*network, semiring="counting_max_plus")) == (4, 5)
    _, chosen = on.argeinsum(*network, semiring="max_plus")
    assert sum(chosen.values()) == 4
    assert not any(chosen[u] and chosen[v] for u, v in edges)


def couplings(n):
    return dict(zip(grid_edges(n), itertools.cycle(np.random.default_rng(n).choice([-1.0, 1.0], 2 * n * n))))


def energy(bonds, spins):
    return sum(-j * (2 * spins[u] - 1) * (2 * spins[v] - 1) for (u, v), j in bonds.items())


def by_brute_force(n, bonds):
    states = np.arange(2 ** (n * n))
    energies = energy(bonds, {(y, x): states >> (n * y + x) & 1 for y in range(n) for x in range(n)})
    return energies.min(), (energies == energies.min()).sum()


def by_transfer_matrix(n, bonds):
    """Adds one spin at a time, keeping the best energy and its count for each state of the last n."""
    states = np.arange(2**n)
    best, count = np.where(states == 0, 0, inf), (states == 0).astype(float)
    for y, x in itertools.product(range(n), repeat=2):
        spin, left = 2 * (states >> x & 1) - 1, 2 * (states << 1 >> x & 1) - 1
        above, beside = bonds.get(((y - 1, x), (y, x)), 0), bonds.get(((y, x - 1), (y, x)), 0)
        flipped = states ^ 1 << x
        same, other = best - above, best[flipped] + above
        best = np.minimum(same, other)
        count = count * (same == best) + count[flipped] * (other == best)
        best -= beside * spin * left
    return best.min(), count[best == best.min()].sum()


@pytest.mark.parametrize(
    ("n", "solve"), [(4, by_brute_force), (4, by_transfer_matrix), (16, by_transfer_matrix)]
)
def test_spin_glass(on, n, solve):
    bonds = couplings(n)
    network = interleaved((j * np.array([[-1, 1], [1, -1]]), edge) for edge, j in bonds.items())
    ground, degeneracy = on.einsum(*network, semiring="counting_min_plus")
    _, spins = on.argeinsum(*network, semiring="min_plus")
    assert (ground, degeneracy) == solve(n, bonds)
    assert energy(bonds, spins) == ground


DILATION = "out[i,j] := image[pad(i-a+35, 35), pad(j-b+35, 35)] * window[a,b]"


@pytest.fixture(scope="module")
def picture():
    image, window = whole_numbers(1, 1024, 1024, high=9999, dtype="f4"), whole_numbers(2, 71, 71, dtype="f4")
    return {"image": image, "window": 50 * window}


def assert_dilated(result, image, window):
    """SciPy needs a minute for the whole image, so it gets the corners and the middle."""
    assert result.shape == image.shape
    for y, x in [(0, 0), (0, 874), (874, 0), (874, 874), (430, 450)]:
        crop = ndimage.grey_dilation(
            image[y : y + 150, x : x + 150], structure=window, mode="constant", cval=-inf
        )
        valid = tuple(slice(35 * (at > 0), 150 - 35 * (at < 874)) for at in (y, x))
        assert_same(result[y : y + 150, x : x + 150][valid], crop[valid])


def test_grey_dilation(picture):
    sg.contract(DILATION, **picture, semiring="max_plus")  # the compiler's memory is not the job's
    tracemalloc.start()
    result = sg.contract(DILATION, **picture, semiring="max_plus")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert_dilated(result, **picture)
    assert result.nbytes <= peak < 2 * result.nbytes  # with the image itself, under three times its size


@pytest.mark.gpu
def test_grey_dilation_on_a_gpu(picture):
    import torch

    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    tensors = {name: torch.from_numpy(array).cuda() for name, array in picture.items()}
    result = sg.contract(DILATION, **tensors, semiring="max_plus")
    assert torch.cuda.max_memory_allocated() - before < 3 * picture["image"].nbytes
    assert_dilated(result.cpu().numpy(), **picture)


DISTANCES = {
    "cityblock": "D[i,j] := abs(X[i,k] - Y[j,k])",
    "euclidean": "D[i,j] := (X[i,k] - Y[j,k]) ** 2 |> sqrt",
    "chebyshev": "(max) D[i,j] := abs(X[i,k] - Y[j,k])",
    "canberra": "D[i,j] := abs(X[i,k] - Y[j,k]) / (abs(X[i,k]) + abs(Y[j,k]))",
}


@pytest.mark.parametrize("metric", DISTANCES)
def test_pairwise_distances(on, metric):
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((201, 37)), rng.standard_normal((155, 37))
    assert_same(on.contract(DISTANCES[metric], X=x, Y=y), cdist(x, y, metric), tolerance=1e-13)


@pytest.mark.parametrize(("device", "family"), [("cpu", "packed"), ("cuda", "tiled")])
@pytest.mark.parametrize("metric", DISTANCES)
def test_distances_take_one_tiled_kernel(device, family, metric):
    x = np.empty((2048, 256), "f4")
    (entry,) = sg.compile(DISTANCES[metric], device=device).explain(X=x, Y=x).steps
    assert str(entry.launch.schedule).startswith(family)


def test_kl_divergence(on):
    p, q = np.random.default_rng(0).dirichlet(np.ones(300), (2, 50))
    result = on.contract("d[i] := p[i,k] * log(p[i,k] / q[i,k])", p=p, q=q)
    assert_same(result, special.rel_entr(p, q).sum(1), tolerance=1e-13)

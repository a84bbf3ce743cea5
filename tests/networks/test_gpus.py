"""The questions on a GPU, against the CPU's answers. `card` stands in for one, and counts what is copied."""

import math

import numpy as np
import pytest

import semigemm as sg
from semigemm.cuda import backend
from semigemm.networks import fetching
from tests.conftest import CUDA
from tests.memories import Card
from tests.networks.models import PETERSEN, copies, graph_network, random_network, scores

HARD_CORE = np.array([[1, 1], [1, 0]])


class Counted(Card):
    def __init__(self):
        super().__init__()
        self.name, self.downloaded = "cuda:99", []

    def read(self, address, into, stream):
        self.downloaded.append(into.nbytes)
        super().read(address, into, stream)


CARD = Counted()  # there is only one, since programs keep their back ends


@pytest.fixture
def card(monkeypatch):
    real = backend.get
    monkeypatch.setattr(backend, "get", lambda ordinal=None: CARD if ordinal == 99 else real(ordinal))
    CARD.uploaded, CARD.downloaded, CARD.peak = [], [], CARD.held
    return CARD


@pytest.fixture(params=["cuda:99", CUDA])
def gpu(request, card):
    return request.param


def plain(value):
    """A result of any library as lists."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(map(plain, value))
    value = value.copy_to_host() if hasattr(value, "copy_to_host") else value
    return value if type(value) is int else value.tolist()


def matrices(dtype=float, n=400, labels=("ij", "jk", "kl")):
    """Tables that are too large to fetch whole."""
    rng = np.random.default_rng(0)
    return [x for own in labels for x in (rng.integers(0, 9, (n, n)).astype(dtype), own)]


ASKED = {
    "marginals": lambda *network, **options: sg.marginals(*network, semiring="max_plus", **options),
    "sample": lambda *network, **options: sg.sample(*network, size=5, rng=0, **options),
    "best": lambda *network, **options: sg.best(*network, count=2, semiring="max_plus", **options),
}
FULL = {"marks": pytest.mark.full}


@pytest.mark.parametrize("name", ASKED)
def test_host_arrays_go_once_and_only_a_few_entries_come_back(card, name):
    network = matrices()
    assert plain(ASKED[name](*network, device=card.name)) == plain(ASKED[name](*network))
    table = network[0].nbytes
    assert sum(card.uploaded) < 3.3 * table
    assert sum(card.downloaded) < 0.3 * table


@pytest.mark.parametrize("name", ASKED)
@pytest.mark.parametrize("dtype", ["float64", pytest.param("int32", **FULL), pytest.param("uint64", **FULL)])
def test_large_tables(gpu, name, dtype):
    network = matrices(dtype)
    network[2] = network[2].T
    assert plain(ASKED[name](*network, device=gpu)) == plain(ASKED[name](*network))


def test_many_choices_copy_a_table_once(card):
    network = matrices()
    assert plain(sg.sample(*network, size=5000, rng=0, device=card.name)) == plain(
        sg.sample(*network, size=5000, rng=0)
    )
    assert sum(card.downloaded) < 4.5 * network[0].nbytes


def test_a_negative_weight_is_found_in_a_large_table(gpu):
    network = matrices()
    network[2][-1, -1] = -1
    with pytest.raises(sg.DomainError, match="not negative, but operand 1"):
        sg.sample(*network, device=gpu)


@pytest.mark.parametrize("seed", [1, 2, *(pytest.param(seed, **FULL) for seed in range(3, 12))])
def test_random_networks_with_every_table_left_on_the_gpu(gpu, seed, monkeypatch):
    monkeypatch.setattr(fetching, "_SMALL", 1)
    monkeypatch.setattr(fetching, "_LEAST_GATHERED", 1)
    network = [*random_network(seed, scores), 2.0, []]
    for name in ("marginals", "best"):
        assert plain(ASKED[name](*network, device=gpu)) == plain(ASKED[name](*network))


@pytest.mark.parametrize("name", ASKED)
def test_like_components(gpu, name):
    network = copies(17, lambda rng, shape: rng.integers(1, 4, shape).astype(float))
    assert plain(ASKED[name](*network, device=gpu)) == plain(ASKED[name](*network))


@pytest.mark.parametrize("name", ASKED)
@pytest.mark.filterwarnings("ignore:.*slices")
def test_a_memory_limit_holds_on_the_gpu(gpu, card, name):
    network, limit, before = matrices(n=64, labels=("ij", "jk", "ki")), 200_000, card.held
    found = ASKED[name](*network, device=gpu, memory_limit=limit)
    assert plain(found) == plain(ASKED[name](*network, memory_limit=limit))
    assert card.peak - before <= limit


@pytest.mark.full
def test_large_integers_in_large_tables_are_ranked_exactly(gpu):
    network = matrices(np.int64)
    network[0][:] = np.iinfo(np.int64).min
    network[0][7, 7:9] = 2**60 + 100, 2**60 + 1
    assert plain(ASKED["best"](*network, device=gpu)[0]) == [2**60 + 116] * 2


def test_a_long_chain_of_host_arrays_is_copied_at_once(gpu, card):
    chain = [x for at in range(1000) for x in (np.array([[0.0, 1.0], [at % 3, 0.0]]), [at, at + 1])]
    total = sg.einsum(*chain, [0], semiring="max_plus", device=gpu)
    assert total.tolist() == sg.einsum(*chain, [0], semiring="max_plus").tolist()
    assert len(card.uploaded) <= 1


def test_nothing_to_sum(gpu):
    assert plain(sg.marginals("i,j", np.ones(0), np.ones(2), device=gpu)) == (0, {"i": [], "j": [0, 0]})


def test_exact_integers(gpu):
    network = graph_network(PETERSEN, np.array([1, 10**20], object), HARD_CORE)
    assert plain(sg.marginals(*network, dtype=object, device=gpu)) == plain(
        sg.marginals(*network, dtype=object)
    )


@pytest.mark.full
def test_exact_polynomials(gpu):
    network = graph_network(PETERSEN, np.eye(2, dtype=int), HARD_CORE[:, :, None])
    found = sg.einsum(*network, [], semiring=sg.polynomial(5), dtype=object, device=gpu)
    assert found.tolist() == [1, 10, 30, 30, 5, 0]


@pytest.mark.full
def test_counts_of_optima(gpu):
    network = graph_network(PETERSEN, np.array([0.0, 1.0]), np.where(HARD_CORE, 0, -math.inf))
    options = {"semiring": "counting_max_plus", "device": gpu}
    assert sg.einsum(*network, 1.0, [], 1.0, [], [], dtype=object, **options) == (6, 5)
    assert sg.marginals(*network, 1.0, [], 1.0, [], **options)[0] == (6, 5)
    assert set(sum(sg.sample(*network, size=50, rng=0, **options).values()).tolist()) == {4}


def mover(library):
    """What copies a NumPy array to the GPU in this library."""
    module = pytest.importorskip(library)
    if library == "torch":
        return lambda array: module.as_tensor(array, device="cuda")
    return getattr(module, {"cupy": "asarray", "jax": "device_put", "numba.cuda": "to_device"}[library])


def moved(library, network):
    return [mover(library)(x) if isinstance(x, np.ndarray) else x for x in network]


LIBRARIES = ["torch", "cupy", "jax", "numba.cuda"]


@pytest.mark.gpu
@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("name", ASKED)
def test_each_librarys_arrays(library, name):
    network = [*matrices(np.int32), np.ones(400, np.int32), "i"]
    assert plain(ASKED[name](*moved(library, network))) == plain(ASKED[name](*network))


@pytest.mark.gpu
def test_a_number_among_counted_tables():
    total, found = sg.marginals("i,", mover("cupy")(np.ones(2)), 2.0, semiring="counting_max_plus")
    assert plain((total, found)) == ((3, 2), {"i": ([3, 3], [1, 1])})


@pytest.mark.gpu
@pytest.mark.parametrize("name", ASKED)
def test_streams(name):
    torch = pytest.importorskip("torch")
    network, stream = matrices(), torch.cuda.Stream()
    there, expected = moved("torch", network), plain(ASKED[name](*network))
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        assert plain(ASKED[name](*there)) == expected
    found = ASKED[name](*there, stream=stream)
    stream.synchronize()
    assert plain(found) == expected
    assert plain(ASKED[name](*network, device="cuda", stream=stream)) == expected


@pytest.mark.gpu
@pytest.mark.parametrize("library", LIBRARIES)
def test_a_gpus_integers_are_exact(library):
    host = np.array([[2**31 - 1, -3, 4], [5, -(2**31), 6], [7, 8, 9]], np.int32)
    A, exact = mover(library)(host), host.astype(object)
    assert (
        sg.einsum("ij,j->i", A[::2, 1:], [10**30, 1], dtype=object).tolist()
        == (exact[::2, 1:] @ np.array([10**30, 1], object)).tolist()
    )
    assert sg.marginals("ij,jk,ki", A, A, A, dtype=object)[0] == (exact @ exact @ exact).trace()
    assert sg.contract("s := A[i,j]**3 * A[j,i]", A=A, dtype=object) == (exact**3 * exact.T).sum()
    assert sg.matrix_power(A, 5, dtype=object).tolist() == np.linalg.matrix_power(exact, 5).tolist()
    with pytest.raises(sg.DeviceError, match="but device='cpu'"):
        sg.einsum("ij->", A, dtype=object, device="cpu")

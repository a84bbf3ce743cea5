"""What only a GPU can show: graphs, threads, forks, memory running out, cached machine code, full tiles."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import semigemm as sg
from semigemm.cuda import backend, choice
from tests.cuda.test_compile import square
from tests.cuda.test_kernels import check, numbers
from tests.devices import python, whole_numbers

pytestmark = pytest.mark.gpu

PRODUCT = "C[i,j] = A[i,k] * B[k,j]"


@pytest.mark.parametrize("k", [300, 100_000], ids=["one kernel", "split"])
def test_a_warm_call_is_captured_in_a_graph(k):
    torch = pytest.importorskip("torch")
    a, b, c = (torch.randn(shape, device="cuda") for shape in [(40, k), (k, 50), (40, 50)])
    program = sg.compile(PRODUCT, semiring="max_plus", check=False)
    program(A=a, B=b, C=c)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        program(A=a, B=b, C=c)
    a.normal_()
    graph.replay()
    assert torch.equal(c, torch.stack([(row[:, None] + b).amax(0) for row in a]))


def test_threads_share_a_launch_and_keep_their_own_context():
    from cuda.bindings import driver

    program = sg.compile(PRODUCT, device="cuda")

    def work(seed):
        a, b = whole_numbers(seed, 20, 3000), whole_numbers(seed + 1, 3000, 20)
        right = all(np.array_equal(program(A=a, B=b, C=np.zeros((20, 20))), a @ b) for _ in range(20))
        return right and not int(driver.cuCtxGetCurrent()[1])

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(8)))


def test_running_out_of_memory_is_an_error_and_the_next_call_works():
    with pytest.raises(sg.DeviceError, match="out of memory"):
        backend.get(0).allocate(2**42, 0)
    assert sg.einsum("i,i->", np.ones(5), np.ones(5), device="cuda") == 5


def test_memory_that_comes_from_no_pool(monkeypatch):
    monkeypatch.setattr(backend.get(0).runner(), "_has_pools", False)
    a, b = whole_numbers(1, 20, 30_000), whole_numbers(2, 30_000, 20)
    assert np.array_equal(sg.matmul(a, b, device="cuda"), a @ b)


def test_a_missing_device_is_named():
    with pytest.raises(sg.DeviceError, match="no device cuda:99"):
        sg.einsum("i,i->", np.ones(5), np.ones(5), device="cuda:99")


def test_a_later_process_imports_no_numba_and_its_fork_is_refused(tmp_path):
    program = """
        import os, sys
        dot = lambda: sg.einsum("i,i->", np.ones(5), np.ones(5), device="cuda")
        print(dot(), "numba" in sys.modules, flush=True)
        if not os.fork():
            try:
                dot()
            except sg.DeviceError as error:
                print("forked" in str(error), flush=True)
            os._exit(0)
        os.wait()
    """
    runs = [python(program, SEMIGEMM_CACHE_DIR=tmp_path).split() for _ in range(2)]
    assert runs == [["5.0", "True", "True"], ["5.0", "False", "True"]]


@pytest.mark.parametrize(
    ("dtype", "plus", "times", "arg"),
    [
        ("float32", "add", "mul", False),
        ("float32", "max", "add", False),
        ("float32", "min", "add", True),
        ("int16", "max", "add", False),
        ("float16", "add", "mul", False),
        ("float64", "add", "mul", False),
    ],
)
@pytest.mark.parametrize("rank", [0, 1])
def test_full_size_tiles_on_a_small_product(dtype, plus, times, arg, rank):
    """The simulator is too slow for the schedules that large products get."""
    schedule = choice.ranked(square(dtype, arg=arg, plus=plus, times=times), backend.get(0).device)[rank]
    check(
        "cuda",
        schedule,
        numbers(1, (136, 264), dtype, -2, 2),
        numbers(2, (264, 264), dtype, -2, 2),
        plus,
        times,
        arg,
    )

"""In PyTorch's deterministic mode, a GPU's scatters do not depend on the order in which their terms come."""

import math

import numpy as np
import pytest
import torch

import semigemm as sg
from semigemm.cuda import backend, binaries
from semigemm.cuda.kernels.module import compiled_source
from semigemm.planning.ordered import plan_in_order
from semigemm.runtime.backend import Preferences
from tests.conftest import CUDA
from tests.devices import assert_same, device_named, whole_numbers
from tests.oracle import inf, nan

SCATTER = "y[p[i]] += x[i]"


@pytest.fixture(params=["simulator", CUDA])
def tensors(request):
    """Turns the mode on. Gives a function that makes a call's keywords of its arrays."""
    place = "cuda" if request.param == "cuda" else "cpu"
    torch.use_deterministic_algorithms(True)
    yield lambda **arrays: {
        "device": device_named(request.param),
        **{name: torch.tensor(array, device=place) for name, array in arrays.items()},
    }
    torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("dtype", ["f4", "f8", "c8"])
def test_a_sum_has_the_same_bits_in_any_order_of_its_terms(tensors, dtype):
    rng = np.random.default_rng(0)
    p, x = rng.integers(3, size=60), rng.normal(size=60) * 10.0 ** rng.integers(-3, 3, 60)
    x = (x + 1j * x[::-1] if dtype == "c8" else x).astype(dtype)

    def results():
        orders = (np.random.default_rng(seed).permutation(60) for seed in range(3))
        calls = (tensors(y=np.zeros(4, dtype), p=p[order], x=x[order]) for order in orders)
        return [sg.contract(SCATTER, **call).cpu().numpy() for call in calls]

    first, *others = results()
    assert all(other.tobytes() == first.tobytes() for other in others)
    exact = [math.fsum(x.real[p == at]) + 1j * math.fsum(x.imag[p == at]) for at in range(4)]
    np.testing.assert_allclose(first, exact, rtol=2 * np.finfo(dtype).eps)
    torch.use_deterministic_algorithms(False)  # which the warm call heeds
    assert len({result.tobytes() for result in results()}) > 1


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_extreme_terms(tensors, dtype):
    most, least = np.finfo(dtype).max, np.finfo(dtype).smallest_subnormal
    pairs = [
        (inf, 1),
        (-inf, -inf),
        (inf, -inf),
        (nan, 1),
        (most, -most / 2),
        (most, most),
        (least, least),
        (0, 0),
    ]
    x = np.array(pairs, dtype)
    y = sg.contract(SCATTER, **tensors(y=np.zeros(8, dtype), p=np.arange(16) // 2, x=x.ravel()))
    with np.errstate(all="ignore"):
        assert_same(y.cpu(), x.sum(1), dtype)


@pytest.mark.parametrize(
    ("text", "semiring"),
    [
        ("y[p[i],j] := x[i,k] * x[j,k]", None),
        ("y[i+j] := x[pad(i-1,1,0),0] * x[j,1]", None),
        ("y[p[i],k] := x[i,k]", "log"),
        ("y[p[i],p[j]] := x[i,k] * x[j,k]", "log"),
        ("(*) y[p[i]] := x[i,k]", None),
    ],
)
def test_any_scatter_agrees_with_the_cpu(tensors, text, semiring):
    arrays = {"x": whole_numbers(0, 5, 3), **({"p": np.array([2, 0, 2, 3, 2])} if "p[" in text else {})}
    found = sg.contract(text, **tensors(**arrays), semiring=semiring)
    assert_same(found.cpu(), sg.contract(text, **arrays, semiring=semiring), tolerance=1e-14)


@pytest.mark.parametrize("text", ["y[i] := x[p[i]]", "(max) y[i] := x[k] + p[i]"])
def test_the_gradients_of_gathers_and_winners(tensors, text):
    call = tensors(x=np.float32([2, 1]), p=np.zeros(3, int), seed=np.float32([2**24, 1, -(2**24)]))
    seed, x = call.pop("seed"), call["x"].requires_grad_()
    (gradient,) = torch.autograd.grad(sg.contract(text, **call), x, seed)
    assert gradient.tolist() == [1, 0]  # in the order given, float32 would lose the 1


@pytest.mark.full
def test_the_kernels_compile_for_a_gpu():
    program = sg.compile(SCATTER, device="cuda")
    steps = program.explain(y=np.zeros(99), p=np.zeros(999, int), x=np.zeros(999)).steps
    (scatter,) = (each.step.scatter for each in steps if each.step.scatter)
    for step in plan_in_order(scatter):
        source = compiled_source(backend.get().prepare(step, Preferences()).kernel.grid.variant)
        assert binaries.cubin(source.text, (9, 0)).startswith(b"\x7fELF")

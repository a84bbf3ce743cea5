"""Calls inside `torch.compile`."""

import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.autograd import forward_ad
from torch.testing import assert_close

import semigemm as sg
from tests.devices import assert_same, python
from tests.frameworks.calls import (
    EACH_CASE,
    FORWARD,
    LOG_PRODUCT,
    PRODUCT,
    WIDEST,
    crf_loss,
    crf_problem,
    plain_crf_losses,
    unchecked_crf_loss,
)

INDUCTOR = pytest.param("inductor", marks=pytest.mark.full)


@pytest.fixture(autouse=True)
def afresh():
    torch.compiler.reset()


def whole(function, backend="aot_eager", **options):
    return torch.compile(function, fullgraph=True, backend=backend, **options)


def leaves(*shapes):
    generator = torch.Generator().manual_seed(0)
    return [torch.rand(shape, generator=generator, dtype=torch.float64).requires_grad_() for shape in shapes]


def assert_alike(compiled, plain, *operands):
    """In their results, and in the gradients of the first result."""
    found = []
    for function in (compiled, plain):
        results = function(*operands)
        first = results[0] if isinstance(results, tuple) else results
        wanted = [x for x in operands if torch.is_tensor(x) and x.requires_grad]
        found.append((results, torch.autograd.grad((first**2).sum(), wanted) if wanted else ()))
    assert_close(*found)


@EACH_CASE
@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=pytest.mark.full)])
def test_a_call_is_part_of_a_whole_graph(case, dynamic):
    operands = [torch.tensor(array, requires_grad=True) for array in case.operands()]
    assert_alike(whole(case.function, dynamic=dynamic), case.function, *operands)


@pytest.mark.parametrize("backend", [pytest.param("aot_eager", marks=pytest.mark.full), "inductor"])
def test_a_tagger_trains_as_it_does_in_plain_pytorch(device, backend):
    *data, weights = crf_problem()
    data = [torch.tensor(array, device=device) for array in data]
    weights = [torch.tensor(array, device=device, requires_grad=True) for array in weights]
    optimiser, loss_of, losses = torch.optim.SGD(weights, lr=0.5), whole(crf_loss, backend), []
    for _ in range(10):
        optimiser.zero_grad()
        (loss := loss_of(*weights, *data)).backward()
        optimiser.step()
        losses.append(loss.item())
    assert_same(losses, plain_crf_losses(10, 0.5), tolerance=1e-5)
    assert losses[-1] < losses[0] / 2


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_an_unchecked_tagger_copies_nothing_to_the_host(mode):
    *data, weights = crf_problem()
    data = [torch.tensor(array, device="cuda") for array in data]
    weights = [torch.tensor(array, device="cuda", requires_grad=True) for array in weights]
    loss_of, losses = whole(unchecked_crf_loss, "inductor", mode=mode), []

    def train(steps):
        for _ in range(steps):
            torch.compiler.cudagraph_mark_step_begin()
            loss = loss_of(*weights, *data)
            losses.append(loss.detach().clone())
            for weight, gradient in zip(weights, torch.autograd.grad(loss, weights), strict=True):
                weight.detach().sub_(gradient, alpha=0.5)

    train(4)
    with torch.profiler.profile() as profile:
        train(6)
    names = [event.name for event in profile.events()]
    assert not [name for name in names if "DtoH" in name or "StreamSynchronize" in name]
    assert any(("GraphLaunch" if mode == "reduce-overhead" else "semigemm::run") in name for name in names)
    assert_same(torch.stack(losses).cpu(), plain_crf_losses(10, 0.5), tolerance=1e-5)


@pytest.mark.parametrize("backend", ["aot_eager", INDUCTOR])
def test_one_graph_serves_every_size(backend):
    def model(A, E, w):
        smooth = sg.contract("y[b,t,j] := E[b,t+k,j] * w[k]", E=E, w=w)
        lengths = torch.full(smooth.shape[:1], smooth.shape[1])
        spread = sg.contract(
            "y[b,n] := z[b] * n  (n in 0:$N)", z=FORWARD(A=A, E=smooth, L=lengths), N=E.shape[1]
        )
        return spread.sin()

    counter = CompileCounterWithBackend(backend)
    compiled = whole(model, counter, dynamic=True)
    for batch, length, states, width in ((5, 9, 4, 3), (2, 6, 3, 2), (3, 12, 3, 3)):
        assert_alike(compiled, model, *leaves((states, states), (batch, length, states), (width,)))
    assert counter.frame_count == 1


@pytest.mark.parametrize(
    "text", ["y[i] := x[2i] * z[0]", "y[i] := x[i+1] * z[i+0]", "y[i] := x[i+k] * z[0] (k in 0:6)"]
)
def test_a_shape_that_is_not_affine_in_the_sizes_is_traced_again(text):
    def model(x, z):
        return sg.contract(text, x=x, z=z) + 1

    compiled = whole(model, dynamic=True)
    for lengths in ((8, 11), (9, 11), (12, 7), (3, 7)):
        x, z = (tensor.detach() for tensor in leaves(*lengths))
        assert_close(compiled(x, z), model(x, z))


SCALE = 2.0


def scaled(x):
    return x * SCALE


def test_what_a_call_takes_from_outside_may_change(monkeypatch):
    def times(factor):
        return lambda x: x * factor

    def model(x, f, e, semiring):
        return sg.contract("s := f(x[i]) * $e", x=x, f=f, e=e, semiring=semiring)

    x, compiled = torch.tensor([1.0, 3.0]), whole(model)
    for rest in ((times(2), 1.0, None), (times(3), 1.0, None), (scaled, 0.5, None), (scaled, 7.0, WIDEST)):
        assert_close(compiled(x, *rest), model(x, *rest))
    monkeypatch.setattr(f"{__name__}.SCALE", 0.5)
    assert compiled(x, scaled, 7.0, WIDEST) == 1.5

    run = whole(lambda program, x: program(x=x))
    assert [run(sg.compile(f"({reducer}) s := x[i]"), x) for reducer in ("max", "min")] == [3, 1]


@pytest.mark.parametrize(
    "values", [(np.float64(2), np.float64(3)), (np.float32(2), np.float32(3)), ("2", "3")]
)
def test_a_function_never_keeps_an_old_value(values, monkeypatch):
    def function(x):
        return x * float(SCALE)

    compiled = whole(lambda x: sg.contract("s := f(x[i])", x=x, f=function))
    for value in values:
        monkeypatch.setattr(f"{__name__}.SCALE", value)
        assert compiled(torch.ones(2)) == 2 * float(value)


class Settings:
    """Each method reads the scale in a way that no list of a function's globals and cells would show."""

    _scale = 2.0

    @property
    def scale(self):
        return self._scale

    def times(self, x):
        return x * self.scale

    @staticmethod
    def in_a_generator(x):
        return sum(x * Settings._scale for _ in range(1))


@pytest.mark.parametrize("function", [Settings().times, Settings.in_a_generator], ids=["method", "generator"])
def test_a_value_is_watched_however_a_function_reaches_it(function, monkeypatch):
    compiled = whole(lambda x: sg.contract("s := f(x[i])", x=x, f=function))
    for value in (2.0, 3.0):
        monkeypatch.setattr(Settings, "_scale", value)
        assert compiled(torch.ones(2)) == 2 * value


@pytest.mark.parametrize("is_wrapped_inside", [False, True])
def test_functions_that_share_their_code_are_told_apart(is_wrapped_inside):
    def after(inner):
        return lambda x: inner(x) + 1

    def model(x, f):
        return sg.contract("s := f(x[i])", x=x, f=(lambda x: f(x)) if is_wrapped_inside else f)

    compiled, x = torch.compile(model, backend="eager"), torch.tensor([-3.0])
    assert [compiled(x, after(inner)) for inner in (abs, np.square)] == [4, 10]


def test_a_numpy_scalar_does_not_widen_the_result():
    def model(x, scale):
        return sg.contract("s := x[i] * scale", x=x, scale=scale)

    assert_close(torch.compile(model, backend="eager")(torch.ones(2), np.sqrt(4)), torch.tensor(4.0))


def test_a_long_stride_is_traced_again():
    compiled = whole(lambda x: sg.contract("y[i] := x[200i]", x=x), dynamic=True)
    assert [compiled(torch.arange(float(n))).tolist() for n in (5, 300)] == [[0], [0, 200]]


def test_programs_and_functions_may_be_made_inside(monkeypatch):
    def model(A, B):
        first, second = sg.compile(PRODUCT, semiring="log"), sg.compile(PRODUCT, semiring="max_plus")
        raised = sg.contract("y[i,j] := f(B[i,j])", B=B, f=lambda x: x**SCALE)
        return first(A=A, B=raised) + second(A=A, B=B) + sg.einsum(A, [0, 1], B, [1, 2], dtype=np.float64)

    compiled = whole(model)
    assert_alike(compiled, model, *leaves((2, 3), (3, 2)))
    monkeypatch.setattr(f"{__name__}.SCALE", 3.0)
    assert_alike(compiled, model, *leaves((2, 3), (3, 2)))


@pytest.mark.full
def test_the_compilers_cache_tells_programs_apart(tmp_path):
    program = """
        import torch
        best = sg.compile("({}) s := x[i]")
        print(torch.compile(lambda x: best(x=x), fullgraph=True)(torch.tensor([1.0, 3.0])).item())
    """
    found = [python(program.format(name), TORCHINDUCTOR_CACHE_DIR=tmp_path) for name in ("max", "min")]
    assert found == ["3.0", "1.0"]


def test_a_given_output_is_written():
    def model(x, w, bins):
        totals = x.cos()
        sg.contract("H[p[n]] += w[n] * H[0]", H=totals, p=bins, w=w)
        return totals

    assert_alike(whole(model), model, *leaves(3, 4), torch.tensor([2, 0, 2, 1]))
    out = torch.zeros(2, 2)
    whole(lambda a, out: sg.matmul(a, a, out=out))(torch.ones(2, 2), out)
    assert out.tolist() == [[2, 2], [2, 2]]


@pytest.mark.parametrize("backend", ["aot_eager", INDUCTOR])
def test_bad_data_raises_from_inside(backend):
    gather = whole(lambda x, p: sg.contract("y[i] := x[p[i]]", x=x, p=p), backend)
    assert gather(torch.tensor([5.0, 7.0]), torch.tensor([1, 0])).tolist() == [7, 5]
    with pytest.raises(IndexError, match="leaves its axis"):
        gather(torch.tensor([5.0, 7.0]), torch.tensor([1, 2]))


@pytest.mark.filterwarnings("error:Dynamo detected")  # as it would in semigemm's own code
def test_what_cannot_be_traced_breaks_the_graph_or_is_refused_by_name():
    def model(w, bins):
        return sg.contract("H[p[n]] := w[n]", w=w.sin(), p=bins).cos() * float(sg.einsum("i->", [1, 2]))

    operands = *leaves(4), torch.tensor([2, 0, 2, 1])
    assert_alike(torch.compile(model, backend="aot_eager"), model, *operands)
    torch.compiler.reset()
    with pytest.raises(torch._dynamo.exc.Unsupported, match="only the data can tell the shape of H"):
        whole(model)(*operands)
    with pytest.raises(sg.ShapeError, match="inner lengths 3 and 2 differ"):
        torch.compile(sg.matmul, backend="aot_eager")(*leaves((2, 3), (2, 3)))


def test_transforms_inside_a_graph():
    def model(A, B):
        gradient = torch.func.grad(lambda a: LOG_PRODUCT(A=a, B=B).sum())
        return torch.func.vmap(gradient)(A), torch.func.jvp(lambda b: LOG_PRODUCT(A=A[0], B=b), (B,), (B,))[1]

    A, B = (tensor.detach() for tensor in leaves((2, 3, 4), (4, 2)))
    assert_close(whole(model)(A, B), model(A, B))


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_forward_mode_inside_a_graph(backend):
    def model(x, direction):
        with forward_ad.dual_level():
            best = sg.einsum("i->", forward_ad.make_dual(x, direction), semiring="max_plus")
            return forward_ad.unpack_dual(best).tangent

    assert whole(model, backend)(torch.tensor([1.0, 3.0]), torch.tensor([5.0, 7.0])) == 7


def test_autocast_inside_a_graph():
    def model(A, B):
        with torch.autocast("cpu"):
            return sg.matmul(A, B), LOG_PRODUCT(A=A, B=B)

    A, B = (tensor.detach().float().requires_grad_() for tensor in leaves((3, 4), (4, 2)))
    assert [result.dtype for result in whole(model)(A, B)] == [torch.bfloat16, torch.float32]
    assert_alike(whole(model), model, A, B)

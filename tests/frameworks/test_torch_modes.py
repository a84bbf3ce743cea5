"""Calls inside PyTorch's tracers and modes."""

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.flop_counter import FlopCounterMode

import semigemm as sg
from semigemm.runtime.libraries.torch import LIBRARY
from tests.devices import assert_same
from tests.runtime.test_libraries import EXPECTED, PRODUCT, A, B, product

LEFT, RIGHT = torch.tensor(A), torch.tensor(B)


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def faked(function):
    with FakeTensorMode(allow_non_fake_inputs=True):
        function(LEFT)


TRACERS = {
    "make_fx": lambda function: make_fx(function)(LEFT),
    "make_fx before dispatch": lambda function: make_fx(function, pre_dispatch=True)(LEFT),
    "make_fx of symbolic sizes": lambda function: make_fx(function, tracing_mode="symbolic")(LEFT),
    "jit.trace": lambda function: torch.jit.trace(function, LEFT),
    "export": lambda function: torch.export.export(Calling(function), (LEFT,), strict=False),
    "FakeTensorMode": faked,
}


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace.* is deprecated")
@pytest.mark.parametrize("tracer", TRACERS)
def test_a_tracer_is_refused_cold_and_warm(tracer):
    program, out = product(), torch.zeros(3, 4)
    for function in (
        lambda x: program(A=x, B=RIGHT),
        lambda x: sg.matmul(x, RIGHT, semiring="max_plus"),
        lambda x: sg.matmul(x, RIGHT, out=out, semiring="max_plus"),
    ):
        for _ in range(2):
            with pytest.raises(sg.DomainError, match="cannot run under make_fx"):
                TRACERS[tracer](function)
            assert_same(function(LEFT), EXPECTED)


def test_a_traced_backward_pass_is_refused():
    leaf = LEFT.clone().requires_grad_()
    result = sg.matmul(leaf, RIGHT)
    with pytest.raises(sg.DomainError, match="cannot run under make_fx"):
        make_fx(lambda seed: torch.autograd.grad(result, leaf, seed))(torch.ones(3, 4))


@pytest.mark.parametrize("transform", [torch.func.functionalize, torch.func.grad])
def test_a_transform_that_wraps_new_tensors_is_refused(transform):
    program = product()
    for _ in range(2):
        with pytest.raises(sg.DomainError, match="holds no data"):
            transform(lambda x: x + program(A=LEFT, B=RIGHT).sum())(torch.ones(()))
        assert_same(program(A=LEFT, B=RIGHT), EXPECTED)


def test_modes_that_record_no_graph_are_welcome():
    program = product()
    for mode in (FlopCounterMode(display=False), torch.device("cpu"), torch.inference_mode()):
        with mode:
            results = [program(A=LEFT, B=RIGHT) for _ in range(2)]
        assert_same(tuple(results), (EXPECTED, EXPECTED))


def test_a_warm_call_notices_every_change_of_tensor():
    program, x = sg.compile("y[j] := x[i,j]"), torch.tensor([[1.0, 2.0], [4.0, 8.0]])
    for other in x.T, x[:1], x.double(), torch._neg_view(x), x + 1, torch._efficientzerotensor(2, 2):
        for operand in x, x, other, other:
            assert_same(program(x=operand), operand.clone().sum(0))
    program(x=x)
    assert program(x=x.clone().requires_grad_()).requires_grad


def test_an_inference_tensor_is_written_only_in_inference_mode():
    with torch.inference_mode():
        out, left = torch.zeros(3, 4), LEFT.clone()
        sg.matmul(left, RIGHT, out=out, semiring="max_plus")
    with pytest.raises(sg.DomainError, match="inference tensor"):
        sg.matmul(left + 1, RIGHT, out=out, semiring="max_plus")
    assert_same(out, EXPECTED)
    assert_same(sg.matmul(left, RIGHT, semiring="max_plus"), EXPECTED)


def test_autocast_lowers_a_matrix_product_as_it_does_pytorchs():
    program, left = sg.compile(PRODUCT), LEFT + 1 / 1024
    for _ in range(2):
        assert program(A=left, B=RIGHT).dtype == torch.float32
        with torch.autocast("cpu"):
            results, expected = [program(A=left, B=RIGHT), sg.matmul(left, RIGHT)], left @ RIGHT
        for result in results:
            assert result.dtype == torch.bfloat16
            torch.testing.assert_close(result, expected)


def test_autocast_gives_gradients_the_dtypes_of_their_operands():
    weights = RIGHT.clone().requires_grad_()
    with torch.autocast("cpu"):
        result = sg.matmul(LEFT.bfloat16(), weights)
    result.sum().backward()
    assert result.dtype == torch.bfloat16
    assert_same(weights.grad, A.T @ torch.ones(3, 4).numpy(), "float32")


def test_autocast_leaves_other_calls_alone():
    with torch.autocast("cpu"):
        assert_same(product()(A=LEFT, B=RIGHT), EXPECTED, "float32")
        assert_same(sg.einsum("ik->i", LEFT), A.sum(1), "float32")
        assert_same(sg.matmul(LEFT, RIGHT, dtype="float32"), A @ B, "float32")
        assert_same(sg.matmul(LEFT.double(), RIGHT.double()), A @ B, "float64")


def test_a_pluggable_allocator_is_not_asked_for_statistics(monkeypatch):
    def unsupported(device):
        raise RuntimeError("no statistics")

    monkeypatch.setattr(torch.cuda, "get_allocator_backend", lambda: "pluggable")
    monkeypatch.setattr(torch.cuda, "memory_reserved", unsupported)
    assert LIBRARY.cached_memory("cuda:0") == 0

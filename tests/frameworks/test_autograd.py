"""How calls with gradients fit the rest of PyTorch, and what they refuse."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import semigemm as sg
from tests.devices import python
from tests.passes.gradient.test_finite_differences import BINS, PRODUCT, tensors
from tests.passes.gradient.test_values import gradients, leaf


def test_saved_tensors_may_move_but_not_change():
    a, b = tensors((3, 2), (3,))
    with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.contiguous, lambda tensor: tensor):
        product = sg.matmul(a.T, b.expand(2, 3).T)
    assert_close(gradients(product, a, b), gradients(a.T @ b.expand(2, 3).T, a, b))
    changed = b.clone()
    product = sg.matmul(changed, a).add_(1)  # a sum's backward pass does not read its output
    product.sum().backward(retain_graph=True)
    changed.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.sum().backward()


@pytest.mark.parametrize("change", [torch.Tensor.half, lambda tensor: tensor[:1]], ids=["dtype", "shape"])
def test_saved_tensors_may_not_be_replaced(change):
    a, b = tensors((3,), (3,))
    product = sg.matmul(a, b)
    b.data = change(b.data)  # as `Module.half` does, unseen by the version counter
    with pytest.raises(sg.DomainError, match=r"was float64 \(3,\) on cpu in the forward pass"):
        product.backward()


def test_autograd_may_pass_zeros_that_have_no_memory():
    (a,) = tensors((2, 2))
    sg.matmul(a, a).sgn().sum().backward()
    assert a.grad.tolist() == [[0, 0], [0, 0]]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda a: sg.matmul(a, a, semiring="boolean"), sg.DomainError, "gives bool"),
        (lambda a: sg.matmul(a, a, dtype="int32"), sg.DomainError, "gives int32"),
        (lambda a: sg.matmul(a, a, out=np.ones((2, 2))), sg.DomainError, "not a PyTorch tensor"),
        (lambda a: sg.matmul(a, a, device="cuda"), sg.DeviceError, "move the tensors"),
        (lambda a: sg.matmul(a, a, memory_limit=8), sg.ShapeError, "memory_limit"),
        (lambda a: sg.argeinsum("ik->i", a, semiring="log"), sg.SemiringError, "no one term wins"),
        (lambda a: sg.contract("y[i] := a[0,at[i]]", a=a, at=BINS), IndexError, "leaves its axis"),
        (lambda a: sg.contract("s := f(x[i])", x=[1.0], f=lambda x: x * a[0, 0]), sg.SemiringError, "traced"),
        (lambda a: sg.matmul(a.detach(), a.detach(), out=a), RuntimeError, "leaf Variable"),
    ],
)
def test_what_has_no_gradient_raises(call, error, message):
    a = leaf([[1, 2], [3, 4]])
    with pytest.raises(error, match=message):
        call(a)
    assert a.tolist() == [[1, 2], [3, 4]]


def test_a_repeated_call_notices_what_needs_a_gradient():
    program, (A, B) = sg.compile(PRODUCT), tensors((2, 3), (3, 4))
    for needed in (False, False, True, True, True, False):
        assert program(A=A.detach().requires_grad_(needed), B=B.detach()).requires_grad == needed
        with torch.set_grad_enabled(needed):
            assert program(A=A, B=B).requires_grad == needed


@pytest.mark.full
def test_an_eager_backward_pass_does_not_import_the_compiler():
    program = """
        import sys, torch
        sg.einsum("i->", torch.ones(2, requires_grad=True)).backward()
        print("torch._dynamo" in sys.modules)
    """
    assert python(program) == "False"


@pytest.mark.gpu
def test_the_backward_pass_follows_the_stream_of_the_forward_pass():
    A, B = tensors((70, 130), (130, 67), dtype=torch.float32, device="cuda")
    expected, side = gradients(sg.matmul(A, B), A, B), torch.cuda.Stream()
    late, B = torch.zeros_like(A), B.detach().requires_grad_()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(200_000_000)
        late.copy_(A.detach()).requires_grad_()
    product = sg.matmul(late, B, stream=side)
    with torch.cuda.stream(side):
        found = gradients(product, late, B)
    side.synchronize()
    assert_close(found, expected)

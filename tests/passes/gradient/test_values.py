"""Gradients against known values and plain PyTorch, on each device."""

from math import inf, nan

import pytest
import torch
from torch.testing import assert_close

import semigemm as sg
from benchmarks.gradients import crf, crf_data, generated_step, plain_step
from semigemm.runtime.gradients import WORTH_SHIFTING
from semigemm.runtime.runs import Step
from tests.passes.gradient.test_finite_differences import BINS, MAIN, tensors


def leaf(values, device="cpu"):
    return torch.tensor(values, dtype=torch.float32, device=device, requires_grad=True)


def gradients(output, *inputs):
    """Of a sum with weights of both signs."""
    seed = torch.arange(output.numel(), device=output.device).cos().reshape(output.shape)
    return torch.autograd.grad(output, inputs, seed.to(output.dtype))


def plain_product(A, B, semiring):
    if semiring == "plus_times":
        return A @ B
    terms = A[:, :, None] + B
    return terms.logsumexp(1) if semiring == "log" else terms.max(1).values


@pytest.fixture
def ran(monkeypatch):
    """The problems of the stages that have run."""
    problems, run = [], Step.__call__
    monkeypatch.setattr(
        Step, "__call__", lambda self, *rest: problems.append(self.stage.problem) or run(self, *rest)
    )
    return problems


def test_an_array_used_twice(any_device):
    x = leaf([1, 2], "cuda" if any_device == "cuda" else "cpu")
    sg.contract("s := x[i] * x[j]", x=x, device=any_device).backward()
    assert x.grad.tolist() == [6, 6]


def test_the_lowest_index_wins_a_tie(any_device):
    a, b = (leaf(values, "cuda" if any_device == "cuda" else "cpu") for values in ([1, 3, 2], [0, 1, 2]))
    value, indices = sg.argeinsum("k,k->", a, b, semiring="max_plus", device=any_device)
    value.backward()
    assert (value.item(), indices["k"].item(), a.grad.tolist(), b.grad.tolist()) == (
        4,
        1,
        [0, 1, 0],
        [0, 1, 0],
    )


def test_the_lowest_index_wins_a_tie_in_a_scatter():
    w = leaf([5, 5, -inf, 1])
    sg.contract("(max) H[bins[n]] = w[n]", H=torch.zeros(3), bins=BINS, w=w).backward(torch.ones(3))
    assert w.grad.tolist() == [1, 0, 0, 1]


def test_a_winner_may_be_minus_one():
    x = leaf([9, 1, 2])
    value, indices = sg.argcontract("(max) s := x[a+1] (a in -1:2)", x=x)
    value.backward()
    assert (indices["a"].item(), x.grad.tolist()) == (-1, [1, 0, 0])


@pytest.mark.parametrize("semiring", ["log", "max_plus"])
def test_minus_infinity_has_zero_gradients(semiring, any_device):
    a, b = (leaf(values, "cuda" if any_device == "cuda" else "cpu") for values in ([-inf, 4], [1, -inf]))
    value = sg.einsum("k,k->", a, b, semiring=semiring, device=any_device)
    value.backward()
    assert (value.item(), a.grad.tolist(), b.grad.tolist()) == (-inf, [0, 0], [0, 0])


@pytest.mark.parametrize(
    "text",
    ["y[i] = a[i] * 3", "y[i] = a[i] * 3 (k in 0:1)", "y[i] += a[i] * 3", "y[i] += a[i+k] * 3 (k in 0:1)"],
)
def test_an_infinite_zero_and_nan_have_no_winner_in_any_form(text, device):
    a, old = leaf([-inf, nan, 2, 2], device), leaf([-inf, 1, 1, nan], device)
    y = sg.contract(text, a=a, y=old.clone(), semiring="max_plus")
    y.backward(torch.ones_like(y))
    assert (a.grad.tolist(), old.grad.tolist()) == ([0, 0, 1, 0 if "+=" in text else 1], [0] * 4)


@pytest.mark.parametrize("semiring", ["max_times", "max_plus", "log", "plus_times"])
@pytest.mark.parametrize("target", ["y[i,i+1]", "y[1-i,2]", "y[2i,i*i]"])
def test_adding_in_place_leaves_the_rest_and_its_gradient(target, semiring, device):
    v, old = leaf([2, 3], device), leaf([[0, 0, 0], [-1, -inf, 0], [0, 0, 0], [-1, -inf, nan]], device)
    program = sg.compile(f"{target} += v[i+0] (i in 0:2)", semiring=semiring)
    y = program(y=old.clone(), v=v)
    assert_close(y, program(y=old.detach().clone(), v=v.detach()), equal_nan=True)
    y.backward(torch.ones_like(y))
    assert (old.grad[1, :2].tolist(), old.grad[3].tolist()) == ([1, 1], [1, 1, 1])


def test_terms_that_do_not_count_bring_no_nan():
    p = leaf([0, 4])
    sg.contract("(logsumexp) s := log(p[k])", p=p).backward()
    sg.contract("s := where(p[k] > 0, sqrt(p[k]), 0)", p=p).backward()
    assert_close(p.grad, torch.tensor([0, 0.25 + 0.25]))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("s := sqrt(max(x[i], 0))", [0, 0.25]),
        ("s := sqrt(where(x[i] < 0, 0, x[i]) + max(x[i] - 9, 0)) + x[i]", [1, 1.25]),
        ("s := max(x[i] - 9, 0)**2 |> sqrt(_)", [0, 0]),
    ],
)
def test_an_infinite_slope_does_not_pass_a_branch_that_is_not_taken(text, expected, any_device):
    x = leaf([-1, 4], "cuda" if any_device == "cuda" else "cpu")
    sg.contract(text, x=x, device=any_device).backward()
    assert x.grad.tolist() == expected


@pytest.mark.parametrize(
    ("data", "is_shifted"), [("normal", True), ("masked", True), ("wide and masked", False)]
)
def test_large_log_products_are_shifted_where_that_is_safe(data, is_shifted, device, ran, monkeypatch):
    monkeypatch.setitem(WORTH_SHIFTING, "cuda", WORTH_SHIFTING["cpu"])
    A, B = (x.detach() for x in tensors((128, 131), (131, 129), dtype=torch.float32, device=device))
    if "masked" in data:
        A[:, ::2], A[3], B[:, 5], B[::3, ::2] = -1e9, -inf, -inf, -inf
    scale = 100 if "wide" in data else 1
    A, B = (x.mul(scale).requires_grad_() for x in (A, B))
    found = gradients(sg.matmul(A, B, semiring="log"), A, B)
    finite = (A[:, :, None].double() + B).clamp(min=-1e30)  # so that PyTorch's gradient is 0, and not NaN
    assert_close(found, gradients(finite.logsumexp(1), A, B), rtol=1e-3, atol=1e-3)
    assert any(problem.title.startswith("scaled gradient") for problem in ran) == is_shifted
    assert any(problem.title.startswith("gradient for factor") for problem in ran) != is_shifted


def test_a_huge_mask_on_an_output_spoils_no_other_gradient():
    A, B = (x.detach() for x in tensors((128, 131), (131, 129), dtype=torch.float32))
    A, B[:, 0] = A + 25, -1e9
    A, B = A.requires_grad_(), B.requires_grad_()
    assert_close(
        gradients(sg.matmul(A, B, semiring="log"), A, B),
        gradients(plain_product(A.double(), B.double(), "log"), A, B),
        rtol=1e-3,
        atol=1e-3,
    )


@pytest.mark.parametrize("semiring", MAIN)
def test_products_match_pytorch(semiring, any_device):
    m, k, n = (70, 130, 67) if any_device in ("cpu", "cuda") else (3, 5, 4)
    A, B = tensors((m, k), (k, n), dtype=torch.float32, device="cuda" if any_device == "cuda" else "cpu")
    found = gradients(sg.matmul(A, B, semiring=semiring, device=any_device), A, B)
    assert_close(found, gradients(plain_product(A, B, semiring), A, B), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("semiring", "dtype"),
    [("plus_times", torch.float16), ("log", torch.bfloat16), ("max_plus", torch.float16)],
)
def test_half_floats_are_rounded_once(semiring, dtype):
    A, B = (x.detach().add(20).requires_grad_() for x in tensors((4, 9), (9, 3), dtype=dtype))
    expected = gradients(plain_product(A.float(), B.float(), semiring).to(dtype), A, B)
    assert_close(gradients(sg.matmul(A, B, semiring=semiring), A, B), expected)


def test_a_crf_matches_plain_pytorch(device):
    data = crf_data(length=6, batch=32, states=200, device=device)
    assert_close(crf(generated_step, *data), crf(plain_step, *data), rtol=1e-3, atol=1e-5)


def test_a_chain_as_one_network_gives_marginals_in_linear_work(ran):
    potentials = tensors(*[(3, 3)] * 40)
    operands = [part for at, table in enumerate(potentials) for part in (table, (at, at + 1))]
    marginals = torch.autograd.grad(sg.einsum(*operands, (), semiring="log"), potentials)
    alpha = torch.zeros(3, dtype=torch.float64)
    for table in potentials:
        alpha = (alpha[:, None] + table).logsumexp(0)
    assert_close(marginals, torch.autograd.grad(alpha.logsumexp(0), potentials))
    assert len(ran) == 3 * 39


def test_no_temporary_has_an_element_for_each_pair(monkeypatch):
    sizes, backend = [], type(sg.program._backend("cpu"))
    allocate = backend.allocate
    monkeypatch.setattr(
        backend, "allocate", lambda *call, **named: sizes.append(call[1]) or allocate(*call, **named)
    )
    x, y, v = tensors((200, 3), (200, 3), (200, 2))
    found = gradients(sg.contract("s[i,l] := exp(x[i,k] - y[j,k]) * v[j,l]", x=x, y=y, v=v), x, y, v)
    assert_close(found, gradients((x[:, None] - y).exp().sum(2) @ v, x, y, v))
    assert max(sizes, default=0) < 200 * 200


def test_a_shift_is_undone_by_a_gather(ran):
    x, w = tensors((6,), (3,))
    sg.contract("y[i+_] := x[pad(i-a, 2)] * w[a]", x=x, w=w).sum().backward()
    assert [subscript.op for problem in ran[1:] for subscript in problem.subscripts] == ["index"] * 2


def test_what_pad_leaves_out_of_a_network_has_no_value_and_no_gradient():
    A, v, s = leaf([[1, 2], [3, 4]]), leaf([1, 1]), leaf([inf, 2])
    y = sg.contract("y[i] := A[pad(i-1, 1),k] * v[k] * s[i]", A=A, v=v, s=s, optimize=False)
    y.sum().backward()
    assert y.tolist() == [0, 6]
    assert [x.grad.tolist() for x in (A, v, s)] == [[[2, 2], [0, 0]], [2, 4], [0, 3]]


@pytest.mark.parametrize("stray", [inf, nan])
@pytest.mark.parametrize(
    ("semiring", "value", "expected"),
    [("plus_times", 30, [[15], [[0, 10]], [6]]), ("log", 10, [[1], [[0, 1]], [1]])],
)
def test_what_a_later_factor_pads_out_has_no_gradient(device, semiring, value, expected, stray):
    v, A, w = leaf([2], device), leaf([[stray, 3]], device), leaf([5], device)
    y = sg.contract("y := v[j] * A[j,k] * w[pad(k-1, 1)]", v=v, A=A, w=w, semiring=semiring, optimize=False)
    y.backward()
    assert y.item() == value
    assert [x.grad.tolist() for x in (v, A, w)] == expected

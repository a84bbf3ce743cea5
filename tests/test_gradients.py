"""Gradients for PyTorch tensors: against finite differences, plain PyTorch and known values."""

from functools import partial
from math import inf

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.testing import assert_close

import semigemm as sg
from benchmarks.gradients import crf, crf_data, generated_step, plain_step
from semigemm.interop.autograd.function import Stage
from semigemm.scalar.build import apply
from semigemm.scalar.derivatives import derivative
from semigemm.scalar.evaluate import evaluate
from semigemm.scalar.expr import variables
from semigemm.scalar.operations import OPERATIONS

PRODUCT = "C[i,j] := A[i,k] * B[k,j]"
MAIN = ("plus_times", "log", "max_plus")
BINS = torch.tensor([1, 1, 0, 2])


def tensors(*shapes, dtype=torch.float64, device="cpu"):
    random = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=random, dtype=dtype).to(device).requires_grad_() for shape in shapes]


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


def check(function, *inputs, checker=gradcheck):
    """The values are those of a call with no gradients, and the gradients those of finite differences."""
    with torch.no_grad():
        expected = function(*inputs)
    assert_close(function(*inputs), expected)
    assert checker(function, inputs)


def check_statement(text, operands, dtype=torch.float64, checker=gradcheck, **options):
    """An operand that is a shape gets a gradient."""
    shapes = {name: shape for name, shape in operands.items() if isinstance(shape, tuple)}

    def call(*inputs):
        copies = {name: tensor.clone() for name, tensor in zip(shapes, inputs, strict=True)}  # not leaves
        return sg.contract(text, **{**operands, **copies}, **options)

    check(call, *tensors(*shapes.values(), dtype=dtype), checker=checker)


@pytest.fixture
def ran(monkeypatch):
    """The problems of the stages that have run."""
    problems, run = [], Stage.run
    monkeypatch.setattr(Stage, "run", lambda self, *rest: problems.append(self.problem) or run(self, *rest))
    return problems


STATEMENTS = {
    PRODUCT: dict(A=(2, 3), B=(3, 4)),
    "s := x[i] * x[j]": dict(x=(3,)),
    "y[i] := abs(x[i,k] - z[k]) * scale * c": dict(x=(2, 3), z=(3,), scale=0.5, c=()),
    "y[i] := x[i+a] * w[a] |> tanh(_ + b[i])": dict(x=(6,), w=(3,), b=(4,)),
    "y[i+_] := x[pad(i-a, 1)] * w[a+1] (a in -1:2)": dict(x=(6,), w=(3,)),
    "y[i] := x[mod(i+a)] * x[clamp(i-a)] * w[a] (i in 0:5)": dict(x=(5,), w=(3,)),
    "y[t] := E[s,bins[t]] * p[2s+1]": dict(E=(2, 3), bins=BINS, p=(5,)),
    "y[i+j] := a[i] * b[j] |> sin": dict(a=(3,), b=(2,)),
    "H[bins[n]] += w[n,k]": dict(H=(4,), bins=BINS, w=(4, 2)),
    "y[i] = A[i,i] * A[0,k]": dict(y=(3,), A=(3, 3)),
    "y[i] := A[i,j] * B[j,k] * C[k,l] * v[l]": dict(A=(2, 3), B=(3, 2), C=(2, 3), v=(3,)),
    "s := A[a,b] * A[b,c] * A[c,d] * B[d,e] * B[e,f] * B[f,g] * B[g,a]": dict(A=(2, 2), B=(2, 2)),
    "y[i] := A[i,k] * x[k] |> exp(_) + b[i]": dict(A=(2, 0), x=(0,), b=(2,)),
}


@pytest.mark.parametrize("semiring", MAIN)
@pytest.mark.parametrize("text", STATEMENTS)
def test_statements_match_finite_differences(text, semiring):
    check_statement(text, STATEMENTS[text], semiring=semiring)


nearest = sg.Semiring("nearest", lambda a, b: a if abs(a) < abs(b) else b, lambda a, b: a * b, inf, 1)


@pytest.mark.parametrize(
    ("text", "operands", "semiring"),
    [
        ("C[i,j] := A[i,k] * B[k,j]", dict(A=(2, 3), B=(3, 2)), "max_min"),
        ("C[i,j] := A[i,k] * B[k,j]", dict(A=(2, 3), B=(3, 2)), nearest),
        ("y[i] := exp(A[i,k]) * abs(x[k])", dict(A=(2, 3), x=(3,)), "max_times"),
        ("(min) y[i] := f(A[i,k], k)", dict(A=(2, 3), f=lambda a, k: a * k if a > 0 else a * a), None),
        ("y[i] := (A[i,k] ⊕ x[k]) * x[k]", dict(A=(2, 3), x=(3,)), "log"),
        ("D[i,i] := v[i] * w[i]", dict(v=(3,), w=np.arange(3)[::-1]), None),
        ("y[i,j+_] := x[i+a,j-b] * w[a,b]", dict(x=(3, 4), w=(2, 2)), None),
        ("y[i] := p[i,k] * p[i,k] |> _ * b[i]", dict(p=BINS.reshape(2, 2) > 0, b=(2,)), "gf2"),
        ("y[i] := floor(x[i])", dict(x=(2,)), None),
    ],
)
def test_other_semirings_and_forms(text, operands, semiring):
    check_statement(text, operands, semiring=semiring)


@pytest.mark.parametrize("text", [PRODUCT, "y[i] := conj(A[i,k]) * exp(B[k,0]) |> abs"])
def test_complex(text):
    check_statement(text, dict(A=(2, 3), B=(3, 2)), dtype=torch.complex128)


def test_a_real_tensor_in_a_complex_product():
    check(sg.matmul, *tensors((2, 3)), *tensors((3, 2), dtype=torch.complex128))


@pytest.mark.parametrize("semiring", MAIN)
def test_second_derivatives(semiring):
    check_statement(f"{PRODUCT} |> sin", STATEMENTS[PRODUCT], checker=gradgradcheck, semiring=semiring)


@pytest.mark.parametrize(
    "op", [op for op, rule in OPERATIONS.items() if rule.rule not in ("compare", "bits")]
)
@pytest.mark.parametrize("point", [(0.7, 0.3, 0.2), (-0.4, 0.9, 0.6)])
def test_every_operation_has_its_derivative(op, point):
    arguments = variables("x", ["float64"] * OPERATIONS[op].arity)
    root, at = apply(op, *arguments), dict(zip(arguments, point, strict=False))
    for x in arguments:
        low, high = (evaluate([root], {**at, x: at[x] + step})[0] for step in (-1e-6, 1e-6))
        if not np.isnan(low):
            slope = derivative(root, x)
            assert (evaluate([slope], at)[0] if slope else 0) == pytest.approx((high - low) / 2e-6, abs=1e-6)


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (partial(sg.einsum, "...ij,...jk->...ik", order="F"), [(1, 2, 3), (2, 1, 2)]),
        (partial(sg.tensordot, axes=([0], [1])), [(3, 2), (2, 3)]),
        (partial(sg.matrix_power, n=3), [(2, 2)]),
        (lambda a, b, **options: sg.matmul(a.T, b.expand(2, 3), **options), [(2, 3), (3,)]),
        (partial(sg.einsum, "ab,bc,cd->ad", optimize=[(1, 2), (0, 1)]), [(2, 2)] * 3),
    ],
)
@pytest.mark.parametrize("semiring", MAIN)
def test_einsum_and_matrix_functions(function, shapes, semiring):
    check(partial(function, semiring=semiring), *tensors(*shapes))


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


def test_terms_that_do_not_count_bring_no_nan():
    p = leaf([0, 4])
    sg.contract("(logsumexp) s := log(p[k])", p=p).backward()
    sg.contract("s := where(p[k] > 0, sqrt(p[k]), 0)", p=p).backward()
    assert_close(p.grad, torch.tensor([0, 0.25 + 0.25]))


@pytest.mark.parametrize(("data", "is_shifted"), [("normal", True), ("masked", True), ("wide", False)])
def test_large_log_products_are_shifted_where_that_is_safe(data, is_shifted, device, ran):
    n = 128 if device == "cpu" else 656
    A, B = (x.detach() for x in tensors((n, n + 3), (n + 3, n + 1), dtype=torch.float32, device=device))
    if data == "masked":
        A[:, ::2], A[3], B[:, 5], B[::3, ::2] = -1e9, -inf, -inf, -inf
    scale = 100 if data == "wide" else 1
    A, B = (x.mul(scale).requires_grad_() for x in (A, B))
    found = gradients(sg.matmul(A, B, semiring="log"), A, B)
    finite = (A[:, :, None].double() + B).clamp(min=-1e30)  # so that PyTorch's gradient is 0, and not NaN
    assert_close(found, gradients(finite.logsumexp(1), A, B), rtol=1e-3, atol=1e-3)
    assert any(problem.title.startswith("scaled gradient") for problem in ran) == is_shifted


def test_a_huge_mask_on_an_output_spoils_no_other_gradient():
    A, B = (x.detach() for x in tensors((128, 131), (131, 129), dtype=torch.float32))
    A, B[:, 0] = A + 25, -1e9
    A, B = A.requires_grad_(), B.requires_grad_()
    assert_close(
        gradients(sg.matmul(A, B, semiring="log"), A, B),
        gradients(plain_product(A, B, "log"), A, B),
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


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (partial(sg.closure, semiring="min_plus"), sg.DomainError, "closure has none"),
        (lambda a: sg.matmul(a, a, semiring="counting_max_plus"), sg.SemiringError, "tuples"),
        (lambda a: sg.matmul(a, a, semiring="boolean"), sg.DomainError, "gives bool"),
        (lambda a: sg.matmul(a, a, dtype="int32"), sg.DomainError, "gives int32"),
        (lambda a: sg.contract("(*) y[i] := a[i,k]", a=a), sg.SemiringError, "has no gradient"),
        (lambda a: sg.contract("D[i,i] = a[i,0]", a=a, D=torch.ones(2, 2)), sg.NotationError, "only a part"),
        (lambda a: sg.matmul(a, a, out=np.ones((2, 2))), sg.DomainError, "not a PyTorch tensor"),
        (lambda a: sg.matmul(a, a, device="cuda"), sg.DeviceError, "move the tensors"),
        (lambda a: sg.matmul(a, a, memory_limit=8), sg.ShapeError, "memory_limit"),
        (lambda a: sg.argeinsum("ik->i", a, semiring="log"), sg.SemiringError, "no one term wins"),
        (lambda a: sg.contract("y[i] := a[0,at[i]]", a=a, at=BINS), IndexError, "leaves its axis"),
        (lambda a: sg.contract("s := f(x[i])", x=[1.0], f=lambda x: x * a[0, 0]), sg.SemiringError, "traced"),
        (torch.func.grad(lambda a: sg.einsum("ij->", a)), sg.DomainError, "torch.func"),
        (lambda a: sg.matmul(a.detach(), a.detach(), out=a), RuntimeError, "leaf Variable"),
    ],
)
def test_what_has_no_gradient_raises(call, error, message):
    a = leaf([[1, 2], [3, 4]])
    with pytest.raises(error, match=message):
        call(a)
    assert a.tolist() == [[1, 2], [3, 4]]


def test_forward_mode_raises():
    with forward_ad.dual_level(), pytest.raises(sg.DomainError, match="reverse mode"):
        sg.einsum("i->", forward_ad.make_dual(torch.ones(2), torch.ones(2)))


def test_calls_inside_torch_compile():
    step, graphs = sg.compile(PRODUCT, semiring="log"), []

    def model(A, B):
        C = step(A=A.sin(), B=B) + sg.contract(PRODUCT, A=A, B=B) + sg.matmul(A, B, semiring="max_plus")
        return sg.argeinsum("ij->i", sg.tensordot(C.cos(), sg.matrix_power(B, 2), 1), semiring="max_plus")[0]

    compiled = torch.compile(model, backend=lambda graph, inputs: graphs.append(graph) or graph)
    for rows in range(2, 12):  # more shapes than it would recompile for
        A, B = tensors((rows, 3), (3, 3))
        assert_close(gradients(compiled(A, B), A, B), gradients(model(A, B), A, B))
    assert_close(compiled(A.detach(), B.detach()), model(A, B))
    assert graphs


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

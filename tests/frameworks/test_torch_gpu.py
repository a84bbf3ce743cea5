"""PyTorch's compiler and transforms on a GPU. The reference is the same call on the CPU."""

import io

import pytest
import torch
from torch import func
from torch.testing import assert_close

import semigemm as sg
from tests.frameworks.calls import CHAIN, EACH_CASE, LOG_PRODUCT, PRODUCT
from tests.frameworks.test_torch_compile import afresh, whole  # noqa: F401
from tests.frameworks.test_torch_func import squares

pytestmark = pytest.mark.gpu


def on(device, arrays):
    return tuple(torch.tensor(array, device=device) for array in arrays)


def with_gradients(function, operands):
    leaves = [x.detach().requires_grad_() for x in operands]
    results = function(*leaves)
    return results, torch.autograd.grad((results[0] ** 2).sum(), leaves)


@EACH_CASE
def test_a_call_is_compiled_and_exported(case):
    class Model(torch.nn.Module):
        def forward(self, x, y):
            return case.function(x, y)

    torch.export.save(torch.export.export(Model(), on("cuda", case.operands(1))), file := io.BytesIO())
    file.seek(0)
    expected = with_gradients(case.function, on("cpu", case.operands()))
    for function in (whole(case.function), torch.export.load(file).module()):
        found = with_gradients(function, on("cuda", case.operands()))
        assert all(result.is_cuda for result in found[0])
        assert_close(found, expected, check_device=False)


@EACH_CASE
def test_a_call_is_transformed(case):
    def transformed(device):
        many, one, directions = (on(device, case.operands(*how)) for how in ((0, [2]), (1,), (2,)))
        return func.vmap(func.grad(squares(case), (0, 1)))(*many), func.jvp(squares(case), one, directions)

    assert_close(transformed("cuda"), transformed("cpu"), check_device=False)


@pytest.mark.parametrize("check", [True, False])
def test_cuda_graphs_follow_new_data(check):
    def model(A, E, L):
        paths = sg.argcontract(CHAIN, A=A, E=E, L=L, semiring="max_plus", check=check)[1]["a"]
        squared = sg.matmul(A.sin(), A, semiring="max_plus", check=check)
        return sg.contract(CHAIN, A=squared, E=E, L=L, semiring="log", check=check).cos(), paths

    compiled, random = whole(model, "inductor", mode="reduce-overhead"), torch.Generator().manual_seed(0)
    for _ in range(5):
        operands = [torch.rand(shape, generator=random) for shape in ((3, 3), (2, 4, 3))]
        operands.append(torch.randint(1, 5, (2,), generator=random))
        torch.compiler.cudagraph_mark_step_begin()
        assert_close(compiled(*(x.cuda() for x in operands)), model(*operands), check_device=False)


def test_one_graph_serves_every_size():
    compiled = whole(lambda A, B: (LOG_PRODUCT(A=A, B=B).sin(),), "inductor", dynamic=True)
    for number, (m, k, n) in enumerate(((5, 9, 4), (70, 3, 200), (2, 300, 6))):
        operands = torch.rand(m, k).double(), torch.rand(k, n).double()
        with torch.compiler.set_stance("fail_on_recompile" if number else "default"):
            found = with_gradients(compiled, [x.cuda() for x in operands])
        expected = with_gradients(lambda A, B: ((A[..., None] + B).logsumexp(1).sin(),), operands)
        assert_close(found, expected, check_device=False)


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_bad_data_raises_from_inside(mode):
    gather = whole(lambda x, p: sg.contract("y[i] := x[p[i]]", x=x, p=p) * 2, "inductor", mode=mode)
    for _ in range(4):
        assert gather(*on("cuda", ([5.0, 7.0], [1, 0]))).tolist() == [14, 10]
    with pytest.raises(IndexError, match="leaves its axis"):
        gather(*on("cuda", ([5.0, 7.0], [1, 2])))


def test_autocast_lowers_a_matrix_product_and_no_other():
    A, B = torch.rand(2, 64, 64, device="cuda")
    with torch.autocast("cuda"):
        assert_close(sg.matmul(A, B), A @ B)
        assert_close(sg.contract(PRODUCT, A=A, B=B, semiring="max_plus"), (A[..., None] + B).amax(1))


def test_the_operator_passes_opcheck():
    operands = [torch.rand(3, 3, device="cuda", dtype=torch.float64, requires_grad=True) for _ in range(2)]
    traced = torch.fx.experimental.proxy_tensor.make_fx(lambda a, b: LOG_PRODUCT(A=a.detach(), B=b.detach()))
    (node,) = (node for node in traced(*operands).graph.nodes if "semigemm" in str(node.target))
    assert set(torch.library.opcheck(node.target, (operands, *node.args[1:])).values()) == {"SUCCESS"}

"""Calls inside PyTorch's tracers and modes."""

import io

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.flop_counter import FlopCounterMode

import semigemm as sg
from semigemm.runtime.libraries.torch import LIBRARY
from tests.devices import assert_same, python
from tests.frameworks.calls import EACH_CASE, FORWARD, VITERBI, WIDEST
from tests.runtime.test_libraries import EXPECTED, PRODUCT, A, B, product

LEFT, RIGHT = torch.tensor(A), torch.tensor(B)


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


TRACERS = {
    "make_fx": lambda function: make_fx(function)(LEFT),
    "make_fx before dispatch": lambda function: make_fx(function, pre_dispatch=True)(LEFT),
    "make_fx of symbolic sizes": lambda function: make_fx(
        function, tracing_mode="symbolic", _allow_non_fake_inputs=True
    )(LEFT),
    "export": lambda function: torch.export.export(Calling(function), (LEFT,), strict=False).module(),
    "strict export": lambda function: torch.export.export(Calling(function), (LEFT,), strict=True).module(),
    "functionalize": torch.func.functionalize,
}


@pytest.mark.parametrize("tracer", TRACERS)
def test_a_tracer_records_a_call_cold_and_warm(tracer):
    program, right = product(), B.tolist()
    for function in (
        lambda x: program(A=x, B=x.new_tensor(right)),
        lambda x: sg.matmul(x, x.new_tensor(right), out=x.new_zeros(3, 4), semiring="max_plus"),
    ):
        for _ in range(2):
            assert_same(TRACERS[tracer](function)(LEFT + 1), EXPECTED + 1)
            assert_same(function(LEFT), EXPECTED)


def test_fake_tensors_give_shapes_and_run_nothing(kernels):
    with FakeTensorMode():
        huge = torch.empty(2**20, 2**19, dtype=torch.int16)
        values, indices = sg.argeinsum("ik,jk->ij", huge, huge, semiring="max_min")
    assert (values.shape, values.dtype, indices["k"].dtype) == ((2**20, 2**20), torch.int16, torch.int64)
    assert not kernels


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace.* is deprecated")
def test_torchscript_is_refused_cold_and_warm():
    program = product()
    for _ in range(2):
        with pytest.raises(sg.DomainError, match=r"use torch\.export"):
            torch.jit.trace(lambda x: program(A=x, B=RIGHT), LEFT)
        assert_same(program(A=LEFT, B=RIGHT), EXPECTED)


def test_a_backward_pass_is_traced_only_with_its_forward_pass():
    leaf, seed = LEFT.clone().requires_grad_(), torch.ones(3, 4)
    both = make_fx(lambda x, seed: torch.autograd.grad(sg.matmul(x, RIGHT), x, seed))(leaf, seed)
    assert_same(both(LEFT, 2 * seed)[0], 2 * seed @ RIGHT.T)
    result = sg.matmul(leaf, RIGHT)
    with pytest.raises(sg.DomainError, match="trace both passes together"):
        make_fx(lambda seed: torch.autograd.grad(result, leaf, seed))(seed)


def test_a_call_on_constants_works_inside_a_transform():
    program = product()
    for _ in range(2):
        assert torch.func.grad(lambda x: x * program(A=LEFT, B=RIGHT).sum())(torch.ones(())) == EXPECTED.sum()
        assert_same(program(A=LEFT, B=RIGHT), EXPECTED)


@pytest.mark.parametrize("needs_gradient", [False, True])
def test_the_operator_passes_opcheck(needs_gradient):
    operands = LEFT.double().requires_grad_(needs_gradient), RIGHT.double().T.contiguous().T
    graph = make_fx(lambda a, b: sg.matmul(a.detach(), b, semiring="log"))(*operands).graph
    (node,) = graph.find_nodes(op="call_function", target=torch.ops.semigemm.run.default)
    for operator in (torch.ops.semigemm.run.default, torch.ops.semigemm.run_waiting.default):
        assert set(torch.library.opcheck(operator, (list(operands), *node.args[1:])).values()) == {"SUCCESS"}
    with pytest.raises(sg.ShapeError, match="was traced for"):
        node.target([operands[0][:2], operands[1]], *node.args[1:])


class Tagger(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.transitions = torch.nn.Parameter(torch.arange(9.0).reshape(3, 3).sin())

    def forward(self, emissions, lengths):
        best, indices = VITERBI.arg(A=self.transitions, E=emissions, L=lengths)
        widest = sg.matrix_power(self.transitions, 3, semiring=WIDEST)
        return FORWARD(A=self.transitions, E=emissions, L=lengths) - best, indices["a"], widest


def test_an_exported_program_can_be_transformed():
    def model(x):
        return sg.matmul(x, RIGHT, semiring="log").square().sum()

    exported, many = torch.export.export(Calling(model), (LEFT,)).module(), torch.stack([LEFT, LEFT / 2])
    found, expected = (torch.func.vmap(torch.func.grad(function))(many) for function in (exported, model))
    torch.testing.assert_close(found, expected)


def test_a_graph_from_another_version_is_refused():
    graph = make_fx(lambda a: sg.matmul(a, a.T))(LEFT).graph
    (node,) = graph.find_nodes(op="call_function", target=torch.ops.semigemm.run.default)
    with pytest.raises(sg.NotationError, match="export it again"):
        node.target([LEFT, LEFT.T], "9" + node.args[1], *node.args[2:])


@pytest.mark.full
@EACH_CASE
def test_every_kind_of_call_is_exported_and_passes_opcheck(case):
    class Model(torch.nn.Module):
        def forward(self, x, y):
            return case.function(x, y)

    example, operands = (tuple(map(torch.tensor, case.operands(seed))) for seed in range(2))
    exported = torch.export.export(Model(), example)
    torch.export.save(exported, file := io.BytesIO())
    file.seek(0)
    assert_same(tuple(torch.export.load(file).module()(*operands)), case.function(*operands), tolerance=1e-12)

    class Checking(torch.fx.Interpreter):
        checked = 0

        def call_function(self, target, args, kwargs):
            if target is torch.ops.semigemm.run.default:
                inputs = [x.detach().requires_grad_(x.is_floating_point()) for x in args[0]]
                torch.library.opcheck(target, (inputs, *args[1:]))
                Checking.checked += 1
            return super().call_function(target, args, kwargs)

    Checking(make_fx(case.function)(*example)).run(*operands)
    assert Checking.checked


@pytest.mark.full
def test_an_exported_program_runs_and_trains_in_a_new_process(tmp_path):
    model, batch, length = Tagger(), torch.export.Dim("batch"), torch.export.Dim("length", min=2)
    example = torch.ones(2, 5, 3), torch.tensor([5, 2])
    exported = torch.export.export(model, example, dynamic_shapes=({0: batch, 1: length}, {0: batch}))
    torch.export.save(exported, tmp_path / "tagger.pt2")
    operands = torch.arange(36.0).reshape(3, 4, 3).cos(), torch.tensor([4, 1, 3])
    torch.save(operands, tmp_path / "operands.pt")
    program = f"""
        import io, logging, torch
        logging.getLogger("torch.export").addHandler(logging.StreamHandler(log := io.StringIO()))
        try:
            torch.export.load("{tmp_path}/tagger.pt2")
        except RuntimeError:
            print("failed to resolve torch.ops.semigemm.run" in log.getvalue())
        import semigemm.torch
        model = torch.export.load("{tmp_path}/tagger.pt2").module()
        results = model(*torch.load("{tmp_path}/operands.pt"))
        torch.save((results, torch.autograd.grad(results[0].sum(), model.transitions)), "{tmp_path}/found.pt")
    """
    assert python(program) == "True"
    results = model(*operands)
    expected = results, torch.autograd.grad(results[0].sum(), model.transitions)
    torch.testing.assert_close(torch.load(tmp_path / "found.pt"), expected)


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

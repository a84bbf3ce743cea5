"""The questions on other libraries' arrays: each works, or is refused by name."""

import numpy as np
import pytest

import semigemm as sg
from tests.devices import assert_same
from tests.networks.models import copies

H, J = np.array([1.0, 3.0]), np.array([[1.0, 1.0], [0.0, 2.0]])
QUESTIONS = [sg.marginals, sg.sample, lambda *network: sg.best(*network, semiring="max_plus")]


def test_tensors_give_tensors():
    torch = pytest.importorskip("torch")
    h, j = torch.tensor(H, requires_grad=True), torch.tensor(J).T.contiguous().T
    marginal = sg.marginals("i,ij", h, j)[1]["j"]
    assert marginal.tolist() == [1, 7]
    assert torch.autograd.grad(marginal[1], h)[0].tolist() == [1, 2]
    drawn = sg.sample("i,ij", h, j, size=9, rng=0)["j"]
    assert drawn.dtype == torch.int64
    assert drawn.tolist() == sg.sample("i,ij", H, J, size=9, rng=0)["j"].tolist()
    values, found = sg.best("i,ij", h, j, count=2, semiring="max_plus")
    assert isinstance(values, torch.Tensor)
    assert (values.tolist(), found["j"].tolist()) == ([5, 3], [1, 0])


def test_tensors_are_stacked():
    torch = pytest.importorskip("torch")
    arguments = copies(16, lambda rng, shape: rng.random(shape))
    tensors = [torch.tensor(x) if isinstance(x, np.ndarray) else x for x in arguments]
    assert_same(sg.marginals(*tensors)[1][5, 1].numpy(), sg.marginals(*arguments)[1][5, 1], tolerance=1e-12)


@pytest.mark.full
def test_pytorch_traces_marginals_and_no_choice():
    torch = pytest.importorskip("torch")
    h, j = torch.tensor(H), torch.tensor(J)

    def marginal(h):
        return sg.marginals("i,ij", h, j)[1]["j"]

    assert torch.compile(marginal, fullgraph=True, backend="aot_eager")(h).tolist() == [1, 7]
    assert torch.vmap(marginal)(torch.stack([h, 2 * h])).tolist() == [[1, 7], [2, 14]]
    with pytest.raises(sg.DomainError, match="sample chooses on the host, so it cannot be traced"):
        torch.vmap(lambda h: sg.sample("i,ij", h, j)["j"])(h[None])


@pytest.mark.full
def test_jax_traces_marginals_and_no_choice():
    jax = pytest.importorskip("jax")
    h, j = jax.numpy.asarray(H), jax.numpy.asarray(J)
    assert jax.jit(lambda h: sg.marginals("i,ij", h, j)[1]["j"])(h).tolist() == [1, 7]
    values, found = sg.best("i,ij", h, j, count=2, semiring="max_plus")
    assert isinstance(found["j"], jax.Array)
    assert (values.tolist(), found["j"].tolist()) == ([5, 3], [1, 0])
    with pytest.raises(sg.DomainError, match="best chooses on the host, so it cannot be traced"):
        jax.jit(lambda h: sg.best("i,ij", h, j, semiring="max_plus"))(h)
    with pytest.raises(sg.DomainError, match="dtype=object works on Python's integers"):
        jax.jit(lambda h: sg.einsum("i", h, dtype=object))(h)


@pytest.mark.parametrize("question", QUESTIONS)
def test_dask_and_sparse_operands_are_refused(question):
    with pytest.raises(sg.DomainError, match="operand 1 is a Dask array"):
        question("i,ij", H, pytest.importorskip("dask.array").from_array(J))
    with pytest.raises(sg.DomainError, match="operand 1 is sparse"):
        question("i,ij", H, pytest.importorskip("scipy.sparse").csr_array(J))


def test_labels_must_agree():
    pandas = pytest.importorskip("pandas")
    j = pandas.DataFrame(J, index=["a", "b"], columns=["x", "y"])
    assert_same(sg.marginals("i,ij", pandas.Series(H, index=["a", "b"]), j)[1]["j"], [1, 7])
    with pytest.raises(sg.ShapeError, match="align the operands"):
        sg.marginals("i,ij", pandas.Series(H, index=["b", "a"]), j)

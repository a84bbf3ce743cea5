"""Calls inside the transforms of `torch.func`, and in forward mode."""

import pytest
import torch
from torch import func
from torch.autograd import forward_ad

import semigemm as sg
from tests.devices import assert_same
from tests.frameworks.calls import CASES, EACH_CASE, FORWARD, LENGTHS, looped, slope


def tensors(arrays):
    return tuple(map(torch.tensor, arrays))


def squares(case):
    return lambda *arrays: (case.function(*arrays)[0] ** 2).sum()


def dot(these, those):
    return sum((a * b).sum() for a, b in zip(these, those, strict=True))


@EACH_CASE
def test_vmap_gives_the_plain_results(case):
    many = case.operands(batch=[2])
    for axes in ((0, None), (None, 0), (0, 0)):
        given = tensors(x[0] if axis is None else x for x, axis in zip(many, axes, strict=True))
        assert_same(func.vmap(case.function, axes)(*given), looped(case, many, axes), tolerance=1e-12)


@EACH_CASE
def test_derivatives_agree_with_differences(case):
    loss, operands, directions = squares(case), tensors(case.operands()), tensors(case.operands(1))
    expected = slope(loss, operands, directions)
    assert_same(dot(func.grad(loss, (0, 1))(*operands), directions), expected, tolerance=1e-6)
    assert_same(func.jvp(loss, operands, directions)[1], expected, tolerance=1e-6)
    with forward_ad.dual_level():
        dual = loss(*map(forward_ad.make_dual, operands, directions))
        assert_same(forward_ad.unpack_dual(dual).tangent, expected, tolerance=1e-6)


@pytest.mark.full
@EACH_CASE
def test_transforms_compose(case):
    loss, operands, directions = squares(case), tensors(case.operands()), tensors(case.operands(1))
    gradient = func.grad(loss, (0, 1))

    def backwards(*arrays):
        return dot(gradient(*arrays), directions)

    def forwards(*arrays):
        return func.jvp(loss, arrays, directions)[1]

    curvature = slope(backwards, operands, directions)
    for first in (backwards, forwards):
        assert_same(func.jvp(first, operands, directions)[1], curvature, tolerance=1e-5)
        assert_same(dot(func.grad(first, (0, 1))(*operands), directions), curvature, tolerance=1e-5)

    (shared, _), others = tensors(case.operands(batch=[2]))
    each = torch.stack([gradient(shared, other)[0] for other in others])
    assert_same(func.vmap(gradient, (None, 0))(shared, others)[0], each, tolerance=1e-10)
    summed = func.grad(lambda first: func.vmap(loss, (None, 0))(first, others).sum())(shared)
    assert_same(summed, each.sum(0), tolerance=1e-10)


def test_jacobians_and_hessians_are_those_of_plain_pytorch():
    case = CASES["log product"]
    A, B = tensors(case.operands())

    def plain(A):
        return (A[:, :, None] + B).logsumexp(1)

    for transform in (func.jacrev, func.jacfwd, func.hessian):
        assert_same(transform(lambda A: case.function(A, B)[0])(A), transform(plain)(A), tolerance=1e-12)


@pytest.mark.full
@pytest.mark.parametrize("length", [0, 1, 3])
def test_vmap_nests_along_any_axis_of_any_length(length):
    A, B = (torch.arange(24.0 * n).reshape(4, n, 6).sin() for n in (length, 2))

    def product(a, b):
        return sg.einsum("ik,jk->ij", a, b, semiring="max_plus")

    found = func.vmap(func.vmap(product, (None, 1)), (1, None), out_dims=2)(A, B)
    assert_same(found, (A[None, :, :, None] + B.transpose(0, 1)[:, None, None]).amax(4))


@pytest.mark.full
def test_each_entry_of_a_batch_draws_its_own_samples():
    A, E = tensors(CASES["path"].operands())
    draws = func.vmap(lambda E: FORWARD.sample(200, 7, A=A, E=E, L=LENGTHS)["a"])(torch.stack([E, E]))
    assert draws.shape == (2, 200, 2, 4, 3)
    assert not torch.equal(*draws)
    _, marginals = FORWARD.grad("E", A=A, E=E, L=LENGTHS)
    shares = torch.nn.functional.one_hot(draws[:, :, 0, :, 2]).double().mean((0, 1))
    assert (shares - marginals["E"][0]).abs().max() < 0.1
    with pytest.raises(sg.DomainError, match="would repeat its first draws"):
        func.vmap(lambda E: FORWARD.sample(2, None, A=A, E=E, L=LENGTHS)["a"])(torch.stack([E, E]))

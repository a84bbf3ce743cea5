"""Calls inside the transforms of `torch.func`, and in forward mode."""

import torch
from torch import func
from torch.autograd import forward_ad

from tests.devices import assert_same
from tests.frameworks.calls import EACH_CASE, looped, slope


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

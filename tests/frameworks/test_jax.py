"""Calls inside JAX's transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.devices import assert_same
from tests.frameworks.calls import EACH_CASE, crf_loss, crf_problem, looped, plain_crf_losses, slope


@pytest.fixture(autouse=True)
def placed(device):
    with jax.default_device(jax.devices(device)[0]):
        yield


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@EACH_CASE
def test_jit_and_vmap_give_the_plain_results(case, x64):
    assert_same(jax.jit(case.function)(*case.operands()), case.function(*case.operands()), tolerance=1e-12)
    many = case.operands(batch=[2])
    for axes in ((0, None), (None, 0), (0, 0)):
        given = [x[0] if axis is None else x for x, axis in zip(many, axes, strict=True)]
        assert_same(jax.vmap(case.function, axes)(*given), looped(case, many, axes), tolerance=1e-12)


@EACH_CASE
def test_derivatives_agree_with_differences(case, x64):
    operands, directions = case.operands(), case.operands(1)

    def loss(*arrays):
        return (case.function(*arrays)[0] ** 2).sum()

    expected = slope(loss, operands, directions)
    gradients = jax.jit(jax.grad(loss, (0, 1)))(*operands)
    assert_same(sum(map(np.vdot, gradients, directions)), expected, tolerance=1e-6)
    assert_same(jax.jvp(loss, operands, directions)[1], expected, tolerance=1e-6)


@pytest.mark.full
@EACH_CASE
def test_transformations_compose(case, x64):
    operands, directions, many = case.operands(), case.operands(1), case.operands(batch=[2])

    def loss(*arrays):
        return (case.function(*arrays)[0] ** 2).sum()

    gradient = jax.jit(jax.grad(loss))
    curvature = slope(gradient, operands, directions)
    assert_same(jax.jvp(gradient, operands, directions)[1], curvature, tolerance=1e-5)
    second = jax.grad(lambda *arrays: jnp.vdot(gradient(*arrays), directions[0]), (0, 1))(*operands)
    assert_same(sum(map(np.vdot, second, directions)), np.vdot(curvature, directions[0]), tolerance=1e-5)

    each = np.stack([gradient(many[0][0], other) for other in many[1]])
    assert_same(jax.vmap(gradient, (None, 0))(many[0][0], many[1]), each, tolerance=1e-10)
    summed = jax.grad(lambda first: jax.vmap(loss, (None, 0))(first, many[1]).sum())(many[0][0])
    assert_same(summed, each.sum(0), tolerance=1e-10)


def test_a_tagger_trains_under_jit_as_it_does_in_plain_pytorch():
    *data, weights = crf_problem()

    @jax.jit
    def step(weights, *data):
        loss, gradients = jax.value_and_grad(crf_loss, (0, 1))(*weights, *data)
        return loss, [w - 0.5 * g for w, g in zip(weights, gradients, strict=True)]

    losses = []
    with jax.default_matmul_precision("highest"):
        for _ in range(10):
            loss, weights = step(weights, *data)
            losses.append(loss)
    assert_same(losses, plain_crf_losses(10, 0.5), tolerance=1e-5)
    assert losses[-1] < losses[0] / 2

"""Calls inside JAX's transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import semigemm as sg
from tests.devices import assert_same, python
from tests.frameworks.calls import (
    CASES,
    EACH_CASE,
    LOG_PRODUCT,
    crf_loss,
    crf_problem,
    looped,
    plain_crf_losses,
    slope,
    unchecked_crf_loss,
)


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


@pytest.mark.gpu
def test_an_unchecked_tagger_copies_nothing_to_the_host(device, tmp_path):
    *data, weights = jax.device_put(crf_problem())
    step = jax.jit(jax.value_and_grad(unchecked_crf_loss, (0, 1)))
    with jax.default_matmul_precision("highest"):
        jax.block_until_ready(step(*weights, *data))
        with jax.profiler.trace(tmp_path):
            loss, _ = jax.block_until_ready(step(*weights, *data))
    profile = jax.profiler.ProfileData.from_file(str(next(tmp_path.rglob("*.xplane.pb"))))
    names = [event.name for plane in profile.planes for line in plane.lines for event in line.events]
    assert names
    assert not [name for name in names if "D2H" in name or "DtoH" in name]
    assert_same([loss], plain_crf_losses(1, 0.5), tolerance=1e-5)


def test_scan_and_checkpoint_have_the_gradients_of_plain_jax(x64):
    start, steps = np.zeros((3, 4)), np.random.default_rng(0).normal(size=(5, 4, 4))

    def total(product, steps):
        return jax.lax.scan(lambda A, B: (product(A=A, B=B), None), start, steps)[0].sum()

    def plain(A, B):
        return jax.nn.logsumexp(A[:, :, None] + B, 1)

    found, expected = (
        jax.value_and_grad(total, 1)(product, steps)
        for product in (jax.checkpoint(lambda A, B: LOG_PRODUCT(A=A, B=B)), plain)
    )
    assert_same(found, expected, tolerance=1e-12)


@pytest.mark.full
def test_derivatives_of_any_order(x64):
    def ours(x):
        return sg.contract("(logsumexp) y := x * w[k]", x=x, w=np.arange(3.0))

    def plain(x):
        return jax.nn.logsumexp(x * np.arange(3.0))

    for _ in range(4):
        ours, plain = jax.grad(ours), jax.grad(plain)
        assert_same(ours(0.3), plain(0.3), tolerance=1e-12)


@pytest.mark.full
def test_complex_derivatives_are_those_of_plain_jax(x64):
    A, B = (x + 1j * x[::-1] for x in CASES["matmul"].operands())
    for transform in (jax.grad, jax.jacrev):
        found, expected = (
            transform(lambda A, B, f=f: abs(f(A, B)).sum(), (0, 1))(A, B) for f in (sg.matmul, jnp.matmul)
        )
        assert_same(found, expected, tolerance=1e-12)


def test_without_64_bits_positions_are_narrow_and_a_sum_that_does_not_fit_raises():
    best = jax.jit(lambda x: sg.argeinsum("i->", x, semiring="max_plus")[1]["i"])
    assert_same(best(jnp.array([1.0, 3.0, 2.0])), 1, "int32")
    total = jax.jit(lambda x: sg.contract("s := x[i]", x=x))
    assert_same(total(jnp.array([2**30, 2**30 - 1])), 2**31 - 1, "int32")
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="does not fit int32"):
        total(jnp.array([2**30, 2**30])).block_until_ready()


@pytest.mark.parametrize(
    "function",
    [
        lambda A: sg.matrix_power(A, 5, semiring="max_plus"),
        pytest.param(
            lambda A: sg.marginals("i,ij,j", A[0], A, A[1], semiring="max_plus")[1]["i"],
            marks=pytest.mark.full,
        ),
        pytest.param(
            lambda A: sg.contract(
                "a[0] := A[0,0]; a[t] := a[t-1] * A[0,t]", A=A, semiring="max_plus", dtype=int
            ),
            marks=pytest.mark.full,
        ),
    ],
    ids=["power", "marginals", "recurrence"],
)
def test_without_64_bits_an_infinite_integer_stays_infinite(function):
    least = np.iinfo(np.int32).min
    A = np.array([[1, least], [4, 5]], np.int32)
    expected = np.maximum(function(A), least)
    assert least in expected
    assert_same(jax.jit(function)(A), expected, "int32")


def test_without_64_bits_a_number_never_passes_for_an_infinity():
    product = jax.jit(lambda x: sg.einsum("i,i", x, x, semiring="max_plus", dtype="int64"))
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="does not fit int32"):
        product(jnp.array([-(2**30)])).block_until_ready()


def test_subnormal_numbers_are_kept_although_xla_flushes_them():
    x = np.float32([2.0**-140, 2.0**-141])
    total = jax.jit(lambda x: sg.contract("s := x[i]", x=x))(x)
    assert np.asarray(total).tobytes() == x.sum().tobytes() != bytes(4)


def test_bad_data_raises_from_inside():
    gather = jax.jit(lambda x, p: sg.contract("y[i] := x[p[i]]", x=x, p=p))
    with pytest.raises(jax.errors.JaxRuntimeError, match="leaves its axis"):
        gather(jnp.array([5.0, 7.0]), jnp.array([1, 2])).block_until_ready()
    assert gather(jnp.array([5.0, 7.0]), jnp.array([1, 0])).tolist() == [7, 5]


@pytest.mark.parametrize("assignment", ["=", "+="])
@pytest.mark.parametrize("transform", [jax.jit, lambda function: function], ids=["traced", "concrete"])
def test_writing_into_an_array_is_refused_with_the_spelling_to_use(transform, assignment):
    with pytest.raises(sg.DomainError, match=r"write := or drop out= .* y\.at\["):
        transform(lambda x, y: sg.contract(f"y[i] {assignment} x[i]", x=x, y=y))(jnp.ones(2), jnp.ones(2))


def test_what_only_the_data_can_shape_is_refused():
    with pytest.raises(sg.ShapeError, match="only the data can tell the shape of H"):
        jax.jit(lambda p: sg.contract("H[p[i]] := 1", p=p))(jnp.array([1, 2]))
    with pytest.raises(sg.DomainError, match="n shapes the loops"):
        jax.jit(lambda x, n: sg.contract("s := x[i] (i in 0:$n)", x=x, n=n))(jnp.ones(3), 2)


@pytest.mark.full
def test_each_shard_runs_on_its_device():
    program = """
        import jax
        from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
        from semigemm.runtime.operations.running import Placed
        from tests.devices import assert_same
        from tests.frameworks.calls import LOG_PRODUCT

        runs, run = [], Placed.__call__
        Placed.__call__ = lambda self, *rest: runs.append(self._operation.inputs[0].shape) or run(self, *rest)
        mesh = Mesh(jax.devices("cpu"), "rows")
        A, B = (np.sin(np.arange(4 * n, dtype="f4")).reshape(n, 4) for n in (12, 4))
        whole = lambda A, B: LOG_PRODUCT(A=A, B=B)
        plain = lambda A, B: jax.nn.logsumexp(A[..., None] + B, 1)
        sharded = jax.shard_map(whole, mesh=mesh, in_specs=(P("rows"), P()), out_specs=P("rows"))
        result = jax.jit(sharded)(A, B).block_until_ready()
        assert runs == [(3, 4)] * 4 and len(result.devices()) == 4, runs

        spread = jax.device_put(A, NamedSharding(mesh, P("rows")))
        for function in (sharded, jax.jit(sharded), whole, jax.jit(whole)):
            assert_same(function(spread, B), plain(A, B), tolerance=1e-5)
            found, expected = (jax.grad(lambda *x: f(*x).sum(), (0, 1))(spread, B) for f in (function, plain))
            assert_same(found, expected, tolerance=1e-5)
        print("agreed")
    """
    assert python(program, JAX_NUM_CPU_DEVICES=4, JAX_PLATFORMS="cpu") == "agreed"

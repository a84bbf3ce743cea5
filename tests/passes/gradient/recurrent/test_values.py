"""The gradients of recurrences, against finite differences, loops of PyTorch and the plain-loop model."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import semigemm as sg
from tests.algebras import semiring
from tests.devices import On, assert_same, device_named, seeds
from tests.recurrences import gallery
from tests.recurrences.checks import check_gradients
from tests.recurrences.gallery import GALLERY
from tests.recurrences.generator import Generated

FULL = pytest.mark.full
QUICK = ("viterbi_ragged", "dtw", "cky_by_span", "knapsack", "linear_filter")
DISCRETE = ("edit_distance", "catalan", "fibonacci", "automaton", "optimal_staircases", "shortest_cheapest")
SMOOTH = [name for name in GALLERY if not name.startswith(DISCRETE)]


def grad(on, text, names, operands, **options):
    def call(device, **given):
        return sg.compile(text, device=device, **options).grad(*names, **given)

    return on.call(call, **operands)[1]


def check_entry(on, name, size=7, **options):
    """Each gradient, along a random direction, is the finite difference of the entry's plain loops."""
    entry, rng = GALLERY[name], np.random.default_rng(0)
    operands = entry.operands(size)
    names = [key for key, x in operands.items() if key in ("v", "d") or np.asarray(x).dtype.kind == "f"]
    operands |= {key: operands[key] + 0.3 * rng.random(operands[key].shape) for key in names}  # so no ties

    def total(key, step):
        values = np.asarray(entry.reference(**operands | {key: operands[key] + step}))
        return values[np.isfinite(values)].sum()

    for key, gradient in grad(on, entry.text, names, operands, **entry.options, **options).items():
        step = 1e-6 * rng.normal(size=gradient.shape)
        assert_same(
            (gradient * step).sum() * 1e6, (total(key, step) - total(key, -step)) * 5e5, tolerance=1e-6
        )


@pytest.mark.parametrize("name", [pytest.param(name, marks=() if name in QUICK else FULL) for name in SMOOTH])
def test_the_gallery_matches_finite_differences(on, name):
    check_entry(on, name)


@pytest.mark.parametrize("name", ["forward_ragged", pytest.param("backward_ragged", marks=FULL)])
def test_plain_products_match_finite_differences(on_any, plain, name):
    check_entry(on_any, name, size=4)


@pytest.mark.parametrize(("name", "seed"), seeds("cpu", 3, 300) + seeds("simulator", 2, 60))
def test_generated_recurrences_match_the_model(name, seed):
    check_gradients(Generated(seed, longest=6 if name == "cpu" else 4, smooth=True), On(device_named(name)))


@FULL
@pytest.mark.parametrize("seed", range(300, 400))
def test_generated_recurrences_with_plain_products(on, plain, seed):
    check_gradients(Generated(seed, smooth=True, semirings=["log", "plus_times"]), on)


def tensors(device, dtype=torch.float64, **shapes):
    generator = torch.Generator().manual_seed(0)
    made = {name: torch.randn(shape, dtype=dtype, generator=generator) / 2 for name, shape in shapes.items()}
    return {name: tensor.to(device).requires_grad_() for name, tensor in made.items()}


CHAIN = {"p": (2,), "A": (2, 2), "E": (4, 2)}
STEPS = {"W": (3, 3), "x": (4, 3)}
START = "h[0,j] := x[0,j];  h[t,j] := "
SECOND_ORDER = {
    "network": (START + "h[t-1,i] * W[i,j] |> tanh(_ + x[t,j])", None, STEPS),
    "log": (gallery.FORWARD, "log", CHAIN),
    "max": (gallery.FORWARD, "max_plus", CHAIN),
    "soft warping": (gallery.WARPING, "log", {"x": (3,), "y": (4,)}),
    "mod": (START + "h[t-1,mod(j+i)] * W[i,j] * x[t,j]", None, STEPS),
    "reflect": (START + "h[t-1,reflect(j+3i-4)] * W[i,j] * x[t,j]", None, STEPS),
    "reflect by data": (START + "h[t-1,reflect(j-by[t])] * x[t,j]", None, {"x": (4, 3)}),
    "clamp by data": (START + "h[t-1,clamp(j-by[t])] * x[t,j]", None, {"x": (4, 3)}),
    "gather": (START + "h[t-1,to[j]] * x[t,j]", None, {"x": (4, 3)}),
    "two recurrences": (
        "a[0] := x[0];  a[t] := a[t-1] * x[t];  b[-1] := 1;  b[t] := b[t+1] * a[t] + y[t];  z := b[t] * a[t]",
        None,
        {"x": (4,), "y": (4,)},
    ),
    "positions": ("c[0] := 0;  c[t] := c[t-1] + (by[t] > 0);  z := x[c[t]] * x[t]", None, {"x": (4,)}),
    "scores": (
        "E[t,j] := x[t,k] * W[k,j];  a[0,j] := E[0,j];  a[t,j] := a[t-1,i] * W[i,j] * E[t,j];  z := a[-1,j]",
        "log",
        STEPS,
    ),
    "complex": (START + "conj(h[t-1,i]) * W[i,j] |> _ * abs(x[t,j]) + h[t-1,j]", None, STEPS),
}


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n == "network" else FULL) for n in SECOND_ORDER]
)
def test_first_and_second_derivatives_under_autograd(device, name):
    text, ring, shapes = SECOND_ORDER[name]
    given = tensors(device, torch.complex128 if name == "complex" else torch.float64, **shapes)
    positions = {"by": [0, 2, -1, 1], "to": [2, 0, 0]}
    constants = {key: torch.tensor(at, device=device) for key, at in positions.items() if f"{key}[" in text}
    program = sg.compile(text, semiring=ring)

    def call(*operands):
        return program(**dict(zip(given, operands, strict=True)), **constants)

    assert torch.autograd.gradcheck(call, list(given.values()), nondet_tol=1e-12)
    assert torch.autograd.gradgradcheck(call, list(given.values()), nondet_tol=1e-12)


@FULL
@pytest.mark.parametrize("name", ["expectation", "lexicographic"])
def test_each_field_of_a_tuple_has_a_gradient(device, name):
    shapes = {f"{key}{field}": shape for key, shape in CHAIN.items() for field in (0, 1)}
    program = sg.compile(gallery.FORWARD, semiring=semiring(name))

    def call(*fields):
        return tuple(program(p=fields[:2], A=fields[2:4], E=fields[4:]))

    assert torch.autograd.gradcheck(call, list(tensors(device, **shapes).values()))


def crf(p, A, E):
    a = p + E[:, 0]
    for scores in E.unbind(1)[1:]:
        a = (a[:, :, None] + A).logsumexp(1) + scores
    return a.logsumexp(1)


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 1e-5), pytest.param(torch.float16, 2e-3, marks=FULL)]
)
def test_a_long_chain_keeps_its_operands_dtypes(device, plain, dtype, tolerance):
    given = {
        k: x.detach().to(dtype).requires_grad_()
        for k, x in tensors(device, p=8, A=(8, 8), E=(3, 60, 8)).items()
    }
    doubles = [x.detach().double().requires_grad_() for x in given.values()]
    seed = torch.tensor([1.0, -2.0, 0.0], device=device)
    value = sg.contract(gallery.FORWARD_BATCHED, **given, semiring="log")
    found = torch.autograd.grad(value, list(given.values()), seed.to(dtype))
    expected = torch.autograd.grad(crf(*doubles), doubles, seed.double())
    assert_close(found, tuple(x.to(dtype) for x in expected), rtol=tolerance, atol=tolerance)


def test_ties_go_to_the_path_that_arg_gives(on):
    entry = GALLERY["viterbi_ragged"]
    operands = entry.operands(7)
    operands["E"], operands["A"] = operands["E"] // 8, operands["A"] // 8
    _, indices = on.argcontract(entry.text, **operands, **entry.options)
    expected = np.zeros_like(operands["E"])
    expected[tuple(indices["a"][indices["a"][..., 0] >= 0].T)] = 1
    assert_same(grad(on, entry.text, "pAE", operands, **entry.options)["E"], expected)


@pytest.mark.parametrize("name", ["knapsack", "ctc"])
def test_the_reverse_recurrence_has_as_few_terms_as_the_forward_one(name):
    entry = GALLERY[name]
    operands = entry.operands(60)
    wanted = next(key for key in ("v", "p") if key in operands)
    operands[wanted] = operands[wanted].astype(float)
    program = sg.compile(entry.text, **entry.options)
    assert program.explain(wanted, **operands).terms <= 6 * program.explain(**operands).terms


def test_a_fold_with_no_rule_is_refused():
    program = sg.compile("y[0,j] := x[0,j];  (*) y[t,j] := y[t-1,i] + x[t,j]")
    with pytest.raises(sg.SemiringError, match="reduces an index within a recurrence"):
        program.grad("x", x=np.ones((3, 2)))

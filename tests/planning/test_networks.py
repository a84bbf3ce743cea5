"""Three or more factors: pairwise orders, optimal assignments, and how many kernels they need."""

import random
import tracemalloc

import numpy as np
import pytest

import semigemm as sg
from semigemm.planning import lowering
from tests import algebras, oracle
from tests.algebras import ALGEBRAS, arrays, random_elements, semiring
from tests.devices import assert_same, whole_numbers
from tests.oracle import inf

LENGTHS = dict(zip("abcdef", [2, 3, 4, 2, 3, 2], strict=True))
NETWORKS = ["ab,bc,cd,da->", "ab,ac,ad,a->bd", "abc,cde,efa,b,ff->fa", "ab,cd,e,->ec", "aab,bc,cc,ad->d"]


def factors_of(subscripts, name, dtype, zeros=0.15):
    shapes = [[LENGTHS[label] for label in labels] for labels in subscripts.split("->")[0].split(",")]
    return [random_elements(name, dtype, shape, seed, zeros) for seed, shape in enumerate(shapes)]


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("plus_times", "f8"),
        ("max_plus", "f8"),
        ("min_plus", "i4"),
        ("log", "f8"),
        ("counting_min_plus", "f8"),
    ],
)
def test_value(on, name, dtype):
    for subscripts in NETWORKS:
        factors = factors_of(subscripts, name, dtype)
        result = on.einsum(subscripts, *(arrays(name, x, dtype) for x in factors), semiring=semiring(name))
        expected = arrays(name, oracle.einsum(ALGEBRAS[name], subscripts, *factors), dtype)
        assert_same(result, expected, dtype, algebras.tolerance(name, dtype))


@pytest.mark.parametrize("subscripts", NETWORKS)
@pytest.mark.parametrize("name", ["max_plus", "max_min"])
def test_the_assignment_attains_the_optimum(on, name, subscripts):
    inputs, output = subscripts.split("->")
    factors = [arrays(name, factor, "f8") for factor in factors_of(subscripts, name, "f8")]
    values, indices = on.argeinsum(subscripts, *factors, semiring=name)
    assert_same(values, oracle.einsum(ALGEBRAS[name], subscripts, *factors))
    assert set(indices) == set(inputs) - set(output) - {","}

    at = indices | dict(zip(output, np.indices(values.shape), strict=True))
    picked = [
        x[tuple(at[label] for label in labels)] for x, labels in zip(factors, inputs.split(","), strict=True)
    ]
    attained = {"max_plus": np.sum, "max_min": np.min}[name](np.broadcast_arrays(*picked), axis=0)
    assert_same(np.where(values == -inf, -inf, attained), values)
    for index in indices.values():
        assert_same(index < 0, values == -inf)


def test_a_network_in_index_notation(on_any):
    a, b, c, old = (whole_numbers(seed, 3, 3) for seed in range(4))
    expected = old + abs(2 * a @ b**2 @ c.T)
    text = "D[i,l] += 2 * A[i,j] * B[j,k] ** 2 * C[l,k] |> abs"
    assert_same(on_any.contract(text, D=old, A=a, B=b, C=c), expected)


def test_a_chain_is_contracted_pairwise():
    """Its 20**12 terms could not be visited one by one."""
    text = "C[i0,i11] := " + " * ".join(f"M[i{at},i{at + 1}]" for at in range(11))
    shift = np.roll(np.eye(20), 1, axis=1)
    assert_same(sg.contract(text, M=shift), np.roll(np.eye(20), 11, axis=1))


def test_a_given_path_is_followed():
    tall, wide = np.ones((50, 2)), np.ones((2, 50))
    sizes = []
    for path in ([(0, 1), (0, 1)], [(1, 2), (0, 1)]):
        tracemalloc.start()
        result = sg.einsum(
            "ab,bc,cd->ad", np.ones((2000, 2)), np.tile(wide, 20), np.tile(tall, (20, 1)), optimize=path
        )
        sizes.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert (result == 2000).all()
    assert sizes[0] > 2000 * 1000 * 8 > sizes[1]


def test_intermediates_are_freed():
    block, turn = np.ones((20_000, 8)), np.roll(np.eye(8), 1, axis=1)
    chain = [block, ["n", 0], *(item for at in range(40) for item in (turn, [at, at + 1])), ["n", 40]]
    path = [(0, 1), *((0, last) for last in range(39, 0, -1))]  # always the block, then the next turn
    sg.einsum(*chain, optimize=path)
    tracemalloc.start()
    result = sg.einsum(*chain, optimize=path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert_same(result, block)
    assert block.nbytes <= peak < 4 * block.nbytes


def ladder(count):
    """A chain of tensors with one or two bonds between neighbours, of assorted lengths and in any order."""
    rng = random.Random(0)
    bonds = [[f"b{at}_{n}" for n in range(rng.randint(1, 2))] for at in range(count + 1)]
    legs = [[*bonds[at], *bonds[at + 1]] for at in range(count)]
    lengths = {bond: rng.choice([2, 3, 5, 7, 11]) for group in bonds for bond in group}
    for labels in legs:
        rng.shuffle(labels)
    tensors = [whole_numbers(at, *(lengths[label] for label in labels)) for at, labels in enumerate(legs)]
    return bonds, legs, tensors


def nearest(addends):
    return "(min) m[i] := " + " + ".join(f"(X[i,{at}] - Y[j,{at}])**2" for at in range(addends))


@pytest.mark.parametrize(("addends", "points"), [(7, 500), (7, 4000), (60, 4000)])
def test_a_long_product_that_reduces_only_at_its_end_is_one_step(addends, points):
    x = np.zeros((points, addends))
    (step,) = sg.compile(nearest(addends)).explain(X=x, Y=x).steps
    assert step.terms == points**2


@pytest.mark.parametrize("optimize", ["auto", "greedy", False])
def test_a_large_network_stores_no_large_product_that_reduces_nothing(on, optimize):
    text = nearest(7) + " + A[j,k] + B[k,l] + c[l]"
    x, y, a, b, c = (
        whole_numbers(at, *shape) for at, shape in enumerate([(1100, 7), (1000, 7), (1000, 2), (2, 3), (3,)])
    )
    operands = {"X": x, "Y": y, "A": a, "B": b, "c": c}
    if optimize:  # from left to right, k is reduced while both i and j are kept
        assert sg.compile(text, optimize=optimize).explain(**operands).memory < 10**6
    expected = (((x[:, None] - y) ** 2).sum(2) + (a[:, :, None] + b + c).min((1, 2))).min(1)
    assert_same(on.contract(text, **operands, optimize=optimize), expected)


def test_a_long_product_stores_nothing_large_for_its_gradient():
    torch = pytest.importorskip("torch")
    x, y = (
        torch.linspace(0, 1, 1100, dtype=torch.float64, requires_grad=True),
        torch.linspace(0, 1, 1000).double(),
    )
    text = "(logsumexp) m[i] := " + " + ".join(f"sin(x[i] - {at} * y[j])" for at in range(1, 8))
    found = sg.contract(text, x=x, y=y, memory_limit=10**6)
    expected = sum((x[:, None] - at * y).sin() for at in range(1, 8)).logsumexp(1)
    torch.testing.assert_close(*(torch.autograd.grad(m.sum(), x) for m in (found, expected)))


@pytest.mark.parametrize("name", ["plus_times", "log"])
def test_a_gradient_sums_private_indices_early_too(monkeypatch, name):
    torch = pytest.importorskip("torch")
    terms = []  # of each step that is planned
    monkeypatch.setattr(lowering, "check_countable", lambda title, count: terms.append(count))
    a, b, c = (torch.tensor(whole_numbers(at, 200, 200) / 50, requires_grad=True) for at in range(3))
    found = sg.contract("y := A[i,k] * B[k,j] * C[j,l]", A=a, B=b, C=c, semiring=name)
    expected = (a @ b @ c).sum() if name == "plus_times" else (a.exp() @ b.exp() @ c.exp()).sum().log()
    torch.testing.assert_close(*(torch.autograd.grad(y, (a, b, c)) for y in (found, expected)))
    assert max(terms) == 200**2


def test_a_product_that_reads_too_much_for_one_step_is_stored_in_parts():
    x = whole_numbers(0, 3, 150)
    assert_same(sg.contract(nearest(150), X=x[:2], Y=x[2:]), ((x[:2] - x[2]) ** 2).sum(1))
    large = np.zeros((4000, 150))
    assert len(sg.compile(nearest(150)).explain(X=large, Y=large).steps) == 3


def test_300_steps_need_at_most_8_kernels(on, kernels):
    unused = sg.Semiring("unused elsewhere", max, lambda a, b: a + b + 1, -inf, -1)
    bonds, legs, tensors = ladder(301)
    text = "s := " + " * ".join(f"T{at}[{','.join(labels)}]" for at, labels in enumerate(legs))
    operands = {f"T{at}": tensor for at, tensor in enumerate(tensors)}
    steps = sg.compile(text, semiring=unused, device=on.device).explain(**operands).steps
    assert len(steps) >= 300
    assert len({entry.step.layout for entry in steps}) > 200

    best = 0
    for at, (labels, tensor) in enumerate(zip(legs, tensors, strict=True)):
        ordered = tensor.transpose([labels.index(bond) for bond in bonds[at] + bonds[at + 1]])
        matrix = ordered.reshape(np.prod(ordered.shape[: len(bonds[at])]), -1)
        best = (np.reshape(best, (-1, 1)) + matrix).max(0)
    assert_same(on.contract(text, **operands, semiring=unused), best.max() + 300)
    assert 1 <= len(set(kernels)) <= 8


def test_overflow_in_a_network(on):
    big = np.full((2, 2), 800_000_000, "i4")
    with pytest.raises(OverflowError):
        on.einsum("ab,bc,cd->ad", big, big, big, semiring="min_plus")
    assert_same(on.einsum("ab,bc,cd->ad", big, big, -big, semiring="min_plus"), big)


@pytest.mark.parametrize(("name", "expected"), [("plus_times", [0, 5, 5]), ("max_plus", [-inf, 3, 3])])
@pytest.mark.parametrize("term", ["A[pad(i-1, 1),k] * v[k]", "A[pad(i+a-2, 2),k] * v[k]"])
@pytest.mark.parametrize("stray", [inf, np.nan])
def test_what_pad_leaves_out_of_an_intermediate_stays_out(on_any, name, expected, term, stray):
    text = f"y[i] := {term} * s[i]" + " (a in 1:2)" * ("+a" in term)
    operands = {"A": np.ones((3, 5)), "v": np.ones(5), "s": np.array([stray, 1, 1])}
    assert_same(on_any.contract(text, **operands, semiring=name, optimize=False), expected)

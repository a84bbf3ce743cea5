"""Programs of several statements: their values, their gradients, and the memory that they take."""

import pickle
import re
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import semigemm as sg
from semigemm.passes import bands, blocks
from semigemm.runtime import fitting
from tests.devices import assert_same, whole_numbers
from tests.memories import Card, Inline, Watched, cut_at_random
from tests.nested import without_fusion

NEAREST = """
    D[i,j] := (X[i,k] - C[j,k])**2        # never stored whole
    (argmin) label[i] := D[i,j]
"""


def distances(x, y):
    return ((x[:, None] - y) ** 2).sum(2)


EXAMPLES = {
    "Sinkhorn": (
        "D[i,j] := (X[i,k] - Y[j,k])**2;  (logsumexp) f[i] := (g[j] - D[i,j]) / eps",
        dict(X=(37, 3), Y=(41, 3), g=(41,), eps=()),
        lambda X, Y, g, eps: ((g - distances(X, Y)) / eps).logsumexp(1),
    ),
    "Gaussian": (
        "D[i,j] := (X[i,k] - Y[j,k])**2;  y[i,c] := exp(-D[i,j]) * w[j,c]",
        dict(X=(37, 3), Y=(41, 3), w=(41, 2)),
        lambda X, Y, w: (-distances(X, Y)).exp() @ w,
    ),
    "MaxSim": (
        "S[a,b,q,d] := Q[a,q,k] * P[b,d,k];  (max) m[a,b,q] := S[a,b,q,d];  score[a,b] := m[a,b,q]",
        dict(Q=(7, 9, 2), P=(11, 8, 2)),
        lambda Q, P: torch.einsum("aqk,bdk->abqd", Q, P).amax(3).sum(2),
    ),
    "Chamfer": (
        "D[i,j] := (X[i,k] - Y[j,k])**2; (min) a[i] := D[i,j]; (min) b[j] := D[i,j];"
        "y[i] := b[j] |> _ * a[i] + D[i,0]",
        dict(X=(37, 3), Y=(41, 3)),
        lambda X, Y: (d := distances(X, Y)).amin(0).sum() * d.amin(1) + d[:, 0],
    ),
    "attention": (
        "S[i,j] := q[i,c] * k[j,c];  (logsumexp) Z[i] := S[i,j];  o[i,e] := exp(S[i,j] - Z[i]) * v[j,e]",
        dict(q=(37, 3), k=(41, 3), v=(41, 2)),
        lambda q, k, v: (q @ k.T).softmax(1) @ v,
    ),
}


@pytest.fixture(params=["whole", "in blocks"])
def cut(request, monkeypatch):
    """Makes small temporaries count as large ones."""
    if request.param == "in blocks":
        without_fusion(monkeypatch)
        monkeypatch.setattr(blocks, "_LEAST_SIZE", 0)
        monkeypatch.setattr(blocks, "_RATIO", 1)
        monkeypatch.setattr(bands, "_LEAST_ROWS", 1)
        monkeypatch.setattr(fitting, "_BLOCK", dict.fromkeys(["cpu", "cuda"], (3000, 3000)))
    return request.param == "in blocks"


def leaves(shapes, device):
    generator = torch.Generator().manual_seed(0)
    made = {
        n: torch.rand(shape, generator=generator, dtype=torch.float64) + 0.5 for n, shape in shapes.items()
    }
    return {name: tensor.to(device).requires_grad_() for name, tensor in made.items()}


def assert_close(found, wanted):
    assert_same(torch.as_tensor(found).detach().cpu(), wanted.detach().cpu(), tolerance=1e-10)


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_matches_pytorch_in_value_and_gradient(device, cut, name):
    text, shapes, formula = EXAMPLES[name]
    program, operands = sg.compile(text), leaves(shapes, device)
    assert ("slices" in program.explain(**operands).summary) == cut
    value, wanted = program(**operands), formula(**operands)
    assert_close(value, wanted)
    seed = torch.linspace(1, 2, wanted.numel(), dtype=torch.float64, device=device).reshape(wanted.shape)
    pairs = (torch.autograd.grad(each, list(operands.values()), seed) for each in (value, wanted))
    for found, expected in zip(*pairs, strict=True):
        assert_close(found, expected)

    host = {name: tensor.detach().cpu().numpy() for name, tensor in operands.items()}
    value, gradients = sg.compile(text, device=device).grad(*host, **host)
    assert isinstance(value, np.ndarray) and list(gradients) == list(host)
    assert_close(value, formula(**operands))
    for name, expected in zip(
        host, torch.autograd.grad(formula(**operands).sum(), list(operands.values())), strict=True
    ):
        assert_close(gradients[name], expected)


@pytest.mark.parametrize("name", ["Sinkhorn", "MaxSim"])
def test_a_program_has_second_derivatives(cut, name):
    text, shapes, formula = EXAMPLES[name]
    operands, results = leaves(shapes, "cpu"), []
    first = next(iter(operands.values()))
    for function in (sg.compile(text), formula):
        (slope,) = torch.autograd.grad(function(**operands).square().sum(), first, create_graph=True)
        results.append(torch.autograd.grad(slope.square().sum(), first)[0])
    assert_same(*(result / results[1].abs().max() for result in results), tolerance=1e-10)


def test_the_result_of_grad_has_a_gradient():
    x = torch.tensor([1.0, 2.0], requires_grad=True)
    _, gradients = sg.compile("t[i] := x[i]**2; s := t[i] * x[i]").grad("x", x=x)
    assert_same(torch.autograd.grad(gradients["x"].sum(), x)[0], [6, 12])


def test_gradients_over_log_are_marginals(on):
    program = sg.compile("a[j] := p[i] * A[i,j]; z := a[j] * e[j]", semiring="log", device=on.device)
    p, A, e = np.log([0.3, 0.7]), np.log([[0.9, 0.1], [0.4, 0.6]]), np.log([0.2, 0.5])
    joint = np.exp(p[:, None] + A + e)
    z, marginals = program.grad("A", "e", p=p, A=A, e=e)
    assert_same(
        (z, *marginals.values()),
        (np.log(joint.sum()), joint / joint.sum(), joint.sum(0) / joint.sum()),
        tolerance=1e-12,
    )


def test_equal_gradients_are_arrays_of_their_own():
    _, gradients = sg.compile("y[i] := a[i] + b[i]").grad("a", "b", a=np.ones(2), b=np.ones(2))
    assert_same(tuple(gradients.values()), ([1, 1], [1, 1]))
    assert not np.shares_memory(*gradients.values())


@pytest.mark.parametrize(
    ("text", "names", "match"),
    [
        ("y[i] := x[i] * c", (), "names of operands"),
        ("y[i] := x[i] * c", ("c",), "0-d array"),
        ("y[i] := x[i] * c", ("w",), "the arrays are x"),
        ("x[i] = x[i] * c", ("x",), "one new output"),
        ("y[i] := x[i]; z[i] := c * y[i]; return y, z", ("x",), "one new output"),
        ("(argmax) y := x[i] + c", ("x",), "int64"),
    ],
)
def test_grad_refuses_what_has_no_gradient(text, names, match):
    with pytest.raises(sg.SemigemmError, match=match):
        sg.compile(text).grad(*names, x=np.ones(2), c=2.0)


@pytest.mark.parametrize("dtype", ["f4", "u1"])
def test_nearest_neighbours(on_any, cut, dtype):
    x, c = (whole_numbers(seed, n, 2, low=0, high=250, dtype=dtype) for seed, n in [(0, 31), (1, 29)])
    c[7] = c[3]  # the lowest position wins a tie
    wanted = distances(x.astype(int), c.astype(int)).argmin(1)
    assert_same(
        on_any.call(lambda device, **given: sg.compile(NEAREST, device=device)(**given), X=x, C=c),
        wanted,
        np.int64,
    )


def test_a_position_counts_from_its_ranges_start_and_is_minus_one_for_none(on):
    x = np.array([[5.0, 1.0, 7.0], [np.nan, 0.0, np.nan], [-np.inf] * 3])
    assert_same(on.contract("(argmax) y[i] := x[i,k+0] (k in 1:3)", x=x), [2, -1, -1], np.int64)


def test_several_results_are_a_named_tuple(on):
    x = np.array([1.0, 2.0, 6.0])
    result = on.contract("n := 1 (i in 0:3); m := x[i] |> _ / n; d[i] := x[i] - m; return d, m", x=x)
    assert result._fields == ("d", "m")
    assert_same(pickle.loads(pickle.dumps(result)), ([-2, -1, 3], 3))


def test_a_semiring_governs_only_the_statements_with_no_reducer(on):
    text = "p[i] := A[i,k] * x[k]; (+) s := p[i] * x[i]"
    assert_same(on.contract(text, A=np.array([[1, 5], [2, 0]]), x=np.array([3, 1]), semiring="max_plus"), 23)


def test_a_temporary_may_be_a_tuple():
    text = "t[j] := a[i] * A[i,j]; s := t[j] * a[j] |> f"
    options = {"semiring": "counting_max_plus", "f": lambda best: best.counts}
    assert sg.contract(text, a=[0.0, 0.0], A=np.ones((2, 2)), **options) == 4


def test_arg_is_that_of_the_last_statement(on):
    values, winners = on.argcontract("t[i] := -x[i]; (max) s := t[i]", x=np.array([3.0, 1.0, 2.0]))
    assert_same((values, winners["i"]), (-1, 1))
    with pytest.raises(sg.NotationError, match="no return"):
        sg.argcontract("t[i] := -x[i]; (max) s := t[i]; return s, t", x=[1.0])


def test_statements_read_the_values_from_before_the_call(on_any):
    x, y = np.array([1, 2]), np.array([30, 40])
    assert_same(on_any.contract("x[i] = 0 * x[i]; s := x[i]; return s, x", x=x.copy()), (3, [0, 0]))
    result = on_any.contract("x[i] = y[i]; y[i] = x[i]; y[0] += x[1]; return x, y", x=x, y=y)
    assert result.x is x and result.y is y
    assert_same((x, y), ([30, 40], [3, 2]))


def test_a_refused_program_writes_nothing(on):
    x, y = np.int8([1, 2]), np.int8([3, 100])
    with pytest.raises(OverflowError):
        on.contract("x[i] = y[i]; y[i] = 2 * y[i]", x=x, y=y)
    assert_same((x, y), ([1, 2], [3, 100]))


def test_writes_have_gradients():
    x = torch.tensor([1.0, 2.0], requires_grad=True)
    a, b, count = torch.ones(2), 2 * x, torch.zeros(1, dtype=torch.int64)
    sg.contract(
        "a[i] += b[i] * x[i]; b[i] = a[i] * x[i]**3; count[0] += x[i] > 1", x=x, a=a, b=b, count=count
    )
    assert_same((count, torch.autograd.grad((a + b).sum(), x)[0]), ([1], [7, 20]))


def test_a_step_of_k_means(on):
    text = NEAREST + "n[label[i]] := 1; total[label[i],k] := X[i,k]; mean[j,k] := total[j,k] / n[j]"
    x = np.array([[0.0, 0.0], [9.0, 9.0], [2.0, 0.0], [9.0, 7.0]])
    assert_same(on.contract(text, X=x, C=x[:2].copy()), [[1, 0], [9, 8]])


def test_equal_work_is_done_once(cut):
    text = NEAREST + "E[a,b] := (X[a,c] - C[b,c])**2; (min) d[a] := E[a,b]; return label, d"
    x, c = whole_numbers(0, 31, 2), whole_numbers(1, 29, 2)
    program, alone = sg.compile(text), sg.compile(NEAREST)
    assert len(program.explain(X=x, C=c).steps) == len(alone.explain(X=x, C=c).steps)
    assert_same(program(X=x, C=c), (distances(x, c).argmin(1), distances(x, c).min(1)))
    twice = sg.contract("a[i] := 2 * x[i]; b[j] := 2 * x[j]; return a, b", x=[1])
    assert_same(twice, ([2], [2]))
    assert not np.shares_memory(*twice)


READERS = {
    "(max) y[i] := D[i,j] + D[j,i]": lambda d, p: (d + d.T).max(1),
    "y[i] := D[i,p[i]]": lambda d, p: d[np.arange(len(d)), p],
    "y[j] := abs(D[i+1,j] - D[i,j])": lambda d, p: abs(np.diff(d, axis=0)).sum(0),
    "y := D[i+a,j+b]**2 (a in 0:3, b in 0:3)": lambda d, p: sum(
        (d[a : 10 + a, b : 10 + b] ** 2).sum() for a in range(3) for b in range(3)
    ),
    "y[i] := D[i,j] |> _ - D[i,i]": lambda d, p: d.sum(1) - np.diag(d),
    "y[p[i]] := D[i,j]": lambda d, p: np.bincount(p, d.sum(1)),
    "E[i,p[j]] := D[i,j]; (max) y[i] := E[i,c]": lambda d, p: np.array(
        [np.bincount(p, row).max() for row in d]
    ),
    "y[i] := D[pad(i-1,1),j] + D[i,j]": lambda d, p: np.convolve(d.sum(1), [1, 1])[:-1],
}


@pytest.mark.parametrize("manner", ["in place", "streamed", "executor"])
@pytest.mark.parametrize("reader", READERS)
def test_any_reader_of_a_large_temporary_under_any_cut(monkeypatch, reader, manner):
    monkeypatch.setattr(blocks, "_LEAST_SIZE", 0)
    monkeypatch.setattr(blocks, "_RATIO", 1)
    x, p = whole_numbers(0, 12, 2), np.arange(12) * 5 % 11
    options = {
        "device": (Card if manner == "streamed" else Watched)("simulator"),
        "executor": Inline() if manner == "executor" else None,
    }
    program = sg.compile(f"(+) D[i,j] := X[i,k] * X[j,k] + i * k; {reader}", **options)
    with cut_at_random(len(reader), copied=manner != "in place"):
        found = program(X=x, **({"p": p} if "p[" in reader else {}))
    assert_same(found, READERS[reader](x @ x.T + np.arange(12)[:, None], p))


def test_a_fault_in_a_late_block_leaves_the_output_alone(cut):
    x, y = np.ones((40, 2), "i1"), np.zeros(40, "i8")
    x[-1] = 100
    with pytest.raises(OverflowError):
        sg.contract("D[i,j] := X[i,0] * X[j,1]; y[i] = D[i,j]", X=x, y=y)
    assert not y.any()


@pytest.mark.parametrize("gradients", [False, True])
@pytest.mark.parametrize(
    "reader",
    [
        "y[i] := exp(-D[i,j]) * X[j,0]",
        "(min) y[i] := D[i,j]",
        "y[i] := X[j,0] |> _ * D[i,i]",
    ],
)
def test_a_large_temporary_is_never_stored_whole(reader, gradients):
    x = np.random.default_rng(0).random((3000, 3))  # D would take 72 MB
    program, operands = sg.compile(f"D[i,j] := (X[i,k] - Y[j,k])**2; {reader}"), {"X": x, "Y": x[::-1]}
    call = (lambda: program.grad("X", "Y", **operands)) if gradients else (lambda: program(**operands))
    call()
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 1e4 < peak < 2e7


def test_a_program_keeps_to_its_memory_limit():
    backend, x = Watched(), whole_numbers(0, 200, 2)
    assert_same(
        sg.contract(NEAREST, X=x, C=x[::2], device=backend, memory_limit=20_000),
        distances(x, x[::2]).argmin(1),
    )
    assert 0 < backend.peak <= 20_000
    with pytest.raises(sg.ShapeError, match="memory_limit"):
        sg.contract(NEAREST, X=x, C=x, memory_limit=1000)


def test_a_program_on_an_executor_and_on_dask_arrays():
    import dask.array as da

    x, c = whole_numbers(0, 50, 4), whole_numbers(1, 30, 4)
    with ThreadPoolExecutor(2) as pool:
        assert_same(
            sg.contract(NEAREST, X=x, C=c, executor=pool, memory_limit=9000), distances(x, c).argmin(1)
        )
    lazy = sg.contract(NEAREST, X=da.from_array(x, chunks=(20, 3)), C=da.from_array(c, chunks=7))
    assert isinstance(lazy, da.Array)
    assert_same(lazy.compute(), distances(x, c).argmin(1), np.int64)


def test_dask_makes_a_temporary_in_chunks_of_its_own_size():
    import dask
    import dask.array as da

    x = whole_numbers(0, 1000, 2)  # D would take 8 MB
    with dask.config.set({"array.chunk-size": "500kB", "scheduler": "synchronous"}):
        lazy = sg.contract(NEAREST, X=da.from_array(x, chunks=-1), C=x[::-1])
        assert_same(lazy.compute(), distances(x, x[::-1]).argmin(1), np.int64)
        tracemalloc.start()
        lazy.compute()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 4e6


def test_a_program_is_explained_shown_and_pickled():
    program, x = pickle.loads(pickle.dumps(sg.compile(NEAREST))), whole_numbers(0, 5, 2)
    assert_same(program(X=x, C=x), distances(x, x).argmin(1))
    explanation = program.explain(X=x, C=x)
    assert [step.name[:8] for step in explanation.steps] == ["D[i,j] :", "(argmin)"]
    assert explanation.summary.startswith("int64 on cpu: 75 terms")
    assert "label" in explanation._repr_html_() and "label" in program._repr_latex_()
    assert program.source(X=x, C=x).count("def ") >= 2


def test_a_name_cannot_be_both_given_and_defined():
    with pytest.raises(sg.NotationError, match="D is both given"):
        sg.contract(NEAREST, X=np.ones((2, 2)), C=np.ones((2, 2)), D=np.ones((2, 2)))


def test_a_scalar_result_is_a_position_only_with_a_dollar():
    v = np.array([3.0, 1.0, 2.0])
    assert sg.contract("(argmin) l := v[i]; y := v[$l]", v=v) == 1
    with pytest.raises(sg.NotationError, match=r"(?s)l is an index here.*write \$l"):
        sg.contract("(argmin) l := v[i]; y := v[l]; return l, y", v=v)


def test_a_temporarys_limits_mean_what_they_meant_where_it_was_made(on):
    far = np.int32([[2**31 - 1], [3]])
    assert_same(on.contract("(min) d[i] := D[i,k]; y[i] := d[i] + 0.5", D=far), [np.inf, 3.5])
    assert_same(on.contract("(min) d[i] := D[i,k]; n := d[i] == 2147483647", D=far), 1)
    assert_same(on.contract("t[i] := D[i,0]; (min) y[i] := t[i] + 0.5", D=far), [2**31 - 0.5, 3.5])


def test_labels_are_followed_through_a_temporary():
    import pandas as pd

    text, table = (
        "B[i,j] := 2 * A[i,j]; y[i] := B[i,k] * x[k]",
        pd.DataFrame([[1.0, 2.0]], columns=["a", "b"]),
    )
    assert_same(sg.contract(text, A=table, x=pd.Series([1.0, 10.0], index=["a", "b"])), [42])
    with pytest.raises(sg.ShapeError, match="labels"):
        sg.contract(text, A=table, x=pd.Series([1.0, 10.0], index=["b", "a"]))


@pytest.mark.parametrize("squarings", [2, 9])
def test_blocks_do_not_multiply_the_work(squarings):
    n, steps = 700, "".join(f"T{k + 1}[i,j] := T{k}[i,l] * T{k}[l,j]; " for k in range(squarings))
    program = sg.compile(f"T0[i,j] := sin(x[i] * x[j]); {steps}y := T{squarings}[i,j]")
    plan = program.explain(x=np.zeros(n))
    assert sum(step.terms for step in plan.steps) < 2 * squarings * n**3
    assert all(int(count.replace(",", "")) <= 16 for count in re.findall(r"into ([\d,]+) slices", str(plan)))


@pytest.mark.parametrize("limit", [3_000, 4_000, 5_000])
def test_temporaries_share_the_memory_limit(limit):
    steps = "".join(f"t{k + 1}[i] := t{k}[i] * 2; " for k in range(6))
    text = f"{steps}y := {' + '.join(f't{k + 1}[i]' for k in range(6))}"
    assert sg.contract(text, t0=np.ones(100), memory_limit=limit) == 12_600


def test_dask_refuses_a_temporary_as_a_position():
    import dask.array as da

    with pytest.raises(sg.NotationError, match="l decides which chunks"):
        sg.contract("(argmin) l := X[i,0]; y[k] := X[$l,k]", X=da.ones((9, 2), chunks=(4, 1)))


def test_what_reads_no_tracked_tensor_stays_out_of_autograd():
    import torch

    x, calls = torch.tensor([3.0], requires_grad=True), torch.zeros(1)
    for _ in range(2):
        sg.contract("k[i] += 1; y := x[i]**2 * k[i]", x=x, k=calls).backward()
    assert (calls.requires_grad, calls.item(), x.grad.item()) == (False, 2, 6)  # k is read as it was


def test_autograd_refuses_a_write_before_any_is_made():
    import torch

    x, out = torch.ones(2, requires_grad=True), torch.zeros(2)
    with pytest.raises(RuntimeError, match="leaf Variable"):
        sg.contract("o[i] = 1 + x[i]; x[i] = 2 * x[i]", x=x, o=out)
    assert not out.any()

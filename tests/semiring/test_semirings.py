"""The catalogue, users' semirings, and the tracing of their functions."""

import math
import operator

import numpy as np
import pytest

import semigemm as sg
from tests import algebras, oracle
from tests.algebras import ALGEBRAS, arrays, random_elements, semiring
from tests.devices import assert_same, python, whole_numbers
from tests.oracle import Algebra, inf, nan

A, B = whole_numbers(1, 3, 4), whole_numbers(2, 4, 5)


def natural_dtype(name):
    return {"boolean": "bool", "gf2": "bool", "modulo_7": "int32"}.get(name, "float64")


def test_the_catalogue():
    assert set(oracle.ALGEBRAS) <= set(sg.semirings)
    assert all(isinstance(sg.semirings[name], sg.Semiring) for name in oracle.ALGEBRAS)
    with pytest.raises(TypeError):
        sg.semirings["mine"] = sg.semirings["max_plus"]


@pytest.mark.parametrize("name", ALGEBRAS)
@pytest.mark.parametrize("depth", [0, 6])
def test_product(on_any, name, depth):
    dtype = natural_dtype(name)
    a, b = random_elements(name, dtype, (3, depth), 1), random_elements(name, dtype, (depth, 4), 2)
    result = on_any.matmul(arrays(name, a, dtype), arrays(name, b, dtype), semiring=semiring(name))
    expected = arrays(name, oracle.einsum(ALGEBRAS[name], "ik,kj->ij", a, b), dtype)
    assert_same(result, expected, dtype, algebras.tolerance(name, dtype))


@pytest.mark.parametrize("name", ["min_plus", "log", "gf2", "modulo_7", "counting_max_plus", "expectation"])
def test_scatter_combines_by_plus(on_any, name):
    dtype, algebra, bins = natural_dtype(name), ALGEBRAS[name], np.arange(40) ** 2 % 5
    old, terms = random_elements(name, dtype, (5,), 1), random_elements(name, dtype, (40,), 2)
    operands = {"H": arrays(name, old, dtype), "w": arrays(name, terms, dtype), "bin": bins}
    result = on_any.contract("H[bin[n]] += w[n]", **operands, semiring=semiring(name))
    expected = oracle.loop(
        algebra, [5], [41], lambda i, n: old[i] if n == 40 else [None, terms[n]][int(bins[n] == i)]
    )
    assert_same(result, arrays(name, expected, dtype), dtype, algebras.tolerance(name, dtype))


@pytest.mark.parametrize("name", ALGEBRAS)
def test_laws_hold(name):
    chosen = semiring(name) if name in algebras.USERS else sg.semirings[name]
    elements = algebras.samples(name, natural_dtype(name))
    chosen.check_laws(elements[:: max(1, len(elements) // 4)])


@pytest.mark.parametrize(
    ("algebra", "law"),
    [
        (Algebra(lambda a, b: a + b + a * b * (a - b), operator.mul, 0, 1), "commut"),
        (Algebra(operator.add, operator.add, 0, 0), "distribut"),
        (Algebra(max, operator.add, 0, 0), "identity"),
        (Algebra(max, operator.mul, -inf, 1), "distribut"),
    ],
)
def test_a_broken_law_is_shown(algebra, law):
    with pytest.raises(sg.SemiringError, match=law) as caught:
        sg.Semiring("broken", *algebra).check_laws([-11.0, 13.0, 17.0])
    assert any(sample in str(caught.value) for sample in ("11", "13", "17"))


def test_a_false_claim_to_commute_is_shown():
    with pytest.raises(sg.SemiringError, match="commut"):
        claimed = sg.Semiring("triangular", *ALGEBRAS["triangular"], fields=("p", "q", "r"))
        claimed.check_laws([(1, 2, 3), (2, 1, 1)])


def clipped(x, low=-5, high=5):
    return min(max(x, low), high)


def nested_branches(a, b):
    if a < 0:
        return -b if b > 2 else a
    if 1 <= b < 6 and not a > 3:
        return a * b
    return a - b


def fixed_loop(a, b):
    for power in range(3):
        a = a + b**power
    return a


TIMES = {
    "helper": lambda a, b: clipped(a - b),
    "nested branches": nested_branches,
    "fixed loop": fixed_loop,
    "np.where": lambda a, b: np.where((a > b) | (b == 0), a, 2 * b),
    "ufuncs": lambda a, b: np.copysign(np.sqrt(np.abs(a)), b) + np.square(np.floor(b / 4)),
    "one-sided clip": lambda a, b: np.clip(a, 0, None) - np.clip(b, None, 2),
    "floor division": lambda a, b: a // 4 + b % -3,
    "max of three": lambda a, b: max(a, b, 1) - abs(b),
}


@pytest.mark.parametrize("name", TIMES)
def test_what_can_be_traced(on_any, name):
    result = on_any.contract("C[i,j] := f(A[i,k], B[k,j])", A=A, B=B, f=TIMES[name])
    expected = oracle.einsum(Algebra(operator.add, TIMES[name], 0, 1), "ik,kj->ij", A, B)
    assert_same(result, expected, tolerance=1e-12)


def halving(a, b):
    while a > 1:
        a = a / 2
    return a + b


@pytest.mark.parametrize(
    ("plus", "advice"),
    [
        (lambda a, b: math.log(math.exp(a) + math.exp(b)), r"np\.|numpy"),
        (lambda a, b: float(a) + b, r"np\.|numpy|float"),
        (halving, "loop"),
        (lambda a, b: round(a + b, 2), "round 2 arguments"),
        (lambda a, b: pow(a, b, 7), "pow 3 arguments"),
        (lambda a, b: (a > 0) + (b > 0), "two conditions"),
        (lambda a, b: None, "None"),
        (lambda a, b: (a, b), "tuple|fields"),
        (lambda a: a, "argument"),
        ("max", "function|callable"),
    ],
)
def test_what_cannot_be_traced(plus, advice):
    with pytest.raises(sg.SemiringError, match=advice):
        sg.Semiring("untraceable", plus, operator.add, -inf, 0)


def test_a_function_that_treats_traces_differently_is_caught():
    def sly(a, b):
        return a + b if isinstance(a, int | float | np.number) else a - b

    with pytest.raises(sg.SemiringError):
        sg.Semiring("sly", max, sly, -inf, 0)


def test_builtin_max_propagates_nan(on_any):
    for values in ([nan, 1], [1, nan]):
        assert np.isnan(on_any.einsum("k,k->", np.array(values), np.ones(2), semiring=semiring("widest")))


def test_constants_that_compare_equal_are_kept_apart():
    def signed_by(zero):
        return sg.Semiring("signed", max, lambda a, b: a + b + a * b * np.copysign(1, zero), -inf, 0)

    results = [sg.einsum("k,k->", np.ones(1), np.ones(1), semiring=signed_by(zero)) for zero in (0.0, -0.0)]
    assert results == [3, 1]


def test_a_users_copy_gets_the_same_kernel():
    def specs(text, **options):
        plan = sg.compile(text, **options).explain(A=A, B=B)
        return [(entry.step.spec, entry.launch.schedule) for entry in plan.steps]

    product, copy = "C[i,j] := A[i,k] * B[k,j]", sg.Semiring("copy", max, lambda a, b: a + b, -inf, 0)
    built_in = specs(product, semiring="max_plus")
    assert specs(product, semiring=copy) == built_in
    assert specs("(max) C[i,j] := A[i,k] + B[k,j]") == built_in
    assert specs(product, semiring="min_plus") != built_in


def test_a_name_decides_nothing():
    impostor = sg.Semiring("max_plus", min, operator.add, inf, 0)
    for chosen, reduce in [("max_plus", np.max), (impostor, np.min)]:
        assert_same(sg.matmul(A, B, semiring=chosen), reduce(A[:, :, None] + B, axis=1))


def test_the_registry():
    program = """
        def dot():
            return int(sg.einsum("k,k->", np.array([1.0, 5]), np.ones(2), semiring="mine"))

        sg.register_semiring(sg.Semiring("mine", max, lambda a, b: a + b, -np.inf, 0))
        lowest = sg.Semiring("mine", min, lambda a, b: a + b, np.inf, 0)
        try:
            sg.register_semiring(lowest)
        except sg.SemiringError as error:
            print("replace" in str(error), dot())
        sg.register_semiring(lowest, replace=True)
        print(sg.semirings["mine"] is lowest, dot())
    """
    assert python(program).split() == ["True", "6", "True", "2"]


def test_a_tuple_result_has_named_fields():
    result = sg.matmul((A, 2 * A), (B, 3 * B), semiring=semiring("expectation"))
    assert_same(result.mass, A @ B)
    assert_same(result.moment, 5 * A @ B)


def test_a_tuple_output_is_combined_by_plus(on_any):
    old = np.full((3, 5), 6.0), np.full((3, 5), 10.0)
    sums = A[:, :, None] + B
    best = np.maximum(sums.max(1), 6)
    on_any.contract("C[i,j] += A[i,k] * B[k,j]", C=old, A=A, B=B, semiring="counting_max_plus")
    assert_same(old, (best, (sums == best[:, None]).sum(1) + 10 * (best == 6)))


@pytest.mark.parametrize("operand", [(A,), (A, A, A), (A, A[:2])], ids=["too few", "too many", "ragged"])
def test_a_malformed_tuple_is_refused(operand):
    with pytest.raises(sg.SemigemmError):
        sg.matmul(operand, (B, B), semiring=semiring("expectation"))


def test_counting_plain_arrays(on_any):
    a = np.array([[1, 2, 2], [inf, inf, inf]], "f4")
    values, counts = on_any.matmul(a, np.array([1, 0, 0], "f4"), semiring="counting_min_plus")
    assert_same(values, [2, inf], np.float32)
    assert_same(counts, [3, 0], np.float64)


def test_counts_take_the_operands_dtype(on_any):
    a = np.array([4, 4], "i4"), np.array([2**53, 1], "i8")
    values, counts = on_any.einsum("k->", a, semiring="counting_max_plus")
    assert_same(values, 4, np.int32)
    assert_same(counts, 2**53 + 1, np.int64)


@pytest.mark.parametrize("subscripts", ["kj,ik->ij", "ab,cd,bc->ad", "ab,bc,ca,a->", "a,b,a->b"])
def test_factors_that_do_not_commute(on, subscripts):
    lengths = {"a": 2, "b": 5, "c": 2, "d": 3, "i": 9, "j": 1, "k": 3}
    shapes = [[lengths[label] for label in labels] for labels in subscripts.split("->")[0].split(",")]
    factors = [random_elements("triangular", "f8", shape, seed) for seed, shape in enumerate(shapes)]
    operands = [arrays("triangular", factor, "f8") for factor in factors]
    expected = arrays("triangular", oracle.einsum(ALGEBRAS["triangular"], subscripts, *factors), "f8")
    assert_same(on.einsum(subscripts, *operands, semiring=semiring("triangular")), expected)


def test_max_times_refuses_negative_input(on_any):
    negative = abs(B)
    negative[-1, -1] = -1
    with pytest.raises(sg.DomainError, match="negative"):
        on_any.matmul(abs(A), negative, out=np.ones((3, 5)), semiring="max_times")


def _clipped(x):
    return max(0, x) * 2


def test_builtin_extrema_propagate_nan_through_helpers_and_cost_no_branches():
    def largest(a, b):
        return max(*(min(a, b + step) for step in range(20)), _clipped(a))

    result = sg.contract(
        "y[i] := f(x[i], 1) + g(z[i])", x=[3.0, np.nan, 1], z=[1.0, 1, np.nan], f=largest, g=_clipped
    )
    np.testing.assert_array_equal(result, [8, np.nan, np.nan])


def test_samples_for_the_laws():
    sg.semirings["counting_max_plus"].check_laws(np.array([[1, 2], [3, 1]]))
    with pytest.raises(sg.SemiringError, match="list"):
        sg.semirings["max_plus"].check_laws(5)


@pytest.mark.parametrize(
    ("text", "functions", "expected"),
    [
        ("s := x[i] |> f |> g", {"f": lambda e: e.moment / e.mass, "g": lambda mean: mean + 1}, 3.5),
        ("s := x[i] |> f |> g", {"f": lambda e: (e.moment, e.mass), "g": lambda e: e.mass}, 10),
        ("s := x[i] |> f(3, _)", {"f": lambda scale, e: scale * e.moment}, 30),
        ("s := f(x[g(2 * i)]) (i in 0:2)", {"f": lambda e: (e.moment, 1), "g": lambda at: at // 2}, (10, 2)),
    ],
)
def test_functions_take_elements_and_numbers(text, functions, expected):
    x = np.array([1.0, 3]), np.array([2.0, 8])
    assert_same(sg.contract(text, x=x, **functions, semiring=semiring("expectation")), expected)


def test_a_function_takes_an_element_always_or_never():
    operands = {"x": (A[0], A[1]), "f": lambda element, scale: scale * element.mass}
    with pytest.raises(sg.NotationError, match="f is used with different arguments"):
        sg.contract("s := f(x[i], 2) |> f(2, _)", **operands, semiring=semiring("expectation"))


def test_a_function_of_no_arguments():
    assert_same(sg.contract("y[i] := x[i] * f()", x=[1, 2], f=lambda: 3), [3, 6])


def test_the_fields_of_an_output_may_interleave_but_not_overlap(on_any):
    memory, options = np.zeros((3, 2)), {"A": np.full((3, 4), 7.0), "semiring": "counting_max_plus"}
    with pytest.raises(sg.ShapeError, match=r"C.values and C.counts .* share memory"):
        on_any.contract("C[i] = A[i,k]", C=(memory[:, 0], memory.ravel()[3:]), **options)
    on_any.contract("C[i] = A[i,k]", C=(memory[:, 0], memory[:, 1]), **options)
    assert_same(memory, [[7, 4]] * 3)


def test_each_field_keeps_its_own_dtype_through_a_function(on_any):
    def counted(statement, f=lambda e: e.counts, **keywords):
        return on_any.contract(statement, f=f, semiring="counting_min_plus", **keywords)

    a, c = ((np.int32([1]), np.array([count])) for count in (2.0, 2.5))
    assert counted("y[i] := A[i] |> f(_) + f(c[i])", A=a, c=c) == [4.5]
    narrow = np.int8([100]), np.int8([1])
    assert (
        counted("y := f(A[i]) * w[i]", lambda e: (e.values * 2, e.counts), A=narrow, w=np.ones(1))[0] == 201
    )
    assert_same(counted("y := A[k] |> f", A=np.zeros(3), dtype="f4"), 3, np.float64)
    assert_same(counted("y := A[k] |> f", A=(np.float16([1]), np.float32([70_000]))), 70_000, np.float32)

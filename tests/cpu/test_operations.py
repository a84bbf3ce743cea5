"""Every scalar operation, in scalar and in vector kernels, against NumPy."""

import numpy as np
import pytest

from semigemm.cpu import backend
from semigemm.cpu.schedule import Schedule
from semigemm.planning.step import Axis, KernelSpec, Layout, Step, Store
from semigemm.runtime.backend import Frame, Preferences
from semigemm.scalar.build import TRUE, apply, cast, const, where
from semigemm.scalar.dtypes import INTEGERS, computed_in
from semigemm.scalar.evaluate import evaluate
from semigemm.scalar.expr import node
from semigemm.scalar.operations import OPERATIONS
from semigemm.semiring.accumulator import reducing

SCALAR = Schedule("scalar", whole=True)
VECTOR = Schedule("outputs", lanes=8, whole=True)
both = pytest.mark.parametrize("schedule", [SCALAR, VECTOR], ids=["scalar", "vector"])
AT = node("form", (), "int64", 0)


def element(buffer, dtype):
    return node("load", (AT,), computed_in(dtype), buffer)


def elementwise(values, inputs, schedule, dtypes=None):
    """Evaluates expressions of `element`s in one kernel. `dtypes` are those of all the buffers."""
    dtypes = dtypes or [*(x.dtype.name for x in inputs), *(value.dtype for value in values)]
    outputs = [np.zeros(len(inputs[0]), dtype.replace("bfloat", "uint")) for dtype in dtypes[len(inputs) :]]
    stores = tuple(Store(at, AT, value) for at, value in enumerate(values, len(inputs)))
    zero = const(0, "int32")
    spec = KernelSpec(tuple(dtypes), (), ("output",), (), (), (zero,), TRUE, reducing("add", zero), stores)
    addresses = {str(at): array.ctypes.data for at, array in enumerate([*inputs, *outputs])}
    step = Step(spec, Layout((0,), (Axis(len(inputs[0]), (1,)),), (), (), ()), tuple(addresses), ())
    backend.get().prepare(step, Preferences(schedule))(Frame(addresses, {}, 0, None))
    return outputs


def pairs(numbers, dtype):
    return [grid.ravel() for grid in np.meshgrid(*[np.array(numbers, dtype)] * 2)]


def check(values, inputs, schedule, rtol=0):
    leaves = {element(at, x.dtype.name): x for at, x in enumerate(inputs)}
    results = zip(values, elementwise(values, inputs, schedule), evaluate(values, leaves), strict=True)
    for value, found, expected in results:
        if rtol:
            np.testing.assert_allclose(found, expected, rtol=rtol, atol=1e-37, err_msg=repr(value))
        else:
            np.testing.assert_array_equal(found, expected, err_msg=repr(value), strict=True)


@both
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_floats(dtype, schedule):
    inputs = pairs([np.nan, -np.inf, -7.25, -1, -0.5, -0.0, 0, 1e-20, 0.3, 1, 2.5, 3.5, 100, np.inf], dtype)
    x, y = element(0, dtype), element(1, dtype)
    names = [
        name
        for name, operation in OPERATIONS.items()
        if operation.source and operation.rule not in ("bits", "where") and name not in ("quot", "decay")
    ]
    values = [apply(name, *(x, y)[: OPERATIONS[name].arity]) for name in names]
    values += [where(apply("lt", x, y), x, 2), apply("decay", apply("neg", apply("abs", x)))]
    check(values, inputs, schedule, rtol=8 * np.finfo(dtype).eps * (1 + 10 * (dtype == "float64")))


@both
@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64", "uint64"])
def test_integers(dtype, schedule):
    info = np.iinfo(dtype)
    inputs = pairs([info.min, info.min + 1, -3 if info.min else 9, 0, 1, 2, 7, info.max - 1, info.max], dtype)
    x, y = element(0, dtype), element(1, dtype)
    binary = "add", "sub", "mul", "max", "min", "lt", "le", "eq", "ne", "and", "or", "xor"
    small = apply("and", y, 7)
    values = [
        *(apply(name, x, y) for name in binary),
        *(apply(name, x) for name in ("neg", "abs", "not")),
        *(apply(name, x, small) for name in ("shl", "shr")),
        *(apply(name, x, apply("add", small, 1)) for name in ("quot", "rem")),
        apply("lt", apply("add", x, y), x),  # the sum wraps before it is compared
        *(cast(x, other) for other in ("bool", "int16", "uint8", "int64", "uint64", "float32", "float64")),
    ]
    check(values, inputs, schedule)


@both
def test_booleans_and_casts_from_floats(schedule):
    inputs = [*pairs([False, True], "bool"), np.array([0.0, 2.75, 99.5, 127.0])]
    x, y, number = element(0, "bool"), element(1, "bool"), element(2, "float64")
    values = [apply(name, x, y) for name in ("and", "or", "xor", "lt", "le", "eq", "ne")]
    values += [apply("not", x), where(x, y, apply("not", y)), cast(x, "int8"), cast(x, "float32")]
    check([*values, *(cast(number, dtype) for dtype in (*INTEGERS, "float32"))], inputs, schedule)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_vector_exp_and_log_are_within_two_ulps_over_the_whole_range(dtype):
    info, random = np.finfo(dtype), np.random.default_rng(0)
    reach = np.log(float(info.smallest_subnormal)) - 3, np.log(float(info.max)) + 3
    powers = np.concatenate([random.uniform(*reach, 50_000), random.normal(0, 1, 50_000)]).astype(dtype)
    patterns = random.integers(1, np.array(info.max).view(f"int{info.bits}"), 50_000, f"int{info.bits}")
    numbers = np.concatenate([patterns.view(dtype), random.uniform(0.5, 2, 50_000).astype(dtype)])
    x, y = element(0, dtype), element(1, dtype)
    found = elementwise([apply("exp", x), apply("log", y), apply("log1p", y)], [powers, numbers], VECTOR)
    with np.errstate(all="ignore"):
        exact = (
            np.exp(np.longdouble(powers)),
            np.log(np.longdouble(numbers)),
            np.log1p(np.longdouble(numbers)),
        )
        for result, expected in zip(found, exact, strict=True):
            np.testing.assert_array_max_ulp(result, expected.astype(dtype), 2)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_other_vector_functions_are_within_four_ulps(dtype):
    random = np.random.default_rng(0)
    spread = random.choice([-1, 1], 60_000) * np.exp(random.uniform(-40, 15, 60_000))
    near_zeros = np.pi / 2 * random.integers(-60_000, 60_000, 20_000)
    angles = np.concatenate([spread, near_zeros, random.normal(0, 2, 40_000)]).astype(dtype)
    exponents = random.normal(0, 3, len(angles)).astype(dtype)
    x, y = element(0, dtype), element(1, dtype)
    values = [*(apply(name, x) for name in ("expm1", "tanh", "sin", "cos")), apply("pow", x, y)]
    wide = np.longdouble(angles)
    with np.errstate(all="ignore"):
        exact = np.expm1(wide), np.tanh(wide), np.sin(wide), np.cos(wide), wide**exponents
        for result, expected in zip(elementwise(values, [angles, exponents], VECTOR), exact, strict=True):
            assert np.array_equal(np.isnan(result), np.isnan(expected))
            np.testing.assert_array_max_ulp(*np.nan_to_num([result, expected.astype(dtype)]), 4)


@both
def test_every_float16_is_loaded_and_stored_exactly(schedule):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        ties = ((np.float64(halves) + np.nextafter(halves, np.float16(np.inf))) / 2).astype(np.float32)
        singles = [ties, np.nextafter(ties, 0), np.float32(halves) * np.float32(1.0004), ties * 1000]
        expected = [np.float32(halves), *(x.astype(np.float16) for x in singles)]
    values = [element(0, "float16"), *(element(at, "float32") for at in range(1, 5))]
    dtypes = ["float16", *["float32"] * 5, *["float16"] * 4]
    for found, right in zip(elementwise(values, [halves, *singles], schedule, dtypes), expected, strict=True):
        np.testing.assert_array_equal(found, right, strict=True)


@both
def test_bfloat16_rounds_to_even(schedule):
    singles = np.array([0x3F808000, 0x3F818000, 0x3F808001, 0xFF7FFFFF, 0x7F800001, 0x00008001], np.uint32)
    rounded = np.array([0x3F80, 0x3F82, 0x3F81, 0xFF80, 0x7FC0, 0x0001], np.uint16)
    values = [element(0, "float32"), element(1, "bfloat16")]
    dtypes = ["float32", "bfloat16", "bfloat16", "float32"]
    stored, loaded = elementwise(values, [singles, rounded], schedule, dtypes)
    assert stored.tolist() == rounded.tolist()
    assert loaded.view(np.uint32).tolist() == (rounded.astype(np.uint32) << 16).tolist()

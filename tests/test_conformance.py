"""The conformance matrix: semiring × dtype × layout × forced kernel path, at sizes 0, 1 and tile ± 1.

Data is whole numbers, so results must equal the oracle's exactly. Outputs start poisoned, and every array
lies between guard cells. Without `--full`, each path gets a seeded few of the semirings.
"""

import importlib
import random
from itertools import product

import ml_dtypes
import numpy as np
import pytest

import semigemm as sg
from tests import algebras, oracle, paths_cpu, paths_cuda, paths_hopper
from tests.algebras import ALGEBRAS, random_elements
from tests.devices import On, arrays_in, assert_same, device_named

DTYPES = {
    "plus_times": "float32 float64 float16 bfloat16 complex64 int8 int32 int64 uint64",
    "max_plus": "float32 float64 float16 int8 int16 int32 int64",
    "min_plus": "float32 float64 int16 int32 uint8",
    "max_times": "float32 int32",
    "max_min": "float32 uint16",
    "min_max": "float64",
    "boolean": "bool",
    "gf2": "bool",
    "log": "float32 float64",
    "counting_max_plus": "float32",
    "counting_min_plus": "float64",
    "widest": "int64",
    "branching": "float32",
    "capped": "int16",
    "modulo_7": "int32",
    "expectation": "float32",
    "triangular": "float64",
    "lexicographic": "float32",
}
WITH_ARG = [
    ("max_plus", "float32"),
    ("min_plus", "float64"),
    ("min_plus", "int32"),
    ("lexicographic", "float32"),
]
ROWS = [(name, dtype, "=") for name, dtypes in DTYPES.items() for dtype in dtypes.split()]
ROWS += [(*row, "arg") for row in WITH_ARG]
ROWS += [("plus_times", "float32", "+="), ("min_plus", "float32", "+=")]
ALWAYS = [("plus_times", "float32", "="), ("max_plus", "float32", "="), ("max_plus", "float32", "arg")]
ALWAYS_ON_TENSOR_CORES = [("plus_times", "float16", "="), ("plus_times", "float32", "=")]
SIGNED = ("max_plus", "min_plus", "max_min", "min_max", "log")  # at home with NaN and either sign

# For A[e,i,k], B[e,k,j] and C[e,i,j]: the axes from outermost to innermost in memory, and a step.
ROW, COLUMN, BATCH_LAST = (0, 1, 2), (0, 2, 1), (1, 2, 0)
LAYOUTS = [
    (ROW, ROW, ROW, 1),
    (COLUMN, COLUMN, ROW, 1),
    (ROW, COLUMN, COLUMN, 1),
    (COLUMN, ROW, COLUMN, 1),
    (ROW, BATCH_LAST, BATCH_LAST, 1),
    (ROW, ROW, ROW, -2),
]
BATCHES = 2
GUARD = 16


def cases(device, paths, quick, *marks):
    for path in paths.PATHS:
        always = ALWAYS_ON_TENSOR_CORES if path.startswith("mma") else ALWAYS
        if path.endswith("split") and device != "cuda":  # arg checks the values too
            always = [row for row in always if row != ("max_plus", "float32", "=")]
        chosen = [*always, *random.Random(path).sample(ROWS, quick)]
        for row in ROWS:
            extra = [] if row in chosen else [pytest.mark.full]
            yield pytest.param(
                device, paths, path, *row, marks=[*marks, *extra], id="-".join([device, path, *row])
            )


def hopper_cases():
    """Their tiles are large, so they get only the rows that they take and a few that they must refuse."""
    rows = [("plus_times", dtype, mode) for dtype in ("float16", "bfloat16") for mode in ("=", "+=")]
    rows += [("plus_times", "float32", "="), ("max_plus", "float16", "=")]
    for device, path, row in product(("large simulator", "cuda"), paths_hopper.PATHS, rows):
        marks = [pytest.mark.gpu, paths_hopper.on_hopper] if device == "cuda" else []
        marks += [] if device == "cuda" and row == rows[0] else [pytest.mark.full]
        yield pytest.param(device, paths_hopper, path, *row, marks=marks, id="-".join([device, path, *row]))


def sizes(tile):
    """Each size is (M, N, K)."""
    around = list(product(*((max(t - 1, 1), t + 1) for t in tile)))
    m, n, k = around[-1]
    thin = [size for x in (1, 0) for size in [(x, n, k), (m, x, k), (m, n, x)]]
    wide = tuple(t // 8 * 8 + 8 for t in tile)  # the widest loads need such lengths
    return list(dict.fromkeys([*around, tuple(tile), wide, (m, n, 3 * tile[2] + 1), (1, 1, 1), *thin]))


def operands(name, dtype, tile):
    """Pairs of arrays of elements."""
    algebra = ALGEBRAS[name]

    def drawn(m, n, k):
        shapes = [(BATCHES, m, k), (BATCHES, k, n)]
        return [
            random_elements(name, dtype, shape, seed=[side, m, n, k]) for side, shape in enumerate(shapes)
        ]

    yield from (drawn(*size) for size in sizes(tile))

    # A maximum hides a dropped term, so each k is made the only winner of some row.
    depth = 2 * tile[2] + 1
    planted = oracle.loop(
        algebra, [BATCHES, depth, depth], [], lambda e, i, k: algebra.one if i == k else None
    )
    yield planted, drawn(1, tile[1] + 1, depth)[1]

    if name in ("plus_times", "max_plus", "min_plus") and dtype.kind == "i":
        yield near_the_limit(name, dtype, (tile[0] + 1, tile[1] + 1, depth))

    if name in SIGNED and dtype.kind in "fi":
        a, b = drawn(max(tile[0] + 1, 4), tile[1] + 1, depth)
        side = int(np.sign(algebras.samples(name, dtype)[0]))
        yield a - 20 * side, b  # both signs
        yield a - 41 * side, b - 41 * side  # the other sign
        if dtype.kind == "f":
            a[0, 0, 0] = a[0, -1, -1] = b[1, tile[2], 1] = oracle.nan
            a[0, 1, 1], b[0, 1, 0] = oracle.inf, -oracle.inf
            yield a, b


def near_the_limit(name, dtype, size):
    """Operands too large for a survey to prove that results fit. They do: the large terms cancel, or lose."""
    m, n, k = size
    a, b = (
        random_elements(name, dtype, shape, seed=1, zeros=0) for shape in [(BATCHES, m, k), (BATCHES, k, n)]
    )
    high = int(np.iinfo(dtype).max)
    if name == "plus_times":
        a[..., 0], a[..., -1], b[:, -1] = high // 4, -(high // 4), b[:, 0]
    else:
        a[..., 0] = b[:, 0] = -high if name == "max_plus" else high - 1
    return a, b


def guarded(array, order, step):
    """A copy of the array in that layout, with NaN or an odd pattern in the cells around and within it."""
    if isinstance(array, tuple):
        return tuple(guarded(field, order, step) for field in array)
    shape = [array.shape[axis] * (abs(step) if axis == order[-1] else 1) for axis in order]
    memory = poison(np.prod(shape) + 2 * GUARD, array.dtype)
    view = memory[GUARD:-GUARD].reshape(shape)[..., ::step].transpose(np.argsort(order))
    view[...] = array
    return view


def poison(shape, dtype):
    return np.full(shape, 77 if dtype.kind in "biu" else np.nan).astype(dtype)


def assert_guards_are_intact(output):
    for field in arrays_in(output):
        field[...] = poison(field.shape, field.dtype)
        assert field.base.tobytes() == poison(field.base.shape, field.dtype).tobytes(), "wrote out of bounds"


@pytest.fixture
def verdicts(device, paths, path, monkeypatch):
    """Whether the back end took each step that it was forced to. It must agree with `paths.accepts`."""
    module = importlib.import_module(f"semigemm.{'cpu' if device == 'cpu' else 'cuda'}.backend")
    backend = module.simulated() if device == "simulator" else module.get(*[None] * (device == "cuda"))
    prepare, taken = type(backend).prepare, []

    def watched(self, step, preferences):
        if preferences.schedule is None:
            return prepare(self, step, preferences)
        taken.append(False)
        try:
            launch = prepare(self, step, preferences)
            taken[-1] = True
            return launch
        finally:
            assert taken[-1] == paths.accepts(path, step), "the path and its declared limits disagree"

    monkeypatch.setattr(type(backend), "prepare", watched)
    return taken


def unless_refused(verdicts, on, mode, text, **keywords):
    """The call's output and its winners, if any. None if the path refused a step, as it had to."""
    try:
        return on.argcontract(text, **keywords) if mode == "arg" else (on.contract(text, **keywords), {})
    except sg.DeviceError:
        if not verdicts or verdicts[-1]:
            raise
        return None


@pytest.mark.parametrize(
    ("device", "paths", "path", "name", "dtype", "mode"),
    [
        *cases("cpu", paths_cpu, 0),
        *cases("simulator", paths_cuda, 0),
        *cases("cuda", paths_cuda, 1, pytest.mark.gpu),
        *hopper_cases(),
    ],
)
def test_path(device, paths, path, name, dtype, mode, verdicts):
    on, algebra = On(device_named(device)), ALGEBRAS[name]
    dtype = np.dtype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)
    options = {"semiring": algebras.semiring(name), "schedule": paths.PATHS[path]}
    text = f"C[e,i,j] {'+=' if mode == '+=' else '='} A[e,i,k] * B[e,k,j]"

    def stored(elements):
        return algebras.arrays(name, elements, dtype)

    for turn, (a, b) in enumerate(operands(name, dtype, paths.TILES[path])):
        if dtype.kind == "u" and algebra.zero == -oracle.inf and a.shape[2] == 0:
            continue  # an empty maximum is refused, since an unsigned dtype has no -inf
        sums = oracle.matmul(algebra, a, b)
        winners = oracle.matmul(algebra, a, b, oracle.first_winner) if mode == "arg" else None
        old = random_elements(name, dtype, sums.shape, turn)
        expected = stored(np.frompyfunc(algebra.plus, 2, 1)(old, sums) if mode == "+=" else sums)
        left, right, initial = stored(a), stored(b), stored(old)

        for *orders, step in [LAYOUTS[turn % len(LAYOUTS)]] if "simulator" in device else LAYOUTS:
            print("shapes", a.shape, b.shape, "layout", orders, step)
            given = {
                n: guarded(x, order, step)
                for n, x, order in zip("ABC", (left, right, initial), orders, strict=True)
            }
            for field in arrays_in(given["C"]) if mode != "+=" else ():
                field[...] = poison(field.shape, dtype)
            result = unless_refused(verdicts, on, mode, text, **given, **options)
            if result is None:
                continue
            assert_same(given["C"], expected, dtype, algebras.tolerance(name, dtype))
            if mode == "arg":
                assert_same(result[1]["k"], winners, np.int64)
            assert_guards_are_intact(given["C"])
    assert verdicts, "the path was never asked for"


def several_axes(a, b, c, algebra):
    """M, N and K each as two axes, which lie too far apart in memory to be merged."""
    halved = (x.reshape(BATCHES, -1, 3, x.shape[2] // 3, 3) for x in (a, b, c))
    return "C[e,i,h,j,g]", "A[e,i,h,k,l] * B[e,k,l,j,g]", dict(zip("ABC", halved, strict=True)), {}


def gathered(a, b, c, algebra):
    order = np.random.default_rng(0).permutation(a.shape[2])
    return "C[e,i,j]", "A[e,i,T[k]] * B[e,k,j]", {"A": a[..., order], "B": b, "C": c}, {"T": order.argsort()}


def fused(a, b, c, algebra):
    return "C[e,i,j]", "mul(u, A[e,i,k]) * B[e,k,j]", {"A": a, "B": b, "C": c}, {"u": 1}


def padded(a, b, c, algebra):
    a[..., 0] = a[..., -1] = algebra.zero
    return "C[e,i,j]", "A[e,i,pad(k-1,1)] * B[e,k,j]", {"A": a[..., 1:-1], "B": b, "C": c}, {}


def long_network(a, b, c, algebra):
    """So many factors that the steps share kernels."""
    ones = np.full(a.shape[2], algebra.one, object)
    return "C[e,i,j]", "A[e,i,k] * B[e,k,j]" + " * U[k]" * 5, {"A": a, "B": b, "C": c, "U": ones}, {}


FORMS = [several_axes, gathered, fused, padded, long_network]
FORM_ROWS = [
    ("max_plus", "float32", "arg"),
    ("min_plus", "float64", "arg"),
    ("min_plus", "float32", "+="),
    ("max_plus", "int16", "="),
    ("plus_times", "float64", "="),
    ("log", "float32", "="),
]


def form_cases(device, paths, *marks):
    for path, form, row in product(paths.PATHS, FORMS, FORM_ROWS):
        extra = [] if path in ("tiled", "packed") and row == FORM_ROWS[0] else [pytest.mark.full]
        name = "-".join([device, path, form.__name__, *row])
        yield pytest.param(device, paths, path, form, *row, marks=[*marks, *extra], id=name)


@pytest.mark.parametrize(
    ("device", "paths", "path", "form", "name", "dtype", "mode"),
    [
        *form_cases("cpu", paths_cpu),
        *form_cases("simulator", paths_cuda),
        *form_cases("cuda", paths_cuda, pytest.mark.gpu),
    ],
)
def test_form(device, paths, path, form, name, dtype, mode, verdicts):
    """The same product, spelled in each of the ways that make a kernel address or fold it differently."""
    on, algebra, dtype = On(device_named(device)), ALGEBRAS[name], np.dtype(dtype)
    m, n, k = (3 * (length // 3 + 2) for length in np.multiply(paths.TILES[path], (1, 1, 2)))
    for shift in (0, -20, 20, -41, 41)[: 5 if name in SIGNED else 1]:
        a, b, old = (
            random_elements(name, dtype, (BATCHES, *shape), seed, zeros=0)
            for seed, shape in enumerate([(m, k), (k, n), (m, n)])
        )
        a, b = a + shift, b + shift
        left, right, elements, others = form(a, b, old, algebra)
        given = {
            key: guarded(algebras.arrays(name, x, dtype), np.argsort([0, 1, 3, 2, 4][: x.ndim]), 1)
            for key, x in elements.items()
        }
        sums = oracle.matmul(algebra, a, b)
        expected = np.frompyfunc(algebra.plus, 2, 1)(old, sums) if mode == "+=" else sums
        text = f"{left} {'+=' if mode == '+=' else '='} {right}"
        options = {"semiring": name, "schedule": paths.PATHS[path]}
        result = unless_refused(verdicts, on, mode, text, **given, **others, **options)
        if result is None:
            continue
        expected = algebras.arrays(name, expected, dtype).reshape(given["C"].shape)
        assert_same(given["C"], expected, dtype, algebras.tolerance(name, dtype))
        if mode == "arg":
            found = 3 * result[1]["k"] + result[1]["l"] if "l" in result[1] else result[1]["k"]
            assert_same(found.reshape(sums.shape), oracle.matmul(algebra, a, b, oracle.first_winner))
        assert_guards_are_intact(given["C"])
    assert verdicts, "the path was never asked for"

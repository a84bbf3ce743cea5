"""Every CUDA kernel family against NumPy's broadcast formula, in the simulator and on a GPU."""

from dataclasses import replace

import numpy as np
import pytest

from semigemm.cuda import Batched, Generic, Mma, Tiled
from semigemm.planning.step import Signs
from tests.paths_cuda import PATHS, TILES
from tests.steps_cuda import product, run

pytestmark = pytest.mark.parametrize("where", ["simulator", pytest.param("cuda", marks=pytest.mark.gpu)])

UFUNCS = {"add": np.add, "mul": np.multiply, "sub": np.subtract, "max": np.maximum, "min": np.minimum}
SCALAR_PATHS = [path for path in PATHS if not path.startswith("mma")]
POISON = 77


def numbers(seed, shape, dtype="float32", low=-9, high=9, order="C"):
    return np.array(np.random.default_rng(seed).integers(low, high, shape, endpoint=True), dtype, order=order)


def check(where, schedule, a, b, plus="add", times="mul", arg=False, order="C", **options):
    """Runs a matrix product into an output with guard cells, and compares bit for bit."""
    m, n = len(a), b.shape[1]
    guarded = np.full((m + 8, n + 8), POISON, a.dtype, order=order)
    arrays = [a, b, guarded[:m, :n], *[np.full((m, n), POISON, np.int32)] * arg]
    step = product("ik,kj->ij", arrays, plus, times, **options)
    launch = run(where, step, arrays, schedule=schedule)
    zero = step.spec.accumulator.init[0].value
    with np.errstate(invalid="ignore"):
        terms = UFUNCS[times](a[:, :, None], b, dtype=step.spec.accumulator.dtypes[0])
        best = UFUNCS[plus].reduce(terms, axis=1, initial=zero)
    expected = np.full_like(guarded, POISON)
    expected[:m, :n] = UFUNCS[plus](best, POISON) if options.get("accumulate") else best
    np.testing.assert_array_equal(guarded, expected)
    if arg:
        first = (terms == best[:, None]).argmax(axis=1) if terms.size else 0
        np.testing.assert_array_equal(arrays[3], np.where((best == zero) | (best != best), -1, first))
    return launch.kernel.grid.variant, arrays[2]


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("beyond", [(0, 0, 0), (1, 1, 1), (-1, -1, -1), (2, 4, 12)])
def test_sizes_around_the_tile(where, path, beyond):
    m, n, k = np.add(TILES[path], beyond)
    check(where, PATHS[path], numbers(1, (m, k), "float64"), numbers(2, (k, n), "float64"))


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("k", [0, 1])
def test_short_reductions(where, path, k):
    check(where, PATHS[path], numbers(1, (3, k), "float64"), numbers(2, (k, 2), "float64"), accumulate=True)


@pytest.mark.parametrize("orders", ["CCC", "CFC", "FCF", "FFC"])
@pytest.mark.parametrize(
    ("path", "dtype", "width"), [("tiled", "float32", 4), ("mma", "float16", 8), ("mma", "float64", 2)]
)
def test_transpositions_use_wide_loads(where, path, dtype, width, orders):
    a, b = numbers(1, (24, 72), dtype, -3, 3, orders[0]), numbers(2, (72, 8), dtype, -3, 3, orders[1])
    kernel, _ = check(where, PATHS[path], a, b, order=orders[2])
    assert [side.width for side in (kernel.sides if path == "tiled" else kernel.panels)] == [width] * 2


@pytest.mark.parametrize(("path", "dtype"), [("tiled", "float32"), ("mma", "float16")])
def test_misaligned_addresses_and_negative_strides(where, path, dtype):
    a, b = numbers(1, (8, 48), dtype, -3, 3), numbers(2, (40, 16), dtype, -3, 3)
    check(where, PATHS[path], a[:, 1:41], b)
    check(where, PATHS[path], a[::-1, :40], b[::-1, ::2])


@pytest.mark.parametrize("path", SCALAR_PATHS)
@pytest.mark.parametrize("plus", ["max", "min"])
def test_arg_takes_the_first_of_ties(where, path, plus):
    a, b = numbers(1, (5, 43), low=-3, high=3), numbers(2, (43, 6), low=-3, high=3)
    a[1], a[2, 17] = -np.inf if plus == "max" else np.inf, np.nan
    check(where, PATHS[path], a, b, plus, "add", arg=True)


@pytest.mark.parametrize("path", SCALAR_PATHS)
def test_every_term_can_win(where, path):
    a = np.where(np.eye(27), -1, -50).astype("float32")
    check(where, PATHS[path], a, numbers(2, (27, 3), high=-1), "max", "add", arg=True)


@pytest.mark.parametrize(
    ("orders", "k", "schedule"),
    [
        ("CC", 44, Tiled((8, 16, 16), (2, 4), lookahead=False)),
        ("CF", 60, Tiled((16, 8, 16), (4, 2), unroll=8, splits=2)),
        ("FC", 39, Tiled((8, 8, 8), (1, 4), unroll=4, lookahead=False)),
        ("CF", 23, Tiled((8, 8, 4), (2, 2), unroll=1)),
    ],
)
def test_woven_tiles_and_searched_chunks(where, orders, k, schedule):
    """Every term wins somewhere, and ties with one that is 3 later."""
    a = np.array(9 * (np.eye(k) + np.eye(k, k=3)) + 1, "float32", order=orders[0])
    b = numbers(2, (k, 8), low=0, high=1, order=orders[1])
    kernel, _ = check(where, schedule, a, b, "max", "add", arg=True)
    assert kernel.fold.searched and all(side.woven for side in kernel.sides)
    check(where, schedule, -a[-8:], -b, "min", "add", arg=True)


@pytest.mark.parametrize("tile", [(1, 1), (4, 1)])
def test_permuted_axes(where, tile):
    arrays = [numbers(1, (64, 3, 9)), numbers(2, ()), np.zeros((9, 3, 64), "float32")]
    run(where, product("ijk,->kji", arrays), arrays, schedule=Generic(tile, threads=64))
    np.testing.assert_array_equal(arrays[2], arrays[0].T * arrays[1])


@pytest.mark.parametrize("path", ["generic tile", "generic split", "tiled", "tiled split"])
@pytest.mark.parametrize("shared", [False, True])
def test_groups_of_several_axes(where, path, shared):
    subscripts, a, b = "eikljf,mfelnk->nijmef", numbers(1, (2, 3, 2, 5, 2, 3)), numbers(2, (3, 3, 2, 5, 2, 2))
    arrays = [a, b, np.full((2, 3, 2, 3, 2, 3), np.nan, "float32")]
    run(where, product(subscripts, arrays, shared=shared), arrays, schedule=PATHS[path])
    np.testing.assert_array_equal(arrays[2], np.einsum(subscripts, a, b))


@pytest.mark.parametrize(
    ("plus", "times", "low", "high", "signs", "kind"),
    [
        ("max", "add", -9, 9, Signs.ANY, "settling"),
        ("max", "add", -9, 3, Signs.ANY, "settling"),
        ("min", "add", -9, 9, Signs.ANY, "settling"),
        ("min", "sub", -9, 9, Signs.ANY, "settling"),
        ("min", "mul", -9, 9, Signs.ANY, "settling"),
        ("max", "add", -9, 0, Signs.NEGATIVE | Signs.PLUS_ZERO | Signs.MINUS_INFINITY, "ordered"),
        ("min", "add", 0, 9, Signs.POSITIVE | Signs.PLUS_ZERO | Signs.PLUS_INFINITY, "ordered"),
    ],
)
def test_shortcuts_give_the_same_bits(where, plus, times, low, high, signs, kind):
    a, b = numbers(1, (8, 75), low=low, high=high), numbers(2, (75, 16), low=low, high=high)
    a[3, 60], b[50, 2] = (-np.inf, -np.inf) if plus == "max" else (np.inf, np.inf)
    if signs == Signs.ANY:
        a[5, 66], a[6, 50] = -np.nan, -b[50, 2]
    kernel, fast = check(where, PATHS["tiled"], a, b, plus, times, signs=signs)
    _, plain = check(where, replace(PATHS["tiled"], shortcuts=False), a, b, plus, times, signs=signs)
    assert kernel.fold.kind == kind
    assert np.nan_to_num(fast).tobytes() == np.nan_to_num(plain).tobytes()


@pytest.mark.parametrize("plus", ["max", "min"])
@pytest.mark.parametrize(("dtype", "kind"), [("int16", "paired"), ("int32", "plain"), ("float64", "compare")])
def test_other_tropical_dtypes(where, plus, dtype, kind):
    a, b = numbers(1, (9, 24), dtype, -9000, 9000), numbers(2, (24, 24), dtype, -9000, 9000)
    kernel, _ = check(where, Tiled((16, 16, 8), (2, 8)), a, b, plus, "add", signs=Signs.ANY & ~Signs.NAN)
    assert kernel.fold.kind == kind


@pytest.mark.parametrize("subscripts", ["eik,kje->ije", "eik,ekj->eij", "eki,ekj->eij"])
@pytest.mark.parametrize("staged", [False, True])
def test_batches_in_place(where, subscripts, staged):
    a = numbers(1, (7, 11, 11), "float64")
    b = numbers(2, (11, 5, 7) if subscripts.endswith("e") else (7, 11, 5), "float64")
    expected = np.einsum(subscripts, a, b)
    launch = run(
        where, product(subscripts, [a, b, b]), [a, b, b], schedule=Batched(4, (2, 5, 4), 32, 2, staged=staged)
    )
    np.testing.assert_array_equal(b, expected)
    assert launch.scratch == 0


@pytest.mark.parametrize("schedule", [Generic(lanes=4, threads=8), PATHS["tiled split"], PATHS["batched"]])
def test_log_sum_exp_at_a_wide_spread(where, schedule):
    a, b = 40 * numbers(1, (3, 29)), 40 * numbers(2, (29, 5))
    arrays = [a, b, np.zeros((3, 5), "float32")]
    run(where, product("ik,kj->ij", arrays, "logsumexp", "add"), arrays, schedule=schedule)
    np.testing.assert_allclose(arrays[2], np.logaddexp.reduce(a[:, :, None] + b, axis=1), rtol=1e-6)


def test_several_warps_and_stages_of_mma(where):
    a, b = numbers(1, (40, 136), "float16", -2, 2), numbers(2, (136, 32), "float16", -2, 2)
    check(where, Mma((64, 32, 32), (32, 32), stages=4), a, b)

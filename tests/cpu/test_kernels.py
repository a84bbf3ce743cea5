"""The CPU's kernels as they are chosen for real sizes, for this processor and for others."""

import ctypes
import mmap
import re
from dataclasses import replace

import numpy as np
import pytest

import semigemm as sg
from semigemm.cpu.backend import CpuBackend
from semigemm.cpu.primitives.pipeline import optimised
from semigemm.cpu.processor import Processor, host
from semigemm.cpu.schedule import Schedule
from tests.devices import assert_same, whole_numbers
from tests.paths_cpu import PATHS

BATCHED = "C[e,i,j] := A[e,i,k] * B[e,k,j]"
PRODUCT = "C[i,j] := A[i,k] * B[k,j]"
AVX2 = Processor("x86_64-unknown-linux-gnu", "haswell", "+avx2,+fma")
AVX512 = Processor("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx2,+avx512bw")
ZEN5 = Processor("x86_64-unknown-linux-gnu", "znver5", "+avx2,+avx512bw,+sse4a,+avx512vp2intersect")
NEON = Processor("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon")
PROCESSORS = [
    pytest.param(host(), id="host"),
    pytest.param(
        replace(AVX2, triple=host().triple),
        id="avx2",
        marks=pytest.mark.skipif(not host().has("avx2"), reason="needs AVX2"),
    ),
    pytest.param(Processor(host().triple, "generic", ""), id="128-bit"),
]


def schedule_of(program, **operands):
    (entry,) = (entry for entry in program.explain(**operands).steps if not entry.step.auxiliary)
    return entry.launch.schedule


@pytest.mark.parametrize(
    ("shape", "family"),
    [
        ((1, 5, 6, 7), "scalar"),
        ((1, 131, 300, 601), "packed"),
        ((1, 300, 1001, 1), "depth"),
        ((1, 1, 300_001, 1), "depth"),
        ((1, 1, 1001, 3000), "outputs"),
        ((1, 3, 1, 70_001), "outputs"),
        ((20_001, 2, 2, 2), "outputs"),
        ((3001, 4, 4, 4), "outputs"),
        ((1, 30_001, 3, 3), None),
        ((1, 3, 100_001, 3), None),
        ((50, 27, 27, 5), None),
    ],
)
def test_each_kind_of_shape_gets_its_own_loops(shape, family):
    batch, m, k, n = shape
    a = np.random.default_rng(0).random((batch, m, k), "f4")
    b = np.random.default_rng(1).random((batch, k, n), "f4")
    program = sg.compile(BATCHED, semiring="min_plus")
    chosen = schedule_of(program, A=a, B=b).family
    assert chosen == family if family else chosen != "scalar"
    terms = a[..., None] + b[:, None]
    assert_same(program(A=a, B=b), terms.min(2))
    values, winners = program.arg(A=a, B=b)
    assert_same((values, winners["k"]), (terms.min(2), terms.argmin(2)))


@pytest.mark.parametrize("processor", PROCESSORS)
def test_every_family_on_every_vector_width(processor):
    a = whole_numbers(0, 70, 530, dtype="f4")
    b = whole_numbers(1, 530, 150, dtype="f4")
    on = CpuBackend(processor)
    terms = a[:, :, None] + b
    values, winners = sg.argcontract(PRODUCT, A=a, B=b, semiring="max_plus", device=on)
    assert_same((values, winners["k"]), (terms.max(1), terms.argmax(1)))
    wide = sg.matmul(a * 50, b * 50, semiring="log", device=on)
    assert_same(wide, np.logaddexp.reduce(terms * 50, 1), tolerance=1e-6)
    assert_same(sg.matmul(np.int16(a), np.int16(b.T).T, device=on), a @ b)
    assert_same(sg.contract("y[i] := abs(A[i,k])", A=a, device=on), abs(a).sum(1))
    b[0, 1] = b[77, 2] = b[-1, -1] = np.nan
    assert_same(sg.contract("(max) y[j] := B[k,j]", B=b, device=on), b.max(0))


@pytest.mark.parametrize(
    ("processor", "instruction", "adds", "tile"),
    [
        (AVX512, r"vmaxps\s+%zmm", "vaddps", 24),
        (ZEN5, r"vmaxps\s+%zmm", "vfmadd", 24),
        (AVX2, r"vmaxps\s+%ymm", "vaddps", 12),
        (NEON, r"fmax\s+v\d+\.4s", "fadd", 24),
    ],
    ids=["avx512", "zen5", "avx2", "neon"],
)
def test_the_microkernel_takes_a_sum_and_a_max_a_register_and_spills_nothing(
    processor, instruction, adds, tile
):
    a = np.ones((1024, 1024), "f4")
    source = sg.compile(PRODUCT, semiring="max_plus", device=CpuBackend(processor)).source(A=a, B=a)
    blocks = re.split(r"\n\.LBB\w+:", processor.machine().emit_assembly(optimised(source, processor)))
    loop = max(blocks, key=lambda block: len(re.findall(instruction, block)))
    assert len(re.findall(instruction, loop)) == loop.count(adds) == tile
    assert not re.search(r"cmp\w*ps|%rsp|\[sp", loop)


@pytest.mark.parametrize(
    ("reducer", "term", "formula"),
    [
        ("max", "A[i,k] + B[k,j]", np.add),
        ("min", "abs(A[i,k] - B[k,j])", lambda a, b: abs(a - b)),
        ("max", "A[i,k] * B[k,j]", np.multiply),
        ("max", "min(A[i,k], B[k,j])", np.minimum),
    ],
)
def test_no_pair_of_special_values_slips_past_the_one_instruction_extremum(reducer, term, formula):
    program = sg.compile(f"({reducer}) C[i,j] := {term}", schedule=PATHS["packed"])
    specials = [np.nan, -np.inf, np.inf, 0, 1]
    for left, right, k in ((left, right, k) for left in specials for right in specials for k in (0, 10, 18)):
        a, b = whole_numbers(0, 5, 19, low=1), whole_numbers(1, 19, 11, low=1)
        a[3, k], b[k, 9] = left, right
        with np.errstate(invalid="ignore"):
            assert_same(program(A=a, B=b), getattr(formula(a[:, :, None], b), reducer)(1))


@pytest.mark.parametrize(("sign", "formula"), [("+", np.add), ("-", np.subtract)])
def test_a_sum_on_the_multipliers_gives_the_same_bits(sign, formula, monkeypatch):
    monkeypatch.setattr(Processor, "extrema_share_adders", True)
    edges = np.float32([0.0, -0.0, 1e-45, -1e-45, 0.1, 1 / 3, -1e-8, 3e38, -3e38])
    a, b = edges[:, None], edges[None]
    program = sg.compile(f"(max) C[i,j] := A[i,k] {sign} B[k,j]", schedule=PATHS["packed"])
    twice = {"A": a.repeat(2, 1), "B": b.repeat(2, 0)}
    assert "fma(" in program.source(**twice)
    with np.errstate(over="ignore"):
        assert program(**twice).tobytes() == formula(a, b).tobytes()


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8"])
def test_the_search_finds_a_winner_planted_at_every_position(dtype):
    k = 531
    a, b = np.zeros((k, k), dtype), np.zeros((k, 70), dtype)
    a[np.triu_indices(k)] = 1  # row i first wins at i, and ties from there on
    a[-1] = 0
    program = sg.compile("(max) C[i,j] := A[i,k] + B[k,j]")
    assert schedule_of(program, A=a, B=b).family == "packed"
    assert_same(program.arg(A=a, B=b)[1]["k"], np.broadcast_to(a.argmax(1)[:, None], (k, 70)))


@pytest.mark.parametrize("path", ["scalar", "depth", "outputs", "packed", "packed-split"])
def test_groups_of_many_permuted_axes(path):
    a, b = whole_numbers(0, 2, 3, 2, 5, 2, 3, 2, 2), whole_numbers(1, 3, 2, 2, 5, 3, 2, 2, 2)[::-1]
    subscripts = "aibkjlcm,nmoklbpa->pjaoicnb"
    assert_same(sg.einsum(subscripts, a, b, schedule=PATHS[path]), np.einsum(subscripts, a, b))


def at_the_edge(values, last):
    """A copy that starts or ends next to a page that cannot be touched."""
    size = -(-values.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, size + 2 * mmap.PAGESIZE), np.uint8)
    for guard in (0, size + mmap.PAGESIZE):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(pages.ctypes.data + guard), mmap.PAGESIZE, 0) == 0
    start = mmap.PAGESIZE + last * (size - values.nbytes)
    copy = pages[start : start + values.nbytes].view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy


@pytest.mark.parametrize("family", ["depth", "outputs", "packed"])
def test_lanes_past_the_edge_touch_no_memory(family):
    program = sg.compile(
        "C[i,j] += A[i,k] * B[k,j]", semiring="max_plus", schedule=Schedule(family, lanes=16)
    )
    for last, turn in ((True, np.asarray), (True, np.transpose), (False, np.flip)):
        a, b, c = (turn(at_the_edge(whole_numbers(seed, 19, 19), last)) for seed in range(3))
        expected = np.maximum(c, (a[:, :, None] + b).max(1))
        assert_same(program(A=a, B=b, C=c), expected)


@pytest.mark.parametrize(("edge", "mode"), [("clamp", "edge"), ("mod", "wrap")])
def test_vectorised_stencils_at_the_boundary(edge, mode):
    x, w = whole_numbers(0, 10_001), whole_numbers(1, 7)
    program = sg.compile(f"y[i] := x[{edge}(i+a-3)] * w[a] (i in 0:10001)")
    assert schedule_of(program, x=x, w=w).family == "outputs"
    assert_same(program(x=x, w=w), np.correlate(np.pad(x, 3, mode), w))


@pytest.mark.parametrize("processor", PROCESSORS)
def test_long_float32_sums_stay_accurate(processor):
    ones, tenths = np.broadcast_to(np.float32(1), (2**25 + 64, 2)), np.full((2**22, 2), 0.1, np.float32)
    on = CpuBackend(processor)
    assert sg.einsum("k->", ones[:, 0], device=on) == 2**25 + 64
    assert_same(sg.einsum("kj->j", ones, device=on), [2**25 + 64] * 2)
    chain = 64 // processor.vector_bytes  # with half the lanes, each adds twice as many of a run's terms
    np.testing.assert_allclose(sg.einsum("kj->", tenths, device=on), 2**23 / 10, rtol=2e-6 * chain)
    np.testing.assert_allclose(sg.einsum("kj->j", tenths, device=on), 2**22 / 10, rtol=5e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_blas_takes_plain_products_that_it_can_read_in_place(dtype):
    a, b = whole_numbers(0, 3, 70, 200, dtype=dtype), whole_numbers(1, 3, 200, 90, dtype=dtype)
    program = sg.compile(BATCHED)
    for left, right, family in [
        (a, b, "blas"),
        (a[::-1, 5:, :100], b.swapaxes(1, 2).copy().swapaxes(1, 2)[:, 100:], "blas"),
        (a[:, :, ::2], b[:, ::2], "packed"),
        (a[:, ::-1], b, "packed"),
    ]:
        assert schedule_of(program, A=left, B=right).family == family
        assert_same(program(A=left, B=right), np.einsum("eik,ekj->eij", left, right))


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        (lambda: Schedule("tiled"), "no 'tiled' kernels"),
        (lambda: Schedule("packed", lanes=12), "power of two"),
        (lambda: Schedule("packed", lanes=16, rows=99), "rows must be from 1 to 16"),
        (lambda: Schedule("outputs", lanes=4, block=(0, 4, 4)), "each side of block"),
        (lambda: Schedule("outputs", lanes=4, block=(4096, 4096, 4)), "at most 1048576 outputs"),
        (lambda: Schedule("packed", lanes=4, whole=True), "whole reduction needs"),
        (lambda: Schedule("scalar", block=(4, 4, 4), whole=True), "9 terms does not fit a block of 4"),
        (lambda: Schedule("blas"), "not a sum of products"),
        (lambda: "packed", "the CPU takes a"),
    ],
)
def test_an_impossible_schedule_is_refused_with_its_limit(schedule, message):
    with pytest.raises(sg.DeviceError, match=message):
        sg.matmul(np.ones((9, 9)), np.ones((9, 9)), semiring="max_plus", schedule=schedule())


@pytest.mark.parametrize("processor", PROCESSORS)
def test_gathered_rows_are_loaded_in_whole_vectors(processor):
    x, p = whole_numbers(0, 40, 901, low=0, dtype=np.uint8), whole_numbers(1, 60, low=0, high=39, dtype=int)
    program = sg.compile("y[i,j] := x[p[i],j]", device=CpuBackend(processor), check=False)
    assert_same(program(x=x, p=p), x[p])
    assert program.explain(x=x, p=p).steps[-1].launch.schedule.lanes >= processor.vector_bytes

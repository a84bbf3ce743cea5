"""The CUDA back end's choices, refusals and tuning, and its simulator's own teeth."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import semigemm as sg
from semigemm.cuda import Batched, Generic, Mma, Tiled, backend, driver, launch
from semigemm.cuda.kernels import folds
from semigemm.cuda.kernels.axes import reciprocal
from semigemm.cuda.kernels.module import compiled_source
from semigemm.cuda.simulator import arithmetic, machine
from semigemm.planning.step import Signs
from semigemm.runtime.backend import Preferences
from semigemm.scalar.build import apply
from tests.cuda.test_compile import BATCHES, CARDS, HOPPER, card, square
from tests.cuda.test_kernels import check, numbers
from tests.devices import python, whole_numbers
from tests.memories import Watched
from tests.paths_cuda import PATHS
from tests.steps_cuda import product, run, shaped

PRODUCT = "C[i,j] := A[i,k] * B[k,j]"


def chosen(step, capability=HOPPER):
    return card(capability).prepare(step, Preferences())


def rectangle(m, n, k, **options):
    return product("ik,kj->ij", [shaped((m, k)), shaped((k, n)), shaped((m, n))], **options)


@pytest.mark.parametrize("capability", CARDS)
@pytest.mark.parametrize(
    "sizes", [(2**24, 4, 4), (4, 2**24, 4), (4, 4, 2**24), (1, 1, 2**31 + 3), (9999, 1, 999)]
)
def test_narrow_shapes_are_not_padded_and_fill_the_device(capability, sizes):
    prepared = chosen(rectangle(*sizes), capability)
    assert isinstance(prepared.schedule, Generic)
    assert np.prod(prepared.kernel.grid.blocks) >= CARDS[capability].multiprocessors


def test_only_few_outputs_split_k():
    assert chosen(rectangle(256, 256, 65536)).schedule.splits > 1
    assert chosen(square()).scratch == 0


def test_sizes_and_strides_are_data():
    steps = [rectangle(m, n, k) for m, n, k in [(8192, 8192, 8192), (9000, 7000, 5004), (2**17, 2**17, 512)]]
    launches = [card(HOPPER).prepare(step, Preferences(schedule=Tiled())) for step in steps]
    assert len({compiled_source(each.kernel.grid.variant).text for each in launches}) == 1


def test_shared_steps_need_four_kernels_at_most():
    texts = set()
    for m, n, k in itertools.product([1, 2, 16, 64, 1024, 2**18], repeat=3):
        if m * n * k < 2**33:
            prepared = chosen(rectangle(m, n, k, shared=True))
            texts |= {
                compiled_source(each.grid.variant).text for each in (prepared.kernel, prepared.merger) if each
            }
    assert len(texts) <= 4


def test_signs_are_asked_for_only_where_they_pay():
    wants = card(HOPPER).wants_signs
    assert wants(square(plus="min", times="add")) and wants(square("float64", plus="max", times="add"))
    assert not wants(square(n=1024, plus="min", times="add")) and not wants(square())
    assert not card((8, 0)).wants_signs(square(plus="min", times="add"))


@pytest.mark.parametrize(
    ("plus", "signs"),
    [
        ("min", Signs.POSITIVE | Signs.NAN),
        ("min", Signs.POSITIVE | Signs.NEGATIVE),
        ("max", Signs.ANY & ~Signs.NAN),
    ],
)
def test_bits_are_not_compared_where_they_would_misorder(plus, signs):
    assert chosen(square(plus=plus, times="add", signs=signs)).kernel.grid.variant.fold.kind == "settling"


@pytest.mark.parametrize(
    ("term", "kind"),
    [("1.0 * {}", "plain"), ("-1.0 * {}", "plain"), ("{} - 0.0", "plain"), ("2.0 * {}", "settling")],
)
def test_bits_are_not_compared_where_a_negative_nan_could_pass_untouched(term, kind):
    text = "(max) C[i,j] := " + term.format("where(A[i,k] < B[k,j], A[i,k], B[k,j])")
    a = np.zeros((64, 64), np.float32)
    plan = sg.compile(text, device=card(HOPPER), schedule=Tiled()).explain(A=a, B=a)
    assert plan.steps[-1].launch.kernel.grid.variant.fold.kind == kind


@pytest.mark.parametrize(("subscripts", "part"), [("e,0,0", np.s_[:, :1, :1]), ("e,i,j", np.s_[:])])
def test_a_finaliser_reads_the_old_values_of_a_batch_that_is_updated_in_place(subscripts, part):
    a, b = whole_numbers(1, 3, 12, 12), whole_numbers(2, 3, 12, 5)
    expected, text = a @ b - b[part], f"B[e,i,j] = A[e,i,k] * B[e,k,j] |> _ - B[{subscripts}]"
    program = sg.compile(text, device=backend.simulated(), schedule=PATHS["batched"])
    np.testing.assert_array_equal(program(A=a, B=b), expected)
    assert (program.explain(A=a, B=b).memory == 0) == (subscripts == "e,i,j")


def test_tiles_are_not_counted_beyond_32_bits():
    with pytest.raises(sg.DeviceError, match="536,870,912 tiles"):
        card(HOPPER).prepare(rectangle(2, 2**32, 2), Preferences(schedule=PATHS["tiled plain"]))


def test_only_batches_of_small_matrices_run_in_place():
    assert card(HOPPER).runs_in_place(BATCHES, Preferences())
    assert not card(HOPPER).runs_in_place(BATCHES, Preferences(schedule=Generic()))
    assert not card(HOPPER).runs_in_place(square(), Preferences())


@pytest.mark.parametrize("divisor", [2, 3, 7, 64, 641, 2**31 - 1, 2**32 + 1, 2**40 - 3])
def test_division_by_multiplication_is_exact(divisor):
    magic, shift = reciprocal(divisor)
    assert magic < 2**64
    for number in (0, divisor - 1, divisor, 2**63 // divisor * divisor - 1, 2**63 - 1):
        assert 2 * number * magic >> 64 + shift == number // divisor


@pytest.mark.parametrize(
    ("schedule", "dtype", "limit"),
    [
        (Tiled((256, 256, 128), (8, 8)), "float32", "bytes of shared memory"),
        (Tiled((256, 256, 32), (4, 4)), "float32", "4,096 threads in a block"),
        (Tiled((128, 128, 8), (32, 16)), "float32", "512 registers"),
        (Tiled((128, 128, 8), (8, 8), resident=9), "float32", "threads on a multiprocessor"),
        (Tiled((96, 128, 8)), "float32", "powers of two"),
        (Tiled((4, 128, 8)), "float32", "must fit in the block tile"),
        (Tiled(splits=70000), "float32", "70,000 splits"),
        (Generic(threads=32, lanes=64), "float32", "64 lanes"),
        (Generic(thread=(64, 64)), "float32", "4096 registers"),
        (Mma(), "float32", "float16, bfloat16 or float64"),
        (Mma(stages=1), "float16", "2 stages"),
        (Batched(), "float64", "46,000 elements"),
        ("fast", "float32", "must be one of"),
    ],
)
def test_an_impossible_schedule_names_its_limit(schedule, dtype, limit):
    with pytest.raises(sg.DeviceError, match=limit):
        card(HOPPER).prepare(square(dtype), Preferences(schedule=schedule))


@pytest.mark.parametrize("fields", [{"block": (64, 64)}, {"thread": [8, 8]}, {"splits": 0}, {"shortcuts": 1}])
def test_a_malformed_schedule_is_refused(fields):
    with pytest.raises(sg.DeviceError, match=f"Tiled's {next(iter(fields))} must be"):
        Tiled(**fields)


@pytest.mark.parametrize("where", ["simulator", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_tuning_counts_the_old_output_once_and_is_remembered(where, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("SEMIGEMM_CACHE_DIR", str(tmp_path))
    a, b, c = (whole_numbers(seed, *shape) for seed, shape in enumerate([(9, 5), (5, 6), (9, 6)]))
    arrays, expected = [a, b, c[::-1]], c[::-1] + 2 * a @ b
    step = product("ik,kj->ij", arrays, accumulate=True)
    first = run(where, step, arrays, tune=True, progress=True)
    assert "tuning" in capsys.readouterr().err
    second = run(where, step, arrays, tune=True, progress=True)
    assert capsys.readouterr().err == ""
    assert second.schedule == first.schedule
    np.testing.assert_array_equal(arrays[2], expected)


def test_tuning_counts_towards_the_memory(tmp_path, monkeypatch):
    monkeypatch.setenv("SEMIGEMM_CACHE_DIR", str(tmp_path))
    device, a, c = Watched("simulator"), whole_numbers(1, 9, 9), np.zeros((9, 9))
    program = sg.compile("C[i,j] = A[i,k] * A[k,j]", device=device, tune=True)
    counted = program.explain(A=a, C=c).memory
    np.testing.assert_array_equal(program(A=a, C=c), a @ a)
    assert c.nbytes <= device.peak <= counted


@pytest.mark.parametrize(("left", "searched"), [("abs", True), ("exp", False)])
def test_a_term_that_may_round_differently_is_not_computed_twice(left, searched):
    step = square(plus="max", times="add", arg=True)
    spec = replace(step.spec, left=(apply(left, *step.spec.left),))
    assert folds.can_search(replace(step, spec=spec)) == searched


@pytest.mark.parametrize(("nan_bits", "is_taken"), [(0x7FC00000, True), (-1, False)])
def test_settling_is_left_out_on_a_card_whose_nans_have_a_sign(nan_bits, is_taken, monkeypatch):
    taken, three_way = [], arithmetic.TWINS["max3_signed"]
    monkeypatch.setattr(arithmetic, "NAN_BITS", np.int32(nan_bits))
    monkeypatch.setitem(arithmetic.TWINS, "max3_signed", lambda *terms: taken.append(1) or three_way(*terms))
    a, b = numbers(1, (8, 75), low=1, high=9), numbers(2, (75, 16), low=1, high=9)
    a[5, 66] = np.nan
    check("simulator", PATHS["tiled"], a, b, "max", "add")
    assert bool(taken) == is_taken


def test_a_card_that_does_not_report_its_memory_clock(monkeypatch):
    def answer(function, attribute, handle):
        return b"card" if function == "cuDeviceGetName" else "MEMORY_CLOCK" not in attribute.name

    monkeypatch.setattr(driver, "_api", lambda: pytest.importorskip("cuda.bindings.driver"))
    monkeypatch.setattr(driver, "_call", answer)
    assert driver._properties(0).bytes_per_cycle > 0


@pytest.mark.parametrize(
    ("pools", "expected"),
    [
        (1, [("cuMemAllocAsync", 64, 7), ("cuMemFreeAsync", 4096, 7)]),
        (0, [("cuMemAlloc", 64), ("cuStreamSynchronize", 7), ("cuMemFree", 4096)]),
    ],
)
def test_a_card_with_or_without_memory_pools(pools, expected, monkeypatch):
    def answer(function, *arguments):
        if function == "cuDeviceGetAttribute" and "MEMORY_POOLS_SUPPORTED" in arguments[0].name:
            return pools
        return b"card" if function == "cuDeviceGetName" else 1

    calls = []
    monkeypatch.setattr(driver, "_api", lambda: pytest.importorskip("cuda.bindings.driver"))
    monkeypatch.setattr(driver, "_call", answer)
    card = driver.Driver(0)
    card.call = lambda *call: calls.append(call) or 4096
    owner, address = card.allocate(64, 7)
    assert (address, calls) == (4096, expected[:1])
    del owner
    assert calls == expected


@pytest.mark.parametrize(
    ("path", "statement"),
    [("tiled", "cuda.syncthreads()"), ("mma", "cuda.syncthreads()"), ("mma", "wait_for_copies(1)")],
)
def test_the_simulator_sees_a_missing_wait(path, statement, monkeypatch):
    def without(variant):
        source = compiled_source(variant)
        return replace(source, text="pass".join(source.text.rsplit(statement, 1)))

    monkeypatch.setattr(launch, "compiled_source", without)
    a, b = whole_numbers(1, 16, 136), whole_numbers(2, 136, 32)
    arrays = [a, b, np.zeros((16, 32))]
    schedule = replace(PATHS[path], block=(16, 16, 8), thread=(2, 2)) if path == "tiled" else PATHS[path]
    run("simulator", product("ik,kj->ij", arrays), arrays, schedule=schedule)
    assert not np.array_equal(arrays[2], a @ b)


def test_the_tiled_kernel_runs_in_numbas_own_simulator(monkeypatch):
    """Its threads are real ones, so the same source also runs in an order that we do not choose."""
    simulator = pytest.importorskip("numba.cuda.simulator.kernel")

    def launcher(self, source, geometry):
        def start(words, stream):
            names = machine.Block(geometry.shared).names | {"cuda": pytest.importorskip("numba.cuda")}
            exec(source.text.replace("from semigemm.cuda.primitives import *", ""), names)
            kernel = simulator.FakeCUDAKernel(names["kernel"], device=False)
            kernel[geometry.blocks, geometry.threads](np.frombuffer(words, np.int64).tolist())

        return start

    monkeypatch.setattr(machine.Simulator, "launcher", launcher)
    a, b = whole_numbers(1, 9, 19), whole_numbers(2, 19, 7)
    found = sg.contract(
        PRODUCT, A=a, B=b, semiring="min_plus", device=backend.simulated(), schedule=PATHS["tiled"]
    )
    np.testing.assert_array_equal(found, (a[:, :, None] + b).min(1))


def test_explaining_and_simulating_import_no_numba():
    program = f"""
        import sys
        from semigemm.cuda.backend import simulated
        ones = np.ones((300, 300))
        assert "def kernel(" in sg.compile("{PRODUCT}", device="cuda").source(A=ones, B=ones)
        print(sg.einsum("i,i->", ones[0], ones[0], device=simulated()), "numba" in sys.modules)
    """
    assert python(program) == "300.0 False"


def test_host_arrays_follow_the_current_device(monkeypatch):
    program = sg.compile("y[i] := 2 * x[i]", device="cuda")
    for ordinal in (0, 1):
        monkeypatch.setattr("semigemm.cuda.driver.current_ordinal", lambda ordinal=ordinal: ordinal)
        assert f"on cuda:{ordinal}" in program.explain(x=np.ones(3)).summary

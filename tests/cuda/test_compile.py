"""With no GPU: Numba compiles every kernel family for every architecture, to the instructions intended."""

import importlib.metadata
import re
from types import SimpleNamespace

import numpy as np
import pytest

import semigemm as sg
from semigemm.cuda import Batched, Generic, Mma, Tiled, Wgmma
from semigemm.cuda.backend import CudaBackend
from semigemm.cuda.device import Device
from semigemm.cuda.kernels.module import compiled_source
from semigemm.planning.step import KernelSpec, Layout, Signs, Step, Store
from semigemm.runtime.backend import Preferences
from semigemm.scalar import dtypes
from semigemm.scalar.build import TRUE, apply, cast, const
from semigemm.scalar.expr import node
from semigemm.scalar.operations import OPERATIONS
from semigemm.semiring.accumulator import reducing
from tests.steps_cuda import product, shaped

pytestmark = pytest.mark.skipif(
    not list(importlib.metadata.distributions(name="numba-cuda")), reason="needs the extra cu12 or cu13"
)

HOPPER = (9, 0)
CARDS = {
    (7, 5): Device("T4", (7, 5), 40, 1024, 1024, 65536, 64 << 10, 64 << 10, 200, 32),
    (8, 0): Device("A100", (8, 0), 108, 1024, 2048, 65536, 163 << 10, 164 << 10, 1100, 2),
    HOPPER: Device("H100", HOPPER, 132),
    (10, 0): Device("B200", (10, 0), 148, bytes_per_cycle=4000),
}


def card(capability):
    return CudaBackend("cuda:0", lambda: SimpleNamespace(device=CARDS[capability]))


def compiled(launch, capability=HOPPER):
    """The PTX of the launch's first kernel, which has also been assembled."""
    from semigemm.cuda.primitives import compiler

    ptx = compiler.to_ptx(compiled_source(launch.kernel.grid.variant).text, capability)
    assert compiler.to_cubin(ptx, capability).startswith(b"\x7fELF")
    return ptx


def square(dtype="float32", n=8192, arg=False, **options):
    return product("ik,kj->ij", [shaped((n, n), dtype)] * 3 + [shaped((n, n), "int32")] * arg, **options)


BATCHES = product(
    "eik,kje->ije", [shaped(shape, "float64") for shape in [(9999, 27, 27), *[(27, 5, 9999)] * 2]]
)
MATRIX_VECTOR = product("ik,k->i", [shaped((8192, 8192)), shaped((8192,)), shaped((8192,))])


@pytest.mark.parametrize("capability", CARDS)
@pytest.mark.parametrize(
    ("step", "family"),
    [
        (square(plus="max", times="add"), Tiled),
        (square("bfloat16"), Mma),
        (square("float64"), Mma),
        (BATCHES, Batched),
        (MATRIX_VECTOR, Generic),
    ],
    ids=["tiled", "mma bf16", "mma f64", "batched", "generic"],
)
def test_each_family_compiles_or_gives_way(capability, step, family):
    launch = card(capability).prepare(step, Preferences())
    if family is Mma and capability < (8, 0):
        family = Tiled
    elif capability == HOPPER and "bfloat16" in step.spec.buffers:
        family = Wgmma
    assert type(launch.schedule) is family
    ptx = compiled(launch, capability)
    assert ".target sm_{}{}".format(*capability) in ptx
    assert ".local" not in ptx, "registers or the kernel's argument went to local memory"
    assert ("mma.sync" in ptx) == isinstance(launch.schedule, Mma)
    assert step.spec.accumulator.dtypes == ("float64",) or ".f64" not in ptx


@pytest.mark.parametrize(
    ("step", "instructions"),
    [
        (square(), ["fma.rn.f32", "ld.global.v4.f32", "ld.shared.v4.f32", "st.global.v4.f32"]),
        (square(plus="min", times="add"), ["min.NaN.f32", "max.s32", "bar.red.and"]),
        (square(plus="max", times="add", signs=Signs.NEGATIVE), ["min.u32"]),
        (square("int16", plus="max", times="add"), ["max.s16x2"]),
        (square(plus="max", times="add", arg=True), ["max.s32"]),
        (square(plus="logsumexp", times="add"), ["ex2.approx"]),
        (square("float16", n=4095), []),
        (square(n=1000, shared=True), ["fma.rn.f32"]),
    ],
)
def test_inner_loops_use_their_instructions(step, instructions):
    ptx = compiled(card(HOPPER).prepare(step, Preferences()))
    assert [instruction for instruction in instructions if instruction not in ptx] == []


@pytest.mark.parametrize(
    ("semiring", "dtype", "instruction"),
    [
        ("plus_times", "float32", "red.global.add.f32"),
        ("max_plus", "float64", "cas.b64"),
        ("boolean", "bool", "membar"),
    ],
)
def test_scatter_compiles(semiring, dtype, instruction):
    program = sg.compile("H[bin[n]] += w[n]", semiring=semiring, device=card(HOPPER))
    steps = program.explain(H=np.zeros(4, dtype), bin=np.zeros(9, int), w=np.ones(9, dtype)).steps
    [launch] = [entry.launch for entry in steps if entry.step.spec.scatter]
    assert instruction in compiled(launch)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int64", "uint64", "float32", "float64"])
def test_every_operation_compiles_in_its_own_dtype(dtype):
    x, y = (node("load", (const(at, "int64"),), dtype, 0) for at in range(2))
    only = {"float": ("pow", "floor", "ceil", "rint"), "integer": ("quot",)}
    values = [cast(x, other) for other in ("bool", "int8", "uint64", "float32")]
    values.append(node("parameter", (), dtype, 0))
    for name, operation in OPERATIONS.items():
        floats = operation.rule == "float" or name in only["float"]
        integers = operation.rule == "bits" or name in only["integer"]
        if operation.source and not (integers if dtypes.is_float(dtype) else floats):
            value = apply(name, *[apply("lt", x, y), x, y][-operation.arity :])
            values += [value] * (value.dtype in (dtype, "bool") and value.args[-1] is y)
    stores = tuple(Store(at, const(0, "int64"), value) for at, value in enumerate(values, 1))
    buffers = (dtype, *(value.dtype for value in values))
    zero = const(0, "int32")
    spec = KernelSpec(buffers, (dtype,), (), (), (), (zero,), TRUE, reducing("add", zero), stores)
    step = Step(spec, Layout((), (), (), (), ()), tuple(map(str, range(len(buffers)))), (0,))
    ptx = compiled(card(HOPPER).prepare(step, Preferences()))
    assert len(re.findall(r"\bst\.global", ptx)) >= len(stores)
    assert dtype.startswith("float") or ".f64" not in ptx

"""A second product of half floats, which a GPU gives to its tensor cores."""

import ml_dtypes
import numpy as np
import pytest

from semigemm.cuda.fusion.tensors import TensorOuter
from tests.cuda.test_compile import compiled
from tests.devices import On, assert_same, device_named, whole_numbers
from tests.fusion.test_choice import card, points
from tests.nested import DOTS, fused_steps, halved
from tests.paths_cuda import FUSED_PATHS

TWICE = DOTS + "P[i,j] := S[i,j] * g[j] / 3; o[i,c] := P[i,j] * w[j,c]"
SCHEDULE = FUSED_PATHS["fused mma twice"]


def is_on_tensor_cores(text, operands, **options):
    (scheduled,) = fused_steps(text, operands, **options)
    return isinstance(scheduled.launch.kernel.grid.variant.outer, TensorOuter)


@pytest.mark.parametrize("device", ["simulator", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    ("dtype", "columns", "channels"),
    [
        (np.float16, 37, 40),
        pytest.param(ml_dtypes.bfloat16, 17, 19, marks=pytest.mark.full),
        pytest.param(np.float16, 80, 8, marks=pytest.mark.full),
    ],
)
@np.errstate(all="ignore")
def test_weights_are_rounded_once_and_edges_spread_no_nan(device, dtype, columns, channels):
    shapes = {"X": (35, 8), "Y": (columns, 8), "g": (columns,), "w": (columns, channels)}
    wide = {name: whole_numbers(at, *shape, low=1, high=2) for at, (name, shape) in enumerate(shapes.items())}
    wide["w"] -= whole_numbers(5, columns, channels, low=0, high=1) * 3
    wide["X"][3, 0], wide["w"][:, 0], wide["w"][-1, 1] = np.inf, 1, np.inf
    on, operands = On(device_named(device)), {name: x.astype(dtype) for name, x in wide.items()}
    assert is_on_tensor_cores(TWICE, operands, device=on.device, schedule=SCHEDULE)
    weights = halved(wide["X"] @ wide["Y"].T * wide["g"] / 3, dtype)
    expected = halved((weights[..., None] * wide["w"]).sum(1), dtype)
    assert_same(on.contract(TWICE, **operands, schedule=SCHEDULE), expected)


@pytest.mark.parametrize(
    ("product", "expected"),
    [
        ("P[i,j] := exp(S[i,j]); o[i,c] := P[i,j] * w[j,c]", True),
        ("o[i,c] := exp(S[i,j]) * w[j,c]", False),  # whose weights are float32
    ],
)
def test_only_weights_that_are_half_floats_go_to_tensor_cores(product, expected):
    operands = points(2**14, 2**14, 64, "f2") | {"w": np.zeros((2**14, 64), "f2")}
    assert is_on_tensor_cores(DOTS + product, operands, device=card()) == expected


@pytest.mark.full
@pytest.mark.parametrize("capability", [(8, 0), (9, 0), (10, 0)])
@pytest.mark.parametrize(("dtype", "name"), [(np.float16, "f16"), (ml_dtypes.bfloat16, "bf16")])
def test_it_compiles(dtype, name, capability):
    pytest.importorskip("numba_cuda")
    operands = points(2**14, 2**14, 64, dtype) | {"w": np.zeros((2**14, 64), dtype)}
    (scheduled,) = fused_steps(DOTS + "o[i,c] := S[i,j] * w[j,c]", operands, device=card(capability))
    ptx = compiled(scheduled.launch, capability)
    assert f"cvt.rn.{name}x2.f32" in ptx
    assert ".local" not in ptx

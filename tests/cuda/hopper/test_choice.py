"""Which steps get `wgmma`, on which cards and within how much memory, and what those kernels compile to."""

import ml_dtypes
import numpy as np
import pytest

import semigemm as sg
from semigemm.cuda import Mma, Nested, NestedWgmma, Wgmma
from tests.cuda.hopper.test_products import PRODUCT
from tests.cuda.test_compile import compiled
from tests.fusion.test_choice import card, points
from tests.nested import DOTS, fused_steps

TWICE = DOTS + "P[i,j] := exp(S[i,j] / 3); o[i,c] := P[i,j] * Y[j,c]"


def explained(n, capability=(9, 0), text=PRODUCT, dtype=np.float16, **options):
    square = np.zeros((n, n), dtype)
    return sg.compile(text, device=card(capability), **options).explain(A=square, B=square)


@pytest.mark.parametrize(("capability", "family"), [((8, 0), Mma), ((9, 0), Wgmma), ((10, 0), Mma)])
@pytest.mark.parametrize("n", [4096, 4095])
def test_only_its_own_card_gets_wgmma(capability, family, n):
    assert type(explained(n, capability).steps[0].launch.schedule) is family


@pytest.mark.parametrize(
    ("capability", "family"), [((8, 0), Nested), ((9, 0), NestedWgmma), ((10, 0), Nested)]
)
def test_the_same_for_a_fused_step(capability, family):
    (scheduled,) = fused_steps(TWICE, points(2**16, 2**14, 64, "f2"), device=card(capability))
    assert type(scheduled.launch.schedule) is family


def test_packed_copies_count_as_memory_and_give_way_to_a_limit():
    arrays, copies = 3 * 2 * 4095**2, 2 * 2 * 4095 * 4096  # bytes; host arrays are copied to the device
    (roomy,) = explained(4095, memory_limit=arrays + copies + 2**12).steps
    (tight,) = explained(4095, memory_limit=arrays + copies // 2).steps
    assert (type(roomy.launch.schedule), roomy.launch.scratch) == (Wgmma, copies)
    assert (type(tight.launch.schedule), tight.launch.scratch) == (Mma, 0)
    assert tight.step.layout.sizes == (1, 4095, 4095, 4095)


def test_a_product_compiles():
    pytest.importorskip("numba_cuda")
    ptx = compiled(explained(8192, dtype=ml_dtypes.bfloat16).steps[0].launch)
    wanted = ["m64n256k16.f32.bf16", "multicast", "setmaxnreg", ".reqnctapercluster 2", ".param .align 64"]
    assert [each for each in wanted if each not in ptx] == []
    assert ".local" not in ptx


@pytest.mark.full
def test_a_fused_step_compiles():
    pytest.importorskip("numba_cuda")
    (scheduled,) = fused_steps(TWICE, points(2**16, 2**14, 64, "f2"), device=card())
    ptx = compiled(scheduled.launch)
    assert "wgmma" in ptx
    assert ".local" not in ptx

"""Small schedules for the kernels of compute capability 9.0, and which steps they must take."""

import pytest

from semigemm.cuda import NestedWgmma, Wgmma, backend

PATHS = {
    "wgmma": Wgmma(block=(64, 64), stages=2),
    "wgmma in clusters": Wgmma(block=(64, 128), stages=3, cluster=2),
    "wgmma split": Wgmma(block=(128, 64), stages=2, splits=2),
}

TILES = {"wgmma": (16, 64, 64), "wgmma in clusters": (8, 128, 16), "wgmma split": (64, 8, 64)}
"""Each path meets its tile's edge along some axes only, which keeps the oracle quick."""

FUSED_PATHS = {
    "wgmma": NestedWgmma(block=(128, 64, 48), thread=(2, 16), stages=2),
    "wgmma split": NestedWgmma(block=(128, 64, 80), thread=(4, 16), stages=3, splits=2),
}
TWICE_PATHS = {
    "wgmma": NestedWgmma((128, 128, 48), (2, 32), channels=64, spread=True, stages=2),
    "wgmma split": NestedWgmma((64, 64, 80), (2, 16), channels=128, spread=True, stages=2, splits=2),
}
"""Those for a second product of half floats."""


class _IsOtherCard:
    """Asks only when a test is about to run, since collecting tests must not start CUDA."""

    def __bool__(self):
        return backend.get().device.capability != (9, 0)


on_hopper = pytest.mark.skipif(_IsOtherCard(), reason="needs compute capability 9.0")


def accepts(path, step):
    spec, layout = step.spec, step.layout
    dtypes = {spec.buffers[side.value] for side in spec.operands if side.op == "load"}
    is_flat = all(len(group) == 1 for group in layout.groups[1:]) and layout.sizes[3] > 0
    return spec.is_sum_of_products and dtypes in ({"float16"}, {"bfloat16"}) and is_flat

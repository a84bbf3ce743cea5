"""Dilations of 8192 × 8192 images on a GPU, beside CuPy's and the same window with no edges."""

from functools import partial

import cupy
from cupyx.scipy import ndimage

from benchmarks.harness import Case, Target
from benchmarks.windows import MODES, dilation, name_of

N = 8192


def window(edge: str, width: int, dtype: str, is_flat: bool, ms: float) -> Case:
    """`ms` is the time to aim at on an H100. CuPy and PyTorch both use the default stream."""
    x, larger = (cupy.random.randint(10, 200, (n, n)).astype(dtype) for n in (N, N + width - 1))
    weights = {} if is_flat else {"w": cupy.random.randint(0, 9, (width, width)).astype(dtype)}
    shape = {"size": width}
    if not is_flat:
        shape = {"structure": weights["w"][::-1, ::-1].copy(), "footprint": cupy.ones((width, width), bool)}
    least = 0 if dtype == "uint8" else -99
    peer = partial(ndimage.grey_dilation, x, mode=MODES[edge], cval=least, **shape)
    operations = 2 * N**2 * width**2
    return Case(
        partial(dilation(edge, width, N, is_flat), x=x, **weights),
        lambda result: bool(cupy.array_equal(result, peer())),
        operations,
        2 * x.nbytes,
        {"CuPy": peer, "no edges": partial(dilation("", width, N, is_flat), x=larger, **weights)},
        [Target(operations / ms / 1e9), Target(1 / 1.2, of="no edges")],
    )


def wide_box(width: int, dtype: str) -> Case:
    """A flat window beside one of width 15. The noise is rare, so that wide windows' results still differ."""
    x = (cupy.random.random((N, N), "float32") ** (width**2) * 200).astype(dtype)
    return Case(
        partial(dilation("pad", width, N, True), x=x),
        lambda result: bool(cupy.array_equal(result, ndimage.maximum_filter(x, width, mode="constant"))),
        bytes=2 * x.nbytes,
        peers={"width 15": partial(dilation("pad", 15, N, True), x=x)},
    )


MILLISECONDS = {
    (3, "float32", False): 0.25,
    (3, "uint8", False): 0.15,
    (3, "uint8", True): 0.15,
    (15, "float32", False): 1.4,
    (15, "float32", True): 0.45,
    (15, "uint8", True): 0.25,
}
ROWS = {
    name_of(edge, *job): partial(window, edge, *job, ms) for job, ms in MILLISECONDS.items() for edge in MODES
}
ROWS |= {
    name_of("pad", width, dtype, True): partial(wide_box, width, dtype)
    for dtype in ("float32", "uint8")
    for width in (51, 255, 1023)
}

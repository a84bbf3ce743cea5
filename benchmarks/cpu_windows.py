"""Dilations of 1024 × 1024 images on one thread, beside SciPy's and the same window with no edges."""

from functools import partial

import numpy as np
from scipy import ndimage

from benchmarks.cpu_common import threads
from benchmarks.harness import Case, Target
from benchmarks.windows import MODES, dilation, name_of

N = 1024


def window(edge: str, width: int, dtype: str, is_flat: bool) -> Case:
    random = np.random.default_rng(0)
    x, larger = (random.integers(0, 200, (n, n)).astype(dtype) for n in (N, N + width - 1))
    if is_flat:  # high values are rare, so that a wide window's results still differ
        x = (random.random(x.shape) ** width**2 * 200).astype(dtype)
    weights = {} if is_flat else {"w": random.integers(0, 9, (width, width)).astype(dtype)}
    shape = {"size": width} if is_flat else {"structure": weights["w"][::-1, ::-1]}
    scipy = partial(ndimage.grey_dilation, x, mode=MODES[edge], cval=0 if is_flat else -99, **shape)
    return Case(
        partial(dilation(edge, width, N, is_flat), x=x, **weights),
        partial(np.array_equal, scipy()),
        peers={"SciPy": scipy, "no edges": partial(dilation("", width, N, is_flat), x=larger, **weights)},
        targets=[Target(4, of="SciPy"), Target(1 / 1.2, of="no edges")],
        context=threads,
    )


JOBS = [(15, "uint8", True), (51, "uint8", True), (3, "float32", False), (15, "float32", False)]
ROWS = {name_of(edge, *job): partial(window, edge, *job) for job in JOBS for edge in MODES}
ROWS |= {name_of("pad", w, "uint8", True): partial(window, "pad", w, "uint8", True) for w in (255, 511)}

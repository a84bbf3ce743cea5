"""The dilations that the CPU's and the GPU's suites of windows share."""

from typing import Any

import semigemm as sg

MODES = {"pad": "constant", "clamp": "nearest", "mod": "wrap", "reflect": "reflect"}
"""What `scipy.ndimage` calls each kind of edge. Its constant must be one that never wins."""


def dilation(edge: str, width: int, n: int, is_flat: bool) -> Any:
    """A program with n × n outputs. With no `edge`, its image `x` is larger by the window's halo."""
    half = width // 2
    margin = f", {half}" if edge == "pad" else ""
    rows, columns = (f"{edge}({at}-{half}{margin})" if edge else at for at in ("i+a", "j+b"))
    ranges = f"i in 0:{n}, j in 0:{n}, a in 0:{width}, b in 0:{width}"
    return sg.compile(f"(max) y[i,j] := x[{rows}, {columns}]{'' if is_flat else ' + w[a,b]'} ({ranges})")


def name_of(edge: str, width: int, dtype: str, is_flat: bool) -> str:
    return f"{width} × {width} {'flat' if is_flat else 'dilation'}, {dtype}, {edge}"

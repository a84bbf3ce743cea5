"""Programs and exact integer sums on the GPU."""

from functools import partial

from benchmarks.programs import POINTS, integer_rows, nearest, nearest_memory

ROWS = {
    f"nearest of {POINTS} points, d = 3": partial(nearest, POINTS, 3, (512, 2048), "cuda"),
    f"nearest of {POINTS} points, d = 64": partial(nearest, POINTS, 64, (512, 2048), "cuda"),
    f"nearest of {POINTS} points: memory": partial(nearest_memory, "cuda"),
    **integer_rows("cuda", 4096, 8192),
}

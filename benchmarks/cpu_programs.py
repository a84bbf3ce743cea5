"""Programs and exact integer sums on the CPU."""

from functools import partial

from benchmarks.cpu_gradients import on_one_thread
from benchmarks.programs import POINTS, integer_rows, nearest, nearest_memory

TIMED = {
    f"nearest of {POINTS} points, d = 3": partial(nearest, POINTS, 3, (8, 256), "cpu"),
    "nearest of 20000 points, d = 64": partial(nearest, 20_000, 64, (64, 512), "cpu"),
    **integer_rows("cpu", 1024, 4096),
}
ROWS = {
    **{name: partial(on_one_thread, build) for name, build in TIMED.items()},
    f"nearest of {POINTS} points: memory": partial(nearest_memory, "cpu"),
}

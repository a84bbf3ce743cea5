"""One small schedule for each CUDA kernel family and variant, and which steps each must take."""

from semigemm.cuda import Batched, Cooperative, Generic, Mma, Nested, Strips, Team, Tiled, Windowed

PATHS = {
    "generic": Generic(threads=8),
    "generic tile": Generic(thread=(4, 2), threads=8, lanes=2),
    "generic split": Generic(threads=8, lanes=4, splits=2),
    "tiled": Tiled(block=(8, 16, 8), thread=(2, 4)),
    "tiled plain": Tiled(block=(8, 8, 4), thread=(2, 2), shortcuts=False, unroll=2, lookahead=False),
    "tiled split": Tiled(block=(8, 8, 8), thread=(2, 4), splits=3),
    "mma": Mma(block=(16, 32, 32), warp=(16, 16), stages=3),
    "mma split": Mma(block=(16, 16, 32), warp=(16, 16), stages=2, splits=2),
    "batched": Batched(entries=2, thread=(2, 2, 2), threads=32, lanes=2),
    "batched staged": Batched(entries=3, thread=(2, 2, 2), threads=32, lanes=1, staged=True),
    "windowed": Windowed(shape=(1, 2, 4), outputs=2),
}

TILES = {
    "generic": (8, 8, 8),
    "generic tile": (4, 2, 8),
    "generic split": (2, 2, 8),
    "tiled": (8, 16, 8),
    "tiled plain": (8, 8, 4),
    "tiled split": (8, 8, 24),
    "mma": (16, 32, 32),
    "mma split": (16, 16, 64),
    "batched": (2, 2, 4),
    "batched staged": (2, 2, 2),
    "windowed": (4, 4, 2),
}


def accepts(path, step):
    spec, axes = step.spec, [len(group) for group in step.layout.groups]
    family = path.split()[0]
    if family == "generic":
        return True
    if spec.scatter:
        return False
    if family == "batched":
        return bool(spec.left and spec.right) and max(axes) <= 1
    if family == "mma":
        sides = [*spec.left, *spec.right]
        plain = all(side.op == "load" and side.args[0].op == "form" for side in sides)
        summed = spec.is_sum_of_products
        tensor = [{"float16"}, {"bfloat16"}, {"float64"}]
        return plain and summed and max(axes[1:]) <= 1 and {spec.buffers[s.value] for s in sides} in tensor
    return True


SWEEP_PATHS = {
    "thread": Team(1),
    "thread, in scratch": Team(1, shared=False),
    "part of a warp": Team(2, shared=False),
    "warp": Team(32, lanes=2),
    "block": Team(64, lanes=4),
    "blocks": Cooperative(2, 32, lanes=2),
    "blocks, tiled": Cooperative(2, 32, entries=2),
}
"""Small schedules that run any recurrence."""

STRIP_PATHS = {"one lane": Strips(1, 2), "bands": Strips(2, 2), "one band": Strips(8, 3)}
"""Those that run only stencils."""

FUSED_PATHS = {
    "fused": Nested(block=(8, 16, 32), thread=(1, 2), lanes=4, channels=2),
    "fused in chunks": Nested(block=(32, 8, 4), thread=(2, 4), lanes=2, splits=2),
    "fused, spread": Nested(block=(16, 16, 32), thread=(2, 2), lanes=8, channels=16, spread=True),
    "fused, a thread a row": Nested(block=(64, 8, 8), thread=(2, 4), lanes=1, channels=3, splits=2),
    "fused mma": Nested(block=(32, 32, 64), thread=(2, 4), lanes=4, channels=2, tensor=True),
    "fused mma in chunks": Nested((32, 16, 16), (4, 4), 4, channels=4, spread=True, tensor=True, splits=2),
    "fused mma twice": Nested((32, 32, 32), (4, 4), 4, channels=32, spread=True, tensor=True, splits=2),
}
"""The same for nested reductions: see `test_nested_conformance`."""

WINDOW_PATHS = {
    "rows": Windowed(shape=(1, 2, 4), outputs=3),
    "cube": Windowed(shape=(2, 2, 3), outputs=2),
    "one output": Windowed(shape=(1, 1, 8), outputs=1),
    "two warps": Windowed(shape=(1, 8, 8), outputs=2),
}
"""The same for windows: see `windows/test_kernels`."""

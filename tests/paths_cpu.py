"""A small-tiled schedule for every CPU kernel family and variant, to force with `schedule=`."""

from semigemm.cpu.schedule import Schedule

PATHS = {
    "scalar": Schedule("scalar", block=(5, 1, 4)),
    "scalar-split": Schedule("scalar", block=(5, 1, 4), pieces=3),
    "depth": Schedule("depth", lanes=4, block=(5, 1, 8)),
    "depth-split": Schedule("depth", lanes=4, block=(5, 1, 8), pieces=3),
    "outputs": Schedule("outputs", lanes=4, block=(3, 8, 4)),
    "outputs-split": Schedule("outputs", lanes=4, block=(3, 8, 4), pieces=3),
    "packed": Schedule("packed", lanes=4, rows=2, block=(4, 8, 8)),
    "packed-split": Schedule("packed", lanes=4, rows=2, block=(4, 8, 8), pieces=3),
    "scalar-whole": Schedule("scalar", block=(5, 1, 4096), whole=True),
    "depth-whole": Schedule("depth", lanes=4, block=(5, 1, 4096), whole=True),
    "outputs-whole": Schedule("outputs", lanes=4, block=(3, 8, 4096), whole=True),
    "blas": Schedule("blas"),
}
TILES = {name: tuple(min(side, 8) for side in schedule.block) for name, schedule in PATHS.items()}


def accepts(path_name, step):
    """Most kernels run any step. BLAS runs a bare product of matrices of one float dtype."""
    if path_name.endswith("-whole"):
        return step.layout.sizes[3] <= 4096 and not (path_name == "outputs-whole" and step.spec.scatter)
    if path_name != "blas":
        return True
    spec = step.spec
    if spec.scatter or not len(spec.left) == len(spec.right) == len(spec.stores) == len(spec.update) == 1:
        return False
    (store,), (update,) = spec.stores, spec.update
    words = repr(update).replace("b0, a0", "a0, b0"), repr(store.value)
    offsets = [
        store.offset,
        *(side.args[0] if side.op == "load" else side for side in spec.left + spec.right),
    ]
    return (
        words == ("add(s0, mul(a0, b0))", "s0")
        and spec.left[0].op == spec.right[0].op == "load"
        and all(offset.op == "form" for offset in offsets)
        and len(set(spec.buffers)) == 1
        and spec.buffers[0] in ("float32", "float64")
        and max(map(len, (step.layout.rows, step.layout.columns, step.layout.depth))) <= 1
    )


FUSED_PATHS = {
    "fused": Schedule("fused", lanes=4, rows=2, block=(4, 8, 8)),
    "fused-split": Schedule("fused", lanes=32, rows=3, block=(4, 64, 6), pieces=3),
}
"""The same for nested reductions: see `test_nested_conformance`."""

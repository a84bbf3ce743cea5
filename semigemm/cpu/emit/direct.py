"""The kernels that read the operands where they lie: scalar, or with lanes along depth or outputs."""

from collections.abc import Iterator
from contextlib import contextmanager

from semigemm.cpu.emit.phases import Phases
from semigemm.cpu.emit.printer import Lanes
from semigemm.scalar.expr import Expr


def scalar(kernel: Phases) -> None:
    out, state = kernel.out, kernel.names("s")
    with _each_line(kernel):
        kernel.resume(state, "i")
        with out.block("for k in range(terms):"):
            out("f = move(line, depth, k)")
            kernel.assign(state, kernel.update(state, _sides(kernel, None) | kernel.position()))
        kernel.suspend(state, "i")


def along_outputs(kernel: Phases) -> None:
    out, state = kernel.out, kernel.names("s")
    lanes = Lanes("across", "j", "LANES", kernel.variant.pattern)
    with _each_line(kernel), out.block("for j in range(0, width, LANES):"):
        out("live, at = prefix(width - j, LANES), i * pitch + j")
        kernel.resume(state, "at")
        with out.block("for k in range(terms):"):
            out("f = move(line, depth, k)")
            kernel.assign(state, kernel.update(state, _sides(kernel, lanes) | kernel.position()))
        kernel.suspend(state, "at")


def along_depth(kernel: Phases) -> None:
    out, state, pattern = kernel.out, kernel.names("s"), kernel.variant.pattern
    with _each_line(kernel, "f"):
        kernel.assign(state, kernel.initial(vector=True))
        out("whole = terms - remainder(terms, LANES)")
        with out.block("for k in range(0, whole, LANES):"):
            known = _sides(kernel, Lanes("depth", "k", "LANES", pattern, "LANES")) | kernel.position(
                lanes=True
            )
            kernel.assign(state, kernel.update(state, known))
        with out.block("if whole < terms:"):
            out("k, live = whole, prefix(terms - whole, LANES)")
            known = _sides(kernel, Lanes("depth", "k", "LANES", pattern)) | kernel.position(lanes=True)
            pairs = zip(kernel.update(state, known), state, strict=True)
            kernel.assign(state, [f"where(mask(live), {new}, {old})" for new, old in pairs])

        out("# Merge the lanes by halves.")
        width = kernel.variant.lanes
        while width := width // 2:
            halves = ([f"{half}_half({field})" for field in state] for half in ("lower", "upper"))
            merged, state = kernel.merged(*halves), kernel.names("s", f"_{width}")
            kernel.assign(state, merged)
        kernel.hold("i", kernel.merged(kernel.held("i"), state))


@contextmanager
def _each_line(kernel: Phases, point: str = "line") -> Iterator[None]:
    """The whole kernel, around what it does with one line of outputs and one run of terms."""
    out = kernel.out
    with kernel.function("compute"), kernel.tasks():
        out("", "# 1. Start each output of the block from the empty reduction.")
        kernel.fill("0", "height * pitch" if kernel.wide else "height")
        out("", "# 2. Fold in the terms, a run at a time.")
        with kernel.depth_runs(), out.block("for i in range(height):"):
            out(f"{point} = move(slab, lines, i)")
            yield
        if not kernel.variant.split:
            out("", "# 3. Store the outputs.")
            kernel.store_lines()


def _sides(kernel: Phases, lanes: Lanes | None) -> dict[Expr, str]:
    """Loads the values of both sides."""
    spec = kernel.spec
    names = {variable: variable.value for variable in (*spec.a, *spec.b)}
    for name, source in zip(
        names.values(), kernel.values((*spec.left, *spec.right), lanes=lanes), strict=True
    ):
        kernel.out(f"{name} = {source}")
    return names

"""The kernels that read the operands where they lie: scalar, or with lanes along depth or outputs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from semigemm.cpu.emit.phases import Phases
from semigemm.cpu.emit.printer import Lanes
from semigemm.scalar.expr import Expr


def scalar(kernel: Phases) -> None:
    with _each_line(kernel):
        _one_term_at_a_time(kernel, "i", None)


def along_outputs(kernel: Phases) -> None:
    with _each_line(kernel), kernel.out.block("for j in range(0, width, LANES):"):
        kernel.out("live = prefix(width - j, LANES)")
        _one_term_at_a_time(kernel, "i * pitch + j", Lanes("across", "j", "LANES", kernel.variant.pattern))


def along_depth(kernel: Phases) -> None:
    out, state, position = kernel.out, kernel.names("s"), kernel.position(lanes=True)
    tail = Lanes("depth", "k", "LANES", kernel.variant.pattern)
    with _each_line(kernel, "f"):
        kernel.assign(state, kernel.initial(vector=True))
        out("full = terms & -LANES  # rounded down to whole vectors")
        with out.block("for k in range(0, full, LANES):"):
            kernel.assign(state, kernel.update(state, _sides(kernel, replace(tail, live="LANES")) | position))
        with out.block("if full < terms:"):
            out("k, live = full, prefix(terms - full, LANES)")
            pairs = zip(kernel.update(state, _sides(kernel, tail) | position), state, strict=True)
            kernel.assign(state, [f"where(mask(live), {new}, {old})" for new, old in pairs])

        out("# Merge the lanes by halves.")
        width = kernel.variant.lanes
        while width := width // 2:
            halves = ([f"{half}_half({field})" for field in state] for half in ("lower", "upper"))
            merged, state = kernel.merged(*halves), kernel.names("s", f"_{width}")
            kernel.assign(state, merged)
        if kernel.variant.whole:
            kernel.store(state, None)
        else:
            kernel.hold("i", kernel.merged(kernel.held("i"), state))


@contextmanager
def _each_line(kernel: Phases, point: str = "line") -> Iterator[None]:
    """The kernel around what it does with one line of outputs and one run of terms."""
    out = kernel.out
    with kernel.function("compute"), kernel.tasks():
        if kernel.variant.whole:
            out("terms = length(depth, 0)")
            with out.block("for i in range(height):"):
                out(f"{point} = move(corner, lines, i)")
                yield
            return
        out("", "# 1. Start each output of the block from the empty reduction.")
        kernel.fill("0", "height * pitch" if kernel.wide else "height")
        out("", "# 2. Fold in the terms, a run at a time.")
        with kernel.depth_runs(), out.block("for i in range(height):"):
            out(f"{point} = move(slab, lines, i)")
            yield
        if not kernel.variant.split:
            out("", "# 3. Store the outputs.")
            kernel.store_lines()


def _one_term_at_a_time(kernel: Phases, at: str, lanes: Lanes | None) -> None:
    out, state = kernel.out, kernel.names("s")
    kernel.resume(state, at)
    with out.block("for k in range(terms):"):
        out("f = move(line, depth, k)")
        kernel.assign(state, kernel.update(state, _sides(kernel, lanes) | kernel.position()))
    if kernel.variant.whole:
        out("f = line")
        kernel.store(state, lanes)
    else:
        kernel.suspend(state, at)


def _sides(kernel: Phases, lanes: Lanes | None) -> dict[Expr, str]:
    """Loads the values of both sides."""
    spec = kernel.spec
    names = {variable: variable.value for variable in (*spec.a, *spec.b)}
    sources = kernel.values((*spec.left, *spec.right), lanes=lanes)
    for name, source in zip(names.values(), sources, strict=True):
        kernel.out(f"{name} = {source}")
    return names

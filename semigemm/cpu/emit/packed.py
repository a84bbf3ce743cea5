"""The packed kernel: panels that hide the operands' strides, and a microkernel that runs in registers.

For each run of terms, the right side of the whole block is packed once and stays in the level 2 cache.
The left side is packed `ROWS` lines at a time, stays in level 1, and sweeps across it.

    a[row * TERMS + k]                    the left panel
    b[j * TERMS + k * LANES + lane]       the right panel of the outputs j to j + LANES

Rows and lanes past the block's edge are computed and never stored. The depth is never padded.
"""

from collections.abc import Mapping, Sequence

from semigemm.codegen.scalars import type_name
from semigemm.cpu.blocking import GATHER_LANES
from semigemm.cpu.emit import pipes, winners
from semigemm.cpu.emit.extrema import Shortcut, shortcut
from semigemm.cpu.emit.phases import Phases
from semigemm.cpu.emit.printer import Lanes
from semigemm.cpu.emit.variant import Variant
from semigemm.cpu.runs import round_up
from semigemm.planning.step import KernelSpec
from semigemm.scalar.dtypes import itemsize
from semigemm.scalar.expr import Expr


def panel_bytes(variant: Variant, pitch: int) -> int:
    lines = {"ROWS": variant.rows, "pitch": pitch}
    return sum(itemsize(dtype) * _room(variant) * lines[count] for _, dtype, count in _panels(variant.spec))


def packed(kernel: Phases) -> None:
    out, variant, searches = kernel.out, kernel.variant, winners.searchable(kernel.spec)
    quick = shortcut(kernel.spec) if variant.slow_extrema else None
    moved = pipes.moved_addition(kernel.spec) if variant.extrema_share_adders else {}
    out(
        f"PACK_LANES = {min(variant.lanes, GATHER_LANES)}",
        f"ROWS = {variant.rows}  # in the register tile",
        f"TERMS = {_room(variant)}  # that a panel has room for",
    )
    with kernel.function("compute"):
        out("free = word(call, WORKSPACE)")
        for name, dtype, lines in _panels(kernel.spec):
            out(f"{name} = pointer(free, {type_name(dtype)})", f"free += {itemsize(dtype)} * TERMS * {lines}")
        for addition in moved:
            pipes.define_ones(out, addition)
        with kernel.tasks(), kernel.depth_runs():
            out("", "# 1. Pack the right side of the block.")
            _pack_right(kernel, quick)
            if searches:
                winners.turn_right(kernel)
            with out.block("for top in range(0, height, ROWS):"):
                kernel.stop_if_interrupted()
                out("bottom, kept = minimum(top + ROWS, height), remainder(top, held)")
                with out.block(f"if run == {'first' if variant.split else 0}:"):
                    kernel.fill("kept * pitch", "(kept + ROWS) * pitch")
                out("", "# 2. Pack the left side of ROWS lines.")
                _pack_left(kernel, quick)
                out("", "# 3. Fold the run into those lines, a register tile at a time.")
                _multiply(kernel, quick, moved)
                if searches:
                    out("# Find the winning term of each output that improved.")
                    winners.search(kernel)
                if not variant.split:
                    out("", "# 4. After the last run, store them.")
                    with out.block("if run + 1 == runs(depth):"):
                        kernel.store_lines("top, bottom", "(kept + i - top)")


def _room(variant: Variant) -> int:
    return round_up(variant.terms, 64)


def _panels(spec: KernelSpec) -> list[tuple[str, str, str]]:
    """The name, the dtype and the number of lines of each panel."""
    return [
        *((f"{a.value}_panel", a.dtype, "ROWS") for a in spec.a),
        *((f"{b.value}_panel", b.dtype, "pitch") for b in spec.b),
        *((f"{b.value}_turned", b.dtype, "pitch") for b in spec.b if winners.searchable(spec)),
    ]


def _pack_right(kernel: Phases, quick: Shortcut | None) -> None:
    out, spec = kernel.out, kernel.spec
    if quick:
        out("right = 0  # which of NaN, LOW (-inf) and HIGH (inf) the side holds")
    with (
        out.block("for group in range(0, terms, PACK_LANES):"),
        out.block("for j in range(0, width, PACK_LANES):"),
    ):
        out("live, at = prefix(width - j, PACK_LANES), (j & -LANES) * TERMS + (j & LANES - 1)")
        with out.block("for k in range(group, minimum(group + PACK_LANES, terms)):"):
            out("f = move(slab, depth, k)")
            _pack(kernel, "right", spec.b, spec.right, "across", "j", "at + k * LANES", quick)
    if kernel.variant.lanes > GATHER_LANES and spec.b:
        out("# Clear the unused lanes: stale bits may be subnormal numbers, which are slow.")
        out("filled = width + PACK_LANES - 1 & -PACK_LANES")
        with (
            out.block("for j in range(filled, width + LANES - 1 & -LANES, PACK_LANES):"),
            out.block("for k in range(terms):"),
        ):
            out("at = (j & -LANES) * TERMS + (j & LANES - 1) + k * LANES")
            out(*(f"store({b.value}_panel, at, broadcast(0, PACK_LANES))" for b in spec.b))


def _pack_left(kernel: Phases, quick: Shortcut | None) -> None:
    out, spec = kernel.out, kernel.spec
    if quick:
        out("left = 0")
    with out.block("for k in range(0, terms, PACK_LANES):"):
        out("live = prefix(terms - k, PACK_LANES)")
        with out.block("for row in range(ROWS):"):
            out("f = move(slab, lines, minimum(top + row, height - 1))")
            _pack(kernel, "left", spec.a, spec.left, "depth", "k", "row * TERMS + k", quick)


def _pack(
    kernel: Phases,
    side: str,
    variables: Sequence[Expr],
    values: Sequence[Expr],
    group: str,
    position: str,
    at: str,
    quick: Shortcut | None,
) -> None:
    """Evaluates one vector of a side, and writes it to the panels at `at`."""
    lanes = Lanes(group, position, "PACK_LANES", kernel.variant.pattern)
    for variable, source in zip(variables, kernel.values(values, lanes=lanes), strict=True):
        name = f"{variable.value}_packed"
        kernel.out(
            f"{name} = broadcast({source}, PACK_LANES)", f"store({variable.value}_panel, {at}, {name})"
        )
        if quick and variable in quick.watched:
            kernel.out(f"{side} = {side} | specials({name}, live)")


def _multiply(kernel: Phases, quick: Shortcut | None, moved: dict[Expr, str]) -> None:
    out, rows = kernel.out, [str(row) for row in range(kernel.variant.rows)]
    with out.block("for j in range(0, width, LANES):"):
        out("at = kept * pitch + j")
        _prefetch(kernel)
        if not quick:
            _microkernel(kernel, rows, moved)
            return
        with out.block(f"if {quick.hazard}:  # a term may be NaN"), out.block("for row in range(ROWS):"):
            _microkernel(kernel, ["row"], None)
        with out.block("else:  # `larger` and `smaller` take one instruction, and keep a NaN of the state"):
            _microkernel(kernel, rows, quick.respelled | moved)


def _prefetch(kernel: Phases) -> None:
    """Asks for the states below this tile and, in the last run, for the outputs that it will be stored to."""
    out = kernel.out
    with out.block("for row in range(ROWS, 2 * ROWS):"):
        out(*(f"prefetch({plane}, at + row * pitch, LANES)" for plane in kernel.names("plane")))
    plain = [store for store in kernel.spec.stores if store.offset.op == "form"]
    if plain and not kernel.variant.split:
        with out.block("if run + 1 == runs(depth):"), out.block("for i in range(top, bottom):"):
            out("f = move(move(corner, lines, i), across, j)")
            out(
                *(
                    f"prefetch({kernel.buffers[s.buffer]}, f[{kernel.forms[s.offset.value]}], LANES)"
                    for s in plain
                )
            )


def _microkernel(kernel: Phases, rows: Sequence[str], respelled: Mapping[Expr, str] | None) -> None:
    out, spec = kernel.out, kernel.spec
    places = {row: f"at + {row} * pitch" for row in rows}

    def fold(terms: str, states: Mapping[str, Sequence[str]]) -> None:
        with out.block(f"for k in range({terms}):"):
            for b in spec.b:
                out(f"{b.value} = load({b.value}_panel, j * TERMS + k * LANES, LANES)")
            known = {b: b.value for b in spec.b} | kernel.position()
            for row, state in states.items():
                left = {a: f"load({a.value}_panel, {row} * TERMS + k)" for a in spec.a}
                kernel.assign(state, kernel.update(state, known | left, respelled))

    if winners.searchable(spec):
        out(*(f"s0_{row} = load(plane0, {at}, LANES)" for row, at in places.items()))
        out("# Note only the chunk of terms in which each output last improved.")
        with out.block("for chunk in range(0, terms, PACK_LANES):"):
            fold("chunk, minimum(chunk + PACK_LANES, terms)", {row: [f"s0_{row}"] for row in rows})
            for row, at in places.items():
                winners.note_chunk(kernel, f"s0_{row}", at)
        return
    states = {row: kernel.names("s", f"_{row}") for row in rows}
    for row, at in places.items():
        kernel.resume(states[row], at)
    fold("terms", states)
    for row, at in places.items():
        kernel.suspend(states[row], at)

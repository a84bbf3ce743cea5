"""Arg in the packed kernel, at little more than the price of the plain product.

Tracking the winner term by term doubles the microkernel's work. Instead it notes only the chunk of
`PACK_LANES` terms in which an output last improved. After the run, each output that improved has that one
chunk searched, as a single vector. For that the right panel is also kept with its terms consecutive:

    b_turned[j * TERMS + k]
"""

from semigemm.cpu.emit.phases import Phases
from semigemm.planning.step import KernelSpec
from semigemm.scalar.build import all_of, apply
from semigemm.scalar.expr import walk

_EXACT = {"add", "sub", "neg", "abs", "max", "min", "where", "cast"}
_EXACT |= {"lt", "le", "eq", "ne", "and", "or", "not"}


def searchable(spec: KernelSpec) -> bool:
    """Whether the winner is an extremum of terms that come out the same when computed again.

    A product within a term might be fused with a sum in one place and not in the other.
    """
    ranked, term = spec.accumulator.ranked, spec.term[0]
    if not (ranked and ranked.extremum) or term.dtype == "bool":
        return False
    inner = walk([spec.valid, *(term.args if term.op == "mul" else [term])])
    return all(expr.op in _EXACT for expr in inner if expr.args)


def turn_right(kernel: Phases) -> None:
    out = kernel.out
    with out.block("for k in range(0, terms, PACK_LANES):"), out.block("for j in range(width):"):
        out("column = (j & -LANES) * TERMS + (j & LANES - 1) + ramp(k, PACK_LANES) * LANES")
        for b in kernel.spec.b:
            out(f"store({b.value}_turned, j * TERMS + k, load({b.value}_panel, column, PACK_LANES))")


def note_chunk(kernel: Phases, best: str, at: str) -> None:
    """Keeps the best value so far, and the chunk's start wherever that has improved."""
    index = kernel.accumulator.position.dtype
    kernel.out(f"""
        store_where(plane1, {at}, {index}(start(depth, run) + chunk), {best} != load(plane0, {at}, LANES))
        store(plane0, {at}, {best})
    """)


def search(kernel: Phases) -> None:
    out, spec, index = kernel.out, kernel.spec, kernel.accumulator.position.dtype
    lanes = min(kernel.variant.lanes, 64)
    out("before = start(depth, run)")
    with out.block("for row in range(bottom - top):"), out.block(f"for j in range(0, width, {lanes}):"):
        out(f"""
            at, wide = (kept + row) * pitch + j, prefix(width - j, {lanes})
            improved = bits(({index}(before) <= load(plane1, at, {lanes})) & mask(wide))
        """)
        with out.block("while improved:"):
            out("""
                lane, improved = lowest(improved), improved & improved - 1
                chunk = load(plane1, at + lane) - before
            """)
            known = {a: f"load({a.value}_panel, row * TERMS + chunk, PACK_LANES)" for a in spec.a}
            known |= {b: f"load({b.value}_turned, (j + lane) * TERMS + chunk, PACK_LANES)" for b in spec.b}
            best = kernel.accumulator.state[0]
            known[best] = "broadcast(load(plane0, at + lane), PACK_LANES)"
            (wins,) = kernel.values([all_of([apply("eq", spec.term[0], best), spec.valid])], known)
            out(f"store(plane1, at + lane, before + chunk + lowest(bits({wins})))")

"""Writes the loops that find the greatest or least term of each row with hardly a branch that can go wrong.

A loop over one row's entries is mispredicted at its end, and the gathers after it wait. So the terms of many
rows are first put in a buffer by one long loop, and each row then reads its own from there as a vector.
"""

from collections.abc import Callable, Sequence

from semigemm.codegen.scalars import literal, type_name
from semigemm.codegen.writer import Writer
from semigemm.cpu.rows.forms import QUICK
from semigemm.planning.rows.rows import ENTRY, RowsSpec
from semigemm.scalar.expr import Expr, loads_in

Values = Callable[[Sequence[Expr]], list[str]]
"""Writes the code of expressions, and gives the source of their values."""

_HELD = 1024  # terms, which stay in the level 1 cache
_BLOCK = 16  # entries, for each prefetch


def declare_buffer(out: Writer, spec: RowsSpec, span: int) -> None:
    out("# The buffer has the terms of the entries from `first_held` up to `end_held`.")
    out(f"terms = local({type_name(spec.accumulator.dtypes[0])}, {_HELD + span})")
    out("first_held, end_held = 0, 0")


def write_extremum(
    out: Writer,
    spec: RowsSpec,
    span: int,
    buffers: Sequence[str],
    values: Values,
    prefetch: Callable[[], None],
) -> None:
    """Sets `s0_0` for a row that is shorter than a piece and has no NaN, and says so in `is_found`.

    `prefetch` asks for what the entry that is `reach` further on will gather.
    """
    extremum, zero = QUICK[spec.update[0].op], literal(spec.accumulator.init[0])
    out(f"s0_0, is_found = {zero}, boolean(False)")
    with out.block("if stop - start < PIECE:"):
        out(f"at, best{span}, is_nan = start, broadcast({zero}, {span}), broadcast(boolean(False), {span})")
        with out.block("while True:"):
            with out.block(f"if (at < first_held) | (end_held < minimum(stop, at + {span})):"):
                _fill(out, spec, buffers, values, prefetch)
            out(f"""
                is_live = ramp(int32(0), {span}) < int32(stop - at)
                own = where(is_live, load(terms, minimum(at, end_held) - first_held, {span}), {zero})
                at, best{span}, is_nan = at + {span}, {extremum}(best{span}, own), is_nan | (own != own)
                if at >= stop:
                    break
            """)
        while span > 1:
            out(f"best{span // 2} = {extremum}(lower_half(best{span}), upper_half(best{span}))")
            span //= 2
        out("s0_0, is_found = best1, invert(any_lane(is_nan))")
    out("first_held = where(following == 0, ENTRIES + 1, first_held)  # the next layer has other terms")


def _fill(
    out: Writer, spec: RowsSpec, buffers: Sequence[str], values: Values, prefetch: Callable[[], None]
) -> None:
    term = spec.update[0].args[1:]
    out(f"first_held, end_held = at, minimum(at + {_HELD}, ENTRIES)")
    out(f"rest = end_held - remainder(end_held - at, {_BLOCK})")
    with out.block(f"for block in range(at, rest, {_BLOCK}):"):
        for load in (load for load in loads_in(spec.update) if load.args[0] is ENTRY):
            out(f"prefetch({buffers[load.value]}, block + {_HELD}, {_BLOCK})")
        out(f"reach = minimum(2 * AHEAD, ENTRIES - {_BLOCK} - block)")
        with out.block(f"for step in range({_BLOCK}):"):
            out("entry = block + step")
            prefetch()
            out(f"store(terms, entry - at, {values(term)[0]})")
    with out.block("for entry in range(rest, end_held):"):
        out(f"store(terms, entry - at, {values(term)[0]})")

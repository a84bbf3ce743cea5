"""The outline of the fused kernel, and its microkernel. Columns past the edge are scored, never folded."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from semigemm.codegen.scalars import literal
from semigemm.cpu.blocking import GATHER_LANES
from semigemm.cpu.emit.fused.outer import Outer
from semigemm.cpu.emit.fused.panels import Panels, room
from semigemm.cpu.emit.fused.ranks import Ranks
from semigemm.cpu.emit.phases import Phases
from semigemm.cpu.emit.variant import FusedVariant


def fused(kernel: Phases) -> None:
    out, variant = kernel.out, kernel.variant
    assert isinstance(variant, FusedVariant)
    panels, skips = Panels(kernel, variant), bool(variant.spec.reach)
    outer = (Ranks if variant.spec.ranking else Outer)(kernel, variant)
    out(
        f"PACK_LANES = {min(variant.lanes, GATHER_LANES)}",
        f"COLUMNS, CHANNELS = {variant.rows}, {variant.channels}  # in a register tile",
        f"TERMS = {room(variant)}  # the columns that a panel has room for",
    )
    with kernel.function("compute"):
        panels.place()
        with kernel.tasks():
            out("", "# 1. Pack all that belongs to the block's rows.")
            outer.start()
            panels.pack_rows()
            with _runs_in_reach(kernel) if skips else kernel.depth_runs():
                out("", "# 2. Pack all that belongs to a run of columns.")
                panels.pack_columns()
                with (
                    out.block("for j in range(0, width, LANES):"),
                    _if_reached(kernel) if skips else nullcontext(),
                ):
                    for number in range(len(variant.spec.products)):
                        out("", "# 3. Score LANES rows against the run, a register tile at a time.")
                        _score(kernel, panels, number)
                    out("", "# 4. Fold the run into those rows.")
                    outer.fold()
            if not variant.split:
                out("", "# 5. Store the outputs.")
                outer.store()


@contextmanager
def _runs_in_reach(kernel: Phases) -> Iterator[None]:
    out = kernel.out
    out("""
        lowest_first, highest_last = load(first_panel, 0), load(last_panel, 0)  # that any row reaches
        for j in range(width):
            lowest_first = minimum(lowest_first, load(first_panel, j))
            highest_last = maximum(highest_last, load(last_panel, j))
    """)
    with kernel.depth_runs():
        out("begins, ends = int32(start(depth, run)), int32(start(depth, run) + terms)")
        with out.block("if lowest_first < ends and begins < highest_last:"):
            yield


@contextmanager
def _if_reached(kernel: Phases) -> Iterator[None]:
    kernel.out("firsts, lasts = load(first_panel, j, LANES), load(last_panel, j, LANES)")
    with kernel.out.block("if any_lane((firsts < ends) & (begins < lasts)):"):
        yield


def _score(kernel: Phases, panels: Panels, number: int) -> None:
    out, product, scores = kernel.out, panels.spec.products[number], panels.spec.scores_of(number)
    states = [[f"{z.value}_{column}" for z in scores] for column in range(kernel.variant.rows)]
    with out.block("for k in range(0, terms, COLUMNS):"):
        for column, state in enumerate(states):
            kernel.assign(state, [f"broadcast({literal(x)}, LANES)" for x in product.accumulator.init])
            out(f"k{column} = minimum(k + {column}, terms - 1)")
        with out.block(f"for d in range(deep{number}):"):
            known = {a: f"{a.value}_{number}" for a in product.a}
            for a, name in known.items():
                out(f"{name} = load(left{number}_{a.value}, j * deep{number} + d * LANES, LANES)")
            for column, state in enumerate(states):
                at = panels.right_place(number, f"k{column}")
                known |= {b: f"load(right{number}_{b.value}, {at})" for b in product.b}
                known |= dict(zip(product.accumulator.state, state, strict=True))
                kernel.assign(state, [f"broadcast({x}, LANES)" for x in kernel.values(product.update, known)])
        for column, state in enumerate(states):
            for z, field in zip(scores, state, strict=True):
                out(f"store({z.value}_panel, (k + {column}) * LANES, {field})")

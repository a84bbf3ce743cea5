"""Folds a flat window for a thread's run of consecutive outputs, which share most of their taps.

    output 0:    a b c d e f              Each is a suffix of `a b`,
    output 1:      b c d e f g            the common part `c d e f`,
    output 2:        c d e f g h          and a prefix of `g h`.

No term is counted twice, so this holds for any plus.
"""

from collections.abc import Sequence

from semigemm.cuda.kernels.module import Module, cells
from semigemm.cuda.windows.tile import TileAxis, place_in
from semigemm.scalar.expr import Expr

_UNROLL = 32


def fold_flat_run(
    out: Module, axes: Sequence[TileAxis], running: TileAxis, update: Sequence[Expr], staged: Sequence[Expr]
) -> None:
    """Merges the taps along the `running` axis into each output's state."""
    accumulator, taps = out.spec.accumulator, running.constant("TAPS")
    part = {field: f"{field.value}_part" for field in accumulator.state}
    state = cells(accumulator.state, "0, r")

    def take(position: str) -> None:
        along = (f"(first + {position})" if axis is running else axis.position for axis in axes)
        out(f"place = {place_in('SPAN', axes, list(along))}")
        copies = {value: f"staged{at}[place]" for at, value in enumerate(staged)}
        out.assign(list(part.values()), update, part | copies)

    def merge() -> None:
        other = dict(zip(accumulator.other, part.values(), strict=True))
        out.assign(list(state.values()), accumulator.merge, state | other)

    out(*(f"{axis.name} = thread_{axis.name}" for axis in axes if axis is not running))
    out(f"first = thread_{running.name} * OUTPUTS")
    out("# The taps that all the thread's outputs share are folded once.")
    out.assign(list(part.values()), accumulator.init)
    with out.block(f"for u in loop({running.taps - running.outputs + 1}, {_UNROLL}):"):
        take("OUTPUTS - 1 + u")
    out("r = OUTPUTS - 1")
    merge()
    out("# Each earlier output has one more tap before those.")
    with out.unrolled("u", "OUTPUTS - 1"):
        out("r = OUTPUTS - 2 - u")
        take("r")
        merge()
    out("# Each later output has one more tap after them.")
    out.assign(list(part.values()), accumulator.init)
    with out.unrolled("u", "OUTPUTS - 1"):
        out("r = u + 1")
        take(f"{taps} + u")
        merge()

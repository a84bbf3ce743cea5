"""The window kernel's copy of a tile and its halo, and of the weights, to shared memory."""

from collections.abc import Sequence
from contextlib import ExitStack
from math import prod

from semigemm.cuda.kernels.module import Module
from semigemm.cuda.windows.tile import Offsets, TileAxis, digits, place_in, times
from semigemm.planning.step import forms_in
from semigemm.scalar.affine import ceil_div
from semigemm.scalar.expr import Expr


def turns_of(axes: Sequence[TileAxis]) -> tuple[list[int], int]:
    """A thread's turns along each axis, and then its turns over the columns that those leave."""
    *outer, last = axes
    left = prod(axis.span for axis in outer) * (last.span % last.threads)
    turns = [*(ceil_div(axis.span, axis.threads) for axis in outer), last.span // last.threads]
    return turns, ceil_div(left, prod(axis.threads for axis in axes))


def stage(out: Module, offsets: Offsets, axes: Sequence[TileAxis], values: Sequence[Expr]) -> None:
    """The loops are unrolled, so that a thread's loads are in flight together."""
    (*outer, last), (turns, last_turns) = axes, turns_of(axes)
    with ExitStack() as loops:
        for axis, count in zip(axes, turns, strict=True):
            loops.enter_context(out.unrolled(f"turn_{axis.name}", count))
            out(f"{axis.name} = turn_{axis.name} * {axis.constant('THREADS')} + thread_{axis.name}")
        _copy(out, offsets, axes, values)
    if last_turns:
        whole, rest = turns[-1] * last.threads, last.span % last.threads
        out("# The last columns are too few to keep a row of threads busy, so all the threads share them.")
        with out.unrolled("turn", last_turns):
            out(f"element = turn * {prod(axis.threads for axis in axes)} + thread")
            coordinates = digits("element", [*(axis.span for axis in outer), rest])
            coordinates[-1] += f" + {whole}"
            out(*(f"{axis.name} = {each}" for axis, each in zip(axes, coordinates, strict=True)))
            _copy(out, offsets, axes, values)


def _copy(out: Module, offsets: Offsets, axes: Sequence[TileAxis], values: Sequence[Expr]) -> None:
    """Copies the values at one position. Past the step's end, the last position is read again."""
    for axis in axes:
        last = f"{times(axis.stride, f'last_{axis.name}')} + {axis.halo}"
        back = f" - {axis.halo}" if axis.dilation < 0 else ""
        out(f"read_{axis.name} = minimum(narrow({axis.name}), {last}){back}")
    for form in forms_in(values):
        moving = (axis for axis in axes if form in axis.moved)
        offsets.set(form, [f"read_{a.name} * {out.stride(form, a.constant('POSITION'))}" for a in moving])
    copies = [f"value{at}" for at in range(len(values))]
    out.assign(copies, values)
    with out.block(f"if {' & '.join(f'({axis.name} < ' + axis.constant('SPAN') + ')' for axis in axes)}:"):
        out(*(f"staged{at}[{place_in('SPAN', axes)}] = {copy}" for at, copy in enumerate(copies)))


def stage_weights(
    out: Module, offsets: Offsets, loops: Sequence[TileAxis], threads: int, values: Sequence[Expr]
) -> None:
    """The weights lie in the order in which the `loops` over the taps read them."""
    taps = [axis.taps for axis in loops]
    with out.block(f"for turn in loop({ceil_div(prod(taps), threads)}, 1):"):
        out(f"element = turn * {threads} + thread")
        with out.block(f"if element < {prod(taps)}:"):
            out(*(f"own_{a.name} = {digit}" for a, digit in zip(loops, digits("element", taps), strict=True)))
            for form in forms_in(values):
                moving = (axis for axis in loops if form in axis.tapped)
                offsets.set(form, [f"own_{a.name} * {out.stride(form, a.constant('TAP'))}" for a in moving])
            out.assign([f"weight{at}[element]" for at in range(len(values))], values)

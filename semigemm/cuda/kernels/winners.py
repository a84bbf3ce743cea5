"""Arg in the tiled kernel, at little more than the price of the plain product.

Tracking the winner term by term would double the main loop's work. So that loop notes only the chunk of terms
in which a state last changed, and the epilogue folds that one chunk again, from global memory.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from semigemm.cuda.kernels.module import Module
from semigemm.cuda.kernels.staging import Side
from semigemm.planning.step import forms_in
from semigemm.scalar.build import substitute
from semigemm.scalar.dtypes import itemsize
from semigemm.scalar.expr import Expr, valued_loads


@contextmanager
def chunk(out: Module, k: str) -> Iterator[None]:
    """Notes the position `k` in each state whose value is changed by the terms that are folded inside."""
    with out.each_cell():
        out("before[i, j] = s0[i, j]")
    yield
    out(f"noted = {out.spec.accumulator.position.dtype}({k})")
    with out.each_cell():
        out("s1[i, j] = where(before[i, j] != s0[i, j], noted, s1[i, j])")


@dataclass(frozen=True)
class Search:
    """Turns each noted position in row `i` of a thread's tile, which is output row `m`, into the winner's."""

    sides: tuple[Side, Side]
    chunk: int
    column: str  # in terms of {j}

    @property
    def _piece(self) -> int:
        """The terms that one load fetches of whatever is contiguous along K."""
        return min(self.chunk, *(side.width for side in self.sides if side.along_depth)) if self._wide else 1

    @property
    def _wide(self) -> list[Expr]:
        """The loads that are contiguous along K."""
        return valued_loads(value for side in self.sides if side.along_depth for value in side.values)

    def __call__(self, out: Module, state: dict[Expr, str]) -> None:
        spec, accumulator = out.spec, out.spec.accumulator
        (value, index), k = accumulator.state, accumulator.position
        update = substitute(spec.update, dict(zip([*spec.a, *spec.b], spec.operands, strict=True)))
        out.define("terms that arg notes as one, and loads at once", CHUNK=self.chunk, PIECE=self._piece)
        out(f"""
            # Fold each output's noted chunk again, to find its winner. Scattered loads are what this costs,
            # so an output that has found its winner joins the others in reading the block's first terms.
            leaders = registers(1, THREAD_N, "{value.dtype}")
            winners = registers(1, THREAD_N, "{index.dtype}")
        """)
        with out.unrolled("j", "THREAD_N"):
            out.assign(["leaders[j]", "winners[j]"], accumulator.init)
        pieces = f"for u in loop({self.chunk // self._piece}, {1 if self._piece > 1 else 2}):"
        with out.block(pieces), out.unrolled("j", "THREAD_N"):
            out.takes("N")
            out(f"""
                n = minimum({self.column.format(j="j")}, N - 1)
                first = int64(maximum({state[index]}, 0) & -CHUNK) + u * PIECE
                first = minimum(where(leaders[j] != {state[value]}, first, k0), K - PIECE)
            """)
            held = self._load(out)
            with out.unrolled("v", "PIECE"):
                self._place(out, "(first + v)")
                known = held | {value: "leaders[j]", index: "winners[j]", k: f"{k.dtype}(first + v)"}
                out.assign(["leaders[j]", "winners[j]"], update, known)
        with out.unrolled("j", "THREAD_N"):
            out(f"{state[index]} = where({state[index]} < 0, {state[index]}, winners[j])")

    def _place(self, out: Module, k: str) -> None:
        """Sets the sides' forms for output `m, n` and the `k`-th term."""
        for side, name in zip(self.sides, "mn", strict=True):
            for form in forms_in(side.values):
                along = f"{name} * {out.stride(form, name.upper())}"
                out(f"f{form} = f{form}_batch + {along} + {k} * {out.stride(form, 'K')}")

    def _load(self, out: Module) -> dict[Expr, str]:
        """Loads a piece of whatever is contiguous along K. Gives the source of each load's element `v`."""
        if self._wide:
            self._place(out, "first")
        for at, load in enumerate(self._wide):
            dtype, [offset] = out.spec.buffers[load.value], out.values(load.args)
            out(f'piece{at} = registers(1, PIECE, "{dtype}")')
            out(f"copy(piece{at}, 0, {out.buffer(load.value)}, {offset}, {self._piece * itemsize(dtype)})")
        return {load: f"piece{at}[v]" for at, load in enumerate(self._wide)}

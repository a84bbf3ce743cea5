"""Writes the kernel of a selection. A task is one piece of one row's terms."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import count

from semigemm.codegen.names import buffer_names
from semigemm.codegen.scalars import emit, spell_with_names, type_name
from semigemm.codegen.writer import Writer
from semigemm.cpu.top.heap import Heap
from semigemm.planning.top.selection import TERM, SelectionSpec
from semigemm.scalar.dtypes import is_float
from semigemm.scalar.expr import Expr, walk

SIZES = "KEPT", "PIECES", "WIDTH"
"""The words of `setup`: the entries of a heap, the pieces of a row, and the most terms of a piece."""


def module(spec: SelectionSpec, lanes: int, names: Sequence[str] = (), heading: str = "") -> str:
    """The words of `call` are the first and the last task, the address of a `Stop`, the addresses of each
    field's heaps and then of its lanes, the buffers and the parameters.

    A row of one piece is stored. Otherwise each task leaves a heap of its own, for another kernel to merge.
    """
    return _Emitter(spec, buffer_names(names or [f"x{at}" for at in range(len(spec.buffers))])).module(
        lanes, heading
    )


class _Emitter:
    def __init__(self, spec: SelectionSpec, buffers: Sequence[str]) -> None:
        self._spec, self._buffers, self._out, self._passages = spec, buffers, Writer(), count()
        self._heap = Heap(self._out, spec.ranking, self._values)

    def module(self, lanes: int, heading: str) -> str:
        out = self._out
        out.comment(heading)
        out("from semigemm.cpu.primitives import *", "", f"LANES = {lanes}", "", "", "@kernel")
        with out.block("def compute(call, setup):"):
            self._arguments()
            with out.block("for task in range(word(call, 0), word(call, 1)):"):
                self._locate()
                self._select()
                self._store()
        return out.text()

    def _arguments(self) -> None:
        spec, heap = self._spec, self._heap
        pointers = (*heap.fields("heap"), *heap.fields("lanes"), *self._buffers)
        kinds = (*spec.ranking.dtypes, *spec.ranking.dtypes, *spec.buffers)
        self._out(*(f"{name} = word(setup, {at})" for at, name in enumerate(SIZES)), "stop = word(call, 2)")
        for at, (name, dtype) in enumerate(zip(pointers, kinds, strict=True), 3):
            self._out(f"{name} = pointer(word(call, {at}), {type_name(dtype)})")
        for at, dtype in enumerate(spec.parameters):
            word = f"{'real' if is_float(dtype) else 'word'}(call, {3 + len(pointers) + at})"
            self._out(f"p{at} = {type_name(dtype)}({word})")

    def _locate(self) -> None:
        self._out("""
            # 1. Find the task's terms, and give it an empty heap.
            row, begin, root = task, 0, 0
            if PIECES > 1:
                row, begin, root = quotient(task, PIECES), remainder(task, PIECES) * WIDTH, task * KEPT
        """)
        self._out(f"end = minimum(begin + WIDTH, {self._values([self._spec.count])[0]})")
        self._heap.clear()
        self._heap.read("worst", "root")

    def _select(self) -> None:
        out, heap = self._out, self._heap
        out("", "# 2. Compare a vector of terms with the worst entry that is kept. Few come before it.")
        with out.block("for first in range(begin, end, LANES):"):
            out("""
                if is_set(stop):
                    return
                live, term = prefix(end - first, LANES), ramp(first, LANES)
            """)
            pairs = zip(self._spec.entry, self._values(self._spec.entry), strict=True)
            heap.assign(
                "terms", [source if _varies(x) else f"broadcast({source}, LANES)" for x, source in pairs]
            )
            out(f"found = bits({heap.precedes('terms', 'worst')} & mask(live))")
            with out.block("if found:"):
                for pointer, vector in zip(heap.fields("lanes"), heap.fields("terms"), strict=True):
                    out(f"store({pointer}, 0, {vector})")
            with out.block("while found:"):
                out("lane, found = lowest(found), found & (found - 1)")
                heap.assign("new", [f"load({pointer}, lane)" for pointer in heap.fields("lanes")])
                with out.block(f"if {heap.precedes('new', 'worst')}:"):
                    heap.replace_worst("new")
                    heap.read("worst", "root")

    def _store(self) -> None:
        out = self._out
        out("", "# 3. Empty the heap, from the last rank to the first.")
        with out.block("for rank in range(where(PIECES > 1, 0, KEPT) - 1, -1, -1):"):
            out("if is_set(stop):\n    return")
            self._heap.take_worst("a", "rank")
            for store in self._spec.stores:
                offset, value = self._values([store.offset, store.value])
                out(f"store({self._buffers[store.buffer]}, {offset}, {value})")

    def _values(self, roots: Iterable[Expr], known: Mapping[Expr, str] | None = None) -> list[str]:
        return emit(self._out, roots, known or {}, self._spell, f"v{next(self._passages)}_")

    def _spell(self, expr: Expr, args: list[str]) -> str:
        if expr.op != "load":
            return spell_with_names(expr, args)
        buffer, (offset,) = self._buffers[expr.value], expr.args
        if offset.op == "add" and offset.args[1] is TERM and not _varies(offset.args[0]):
            return f"load({buffer}, {self._values(offset.args[:1])[0]} + first, live)"
        return f"load({buffer}, {args[0]}{', live' if _varies(offset) else ''})"


def _varies(expr: Expr) -> bool:
    """Whether the lanes of a vector may differ in it."""
    return TERM in walk([expr])

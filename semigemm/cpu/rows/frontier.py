"""Writes and runs the kernel of a `Frontier`. A task is the whole search from one source.

The search goes in rounds. Where paths have an order, a round takes about the best quarter of the frontier,
so most vertices are taken once, as in Dijkstra's algorithm, with no heap. If that goes badly, as negative
edges can make it, rounds take the whole frontier, as in that of Bellman and Ford.
"""

import struct
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Any

from semigemm.codegen.names import buffer_names
from semigemm.codegen.scalars import emit, spell_with_names
from semigemm.codegen.writer import Writer
from semigemm.cpu import kernels, threads
from semigemm.cpu.launch import THREAD_CYCLES
from semigemm.cpu.processor import Processor
from semigemm.cpu.rows.launch import LONG_CYCLES, NEVER_SET
from semigemm.cpu.rows.words import declare, packer
from semigemm.planning.paths.frontier import Frontier, FrontierSpec
from semigemm.planning.rows.rows import ENTRY, ROW
from semigemm.planning.step import Store
from semigemm.runtime.backend import Frame
from semigemm.runtime.sparse.patterns import index_dtype
from semigemm.scalar.dtypes import itemsize
from semigemm.scalar.expr import Expr, loads_in

_EDGE_CYCLES = 30
_LISTS = ("frontier", "taken", "befores", "marks")  # a thread's arrays of vertices; its flags follow them


@dataclass(frozen=True)
class Search:
    """How a frontier runs: with vertices numbered in this dtype."""

    dtype: str
    tiles = ()

    def __str__(self) -> str:
        return "a frontier for each source"


class FrontierLaunch:
    def __init__(self, frontier: Frontier, processor: Processor) -> None:
        self._frontier, self._processor = frontier, processor
        self.schedule = Search(index_dtype(frontier.vertices))
        self._cycles = frontier.sources * (frontier.edges + frontier.vertices) * _EDGE_CYCLES
        self._crew = max(1, min(int(self._cycles / THREAD_CYCLES), threads.count(), frontier.sources))
        self._workspace = (frontier.vertices + 1) * (len(_LISTS) * itemsize(self.schedule.dtype) + 1)
        self.scratch = self._workspace * self._crew
        self._pack = packer(4 + len(frontier.buffers), frontier.spec.parameters)

    @cached_property
    def _compute(self) -> Any:
        return kernels.load(module(self._frontier.spec, self.schedule), self._processor).function("compute")

    def __call__(self, frame: Frame) -> None:
        frontier, compute, setup = self._frontier, self._compute, struct.pack("q", self._frontier.vertices)
        addresses = [frame.addresses[name] for name in frontier.buffers]
        values = [frame.scalars[value] if isinstance(value, str) else value for value in frontier.parameters]

        def work(first: int, last: int, stop: int) -> None:
            _owner, workspace = threads.aligned(self._workspace)
            compute(self._pack(first, last, stop, workspace, *addresses, *values), setup)

        if self._cycles * frontier.vertices < LONG_CYCLES:  # even if every edge is taken in every round
            work(0, frontier.sources, NEVER_SET.address)
        else:
            threads.share(
                work, frontier.sources, min(frontier.sources, 8 * self._crew), self._crew, long_tasks=True
            )

    def identity(self) -> Hashable:
        return module(self._frontier.spec, self.schedule)

    def sources(self) -> list[str]:
        frontier = self._frontier
        return [module(frontier.spec, self.schedule, frontier.buffers, f"{frontier.title}\n{self.schedule}")]


def module(spec: FrontierSpec, search: Search, names: Sequence[str] = (), heading: str = "") -> str:
    """The words of `call` are the first and the last source, the addresses of a `Stop` and of the thread's
    workspace, the buffers and the parameters.
    """
    return _Emitter(spec, buffer_names(names or [f"x{at}" for at in range(len(spec.buffers))])).module(
        search, heading
    )


class _Emitter:
    def __init__(self, spec: FrontierSpec, buffers: Sequence[str]) -> None:
        self._spec, self._buffers, self._out, self._passages = spec, buffers, Writer(), count()

    def module(self, search: Search, heading: str) -> str:
        out = self._out
        out.comment(heading)
        out("from semigemm.cpu.primitives import *", "")
        out("PATIENCE = 8  # times that the average vertex is taken, before rounds take the whole frontier")
        out("AHEAD = 8  # vertices, for prefetches", "", "", "@kernel")
        with out.block("def compute(call, setup):"):
            self._arguments(search.dtype)
            with out.block("for layer in range(word(call, 0), word(call, 1)):"):
                self._start()
                with out.block("while (waiting > 0) & invert(diverges):"):
                    self._choose()
                    self._take()
                self._finish()
        return out.text()

    def _arguments(self, dtype: str) -> None:
        spec, out = self._spec, self._out
        out("VERTICES, halt = word(setup, 0), word(call, 2)")
        for at, (name, kind) in enumerate((*((name, dtype) for name in _LISTS), ("is_waiting", "boolean"))):
            out(f"{name} = pointer(word(call, 3) + {at * itemsize(dtype)} * (VERTICES + 1), {kind})")
        declare(out, 4, self._buffers, spec.buffers, spec.parameters)

    def _start(self) -> None:
        self._out("""
            # 1. The frontier is the source.
            for vertex in range(VERTICES):
                store(is_waiting, vertex, False)
                store(befores, vertex, -1)
            waiting, visits, next_look, full_rounds = 1, 0, VERTICES, 0
            has_gained, diverges = boolean(False), boolean(False)
        """)
        self._out(f"store(frontier, 0, {self._value(self._spec.origin)})")

    def _choose(self) -> None:
        out, spec = self._out, self._spec
        out("""
            if is_set(halt):
                return

            # 2. Take the vertices whose paths are no worse than the best of three of them, or else all.
            column = int64(load(frontier, waiting >> 1))
        """)
        with out.block("for sample in range(2):"):
            out("row = int64(load(frontier, (waiting * (1 + 4 * sample)) // 6))")
            out(f"column = where({self._value(spec.is_worse)}, column, row)")
        out(f"is_full = {'visits > PATIENCE * VERTICES' if spec.is_selective else 'boolean(True)'}")
        out("full_rounds, chosen, left = full_rounds + int64(is_full), 0, 0")
        with out.block("for place in range(waiting):"):
            out("row = int64(load(frontier, place))")
            out(f"stays = int64({self._value(spec.is_worse)} & invert(is_full))")
            out("""
                store(frontier, left, row)
                store(taken, chosen, row)
                left, chosen = left + stays, chosen + 1 - stays
            """)
        out("waiting, diverges = left, full_rounds > 2 * VERTICES  # to reach a NaN, and to spread it")

    def _take(self) -> None:
        out, spec = self._out, self._spec
        out("", "# 3. Follow their edges. A vertex whose path is improved joins the frontier.")
        with out.block("for place in range(chosen):"):
            self._prefetch()
            out("row = int64(load(taken, place))", "store(is_waiting, row, False)")
            with out.block(f"for entry in range({self._value(spec.start)}, {self._value(spec.stop)}):"):
                self._follow()
            out("visits += 1")
            if spec.is_selective:
                with out.block(
                    "if has_gained & ((visits >= next_look) | ((waiting == 0) & (place + 1 == chosen))):"
                ):
                    self._look_for_cycles()

    def _follow(self) -> None:
        out, spec = self._out, self._spec
        with out.block(f"if {self._value(spec.improves)}:"):
            out(f"head, has_gained = {self._value(spec.head)}, has_gained | {self._value(spec.gains)}")
            out(f"store(befores, head, {self._value(spec.before)})")
            self._store(spec.stores)
            out("""
                store(frontier, waiting, head)
                waiting += 1 - int64(load(is_waiting, head))
                store(is_waiting, head, True)
            """)

    def _prefetch(self) -> None:
        """Asks for where a later vertex's edges start, and for the edges of one that is less late."""
        spec = self._spec
        self._out("row = int64(load(taken, minimum(place + 2 * AHEAD, chosen - 1)))")
        for load in (load for load in loads_in([spec.start]) if load.args[0] is ROW):
            self._out(f"prefetch({self._buffers[load.value]}, row, 1)")
        self._out("row = int64(load(taken, minimum(place + AHEAD, chosen - 1)))")
        for load in (load for load in loads_in([spec.improves]) if load.args[0] is ENTRY):
            self._out(f"prefetch({self._buffers[load.value]}, {self._value(spec.start)}, 16)")

    def _look_for_cycles(self) -> None:
        self._out("""
            # 4. Now and then, and at the end, walk back along the paths. A walk that meets itself diverges.
            next_look = visits + VERTICES
            for vertex in range(VERTICES):
                store(marks, vertex, -1)
            for vertex in range(VERTICES):
                at = vertex
                while at >= 0:
                    mark = int64(load(marks, at))
                    if mark >= 0:
                        diverges |= mark == vertex
                        break
                    store(marks, at, vertex)
                    at = int64(load(befores, at))
            if diverges:
                break
        """)

    def _finish(self) -> None:
        self._out("", "# 5. Store what has been found.")
        self._store([self._spec.verdict])
        if self._spec.finish:
            with self._out.block("for row in range(VERTICES):"):
                self._out("before = int64(load(befores, row))")
                self._store([self._spec.finish])

    def _store(self, stores: Sequence[Store]) -> None:
        """Works out all the values first, since one may read what another replaces."""
        names = [f"new{next(self._passages)}" for _ in stores]
        self._out(f"{', '.join(names)} = {', '.join(self._values(store.value for store in stores))}")
        for store, name in zip(stores, names, strict=True):
            self._out(f"store({self._buffers[store.buffer]}, {self._value(store.offset)}, {name})")

    def _value(self, root: Expr) -> str:
        return self._values([root])[0]

    def _values(self, roots: Iterable[Expr], known: Mapping[Expr, str] | None = None) -> list[str]:
        return emit(self._out, roots, known or {}, self._spell, f"v{next(self._passages)}_")

    def _spell(self, expr: Expr, args: list[str]) -> str:
        if expr.op == "load":
            return f"load({self._buffers[expr.value]}, {args[0]})"
        return spell_with_names(expr, args)

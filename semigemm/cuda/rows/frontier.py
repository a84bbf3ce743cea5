"""The kernels of a `Frontier` whose paths have an order. A cell is one source's path to one vertex.

In a round, each edge that leaves the frontier and would improve its head competes for that cell, and then
each winner is applied. Of equal paths the one from the lowest vertex wins, so every run gives the same.
Each cell belongs to one block, which keeps a list of those that are in the frontier.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache

from semigemm.cuda.kernels.flat import FlatModule
from semigemm.cuda.kernels.module import Source
from semigemm.planning.paths.frontier import FrontierSpec
from semigemm.planning.step import Store
from semigemm.scalar.expr import Expr

STATUS = "arrivals", "latest", "has_gained", "has_cycle"
"""The int64 words of `status`: `meet`'s counter, the last round to improve a path, and two flags."""
COUNTS = 32
"""The int32 words of each block's `counts`, a cache line. They count its two lists and its hubs."""
ARRAYS = {
    "status": "int64", "counts": "int32", "lists": "int32", "hubs": "int32", "winners": "int64",
    "befores": "int32",
}  # fmt: skip


@dataclass(frozen=True)
class Search:
    """How a frontier runs: `team` lanes share a vertex's edges, or a whole block if the vertex is a hub."""

    team: int
    threads: int
    tiles = ()

    def __str__(self) -> str:
        return f"a frontier, with {self.team} lanes along the edges of each vertex"


@lru_cache(128)
def sources_of(
    spec: FrontierSpec, search: Search, names: Sequence[str] = (), heading: str = ""
) -> tuple[Source, ...]:
    """The kernels that run some rounds, look for a cycle, and store what has been found."""
    modules = FlatModule(spec.buffers, spec.parameters, names), FlatModule(spec.buffers, spec.parameters, ())
    storing = FlatModule(spec.buffers, spec.parameters, names)
    _Rounds(modules[0], spec, search).write()
    _write_look(modules[1], search)
    _write_results(storing, spec, search)
    return tuple(out.finished(search.threads, heading) for out in (*modules, storing))


class _Rounds:
    def __init__(self, out: FlatModule, spec: FrontierSpec, search: Search) -> None:
        self._out, self._spec, self._search = out, spec, search

    def write(self) -> None:
        out, team = self._out, self._search.team
        _declare(out, self._search, *ARRAYS)
        out.define("a team's lanes, and the edges from which a vertex is a hub", TEAM=team, HUB=32 * team)
        out.define("the words of a block's counts", COUNTS_EACH=COUNTS)
        out.takes("FIRST_LAYER", "LAYERS", "FIRST_ROUND", "LAST_ROUND", "SHARE", "ENTRY_BITS")
        for at, field in enumerate(self._spec.own):
            out.takes(f"OFFERED{at}")
            out(f'offered{at} = pointer(OFFERED{at}, "{field.dtype}")')
        out("arrivals, has_gained, own_counts = int64(0), boolean(False), block * COUNTS_EACH")
        with out.block("if FIRST_ROUND == 0:"):
            self._start()
        out("rounds = FIRST_ROUND", "waiting = int64(counts[own_counts + (rounds & 1)])")
        with out.block("while rounds < LAST_ROUND:"):
            out("now, later = rounds & 1, 1 - (rounds & 1)  # the two lists take turns")
            self._compete()
            self._apply()
            out("if status[LATEST] < rounds:\n    break")
        out("if has_gained:\n    status[HAS_GAINED] = 1")

    def _start(self) -> None:
        out = self._out
        out("# 1. The frontier is each source.")
        with _each(out, "cell", "CELLS"):
            out("winners[cell], befores[cell] = -1, -1")
        with _each(out, "place", "LAYERS"):
            out("layer = FIRST_LAYER + place")
            out(f"target = place * VERTICES + {out.values([self._spec.origin])[0]}")
            self._join("0")
        self._meet()

    def _compete(self) -> None:
        out = self._out
        out("", "# 2. A team offers the edges of each vertex of the frontier, and leaves hubs to the block.")
        out("place, has_no_hub = int64(thread // TEAM), boolean(True)")
        with out.block("while place < waiting:"):
            self._locate("lists[(now * BLOCKS + block) * SHARE + place]")
            self._find_edges()
            with out.block("if thread % TEAM == 0:"):
                out(*(f"offered{at}[cell] = {own}" for at, own in enumerate(out.values(self._spec.own))))
                out("""
                    if stop - start >= HUB:
                        hubs[block * SHARE + ticket(counts, own_counts + 2)] = cell
                        has_no_hub = boolean(False)
                """)
            with out.block("if stop - start < HUB:"):
                self._offer("TEAM")
            out("place += THREADS // TEAM")
        out("has_no_hub = boolean(cuda.syncthreads_and(int32(has_no_hub)))")
        with (
            out.block("if not has_no_hub:"),
            out.block("for hub in loop(reload(counts, own_counts + 2), 1):"),
        ):
            self._locate("hubs[block * SHARE + hub]")
            self._find_edges()
            self._offer("THREADS")
        self._meet()

    def _offer(self, lanes: str) -> None:
        out, spec = self._out, self._spec
        out(f"entry = start + thread % {lanes}")
        with out.block("while entry < stop:"):
            with out.block(f"if {out.values([spec.improves])[0]}:"):
                head, gains = out.values([spec.head, spec.gains])
                out(f"target, has_gained = cell - row + {head}, has_gained | {gains}")
                out("edge = (row << ENTRY_BITS) | entry")
                with out.block("while True:  # a turn fails only if another edge has won meanwhile"):
                    self._challenge()
            out(f"entry += {lanes}")

    def _challenge(self) -> None:
        out, spec = self._out, self._spec
        out("winner = reload(winners, target)")
        with out.block("if winner >= 0:"):
            out("rival_row, rival_entry = winner >> ENTRY_BITS, winner & ((1 << ENTRY_BITS) - 1)")
            beats, loses = out.values([spec.beats, spec.loses])
            out(f"if not ({beats} | ((edge < winner) & (not {loses}))):\n    break")
        with out.block("if compare_and_swap(winners, target, winner, edge):"):
            with out.block("if winner < 0:"):
                self._join("later")
            out("break")

    def _apply(self) -> None:
        out, spec = self._out, self._spec
        out("""

            # 3. Each winner improves its head, from its tail's path as that was offered.
            rounds, place, waiting = rounds + 1, int64(thread), int64(counts[own_counts + later])
            if thread == 0:
                counts[own_counts + now], counts[own_counts + 2] = 0, 0
                if waiting > 0:
                    status[LATEST] = rounds
        """)
        with out.block("while place < waiting:"):
            self._locate("lists[(later * BLOCKS + block) * SHARE + place]")
            out("first, winner = cell - row, winners[cell]")
            out("row, entry = winner >> ENTRY_BITS, winner & ((1 << ENTRY_BITS) - 1)")
            known = {field: f"offered{at}[first + row]" for at, field in enumerate(spec.own)}
            out(f"winners[cell], befores[cell] = -1, {out.values([spec.before], known)[0]}")
            _store(out, spec.stores, known)
            out("place += THREADS")
        self._meet()

    def _locate(self, cell: str) -> None:
        self._out(f"cell = int64({cell})", "layer, row = divide(cell, VERTICES)", "layer += FIRST_LAYER")

    def _find_edges(self) -> None:
        self._out("start, stop = {}, {}".format(*self._out.values([self._spec.start, self._spec.stop])))

    def _join(self, which: str) -> None:
        self._out(f"""
            # Each run of cells gives every block one, in a scrambled turn, so no list outgrows its share.
            run, seat = divide(target, BLOCKS)
            owner = divide(seat + (((run * 2654435761) >> 16) & 65535), BLOCKS)[1]
            lists[({which} * BLOCKS + owner) * SHARE + ticket(counts, owner * COUNTS_EACH + {which})] = target
        """)

    def _meet(self) -> None:
        self._out("cuda.syncthreads()", "arrivals += BLOCKS", "meet(status, arrivals)", "cuda.syncthreads()")


def _write_look(out: FlatModule, search: Search) -> None:
    """Each launch doubles how far back a cell points. Only from a cycle is there always a cell before."""
    _declare(out, search, "status", "winners", "befores")
    out.takes("LEVEL", "LAST_LEVEL")
    out("ancestors = winners  # which are all -1 between rounds")
    with _each(out, "cell", "CELLS"):
        out("""
            ancestor = ancestors[cell]
            if LEVEL == 0:
                if befores[cell] >= 0:
                    ancestors[cell] = cell - divide(cell, VERTICES)[1] + befores[cell]
            elif ancestor >= 0:
                if LEVEL < LAST_LEVEL:
                    ancestors[cell] = ancestors[ancestor]
                else:
                    ancestors[cell], status[HAS_CYCLE] = -1, 1
        """)


def _write_results(out: FlatModule, spec: FrontierSpec, search: Search) -> None:
    _declare(out, search, "befores")
    out.takes("FIRST_LAYER", "LAYERS", "DIVERGES")
    with _each(out, "place", "LAYERS"):
        out("layer, diverges = FIRST_LAYER + place, DIVERGES != 0")
        _store(out, [spec.verdict])
    if spec.finish:
        with _each(out, "cell", "CELLS"):
            out(
                "layer, row = divide(cell, VERTICES)",
                "layer, before = FIRST_LAYER + layer, int64(befores[cell])",
            )
            _store(out, [spec.finish])


def _declare(out: FlatModule, search: Search, *arrays: str) -> None:
    out.define("a block's threads", THREADS=search.threads)
    out.define("the words of the status", **{name.upper(): at for at, name in enumerate(STATUS) if at})
    out.takes("BLOCKS", "VERTICES", "CELLS", *map(str.upper, arrays))
    out(*(f'{name} = pointer({name.upper()}, "{ARRAYS[name]}")' for name in arrays))
    out("block = int64(cuda.blockIdx.x)")


@contextmanager
def _each(out: FlatModule, name: str, count: str) -> Iterator[None]:
    """The loop in which all the threads of the grid share out the numbers below `count`."""
    out(f"{name} = block * THREADS + thread")
    with out.block(f"while {name} < {count}:"):
        yield
        out(f"{name} += BLOCKS * THREADS")


def _store(out: FlatModule, stores: Sequence[Store], known: Mapping[Expr, str] | None = None) -> None:
    """Works out all the values first, since one may read what another replaces."""
    sources = out.values((part for store in stores for part in (store.offset, store.value)), known)
    places = (f"{out.buffer(store.buffer)}[{at}]" for store, at in zip(stores, sources[::2], strict=True))
    out(f"{', '.join(places)} = {', '.join(sources[1::2])}")

"""The phases that all kernel families share.

A task keeps the states of its block of outputs in memory, a plane for each field and `pitch` states for
each line. It fills them with the initial state, folds in one run of terms after another, and stores them.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import accumulate

from semigemm.codegen.names import Names
from semigemm.codegen.scalars import literal, type_name
from semigemm.cpu.blocking import GATHER_LANES, lies_apart, stored
from semigemm.cpu.emit.printer import Lanes, Printer
from semigemm.cpu.emit.variant import Call, Setup, Variant
from semigemm.scalar.build import substitute
from semigemm.scalar.dtypes import is_float, itemsize
from semigemm.scalar.expr import Expr, node, walk


class Phases(Printer):
    """Writes one variant's module. The families' emitters call these, and write their own loops between."""

    def __init__(self, variant: Variant, names: Names) -> None:
        super().__init__(names)
        self.variant, self.spec, self.accumulator = variant, variant.spec, variant.spec.accumulator
        self.wide = variant.family in ("outputs", "packed", "fused")  # a line has more than one output
        self.state_bytes = sum(map(itemsize, self.accumulator.dtypes))

    @property
    def restarts(self) -> bool:
        """Whether each run is summed from zero, so that rounding errors do not pile up along the depth."""
        exact = self.accumulator.ranked or self.accumulator.extremum
        return not exact and any(map(is_float, self.accumulator.dtypes))

    def names(self, prefix: str, suffix: object = "") -> list[str]:
        """A variable for each field of the state."""
        return [f"{prefix}{field}{suffix}" for field in range(len(self.accumulator.init))]

    def preamble(self) -> None:
        variant = self.variant
        self.out("from semigemm.cpu.primitives import *", "")
        for block in (Call, Setup):
            names = ", ".join(word.name for word in block)
            self.out(f"{names} = range({len(block)})  # the words of `{block.__name__.lower()}`")
        self.out(f"FORMS = {len(self.forms)}  # a point, such as `f`, holds an offset for each")
        self.out(*(f"{name} = {form}" for form, name in enumerate(self.forms)))
        if variant.lanes > 1:
            self.out(f"LANES = {variant.lanes}  # in a vector")
        if self.wide and not (self.spec.scatter or variant.whole):
            apart = any(lies_apart(offset, variant.pattern) for offset in stored(self.spec))
            self.out(f"STORE_LANES = {min(variant.lanes, GATHER_LANES) if apart else variant.lanes}")

    @contextmanager
    def function(self, name: str) -> Iterator[None]:
        """An entry point, which starts by reading its arguments."""
        out, spec = self.out, self.spec
        out("", "", "@kernel")
        with out.block(f"def {name}(call, setup):"):
            for at, (buffer, dtype) in enumerate(zip(self.buffers, spec.buffers, strict=True)):
                out(f"{buffer} = pointer(word(call, OPERANDS + {at}), {type_name(dtype)})")
            for number, dtype in enumerate(spec.parameters):
                place = f"OPERANDS + {len(spec.buffers) + number}"
                out(f"p{number} = {type_name(dtype)}({'real' if is_float(dtype) else 'word'}(call, {place}))")
            variant = self.variant
            needed = {
                Setup.LINES: True,
                Setup.ACROSS: self.wide,
                Setup.DEPTH: True,
                Setup.PIECES: variant.split,
                Setup.PITCH: self.wide and not variant.whole,
                Setup.HELD: variant.family in ("packed", "fused"),
                Setup.CAPACITY: variant.split or (len(self.accumulator.init) > 1 and not variant.whole),
            }
            for word in filter(needed.get, needed):
                out(f"{word.name.lower()} = word(setup, {word.name})")
            out("origin = point(setup, ORIGINS, FORMS)")
            yield

    @contextmanager
    def tasks(self) -> Iterator[None]:
        """The loop over a call's tasks, each a block of outputs and perhaps a piece of the reduction."""
        out, split = self.out, self.variant.split
        with out.block("for task in range(word(call, FIRST_TASK), word(call, LAST_TASK)):"):
            if split:
                out("""
                    block, piece = quotient(task, pieces), remainder(task, pieces)
                    first = quotient(piece * runs(depth), pieces)
                    last = quotient((piece + 1) * runs(depth), pieces)
                """)
            self._block("block" if split else "task")
            if split:
                self._planes(self._partials("task"))
            elif not self.variant.whole:
                self._planes("word(call, WORKSPACE) + word(setup, PANEL_BYTES)")
            yield

    @contextmanager
    def depth_runs(self) -> Iterator[None]:
        with self.out.block(f"for run in range({'first, last' if self.variant.split else 'runs(depth)'}):"):
            self.stop_if_interrupted()
            self.out("slab, terms = locate(corner, depth, run), length(depth, run)")
            yield

    def stop_if_interrupted(self) -> None:
        """Writes the test that lets Ctrl-C end a task, however long the task is."""
        with self.out.block("if is_set(word(call, STOP)):  # Ctrl-C"):
            self.out("return")

    def position(self, lanes: bool = False) -> dict[Expr, str]:
        """The accumulator's `k`, at term `k` of the run."""
        k = "k" if self.variant.whole else "start(depth, run) + k"
        source = f"{self.accumulator.position.dtype}({k})"
        return {self.accumulator.position: f"ramp({source}, LANES)" if lanes else source}

    def initial(self, vector: bool) -> list[str]:
        return [f"broadcast({literal(x)}, LANES)" if vector else literal(x) for x in self.accumulator.init]

    def held(self, at: str, lanes: str = "", planes: str = "plane") -> list[str]:
        """The source of the state that is kept at `at`."""
        return [f"load({plane}, {at}{lanes and ', ' + lanes})" for plane in self.names(planes)]

    def hold(self, at: str, state: Sequence[str]) -> None:
        for plane, field in zip(self.names("plane"), state, strict=True):
            self.out(f"store({plane}, {at}, {field})")

    def fill(self, start: str, stop: str) -> None:
        with self.out.block(f"for at in range({start}, {stop}{', LANES' * self.wide}):"):
            self.hold("at", self.initial(self.wide))

    def resume(self, state: Sequence[str], at: str) -> None:
        """Brings a state into registers, for a run of terms."""
        afresh = self.restarts or self.variant.whole
        self.assign(state, self.initial(self.wide) if afresh else self.held(at, "LANES" * self.wide))

    def suspend(self, state: Sequence[str], at: str) -> None:
        self.hold(at, self.merged(self.held(at, "LANES" * self.wide), state) if self.restarts else state)

    def merged(self, state: Sequence[str], other: Sequence[str]) -> list[str]:
        variables = *self.accumulator.state, *self.accumulator.other
        return self.values(self.accumulator.merge, dict(zip(variables, (*state, *other), strict=True)))

    def update(
        self, state: Sequence[str], known: Mapping[Expr, str], respelled: Mapping[Expr, str] | None = None
    ) -> list[str]:
        """The source of the state, or of its first fields, after one more term."""
        known = {**known, **dict(zip(self.accumulator.state, state, strict=False))}
        fields = self.spec.update[: len(state)]
        sources = self.values(fields, known, respelled=respelled)
        for field, new in enumerate(fields):
            if self.variant.lanes > 1 and set(self.accumulator.state).isdisjoint(walk([new])):
                sources[field] = f"broadcast({sources[field]}, LANES)"
        return sources

    def store_lines(self, lines: str = "height", line: str = "i") -> None:
        """Stores the outputs of `range(lines)`, where line `i` has its states on line `line`."""
        out, vector = self.out, self.wide and not self.spec.scatter
        state = self.names("final")
        with out.block(f"for i in range({lines}):"):
            if not self.wide:
                out("f = move(corner, lines, i)")
                self.assign(state, self.held(line))
                self.store(state, None)
                return
            out(f"{'f' if vector else 'line'}, at = move(corner, lines, i), {line} * pitch")
            with out.block(f"for j in range(0, width{', STORE_LANES' * vector}):"):
                out("inside = prefix(width - j, STORE_LANES)" if vector else "f = move(line, across, j)")
                self.assign(state, self.held("at + j", "STORE_LANES" * vector))
                lanes = Lanes("across", "j", "STORE_LANES", self.variant.pattern, "inside")
                self.store(state, lanes if vector else None)

    def gather_pieces(self) -> None:
        """The second entry point of a split reduction, whose tasks are the blocks."""
        out = self.out
        with (
            self.function("finish"),
            out.block("for block in range(word(call, FIRST_TASK), word(call, LAST_TASK)):"),
        ):
            self._block("block")
            self._planes(self._partials("block * pieces"))
            out("", "# 1. Merge the later pieces into the first, always in the same order.")
            with out.block("for piece in range(1, pieces):"):
                self._planes(self._partials("(block * pieces + piece)"), "later")
                self.merge_later_piece()
            out("", "# 2. Store the outputs.")
            self.store_lines()

    def merge_later_piece(self) -> None:
        """Merges the states in the planes `later` into the block's own."""
        lanes = "LANES" * self.wide
        with self.out.block(f"for at in range(0, height{' * pitch, LANES' * self.wide}):"):
            self.assign(self.names("s"), self.held("at", lanes))
            self.assign(self.names("o"), self.held("at", lanes, "later"))
            self.hold("at", self.merged(self.names("s"), self.names("o")))

    def _block(self, index: str) -> None:
        if self.wide:
            self.out(f"""
                down, along = quotient({index}, runs(across)), remainder({index}, runs(across))
                corner = locate(locate(origin, lines, down), across, along)
                height, width = length(lines, down), length(across, along)
            """)
        else:
            self.out(f"corner, height = locate(origin, lines, {index}), length(lines, {index})")

    def _partials(self, task: str) -> str:
        return f"word(call, PARTIALS) + {task} * {self.state_bytes} * capacity"

    def _planes(self, address: str, prefix: str = "plane") -> None:
        self.out(f"states = {address}")
        starts = accumulate(map(itemsize, self.accumulator.dtypes), initial=0)
        for plane, dtype, start in zip(self.names(prefix), self.accumulator.dtypes, starts, strict=False):
            self.out(f"{plane} = pointer(states{f' + {start} * capacity' * bool(start)}, {type_name(dtype)})")

    def store(self, state: Sequence[str], lanes: Lanes | None) -> None:
        """Stores the outputs at the point `f`."""
        stores, accumulator = self.spec.stores, self.accumulator
        values = tuple(store.value for store in stores)
        if self.spec.scatter:  # one thread runs it, so merging needs no lock
            old = [node("load", (store.offset,), store.value.dtype, store.buffer) for store in stores]
            pairs = zip((*accumulator.state, *accumulator.other), (*old, *values), strict=True)
            values = substitute(accumulator.merge, dict(pairs))
        known = dict(zip(accumulator.state, state, strict=True))
        sources = self.values([*values, *(store.offset for store in stores)], known, lanes)
        results, offsets = sources[: len(stores)], sources[len(stores) :]
        if len(stores) > 1:  # a value may load what another store replaces
            self.assign(names := [f"result{at}" for at in range(len(stores))], results)
            results = names
        for store, result, offset in zip(stores, results, offsets, strict=True):
            before, _ = self.place(store.buffer, store.offset, offset, lanes)
            self.out(f"store({before}, {result}{', ' + lanes.live if lanes else ''})")

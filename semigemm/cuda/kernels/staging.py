"""Brings one side of the tiled kernel from global memory, through registers, into shared memory.

A thread owns one place along K and several along its side. `fetch` only starts the loads; the side's
arithmetic waits for `stash`, a whole tile of work later.

Shared memory has a row for each term, unless the side is `woven`. Two terms then share two rows:

    left:   a[0, k]      a[0, k + 1]    a[1, k]      a[1, k + 1]    …
    right:  b[k + 1, 0]  b[k, 0]        b[k + 1, 1]  b[k, 1]        …

A wide load fills consecutive registers, so a term's left value lands in an even register whenever its right
one lands in an odd register. Those are different banks, and the term's instruction reads both in one cycle.
"""

from dataclasses import dataclass
from typing import Literal

from semigemm.cuda.kernels.axes import Table, Traffic, log2, reads, vector_alignments
from semigemm.cuda.kernels.blocks import VECTOR
from semigemm.cuda.kernels.module import Alignment, Module, Words
from semigemm.planning.step import Step, forms_in, is_plain
from semigemm.scalar.affine import ceil_div
from semigemm.scalar.dtypes import itemsize
from semigemm.scalar.expr import Expr, is_load, valued_loads, walk


@dataclass(frozen=True)
class Side:
    """The left or the right of a block tile, held in shared memory as two stages of `depth` × `span`."""

    name: Literal["a", "b"]
    values: tuple[Expr, ...]
    span: int
    depth: int
    threads: int
    table: Table | None  # if the groups have several axes
    doubled: bool = False  # whether each int16 is stored in both halves of a word
    width: int = 1  # the elements in one load
    along_depth: bool = False  # the direction of wide loads; that of single ones is a word
    woven: bool = False

    @property
    def dtypes(self) -> list[str]:
        return ["int32" if self.doubled else value.dtype for value in self.values]

    @property
    def widest(self) -> int:
        """The most elements of a field that one instruction moves."""
        return VECTOR // max(map(itemsize, self.dtypes), default=VECTOR)

    @property
    def _turns(self) -> int:
        return self.span * self.depth // (self.threads * self.width)

    @property
    def _step(self) -> int:
        return self.span // self._turns

    def _pitch(self, dtype: str) -> int:
        if self.woven:  # the threads that write along K at once then reach different banks
            return self.span + (4 if self.depth <= 8 else 2)
        return (ceil_div(self.span * itemsize(dtype), VECTOR) + 1) * VECTOR // itemsize(dtype)

    def tile_bytes(self) -> list[int]:
        return [2 * self.depth * self._pitch(dtype) * itemsize(dtype) for dtype in self.dtypes]

    def prepare(self, out: Module, offset: int) -> None:
        """Finds the places that the thread loads, writes and reads. The tiles start `offset` bytes in."""
        x, loads = self.name, valued_loads(self.values)
        origin, size, group = ("m0", "M", "ROW") if x == "a" else ("n0", "N", "COLUMN")
        out.define(
            f"a thread's loads of {x}, the elements in each, and their spacing",
            **{
                self._named("LOADS"): self._turns,
                self._named("WIDTH"): self.width,
                self._named("STEP"): self._step,
            },
        )
        if self.woven:
            out(f"# Two terms of {x} alternate along two rows, so a term's sides load into different banks.")
        out(f"{x}_k, {x}_at = {self._place(out)}", f"{x}_depth = pinned(narrow(depth - {x}_k))")
        for at, (dtype, length) in enumerate(zip(self.dtypes, self.tile_bytes(), strict=True)):
            start, pitch = f"{x.upper()}{at}_TILE", f"{x.upper()}{at}_PITCH"
            out.define(
                f"{x}{at}'s first shared byte; rows are padded against bank conflicts",
                **{start: offset, pitch: self._pitch(dtype)},
            )
            written, read = f"{x}_k * {pitch} + {x}_at", f"{x}_own"
            if self.woven:
                written, read = f"({x}_k & -2) * {pitch} + 2 * {x}_at", f"2 * {x}_own"
                if not self.along_depth:
                    written += f" + {self.slot(f'{x}_k')}"
            for use, first in (("write", f"({written})"), ("read", read)):
                address = f"pinned(narrow({start} + {first} * {itemsize(dtype)}))"
                out(f'{x}{at}_{use} = shared({address}, {pitch}, "{dtype}")')
            offset += length
        turns, width, step = map(self._named, ("LOADS", "WIDTH", "STEP"))
        for at, load in enumerate(loads):
            out(f'{x}_held{at} = registers({turns}, {width}, "{out.spec.buffers[load.value]}")')
        forms = forms_in(self.values)
        if not forms:
            return

        # A plain load keeps addresses, and anything else offsets.
        kept = {f"f{form}_places": f"f{form}" for form in self._computed_forms()}
        for at, load in enumerate(loads):
            if is_plain(load):
                address = (
                    f"words[{load.value}] + f{load.args[0].value} * {itemsize(out.spec.buffers[load.value])}"
                )
                kept[f"{x}_from{at}"] = f"pinned({address})  # an address in {out.names.buffers[load.value]}"
        out(*(f'{name} = registers(1, {turns}, "int64")' for name in kept))
        out.takes(size)
        with out.unrolled("r", turns):
            last = f"{size} - {1 if self.along_depth else width}"
            out(f"place = minimum({origin} + {x}_at + r * {step}, {last})  # past the edge, repeat the last")
            if self.table:
                out(*(f"f{form} = f{form}_batch" for form in forms))
                self.table.decode(out, group, "place", {form: f"f{form}" for form in forms})
            else:
                for f in forms:
                    across, along = out.stride(f, size), out.stride(f, "K")
                    out(f"f{f} = f{f}_batch + place * {across} + (k0 + {x}_k) * {along}")
            out(*(f"{name}[r] = {value}" for name, value in kept.items()))
        out(*(f"f{form}_next = 0" for form in forms))

    def _named(self, constant: str) -> str:
        return f"{self.name.upper()}_{constant}"

    def slot(self, term: str) -> str:
        """The source of a term's place, 0 or 1, in its woven pair."""
        return f"({term} & 1)" if self.name == "a" else f"({term} + 1 & 1)"

    def _place(self, out: Module) -> str:
        """The source of the thread's first place in the tile: along K, and along the side."""
        deep, wide = self.depth // self.width, self.threads // self.depth
        if self.width > 1 and self.along_depth:
            return f"(thread & {deep - 1}) * {self.width}, thread >> {log2(deep)}"
        if self.width > 1:
            return f"thread >> {log2(wide)}, (thread & {wide - 1}) * {self.width}"
        flag = self._named("ALONG_DEPTH")
        out.takes(flag)
        k = f"where({flag}, thread & {deep - 1}, thread >> {log2(wide)})"
        return f"{k}, where({flag}, thread >> {log2(deep)}, thread & {wide - 1})"

    def fetch(self, out: Module, k: str, has_whole_tile: bool = False) -> None:
        """Starts the loads of the tile that begins `k` terms into the block's depth.

        With `has_whole_tile`, loads past the end read the first tile again. They then need no branch, which
        would keep the assembler from moving them among the arithmetic.
        """
        x, forms, loads = self.name, forms_in(self.values), valued_loads(self.values)
        if self.table and forms:
            out(*(f"f{form}_next = 0" for form in forms))
            self.table.decode(out, "DEPTH", f"k0 + {x}_k + {k}", {form: f"f{form}_next" for form in forms})
        if has_whole_tile and not self.table:
            out(*(f"f{f}_ahead = where({k} >= {x}_depth, int64(0), f{f}_next)" for f in forms_in(loads)))
            self._start_loads(out, "ahead")
        elif loads:
            with out.block(f"if {k} < {x}_depth:"):
                self._start_loads(out, "next")

    def _start_loads(self, out: Module, tile: str) -> None:
        """`tile` ends the names of the variables that hold each form's offset along K."""
        x, loads = self.name, valued_loads(self.values)
        if not loads:
            return
        with out.unrolled("r", self._named("LOADS")):
            self._forms(out, forms_in(load for load in loads if not is_plain(load)), tile)
            for at, load in enumerate(loads):
                dtype, [offset] = out.spec.buffers[load.value], out.values(load.args)
                plain = f'pointer({x}_from{at}[r], "{dtype}"), {offset}_{tile}'
                source = plain if is_plain(load) else f"{out.buffer(load.value)}, {offset}"
                out(f"copy({x}_held{at}, (r, 0), {source}, {self.width * itemsize(dtype)})")

    def stash(self, out: Module, stage: str) -> None:
        """Computes the side from what was fetched, into the stage that starts at row `stage`."""
        x, width, step = self.name, self._named("WIDTH"), self._named("STEP")
        held = {load: f"{x}_held{at}[r, v]" for at, load in enumerate(valued_loads(self.values))}

        # Element `v` of load `r` goes to `place`, or joins a run at `slot` that goes there once it is full.
        run, slot, place = 1, "v", f"{stage} + v, r * {step}"
        if self.woven and self.along_depth:
            run, slot, place = 2, self.slot("v"), f"{stage} + v - 1, 2 * r * {step}"
        elif self.woven:
            place = f"{stage}, 2 * (r * {step} + v)"
        elif not self.along_depth:
            run, place = self.width, f"{stage}, r * {step}"
        if run > 1:
            out(*(f'{x}{at}_run = registers(1, {run}, "{dtype}")' for at, dtype in enumerate(self.dtypes)))
        with out.unrolled("r", self._named("LOADS")):
            self._forms(out, _bare_forms(self.values), "next")
            with out.unrolled("v", width):
                for at, value in enumerate(out.values(self.values, held)):
                    target = f"{x}{at}_run[{slot}]" if run > 1 else f"{x}{at}_write[{place}]"
                    out(f"{target} = paired({value})" if self.doubled else f"{target} = {value}")
                    if run > 1:
                        size = run * itemsize(self.dtypes[at])
                        with out.block(f"if v & {run - 1} == {run - 1}:"):
                            out(f"copy({x}{at}_write, ({place}), {x}{at}_run, 0, {size})")
        if not self.table:
            out(*(f"f{form}_next += BLOCK_K * {out.stride(form, 'K')}" for form in forms_in(self.values)))

    def _computed_forms(self) -> list[int]:
        inside = forms_in(load for load in valued_loads(self.values) if not is_plain(load))
        return sorted({*inside, *_bare_forms(self.values)})

    def _forms(self, out: Module, forms: list[int], tile: str) -> None:
        out(*(f"f{form} = f{form}_places[r] + f{form}_{tile}" for form in forms))

    def widened(self, step: Step) -> tuple[int, bool, list[Alignment]]:
        """The widest loads that the layout allows: their width, whether they run along K, and their needs."""
        accesses = reads(self.values)
        sizes = [itemsize(step.spec.buffers[buffer]) for buffer, _ in accesses]
        if accesses and not _bare_forms(self.values):
            most = min(self.widest, VECTOR // max(sizes), self.span * self.depth // self.threads)
            across = step.layout.rows if self.name == "a" else step.layout.columns
            for along, width in ((across, most), (step.layout.depth, min(most, self.depth))):
                if width > 1 and (alignments := vector_alignments(step, accesses, along, width)):
                    return width, along is not across, alignments
        return 1, False, []

    def words(self, step: Step) -> Words:
        traffic, layout = Traffic(step, reads(self.values)), step.layout
        across = layout.rows if self.name == "a" else layout.columns
        return {self._named("ALONG_DEPTH"): traffic.best(layout.depth[-1:]) < traffic.best(across[-1:])}


def _bare_forms(values: tuple[Expr, ...]) -> list[int]:
    """The forms that are values in their own right, outside any load's offset."""
    return sorted(expr.value for expr in walk(values, is_load) if expr.op == "form")

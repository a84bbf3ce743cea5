"""The generated module of a sweep, whose kernel takes the buffers, the parameters, scratch and its words."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Protocol

from semigemm.codegen import scalars
from semigemm.codegen.sweep_names import SweepNames
from semigemm.cuda.kernels.module import Body, Geometry, Source
from semigemm.cuda.sweeps.positions import SHORT, Shortened
from semigemm.cuda.sweeps.races import without_races
from semigemm.cuda.sweeps.widths import adds_an_index, bare, index_source, spell_short, zero_like
from semigemm.planning.sweeps.sweep import Loop, Store, Sweep
from semigemm.scalar.build import TRUE
from semigemm.scalar.expr import Expr

Known = Mapping[Expr, str]
"""The source of expressions that a kernel has at hand."""

Fixed = tuple[tuple[int, int], ...]
"""The number and the value of each parameter that is a constant of a kernel."""


class SweepKernel(Hashable, Protocol):
    """All that decides a kernel's source."""

    @property
    def sweep(self) -> Shortened: ...

    @property
    def threads(self) -> int: ...

    def write(self, out: "SweepModule") -> None:
        """Writes the kernel's body."""


@dataclass(frozen=True)
class SweepGrid:
    """A kernel, and all of its launch that a sweep's sizes decide."""

    kernel: SweepKernel
    geometry: Geometry
    words: Mapping[str, int]
    scratch: int = 0  # bytes of global memory, whose address is the word `SCRATCH`
    cleared: int = 0  # how many of them, from the first, must start as zeros


class SweepModule(Body):
    """Collects a kernel's body, and the buffers, parameters and words that it uses."""

    def __init__(self, sweep: Shortened, names: SweepNames) -> None:
        super().__init__()
        self.spec, self.names, self._sweep = sweep.spec, names, sweep
        self.subscripts: dict[int, str] = {}  # for a local that shares its memory, the index of offset `{}`
        self.contested: set[int] = set()  # the locals that several threads share: see `races`
        self._buffers: set[int] = set()
        self._parameters: dict[int, str] = {}  # the source that sets each
        self._passages = 0
        self._is_speculative = False

    def fix(self, fixed: Fixed) -> None:
        self._parameters |= {number: f"{value}  # a constant of this kernel" for number, value in fixed}

    def values(self, roots: Iterable[Expr], known: Known | None = None) -> list[str]:
        """The source of each expression."""
        self._passages += 1
        roots = without_races(roots, self.contested)
        return scalars.emit(self, roots, known or {}, self._spell, f"v{self._passages}_")

    def value(self, root: Expr, known: Known | None = None) -> str:
        return self.values([root], known)[0]

    def assign(self, targets: Sequence[str], roots: Iterable[Expr], known: Known | None = None) -> None:
        """Sets all the targets at once."""
        if targets:
            self(f"{', '.join(targets)} = {', '.join(self.values(roots, known))}")

    def store(self, store: Store, known: Known) -> None:
        with self.only_if(store.condition, known):
            offset, value = self.values([*store.target.args, store.value], known)
            self(f"{self._element(store.target.value, offset)} = {value}")

    @contextmanager
    def only_if(self, condition: Expr, known: Known | None = None) -> Iterator[None]:
        if condition is TRUE:
            yield
        else:
            with self.block(f"if {self.value(condition, known)}:"):
                yield

    @contextmanager
    def speculating(self) -> Iterator[None]:
        """Inside, loads stay within their buffers even where the loop nest would not make them."""
        self._is_speculative = True
        yield
        self._is_speculative = False

    def count_through(self, number: str, loops: Sequence[Loop], lengths: Sequence[str], short: bool) -> None:
        """Sets the indices of nested loops of these lengths to their values at turn `number`."""
        for loop, length in zip(loops[:0:-1], lengths[:0:-1], strict=True):
            if short:
                self(f"outer, inner = divide({number}, {length})")
            else:
                pair = f"int64({number}), int64({length})"
                self(f"outer, inner = quotient({pair}), remainder({pair})")
            self.set_index(loop, "inner")
            number = "outer"
        if loops:
            self.set_index(loops[0], number)

    def prefetch(self, load: Expr, known: Known) -> None:
        """Starts to bring the element of a load into the cache."""
        if load.value not in self._sweep.empty:
            self._buffers.add(load.value)
            offset = self._offset(load, self.value(load.args[0], known))
            self(f"prefetch({self.names.buffers[load.value]}, {offset})")

    def find_entry(self, number: str, is_present: bool = False) -> None:
        """Sets the indices of the batch. A thread past its end is not `present`, and takes its last entry."""
        self.takes("ENTRIES")
        if is_present:
            self(f"present, entry = True, {number}")
        else:
            self(f"present, entry = {number} < ENTRIES, minimum({number}, ENTRIES - 1)")
        lengths = self.values(loop.count for loop in self.spec.batch)
        self.count_through("entry", self.spec.batch, lengths, self._sweep.is_batch_short)

    def pin_entry(self) -> None:
        """Keeps the indices of the batch in registers, or the compiler would work them out in every step."""
        self(*(f"{loop.index.value} = pinned({loop.index.value})" for loop in self.spec.batch))

    def set_index(self, loop: Loop, source: str) -> None:
        self(f"{loop.index.value} = {index_source(loop, source)}")

    def _element(self, buffer: int, offset: str) -> str:
        self._buffers.add(buffer)
        return f"{self.names.buffers[buffer]}[{self.subscripts.get(buffer, '{}').format(offset)}]"

    def _spell(self, expr: Expr, args: list[str]) -> str:
        if expr.op == "load" and self._is_speculative and expr.value in self._sweep.empty:
            return scalars.literal(zero_like(expr))
        if expr.op == "load":
            return self._element(expr.value, self._offset(expr, args[0]))
        if expr.op == "parameter":
            word = f"words[{len(self.spec.buffers) + expr.value}]"
            source = f"narrow({word})" if expr.dtype == SHORT else f'reinterpret({word}, "{expr.dtype}")'
            self._parameters.setdefault(expr.value, source)
            return self.names.parameters[expr.value]
        if expr.op == "var":
            return str(expr.value)
        if expr.dtype == SHORT:
            return spell_short(expr, args)
        if expr.dtype == "int64" and expr.op in ("add", "sub", "mul"):
            args = [f"uint64({arg})" for arg in args]  # Numba tells LLVM that signed arithmetic never wraps
        return scalars.spell(expr, args)

    def _offset(self, load: Expr, source: str) -> str:
        [offset] = load.args
        if self._is_speculative and load.value in self._sweep.risky:
            stem, is_short = self.names.buffers[load.value].removesuffix("ptr"), offset.dtype == SHORT
            ends = [f"{end}_{'SHORT' if is_short else 'LONG'}" for end in ("FIRST", "LAST")]
            self._words |= {f"{end} {load.value}": stem + end for end in ends}
            first, last = (f"narrow({stem}{end})" if is_short else stem + end for end in ends)
            return f"minimum(maximum({first}, {source}), {last})"

        # A last index is added in 64 bits, so that the loads of an unrolled loop share one address.
        return bare(offset, source) if adds_an_index(offset) else source

    def finished(self, threads: int, heading: str) -> Source:
        spec, first = self.spec, len(self.spec.buffers) + len(self.spec.parameters) + 1
        out = self._opening(heading, first + len(self._words), threads, 1)
        with out.block("def kernel(words):"):
            for at in sorted(self._buffers.intersection(range(len(spec.buffers)))):
                out(f'{self.names.buffers[at]} = pointer(words[{at}], "{spec.buffers[at]}")')
            out(*(f"{self.names.parameters[at]} = {self._parameters[at]}" for at in sorted(self._parameters)))
            out(f"SCRATCH = words[{first - 1}]")
            out(*(f"{name} = words[{at}]" for at, name in enumerate(self._words.values(), first)))
            out("thread = cuda.threadIdx.x", "", self.text())
        return Source(out.text(), tuple((key, 1) for key in self._words))


def written(kernel: SweepKernel, names: SweepNames, heading: str) -> Source:
    module = SweepModule(kernel.sweep, names)
    kernel.write(module)
    return module.finished(kernel.threads, heading)


@lru_cache(512)
def compiled_source(kernel: SweepKernel) -> Source:
    """The source that is compiled. It has none of the user's names, so that recurrences share kernels."""
    return written(kernel, SweepNames.anonymous(kernel.sweep.spec), "")


def clamp_words(sweep: Sweep) -> dict[str, int]:
    """The words that hold the ends of each buffer. Those for `SHORT` offsets are cut to 32 bits."""
    words = {}
    for buffer, reach in enumerate(sweep.reaches):
        for end, offset in (("FIRST", reach.start), ("LAST", reach.stop - 1)):
            words[f"{end}_LONG {buffer}"] = offset
            words[f"{end}_SHORT {buffer}"] = max(-(2**31), min(offset, 2**31 - 1))
    return words

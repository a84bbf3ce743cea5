"""A generated module: its text, and the words that its kernel takes.

A kernel's one argument is a block of int64 words: the buffers' addresses, the parameters, tables, and then
the single words that its emitter has declared. So sizes and strides are data, and a launch copies one block.
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Protocol

from semigemm.codegen import scalars
from semigemm.codegen.names import Names
from semigemm.codegen.writer import Writer
from semigemm.cuda.schedules import Schedule
from semigemm.planning.step import KernelSpec, Store
from semigemm.scalar.dtypes import itemsize
from semigemm.scalar.expr import Expr

PRIMITIVES = "semigemm.cuda.primitives"
MAP_WORDS = 16  # the length of a tensor map, and a multiple of its alignment
Words = dict[str, int | list[int]]
Alignment = tuple[int, int, int]
"""A buffer, an offset into it in bytes, and the number that must divide the address there."""


class Variant(Hashable, Protocol):
    """All that decides a kernel's source."""

    @property
    def spec(self) -> KernelSpec: ...

    @property
    def schedule(self) -> Schedule:
        """With whatever is only data set to 1."""

    def write(self, out: "Module") -> None:
        """Writes the kernel's body."""


class Geometry(NamedTuple):
    """What the driver is told of a launch."""

    blocks: tuple[int, int]
    threads: int
    shared: int  # bytes for each block
    is_cooperative: bool = False  # whether blocks wait for one another, so that all must run at once


class TensorMap(NamedTuple):
    """What the copy engine is told of an array of half floats. Axes go from the contiguous one outwards."""

    buffer: int
    offset: int  # in bytes, from the buffer's address
    extents: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes, of every axis but the first
    box: tuple[int, ...]  # the extents of what one copy moves


@dataclass(frozen=True)
class Grid:
    """A kernel and all of its launch that a step's layout decides."""

    variant: Variant
    blocks: tuple[int, int]
    shared: int  # bytes for each block
    words: Words
    alignments: tuple[Alignment, ...] = ()
    maps: tuple[TensorMap, ...] = ()  # which hold addresses, so that each call puts them after its parameters

    @property
    def geometry(self) -> Geometry:
        return Geometry(self.blocks, self.variant.schedule.threads, self.shared)


@dataclass(frozen=True)
class Source:
    """A module, and the key and length of each of its kernel's words after the parameters."""

    text: str
    words: tuple[tuple[str, int], ...]


class Body(Writer):
    """Collects a kernel's body, and the constants and single words that it declares."""

    def __init__(self) -> None:
        super().__init__()
        self._constants: dict[str, int | str] = {}
        self._header = Writer()
        self._words: dict[str, str] = {}  # for each key of `Grid.words`, its name in the source

    def define(self, comment: str, **constants: int | str) -> None:
        """Puts constants at the head of the module, unless they are there."""
        if not constants.items() <= self._constants.items():
            assert self._constants.keys().isdisjoint(constants), f"one of {constants} has another value"
            self._constants |= constants
            self._header(f"{', '.join(constants)} = {', '.join(map(str, constants.values()))}  # {comment}")

    def takes(self, *keys: str) -> None:
        """Declares words of the kernel's argument. The body calls each by its key in `Grid.words`."""
        self._words |= {key: key for key in keys}

    @contextmanager
    def unrolled(self, index: str, count: int | str) -> Iterator[None]:
        """A loop that is unrolled fully, or none if it would have one turn. `count` may name a constant."""
        if self._constants.get(str(count), count) == 1:
            self(f"{index} = 0")
            yield
        else:
            with self.block(f"for {index} in unrolled({count}):"):
                yield

    def _opening(self, heading: str, words: int, threads: int, resident: int) -> Writer:
        """All of the module that comes before its kernel."""
        out = Writer()
        out.comment(heading)
        out(f"""
            from {PRIMITIVES} import *

            WORDS = {words}  # the length of the kernel's argument
            LAUNCH_BOUNDS = {threads}, {resident}  # threads in a block, blocks at once
        """)
        out(self._header.text(), "", "")
        return out


class Module(Body):
    """Collects a kernel's body, and the constants, buffers and words that the body declares."""

    def __init__(self, spec: KernelSpec, names: Names) -> None:
        super().__init__()
        self.spec, self.names = spec, names
        self._buffers: set[int] = set()
        self._tables: dict[str, int] = {}  # the length of each
        self._passages = 0
        self._first_table = len(spec.buffers) + len(spec.parameters)

    def buffer(self, number: int) -> str:
        """Declares that the body uses a buffer, and gives the name of the pointer to it."""
        self._buffers.add(number)
        return self.names.buffers[number]

    def origin(self, form: int) -> str:
        """Declares the word that holds a form's value where all indices are 0, and gives its name."""
        return self._words.setdefault(f"F{form}", f"{self.names.forms[form]}_ORIGIN")

    def stride(self, form: int, axis: str) -> str:
        """Declares the word that holds a form's stride along `B`, `M`, `N` or `K`, and gives its name."""
        return self._words.setdefault(f"F{form}_{axis}", f"{self.names.forms[form]}_STRIDE_{axis}")

    def table(self, key: str, length: int, comment: str, name: str = "") -> str:
        """Declares a list of words, and gives the name of the constant that says where it starts."""
        if key not in self._tables:
            self.define(f"where the words hold {comment}", **{name or key: self._first_free_word()})
            self._tables[key] = length
        return name or key

    def tensor_maps(self, names: Sequence[str]) -> None:
        """Declares the words of `Grid.maps`, with a constant that says where each starts."""
        assert not self._tables, "tensor maps come before tables"
        first = self._first_table + -self._first_table % MAP_WORDS
        starts = {name: first + at * MAP_WORDS for at, name in enumerate(names)}
        self.define("where the words hold tensor maps", **starts)
        self._first_table = first + len(names) * MAP_WORDS

    def _first_free_word(self) -> int:
        return self._first_table + sum(self._tables.values())

    def values(self, roots: Iterable[Expr], known: Mapping[Expr, str] | None = None) -> list[str]:
        """The source of each expression. Form `n` is the variable `fn`."""
        self._passages += 1
        return scalars.emit(self, roots, known or {}, self._spell, f"v{self._passages}_")

    def assign(
        self, targets: Sequence[str], roots: Iterable[Expr], known: Mapping[Expr, str] | None = None
    ) -> None:
        """Sets all the targets at once."""
        if targets:
            self(f"{', '.join(targets)} = {', '.join(self.values(roots, known))}")

    def store(self, stores: Sequence[Store], known: Mapping[Expr, str]) -> None:
        """Computes every value, and then stores them."""
        offsets = self.values((store.offset for store in stores), known)
        places = [f"{self.buffer(store.buffer)}[{at}]" for store, at in zip(stores, offsets, strict=True)]
        self.assign(places, (store.value for store in stores), known)

    @contextmanager
    def each_cell(self, rows: int | str = "THREAD_M", columns: int | str = "THREAD_N") -> Iterator[None]:
        """The loops over a matrix of registers, by default the thread's tile."""
        with self.unrolled("i", rows), self.unrolled("j", columns):
            yield

    def _spell(self, expr: Expr, args: list[str]) -> str:
        if expr.op == "load":
            return f"{self.buffer(expr.value)}[{args[0]}]"
        if expr.dtype == "int64" and expr.op in ("add", "sub", "mul"):
            args = [f"uint64({arg})" for arg in args]  # Numba tells LLVM that signed arithmetic never wraps
        leaves = {"form": f"f{expr.value}", "parameter": f"p{expr.value}", "var": str(expr.value)}
        return leaves.get(expr.op) or scalars.spell(expr, args)

    def finished(self, variant: Variant, heading: str) -> Source:
        first, schedule = self._first_free_word(), variant.schedule
        out = self._opening(heading, first + len(self._words), schedule.threads, schedule.resident)
        with out.block("def kernel(words):"):
            for at in sorted(self._buffers):
                out(f'{self.names.buffers[at]} = pointer(words[{at}], "{self.spec.buffers[at]}")')
            for at, dtype in enumerate(self.spec.parameters):
                out(f'p{at} = reinterpret(words[{len(self.spec.buffers) + at}], "{dtype}")')
            out(*(f"{name} = words[{at}]" for at, name in enumerate(self._words.values(), first)))
            out("thread = cuda.threadIdx.x", "", self.text())
        return Source(out.text(), (*self._tables.items(), *((key, 1) for key in self._words)))


def written(variant: Variant, names: Names, heading: str) -> Source:
    module = Module(variant.spec, names)
    variant.write(module)
    return module.finished(variant, heading)


@lru_cache(512)
def compiled_source(variant: Variant) -> Source:
    """The source that is compiled. It has none of the user's names, so that statements share kernels."""
    return written(variant, Names.anonymous(variant.spec), "")


def registers_of(values: Iterable[Expr]) -> int:
    return sum(max(1, itemsize(value.dtype) // 4) for value in values)


def cells(variables: Iterable[Expr], index: str) -> dict[Expr, str]:
    """The source of each variable's element in the register matrix of its name."""
    return {variable: f"{variable.value}[{index}]" for variable in variables}


def declare(
    out: Module, variables: Iterable[Expr], rows: int | str = "THREAD_M", columns: int | str = "THREAD_N"
) -> None:
    for variable in variables:
        out(f'{variable.value} = registers({rows}, {columns}, "{variable.dtype}")')

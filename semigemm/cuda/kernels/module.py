"""A generated module: its text, and the words that its kernel takes.

A kernel's one argument is a block of int64 words: the buffers' addresses, the parameters, tables, and then
every name that its body writes in capitals. So sizes and strides are data, and a launch copies one block.
"""

import re
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Protocol

from semigemm.codegen import scalars
from semigemm.codegen.names import anonymous_names
from semigemm.codegen.writer import Writer
from semigemm.cuda.schedules import Schedule
from semigemm.planning.step import KernelSpec, Store
from semigemm.scalar.dtypes import itemsize
from semigemm.scalar.expr import Expr

PRIMITIVES = "semigemm.cuda.primitives"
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


@dataclass(frozen=True)
class Grid:
    """A kernel and all of its launch that a step's layout decides."""

    variant: Variant
    blocks: tuple[int, int]
    shared: int  # bytes for each block
    words: Words
    alignments: tuple[Alignment, ...] = ()


@dataclass(frozen=True)
class Source:
    """A module, and the name and length of each of its kernel's words after the parameters."""

    text: str
    words: tuple[tuple[str, int], ...]


class Module(Writer):
    """Collects a kernel's body."""

    def __init__(self, spec: KernelSpec, buffers: Sequence[str]) -> None:
        super().__init__()
        self.spec, self.buffers = spec, buffers
        self._tables: dict[str, tuple[int, int]] = {}
        self._used = len(spec.buffers) + len(spec.parameters)
        self._passages = 0

    def table(self, name: str, length: int) -> int:
        """The position of a list of words."""
        if name not in self._tables:
            self._tables[name] = self._used, length
            self._used += length
        return self._tables[name][0]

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
        places = [f"{self.buffers[store.buffer]}[{at}]" for store, at in zip(stores, offsets, strict=True)]
        self.assign(places, (store.value for store in stores), known)

    @contextmanager
    def each_cell(self, rows: int, columns: int) -> Iterator[None]:
        with self.block(f"for i in unrolled({rows}):"), self.block(f"for j in unrolled({columns}):"):
            yield

    def _spell(self, expr: Expr, args: list[str]) -> str:
        if expr.op == "load":
            return f"{self.buffers[expr.value]}[{args[0]}]"
        if expr.dtype == "int64" and expr.op in ("add", "sub", "mul"):
            args = [f"uint64({arg})" for arg in args]  # Numba tells LLVM that signed arithmetic never wraps
        leaves = {"form": f"f{expr.value}", "parameter": f"p{expr.value}", "var": str(expr.value)}
        return leaves.get(expr.op) or scalars.spell(expr, args)

    def finished(self, variant: Variant, heading: str) -> Source:
        body = self.text()
        code = re.sub(r"#.*", "", body)
        names = list(dict.fromkeys(re.findall(r"\b[A-Z][A-Z0-9_]*\b", code)))
        out = Writer()
        out.comment(heading)
        out(f"from {PRIMITIVES} import *", "", f"WORDS = {self._used + len(names)}")
        out(f"LAUNCH_BOUNDS = {variant.schedule.threads}, {variant.schedule.resident}", "", "")
        with out.block("def kernel(words):"):
            for at, (name, dtype) in enumerate(zip(self.buffers, self.spec.buffers, strict=True)):
                if name in code:
                    out(f'{name} = pointer(words[{at}], "{dtype}")')
            for at, dtype in enumerate(self.spec.parameters):
                out(f'p{at} = reinterpret(words[{len(self.buffers) + at}], "{dtype}")')
            out(*(f"{name} = words[{at}]" for at, name in enumerate(names, self._used)))
            out("thread = cuda.threadIdx.x", "", body)
        tables = [(name, length) for name, (_, length) in self._tables.items()]
        return Source(out.text(), (*tables, *((name, 1) for name in names)))


def written(variant: Variant, buffers: Sequence[str], heading: str) -> Source:
    module = Module(variant.spec, buffers)
    variant.write(module)
    return module.finished(variant, heading)


@lru_cache(512)
def compiled_source(variant: Variant) -> Source:
    """The source that is compiled. It has none of the user's names, so that statements share kernels."""
    return written(variant, anonymous_names(len(variant.spec.buffers)), "")


def registers_of(values: Iterable[Expr]) -> int:
    return sum(max(1, itemsize(value.dtype) // 4) for value in values)


def cells(variables: Iterable[Expr], index: str) -> dict[Expr, str]:
    """The source of each variable's element in the register matrix of its name."""
    return {variable: f"{variable.value}[{index}]" for variable in variables}


def declare(out: Module, variables: Iterable[Expr], rows: int, columns: int) -> None:
    for variable in variables:
        out(f'{variable.value} = registers({rows}, {columns}, "{variable.dtype}")')

"""Lets threads share a scatter: each share of its tasks merges into a private copy of the tables.

The number of copies depends on the shape alone, and they are merged in order, so any number of threads gives
the same bits. Tables that are nearly as large as the scatter are not worth copying, and get one thread.
"""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from math import prod
from typing import Any

from semigemm.codegen.scalars import emit, literal, spell, type_name
from semigemm.codegen.writer import Writer
from semigemm.cpu import kernels
from semigemm.cpu.processor import Processor
from semigemm.cpu.runs import round_up
from semigemm.planning.step import Step
from semigemm.problem.operands import Array
from semigemm.semiring.accumulator import Accumulator

_MOST_COPIES = 64
_MOST_BYTES = 1 << 23  # of all the copies
_STORES_AN_ELEMENT = 64  # the fewest that pay for mapping, clearing and merging an element of a copy
_CACHE_LINE = 64


@dataclass(frozen=True)
class Copies:
    """`count` copies of a scatter's tables, one after another in scratch memory."""

    step: Step
    tables: tuple[Array, ...]  # one for each field of the state
    count: int
    processor: Processor

    @cached_property
    def _starts(self) -> list[int]:
        """Where each table starts within a copy, and then the copy's size."""
        return list(accumulate((round_up(table.nbytes, _CACHE_LINE) for table in self.tables), initial=0))

    @property
    def nbytes(self) -> int:
        return self.count * self._starts[-1]

    @cached_property
    def _entries(self) -> tuple[Callable[..., None], Callable[..., None]]:
        module = kernels.load(_module(self.step.spec.accumulator), self.processor)
        return module.function("clear"), module.function("merge")

    def redirected(self, operands: Sequence[Any], scratch: int, copy: int) -> list[Any]:
        """Empties a copy, and returns the kernel's operands with that copy in the tables' place."""
        addresses, redirected = self._addresses(scratch, copy), list(operands)
        self._entries[0](self._words(addresses), None)
        for store, address in zip(self.step.spec.stores, addresses, strict=True):
            redirected[store.buffer] = address
        return redirected

    def merge(self, operands: Sequence[Any], scratch: int) -> None:
        tables = self._words([operands[store.buffer] for store in self.step.spec.stores])
        for copy in range(self.count):
            self._entries[1](self._words(self._addresses(scratch, copy)), tables)

    def _addresses(self, scratch: int, copy: int) -> list[int]:
        return [scratch + copy * self._starts[-1] + start for start in self._starts[:-1]]

    def _words(self, addresses: list[int]) -> bytes:
        return struct.pack(f"={1 + len(addresses)}Q", prod(self.tables[0].shape), *addresses)


def copies_for(step: Step, shares: int, processor: Processor) -> Copies | None:
    """The copies for a step that has work for so many threads, if it is a scatter that gains from them."""
    if not step.spec.scatter or shares < 2:
        return None
    by_name = {array.name: array for array in step.writes}
    tables = tuple(by_name[step.buffers[store.buffer]] for store in step.spec.stores)
    if tuple(table.dtype for table in tables) != step.spec.accumulator.dtypes or not all(
        map(_is_dense, tables)
    ):
        return None
    stores, elements = prod(step.layout.sizes[:3]), prod(tables[0].shape)
    worth = stores * max(step.layout.sizes[3], 1) // (_STORES_AN_ELEMENT * max(elements, 1))
    most = min(shares, worth, _MOST_COPIES, _MOST_BYTES // Copies(step, tables, 1, processor).nbytes)
    return Copies(step, tables, 1 << most.bit_length() - 1, processor) if most >= 2 else None


def _is_dense(table: Array) -> bool:
    """Whether the table fills the memory that starts at its address."""
    last = sum((length - 1) * stride for length, stride in zip(table.shape, table.strides, strict=True))
    return table.offset == 0 and min(table.strides, default=0) >= 0 and last + 1 == prod(table.shape) > 0


def _module(accumulator: Accumulator) -> str:
    """Two kernels. Each argument holds the number of elements, and then each table's address."""
    out = Writer()
    out("from semigemm.cpu.primitives import *", "", "LANES = 16", "", "", "@kernel")
    each_vector = "for at in range(0, word(copy, 0), LANES):"

    def point_to(name: str) -> None:
        for field, dtype in enumerate(accumulator.dtypes):
            out(f"{name}{field} = pointer(word({name}, {1 + field}), {type_name(dtype)})")

    with out.block("def clear(copy, unused):"):
        point_to("copy")
        with out.block(each_vector):
            out("live = prefix(word(copy, 0) - at, LANES)")
            out(*(f"store(copy{field}, at, {literal(x)}, live)" for field, x in enumerate(accumulator.init)))
    out("", "", "@kernel")
    with out.block("def merge(copy, table):"):
        point_to("copy")
        point_to("table")
        with out.block(each_vector):
            out("live = prefix(word(copy, 0) - at, LANES)")
            for field in range(len(accumulator.init)):
                out(f"s{field}, o{field} = load(table{field}, at, live), load(copy{field}, at, live)")
            known = {variable: variable.value for variable in (*accumulator.state, *accumulator.other)}
            merged = emit(out, accumulator.merge, known, spell)
            out(*(f"store(table{field}, at, {source}, live)" for field, source in enumerate(merged)))
    return out.text()

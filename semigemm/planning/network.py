"""Cuts a product of many factors into statements of at most two. Plans and gradients both start from these.

    y := A[i,k] * B[k,j] * C[j,l]        becomes        s[k] := A[i,k]
                                                        t[j] := s[k] * B[k,j]
                                                        y := t[j] * C[j,l]

A product that reduces nothing is not stored, but fused into the statement that reads it.
"""

import enum
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from math import prod
from typing import NamedTuple

from semigemm.planning.hypergraph import Groups, Merge, Network
from semigemm.planning.lowering import check_countable
from semigemm.planning.nest import MOST_READS
from semigemm.problem.operands import Array
from semigemm.problem.problem import Factor, Problem
from semigemm.scalar import dtypes
from semigemm.scalar.affine import index
from semigemm.scalar.build import TRUE, all_of, cast
from semigemm.scalar.dtypes import EXACT
from semigemm.scalar.expr import Expr, indices_in, loads_in
from semigemm.semiring.accumulator import Element
from semigemm.semiring.algebra import Algebra, algebra_for
from semigemm.semiring.catalogue import LOGICAL

MOST_FUSED = 6  # a larger network has so many steps that they must share kernels
_LARGEST_COPY = 1 << 20  # elements that such a network may store, with nothing reduced, to share a kernel
_MOST_FUSED_READS = MOST_READS // 2  # which leaves room for a finaliser's, and keeps the compile short
_LEAST_SAVING = 1 << 20  # terms that an extra step must save


class Purpose(enum.Enum):
    """Why a network has an intermediate."""

    CONTRACT = enum.auto()  # it is a partial product
    CONVERT = enum.auto()  # it is one factor, worked out so that the steps can share a kernel
    MASK = enum.auto()  # it says where `pad` leaves the next partial product a term


class Intermediate(NamedTuple):
    """A statement that makes a temporary of a network."""

    purpose: Purpose
    statement: Problem
    label: str = ""  # a short title, such as `step 2`


class Contractions(NamedTuple):
    """A network's statements in the order in which they run. Their factors are in the working dtypes."""

    intermediates: list[Intermediate]
    last: Problem  # which writes the network's output
    shared: bool  # whether they are so many that they must share kernels


def network_of(problem: Problem) -> Network:
    inputs = [frozenset(indices_in((*element, valid))) for element, valid in problem.factors]
    unused = frozenset(problem.reduced).difference(*inputs)  # only a range names them
    output = frozenset(problem.free) & frozenset().union(*inputs)
    return Network([inputs[0] | unused, *inputs[1:]], output, problem.extents)


def contractions_of(
    problem: Problem,
    order: Groups,
    shared: bool = False,
    most_reads: int = _MOST_FUSED_READS,
    prefix: str = "#",
    serial: int = 0,
) -> Contractions:
    """The problem's statements for this order. Their temporaries have this name `prefix` and `serial`.

    With `shared`, the problem is itself a step of a large network, which fuses at most `most_reads` reads.
    """
    return _Cutter(problem, shared, most_reads, prefix, serial).cut(order)


def new_elements(
    name: str, algebra: Algebra, shape: Sequence[int], subscripts: Sequence[Expr], serial: int = 0
) -> tuple[tuple[Array, ...], Element]:
    """An array for each field of the algebra's elements, and the element at these subscripts."""
    kinds = (dtypes.widest(dtype) if dtype == EXACT else dtype for dtype in algebra.working)
    arrays = tuple(
        Array.contiguous(f"{name}.{at}", dtype, shape, name)._replace(serial=serial)
        for at, dtype in enumerate(kinds)
    )
    return arrays, element_of(arrays, algebra, subscripts)


def element_of(arrays: Sequence[Array], algebra: Algebra, subscripts: Sequence[Expr]) -> Element:
    """The element of the algebra that these arrays hold at these subscripts."""
    fields = []
    for at, (array, dtype) in enumerate(zip(arrays, algebra.working, strict=True)):
        load = array.at(*subscripts)
        is_encoded = dtype == EXACT and dtypes.is_integer(array.dtype)
        fields.append(algebra.stored_as(at, array.dtype).decode(load) if is_encoded else cast(load, dtype))
    return tuple(fields)


@dataclass(frozen=True)
class _Product:
    """One or two factors that are yet to be multiplied. `indices` are in memory order."""

    factors: tuple[Factor, ...]
    indices: tuple[str, ...]


def _reads_of(factors: Iterable[Factor]) -> int:
    return len(loads_in(root for factor in factors for root in (*factor.element, factor.valid)))


def multiplied(algebra: Algebra, factors: Sequence[Factor]) -> Factor:
    """The product of the factors, as one factor."""
    element = reduce(algebra.times, (factor.element for factor in factors))
    return Factor(element, all_of(factor.valid for factor in factors))


class _Cutter:
    def __init__(self, problem: Problem, shared: bool, most_reads: int, prefix: str, serial: int) -> None:
        self.problem, self.shared, self.most_reads, self.prefix = problem, shared, most_reads, prefix
        self.serial, self.network = serial, network_of(problem)
        self.rank = {name: at for at, name in enumerate(problem.reduced)}  # of the indices not yet reduced
        self.intermediates: list[Intermediate] = []
        self.made = 0

    def cut(self, order: Groups) -> Contractions:
        problem, network = self.problem, self.network
        products: dict[int, _Product] = {}
        *inner, root = merges = list(network.merges(order))
        check_countable(problem.title, max(network.volume(merge.kept | merge.reduced) for merge in merges))
        if len(problem.factors) > MOST_FUSED:  # if one step can do it all, there is no kernel to share
            self.shared |= (
                any(merge.reduced for merge in inner) or _reads_of(problem.factors) > self.most_reads
            )

        def product_of(merge: Merge) -> _Product:
            operands = [products.pop(at) if at in products else self._factor(at) for at in merge.operands]
            return self._product(operands, merge)

        for number, merge in enumerate(inner, len(problem.factors)):
            product = product_of(merge)
            if merge.reduced or (self.shared and network.volume(product.indices) <= _LARGEST_COPY):
                products[number] = self._contract(product, merge.reduced)
            else:
                products[number] = _Product((multiplied(problem.algebra, product.factors),), product.indices)
        factors = product_of(root).factors
        last = replace(problem, factors=factors, reduced=self._reduce(root.reduced))
        return Contractions(self.intermediates, last, self.shared)

    def _reduce(self, indices: Iterable[str]) -> tuple[str, ...]:
        """Marks the indices as reduced, and returns those that were not, in the problem's order."""
        ordered = tuple(sorted((name for name in indices if name in self.rank), key=self.rank.__getitem__))
        for name in ordered:
            del self.rank[name]
        return ordered

    def _factor(self, at: int) -> _Product:
        element, valid = self.problem.factors[at]
        element = self.problem.algebra.lift(element)
        loads = loads_in(element)
        strides = {
            s.value: abs(stride)
            for load in loads
            for s, stride in zip(load.args, load.value.strides, strict=True)
            if s.op == "index"
        }
        indices = tuple(sorted(indices_in((*element, valid)), key=lambda name: -strides.get(name, 0)))
        product = _Product((Factor(element, valid),), indices)
        plain = all(field.op == "load" and field.value.dtype == field.dtype for field in element)
        largest = min(sum(prod(load.value.shape) for load in loads) + 1, _LARGEST_COPY)
        if self.shared and not plain and valid is TRUE and self.network.volume(indices) <= largest:
            # One kernel converts every operand, where fusing would need one for each pairing of them.
            return self._store(Purpose.CONVERT, f"convert factor {at}", product, indices, ())
        return product

    def _product(self, operands: list[_Product], merge: Merge) -> _Product:
        if len(self.problem.factors) > 2 and len(operands) == 2:
            operands = [self._presummed(own, other, merge) for own, other in (operands, operands[::-1])]
        operands = self._within_reads(operands)
        first, last = operands[0].indices, operands[-1].indices
        both = set(first) & set(last)
        return _Product(
            tuple(factor for operand in operands for factor in operand.factors),
            tuple(dict.fromkeys((*(name for name in first if name in both), *first, *last))),
        )

    def _within_reads(self, operands: list[_Product]) -> list[_Product]:
        """In a large network, stores the operand that reads most if the two read too much for one step."""
        factors = (factor for operand in operands for factor in operand.factors)
        if not self.shared or len(operands) == 1 or _reads_of(factors) <= self.most_reads:
            return operands
        longest = max(operands, key=lambda operand: _reads_of(operand.factors))
        return [self._contract(own, frozenset()) if own is longest else own for own in operands]

    def _presummed(self, own: _Product, other: _Product, merge: Merge) -> _Product:
        """Reduces first the indices that only this operand has, if that saves much."""
        volume, private = self.network.volume, merge.reduced.intersection(own.indices) - set(other.indices)
        work = volume(merge.kept | merge.reduced)
        if work - volume(own.indices) - work // volume(private) < _LEAST_SAVING:
            return own
        return self._contract(own, private)

    def _contract(self, product: _Product, indices: frozenset[str]) -> _Product:
        reduced = self._reduce(indices)
        free = tuple(name for name in product.indices if name not in reduced)
        label = f"step {self.made + 1}"
        stored = self._store(Purpose.CONTRACT, f"{label} of {self.problem.title}", product, free, reduced)
        self.intermediates[-1] = self.intermediates[-1]._replace(label=label)
        return stored

    def _store(
        self, purpose: Purpose, title: str, product: _Product, free: tuple[str, ...], reduced: tuple[str, ...]
    ) -> _Product:
        self.made += 1
        valid = self._any_valid(all_of(factor.valid for factor in product.factors), free)
        algebra = self.problem.algebra
        element = self._add(purpose, title, str(self.made), algebra, product.factors, free, reduced)
        return _Product((Factor(element, valid),), free)

    def _any_valid(self, valid: Expr, free: tuple[str, ...]) -> Expr:
        """Where a product has a term at all. Elsewhere its zero must not meet an infinity or a NaN."""
        if valid is TRUE:
            return TRUE
        indices = indices_in([valid])
        kept, others = (tuple(n for n in indices if n in free), tuple(n for n in indices if n not in free))
        title, logical = "find what pad leaves", algebra_for(LOGICAL, ("bool",))
        return self._add(
            Purpose.MASK, title, f"mask {self.made}", logical, (Factor((valid,)),), kept, others
        )[0]

    def _add(
        self,
        purpose: Purpose,
        title: str,
        name: str,
        algebra: Algebra,
        factors: tuple[Factor, ...],
        free: tuple[str, ...],
        reduced: tuple[str, ...],
    ) -> Element:
        """Adds the statement that makes one intermediate, and returns that intermediate's element."""
        extents = {name: self.problem.extents[name] for name in (*free, *reduced)}
        subscripts = tuple(map(index, free))
        shape = [extents[name] for name in free]
        arrays, element = new_elements(self.prefix + name, algebra, shape, subscripts, self.serial)
        starts = dict.fromkeys(extents, 0)
        statement = Problem(
            title, extents, starts, free, reduced, algebra, factors, None, arrays, subscripts, ":="
        )
        self.intermediates.append(Intermediate(purpose, statement))
        return element

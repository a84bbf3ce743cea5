"""Plans a product of factors as a tree of nests, with intermediates freed as soon as they are used."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import reduce
from math import prod

from semigemm.planning.lowering import check_countable, lower
from semigemm.planning.nest import MOST_READS, Nest, elementwise, temporaries
from semigemm.planning.order import Groups, Merge, Network
from semigemm.planning.output import plan_output
from semigemm.planning.plan import Allocate, Free, Plan, Settings
from semigemm.planning.strategies import plan_nest
from semigemm.planning.traceback import Table, plan_traceback
from semigemm.problem.operands import Array
from semigemm.problem.problem import Factor, Problem
from semigemm.scalar.build import FALSE, TRUE, all_of
from semigemm.scalar.expr import Expr, indices_in, loads_in
from semigemm.semiring.accumulator import Accumulator, Element, reducing, with_arg

MOST_FUSED = 6  # a larger network has so many steps that they must share kernels
LARGEST_COPY = 1 << 20  # elements that such a network may store, with nothing reduced, to share a kernel
_MOST_FUSED_READS = MOST_READS // 2  # which leaves room for a finaliser's, and keeps the compile short
_LEAST_SAVING = 1 << 20  # terms that an extra step must save


@dataclass(frozen=True)
class Tensor:
    """A factor or a partial product, in the algebra's working dtypes. `indices` are in memory order."""

    element: Element
    valid: Expr
    indices: tuple[str, ...]
    arrays: tuple[Array, ...] = ()  # the intermediates that it reads


def network_of(problem: Problem) -> Network:
    inputs = [frozenset(indices_in((*element, valid))) for element, valid in problem.factors]
    unused = frozenset(problem.reduced).difference(*inputs)  # only a range names them
    output = frozenset(problem.free) & frozenset().union(*inputs)
    return Network([inputs[0] | unused, *inputs[1:]], output, problem.extents)


def plan_network(problem: Problem, order: Groups, settings: Settings) -> Plan:
    return _Builder(problem, settings).plan(order)


def reads_of(factors: Iterable[Factor | Tensor]) -> int:
    return len(loads_in(root for factor in factors for root in (*factor.element, factor.valid)))


class _Builder:
    def __init__(self, problem: Problem, settings: Settings) -> None:
        self.problem, self.settings, self.algebra = problem, settings, problem.algebra
        self.network = network_of(problem)
        self.shared = settings.shared or len(problem.factors) > MOST_FUSED
        self.rank = {name: at for at, name in enumerate(problem.reduced)}  # of the indices not yet reduced
        self.actions: Plan = []
        self.tables: list[Table] = []
        self.made = 0
        if settings.arg:
            self.algebra.require_selective()

    def plan(self, order: Groups) -> Plan:
        problem, network = self.problem, self.network
        tensors: dict[int, Tensor] = {}
        *inner, root = merges = list(network.merges(order))
        check_countable(problem.title, max(network.volume(merge.kept | merge.reduced) for merge in merges))
        if not any(merge.reduced for merge in inner) and reads_of(problem.factors) <= _MOST_FUSED_READS:
            self.shared = self.settings.shared  # one step does it all, so there is no kernel to share

        def product(merge: Merge) -> Tensor:
            operands = [tensors.pop(at) if at in tensors else self._factor(at) for at in merge.operands]
            return self._product(operands, merge)

        for number, merge in enumerate(inner, len(problem.factors)):
            tensor = product(merge)
            is_copied = self.shared and network.volume(tensor.indices) <= LARGEST_COPY
            fused = not (merge.reduced or is_copied)
            tensors[number] = tensor if fused else self._contract(tensor, self._pending(merge))
        last = product(root)
        nest = self._nest(
            problem.title,
            last,
            problem.free,
            self._pending(root),
            self.settings.arg and bool(problem.reduced),
        )
        if not self.tables:
            return [*self.actions, *plan_output(problem, nest, self.settings), Free(last.arrays)]
        table = self._table(nest)
        output = plan_output(problem, nest, self.settings, table)
        return [*self.actions, *output, Free(last.arrays), *plan_traceback(problem, self.tables)]

    def _pending(self, merge: Merge) -> frozenset[str]:
        return frozenset(name for name in merge.reduced if name in self.rank)

    def _factor(self, at: int) -> Tensor:
        element, valid = self.problem.factors[at]
        element = self.algebra.lift(element)
        loads = loads_in(element)
        strides = {
            s.value: abs(stride)
            for load in loads
            for s, stride in zip(load.args, load.value.strides, strict=True)
            if s.op == "index"
        }
        indices = tuple(sorted(indices_in((*element, valid)), key=lambda name: -strides.get(name, 0)))
        tensor = Tensor(element, valid, indices)
        plain = all(field.op == "load" and field.value.dtype == field.dtype for field in element)
        volume = self.network.volume(indices)
        if (
            self.shared
            and not plain
            and valid is TRUE
            and volume <= min(sum(prod(load.value.shape) for load in loads) + 1, LARGEST_COPY)
        ):
            # One kernel converts every operand, where fusing would need one for each pairing of them.
            nest = elementwise(f"convert factor {at}", self.problem.extents, indices, element)
            return self._store(tensor, replace(nest, shared=True))
        return tensor

    def _product(self, operands: list[Tensor], merge: Merge) -> Tensor:
        if len(self.problem.factors) > 2 and len(operands) == 2:
            operands = [self._presummed(own, other, merge) for own, other in (operands, operands[::-1])]
        operands = self._within_reads(operands)
        first, last = operands[0].indices, operands[-1].indices
        both = set(first) & set(last)
        return Tensor(
            reduce(self.algebra.times, (tensor.element for tensor in operands)),
            all_of(tensor.valid for tensor in operands),
            tuple(dict.fromkeys((*(name for name in first if name in both), *first, *last))),
            tuple(array for tensor in operands for array in tensor.arrays),
        )

    def _within_reads(self, operands: list[Tensor]) -> list[Tensor]:
        """In a large network, stores the operand that reads most if the two read too much for one step."""
        if not self.shared or len(operands) == 1 or reads_of(operands) <= _MOST_FUSED_READS:
            return operands
        longest = max(operands, key=lambda tensor: reads_of([tensor]))
        return [self._contract(own, frozenset()) if own is longest else own for own in operands]

    def _presummed(self, own: Tensor, other: Tensor, merge: Merge) -> Tensor:
        """Reduces first the indices that only this operand has, if that saves much."""
        volume, private = self.network.volume, merge.reduced.intersection(own.indices) - set(other.indices)
        work = volume(merge.kept | merge.reduced)
        if work - volume(own.indices) - work // volume(private) < _LEAST_SAVING:
            return own
        return self._contract(own, private)

    def _contract(self, tensor: Tensor, reduced: frozenset[str]) -> Tensor:
        free = tuple(name for name in tensor.indices if name not in reduced)
        title = f"step {self.made + 1} of {self.problem.title}"
        return self._store(
            tensor, self._nest(title, tensor, free, reduced, self.settings.arg and bool(reduced))
        )

    def _nest(
        self, title: str, tensor: Tensor, free: tuple[str, ...], reduced: frozenset[str], arg: bool
    ) -> Nest:
        extents, ordered = self.problem.extents, tuple(sorted(reduced, key=self.rank.__getitem__))
        for name in ordered:
            del self.rank[name]
        if not (ordered or arg or self.shared or self.problem.scatters) and tensor.valid is TRUE:
            return replace(elementwise(title, extents, free, tensor.element), auxiliary=False)
        accumulator: Accumulator = self.algebra.accumulator
        if arg:
            accumulator = with_arg(accumulator, "int32" if self.network.volume(ordered) < 2**31 else "int64")
        return Nest(
            title, extents, free, ordered, tensor.element, accumulator, tensor.valid, shared=self.shared
        )

    def _store(self, tensor: Tensor, nest: Nest) -> Tensor:
        self.made += 1
        arrays, element = temporaries(str(self.made), nest.extents, nest.free, self.algebra.working)
        masks, valid = self._any_valid(nest)
        targets = (*element, self._table(nest)) if nest.accumulator.ranked else element
        self.actions += [
            Allocate(arrays),
            *plan_nest(nest.writing(targets), self.settings),
            Free(tensor.arrays),
        ]
        return Tensor(element, valid, nest.free, (*arrays, *masks))

    def _any_valid(self, nest: Nest) -> tuple[tuple[Array, ...], Expr]:
        """Where the nest has a term at all. Elsewhere its zero must not meet an infinity or a NaN."""
        if nest.valid is TRUE:
            return (), TRUE
        kept = [name for name in indices_in([nest.valid]) if name in nest.free]
        arrays, mask = temporaries(f"mask {self.made}", nest.extents, kept, ["bool"])
        scan = nest.scanning("find what pad leaves", (nest.valid,), reducing("or", FALSE), kept)
        self.actions += [Allocate(arrays), lower(replace(scan, shared=self.shared).writing(mask))]
        return arrays, mask[0]

    def _table(self, nest: Nest) -> Expr:
        """Where the nest records its winners, which are kept until the traceback."""
        (array,), (entry,) = temporaries(
            f"winners {len(self.tables)}", nest.extents, nest.free, nest.accumulator.dtypes[-1:]
        )
        self.tables.append(Table(array, nest.free, nest.reduced))
        self.actions.append(Allocate((array,)))
        return entry

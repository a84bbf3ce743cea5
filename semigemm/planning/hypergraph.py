"""A network as the search for its order sees it: sets of indices, and what an order of them costs."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import NamedTuple

Groups = list[tuple[int, ...]]
"""The operands of each contraction. Factors are numbered from 0, and each result takes the next number."""


class Merge(NamedTuple):
    """One contraction: its operands, the indices that it keeps, and those that it reduces."""

    operands: tuple[int, ...]
    kept: frozenset[str]
    reduced: frozenset[str]


@dataclass(frozen=True)
class Network:
    """The indices of each factor and of the output."""

    inputs: Sequence[frozenset[str]]
    output: frozenset[str]
    extents: Mapping[str, int]

    def volume(self, indices: Collection[str]) -> int:
        return prod(map(self.extents.__getitem__, indices))

    def merges(self, groups: Groups) -> Iterator[Merge]:
        """An index is reduced as soon as no factor outside the contraction has it."""
        indices = list(self.inputs)
        holders = Counter(name for names in (*indices, self.output) for name in names)
        for group in groups:
            present = indices[group[0]]
            for operand in group[1:]:
                for name in present & indices[operand]:
                    holders[name] -= 1
                present |= indices[operand]
            reduced = frozenset([name for name in present if holders[name] == 1])
            indices.append(present - reduced)
            yield Merge(group, indices[-1], reduced)

    def cost(self, groups: Groups) -> int:
        """The terms of all the contractions."""
        return sum(self.volume(merge.kept | merge.reduced) for merge in self.merges(groups))

    def without(self, indices: Collection[str]) -> "Network":
        """The network that is left when these indices are each given one value."""
        inputs = [names.difference(indices) for names in self.inputs]
        return replace(self, inputs=inputs, output=self.output.difference(indices))


def chain(operands: Sequence[int], first_result: int) -> Groups:
    """Folds the operands from left to right."""
    if len(operands) == 1:
        return [(operands[0],)]
    return [
        (first_result + at - 1 if at else operands[0], operand) for at, operand in enumerate(operands[1:])
    ]

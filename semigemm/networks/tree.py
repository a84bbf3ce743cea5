"""The order in which a network's tables are contracted, with its like components stacked into batches."""

from collections.abc import Hashable, Iterable, Sequence
from math import prod
from typing import NamedTuple

from semigemm.networks.model import Model, Scope
from semigemm.networks.orders import MANY_OPERANDS, components_of, network_of
from semigemm.planning.hypergraph import Groups
from semigemm.planning.order import order_of_factors

_BATCHES = (4096, 256, 16)  # few sizes, so that batches share their programs; each can be halved down to 1
_LARGEST_BATCH = 1 << 22  # elements in the largest step of a batch
_LEAST_SAVING = 1 << 16  # terms that summing a table beforehand must save
_WIDE = 1 << 10  # terms of one element, from which a choice among them is made in stages
_LEAST_STAGE = 16  # how many times smaller than the largest operand a stage's table must be


class Form(NamedTuple):
    """A step with its labels numbered in order of appearance, so that like steps have equal forms."""

    scopes: tuple[Scope, ...]
    output: Scope
    extents: tuple[int, ...]

    @property
    def terms(self) -> int:
        return prod(self.extents)

    @property
    def size(self) -> int:
        return prod([self.extents[label] for label in self.output])

    @property
    def is_tall(self) -> bool:
        """Whether the first operand spans more of the output than the last does."""
        first, last = (prod(self.extents[x] for x in self.output if x in self.scopes[at]) for at in (0, -1))
        return first > last


class Step(NamedTuple):
    """Makes one table of one or two others. A step that `halves` multiplies the two halves of one vector."""

    operands: tuple[int, ...]
    reduced: Scope  # in order of appearance
    form: Form
    halves: bool = False


class Tree:
    """Tables are numbered: first the leaves, then the result of each step. The last is the network's value.

    A batch has the labels of its first component, and one more that numbers the components. Its total is a
    vector along that label, which is halved until one element is left.

    A tree that is `for_choices` sums many labels in stages, since a choice reads all of an element's terms.
    """

    def __init__(
        self, model: Model, extents: Sequence[int], leaves: list[int | list[int]], for_choices: bool
    ) -> None:
        self.output, self.extents, self._for_choices = model.output, list(extents), for_choices
        self.leaves = leaves  # each one's operand, or the operands that are stacked in it
        self.scopes = [model.scopes[leaf if isinstance(leaf, int) else leaf[0]] for leaf in leaves]
        self.steps: list[Step] = []
        self.members: dict[int, list[int]] = {}  # the labels that each label of a batch stands for
        self.batch_of: dict[int, int] = {}  # and the label that numbers them
        self._forms: dict[Form, Form] = {}

    @classmethod
    def in_order(cls, model: Model, extents: Sequence[int], groups: Groups, for_choices: bool) -> "Tree":
        """The tree of the whole model in this order, with no batch. `extents` may be a slice's."""
        tree = cls(model, extents, list(range(len(model.scopes))), for_choices)
        tree._finish([tree._add_groups(range(len(model.scopes)), groups)])
        return tree

    @classmethod
    def of_components(cls, model: Model, kinds: Sequence[Hashable] | None, for_choices: bool) -> "Tree":
        """Orders each shape of component once. Operands of one kind, other than None, may be stacked."""
        parts = _parts(model, kinds)
        leaves: list[int | list[int]] = []
        for part in parts:
            is_batch = len(part.components) > 1
            leaves += map(list, zip(*part.components, strict=True)) if is_batch else part.components[0]
        tree, first, roots, numbers = cls(model, model.extents, leaves, for_choices), 0, [], []
        for part in parts:
            own = range(first, first := first + len(part.components[0]))
            batch = tree._stack(own, part.labels) if len(part.components) > 1 else None
            if not tree.scopes[own[0]] and len(own) == 1:
                numbers.append(own[0])
                continue
            root = tree._add_groups(own, part.groups, batch)
            roots.append(root if batch is None else tree._halved(root))
        tree._finish(roots, numbers)
        return tree

    def form(self, scopes: Iterable[Scope], output: Scope) -> Form:
        numbers: dict[int, int] = {}
        own = tuple([tuple([numbers.setdefault(x, len(numbers)) for x in scope]) for scope in scopes])
        form = Form(own, tuple([numbers[x] for x in output]), tuple([self.extents[x] for x in numbers]))
        return self._forms.setdefault(form, form)

    def size(self, table: int) -> int:
        return prod([self.extents[label] for label in self.scopes[table]])

    def numbered_steps(self) -> list[tuple[int, Step]]:
        """Each step, after the number of the table that it makes."""
        return list(enumerate(self.steps, len(self.leaves)))

    def _add(self, operands: tuple[int, ...], kept: Scope) -> int:
        scopes = [self.scopes[operand] for operand in operands]
        reduced = tuple([x for x in dict.fromkeys(scopes[0] + scopes[-1]) if x not in kept])
        form = self.form(scopes, kept)
        if self._for_choices and reduced and (later := self._summed_later(operands, reduced, form)):
            return self._add((self._add(operands, later + kept),), kept)
        self.steps.append(Step(operands, reduced, form))
        self.scopes.append(kept)
        return len(self.scopes) - 1

    def _summed_later(self, operands: tuple[int, ...], reduced: Scope, form: Form) -> Scope:
        """The first labels of a wide sum: as many as make a table that is small beside the operands."""
        if form.terms < _WIDE * max(form.size, 1):
            return ()
        room, later = max(map(self.size, operands)) // (_LEAST_STAGE * form.size), []
        for label in reduced:
            if 1 < self.extents[label] <= room:
                room //= self.extents[label]
                later.append(label)
        return tuple(later)

    def _add_groups(self, leaves: Sequence[int], groups: Groups, batch: int | None = None) -> int:
        """Contracts these leaves, and returns the last table. A label is summed as soon as it can be."""
        tables, scopes, extents = list(leaves), self.scopes, self.extents
        last = () if batch is None else (batch,)  # where a kernel can spread it over vector lanes
        holders = dict.fromkeys(self.output, len(leaves) + 1)
        for leaf in leaves:
            for label in set(scopes[leaf]):
                if extents[label] != 1 and label != batch:
                    holders[label] = holders.get(label, 0) + 1
        for group in groups:
            operands = tuple([tables[at] for at in group])
            first, second = scopes[operands[0]], scopes[operands[1]] if len(group) > 1 else ()
            both = [label for label in dict.fromkeys(first) if label in second and label in holders]
            for label in both:
                holders[label] -= 1
            present = dict.fromkeys((*both, *first, *second))
            kept = tuple([label for label in present if holders.get(label, 0) > 1]) + last
            if second and (terms := prod([extents[label] for label in present])) > _LEAST_SAVING:
                operands = tuple(self._presummed(own, {*kept, *both}, terms) for own in operands)
            tables.append(self._add(operands, kept))
        return tables[-1]

    def _presummed(self, table: int, needed: set[int], terms: int) -> int:
        """The table summed over the labels that only it has, if that saves much."""
        kept = tuple(label for label in dict.fromkeys(self.scopes[table]) if label in needed)
        private = prod(self.extents[label] for label in set(self.scopes[table]) - needed)
        saving = terms - terms // private - self.size(table)
        return self._add((table,), kept) if saving >= _LEAST_SAVING else table

    def _new_label(self, extent: int) -> int:
        self.extents.append(extent)
        return len(self.extents) - 1

    def _stack(self, leaves: range, labels: Sequence[Scope]) -> int:
        """Gives the leaves a first axis for the components that have these labels, and returns its label."""
        batch = self._new_label(len(labels))
        for leaf in leaves:
            self.scopes[leaf] = (batch, *self.scopes[leaf])
        for same in zip(*labels, strict=True):
            self.members[same[0]], self.batch_of[same[0]] = list(same), batch
        return batch

    def _halved(self, vector: int) -> int:
        while (length := self.size(vector)) > 1:
            half = (self._new_label(length // 2),)
            self.steps.append(Step((vector,), (), self.form((half, half), half), halves=True))
            self.scopes.append(half)
            vector = len(self.scopes) - 1
        return vector

    def _finish(self, roots: list[int], numbers: Sequence[int] = ()) -> None:
        """Multiplies the components' totals in pairs, and then the leaves that have no label.

        The last table is always a new one, with its axes in the output's order.
        """
        while len(roots) > 1:
            pairs = list(zip(roots[::2], roots[1::2], strict=False))
            kept = (tuple([x for x in self.output if x in self.scopes[a] + self.scopes[b]]) for a, b in pairs)
            roots = [*map(self._add, pairs, kept), *roots[2 * len(pairs) :]]
        for number in numbers:
            roots = [self._add((roots[0], number), self.scopes[roots[0]]) if roots else number]
        if self.steps and not self.steps[-1].halves:
            self.scopes.pop()
            self._add(self.steps.pop().operands, self.output)
        else:
            self._add((roots[0],), self.output)


def is_for_components(model: Model) -> bool:
    """Whether to order each component apart: the network is large, or has enough of them for a batch."""
    return len(model.scopes) >= MANY_OPERANDS or len(components_of(model)) >= _BATCHES[-1]


class _Part(NamedTuple):
    """One component, or a batch of like ones: the operands and the labels of each, and their order."""

    components: list[list[int]]
    labels: list[Scope]
    groups: Groups


def _parts(model: Model, kinds: Sequence[Hashable] | None) -> list[_Part]:
    alike: dict[Hashable, list[tuple[list[int], Scope]]] = {}
    for component in components_of(model):
        numbers: dict[int, int] = {}
        scopes = [tuple([numbers.setdefault(x, len(numbers)) for x in model.scopes[at]]) for at in component]
        output = tuple([numbers[label] for label in model.output if label in numbers])
        form = Form(tuple(scopes), output, tuple([model.extents[label] for label in numbers]))
        own_kinds = tuple([kinds[at] for at in component]) if kinds and not output else (None,)
        alike.setdefault((form, own_kinds), []).append((component, tuple(numbers)))
    parts = []
    for (form, own_kinds), found in alike.items():  # type: ignore[misc]
        network, sizes = network_of(*form), [1]
        groups = order_of_factors(network, "auto", True)
        if None not in own_kinds and len(found) >= _BATCHES[-1]:
            largest = max(network.volume(merge.kept | merge.reduced) for merge in network.merges(groups))
            sizes = [*(size for size in _BATCHES if size * largest <= _LARGEST_BATCH), 1]
        start = 0
        for size in sizes:
            while start + size <= len(found):
                components, labels = zip(*found[start : (start := start + size)], strict=True)
                parts.append(_Part(list(components), list(labels), groups))
    return parts

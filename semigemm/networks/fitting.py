"""Chooses a network's tree, and cuts it into slices if its tables would not fit the memory."""

import enum
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from math import inf
from typing import NamedTuple

from semigemm.errors import DeviceError, ShapeError
from semigemm.networks.model import Model
from semigemm.networks.orders import network_of, whole_order
from semigemm.networks.tree import Tree, is_for_components
from semigemm.planning.cuts import Cut, cut_to_fit, warn_if_costly
from semigemm.planning.hypergraph import Groups
from semigemm.planning.lowering import check_countable
from semigemm.runtime.options import Options
from semigemm.semiring.catalogue import DEFAULT

_NEGLIGIBLE = 1 << 26  # bytes for which it is not worth asking how much memory is free


class Question(enum.Enum):
    """What is asked of a network."""

    EINSUM = "einsum"
    WHOLE = "einsum with no slices"  # which gets its tree whether that fits or not
    MARGINALS = "marginals"
    SAMPLE = "sample"
    BEST = "best"

    @property
    def keeps_tables(self) -> bool:
        """Whether it has a pass back down the tree."""
        return self not in (Question.EINSUM, Question.WHOLE)

    @property
    def chooses(self) -> bool:
        """Whether that pass chooses among the terms of an element."""
        return self in (Question.SAMPLE, Question.BEST)

    @property
    def spare_tables(self) -> int:
        """The working memory of one step or of the pass back down, in tables as large as the largest."""
        return 5 if self is Question.MARGINALS else 10 if self.keeps_tables else 3


class Fitted(NamedTuple):
    """A tree whose extents are those of one slice. Its tables take `held` bytes, and a step `spare` more."""

    tree: Tree
    held: int
    spare: int
    fits: bool = True

    @property
    def memory(self) -> int:
        return self.held + self.spare


class Budget(NamedTuple):
    """The bytes of one element and of the call's results, and what finds the device's free bytes."""

    itemsize: int
    results: int
    free: Callable[[], float]
    copies_leaves: bool  # whether the operands are the host's, and take memory on the device too


def fitted(
    model: Model, question: Question, kinds: Sequence[Hashable] | None, options: Options, budget: Budget
) -> Fitted:
    """Operands of one kind may be stacked: see `Tree.of_components`."""
    measured = partial(_measured, question, budget)
    commutes = (options.semiring or DEFAULT).commutative
    is_free = commutes and options.optimize in ("auto", True)  # whether the order is ours to choose
    if is_free and is_for_components(model):
        whole = measured(Tree.of_components(model, kinds, question.chooses))
    else:  # the order of the same network as one statement, so that `explain` holds for every question
        order = whole_order(model, "auto" if is_free else options.optimize, commutes)
        whole = measured(Tree.in_order(model, model.extents, order, question.chooses))
    check_countable("the network", max(step.form.terms for step in whole.tree.steps))
    limit = inf if options.memory_limit is None else options.memory_limit
    free = budget.free() if whole.memory + budget.results > _NEGLIGIBLE else inf
    if whole.memory + budget.results <= min(limit, free):
        return whole
    if question is Question.WHOLE:
        return whole._replace(fits=False)

    # Memory is rarely free in one piece, and others want some, so slices aim at half of it.
    room = min(limit, free / 2) - budget.results
    network = network_of(model.scopes, model.output, model.extents)
    cut = uncut = Cut(network, whole_order(model, "auto" if is_free else options.optimize, commutes))
    cuttable = [name for name in network.extents if name not in network.output]

    def sliced(cut: Cut) -> Fitted:
        extents = [cut.network.extents.get(str(label), n) for label, n in enumerate(model.extents)]
        return measured(Tree.in_order(model, extents, cut.groups, question.chooses))

    cut = cut_to_fit(cut, cuttable, lambda cut: sliced(cut).memory, room, is_free)
    if (needed := sliced(cut).memory + budget.results) > min(limit, free):
        start = f"{question.value} needs {needed:,} bytes for this network even in slices"
        if needed > limit:
            raise ShapeError(f"{start}, over memory_limit={limit:,}")
        raise DeviceError(f"{start}, but the device has {free:,} bytes of memory free")
    warn_if_costly("the network", uncut.cost, cut.cost)
    return sliced(cut)


def _measured(question: Question, budget: Budget, tree: Tree) -> Fitted:
    """A leaf counts as a table if it is a stack or a copy, or if a pass back down may need a copy of it."""
    sizes = [tree.size(table) for table in range(len(tree.scopes))]
    largest = max(sizes)
    if question.keeps_tables:
        held = sum(sizes)
    elif budget.copies_leaves:  # which may share their memory, and so are freed together
        first = len(tree.leaves)
        held = sum(sizes[:first]) + _peak([0] * first + sizes[first:], [step.operands for step in tree.steps])
    else:
        sizes[: len(tree.leaves)] = (
            0 if isinstance(x, int) else n for x, n in zip(tree.leaves, sizes, strict=False)
        )
        held = _peak(sizes, [step.operands for step in tree.steps])
    return Fitted(tree, held * budget.itemsize, question.spare_tables * largest * budget.itemsize)


def _peak(sizes: Sequence[int], groups: Groups) -> int:
    """The most elements that are held at once, if each table is freed when it has been used."""
    first = len(sizes) - len(groups)
    peak = held = sum(sizes[:first])
    for table, operands in enumerate(groups, first):
        peak = max(peak, held + sizes[table])
        held += sizes[table] - sum([sizes[operand] for operand in operands])
    return peak

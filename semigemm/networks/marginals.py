"""The pass from a tree's root back to its leaves that gives every label's marginal.

The *outside* of a table is the contraction of all the network but the leaves under that table. If C is made
of A and B, the outside of A is that of C times B. A table times its outside has the marginals of its labels.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from semigemm.networks import tables
from semigemm.networks.model import Scope
from semigemm.networks.solver import Solver, halves_of
from semigemm.networks.tables import Table
from semigemm.networks.tree import Form, Tree

_SMALL = 256  # elements, below which a table costs no more to sum than any other


class _Visit(NamedTuple):
    """What is done at one table, once its outside is known."""

    table: int
    marginals: list[tuple[int, Form]]  # for each label that is read here
    outsides: list[
        tuple[int, int | None, Form | None]
    ]  # each operand that needs one, its sibling, and the step
    halves: bool


def marginals(solver: Solver, operands: Sequence[Table]) -> list[Table]:
    """The total, and then the marginal of each of the model's labels."""
    tree, total = solver.tree, None
    parts: dict[int, dict[int, Table]] = defaultdict(dict)  # of each label's marginal, by where they start
    for starts in solver.slices():
        made = solver.inward(operands, starts, keeps=True)
        total = solver.sum(total, made[-1], 0)
        for label, marginal in _outward(solver, made).items():
            start = starts.get(label, 0)
            parts[label][start] = solver.sum(parts[label].get(start), marginal, 1)
    found: dict[int, Table] = {}
    for label, own in parts.items():
        marginal = solver.finished(tables.concatenated(list(own.values())), 1 + (label in tree.members))
        if label in tree.members:
            rows = zip(*tables.fields_of(marginal), strict=True)
            split = map(marginal._make, rows) if hasattr(marginal, "_make") else marginal
            found.update(zip(tree.members[label], split, strict=True))
        else:
            found[label] = marginal
    return [solver.finished(total, 0), *(found[label] for label in range(len(solver.model.labels)))]


def _outward(solver: Solver, made: list[Table]) -> dict[int, Table]:
    """The marginals of one slice. Each table is freed when its parent has been visited and so has it."""
    step, found = solver.step, {}
    outsides: dict[int, Table] = {}  # the root has none
    for table, reads, operands, halves in _visits(solver.tree, len(solver.model.labels)):
        outside = outsides.pop(table, None)
        known = {} if outside is None else {"b": outside}
        for label, form in reads:
            found[label] = step(form)(a=made[table], **known)
        for operand, sibling, passing in operands:
            if halves and passing:
                swapped = halves_of(made[operand])[::-1]
                outsides[operand] = tables.concatenated([step(passing)(a=half, **known) for half in swapped])
            elif passing:
                outsides[operand] = solver.as_table(step(passing)(a=made[sibling], **known))  # type: ignore[index]
            elif outside is not None:
                outsides[operand] = outside
        made[table] = None
    return found


@lru_cache(maxsize=16)
def _visits(tree: Tree, label_count: int) -> list[_Visit]:
    """The tables that have a marginal or lie above one that has, from the root down."""
    # 1. Each label is read from the smallest table that has it, and of small ones from the highest.
    homes: dict[int, tuple[int, int]] = {}
    for table, scope in enumerate(tree.scopes):
        rank = max(tree.size(table), _SMALL), -table
        for label in scope:
            if label < label_count and rank <= homes.get(label, rank):
                homes[label] = rank
    reads = defaultdict(list)
    for label, (_, table) in homes.items():
        reads[-table].append(label)
    needed = set(reads)
    for table, step in tree.numbered_steps():
        if not needed.isdisjoint(step.operands):
            needed.add(table)

    # 2. The steps. An outside lacks the labels that only its own table has, since it is the same along them.
    visits = []
    outsides: dict[int, list[Scope]] = {len(tree.scopes) - 1: []}  # the scope of each, if it exists
    for table in sorted(needed, reverse=True):
        outside, scope = outsides.pop(table), tree.scopes[table]
        kept = ((tree.batch_of[x], x) if x in tree.batch_of else (x,) for x in reads[table])
        visit = _Visit(table, [(own[-1], tree.form([scope, *outside], own)) for own in kept], [], False)
        operands, _, _, halves = (
            tree.steps[table - len(tree.leaves)] if table >= len(tree.leaves) else ((), 0, 0, 0)
        )
        for at, operand in enumerate(operands):
            if operand not in needed:
                continue
            if halves:
                outsides[operand] = [tree.scopes[operand]]
                visit.outsides.append((operand, None, tree.form([scope, *outside], scope)))
            elif len(operands) == 1:
                outsides[operand] = outside
                visit.outsides.append((operand, None, None))
            else:
                scopes = [tree.scopes[operands[1 - at]], *outside]
                own = tuple(x for x in dict.fromkeys(tree.scopes[operand]) if x in scopes[0] + scopes[-1])
                outsides[operand] = [own]
                visit.outsides.append((operand, operands[1 - at], tree.form(scopes, own)))
        visits.append(visit._replace(halves=bool(halves)))
    return visits

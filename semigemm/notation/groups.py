"""Gathers the statements that must run together: the pieces of one array, and arrays that read each other."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from graphlib import TopologicalSorter
from heapq import heappop, heappush
from typing import NamedTuple

from semigemm.errors import NotationError
from semigemm.notation.contraction import Contraction, Node, is_hole


class Group(NamedTuple):
    """One ordinary statement, or all the pieces of a recurrence in written order."""

    statements: tuple[Contraction, ...]
    is_recurrence: bool

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(statement.target.value for statement in self.statements))


def groups_of(statements: Sequence[Contraction], defined: Collection[str]) -> tuple[Group, ...]:
    """The groups, each after those that it reads and otherwise in written order."""
    places: dict[str, list[int]] = {name: [] for name in defined}
    for at, statement in enumerate(statements):
        if statement.assignment == ":=" and statement.target.value in defined:
            places[statement.target.value].append(at)

    # 1. A statement needs an array's first piece, and the pieces of an array need one another in a ring.
    needs = {at: [places[n][0] for n in s.mentions if n in defined] for at, s in enumerate(statements)}
    for pieces in (pieces for pieces in places.values() if len(pieces) > 1):
        for at, before in zip(pieces, (pieces[-1], *pieces), strict=False):
            needs[at].append(before)

    # 2. Statements that need one another form a group, which is known by its last.
    members = {max(cycle): sorted(cycle) for cycle in _cycles(needs)}
    leader = {at: last for last, cycle in members.items() for at in cycle}
    sorter = TopologicalSorter(
        {last: {leader[n] for at in cycle for n in needs[at]} - {last} for last, cycle in members.items()}
    )
    sorter.prepare()
    groups, ready = [], list[int]()
    while sorter.is_active():
        for last in sorter.get_ready():
            heappush(ready, last)
        sorter.done(last := heappop(ready))
        is_recurrence = len(members[last]) > 1 or last in needs[last]
        groups.append(Group(tuple(statements[at] for at in members[last]), is_recurrence))
    return tuple(groups)


def _cycles(needs: Mapping[int, Sequence[int]]) -> Iterator[list[int]]:
    """The strongly connected components, by Kosaraju's two searches."""
    needed_by: dict[int, list[int]] = {at: [] for at in needs}
    for at, others in needs.items():
        for other in others:
            needed_by[other].append(at)

    def finished_from(start: int, edges: Mapping[int, Sequence[int]], seen: set[int]) -> Iterator[int]:
        pending = [(start, False)]
        while pending:
            at, is_done = pending.pop()
            if is_done:
                yield at
            elif at not in seen:
                seen.add(at)
                pending += [(at, True), *((other, False) for other in edges[at])]

    visited, assigned = set[int](), set[int]()
    for start in reversed([at for first in needs for at in finished_from(first, needs, visited)]):
        if cycle := list(finished_from(start, needed_by, assigned)):
            yield cycle


def check_pieces(group: Group) -> None:
    """Refuses a recurrence whose text alone shows that it is mistaken."""
    first_uses: dict[str, Node] = {}
    whole: dict[str, Node] = {}  # the arrays of which a piece has defined every cell
    for statement in group.statements:
        target = statement.target
        if target.value in whole and not _may_extend(statement):
            advice = "the first statement defines every cell; give each result its own name"
            nodes = [whole[target.value], target]
            raise NotationError(statement.pointing(f"{target.value} is defined twice", nodes, advice))
        _check_piece(statement, group.names)
        for node in (node for node in statement.nodes if node.value in group.names):
            if not statement.is_mention(node):
                continue
            first = first_uses.setdefault(node.value, node)
            if len(first.children) != len(node.children):
                counts = f"{len(first.children)} subscripts in one place and {len(node.children)} in another"
                raise NotationError(statement.pointing(f"{node.value} has {counts}", [first, node]))
        subscripts = (subscript for access in statement.accesses for subscript in access.children)
        is_plain = all(map(statement.is_index, subscripts)) and not statement.ranges
        if is_plain and len(statement.free) == len(target.children):
            whole[target.value] = target


def _may_extend(statement: Contraction) -> bool:
    """Whether the piece may write beyond a whole array, as the second of `f[i] := x[i]; f[i+n] := y[i]`."""
    subscripts = statement.target.children
    is_shifted = any(statement.indices_in(node) and not statement.is_index(node) for node in subscripts)
    return is_shifted or any(given.index.value in statement.free for given in statement.ranges)


def _check_piece(statement: Contraction, names: Collection[str]) -> None:
    def refuse(message: str, node: Node, *advice: str) -> NotationError:
        return NotationError(statement.pointing(message, [node], *advice))

    target = statement.target
    if statement.count:
        advice = "a top-k may read a recurrence's array in a later statement"
        raise refuse("a recurrence cannot be defined by a top-k", statement.count, advice)
    if statement.gives_position and statement.reducer:
        advice = f"define the values with ({statement.reducer.value}), and find positions with .arg"
        raise refuse("a recurrence cannot be defined by (argmin) or (argmax)", statement.reducer, advice)
    for node in target.walk():
        if is_hole(node):
            raise refuse("a piece of an array cannot be placed with _; write its position", node)
    ends = (end for given in statement.ranges if given.index.value in statement.free for end in given.ends)
    for node in (node for root in (*target.children, *ends) for node in root.walk()):
        if node.value in names and statement.is_mention(node):
            raise refuse(f"the cells that a statement defines cannot depend on {node.value}'s values", node)
    for node in statement.nodes[1:]:
        if is_own_cell(statement, node):
            message = f"this reads the very cell of {target.value} that it defines"
            advice = "read an earlier cell, or give the result another name"
            raise refuse(message, node, advice)


def is_own_cell(statement: Contraction, node: Node) -> bool:
    """Whether a node is written just as the statement's left side is."""
    target = statement.target
    return node.value == target.value and statement.is_mention(node) and _spelling(node) == _spelling(target)


def _spelling(access: Node) -> list[object]:
    return [(node.kind, node.value) for subscript in access.children for node in subscript.walk()]

"""Reads the count of a top-k, such as the 10 of `(min 10) d[i,r] := D[i,j]`, as the range of its rank."""

from dataclasses import replace

from semigemm.errors import NotationError
from semigemm.notation.contraction import POSITION_REDUCERS, Contraction, Node, Range, is_hole


def with_ranks(statement: Contraction, count: Node) -> Contraction:
    """The statement with the range `(r in 0:10)`. Raises if its text alone shows that it is no top-k."""
    reducer, target = statement.reducer, statement.target
    assert reducer

    def refuse(message: str, nodes: list[Node], *advice: str) -> NotationError:
        return NotationError(statement.pointing(message, nodes, *advice))

    if reducer.value not in POSITION_REDUCERS.values():
        raise refuse(f"({reducer.value}) takes no count; only min, max, argmin and argmax do", [count])
    for node in count.walk():
        if node.kind == "access" or statement.is_index(node) or is_hole(node):
            advice = "write a number, or $n for one that is given by keyword"
            raise refuse("the count of a top-k must be the same for every output", [node], advice)
    if not (target.children and statement.is_index(rank := target.children[-1])):
        advice = f"give it an index of its own, as in {target.value}[i,r]"
        raise refuse(
            "the last subscript of a top-k's output is the rank", [(target, *target.children)[-1]], advice
        )
    for node in (*statement.nodes, *(given.index for given in statement.ranges)):
        if node is not rank and statement.is_index(node) and node.value == rank.value:
            message = f"index {rank.value} is the rank of a top-k, so it cannot be used anywhere else"
            advice = f"the rank is an extra last subscript, as in (min 10) {target.value}[i,r] := D[i,j]"
            raise refuse(message, [rank, node], advice)
    if not statement.reduced:
        raise refuse(
            "a top-k ranks the terms of a reduced index, but every index here is on the left", [reducer]
        )
    if statement.assignment == "+=":
        raise refuse("a top-k takes := or =, and not +=", [reducer, target])
    ranks = Range(rank, (Node("number", 0, count.span), count))
    return replace(statement, ranges=(*statement.ranges, ranks), count=count)

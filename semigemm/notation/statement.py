"""Parses a statement in index notation."""

import re
from functools import lru_cache
from typing import Any

from lark import Token, Transformer, v_args

from semigemm.errors import NotationError, Span, pointing
from semigemm.notation import parsing
from semigemm.notation.contraction import HOLE, Contraction, Kind, Node, Range
from semigemm.semiring.catalogue import REDUCERS

_OPERATORS = ("COMPARE", "OR", "AND", "OPLUS", "OTIMES", "PLUS", "MINUS", "STAR", "DIVIDE", "POWER", "NOT")
_WORDS = {
    **dict.fromkeys(_OPERATORS, "an operator"),
    **dict.fromkeys(("NUMBER", "COEFFICIENT"), "a number"),
    "NAME": "a name",
    "ASSIGN": "':=', '=', '+='",
    "_RANGES": "ranges such as (i in 0:n)",
    "^": "write ** for a power, or xor(a, b)",
    "!": "write ~ for not",
    "'": "write conj(z) for a conjugate",
    ".": "names take no prefix and operators no dot: write exp(x[i]) for np.exp(x[i]), and * for .*",
    "@": "the text has no macro and no matrix product: write C[i,j] := A[i,k] * B[k,j]",
}


@lru_cache(maxsize=256)
def _parse(text: str) -> Contraction:
    parsing.check_operand_count(text.partition("=")[2].count("["))
    _check_brackets(text)
    reducer, target, assignment, term, finalisers, ranges = parsing.parse(
        text, "statement", "statement", _Builder, _WORDS
    )
    target = Node("access", target.value, target.span, target.children)
    contraction = Contraction(text, target, str(assignment), term, reducer, finalisers, ranges or ())
    _check(contraction)
    return contraction


def parse_statement(text: str) -> Contraction:
    """Raises `NotationError` with a caret if the text is malformed or over a limit."""
    parsing.check_size(text)
    return _parse(text)


def _node(kind: Kind, token: Token, children: tuple[Node, ...] = (), value: Any = None) -> Node:
    span = Span(token.start_pos or 0, token.end_pos or 0)
    return Node(kind, str(token) if value is None else value, span, children)


@v_args(inline=True)
class _Builder(Transformer):
    def statement(self, *parts: Any) -> tuple[Any, ...]:
        return parts

    ranges = arguments = statement

    def finalisers(self, *expressions: Node) -> tuple[Node, ...]:
        """A bare function `f` is short for `f(_)`."""
        return tuple(
            Node("call", node.value, node.span, (Node("name", HOLE, node.span),))
            if node.kind == "name" and node.value != HOLE
            else node
            for node in expressions
        )

    def range(self, index: Token, start: Node, stop: Node) -> Range:
        return Range(_node("name", index), (start, stop))

    def name(self, token: Token) -> Node:
        return _node("name", token)

    reducer = name

    def given(self, token: Token) -> Node:
        return _node("given", token)

    def number(self, token: Token) -> Node:
        return _node(
            "number", token, value=int(token) if token.isdigit() and len(token) < 39 else float(token)
        )

    def access(self, name: Token, subscripts: tuple[Node, ...]) -> Node:
        return _node("access", name, subscripts)

    def call(self, name: Token, arguments: tuple[Node, ...]) -> Node:
        return _node("call", name, arguments)

    def binary(self, left: Node, operator: Token, right: Node) -> Node:
        return _node("operator", operator, (left, right))

    def prefix(self, operator: Token, operand: Node) -> Node:
        return _node("operator", operator, (operand,))

    def scaled(self, coefficient: Token, operand: Node) -> Node:
        return _node("operator", coefficient, (self.number(coefficient), operand), "mul")


def _too_deep(text: str, span: Span) -> NotationError:
    return NotationError(pointing(f"the nesting is over the limit of {parsing.MOST_NESTING}", text, [span]))


def _check_brackets(text: str) -> None:
    """Refuses deep nesting before the parser has spent time on it."""
    depth = 0
    for bracket in re.finditer(r"[][()]|([-+~]\s*){101}", text):
        depth += 1 if bracket[0] in "[(" else -1
        if depth > parsing.MOST_NESTING or bracket[1]:
            raise _too_deep(text, Span(*bracket.span()))


def _check(statement: Contraction) -> None:
    def refuse(message: str, *nodes: Node) -> NotationError:
        return NotationError(statement.pointing(message, nodes))

    depths = dict.fromkeys((statement.target, statement.term, *statement.finalisers), 0)
    for node in (node for root in list(depths) for node in root.walk()):
        if depths[node] > parsing.MOST_NESTING:
            raise _too_deep(statement.text, node.span)
        chained = node.kind == "operator" and len(node.children) == 2 and node.value != "**"
        depths.update(dict.fromkeys(node.children, depths[node] + (not chained)))
    if statement.reducer and statement.reducer.value not in REDUCERS:
        known = " ".join(f"({name})" for name in REDUCERS)
        raise refuse(
            f"unknown reducer ({statement.reducer.value}); the reducers are {known}", statement.reducer
        )
    seen: dict[str, Node] = {}
    for index in (given.index for given in statement.ranges):
        if index.value == HOLE:
            raise refuse("_ cannot be an index", index)
        if seen.setdefault(index.value, index) is not index:
            raise refuse(f"index {index.value} is given two ranges", seen[index.value], index)
    for finaliser in statement.finalisers:
        names = [node for node in finaliser.walk() if node.kind == "name"]
        if not any(node.value == HOLE for node in names):
            raise refuse("a finaliser must be a function's name, or use _ for the reduced value", finaliser)
        for node in names:
            if node.value in statement.indices and node.value not in statement.free:
                raise refuse(f"a finaliser runs once per output, so it cannot use index {node.value}", node)

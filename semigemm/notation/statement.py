"""Parses statements in index notation, and checks each on its own."""

import re
from dataclasses import replace
from typing import Any, NamedTuple

from lark import Token, Transformer, v_args

from semigemm.errors import NotationError, Span, pointing
from semigemm.notation import parsing
from semigemm.notation.contraction import (
    HOLE,
    POSITION_REDUCERS,
    Contraction,
    Kind,
    Node,
    Range,
    is_hole,
    outside_subscripts,
    without_comments,
)
from semigemm.notation.lines import one_a_line, statement_spans
from semigemm.notation.ranks import with_ranks
from semigemm.semiring.catalogue import REDUCERS

_OPERATORS = ("COMPARE", "OR", "AND", "OPLUS", "OTIMES", "PLUS", "MINUS", "STAR", "DIVIDE", "POWER", "NOT")
_NO_PRIME = "only an index takes a prime; write conj(z) for a conjugate"
_ENDS = {"begin": "0 for the first position", "end": "-1 for the last position, and -2 for the one before"}
_IMAGINARY_UNIT = re.compile(r"[jJ](?![\w'′]|\s*\[)")
_WORDS = {
    **dict.fromkeys(_OPERATORS, "an operator"),
    **dict.fromkeys(("NUMBER", "COEFFICIENT"), "a number"),
    **dict.fromkeys(("NAME", "PRIMED"), "a name"),
    "_END": "the end",
    "RETURN": "a name",
    "ASSIGN": "':=', '=', '+='",
    "_RANGES": "ranges such as (i in 0:n)",
    "^": "write ** for a power, or xor(a, b)",
    "!": "write ~ for not",
    "'": _NO_PRIME,
    ":": "there are no slices: give the axis an index, and the index a range, as in x[i+0] (i in 2:5)",
    ".": "names take no prefix and operators no dot: write exp(x[i]) for np.exp(x[i]), and * for .*",
    "@": "the text has no macro and no matrix product: write C[i,j] := A[i,k] * B[k,j]",
}


class _Return(NamedTuple):
    """A `return`, as the parser gives it."""

    names: tuple[Node, ...]


def parse_statements(text: str) -> tuple[tuple[Contraction, ...], tuple[Node, ...]]:
    """The statements of a text, each checked on its own, and the names of its final `return`."""
    code = without_comments(text)
    parsing.check_factor_count(code.partition("=")[2].count("["))
    _check_brackets(code, text)
    lines = one_a_line(code)
    parsed = parsing.parse(lines, "statement", "script", _Builder, _WORDS, shown=text)
    statements: list[Contraction] = []
    returns: tuple[Node, ...] = ()
    for parts, span in zip(parsed, statement_spans(lines), strict=True):
        if not isinstance(parts, _Return):
            statements.append(_statement(text, span, parts))
        elif statements and parts is parsed[-1]:
            returns = parts.names
        else:
            raise NotationError(pointing("return must come last, after the statements", text, [span]))
    return tuple(statements), returns


def _statement(text: str, span: Span, parts: tuple[Any, ...]) -> Contraction:
    reducer, target, assignment, (*before, term), after, ranges = parts
    finalisers = tuple(map(_as_finaliser, (*after, *reversed(before))))  # f <| x |> g is f(g(x))
    target = Node("access", target.value, target.span, target.children)
    gives_position = reducer is not None and reducer.value in POSITION_REDUCERS
    if gives_position:
        reducer = replace(reducer, value=POSITION_REDUCERS[reducer.value])
    statement = Contraction(
        text,
        target,
        str(assignment),
        term,
        reducer,
        finalisers,
        ranges,
        gives_position=gives_position,
        span=span,
    )
    if reducer and reducer.children:
        statement = with_ranks(statement, *reducer.children)
    _check(statement)
    _check_foreign_spellings(statement)
    if gives_position:
        _check_position(statement, reducer)
    return statement


def _node(kind: Kind, token: Token, children: tuple[Node, ...] = (), value: Any = None) -> Node:
    span = Span(token.start_pos or 0, token.end_pos or 0)
    return Node(kind, str(token) if value is None else value, span, children)


def _as_finaliser(node: Node) -> Node:
    """A bare function `f` is short for `f(_)`."""
    if node.kind == "name" and not is_hole(node):
        return Node("call", node.value, node.span, (Node("name", HOLE, node.span),))
    return node


@v_args(inline=True)
class _Builder(Transformer):
    def statement(self, *parts: Any) -> tuple[Any, ...]:
        return parts

    script = piped = finalisers = ranges = arguments = statement

    def returned(self, keyword: Token, *names: Node) -> _Return:
        return _Return(names)

    def range(self, index: Node, start: Node, stop: Node) -> Range:
        return Range(index, (start, stop))

    def name(self, token: Token) -> Node:
        return _node("name", token, value=token.replace("′", "'"))

    def reducer(self, token: Token, count: Node | None) -> Node:
        return _node("name", token, (count,) if count else ())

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


def _check_brackets(code: str, text: str) -> None:
    """Refuses deep nesting before the parser has spent time on it."""
    depth = 0
    for bracket in re.finditer(r"[][()]|([-+~]\s*){101}", code):
        depth += 1 if bracket[0] in "[(" else -1
        if depth > parsing.MOST_NESTING or bracket[1]:
            raise _too_deep(text, Span(*bracket.span()))


def _check(statement: Contraction) -> None:
    def refuse(message: str, *nodes: Node) -> NotationError:
        return NotationError(statement.pointing(message, nodes))

    depths = dict.fromkeys((statement.target, statement.term, *statement.finalisers, *statement.ends), 0)
    for node in (node for root in list(depths) for node in root.walk()):
        if depths[node] > parsing.MOST_NESTING:
            raise _too_deep(statement.text, node.span)
        chained = node.kind == "operator" and len(node.children) == 2 and node.value != "**"
        depths.update(dict.fromkeys(node.children, depths[node] + (not chained)))
    if statement.reducer and statement.reducer.value not in REDUCERS:
        known = " ".join(f"({name})" for name in (*REDUCERS, *POSITION_REDUCERS))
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
        if not any(map(is_hole, finaliser.walk(outside_subscripts))):
            raise refuse("a finaliser must be a function's name, or use _ for the reduced value", finaliser)
        for node in names:
            if node.value in statement.indices and node.value not in statement.free:
                raise refuse(f"a finaliser runs once per output, so it cannot use index {node.value}", node)


def _check_position(statement: Contraction, reducer: Node) -> None:
    """`(argmin)` and `(argmax)` give a new array of the winning positions of one index."""
    name, reduced = f"(arg{reducer.value})", statement.reduced
    if len(reduced) != 1:
        found = f"{len(reduced)} are reduced here" if reduced else "every index here is also on the left"
        notes = [f"argcontract with ({reducer.value}) gives the position of each"] if reduced else []
        nodes = [reducer, *(statement.indices[index] for index in reduced)]
        raise NotationError(
            statement.pointing(f"{name} reduces exactly one index, but {found}", nodes, *notes)
        )
    if statement.assignment != ":=":
        message = f"{name} makes a new array, so it takes := and not {statement.assignment}"
        raise NotationError(statement.pointing(message, [reducer, statement.target]))
    if statement.finalisers:
        message = f"{name} gives a position, so it takes no finaliser"
        advice = "apply the function in a statement of its own"
        raise NotationError(statement.pointing(message, [statement.finalisers[0]], advice))


def _check_foreign_spellings(statement: Contraction) -> None:
    """Refuses what Julia or Python would read in one way, and this notation in another."""

    def refuse(message: str, node: Node, *advice: str) -> NotationError:
        return NotationError(statement.pointing(message, [node], *advice))

    for node in statement.nodes:
        if node.kind != "number" and node.value.endswith("'") and not statement.is_index(node):
            raise refuse(_NO_PRIME, node)
    on_the_right = statement.indices_in(statement.term)
    for name, spelling in _ENDS.items():
        is_kept = name in statement.free and name in on_the_right  # as in y[end] := x[end]
        if name in statement.indices and not is_kept:
            message = f"{name} would be an index here, which runs over the whole axis"
            advice = f"write {spelling}; or ${name} for a number given by keyword; or rename the index"
            raise refuse(message, statement.indices[name], advice)
    for root in (statement.term, *statement.finalisers):
        for node in root.walk(outside_subscripts):
            is_scaled = (node.kind, node.value) == ("operator", "mul")
            if is_scaled and (unit := _IMAGINARY_UNIT.match(statement.text, node.span.end)):
                number, letter = statement.text[node.span.start : node.span.end], unit[0]
                message = f"{number}{letter} could be an imaginary number or a multiple of {letter}"
                advice = f"write {number}*im and pass im=1j for the one, or {number}*{letter} for the other"
                raise refuse(message, node, advice)

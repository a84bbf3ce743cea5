"""Parses einsum's subscripts, as a string or interleaved with the operands."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache, reduce
from typing import Any, NamedTuple

from lark import Token, Transformer

from semigemm.errors import NotationError, ShapeError, Span, pointing
from semigemm.notation import parsing
from semigemm.notation.contraction import Contraction, Node

OUTPUT = "out"


class Label(NamedTuple):
    value: Hashable  # or Ellipsis
    span: Span


Term = tuple[Label, ...]
Sublist = tuple[Hashable, ...]


@dataclass(frozen=True, eq=False)
class Subscripts:
    """The labels of each operand and of the output, before any ellipsis has been given its axes."""

    text: str
    inputs: tuple[Term, ...]
    output: Term


@cache
def operand_name(position: int) -> str:
    return f"operand {position}"


@lru_cache(maxsize=256)
def parse_subscripts(text: str) -> Subscripts:
    parsing.check_size(text)
    parsing.check_operand_count(text.count(",") + 1)
    return _checked(text, *parsing.parse(text, "einsum", "subscripts", _Builder, {"LABEL": "a letter"}))


def interleaved_sublists(arguments: Sequence[Any]) -> tuple[tuple[Sublist, ...], Sublist | None]:
    """The labels that follow each operand, and the output's if they are given."""
    count = len(arguments) // 2
    parsing.check_operand_count(count)
    try:
        sublists = tuple(map(tuple, (*arguments[1::2], *arguments[2 * count :])))
        hash(sublists)
    except TypeError:
        count = 0
    if not count:
        raise NotationError(
            "einsum takes a string and operands, or operands each followed by a list of hashable labels"
        )
    return sublists[:count], sublists[count] if len(sublists) > count else None


@lru_cache(maxsize=256)
def interleaved_subscripts(inputs: tuple[Sublist, ...], output: Sublist | None) -> Subscripts:
    """The subscripts of sublists, with a text made up for errors to point into."""
    pieces, length, terms = [], 0, []
    for position, sublist in enumerate((*inputs, output) if output is not None else inputs):
        pieces.append("[" if not position else " -> [" if position == len(inputs) else ", [")
        length += len(pieces[-1])
        term: list[Label] = []
        for label in sublist:
            pieces.append(" " * bool(term) + ("..." if label is Ellipsis else str(label)))
            term.append(Label(label, Span(length + bool(term), length + len(pieces[-1]))))
            length += len(pieces[-1])
        pieces.append("]")
        length += 1
        terms.append(tuple(term))
    return _checked("".join(pieces), tuple(terms[: len(inputs)]), None if output is None else terms[-1])


@lru_cache(maxsize=256)
def to_contraction(
    subscripts: Subscripts, ranks: tuple[int, ...], assignment: str, column_major: bool, unsafe: bool
) -> Contraction:
    """The statement for operands of these ranks."""
    text = subscripts.text
    if len(ranks) != len(subscripts.inputs):
        message = f"the subscripts are for {len(subscripts.inputs)} operands, but {len(ranks)} were given"
        raise NotationError(pointing(message, text, [Span(0, 0)]))
    names: dict[Hashable, str] = {}
    labels: dict[str, Hashable] = {}

    def index(label: Hashable, span: Span) -> Node:
        if label not in names:
            name = str(label)
            while name in labels or name == "_" or name.startswith(("#", "operand ", OUTPUT)):
                name = "'" + name
            names[label], labels[name] = name, label
        return Node("name", names[label], span)

    def access(name: str, term: Term, spare: int) -> Node:
        children: list[Node] = []
        for value, span in term:
            stretched = [f"...{-axis}" for axis in range(spare, 0, -1)]
            children += [index(label, span) for label in (stretched if value is Ellipsis else [value])]
        return Node("access", name, term[0].span if term else Span(0, 0), tuple(children))

    factors, widest = [], 0
    for position, (term, rank) in enumerate(zip(subscripts.inputs, ranks, strict=True)):
        spare = rank - sum(label.value is not Ellipsis for label in term)
        if spare < 0 or (spare and not _has_ellipsis(term)):
            message = f"operand {position} has {rank} axes but {rank - spare} subscripts"
            raise ShapeError(pointing(message, text, [label.span for label in term[:1]]))
        factors.append(access(operand_name(position), term, spare))
        widest = max(widest, spare)
    if widest and not _has_ellipsis(subscripts.output):
        message = f"an ellipsis stands for {widest} axes of the operands, so the output needs one too"
        raise ShapeError(pointing(message, text, [Span(len(text), len(text))]))
    product = reduce(lambda a, b: Node("operator", "⊗", b.span, (a, b)), factors)
    target = access(OUTPUT, subscripts.output, widest)
    transposed = column_major and assignment == ":="
    target = replace(target, children=target.children[::-1]) if transposed else target
    return Contraction(
        text,
        target,
        assignment,
        product,
        is_einsum=True,
        casts_unsafely=unsafe,
        transposed=transposed,
        labels=labels,
    )


class _Builder(Transformer):
    def subscripts(self, parts: list[Any]) -> tuple[Any, ...]:
        return tuple(parts)

    inputs = subscripts

    def term(self, tokens: list[Token]) -> Term:
        return tuple(
            Label(... if t == "..." else str(t), Span(t.start_pos or 0, t.end_pos or 0)) for t in tokens
        )


def _has_ellipsis(term: Term) -> bool:
    return any(label.value is Ellipsis for label in term)


def _checked(text: str, inputs: tuple[Term, ...], output: Term | None) -> Subscripts:
    def refuse(message: str, labels: Sequence[Label]) -> NotationError:
        return NotationError(pointing(message, text, [label.span for label in labels]))

    for term in (*inputs, output or ()):
        if len(dots := [label for label in term if label.value is Ellipsis]) > 1:
            raise refuse("one operand's subscripts can have only one ellipsis", dots)
    named = [label for term in inputs for label in term if label.value is not Ellipsis]
    counts = Counter(label.value for label in named)
    if output is None:
        once = [label for label in named if counts[label.value] == 1]
        try:
            output = (Label(..., Span(0, 0)), *sorted(once))
        except TypeError:
            raise refuse("these labels cannot be sorted, so give the output's sublist too", once) from None
    seen: dict[Hashable, Label] = {}
    for label in (label for label in output if label.value is not Ellipsis):
        if label.value not in counts:
            raise refuse(f"output label {label.value} is in no operand", [label])
        if seen.setdefault(label.value, label) is not label:
            raise refuse(f"output label {label.value} is repeated", [seen[label.value], label])
    return Subscripts(text, inputs, output)

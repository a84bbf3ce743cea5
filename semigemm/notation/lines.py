"""Finds where the statements of a text begin and end.

A line break ends a statement only if the next line starts another, so one statement may be spread over lines.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from semigemm.errors import Span
from semigemm.notation.contraction import POSITION_REDUCERS
from semigemm.semiring.catalogue import REDUCERS

_TOKEN = re.compile(r"[<>=!:+]=|[\w'′]+|\S")
_LINE_BREAK = re.compile(r"[\r\n]")
_RETURN = re.compile(r"return(?=\s+[^\W\d]|\s*\()")
_TOP_K = re.compile(r"(arg)?(min|max)(\s+\w|\s*\$)")
_ASSIGNMENTS = (":=", "+=", "=")


class _Item(NamedTuple):
    """A token outside all brackets, or a pair of brackets with all that is between them."""

    text: str
    start: int
    gap: int  # where the white space before it starts
    starts_line: bool


def one_a_line(code: str) -> str:
    """The code with a line break between statements, and nowhere else. Every token keeps its position."""
    characters = list(_LINE_BREAK.sub(" ", code))
    items: list[_Item] = []
    is_under_way = False  # whether the present statement has had its assignment or its `return`
    for item in _items(code):
        first = None
        if item.text == ";":
            is_under_way = False
        elif item.text in _ASSIGNMENTS:
            first = _first_of_left_side(items)
        elif _RETURN.match(code, item.start):
            first = item
        if first:
            if is_under_way and first.starts_line:
                characters[first.gap] = "\n"
            is_under_way = True
        items.append(item)
    return "".join(characters)


def statement_spans(lines: str) -> list[Span]:
    """Where each statement stands in what `one_a_line` gives."""
    return [Span(*found.span()) for found in re.finditer(r"[^;\s][^;\n]*", lines)]


def _items(code: str) -> Iterator[_Item]:
    depth = start = gap = 0
    for token in _TOKEN.finditer(code):
        if depth == 0:
            start = token.start()
        if token[0] in ("(", "["):
            depth += 1
        elif token[0] in (")", "]"):
            depth -= 1
        if depth == 0:
            yield _Item(code[start : token.end()], start, gap, bool(_LINE_BREAK.search(code, gap, start)))
            gap = token.end()


def _first_of_left_side(before: list[_Item]) -> _Item | None:
    """The item that starts `(max) C[i,j]`, given the items before an assignment."""
    items = before[-3:]
    if items and items[-1].text.startswith("["):
        items.pop()
    if not items:
        return None
    name = items.pop()
    if items and items[-1].text.startswith("("):
        inside = items[-1].text[1:-1].strip()
        names_reducer = inside in (*REDUCERS, *POSITION_REDUCERS) or _TOP_K.match(inside)
        if not name.starts_line or (names_reducer and items[-1].starts_line):
            return items[-1]
    return name

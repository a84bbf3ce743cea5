"""Loads the grammars, enforces the limits on text, and words syntax errors."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import lark

from semigemm.errors import NotationError, Span, pointing

MOST_BYTES = 1_000_000
MOST_OPERANDS = 1_000_000  # of a network
MOST_FACTORS = 10_000  # of one statement
MOST_NESTING = 100


@cache
def _parser(grammar: str, start: str, builder: type[lark.Transformer]) -> lark.Lark:
    package = Path(__file__).parents[1]
    folder = package / "_grammar" if (package / "_grammar").is_dir() else package.parent / "grammar"
    source = (folder / f"{grammar}.lark").read_text(encoding="utf-8")
    return lark.Lark(source, parser="lalr", start=start, transformer=builder())


def check_size(text: Any) -> None:
    if not isinstance(text, str):
        raise NotationError(f"the text must be a str, not {type(text).__name__}")
    if len(text) > MOST_BYTES or len(text.encode(errors="replace")) > MOST_BYTES:
        raise NotationError(f"the text is over the limit of 1 MB: it has {len(text):,} characters")


def check_operand_count(count: int) -> None:
    if count > MOST_OPERANDS:
        raise NotationError(f"there are {count:,} operands, over the limit of {MOST_OPERANDS:,}")


def check_factor_count(count: int, advice: str = "") -> None:
    if count > MOST_FACTORS:
        raise NotationError(
            f"there are {count:,} operands, over one statement's limit of {MOST_FACTORS:,}{advice}"
        )


def parse(
    text: str,
    grammar: str,
    start: str,
    builder: type[lark.Transformer],
    words: Mapping[str, str],
    shown: str = "",
) -> Any:
    """What `builder` makes of the text. `words` describes terminals, and advises on stray characters.

    `shown` is what an error quotes, if the user wrote something other than `text` at the same positions.
    """
    parser = _parser(grammar, start, builder)
    try:
        return parser.parse(text)
    except lark.UnexpectedToken as error:
        at_end = error.token.type == "$END"
        position = len(text.rstrip()) if at_end else error.token.start_pos or 0
        found, terminals = "" if at_end else str(error.token)[:20], error.accepts or error.expected
    except lark.UnexpectedCharacters as error:
        position, found = error.pos_in_stream or 0, error.char
        terminals = error.interactive_parser.accepts()
    literals = {terminal.name: f"'{terminal.pattern.value}'" for terminal in parser.terminals}
    *others, last = sorted({words.get(name) or literals.get(name, "the end") for name in terminals})
    expected = f"{', '.join(others)} or {last}" if others else last
    described = {"": "the end of the text", "\n": "the end of the line"}.get(found, repr(found))
    message = f"expected {expected}, but found {described}"
    advice = [words[found]] if found in words and not found.isalnum() else []
    raise NotationError(pointing(message, shown or text, [Span(position, position + 1)], *advice))

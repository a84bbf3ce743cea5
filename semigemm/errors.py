"""The exceptions, and messages that point into the user's text."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import NamedTuple
from unicodedata import combining, east_asian_width

_EXCERPT = 100  # characters of a long line shown around the first caret


class SemigemmError(Exception):
    """The base of every error that semigemm raises on purpose."""


class NotationError(SemigemmError, ValueError):
    """The text or an option is malformed, or names something that was not given."""


class ShapeError(SemigemmError, ValueError):
    """The operands' shapes do not fit the statement, or the work does not fit the memory."""


class DomainError(SemigemmError, ValueError):
    """An operand holds values, or has a dtype, for which the statement has no answer."""


class SemiringError(SemigemmError, ValueError):
    """A semiring is unknown, cannot be traced, breaks a law or lacks a property that the call needs."""


class DeviceError(SemigemmError):
    """A device is missing, is out of memory or cannot run what was asked."""


class HostMemoryError(DeviceError, MemoryError):
    """The host refused an allocation."""

    @classmethod
    def of(cls, error: MemoryError) -> "HostMemoryError":
        return cls(f"the host is out of memory: {error}")


class IntegerOverflowError(DomainError, OverflowError):
    """A finite integer result does not fit its dtype."""


class OutOfBoundsError(ShapeError, IndexError):
    """A subscript leaves its axis."""


class Span(NamedTuple):
    """A half-open range of characters in the user's text."""

    start: int
    end: int


def pointing(message: str, text: str, spans: Iterable[Span], *notes: str) -> str:
    """The message, the lines of `text` that hold `spans` with a caret under each, then the notes.

    In a text of several lines, each line that is shown has its number.
    """
    carets: dict[int, list[int]] = {}
    for position in sorted({span.start for span in spans})[:8]:
        line_start = text.rfind("\n", 0, position) + 1
        carets.setdefault(line_start, []).append(position - line_start)
    shown = []
    for line_start, columns in carets.items():
        line, marks = _underlined(text[line_start:].partition("\n")[0], columns)
        number = text.count("\n", 0, line_start) + 1
        label = f"line {number}: " if "\n" in text.strip() else ""
        shown += [label + line, " " * len(label) + marks]
    return "\n    ".join([message, *shown, *notes])


def suggestion(name: object, known: Iterable[str]) -> str:
    """A parenthesis that names the nearest known spelling, or nothing."""
    return "".join(f" (did you mean {near}?)" for near in get_close_matches(str(name)[:100], list(known), 1))


def _underlined(line: str, columns: list[int]) -> list[str]:
    first = max(0, columns[0] - _EXCERPT // 2) if len(line) > _EXCERPT else 0
    excerpt = "".join(c if c.isprintable() else " " for c in line[first : first + _EXCERPT])
    marks = "".join(
        ("^" if first + at in columns else "").ljust(_width(c)) for at, c in enumerate(excerpt + " ")
    )
    before, after = "…" * (first > 0), "…" * (len(line) > first + _EXCERPT)
    return [before + excerpt + after, " " * len(before) + marks.rstrip()]


def _width(character: str) -> int:
    return 0 if combining(character) else 2 if east_asian_width(character) in "WF" else 1

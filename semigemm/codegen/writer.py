"""Writes indented Python source."""

import textwrap
from collections.abc import Iterator
from contextlib import contextmanager


class Writer:
    """Collects lines. A multi-line passage is written as it looks, at the current depth."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._depth = 0

    def __call__(self, *passages: str) -> None:
        for passage in passages:
            for line in textwrap.dedent(passage).strip("\n").split("\n"):
                self._lines.append(("    " * self._depth + line).rstrip())

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        """Writes `header`, then indents what is written inside the `with`."""
        self(header)
        self._depth += 1
        yield
        self._depth -= 1

    def comment(self, text: str) -> None:
        """Writes any text, the user's included, so that it stays a comment."""
        for line in text.splitlines():
            self("# " + "".join(c if c.isprintable() else " " for c in line))

    def text(self) -> str:
        return "\n".join(self._lines) + "\n"

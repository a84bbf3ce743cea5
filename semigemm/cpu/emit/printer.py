"""Prints a spec's expressions for one scalar position, or for the lanes of a vector."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count

from semigemm.codegen.names import Names
from semigemm.codegen.scalars import emit, spell
from semigemm.codegen.writer import Writer
from semigemm.cpu.blocking import Pattern, consecutive_form, offsets_in
from semigemm.planning.step import forms_in
from semigemm.scalar.expr import Expr, walk


@dataclass(frozen=True)
class Lanes:
    """A vector of positions within a run, by the names that the source has for its parts."""

    group: str
    position: str  # of the first lane
    width: str
    pattern: Pattern
    live: str = "live"  # the lanes inside the loop: a prefix, or the width itself


class Printer:
    """Writes statements that compute expressions. Forms are read from the point `f`."""

    def __init__(self, names: Names) -> None:
        self.out, self.buffers = Writer(), names.buffers
        self.forms = [f"{stem}_FORM" for stem in names.forms]  # the constants that number them
        self._passages = count()

    def values(
        self,
        roots: Iterable[Expr],
        known: Mapping[Expr, str] | None = None,
        lanes: Lanes | None = None,
        respelled: Mapping[Expr, str] | None = None,
    ) -> list[str]:
        """The source of each root. `respelled` has templates for nodes with a spelling of their own."""
        roots, known = tuple(roots), dict(known or {})
        for expr in walk(roots):
            if expr.op == "form":
                known[expr] = self._form(expr.value, lanes)
            elif expr.op == "parameter":
                known[expr] = f"p{expr.value}"
        for offset in offsets_in(roots):  # consecutive lanes are loaded from the offset of the first
            if lanes and (form := consecutive_form(offset, lanes.pattern)):
                known[form] = f"(f[{self.forms[form.value]}] + {lanes.position})"

        def spelling(expr: Expr, args: list[str]) -> str:
            if expr.op == "load":
                return "load({}{})".format(*self.place(expr.value, expr.args[0], args[0], lanes))
            return respelled[expr].format(*args) if respelled and expr in respelled else spell(expr, args)

        # Each passage has its own temporaries, since a variable cannot change its type.
        return emit(self.out, roots, known, spelling, prefix=f"v{next(self._passages)}_")

    def assign(self, names: Sequence[str], sources: Sequence[str]) -> None:
        """Assigns them all at once."""
        if names:
            self.out(f"{', '.join(names)} = {', '.join(sources)}")

    def place(self, buffer: int, offset: Expr, source: str, lanes: Lanes | None) -> tuple[str, str]:
        """The arguments of a load or store that come before its value, and those that come after."""
        if not lanes or all(lanes.pattern[form] == 0 for form in forms_in([offset])):
            return f"{self.buffers[buffer]}, {source}", ""
        if offset.op == "form" and lanes.pattern[offset.value] == 1:
            source = f"f[{self.forms[offset.value]}] + {lanes.position}"
        return f"{self.buffers[buffer]}, {source}", f", {lanes.live}"

    def _form(self, form: int, lanes: Lanes | None) -> str:
        name = self.forms[form]
        if not lanes or lanes.pattern[form] == 0:
            return f"f[{name}]"
        if lanes.pattern[form] == 1:
            return f"ramp(f[{name}] + {lanes.position}, {lanes.width})"
        return f"(f[{name}] + offsets({lanes.group}, {name}, {lanes.position}, {lanes.width}))"

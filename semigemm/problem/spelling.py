"""Spells typed expressions as the notation would, for `printing`."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from semigemm.scalar import dtypes
from semigemm.scalar.expr import Expr, walk

# How tightly each kind of text binds, as in Python.
COMPARISON, _OR, _AND, _SUM, _PRODUCT, _PREFIX, _POWER, ATOM = range(8)

INFIX = {
    "<": COMPARISON, "<=": COMPARISON, "==": COMPARISON, "!=": COMPARISON, "|": _OR, "&": _AND,
    "+": _SUM, "-": _SUM, "*": _PRODUCT, "/": _PRODUCT, "//": _PRODUCT, "%": _PRODUCT, "**": _POWER,
}  # fmt: skip
_SYMBOLS = {
    "lt": "<", "le": "<=", "eq": "==", "ne": "!=", "or": "|", "and": "&",
    "add": "+", "sub": "-", "mul": "*", "div": "/", "floordiv": "//", "mod": "%", "pow": "**",
}  # fmt: skip
_PREFIXES = {"neg": "-", "not": "~"}
_FUNCTIONS = {"decay": "exp", "rint": "round"}
_SILENT = ("decode", "require", "excuse")  # each has the value of its first argument: see `scalar.exact`

# The characters above which a part gets a name: if it is used twice, and if it is used once.
_LONGEST_REPEATED, _LONGEST = 24, 400


class Text(NamedTuple):
    """Some notation, and how tightly its outermost operator binds."""

    text: str
    binding: int = ATOM

    def within(self, binding: int) -> str:
        """The text, in parentheses unless it binds at least this tightly."""
        return self.text if self.binding >= binding else f"({self.text})"


def spelled_name(name: str) -> str:
    """A name that the compiler made up may hold anything, so it goes between backticks."""
    return name if re.fullmatch(r"[^\W\d][\w'.]*", name) else f"`{name}`"


class Spelling:
    """The text of each expression under some roots. Long parts are named, so that it grows as they do.

    `definitions` has a line such as `_1 = x[i] - y[j]` for each of those.
    """

    def __init__(self, roots: Iterable[Expr], known: dict[Expr, str]) -> None:
        roots = list(roots)
        nodes = walk(roots)
        uses = Counter([*roots, *(arg for expr in nodes for arg in expr.args)])
        self.definitions: list[str] = []
        self._texts: dict[Expr, Text] = {}
        for expr in nodes:
            text = Text(known[expr]) if expr in known else _spelled(expr, [self[arg] for arg in expr.args])
            is_plain_load = expr.op == "load" and not any(arg.args for arg in expr.args)
            longest = _LONGEST_REPEATED if uses[expr] > 1 else _LONGEST
            if expr.args and not is_plain_load and len(text.text) > longest:
                self.definitions.append(f"_{len(self.definitions) + 1} = {text.text}")
                text = Text(f"_{len(self.definitions)}")
            self._texts[expr] = text

    def __getitem__(self, expr: Expr) -> Text:
        return self._texts[expr]


def subscripted(name: str, subscripts: Iterable[Text]) -> str:
    inside = ",".join(subscript.text for subscript in subscripts)
    return f"{spelled_name(name)}[{inside}]" if inside else spelled_name(name)


def _spelled(expr: Expr, args: list[Text]) -> Text:
    if expr.op in ("const", "size"):
        number = str(expr.value if expr.op == "const" else expr.value[1])
        return Text(number, _PREFIX if number.startswith("-") else ATOM)
    if expr.op in ("index", "var", "scalar"):
        return Text(spelled_name(expr.value))
    if expr.op == "load":
        return Text(subscripted(expr.value.name, args))
    if expr.op in _SILENT or (expr.op == "cast" and _keeps_integer(expr)):
        return args[0]
    if expr.op in _PREFIXES:
        return Text(_PREFIXES[expr.op] + args[0].within(_POWER), _PREFIX)
    if expr.op in _SYMBOLS:
        return _infix(_SYMBOLS[expr.op], *args)
    function = expr.dtype if expr.op == "cast" else _FUNCTIONS.get(expr.op, expr.op)
    return Text(f"{function}({', '.join(arg.text for arg in args)})")


def _keeps_integer(cast: Expr) -> bool:
    """Whether it takes an integer to a dtype in which positions or exact integers are worked out."""
    return cast.dtype in ("int", "int64", dtypes.EXACT) and dtypes.kind(cast.args[0].dtype) == 1


def _infix(symbol: str, left: Text, right: Text) -> Text:
    binding = INFIX[symbol]
    if symbol == "**":
        return Text(f"{left.within(ATOM)}**{right.within(ATOM)}", binding)
    first = left.within(binding + 1 if binding == COMPARISON else binding)
    return Text(f"{first} {symbol} {right.within(binding + 1)}", binding)

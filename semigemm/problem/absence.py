"""Says where a term has no value because `pad` has read beyond an array.

Absence spreads upwards through a term until it meets an operation that can do without one argument: `⊕`,
`max`, `min`, `where` in a branch that is not taken, or a `+` or `-` on which a summed term depends linearly.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from semigemm.errors import NotationError
from semigemm.notation.contraction import Node
from semigemm.scalar.build import TRUE, where
from semigemm.scalar.expr import Expr
from semigemm.scalar.machine import both, either
from semigemm.semiring.accumulator import Element

Select = Callable[[Expr, Element, Element], Element]
"""`where`, on elements."""


class Value(NamedTuple):
    """An element, which means nothing unless it is `present`."""

    element: Element
    present: Expr = TRUE


def spreading(element: Element, args: Sequence[Value]) -> Value:
    """The result of an operation that needs all of its arguments."""
    return Value(element, both(*(arg.present for arg in args)))


def branching(element: Element, condition: Expr, args: Sequence[Value]) -> Value:
    """The result of `where`, which needs its condition and the branch that is taken."""
    asked, yes, no = (arg.present for arg in args)
    return Value(element, both(asked, where(condition, yes, no)))


def choosing(element: Element, a: Value, b: Value, select: Select) -> Value:
    """The result of `⊕`, `max` or `min`, which is the one argument if the other is absent."""
    if b.present is not TRUE:
        element = select(b.present, element, a.element)
    if a.present is not TRUE:
        element = select(a.present, element, b.element)
    return Value(element, either([a.present, b.present]))


def linear_parts(term: Node) -> set[Node]:
    """The parts of a summed term on which it depends linearly."""

    def linear_in(part: Node) -> Sequence[Node]:
        if part.kind not in ("operator", "call"):
            return ()
        if part.value in ("+", "-", "*", "⊗", "⊕", "mul", "conj", "real", "imag"):
            return part.children
        return part.children[:1] if part.value == "/" else part.children[1:] if part.value == "where" else ()

    return set(term.walk(linear_in))


def refuse_ambiguous_sum() -> NotationError:
    return NotationError(
        "a function of this sum of padded reads is ambiguous where only one of them is absent; "
        "pass pad=0 to read zeros there, or drop pad(…) to stay inside the array"
    )

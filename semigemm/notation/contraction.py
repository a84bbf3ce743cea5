"""What both notations parse into."""

import re
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from semigemm.errors import Span, pointing

Kind = Literal["number", "name", "given", "access", "call", "operator"]
HOLE = "_"
POSITION_REDUCERS = {"argmin": "min", "argmax": "max"}  # each with the reducer whose winner it locates


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class Node:
    """A piece of an expression, and where it stands in the text.

    `value` is the number; the name of an index or a scalar (`given` if written `$name`), of an array
    (`access`) or of a function; or the operator, for which `2i` has `mul`.
    """

    kind: Kind
    value: Any
    span: Span
    children: tuple["Node", ...] = ()

    def walk(self, below: Callable[["Node"], Iterable["Node"]] | None = None) -> Iterator["Node"]:
        """This node and all under it in written order, parents first. `below` picks the children to enter."""
        pending = [self]
        while pending:
            node = pending.pop()
            yield node
            pending += reversed(tuple(below(node)) if below else node.children)

    def terms(self, *operators: str) -> list["Node"]:
        """The operands of a chain of these binary operators, in order."""

        def joins(node: Node) -> bool:
            return node.kind == "operator" and node.value in operators and len(node.children) == 2

        return [node for node in self.walk(lambda node: node.children * joins(node)) if not joins(node)]


def is_boundary(node: Node, given: Container[str] = ()) -> bool:
    """Whether this is `mod(…)`, `clamp(…)`, `reflect(…)` or `pad(…)`, and no ordinary function of that name.

    A function among the `given` operands is the user's own.
    """
    unary = node.value in ("mod", "clamp", "reflect") and len(node.children) == 1 and node.value not in given
    return node.kind == "call" and (unary or node.value == "pad")


def is_hole(node: Node) -> bool:
    return node.kind == "name" and node.value == HOLE


def counts_from_end(subscript: Node) -> bool:
    """Whether a subscript is a negative literal, as in `A[i,-1]`."""
    is_negated = subscript.kind == "operator" and subscript.value == "-" and len(subscript.children) == 1
    return is_negated and subscript.children[0].kind == "number" and subscript.children[0].value > 0


def counts_back(subscript: Node) -> int:
    """How far a subscript counts back from the end or from a length, as `-2` and `L[b]-2` do; or else 0."""
    if counts_from_end(subscript):
        return subscript.children[0].value if isinstance(subscript.children[0].value, int) else 0
    if subscript.kind != "operator" or subscript.value != "-" or len(subscript.children) != 2:
        return 0
    length, back = subscript.children
    is_from_data = any(node.kind == "access" for node in length.walk())
    return back.value if is_from_data and back.kind == "number" and isinstance(back.value, int) else 0


def outside_subscripts(node: Node) -> tuple[Node, ...]:
    """For `Node.walk`: leaves subscripts out."""
    return () if node.kind == "access" else node.children


def outside_margins(node: Node) -> tuple[Node, ...]:
    """For `Node.walk`: leaves out the margins of `pad`, whose names are scalars."""
    return node.children[:1] if node.kind == "call" and node.value == "pad" else node.children


def without_comments(text: str) -> str:
    """The text with spaces in place of its comments, so that all else keeps its position."""
    return re.sub(r"#[^\r\n]*", lambda comment: " " * len(comment[0]), text)


@dataclass(frozen=True, eq=False)
class Range:
    index: Node
    ends: tuple[Node, Node]

    @property
    def nodes(self) -> list[Node]:
        """Every node of the two ends."""
        return [node for end in self.ends for node in end.walk()]


@dataclass(frozen=True, eq=False)
class Contraction:
    """One statement. `target` is an `access`, with no subscripts for a scalar."""

    text: str  # the whole text, which may hold other statements too
    target: Node
    assignment: str  # ":=", "=" or "+="
    term: Node
    reducer: Node | None = None
    finalisers: tuple[Node, ...] = ()
    ranges: tuple[Range, ...] = ()
    lengths: Mapping[int | str, int] = field(default_factory=dict)  # that `problem.lengths` has measured
    is_einsum: bool = False  # if so, an axis of length 1 stretches, and the result has NumPy's dtype
    casts_unsafely: bool = False  # for einsum's casting="unsafe"
    transposed: bool = False  # whether a new output's axes are reversed, for einsum's order="F"
    labels: Mapping[str, Hashable] = field(default_factory=dict)  # einsum's label of each index
    gives_position: bool = False  # whether the reducer was written (argmin) or (argmax)
    count: Node | None = None  # the 10 of (min 10). The last of `ranges` is then that of the rank.
    span: Span | None = None  # where the statement stands in the text; None for einsum

    @cached_property
    def source(self) -> str:
        """The statement's own text, on one line and without comments."""
        own = without_comments(self.text[self.span.start : self.span.end]) if self.span else self.text
        return " ".join(own.split())

    @cached_property
    def nodes(self) -> list[Node]:
        """Every node in written order, the target first."""
        return [
            node for root in (self.target, self.term, *self.finalisers, *self.ends) for node in root.walk()
        ]

    @cached_property
    def ends(self) -> tuple[Node, ...]:
        """The ends of all the ranges."""
        return tuple(end for given in self.ranges for end in given.ends)

    @cached_property
    def accesses(self) -> list[Node]:
        """Every indexed array, the target first."""
        return [node for node in self.nodes if node.kind == "access"]

    @cached_property
    def indices(self) -> dict[str, Node]:
        """Each index, where it first stands in a subscript or a range."""
        found: dict[str, Node] = {}
        subscripts = (node for access in self.accesses for node in access.walk(outside_margins))
        for node in (*subscripts, *(given.index for given in self.ranges)):
            if node.kind == "name" and node.value != HOLE:
                found.setdefault(node.value, node)
        return found

    @cached_property
    def free(self) -> tuple[str, ...]:
        return self.indices_in(self.target)

    @cached_property
    def reduced(self) -> tuple[str, ...]:
        """The indices absent from the left, as first written."""
        ranges = (node for given in self.ranges for node in (given.index, *given.ends))
        free = set(self.free)
        return tuple(index for index in self.indices_in(self.term, *ranges) if index not in free)

    @cached_property
    def mentions(self) -> dict[str, Node]:
        """Each name that a keyword may give, at its first mention: arrays, scalars and functions."""
        found: dict[str, Node] = {}
        for node in self.nodes[self.assignment == ":=" :]:
            if self.is_mention(node):
                found.setdefault(node.value, node)
        return found

    @cached_property
    def positional(self) -> frozenset[str]:
        """The scalars in subscripts and ranges, whose values shape the loops."""
        nodes = (node for root in (*self.accesses, *self.ends) for node in root.walk())
        named = (n for n in nodes if n.kind == "given" or (n.kind == "name" and n.value not in self.indices))
        return frozenset(node.value for node in named)

    def is_index(self, node: Node) -> bool:
        return node.kind == "name" and node.value in self.indices

    def is_mention(self, node: Node) -> bool:
        """Whether a node names an array, a scalar or a function."""
        if node.kind == "name":
            return node.value not in self.indices and node.value != HOLE
        is_pad = node.kind == "call" and node.value == "pad"  # that keyword is the option
        return node.kind in ("given", "access", "call") and not is_pad

    def indices_in(self, *roots: Node) -> tuple[str, ...]:
        names = (node.value for root in roots for node in root.walk(outside_margins) if node.kind == "name")
        return tuple(name for name in dict.fromkeys(names) if name in self.indices)

    def pointing(self, message: str, nodes: Iterable[Node], *notes: str) -> str:
        """An error's text, with a caret under each node."""
        return pointing(message, self.text, [node.span for node in nodes], *notes)

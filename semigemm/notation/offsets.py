"""Finds the scalars that only move a statement along its arrays, as `t` does in `y[j] := e[$t,j]`."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from semigemm.notation.contraction import Contraction, Node, is_hole, outside_subscripts
from semigemm.scalar.affine import ZERO, Affine


class Linear(NamedTuple):
    """A subscript as the sum of two parts: `2i + $t - 1` has the indices `2i - 1` and the scalars `t`."""

    indices: Affine
    scalars: Mapping[str, int]  # the coefficient of each


class MovingAxis(NamedTuple):
    """An axis of an operand whose subscripts all move together, by `steps` for each unit of a scalar."""

    operand: str
    axis: int
    subscripts: Mapping[Node, Linear]
    steps: Mapping[str, int]


def moving_axes(statement: Contraction) -> list[MovingAxis]:
    """The axes that some offset moves. An offset is a scalar that has no other say in the loops."""
    in_ends = [node for end in statement.ends for node in end.walk()]
    if not statement.positional or any(node.kind == "access" or statement.is_index(node) for node in in_ends):
        return []
    pinned = {node.value for node in in_ends}
    if statement.assignment == ":=":
        pinned.update(name for subscript in statement.target.children for name in _scalars_in(subscript))
    axes: dict[tuple[str, int], list[Node]] = defaultdict(list)
    for access in statement.accesses[1:] if statement.assignment == ":=" else statement.accesses:
        for axis, subscript in enumerate(access.children):
            axes[access.value, axis].append(subscript)
    bare = {node.value for subscripts in axes.values() for node in subscripts if statement.is_index(node)}
    anchored = bare | {given.index.value for given in statement.ranges}

    together = {}
    for place, subscripts in axes.items():
        forms = {subscript: form for subscript in subscripts if (form := _linear(subscript))}
        if len(forms) == len(subscripts) and all(
            form.scalars == forms[subscripts[0]].scalars and anchored.issuperset(form.indices.coefficients)
            for form in forms.values()
        ):
            together[place] = forms
        else:
            pinned.update(name for subscript in subscripts for name in _scalars_in(subscript))
    moving = []
    for place, forms in together.items():
        scalars = forms[axes[place][0]].scalars
        if steps := {name: step for name, step in scalars.items() if name not in pinned}:
            moving.append(MovingAxis(*place, forms, steps))
    return moving


def shifted(statement: Contraction, origins: Mapping[Node, int]) -> Contraction:
    """The statement with each of these subscripts counted from its origin: `e[$t,j]` becomes `e[$t-5,j]`."""
    copies: dict[Node, Node] = {}
    for node in reversed(statement.nodes):
        copy = replace(node, children=tuple(copies[child] for child in node.children))
        if node in origins:
            copy = Node("operator", "-", node.span, (copy, Node("number", origins[node], node.span)))
        copies[node] = copy
    finalisers = tuple(copies[finaliser] for finaliser in statement.finalisers)
    return replace(
        statement, target=copies[statement.target], term=copies[statement.term], finalisers=finalisers
    )


def _scalars_in(subscript: Node) -> list[str]:
    """A margin's scalars need no `$`, so every name counts. Those of an inner array's subscripts do not."""
    return [node.value for node in subscript.walk(outside_subscripts) if node.kind in ("given", "name")]


def _linear(subscript: Node) -> Linear | None:
    """The subscript's parts, unless it is more than a sum of whole multiples of indices and scalars."""
    forms: dict[Node, Affine] = {}  # in which a scalar's name keeps its $
    for node in reversed(list(subscript.walk())):
        args = [forms[child] for child in node.children]
        operator = node.value if node.kind == "operator" else None
        if node.kind == "number" and isinstance(node.value, int):
            forms[node] = Affine(node.value, {})
        elif node.kind in ("name", "given") and not is_hole(node):
            forms[node] = Affine(0, {f"${node.value}" if node.kind == "given" else node.value: 1})
        elif operator in ("+", "-"):
            left, right = args if len(args) == 2 else (ZERO, *args)
            forms[node] = left.plus(right, 1 if operator == "+" else -1)
        elif operator in ("*", "mul") and not all(arg.coefficients for arg in args):
            scale, scaled = sorted(args, key=lambda arg: len(arg.coefficients))
            forms[node] = ZERO.plus(scaled, scale.constant)
        else:
            return None
    constant, steps = forms[subscript]
    indices = Affine(constant, {name: step for name, step in steps.items() if not name.startswith("$")})
    return Linear(indices, {name[1:]: step for name, step in steps.items() if name.startswith("$")})

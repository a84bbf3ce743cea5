"""A network without its data: which labels each operand has, and how long they are."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from semigemm.errors import NotationError, ShapeError
from semigemm.notation.einsum import Sublist

Scope = tuple[int, ...]
"""The number of the label on each axis of a table."""


class _Dots(NamedTuple):
    """The label of an axis that an ellipsis stands for, counted from the last."""

    back: int

    def __str__(self) -> str:
        return f"...{-self.back}"


@dataclass(frozen=True, eq=False)
class Model:
    """Labels are numbered in order of appearance.

    An axis of length 1 that stretches has a label of its own. Those have `extents`, but are not in `labels`.
    """

    scopes: list[Scope]
    output: Scope
    extents: list[int]
    labels: list[Hashable]

    @classmethod
    def of(cls, inputs: Sequence[Sublist], output: Sublist | None, shapes: Sequence[Scope]) -> "Model":
        """The model of einsum's sublists. With no `output`, it has the labels that appear once."""
        if len(inputs) != len(shapes):
            raise NotationError(
                f"the subscripts are for {len(inputs)} operands, but {len(shapes)} were given"
            )
        inputs, output = _without_ellipses(inputs, _implied(inputs) if output is None else output, shapes)
        lengths: dict[Hashable, int] = {}
        stretches = False
        for at, (sublist, shape) in enumerate(zip(inputs, shapes, strict=True)):
            for label, length in zip(sublist, shape, strict=True):
                known = lengths.setdefault(label, length)
                if known != length:
                    if 1 not in (known, length):
                        message = f"label {label} has length {length} in operand {at} but {known} before it"
                        raise ShapeError(f"{message}; operand {at} has shape {shape}")
                    lengths[label], stretches = known * length, True
        numbers = {label: number for number, label in enumerate(lengths)}
        scopes = [tuple([numbers[label] for label in sublist]) for sublist in inputs]
        extents = list(lengths.values())
        if stretches:
            scopes = [_stretched(*pair, extents) for pair in zip(scopes, shapes, strict=True)]
        for label, count in Counter(output).items():
            if label not in numbers or count > 1:
                raise NotationError(f"output label {label} is {'repeated' if count > 1 else 'in no operand'}")
        return cls(scopes, tuple(numbers[label] for label in output), extents, list(lengths))


def _implied(inputs: Sequence[Sublist]) -> Sublist:
    counts = Counter(label for sublist in inputs for label in sublist if label is not Ellipsis)
    try:
        return (..., *sorted(label for label, count in counts.items() if count == 1))  # type: ignore[type-var]
    except TypeError:
        raise NotationError("these labels cannot be sorted, so give the output's sublist too") from None


def _without_ellipses(
    inputs: Sequence[Sublist], output: Sublist, shapes: Sequence[Scope]
) -> tuple[list[Sublist], Sublist]:
    expanded, widest = list(inputs), 0
    for at, (sublist, shape) in enumerate(zip(inputs, shapes, strict=True)):
        has_dots = ... in sublist
        spare = len(shape) - len(sublist) + has_dots
        if spare < 0 or (spare and not has_dots):
            raise ShapeError(f"operand {at} has {len(shape)} axes but {len(shape) - spare} subscripts")
        if has_dots:
            expanded[at], widest = _with_dots(sublist, spare), max(widest, spare)
    if ... in output:
        return expanded, _with_dots(output, widest)
    if widest:
        raise ShapeError(f"an ellipsis stands for {widest} axes of the operands, so the output needs one too")
    return expanded, output


def _with_dots(sublist: Sublist, count: int) -> Sublist:
    if sublist.count(...) > 1:
        raise NotationError("one operand's subscripts can have only one ellipsis")
    at = sublist.index(...)
    return (*sublist[:at], *map(_Dots, range(count, 0, -1)), *sublist[at + 1 :])


def _stretched(scope: Scope, shape: Scope, extents: list[int]) -> Scope:
    """The scope with a new label, which is added to `extents`, on each axis that is shorter than its own."""
    labels = list(scope)
    for axis, length in enumerate(shape):
        if length != shape[scope.index(scope[axis])]:
            raise ShapeError(f"a label is repeated on axes of different lengths in the shape {shape}")
        if length != extents[scope[axis]]:
            labels[axis] = len(extents)
            extents.append(1)
    return tuple(labels)

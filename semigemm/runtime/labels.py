"""Refuses pandas and xarray operands whose labels contradict the statement.

Kernels pair elements by position. So with columns a, b in `A` and the index b, a in `x`, `A[i,k] * x[k]`
would multiply column a by the element that is labelled b.
"""

import sys
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from semigemm.errors import ShapeError
from semigemm.notation.contraction import Contraction, Node
from semigemm.notation.script import Script

_ADVICE = "elements are paired by position: align the operands first, or pass .to_numpy() to drop the labels"


class _Axis(NamedTuple):
    """A labelled axis of an operand, and the index that is its subscript."""

    operand: str
    subscript: Node
    labels: Any  # a pandas Index


def is_labelled(value: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return _has_dimension_names(value) or bool(pandas and isinstance(value, pandas.Series | pandas.DataFrame))


def check_labels(script: Script, arrays: Sequence[tuple[str, Any]]) -> None:
    """`arrays` pairs each labelled array with the name of the operand that it is, or is a field of.

    A temporary has the labels of the indices that are its subscripts.
    """
    labelled = [(name, _labels_of(array)) for name, array in arrays]
    for statement in script.statements:
        longest: dict[str, _Axis] = {}
        for access in statement.accesses[1:] if statement.assignment == ":=" else statement.accesses:
            for array in (array for name, array in arrays if name == access.value):
                if _has_dimension_names(array) and array.ndim == len(access.children):
                    _check_order(statement, access, array.dims)
            for labels in (labels for name, labels in labelled if name == access.value):
                if len(labels) != len(access.children):
                    return  # which binding refuses, with a better message
                for axis in _labelled_axes(statement, access, labels):
                    other = longest.setdefault(axis.subscript.value, axis)
                    _check_agreement(statement, other, axis)
                    longest[axis.subscript.value] = max(other, axis, key=lambda each: len(each.labels))
        if statement.target.value in script.defined:
            axes = (
                longest.get(at.value) if statement.is_index(at) else None for at in statement.target.children
            )
            labelled.append((statement.target.value, [axis and axis.labels for axis in axes]))


def check_square_labels(function: str, array: Any) -> None:
    """Refuses a square matrix whose rows and columns are labelled as different vertices."""
    if not is_labelled(array) or array.ndim < 2:
        return
    rows, columns = _labels_of(array)[-2:]
    if rows is not None and columns is not None and _differ(rows, columns):
        found = f"the rows are {_shown(rows)} and the columns are {_shown(columns)}"
        raise ShapeError(f"{function} needs the same labels on both axes, but {found}\n    {_ADVICE}")


def without_dimension_names(array: Any) -> Any:
    """The array with its labels only, for a function such as `matmul` whose indices are not the user's."""
    if not hasattr(array, "dims") or not _has_dimension_names(array):  # the first test is the quicker
        return array
    if not hasattr(array, "indexes"):  # a Variable, which has no labels
        return array.values
    return array.rename({name: f"dimension {name}" for name in array.dims})


def _has_dimension_names(value: Any) -> bool:
    xarray = sys.modules.get("xarray")
    return xarray is not None and isinstance(value, xarray.DataArray | xarray.Variable)


def _labels_of(array: Any) -> list[Any]:
    """The labels of each axis, or None where it has none."""
    if _has_dimension_names(array):
        return [getattr(array, "indexes", {}).get(name) for name in array.dims]
    return array.axes


def _labelled_axes(statement: Contraction, access: Node, by_axis: Sequence[Any]) -> Iterator[_Axis]:
    """Only a plain index pairs an axis with others: `x[i+1]` and `x[p[i]]` ask for other positions."""
    for subscript, labels in zip(access.children, by_axis, strict=True):
        if labels is not None and statement.is_index(subscript):
            yield _Axis(access.value, subscript, labels)


def _check_agreement(statement: Contraction, first: _Axis, second: _Axis) -> None:
    lengths = len(first.labels), len(second.labels)
    is_stretched = statement.is_einsum and min(lengths) == 1 < max(lengths)
    if not is_stretched and _differ(first.labels, second.labels):
        message = f"the labels along index {first.subscript.value} disagree"
        found = "; ".join(f"{axis.operand} has {_shown(axis.labels)}" for axis in (first, second))
        raise ShapeError(statement.pointing(message, [first.subscript, second.subscript], found, _ADVICE))


def _check_order(statement: Contraction, access: Node, dimensions: tuple[Hashable, ...]) -> None:
    """Refuses dimensions (j, i) or (time, j, i) under the subscripts [i,j] or [t,i,j]."""
    indices = [
        statement.labels.get(node.value, node.value) if statement.is_index(node) else None
        for node in access.children
    ]
    misplaced = [axis for axis, name in enumerate(dimensions) if name != indices[axis] and name in indices]
    if misplaced and {dimensions[axis] for axis in misplaced} == {indices[axis] for axis in misplaced}:
        message = f"{access.value} has the dimensions {dimensions}, which are its indices in another order"
        advice = "axes are taken by position: transpose the array, or pass .to_numpy() to drop the names"
        raise ShapeError(statement.pointing(message, [access.children[axis] for axis in misplaced], advice))


def _differ(first: Any, second: Any) -> bool:
    """Whether the labels differ at a position that both axes have."""
    common = min(len(first), len(second))
    return not first[:common].equals(second[:common])


def _shown(labels: Any) -> str:
    first = ", ".join(map(repr, labels[:6].tolist()))
    return f"[{first}, …]" if len(labels) > 6 else f"[{first}]"

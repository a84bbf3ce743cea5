"""Lets one plan serve every value of an offset, such as the `t` of `y[j] := e[$t,j]`.

The plan is made for the window of `e` that the statement reaches, here one row. A call with a new `t` checks
that the window lies within `e`, and passes its address in place of the array's.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from semigemm.notation.contraction import outside_subscripts
from semigemm.notation.offsets import MovingAxis, moving_axes, shifted
from semigemm.notation.script import Script
from semigemm.problem.operands import Number
from semigemm.runtime.arguments import Arguments, Fields
from semigemm.runtime.bound import Bound, Call, Key, signatures_in
from semigemm.runtime.libraries.base import Signature
from semigemm.scalar import dtypes

Binder = Callable[[Script, Key], Call]
_MOST_SHAPES = 64  # whose windows one program keeps


class Offsets:
    """A lone statement's offsets, and its `Sliding` call for each signature of the other operands."""

    def __init__(self, script: Script) -> None:
        self._script = script
        self._axes = moving_axes(script.statements[0]) if len(script.statements) == 1 else []
        self.names = frozenset(name for axis in self._axes for name in axis.steps)
        roots = (root for s in script.statements for root in (s.term, *s.finalisers)) if self.names else ()
        self._valued = {node.value for root in roots for node in root.walk(outside_subscripts)}
        self._calls: dict[Hashable, Sliding] = {}

    def call(self, arguments: Arguments, bind: Callable[..., Call], *context: Hashable) -> Call:
        """`bind` takes a script, a key and the context. What it gives serves only these very values."""
        key = context, *((name, self._planned_for(name, described)) for name, described in arguments.key)
        if found := self._calls.get(key):
            return found
        whole = bind(self._script, arguments.key, *context)
        if not _can_slide(whole.bound, self._axes, arguments):
            return whole
        if len(self._calls) >= _MOST_SHAPES:
            self._calls.clear()
        found = self._calls[key] = Sliding(
            whole.bound, self._axes, arguments, lambda s, k: bind(s, k, *context)
        )
        return found

    def _planned_for(self, name: str, described: Hashable) -> Hashable:
        """What a plan depends on: of an offset nothing, or its bounds if it is also used as a value."""
        if name in self.names and isinstance(described, Number) and described.value is not None:
            return described.bounds if name in self._valued else None
        return described


class _Window(NamedTuple):
    """The part of one array's axis that a call reaches. It starts at `origin` plus the offsets' steps."""

    name: str
    axis: int
    origin: int
    steps: Mapping[str, int]
    width: int
    last_start: int
    stride: int  # in bytes


class Sliding:
    """Makes the call that `whole` is, for any values of the offsets, with one plan for the windows."""

    def __init__(self, whole: Bound, axes: Sequence[MovingAxis], arguments: Arguments, bind: Binder) -> None:
        self.bound, (statement,), key = whole, whole.script.statements, arguments.key
        self._bind, self._windows = bind, []
        self._is_tracked = any(signature.tracked for signature in whole.signatures.values())
        signatures, origins = dict(whole.signatures), {}
        for moving in axes:
            axis, reach = moving.axis, _reach(moving, _ranges(whole), arguments.scalars)
            origins.update(dict.fromkeys(moving.subscripts, reach.start))
            origin = reach.start - _shift(moving.steps, arguments.scalars)
            for name in (name for name, array in whole.arrays.items() if array.operand == moving.operand):
                signature, width = signatures[name], len(reach)
                stride = signature.strides[axis] * dtypes.itemsize(signature.dtype)
                last_start = signature.shape[axis] - width
                self._windows.append(_Window(name, axis, origin, moving.steps, width, last_start, stride))
                shape = (*signature.shape[:axis], width, *signature.shape[axis + 1 :])
                signatures[name] = signature._replace(shape=shape)
        self._windowed = bind(
            replace(whole.script, statements=(shifted(statement, origins),)),
            _with_signatures(key, signatures),
        )

    def __call__(self, arguments: Arguments) -> Any:
        return self.resolved(arguments)(arguments)

    def resolved(self, arguments: Arguments) -> Call:
        """Points the arguments at the windows."""
        starts = []
        for window in self._windows:
            starts.append(window.origin + _shift(window.steps, arguments.scalars))
            if not 0 <= starts[-1] <= window.last_start:  # binding then raises, or narrows a range
                return self._bind(self.bound.script, arguments.key).resolved(arguments)
        for window, start in zip(self._windows, starts, strict=True):
            arguments.addresses[window.name] += start * window.stride
            if self._is_tracked:  # autograd works on tensors, not on addresses
                box = (*[slice(None)] * window.axis, slice(start, start + window.width))
                arguments.owners[window.name] = arguments.owners[window.name][box]
        return self._windowed.resolved(arguments)


def _can_slide(whole: Bound, axes: Sequence[MovingAxis], arguments: Arguments) -> bool:
    signatures = signatures_in(arguments.key).values()
    if whole.has_recurrence:
        return False
    if whole.request.gradients or any(signature.device == "dask" for signature in signatures):
        return False
    is_tracked = any(signature.tracked for signature in signatures)
    if is_tracked and not all(hasattr(owner, "__getitem__") for owner in arguments.owners.values()):
        return False
    written = {keyword for keyword, _ in whole.given_outputs.values()}
    if (is_tracked or whole.request.arg) and any(axis.operand in written for axis in axes):
        return False  # the gradient and the winners have the whole output's shape
    settled = _settled(whole)
    return all(
        form.scalars.keys() <= arguments.scalars.keys() and settled.issuperset(form.indices.coefficients)
        for axis in axes
        for form in axis.subscripts.values()
    )


def _ranges(bound: Bound) -> dict[str, range]:
    starts, extents = bound.problems[0].starts, bound.problems[0].extents
    return {name: range(start, start + extents[name]) for name, start in starts.items()}


def _settled(bound: Bound) -> set[str]:
    """The indices whose ranges no offset has narrowed: those that are given, or that fill an axis."""
    (statement,), ranges = bound.script.statements, _ranges(bound)
    shapes = {array.operand: array.shape for array in bound.arrays.values()}
    settled = {given.index.value for given in statement.ranges}
    for access in statement.accesses[1:] if statement.assignment == ":=" else statement.accesses:
        for subscript, length in zip(access.children, shapes.get(access.value, ()), strict=True):
            if statement.is_index(subscript) and ranges[subscript.value] == range(length):
                settled.add(subscript.value)
    return {name for name in settled if ranges[name]}


def _shift(steps: Mapping[str, int], scalars: Mapping[str, int]) -> int:
    return sum(step * scalars[name] for name, step in steps.items())


def _reach(moving: MovingAxis, ranges: Mapping[str, range], scalars: Mapping[str, int]) -> range:
    """The positions from the first to the last that the axis's subscripts take."""
    forms = moving.subscripts.values()
    ends = [end + _shift(form.scalars, scalars) for form in forms for end in form.indices.bounds(ranges)]
    return range(min(ends), max(ends) + 1)


def _with_signatures(key: Key, signatures: Mapping[str, Signature]) -> Key:
    """The key, with these signatures for its arrays."""
    return tuple(
        (name, Fields(tuple((field, signatures[field]) for field, _ in described.signatures)))
        if isinstance(described, Fields)
        else (name, signatures.get(name, described))
        for name, described in key
    )

"""Translates subscripts, margins and the ends of ranges."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Protocol

from semigemm.errors import DomainError, NotationError, OutOfBoundsError
from semigemm.notation.contraction import (
    Contraction,
    Node,
    counts_back,
    counts_from_end,
    is_boundary,
    is_hole,
)
from semigemm.problem.arithmetic import Arithmetic
from semigemm.problem.boundaries import within_axis
from semigemm.problem.operands import Operand, arrays_of
from semigemm.problem.problem import Check
from semigemm.problem.ranges import Use
from semigemm.scalar import dtypes
from semigemm.scalar.affine import Affine, affine, size
from semigemm.scalar.build import FALSE, TRUE, apply, cast, const, substitute
from semigemm.scalar.expr import Expr, indices_in, is_load, walk


class Scope(Protocol):
    """What a subscript needs from the `Translator` of its statement, which documents each member."""

    statement: Contraction
    operands: Mapping[str, Operand]
    positions: Arithmetic
    ranges: Mapping[str, range]
    loops: Mapping[str, range]
    dependent: frozenset[str]
    unfitted: frozenset[Node]
    masks: list[Expr]
    zeros: Mapping[str, tuple[complex, ...]]

    def value(self, root: Node, *, subscript: bool) -> tuple[Expr, ...]: ...
    def index(self, name: str) -> Expr: ...
    def check(self, check: Check) -> None: ...
    def always_reads(self, access: Node) -> bool: ...
    def blaming(self, part: Node) -> AbstractContextManager[None]: ...


def integer(translator: Scope, root: Node, what: str = "a subscript") -> Expr:
    value, *fields = translator.value(root, subscript=True)
    if fields or not dtypes.is_integer(value.dtype):
        message = f"{what} must be an integer, but this one is {'a tuple' if fields else value.dtype}"
        error = DomainError if is_load(value) else NotationError
        raise error(translator.statement.pointing(message, [root]))
    return value


def constant(translator: Scope, root: Node, what: str) -> int:
    """A margin, or the end of a fixed range."""
    if not has_array(root):
        value = integer(translator, root, what)
        with translator.blaming(root):
            value = with_sizes_known(value)
        if value.op == "const" and abs(value.value) < 2**62:
            return value.value
    message = f"{what} must be made of numbers and scalars, and be below 2**62"
    raise NotationError(translator.statement.pointing(message, [root]))


def with_sizes_known(value: Expr) -> Expr:
    return substitute([value], {e: const(e.value[1]) for e in walk([value]) if e.op == "size"})[0]


def margins(translator: Scope, pad: Node) -> tuple[int, int]:
    if len(pad.children) not in (2, 3):
        message = "pad takes a subscript and its margins, as in pad(i+a, 2) or pad(i+a, 1, 3)"
        raise NotationError(translator.statement.pointing(message, [pad]))
    low, high = (constant(translator, pad.children[at], "a margin") for at in (1, -1))
    if min(low, high) < 0:
        raise NotationError(translator.statement.pointing("a margin cannot be negative", pad.children[1:]))
    return low, high


def position(translator: Scope, access: Node, axis: int, length: int) -> Expr:
    """A subscript, kept within an axis of this length unless that is empty."""
    statement, subscript = translator.statement, access.children[axis]
    if statement.is_index(subscript):
        stretched = statement.is_einsum and len(translator.ranges[subscript.value]) != length
        return const(0) if stretched else translator.index(subscript.value)
    if is_hole(subscript):
        return const(0)
    boundary = subscript.value if is_boundary(subscript, translator.operands) else None
    wanted = integer(translator, subscript.children[0] if boundary else subscript)
    extent = size(f"{access.value}.shape[{axis}]", length)
    if counts_from_end(subscript):
        return apply("add", extent, wanted)
    is_inferred = _is_kept_in_bounds(translator, access, axis, wanted, length)
    if not boundary and is_inferred:
        return wanted
    with translator.blaming(subscript):
        translator.positions.exact(wanted)  # refuses an affine form that passes int64

    def within(low: int, high: int) -> Expr:
        end = size(f"{access.value}.shape[{axis}]+{high}", length + high)
        return apply("and", apply("le", -low, wanted), apply("lt", wanted, end))

    message = f"this subscript of {access.value} leaves its axis, which has length {length}"
    if boundary == "pad":
        translator.masks.append(within(0, 0) if length else FALSE)
    elif (
        not length
        and translator.always_reads(access)
        and all(translator.ranges[name] for name in indices_in([wanted]))
    ):
        raise OutOfBoundsError(statement.pointing(message, [subscript]))
    always_lands = boundary in ("mod", "clamp", "reflect") and length > 0
    if not (always_lands or (boundary == "pad" and is_inferred)):
        outside = apply("not", within(*(margins(translator, subscript) if boundary == "pad" else (0, 0))))
        translator.check(Check(outside, OutOfBoundsError, statement.pointing(message, [subscript]), wanted))
    inside = within_axis(boundary, wanted, access.value, axis, length)
    return inside if inside.dtype == "int" else cast(inside, "int64")


def position_counted_back(translator: Scope, access: Node, axis: int, length: int) -> tuple[Expr, Expr]:
    """A subscript such as `-2` or `L[b]-1`, and the condition that it is not before the start of the axis."""
    subscript, back = access.children[axis], counts_back(access.children[axis])
    if counts_from_end(subscript):
        return (position(translator, access, axis, length), TRUE) if back <= length else (const(0), FALSE)
    wanted, given = integer(translator, subscript), integer(translator, subscript.children[0])
    end = size(f"{access.value}.shape[{axis}]+{back}", length + back)
    outside = apply("or", apply("lt", given, 0), apply("le", end, given))
    message = f"this subscript of {access.value} leaves its axis, which has length {length}"
    translator.check(
        Check(outside, OutOfBoundsError, translator.statement.pointing(message, [subscript]), wanted)
    )
    if not length:
        return const(0), FALSE
    at = apply("sub", cast(apply("min", apply("max", given, 0), end), "int64"), back)  # which cannot overflow
    last = size(f"{access.value}.last[{axis}]", length - 1)
    return apply("min", apply("max", at, 0), last), apply("le", 0, at)


def _is_kept_in_bounds(translator: Scope, access: Node, axis: int, wanted: Expr, length: int) -> bool:
    """Whether a subscript needs no check, since the ranges of its indices were made to fit it."""
    if not (form := affine(wanted)):
        return False
    if (
        translator.dependent.isdisjoint(form.coefficients)
        and access.children[axis] not in translator.unfitted
    ):
        return True
    low, high = form.bounds(translator.loops)
    return access is not translator.statement.target and low >= 0 and high < length


def affine_uses(translator: Scope, accesses: Iterable[Node]) -> Iterator[Use]:
    """The subscripts of these arrays that ranges are inferred from."""
    statement = translator.statement
    for access in (access for access in accesses if access.children):
        shape = arrays_of(translator.operands[access.value])[0].shape
        for subscript, length in zip(access.children, shape, strict=True):
            if statement.is_index(subscript):
                yield Use(access, subscript, shape, Affine(0, {subscript.value: 1}), range(length))
                continue
            if access.value in translator.zeros and counts_back(subscript):
                continue
            padded = is_boundary(subscript) and subscript.value == "pad"
            low, high = margins(translator, subscript) if padded else (0, 0)
            low = length if counts_from_end(subscript) else low
            inner = subscript.children[0] if padded else subscript
            shifted = access is statement.target and without_hole(subscript)
            if not (
                shifted or is_hole(subscript) or is_boundary(inner, translator.operands) or has_array(inner)
            ) and (form := affine(integer(translator, inner))):
                yield Use(access, subscript, shape, form, range(-low, length + high))


def without_hole(subscript: Node) -> Node | None:
    """The `i` of `i+_`."""
    if subscript.kind == "operator" and subscript.value == "+" and len(subscript.children) == 2:
        rest = [child for child in subscript.children if not is_hole(child)]
        return rest[0] if len(rest) == 1 else None
    return None


def has_array(root: Node) -> bool:
    return any(node.kind == "access" for node in root.walk())

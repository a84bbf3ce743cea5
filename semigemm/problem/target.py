"""Binds the left side of a statement."""

from semigemm.errors import DomainError, NotationError, ShapeError
from semigemm.notation.contraction import Contraction, Node, counts_from_end, is_boundary, is_hole
from semigemm.problem.lengths import UNMEASURED
from semigemm.problem.operands import Array, arrays_of
from semigemm.problem.ranges import is_empty
from semigemm.problem.subscripts import integer, position, without_hole
from semigemm.problem.translate import Translator
from semigemm.scalar import dtypes
from semigemm.scalar.affine import affine, size
from semigemm.scalar.build import apply
from semigemm.scalar.expr import Expr
from semigemm.semiring.accumulator import Element


def output_subscripts(translator: Translator) -> tuple[tuple[Expr, ...], tuple[int, ...]]:
    """The output's subscripts and its shape."""
    statement, target = translator.statement, translator.statement.target
    given = None if statement.assignment == ":=" else arrays_of(translator.operands[target.value])[0].shape
    subscripts, shape = [], []
    for axis, subscript in enumerate(target.children):
        shifted = without_hole(subscript)
        length = _new_length(translator, axis) if given is None else given[axis]
        if length is not None and not shifted:
            subscripts.append(position(translator, target, axis, length))
            shape.append(length)
            continue
        wanted = None if _needs_length(translator, subscript) else integer(translator, shifted or subscript)
        if wanted is None or not (form := affine(wanted)):
            message = "the length of this axis cannot be inferred from its subscript"
            advice = f"pass an array as {target.value}=…, and write = or += instead of :="
            raise NotationError(statement.pointing(message, [subscript], advice))
        low, high = (0, -1) if is_empty(form, translator.loops) else form.bounds(translator.loops)
        if low and not shifted:
            message = f"a new array starts at 0, but this subscript starts at {low}"
            name = next(iter(form.coefficients), "i")
            advice = f"add +_ to shift it to 0, as in {target.value}[{name}+_], or give {name} a range"
            raise ShapeError(statement.pointing(message, [subscript], advice))
        shape.append(high - low + 1)
        if given is not None and given[axis] != shape[-1]:
            message = f"this subscript covers {shape[-1]} positions, but the axis has length {given[axis]}"
            raise ShapeError(statement.pointing(message, [subscript], f"{target.value} has shape {given}"))
        subscripts.append(apply("sub", wanted, size(f"shift {axis}", low)) if low else wanted)
    return tuple(subscripts), tuple(shape)


def _needs_length(translator: Translator, subscript: Node) -> bool:
    return is_boundary(subscript, translator.operands) or counts_from_end(subscript)


def _new_length(translator: Translator, axis: int) -> int | None:
    """The length of a new output's axis, where that does not follow from the ranges of its indices."""
    statement = translator.statement
    subscript, measured = statement.target.children[axis], statement.lengths.get(axis)
    if is_hole(subscript):
        return 1
    if statement.is_index(subscript) or _needs_length(translator, subscript) or without_hole(subscript):
        return None
    if measured == UNMEASURED:
        raise ShapeError(statement.pointing("this position is too large for any array", [subscript]))
    if measured is None and not affine(integer(translator, subscript)):
        return UNMEASURED
    return measured


def output_arrays(
    translator: Translator, result: Element, shape: tuple[int, ...], sums: bool
) -> tuple[Array, ...]:
    """An array for each field of the result. A new one's name has a prime, since an input may share it."""
    statement, promotion = translator.statement, translator.promotion
    name, fields = statement.target.value, promotion.semiring.fields
    if statement.assignment == ":=":
        names = [f"{name}'.{field}" for field in fields] if fields and len(result) > 1 else [f"{name}'"]
        stored = (promotion.stored(at if len(result) > 1 else None, v, sums) for at, v in enumerate(result))
        pairs, field_of = zip(names, stored, strict=True), f"{name}'" if len(names) > 1 else ""
        return tuple(Array.contiguous(own, dtype, shape, field_of) for own, dtype in pairs)
    given = arrays_of(translator.operands[name])
    if len(given) != len(result) or (statement.assignment == "+=" and len(result) != len(promotion.base)):
        message = f"the result has {len(result)} fields, and {name} must be a tuple of as many arrays"
        raise ShapeError(statement.pointing(message, [statement.target]))
    for array, value in zip(given, result, strict=True):
        if dtypes.kind(value.dtype) > max(dtypes.kind(array.dtype), 1):  # an integer is checked instead
            found = dtypes.WEAK.get(value.dtype, value.dtype)
            message = f"the {found} result cannot be written into {array.dtype}"
            raise DomainError(statement.pointing(message, [statement.target]))
        _check_distinct(statement, array)
    return tuple(given)


def _check_distinct(statement: Contraction, array: Array) -> None:
    reach = 0
    for stride, length in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if length > 1 and stride <= reach and 0 not in array.shape:
            message = f"{array.name} cannot be written to: some of its elements may share memory"
            raise ShapeError(
                statement.pointing(message, [statement.target], f"its strides are {array.strides}")
            )
        reach += stride * (length - 1)

"""Makes a `Problem` of a statement and its operands."""

from collections.abc import Iterator, Mapping

from semigemm.errors import DomainError, NotationError, ShapeError
from semigemm.notation.contraction import HOLE, Contraction, Node, outside_subscripts
from semigemm.problem.operands import Array, Number, Operand, arrays_of
from semigemm.problem.problem import Check, Factor, Problem, result_variables
from semigemm.problem.ranges import Use, infer_ranges, is_empty
from semigemm.problem.translate import Translator, is_boundary
from semigemm.problem.validate import check_operands
from semigemm.scalar import dtypes
from semigemm.scalar.affine import Affine, affine, size
from semigemm.scalar.build import FALSE, all_of, apply
from semigemm.scalar.expr import Expr
from semigemm.semiring.accumulator import Element
from semigemm.semiring.algebra import Algebra, algebra_for
from semigemm.semiring.catalogue import REDUCERS
from semigemm.semiring.definition import Semiring

_LONGEST_TITLE = 200


def bind(
    statement: Contraction, operands: Mapping[str, Operand], semiring: Semiring, dtype: str | None
) -> Problem:
    """Raises, with a caret, if the operands do not fit the statement."""
    check_operands(statement, operands)
    base = _base_dtypes(statement, operands, semiring, dtype)
    translator = Translator(statement, operands, semiring, base)
    explicit = {
        given.index.value: range(
            *(translator.constant(end, "a range's end") for end in (given.start, given.stop))
        )
        for given in statement.ranges
    }
    translator.ranges = ranges = infer_ranges(statement, explicit, list(_affine_uses(translator)))
    subscripts, shape = _target(translator)
    algebra, factors = _factors(translator, forced=dtype is not None)
    finaliser = _finaliser(translator, algebra)
    result = finaliser or result_variables(algebra)
    title = " ".join(statement.text[:_LONGEST_TITLE].split()) + "…" * (len(statement.text) > _LONGEST_TITLE)
    return Problem(
        title=title if statement.reducer else f"{title}   over {semiring.name}",
        extents={name: len(span) for name, span in ranges.items()},
        starts={name: span.start for name, span in ranges.items()},
        free=statement.free,
        reduced=statement.reduced,
        algebra=algebra,
        factors=factors,
        finaliser=finaliser,
        outputs=_outputs(translator, result, shape, forced=dtype is not None),
        subscripts=subscripts,
        assignment=statement.assignment,
        checks=tuple(dict.fromkeys(translator.checks)),
    )


def _base_dtypes(
    statement: Contraction, operands: Mapping[str, Operand], semiring: Semiring, dtype: str | None
) -> list[str]:
    """For each field, `numpy.result_type` of the arrays that are used as values, the output included."""
    nodes = [
        node for root in (statement.term, *statement.finalisers) for node in root.walk(outside_subscripts)
    ]
    values = [
        operands[n.value]
        for n in nodes
        if n.value in statement.mentions and n.value in operands and not _is_index(statement, n)
    ]
    inputs = [arrays for arrays in map(arrays_of, values) if arrays]
    output = [] if statement.assignment == ":=" else arrays_of(operands[statement.target.value])
    base = []
    for at, zero in enumerate(semiring._zero):
        found = [arrays[at].dtype for arrays in inputs if at < len(arrays)]
        if at < len(output) and len(output) == len(semiring._zero):
            # An integer's zero is the dtype's limit, which would be a finite number as a float.
            integers = found and all(map(dtypes.is_integer, found)) and abs(zero) == float("inf")
            found += [] if integers else [output[at].dtype]
        if not found:
            found = ["float64"] if at else [v.dtype for v in values if isinstance(v, Number)] or ["bool"]
        common = dtypes.promote(*found)
        if dtype and not at and dtypes.is_complex(common) and not dtypes.is_complex(dtype):
            raise DomainError(f"dtype={dtype} would drop the imaginary parts of {common} operands")
        overridden = dtype and (
            not at
            or (
                len(inputs) and dtypes.kind(common) == dtypes.kind(dtype) and any(at < len(a) for a in inputs)
            )
        )
        base.append(dtype if dtype and overridden else dtypes.WEAK.get(common, common))
    return base


def _is_index(statement: Contraction, node: Node) -> bool:
    return node.kind == "name" and node.value in statement.indices


def _without_hole(subscript: Node) -> Node | None:
    """The `i` of `i+_`."""
    if subscript.kind == "operator" and subscript.value == "+" and len(subscript.children) == 2:
        rest = [child for child in subscript.children if not (child.kind == "name" and child.value == HOLE)]
        return rest[0] if len(rest) == 1 else None
    return None


def _affine_uses(translator: Translator) -> Iterator[Use]:
    statement = translator.statement
    for access in statement.accesses[statement.assignment == ":=" :]:
        if not access.children:
            continue
        shape = arrays_of(translator.operands[access.value])[0].shape
        for subscript, length in zip(access.children, shape, strict=True):
            if _is_index(statement, subscript):
                yield Use(access, subscript, shape, Affine(0, {subscript.value: 1}), range(length))
                continue
            padded = is_boundary(subscript) and subscript.value == "pad"
            low, high = translator.margins(subscript) if padded else (0, 0)
            inner = subscript.children[0] if padded else subscript
            shifted = access is statement.target and _without_hole(subscript)
            if not shifted and not is_boundary(inner) and not any(n.kind == "access" for n in inner.walk()):
                position = affine(translator.integer(inner, "a subscript"))
                if position:
                    yield Use(access, subscript, shape, position, range(-low, length + high))


def _target(translator: Translator) -> tuple[tuple[Expr, ...], tuple[int, ...]]:
    """The output's subscripts and shape."""
    statement, target = translator.statement, translator.statement.target
    given = None if statement.assignment == ":=" else arrays_of(translator.operands[target.value])[0].shape
    loops = {name: range(len(span)) for name, span in translator.ranges.items()}
    subscripts, shape = [], []
    for axis, subscript in enumerate(target.children):
        inner = _without_hole(subscript)
        if given is not None and not inner:
            subscripts.append(translator.position(target, axis, given[axis]))
            shape.append(given[axis])
            continue
        wanted = None if is_boundary(subscript) else translator.integer(inner or subscript, "a subscript")
        if wanted is None or not (position := affine(wanted)):
            message = "the length of this axis cannot be inferred from its subscript"
            advice = f"pass an array as {target.value}=…, and write = or += instead of :="
            raise NotationError(statement.pointing(message, [subscript], advice))
        low, high = (0, -1) if is_empty(position, loops) else position.bounds(loops)
        if low and not inner:
            message = f"a new array starts at 0, but this subscript starts at {low}"
            advice = (
                f"add +_ to shift it to 0, as in {target.value}[{next(iter(position.coefficients), 'i')}+_]"
            )
            raise ShapeError(statement.pointing(message, [subscript], advice))
        if given is not None and given[axis] != high - low + 1:
            message = (
                f"this subscript covers {high - low + 1} positions, but the axis has length {given[axis]}"
            )
            raise ShapeError(statement.pointing(message, [subscript], f"{target.value} has shape {given}"))
        subscripts.append(apply("sub", wanted, size(f"shift {axis}", low)) if low else wanted)
        shape.append(high - low + 1)
    return tuple(subscripts), tuple(shape)


def _factors(translator: Translator, forced: bool) -> tuple[Algebra, tuple[Factor, ...]]:
    statement, semiring = translator.statement, translator.semiring
    if not statement.reducer:
        nodes = statement.term.terms("*", "⊗")
    elif statement.reducer.value == "max" and translator.base[0].startswith("uint"):
        nodes = [statement.term]  # as a semiring's zero, an unsigned 0 would absorb the sum
    else:
        nodes = statement.term.terms(REDUCERS[statement.reducer.value][1] or "")
    elements, masks = [], []
    for node in nodes:  # the first factor also takes the masks of the output's subscripts
        elements.append(translator.value(node))
        masks.append(translator.masks)
        translator.masks = []
    if any(len(element) not in (1, len(translator.base)) for element in elements):
        raise NotationError(statement.pointing(f"this is not an element of {semiring.name}", nodes[:1]))
    if (
        semiring._plus.operation in ("and", "or")
        and not forced
        and all(e[0].dtype == "bool" for e in elements)
    ):
        translator.base = ["bool"]
    algebra = algebra_for(semiring, tuple(translator.base)) if forced else translator.algebra(elements)
    factors = []
    for node, element, translator.masks in zip(nodes, elements, masks, strict=True):
        factors.append(Factor(translator.admit(element, algebra, node), all_of(translator.masks)))
        if not statement.reducer:
            _check_sign(translator, factors[-1], node)
    translator.masks = []
    return algebra.without_times() if len(factors) == 1 else algebra, tuple(factors)


def _check_sign(translator: Translator, factor: Factor, origin: Node) -> None:
    """Multiplying by a negative number reverses the order, so it distributes over neither max nor min."""
    semiring, value = translator.semiring, factor.element[0]
    if semiring._plus.operation in ("max", "min") and semiring._times.operation == "mul":
        negative = FALSE if value.dtype.startswith(("uint", "bool")) else apply("lt", value, 0)
        if negative is not FALSE:
            message = translator.statement.pointing(f"{semiring.name} takes no negative values", [origin])
            translator.checks.append(Check(all_of([negative, factor.valid]), DomainError, message))


def _finaliser(translator: Translator, algebra: Algebra) -> Element | None:
    statement, result = translator.statement, result_variables(algebra)
    for finaliser in statement.finalisers:
        result = translator.value(finaliser, hole=result)
        if translator.masks:
            raise NotationError(
                statement.pointing("a finaliser has no terms for pad to leave out", [finaliser])
            )
        if len(result) not in (1, len(algebra.dtypes)):
            raise NotationError(
                statement.pointing("a finaliser must give a number or an element", [finaliser])
            )
    return result if statement.finalisers else None


def _outputs(
    translator: Translator, result: Element, shape: tuple[int, ...], forced: bool
) -> tuple[Array, ...]:
    statement, fields = translator.statement, translator.semiring.fields
    name = statement.target.value
    if statement.assignment == ":=":
        outputs = []
        for at, (value, base) in enumerate(zip(result, translator.base, strict=False)):
            dtype = dtypes.WEAK.get(value.dtype, value.dtype)
            kept = (
                dtype == dtypes.computed_in(base)
                or dtype == "bool"
                or (forced and dtypes.kind(dtype) <= dtypes.kind(base))
            )
            suffix = f".{fields[at]}" if fields and len(result) > 1 else ""
            outputs.append(Array.contiguous(f"{name}'{suffix}", base if kept else dtype, shape))
        return tuple(outputs)
    given = arrays_of(translator.operands[name])
    if len(given) != len(result) or (statement.assignment == "+=" and len(result) != len(translator.base)):
        message = f"the result has {len(result)} fields, and {name} must be a tuple of as many arrays"
        raise ShapeError(statement.pointing(message, [statement.target]))
    for array, value in zip(given, result, strict=True):
        if dtypes.kind(value.dtype) > dtypes.kind(array.dtype):
            message = (
                f"a {dtypes.WEAK.get(value.dtype, value.dtype)} result cannot be written into {array.dtype}"
            )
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

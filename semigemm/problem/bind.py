"""Makes a `Problem` of a statement and its operands."""

from collections.abc import Mapping
from dataclasses import replace

from semigemm.errors import DomainError, NotationError
from semigemm.notation.contraction import Contraction, Node
from semigemm.problem.guards import integer_guards
from semigemm.problem.operands import Array, Operand
from semigemm.problem.problem import Check, Factor, Problem, result_variables
from semigemm.problem.promotion import Promotion
from semigemm.problem.ranges import infer_ranges
from semigemm.problem.sentinels import picks
from semigemm.problem.subscripts import affine_uses, constant
from semigemm.problem.target import output_arrays, output_subscripts
from semigemm.problem.translate import Translator
from semigemm.problem.validate import check_operands
from semigemm.scalar import dtypes
from semigemm.scalar.build import FALSE, TRUE, all_of, apply, cast
from semigemm.scalar.expr import Expr, variables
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
    translator = Translator(statement, operands, Promotion.of(statement, operands, semiring, dtype))
    explicit = {
        given.index.value: range(*(constant(translator, end, "a range's end") for end in given.ends))
        for given in statement.ranges
    }
    translator.ranges = ranges = infer_ranges(statement, explicit, list(affine_uses(translator)))
    subscripts, shape = output_subscripts(translator)
    _guard(translator, statement.target, subscripts)
    algebra, factors = _factors(translator)
    finaliser = _finaliser(translator, algebra)
    outputs = output_arrays(translator, finaliser or _unfinalised(algebra), shape)
    if finaliser:
        finaliser = tuple(
            _as_stored(at, *pair, algebra) for at, pair in enumerate(zip(finaliser, outputs, strict=True))
        )
        _guard(translator, statement.finalisers[-1], finaliser)
    title = " ".join(statement.text[:_LONGEST_TITLE].split()) + "…" * (len(statement.text) > _LONGEST_TITLE)
    return Problem(
        title=title if statement.reducer else f"{title} over {semiring.name}",
        extents={name: len(span) for name, span in ranges.items()},
        starts={name: span.start for name, span in ranges.items()},
        free=statement.free,
        reduced=statement.reduced,
        algebra=algebra,
        factors=factors,
        finaliser=finaliser,
        outputs=outputs,
        subscripts=subscripts,
        assignment=statement.assignment,
        checks=tuple(dict.fromkeys(translator.checks)),
    )


def _factor_nodes(statement: Contraction, dtype: str) -> list[Node]:
    if not statement.reducer:
        return statement.term.terms("*", "⊗")
    if statement.reducer.value == "max" and dtype.startswith("uint"):
        return [statement.term]  # as a semiring's zero, an unsigned 0 would absorb the sum
    return statement.term.terms(REDUCERS[statement.reducer.value][1] or "")


def _factors(translator: Translator) -> tuple[Algebra, tuple[Factor, ...]]:
    statement, promotion, semiring = translator.statement, translator.promotion, translator.promotion.semiring
    nodes = _factor_nodes(statement, promotion.base[0])
    elements, masks = [], []
    for node in nodes:  # the first factor also takes the masks of the output's subscripts
        elements.append(translator.value(node))
        if len(elements[-1]) not in (1, len(promotion.base)):
            raise NotationError(statement.pointing(f"this is not an element of {semiring.name}", [node]))
        masks.append(translator.masks)
        translator.masks = []
    logical = semiring._plus.operation in ("and", "or") and all(e[0].dtype == "bool" for e in elements)
    if logical and not promotion.forced:
        translator.promotion = promotion = replace(promotion, base=("bool",))
    with translator.blaming(statement.reducer or nodes[0]):
        algebra = algebra_for(semiring, promotion.base) if promotion.forced else promotion.algebra(elements)
    algebra, factors = algebra.without_times() if len(nodes) == 1 else algebra, []
    for node, element, translator.masks in zip(nodes, elements, masks, strict=True):
        factors.append(Factor(translator.admitted(element, algebra, node), all_of(translator.masks)))
        _guard(translator, node, *factors[-1])
        if not statement.reducer:
            _check_sign(translator, factors[-1], node)
    translator.masks = []
    return algebra, tuple(factors)


def _guard(translator: Translator, origin: Node, element: Element, valid: Expr = TRUE) -> None:
    with translator.blaming(origin):
        translator.checks += integer_guards(translator.statement, origin, translator.loops, element, valid)


def _check_sign(translator: Translator, factor: Factor, origin: Node) -> None:
    """Multiplying by a negative number reverses the order, so it distributes over neither max nor min."""
    semiring, value = translator.promotion.semiring, factor.element[0]
    if semiring._plus.operation in ("max", "min") and semiring._times.operation == "mul":
        negative = FALSE if value.dtype.startswith(("uint", "bool")) else apply("lt", value, 0)
        if negative is not FALSE:
            message = translator.statement.pointing(f"{semiring.name} takes no negative values", [origin])
            translator.checks.append(Check(all_of([negative, factor.valid]), DomainError, message))


def _unfinalised(algebra: Algebra) -> Element:
    """The result's fields. One that is worked in booleans fits any output, whatever the inputs' dtype."""
    pairs = zip(algebra.dtypes, algebra.working, strict=True)
    return variables("r", ("bool" if working == "bool" else dtype for dtype, working in pairs))


def _as_stored(at: int, value: Expr, output: Array, algebra: Algebra) -> Expr:
    """A weak integer takes the output's dtype, which it must fit. A zero passed on stays the zero."""
    dtype = dtypes.computed_in(output.dtype)
    if value.dtype == "int":
        return cast(value, dtype)
    widens = dtypes.is_float(dtype) or dtypes.promote(value.dtype, dtype) == dtype
    if widens and dtypes.is_integer(value.dtype) and picks(value, result_variables(algebra)[at]):
        return algebra.convert(at, value, dtype)
    return value


def _finaliser(translator: Translator, algebra: Algebra) -> Element | None:
    statement, result = translator.statement, result_variables(algebra)
    if not statement.finalisers:
        return None
    for finaliser in statement.finalisers:
        result = translator.value(finaliser, hole=result)
        with translator.blaming(finaliser):
            if translator.masks:
                raise NotationError("a finaliser has no terms for pad to leave out")
            if len(result) not in (1, len(algebra.dtypes)):
                raise NotationError("a finaliser must give a number or an element")
    promotion = translator.promotion
    return tuple(
        promotion.widened(x) if promotion.keeps_digits([x]) and x.op != "load" else x for x in result
    )

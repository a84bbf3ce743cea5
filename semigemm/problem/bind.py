"""Makes a `Problem` of a statement and its operands."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce

from semigemm.errors import DomainError, NotationError
from semigemm.notation.contraction import Contraction, Node
from semigemm.problem.dependent import dependent_ranges, ends_to_measure, holder, masks_of, reach, within
from semigemm.problem.operands import Operand, arrays_of
from semigemm.problem.problem import Check, Factor, Problem, is_scatter, result_variables
from semigemm.problem.promotion import Promotion
from semigemm.problem.ranges import infer_ranges
from semigemm.problem.ranks import check_count
from semigemm.problem.subscripts import affine_uses, constant
from semigemm.problem.target import output_arrays, output_subscripts
from semigemm.problem.translate import Translator
from semigemm.problem.validate import check_operands
from semigemm.scalar import dtypes
from semigemm.scalar.bounds import Bounds, bounds_of
from semigemm.scalar.build import TRUE, apply, cast, const, where
from semigemm.scalar.dtypes import EXACT
from semigemm.scalar.expr import Expr, indices_in, is_load
from semigemm.scalar.machine import both
from semigemm.semiring.accumulator import Element
from semigemm.semiring.algebra import Algebra, algebra_for, multiply
from semigemm.semiring.catalogue import LOGICAL, ORDERED_LOGIC, REDUCERS
from semigemm.semiring.definition import Semiring

_LONGEST_TITLE = 200


def bind(
    statement: Contraction,
    operands: Mapping[str, Operand],
    semiring: Semiring,
    dtype: str | None,
    pad: Expr | None,
    arg: bool,
    made: Mapping[str, Bounds],
    zeros: Mapping[str, tuple[complex, ...]],
) -> Problem:
    """Raises, with a caret, if the operands do not fit the statement.

    For `made`, see `Promotion`, and for `zeros`, `Translator`.
    """
    check_operands(statement, operands)
    dependent = dependent_ranges(statement, operands)
    promotion = Promotion.of(statement, operands, semiring, dtype, made)
    translator = Translator(statement, operands, promotion, pad, dependent, zeros)
    check_count(translator)
    explicit = {
        given.index.value: range(*(constant(translator, end, "a range's end") for end in given.ends))
        for given in statement.ranges
        if given.index.value not in dependent
    }
    reaches = {name: partial(reach, translator, given) for name, given in dependent.items()}
    given_arrays = statement.accesses[1:] if statement.assignment == ":=" else statement.accesses
    ranges, unmeasured = infer_ranges(
        statement, explicit, reaches, list(affine_uses(translator, given_arrays))
    )
    translator.set_ranges(ranges)
    masks, ends = masks_of(translator, dependent), {}
    if unmeasured:  # one at a time, since the next may depend on it
        first = dependent[unmeasured[0]]
        outer = within(masks, dependent, statement.indices_in(*first.ends), translator)
        ends = ends_to_measure(translator, first, outer)
    translator.guard = in_ranges = within(masks, dependent, statement.free, translator)
    subscripts, shape = output_subscripts(translator)
    scatters = is_scatter(subscripts, statement.free)
    if scatters and statement.count:
        message = "a top-k cannot scatter, so each subscript of its output may have just one index"
        advice = (
            "mask the terms of each group with where, or give its terms a range, as in (e in p[g]:p[g+1])"
        )
        raise NotationError(statement.pointing(message, [statement.target], advice))
    arrives = both(in_ranges if scatters else TRUE, *translator.masks)
    translator.check_faults(statement.target, subscripts)
    reduces = bool(statement.reduced) or scatters
    translator.guard = both(*masks.values())
    is_per_output = not scatters and set(indices_in([in_ranges])) <= set(statement.free)
    algebra, factors, result, sums = reduction_of(
        translator, masks, reduces, in_ranges if is_per_output else TRUE, arg
    )
    return Problem(
        title=title_of(statement, semiring),
        extents={name: len(span) for name, span in ranges.items()},
        starts={name: span.start for name, span in ranges.items()},
        free=statement.free,
        reduced=statement.reduced,
        algebra=algebra,
        factors=factors,
        finaliser=None if result == result_variables(algebra) else result,
        outputs=output_arrays(translator, result, shape, sums),
        subscripts=subscripts,
        assignment=statement.assignment,
        checks=tuple(dict.fromkeys(translator.checks)),
        arrives=arrives,
        is_top=statement.count is not None,
        unmeasured=ends,
        joins=tuple(translator.joins),
    )


def reduction_of(
    translator: Translator, masks: Mapping[str, Expr], reduces: bool, finished: Expr, arg: bool = False
) -> tuple[Algebra, tuple[Factor, ...], Element, bool]:
    """The right side: its algebra, its factors, its result, and whether it adds or multiplies terms.

    The terms are masked by these dependent ranges, and the finalisers apply where `finished` holds.
    """
    statement, traits = translator.statement, translator.promotion.semiring.traits
    algebra, factors = _factors(translator, reduces or statement.assignment == "+=")
    factors = _masked(factors, masks)
    result = result_variables(algebra)
    if arg and statement.reducer and algebra.dtypes == ("bool",):
        algebra, factors, result = _ordered(algebra, factors)
    elif algebra.exact_zero == (const(-1, EXACT),) and traits.is_conjunction:
        result = _with_all_bits_set(result, factors, translator.promotion.base[0])
    translator.guard = finished
    return algebra, factors, _finalised(translator, result), reduces and (traits.is_sum or traits.is_product)


def title_of(statement: Contraction, semiring: Semiring) -> str:
    title = statement.source
    if len(title) > _LONGEST_TITLE:
        title = title[:_LONGEST_TITLE] + "…"
    return title if statement.reducer else f"{title} over {semiring.name}"


def _factor_nodes(statement: Contraction) -> list[Node]:
    if not statement.reducer:
        return statement.term.terms("*", "⊗")
    if statement.count:
        return [statement.term]
    return statement.term.terms(REDUCERS[statement.reducer.value][1] or "")


def _factors(translator: Translator, adds: bool) -> tuple[Algebra, tuple[Factor, ...]]:
    statement, semiring = translator.statement, translator.promotion.semiring
    nodes, given = _factor_nodes(statement), []
    for node in nodes:  # the first factor also takes the masks of the output's subscripts
        element = translator.value(node)
        if len(element) not in (1, len(semiring._zero)):
            raise NotationError(statement.pointing(f"this is not an element of {semiring.name}", [node]))
        given.append(Factor(element, both(*translator.masks)))
        translator.masks = []
    with translator.blaming(statement.reducer or nodes[0]):
        algebra = _algebra(translator, [factor.element for factor in given], adds)
    if algebra.dtypes == (EXACT,) and _has_fractions(translator, given):
        nodes, given = [statement.term], [_whole_term(translator, given)]
    factors = []
    for node, (element, valid) in zip(nodes, given, strict=True):
        with translator.blaming(node):
            factors.append(Factor(translator.arithmetic.admitted(element, algebra), valid))
        translator.check_faults(node, factors[-1].element, valid)
        if not statement.reducer:
            _check_sign(translator, factors[-1], node)
    return algebra, tuple(factors)


def _masked(factors: Sequence[Factor], masks: Mapping[str, Expr]) -> tuple[Factor, ...]:
    """The factors, each of whose terms is left out where a dependent index is outside its range."""
    masked = list(factors)
    for name, mask in masks.items():
        at = holder(name, indices_in([mask]), (indices_in((*element, valid)) for element, valid in masked))
        masked[at] = masked[at]._replace(valid=both(masked[at].valid, mask))
    return tuple(masked)


def _algebra(translator: Translator, elements: Sequence[Element], adds: bool) -> Algebra:
    promotion, semiring = translator.promotion, translator.promotion.semiring
    are_conditions = all(element[0].dtype == "bool" for element in elements)
    is_logic = semiring.traits.is_conjunction or semiring.traits.is_disjunction
    if is_logic and are_conditions and not promotion.forced:
        translator.promotion = promotion = replace(promotion, base=("bool",))
    is_as_numpy = promotion.forced or (translator.statement.is_einsum and are_conditions)
    if semiring.traits.is_plus_times and is_as_numpy and promotion.base == ("bool",):
        return algebra_for(LOGICAL, ("bool",))
    return promotion.algebra(elements, adds, len(elements) > 1)


def _has_fractions(translator: Translator, factors: Sequence[Factor]) -> bool:
    """Whether an integer `dtype=` meets a float factor that is no operand, as the 0.5 of `0.5 * x[i]`.

    Then it is the term that must be whole. A network never forms its terms, so there each factor must be.
    """
    values = [factor.element[0] for factor in factors]
    floats = (value for value in values if dtypes.kind(value.dtype) > 1 and not is_load(value))
    is_network = sum(bool(indices_in([value])) for value in values) > 2
    are_whole = all(value.op == "const" and value.value.real % 1 == 0 for value in floats)
    return not (is_network or are_whole or translator.statement.casts_unsafely)


def _whole_term(translator: Translator, factors: Sequence[Factor]) -> Factor:
    arithmetic, floats = translator.arithmetic, algebra_for(translator.promotion.semiring, ("float64",))
    elements = (arithmetic.admitted((arithmetic.converted(*element),), floats) for element, _ in factors)
    term = reduce(lambda a, b: multiply(floats.semiring, a, b), elements)
    return Factor(term, both(*(valid for _, valid in factors)))


def _ordered(algebra: Algebra, factors: Sequence[Factor]) -> tuple[Algebra, tuple[Factor, ...], Element]:
    """A reduction of booleans as one of 0 and 1, so that arg finds a winner where all terms are alike."""
    plus = algebra.accumulator.operation
    if plus not in ORDERED_LOGIC:
        return algebra, tuple(factors), result_variables(algebra)
    ordered = algebra_for(ORDERED_LOGIC[plus], (EXACT,))
    numbers = tuple(Factor((cast(element[0], EXACT),), valid) for element, valid in factors)
    return ordered, numbers, (apply("lt", 0, *result_variables(ordered)),)


def _with_all_bits_set(result: Element, factors: Sequence[Factor], dtype: str) -> Element:
    """The result of `(&)`. Where it has no term it is -1, which for unsigned data is the dtype's maximum."""
    if not dtype.startswith("uint") or any(bounds_of(element[0]).may_be_negative for element, _ in factors):
        return result
    return (where(apply("lt", *result, 0), const(dtypes.limits(dtype)[1], EXACT), *result),)


def _check_sign(translator: Translator, factor: Factor, origin: Node) -> None:
    """Multiplying by a negative number reverses the order, so it distributes over neither max nor min."""
    semiring, value = translator.promotion.semiring, factor.element[0]
    if not semiring.traits.refuses_negatives:
        return
    if value.dtype == "bool" or (value.dtype == EXACT and not bounds_of(value).may_be_negative):
        return
    message = translator.statement.pointing(f"{semiring.name} takes no negative values", [origin])
    translator.check(Check(both(apply("lt", value, 0), factor.valid), DomainError, message))


def _finalised(translator: Translator, result: Element) -> Element:
    """The result after each finaliser, and after what `casting="unsafe"` allows on the way to the output."""
    statement, arithmetic, fields = translator.statement, translator.arithmetic, len(result)
    for finaliser in statement.finalisers:
        result = translator.value(finaliser, hole=result)
        with translator.blaming(finaliser):
            if translator.masks:
                raise NotationError(
                    "a finaliser has no terms for pad to leave out; pass pad= a value to read"
                )
            if len(result) not in (1, fields):
                raise NotationError("a finaliser must give a number or an element")
            result = tuple(cast(arithmetic.exact(x), EXACT) if x.dtype == "int" else x for x in result)
    if statement.finalisers and translator.guard is not TRUE:  # outside the ranges, an output is the zero
        zeros = translator.promotion.semiring._zero
        result = tuple(
            where(translator.guard, x, const(zero, x.dtype)) for x, zero in zip(result, zeros, strict=False)
        )
    if not (statement.casts_unsafely and statement.assignment == "="):
        return result
    converted = []
    for value, array in zip(result, arrays_of(translator.operands[statement.target.value]), strict=False):
        is_integer = dtypes.is_integer(array.dtype)
        converted.append(
            arithmetic.integer(value, array.dtype)
            if is_integer
            else cast(value, dtypes.computed_in(array.dtype))
        )
    return tuple(converted)

"""Binds ranges whose ends depend on indices or arrays, such as `(e in p[i]:p[i+1])`.

Such an index gets an ordinary range, its envelope, and a mask that says where it lies between its ends:

    y[i] := v[e]  (e in p[i]:p[i+1])        becomes        y[i] := v[e]  where  p[i] <= e < p[i+1]

Every pass treats that mask as it treats the mask of a `pad`. `planning.ragged` spares the work outside it.
"""

from collections.abc import Collection, Iterable, Mapping
from copy import copy
from graphlib import CycleError, TopologicalSorter

from semigemm.errors import NotationError, OutOfBoundsError
from semigemm.notation.contraction import Contraction, Range
from semigemm.problem.operands import Operand, arrays_of
from semigemm.problem.problem import Check
from semigemm.problem.ranges import ENDLESS, measured_ends
from semigemm.problem.subscripts import integer
from semigemm.problem.translate import Translator
from semigemm.scalar.affine import affine, size
from semigemm.scalar.build import FALSE, TRUE, apply, cast, where
from semigemm.scalar.expr import Expr
from semigemm.scalar.machine import both, either

_END = "a range's end"


def dependent_ranges(statement: Contraction, operands: Mapping[str, Operand]) -> dict[str, Range]:
    """The ranges whose ends name an index or an array, by index. Each comes after those that it names."""

    def varies(given: Range) -> bool:
        names = (node.value for node in given.nodes if node.kind in ("access", "name", "given"))
        reads_array = any(arrays_of(operands[name]) for name in names if name in operands)
        return reads_array or bool(statement.indices_in(*given.ends))

    found = {given.index.value: given for given in statement.ranges if varies(given)}
    needs = {name: statement.indices_in(*given.ends) for name, given in found.items()}
    try:
        return {name: found[name] for name in TopologicalSorter(needs).static_order() if name in found}
    except CycleError as error:
        cycle = error.args[1][1:]
        message = f"the range of index {cycle[0]} depends on itself"
        raise NotationError(statement.pointing(message, [found[name].index for name in cycle])) from None


def reach(translator: Translator, given: Range, ranges: Mapping[str, range]) -> range:
    """All that the range can hold, whatever the data. `ranges` has the indices that its ends name."""
    trial = _without_effect(translator)
    trial.set_ranges(ranges)
    start, stop = (affine(integer(trial, end, _END)) for end in given.ends)
    return range(
        start.bounds(trial.loops)[0] if start else ENDLESS.start,
        stop.bounds(trial.loops)[1] if stop else ENDLESS.stop,
    )


def ends_to_measure(translator: Translator, given: Range, outer: Expr) -> dict[str, tuple[Expr, Expr]]:
    """For `Problem.unmeasured`. `outer` is where the indices that the ends name are in their own ranges."""
    trial = _without_effect(translator)
    start, stop = (trial.positions.exact(integer(trial, end, _END)) for end in given.ends)
    has_terms = both(outer, apply("lt", start, stop))
    below, above = measured_ends(given.index.value)
    return {below: (trial.positions("neg", start), has_terms), above: (stop, has_terms)}


def _without_effect(translator: Translator) -> Translator:
    """A translator for ends whose checks `masks_of` makes."""
    trial = copy(translator)
    trial.checks, trial.masks = [], []
    return trial


def masks_of(translator: Translator, dependent: Mapping[str, Range]) -> dict[str, Expr]:
    """For each index, where it lies between its ends. Adds the checks that those stay in the envelope."""
    masks: dict[str, Expr] = {}
    for name, given in dependent.items():
        translator.guard = within(masks, dependent, translator.statement.indices_in(*given.ends), translator)
        start, stop = (integer(translator, end, _END) for end in given.ends)
        if translator.masks:
            message = "a range's end cannot be absent; pass pad= a value to read"
            raise NotationError(translator.statement.pointing(message, [given.index]))
        translator.check_faults(given.index, (start, stop))
        _check_envelope(translator, given, start, stop)
        start, stop = (_clipped(translator, name, end) for end in (start, stop))
        index = translator.index(name)
        masks[name] = both(
            _compared(translator, "le", start, index), _compared(translator, "lt", index, stop)
        )
    translator.guard = TRUE
    return masks


def within(
    masks: Mapping[str, Expr], dependent: Mapping[str, Range], indices: Iterable[str], translator: Translator
) -> Expr:
    """Where these indices lie in their ranges, and so do the indices that those ranges name."""
    needed = set(indices)
    for name, given in reversed(list(dependent.items())):
        if name in needed:
            needed.update(translator.statement.indices_in(*given.ends))
    return both(*(mask for name, mask in masks.items() if name in needed))


def holder(name: str, mask_indices: Collection[str], factor_indices: Iterable[Collection[str]]) -> int:
    """The number of the factor that takes an index's mask: one that gains few indices by it."""
    merits = [(name in own, sum(index in own for index in mask_indices)) for own in factor_indices]
    return merits.index(max(merits))


def _check_envelope(translator: Translator, given: Range, start: Expr, stop: Expr) -> None:
    name = given.index.value
    envelope = translator.ranges[name]
    first, limit = _ends_of(name, envelope)
    too_low, too_high = _compared(translator, "lt", start, first), _compared(translator, "lt", limit, stop)
    leaves = both(either([too_low, too_high]), _compared(translator, "lt", start, stop))
    message = f"the range of index {name} leaves its axis, which allows {envelope.start}:{envelope.stop}"
    if leaves is not FALSE:
        exact = translator.positions.exact
        witness = where(too_low, exact(start), apply("sub", exact(stop), 1))
        pointed = translator.statement.pointing(message, [given.index])
        translator.check(Check(leaves, OutOfBoundsError, pointed, witness))


def _ends_of(name: str, envelope: range) -> tuple[Expr, Expr]:
    return size(f"{name}.least", envelope.start), size(f"{name}.limit", envelope.stop)


def _clipped(translator: Translator, name: str, end: Expr) -> Expr:
    """An end that comes from the data, as an int64 within the envelope."""
    if affine(end):
        return end
    first, limit = _ends_of(name, translator.ranges[name])
    return cast(apply("min", apply("max", end, first), limit), "int64")


def _compared(translator: Translator, op: str, a: Expr, b: Expr) -> Expr:
    """`a < b` or `a <= b`, which is a constant where the ranges of the indices decide it."""
    left, right = affine(a), affine(b)
    if left and right and all(translator.loops.values()):
        least_gap, greatest_gap = right.plus(left, -1).bounds(translator.loops)
        needed = 1 if op == "lt" else 0
        if least_gap >= needed or greatest_gap < needed:
            return TRUE if least_gap >= needed else FALSE
    return apply(op, a, b)

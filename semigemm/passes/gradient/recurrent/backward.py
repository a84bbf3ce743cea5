"""Takes the chain rule through a recurrence: whole or in windows, and by its plain rules if they hold."""

import math
import sys
from collections import defaultdict
from collections.abc import Collection, Mapping, MutableMapping, Sequence
from dataclasses import replace

from semigemm.passes.gradient.adjoints import Backward
from semigemm.passes.gradient.ledger import Ledger, summed
from semigemm.passes.gradient.problems import contraction
from semigemm.passes.gradient.recurrent.reverse import reversed_pass
from semigemm.passes.gradient.recurrent.windows import Cut, Window, best_cut, with_kept
from semigemm.passes.recurrent.taps import with_narrow_taps
from semigemm.problem.copies import copying
from semigemm.problem.graph import Either, Graph, Statement
from semigemm.problem.operands import Array, size_of
from semigemm.problem.problem import Factor, Problem
from semigemm.problem.recurrence import Recurrence
from semigemm.scalar import dtypes
from semigemm.scalar.affine import index
from semigemm.scalar.build import apply

_PLAIN_SOONER = 16  # than in a product, since a recurrence's steps wait for one another
_SHARE = 0.75  # of the room that the tables may take. The statements that read them need the rest


def through_recurrence(
    recurrence: Recurrence,
    active: Collection[str],
    parts: MutableMapping[str, list[Array]],
    ledger: Ledger,
    room: float,
) -> list[Statement]:
    """The statements that turn the `parts` of its outputs' gradients into parts of its operands'."""
    made = (*recurrence.owners, *(array.name for array in recurrence.makes))
    seeds = {name: found for name in made if name in active and (found := parts.pop(name, None))}
    if not seeds:
        return []
    passes = _Passes(recurrence, seeds, active, ledger)
    least_plain = ledger.thresholds.shifting // _PLAIN_SOONER
    cut = passes.cut_to_fit(_SHARE * room, least_plain) if room < math.inf else None

    statements, totals, is_plain = passes.first(cut, least_plain if ledger.chooses else math.inf)
    if is_plain and totals:
        gradients = tuple(dict.fromkeys(totals.values()))
        careful = with_narrow_taps(Graph(tuple(passes.again(cut, totals)), gradients)).statements
        statements += _unless_finite(gradients, careful, ledger)
    for name, total in totals.items():
        parts[name].append(total)
    return statements


class _Passes:
    """Writes a recurrence's backward pass, which leaves one array for each active operand."""

    def __init__(
        self,
        recurrence: Recurrence,
        seeds: Mapping[str, Sequence[Array]],
        active: Collection[str],
        ledger: Ledger,
    ) -> None:
        self._recurrence, self._seeds, self._active, self._ledger = recurrence, seeds, active, ledger
        self._operands = {name: array for name, array in recurrence.reads.items() if name in active}

    def cut_to_fit(self, room: float, least_plain: float) -> Cut | None:
        """None if the whole pass fits. The answer is the same whether or not the pass chooses by the data."""
        tables = size_of(array for table in self._recurrence.tables for array in table.arrays)
        needed = 0
        for least in (least_plain, math.inf):
            found = reversed_pass(
                self._recurrence, self._seeds, self._active, self._ledger.unique, True, least
            )
            problems = (problem for adjoint in found.adjoints for problem in adjoint.parts)
            narrowed = with_narrow_taps(Graph((*found.prelude, *problems), ())).statements
            needed = max(needed, tables + size_of(array for s in narrowed for array in s.makes))
        return best_cut(self._recurrence, needed, room) if needed > room else None

    def first(self, cut: Cut | None, least_plain: float) -> tuple[list[Statement], dict[str, Array], bool]:
        """The statements, the array that they leave for each operand, and whether they use a plain rule."""
        ledger = self._ledger
        if cut and ledger.chooses:
            totals = {name: ledger.new(array) for name, array in self._operands.items()}
            statements, is_plain = self._in_windows(cut, totals, least_plain)
            return statements, totals, is_plain
        if cut:  # windows add to a gradient in place, which has no gradient in its turn
            backward = self._of_window(replace(cut, count=1), 0, self._seeds, least_plain)
        else:
            backward = self._whole(least_plain)
        found: defaultdict[str, list[Array]] = defaultdict(list)
        tapped = {array.name: array for statement in backward.prelude for array in statement.makes}
        statements = ledger.spelt_out(backward, tapped, found)
        totals = {name: ledger.total(self._operands[name], own, statements) for name, own in found.items()}
        return statements, totals, backward.is_finite

    def again(self, cut: Cut | None, totals: Mapping[str, Array]) -> list[Statement]:
        """The pass by the careful rules."""
        if cut:
            statements, _ = self._in_windows(cut, totals, math.inf)
            return [_in_place(statement, totals.values()) for statement in statements]
        return self._ledger.leaving(self._whole(math.inf), totals)

    def _whole(self, least_plain: float) -> Backward:
        ledger = self._ledger
        return reversed_pass(
            self._recurrence, self._seeds, self._active, ledger.unique, ledger.chooses, least_plain
        )

    def _of_window(
        self, cut: Cut, number: int, seeds: Mapping[str, Sequence[Array]], least_plain: float
    ) -> Backward:
        """The pass for one window, which it first makes again."""
        ledger, window = self._ledger, Window(cut, number, self._ledger.unique)
        copies = [
            *window.arrays.items(),
            *((array, tap.target.value) for array, tap in cut.checkpoints.items()),
        ]
        active = {*self._active, *(copy.name for array, copy in copies if array.name in self._active)}
        recurrence, steps = window.recurrence(), self._recurrence.steps
        found = reversed_pass(recurrence, seeds, active, ledger.unique, ledger.chooses, least_plain, steps)
        problems = (problem for adjoint in found.adjoints for problem in adjoint.parts)
        remade = with_kept(replace(recurrence, taps=()), Graph((*found.prelude, *problems), ()).inputs)
        return found._replace(prelude=(remade, *found.prelude)) if remade.taps else found

    def _in_windows(
        self, cut: Cut, totals: Mapping[str, Array], least_plain: float
    ) -> tuple[list[Statement], bool]:
        """Each window adds to the gradients. That for its checkpoint is a seed of the next to be taken."""
        ledger = self._ledger
        kept = [tap.target.value for array, tap in cut.checkpoints.items() if array.name in self._active]
        sums = {array.name: ledger.new(array) for array in kept}
        seeds = {**self._seeds, **{name: [array] for name, array in sums.items()}}
        for name, total in totals.items():
            dtype = dtypes.computed_in(total.dtype)
            sums[name] = total if dtype == total.dtype else ledger.new(total._replace(dtype=dtype))
        statements: list[Statement] = [summed(array, []) for array in sums.values()]
        is_plain = False
        for number in cut.in_turn:
            backward = self._of_window(cut, number, seeds, least_plain / cut.count)
            statements += with_narrow_taps(Graph(tuple(ledger.adding(backward, sums)), ())).statements
            is_plain |= backward.is_finite
        statements += (
            copying(sums[name], total, ":=") for name, total in totals.items() if sums[name] != total
        )
        return statements, is_plain


def _in_place(statement: Statement, arrays: Collection[Array]) -> Statement:
    """The statement, writing over one of these arrays if it would make it again."""
    if isinstance(statement, Problem) and any(array in arrays for array in statement.makes):
        return replace(statement, assignment="=")
    return statement


def _unless_finite(
    gradients: Sequence[Array], careful: tuple[Statement, ...], ledger: Ledger
) -> list[Statement]:
    """The statements that look at the gradients, and make them again if one is infinite or NaN."""
    looks = []
    for gradient in gradients:
        extents = {f"axis {axis}": length for axis, length in enumerate(gradient.shape)}
        size = apply("abs", gradient.at(*map(index, extents)))
        total = Array.contiguous(ledger.unique(f"size of {gradient.name}"), size.dtype, ())
        looks.append(contraction(f"look at {gradient.name}", total.at(), [Factor((size,))], extents))
    if len(looks) > 1:
        total = Array.contiguous(ledger.unique("size of the gradients"), "float64", ())
        looks.append(summed(total, [look.outputs[0] for look in looks]))
    return [*looks, Either(looks[-1].outputs[0], sys.float_info.max, (), careful, tuple(gradients))]

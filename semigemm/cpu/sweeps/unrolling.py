"""Writes out several turns of a fold's loop as one expression."""

from collections.abc import Iterable
from functools import reduce

from semigemm.cpu.sweeps.tidying import replacing
from semigemm.planning.sweeps.sweep import Fold
from semigemm.scalar.build import TRUE, apply, const, substitute, where
from semigemm.scalar.dtypes import is_float
from semigemm.scalar.expr import Expr
from semigemm.scalar.rounding import in_single_precision
from semigemm.semiring.accumulator import Element, log_sum_exp


def is_plain(each: Fold) -> bool:
    """Whether every term counts, and one operation combines any two."""
    return bool(each.accumulator and each.accumulator.operation and each.valid is TRUE)


def combined(each: Fold, positions: Iterable[Expr]) -> Expr:
    """A plain fold's terms at these positions of its innermost loop, as one term."""
    assert each.accumulator
    op = each.accumulator.step[0].op
    terms = [replacing({each.loops[-1].index: at})(each.term)[0] for at in positions]
    if op == "add":  # a chain, in which each product is fused with its sum
        return reduce(lambda a, b: apply(op, a, b), terms)
    while len(terms) > 1:
        terms = [*terms[2:], apply(op, terms[0], terms[1])]
    return terms[0]


def unrolled(each: Fold, turns: int) -> Fold:
    """A fold of one loop of so many turns, with no loop."""
    assert each.accumulator
    accumulator, index = each.accumulator, each.loops[0].index
    positions = [const(at, "int64") for at in range(turns)]
    if is_plain(each):
        now: Element = (apply(accumulator.step[0].op, *accumulator.init, combined(each, positions)),)
    else:
        now = replacing({index: positions[0]})(_first_state(each))
        for at in positions[1:]:
            now = substitute(
                replacing({index: at})(each.update), dict(zip(accumulator.state, now, strict=True))
            )
    outputs = substitute(each.outputs, dict(zip(accumulator.state, now, strict=True)))
    return Fold(each.guard, each.results, outputs, each.otherwise)


def _first_state(each: Fold) -> Element:
    """The state after one turn. A log-sum's is its term with a weight of 1, which takes no exponential."""
    assert each.accumulator
    accumulator, dtype = each.accumulator, each.accumulator.dtypes[0]
    if is_float(dtype):
        known = log_sum_exp(dtype)
        if accumulator.init == known.init and accumulator.step in (
            known.step,
            in_single_precision(known.step),
        ):
            pairs = zip((*each.term, const(1, dtype)), accumulator.init, strict=True)
            return tuple(where(each.valid, *pair) for pair in pairs)
    return substitute(each.update, dict(zip(accumulator.state, accumulator.init, strict=True)))

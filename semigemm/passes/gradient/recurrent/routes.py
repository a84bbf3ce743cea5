"""Sends a cell's flows on: to the adjoints of the tables that it reads, and to statements for operands."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import reduce

from semigemm.passes.gradient.adjoints import ONE, Adjoint, Share, adjoints
from semigemm.passes.gradient.problems import extents_of
from semigemm.passes.gradient.recurrent.boxes import Box
from semigemm.passes.gradient.recurrent.cells import pulled
from semigemm.passes.gradient.recurrent.gathers import Flow, gathers
from semigemm.passes.gradient.recurrent.reductions import Reduction
from semigemm.problem.limits import conjuncts
from semigemm.problem.operands import Array
from semigemm.problem.problem import Problem
from semigemm.problem.recurrence import Table
from semigemm.problem.recurrent.dependencies import needs_of
from semigemm.scalar import dtypes
from semigemm.scalar.build import TRUE, all_of, any_of, apply
from semigemm.scalar.derivatives import is_one, scaled
from semigemm.scalar.expr import Expr, indices_in, is_load, loads_in, valued_loads
from semigemm.scalar.facts import Facts


class Routes:
    """Collects the pieces of each table's adjoint, and what each load adds to an operand's gradient."""

    def __init__(self, adjoint_of: Mapping[Array, Table], operands: Collection[str]) -> None:
        self._adjoint_of, self._operands = adjoint_of, operands
        self.pieces: defaultdict[Array, list[Problem]] = defaultdict(list)  # by the forward array
        self.adjoints: list[Adjoint] = []

    def to_operands(self, leaf: Expr, flow: Expr, rules: Sequence[Reduction]) -> None:
        """Sends the flow for a leaf that reads no table, and that these rules' pieces share."""
        piece, covers = rules[0].piece, [rule.piece.arrives for rule in rules]
        if is_load(leaf) and not loads_in(leaf.args):
            valid = TRUE
        else:  # a slope may be garbage where no piece arrives, and a scatter is faster without its zeros
            valid = apply("ne", flow, 0) if rules[0].setting.is_final else any_of(covers)
        self._add_adjoints(piece, Box(extents_of(piece, piece.free), covers), flow, [Share(leaf, ONE, valid)])

    def to_cell(self, rule: Reduction, load: Expr, flow: Expr) -> None:
        """Sends the flow for a leaf that is a cell. If a winner decides which, each candidate asks."""
        piece = rule.piece
        conditions = _ordering(replace(piece, factors=(*rule.factors, *piece.factors)), load)
        reduced = [name for name in piece.reduced if name in indices_in([load, *conditions])]
        conditions += (rule.picks[name] for name in reduced)
        self._gather(Flow(load, (flow,), tuple(conditions), extents_of(piece, (*piece.free, *reduced))))

    def to_terms(self, rule: Reduction, field: int, flow: Expr) -> None:
        """Shares the flow for a field of a fold's result among the loads of its terms."""
        piece, shares = rule.piece, list(rule.shares(field))
        for share in shares:
            masks = (piece.arrives, share.valid, *(other.valid for other in share.others))
            for load in (load for load in valued_loads([share.value]) if load.value in self._adjoint_of):
                if factors := _factors(rule, flow, share, load):
                    self._gather(Flow(load, factors, (*masks, *_ordering(piece, load)), extents_of(piece)))
        if not rule.is_plain:  # cells that the piece does not cover may read anything
            shares = [share._replace(valid=all_of([share.valid, piece.arrives])) for share in shares]
        self._add_adjoints(piece, Box(extents_of(piece), [piece.arrives]), flow, shares)

    def _gather(self, flow: Flow) -> None:
        if flow.load.value in self._adjoint_of and 0 not in flow.extents.values():
            self.pieces[flow.load.value] += gathers(flow, self._adjoint_of[flow.load.value])

    def _add_adjoints(self, piece: Problem, box: Box, flow: Expr, shares: Sequence[Share]) -> None:
        if box.is_empty:
            return
        inside = []
        for share in shares:
            value, weight, valid = box.inside([share.value, share.weight, share.valid])
            inside.append(Share(value, weight, valid, tuple(map(box.factor, share.others))))
        found = adjoints(box.loops(piece), box.inside([flow])[0], inside, self._operands)
        self.adjoints += (each for each in found if 0 not in each.parts[0].outputs[0].shape)


def _factors(rule: Reduction, flow: Expr, share: Share, load: Expr) -> tuple[Expr, ...]:
    """What a term sends to a load, as factors to multiply plainly. There are none if it has no slope."""
    others = [apply("conj", x) if dtypes.is_complex(x.dtype) else x for (x,), _ in share.others]
    if rule.is_plain and not dtypes.is_complex(share.value.dtype):
        rate = pulled([share.weight], [share.value], load, rule.setting)
        return tuple(factor for factor in (flow, *others, rate) if not is_one(factor)) if rate else ()
    whole = pulled([reduce(scaled, [flow, *others, share.weight])], [share.value], load, rule.setting)
    return (whole,) if whole else ()


def _ordering(piece: Problem, load: Expr) -> list[Expr]:
    """The conditions on indices under which the piece reads this cell, and so comes after it.

    A flow is 0 wherever its read does not count, but only under these has its cell been made already.
    """
    conditions = [*conjuncts(piece.arrives), *sorted(needs_of(piece)[load], key=repr)]
    on_indices = (condition for condition in conditions if not loads_in([condition]))
    return [c for c in Facts.within(extents_of(piece)).simplified(on_indices) if c is not TRUE]

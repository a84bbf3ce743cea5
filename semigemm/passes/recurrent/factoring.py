"""Orders the factors of a piece as a network's are ordered, with a table for each partial product.

    c[w,i,A] := c[k,i,B] * c[w-1-k,i+k+1,C] * R[A,B,C]    -->    s[w,i,B,C] := c[k,i,B] * c[w-1-k,i+k+1,C]
                                                                 c[w,i,A] := s[w,i,B,C] * R[A,B,C]

A partial product that reads no table is made once, before the recurrence.
"""

from dataclasses import replace
from functools import partial

from semigemm.passes.recurrent.helpers import helper_table, with_tables
from semigemm.planning.hypergraph import Groups, Network, chain
from semigemm.planning.network import contractions_of, network_of
from semigemm.planning.order import order_of_factors
from semigemm.problem.graph import Statement
from semigemm.problem.problem import Problem
from semigemm.problem.recurrence import Recurrence, Table, in_bounds_anywhere
from semigemm.scalar.build import TRUE, substitute
from semigemm.scalar.expr import Expr

_LEAST_TERMS = 4  # of a cell, for a factor to be worth taking out of them


def factored(recurrence: Recurrence) -> list[Statement]:
    before: list[Statement] = []
    tables: list[Table] = []
    for table in recurrence.tables:
        pieces = []
        for number, piece in enumerate(table.pieces):
            if not (order := _better_order(piece)):
                pieces.append(piece)
                continue
            intermediates, last, _ = contractions_of(piece, order, prefix=f"{table.name} {number} step ")
            moved: dict[Expr, Expr] = {}
            inside = set(recurrence.owners)
            for part in (intermediate.statement for intermediate in intermediates):
                if inside.isdisjoint(part.reads):
                    before.append(part.rewritten(in_bounds_anywhere))
                    continue
                own = helper_table(
                    recurrence, table, piece, part.rewritten(partial(substitute, replacements=moved))
                )
                moved.update(
                    zip((array.at(*part.subscripts) for array in part.outputs), own.element, strict=True)
                )
                inside.update(array.name for array in own.arrays)
                tables.append(own)
            pieces.append(last.rewritten(partial(substitute, replacements=moved)))
        tables.append(replace(table, pieces=tuple(pieces)))
    changed = (before or len(tables) > len(recurrence.tables)) and with_tables(recurrence, tables)
    return [*before, changed] if changed else [recurrence]


def _product_first(piece: Problem, network: Network) -> Groups | None:
    """If just two factors vary with the terms, the order that reduces their product before all else."""
    count = len(piece.factors)
    varying = tuple(at for at in range(count) if network.inputs[at].issuperset(piece.reduced))
    others = [at for at in range(count) if network.inputs[at].isdisjoint(piece.reduced)]
    if len(varying) != 2 or len(others) != count - 2 or not piece.algebra.semiring.commutative:
        return None
    return [varying, *chain([count, *others], count + 1)]


def _better_order(piece: Problem) -> Groups | None:
    """The order in which to contract the factors, if it is worth its tables."""
    if len(piece.factors) <= 2 or not piece.reduced or 0 in piece.extents.values():
        return None
    network = network_of(piece)
    order = _product_first(piece, network) or order_of_factors(
        network, "auto", piece.algebra.semiring.commutative
    )
    as_written, cost = network.volume((*piece.free, *piece.reduced)), network.cost(order)
    if any(valid is not TRUE for _, valid in piece.factors):  # a mask takes a step of its own
        return order if 2 * cost <= as_written else None
    return order if network.volume(piece.reduced) >= _LEAST_TERMS and 2 * cost <= 3 * as_written else None

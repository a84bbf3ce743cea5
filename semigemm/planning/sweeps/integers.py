"""Holds a recurrence's integers in a narrow dtype with no checks, where their growth can be bounded.

If cells are only shifted and chosen between, as in `min(D[i,j+1] + 1, D[i+1,j] + 1)`, then each link of a
chain of reads adds no more than a piece gives when every cell is 0. Other recurrences keep their checks.
"""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from semigemm.planning.checks import plan_surveys
from semigemm.planning.integers import bounds_found, leaves_of, survey_of
from semigemm.planning.network import multiplied
from semigemm.planning.plan import Choice, Plan
from semigemm.problem.bounding import with_bounds
from semigemm.problem.operands import Array
from semigemm.problem.problem import Problem
from semigemm.problem.recurrence import Recurrence
from semigemm.scalar import dtypes
from semigemm.scalar.bounds import Bounds, bounds_of
from semigemm.scalar.build import TRUE, cast, rebuilt, substitute, where
from semigemm.scalar.dtypes import EXACT
from semigemm.scalar.exact import decoded
from semigemm.scalar.expr import Expr, fold, is_load, loads_in, var, walk
from semigemm.scalar.machine import Integer

_LEAST_CELLS = 1 << 14  # for which narrow arithmetic saves more than a survey of the operands costs


def plan_by_growth(recurrence: Recurrence, check: bool, plan: Callable[[Recurrence], Plan]) -> Plan:
    """Plans the recurrence in the narrowest dtypes that its operands allow, surveying them if need be."""
    if not _only_shifts(recurrence):
        return plan(recurrence)
    narrow = _narrowed(recurrence)
    surveys = {
        leaf: survey_of(leaf, piece)
        for piece in recurrence.pieces
        for leaf in leaves_of(piece)
        if not _reads(recurrence, leaf)
    }
    cells = max(
        table.arrays[0].nbytes // dtypes.itemsize(table.arrays[0].dtype) for table in recurrence.tables
    )
    if (narrow and _widest(narrow) <= 4) or not (check and surveys and cells >= _LEAST_CELLS):
        return plan(narrow or recurrence)

    def decide(found: np.ndarray) -> Hashable:
        return tuple(map(partial(bounds_found, fine=False), surveys, found.tolist()))

    def branch(key: Hashable) -> Plan:
        assert isinstance(key, tuple)
        known = recurrence.mapped(partial(with_bounds, bounds=dict(zip(surveys, key, strict=True))))
        return plan(_narrowed(known) or known)

    steps, evidence = plan_surveys("bounds", list(surveys.values()), "int64")
    usual = tuple(leaf.value for leaf in surveys)  # so that the memory which is planned for suits any data
    return [*steps, Choice(evidence, decide, branch, usual, tuple(recurrence.reads), recurrence.makes)]


def _reads(recurrence: Recurrence, root: Expr) -> bool:
    return any(load.value.name in recurrence.owners for load in loads_in([root]))


def _widest(recurrence: Recurrence) -> int:
    return max(dtypes.itemsize(table.arrays[0].dtype) for table in recurrence.tables)


def _value_of(piece: Problem) -> Expr:
    """What a piece gives for one term, or for none."""
    (term,), valid = multiplied(piece.algebra, piece.factors)
    if piece.reduced or valid is not TRUE:
        term = where(var("has a term", "bool"), term, *piece.algebra.exact_zero)
    return substitute(piece.finaliser, {piece.result[0]: term})[0] if piece.finaliser else term


def _only_shifts(recurrence: Recurrence) -> bool:
    """Whether every cell is an integer, and is either no cell or one cell, plus something that is no cell."""
    for table in recurrence.tables:
        if table.adds or len(table.arrays) > 1 or not dtypes.is_signed(table.arrays[0].dtype):
            return False
    for piece in recurrence.pieces:
        if piece.algebra.dtypes not in ((EXACT,), ("bool",)) or (
            piece.reduced and not piece.algebra.traits.is_extremum
        ):
            return False
        holds_cell: dict[Expr, bool] = {}
        for expr in walk([_value_of(piece)], lambda expr: expr.dtype != EXACT):
            if expr.dtype != EXACT or expr.op == "decode":
                holds_cell[expr] = (
                    expr.op == "decode"
                    and is_load(expr.args[0])
                    and expr.args[0].value.name in recurrence.owners
                )
                continue
            found = [holds_cell[arg] for arg in expr.args]
            is_shift = (expr.op == "add" and not all(found)) or (expr.op == "sub" and not found[1])
            if any(found) and not (is_shift or expr.op in ("min", "max", "where", "excuse", "require")):
                return False
            holds_cell[expr] = any(found)
    return True


def _narrowed(recurrence: Recurrence) -> Recurrence | None:
    """The recurrence with bounds on its cells; None if a cell might not fit its own array."""
    start = growth = 0
    for piece in recurrence.pieces:
        value = cast(_value_of(_with_cells(recurrence, piece, 0, {})), EXACT)
        if _reads(recurrence, value):
            growth = max(growth, bounds_of(value).magnitude)
        else:
            start = max(start, bounds_of(value).magnitude)
    zeros = (abs(int(table.zero[0].real)) for table in recurrence.tables if np.isfinite(table.zero[0]))
    reach = max(start, *zeros, 0) + growth * recurrence.steps * len(recurrence.tables)
    room = Bounds(
        -reach - 2 * growth - 1, reach + 2 * growth + 1
    )  # for one more link, and for the infinities
    if not all(room.fits(table.arrays[0].dtype) for table in recurrence.tables):
        return None

    olds = [table.arrays[0] for table in recurrence.tables]
    fits = room.fits("int32")
    arrays = {
        old.name: old._replace(name=f"narrow {old.name}", dtype="int32")
        if fits and old.dtype == "int64"
        else old
        for old in olds
    }
    tables = []
    for table, old in zip(recurrence.tables, olds, strict=True):
        pieces = (_with_cells(recurrence, piece, reach, arrays) for piece in table.pieces)
        new = (arrays[old.name],)
        tables.append(
            replace(table, arrays=new, pieces=tuple(replace(piece, outputs=new) for piece in pieces))
        )

    # A tap gives each cell in the dtype that its readers expect.
    widened = {}
    for old, table in zip(olds, tables, strict=True):
        ends = (piece.algebra.stored_as(0, old.dtype).bounds.infinities for piece in table.pieces)
        bounds = Bounds(-reach, reach, frozenset(filter(np.isinf, [table.zero[0].real])).union(*ends))
        widened[old.at(*table.cell)] = Integer(table.element[0], bounds).to(old.dtype)
    taps = tuple(tap._replace(value=substitute([tap.value], widened)[0]) for tap in recurrence.taps)
    return replace(recurrence, tables=tuple(tables), taps=taps)


def _with_cells(recurrence: Recurrence, piece: Problem, reach: int, arrays: Mapping[str, Array]) -> Problem:
    """The piece, reading cells that are within `reach` of 0, from these arrays if they are given."""

    def visit(expr: Expr, args: list[Expr]) -> Expr:
        if expr.op == "load" and expr.value.name in arrays:
            return arrays[expr.value.name].at(*args)
        if expr.op == "decode" and is_load(expr.args[0]) and expr.args[0].value.name in recurrence.owners:
            return decoded(args[0], Bounds(-reach, reach, expr.value.infinities))
        return rebuilt(expr, args)

    return piece.rewritten(lambda roots: fold(roots, visit))

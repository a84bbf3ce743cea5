"""Works out one cell of a table: a fold for each piece, and folds that look for faults."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from math import inf, isinf, prod
from typing import NamedTuple

from semigemm.errors import IntegerOverflowError
from semigemm.planning.network import multiplied
from semigemm.planning.precision import totalling
from semigemm.planning.stores import stores_of
from semigemm.planning.sweeps.loops import looping
from semigemm.planning.sweeps.sweep import Fold, register
from semigemm.problem.bounding import bounded
from semigemm.problem.limits import conjuncts
from semigemm.problem.problem import Check, Problem
from semigemm.problem.recurrence import Table
from semigemm.scalar.build import FALSE, TRUE, apply, cast, const, where
from semigemm.scalar.expr import Expr, indices_in
from semigemm.scalar.facts import Facts, inequalities
from semigemm.scalar.machine import both
from semigemm.scalar.narrowing import narrowed
from semigemm.semiring.accumulator import Accumulator, Element, folding

_UNROLLED = 8  # turns, up to which a loop is better masked than cut short
_NO_WITNESS = const(-inf, "int64")


class Cell(NamedTuple):
    """The folds that leave a cell in `value`. Each fault's condition and witness are results of them."""

    folds: tuple[Fold, ...]
    value: Element
    faults: tuple[Check, ...]


def cell_of(table: Table, check: bool) -> Cell:
    """The cell, in terms of the table's axes."""
    value = tuple(const(zero, field.dtype) for zero, field in zip(table.zero, table.element, strict=True))
    folds, faults = [], list(_missing_zero(table)) if check else []
    for number, piece in enumerate(table.pieces):
        name = f"{table.name} {number}"
        facts = Facts.within(table.extents).given(*conjuncts(piece.arrives))
        fold, own = _piece_fold(piece, facts, check)
        results = tuple(register(f"{name}.{at}", field.dtype) for at, field in enumerate(value))
        outputs = fold.outputs
        if table.adds:
            outputs = tuple(apply("add", *pair) for pair in zip(value, outputs, strict=True))
        fold = replace(fold, results=results, outputs=outputs, otherwise=value)
        value = results

        # A fault of the cell is a further result. One of its terms takes a fold of its own.
        for at, fault in enumerate(_possible([*piece.checks, *own], piece, facts) if check else ()):
            outputs = _evidence(fault)
            found = tuple(register(f"{name} fault {at}.{n}", x.dtype) for n, x in enumerate(outputs))
            nothing = (FALSE, _NO_WITNESS)[: len(found)]
            if set(indices_in(outputs)) <= set(piece.free):
                fold = replace(
                    fold,
                    results=(*fold.results, *found),
                    outputs=(*fold.outputs, *facts.simplified(outputs)),
                    otherwise=(*fold.otherwise, *nothing),
                )
            else:
                folds.append(replace(_search(piece, fault, facts), results=found, otherwise=nothing))
            faults.append(fault._replace(condition=found[0], witness=fault.witness and found[1]))
        folds.append(fold)
    return Cell(tuple(folds), value, tuple(faults))


def reduction(
    piece: Problem, names: Sequence[str], term: Element, valid: Expr, accumulator: Accumulator, facts: Facts
) -> Fold:
    """The fold of a term over some of a piece's reduced indices. Its outputs and results are still to set."""
    extents = {name: piece.extents[name] for name in names}
    found = looping(extents, conjuncts(*facts.simplified([valid])), facts, "#k", _UNROLLED)
    valid, term = both(*found.conditions), found.inside(term)
    return Fold(piece.arrives, (), accumulator.finish, (), found.loops, term, valid, accumulator)


def mapped(fold: Fold, change: Callable[[Iterable[Expr]], tuple[Expr, ...]]) -> Fold:
    """The fold with each group of its expressions changed."""
    guard, valid = change([fold.guard, fold.valid])
    return replace(
        fold,
        guard=guard,
        valid=valid,
        loops=tuple(replace(loop, count=change([loop.count])[0]) for loop in fold.loops),
        term=change(fold.term),
        outputs=change(fold.outputs),
        otherwise=change(fold.otherwise),
    )


def _piece_fold(piece: Problem, facts: Facts, check: bool) -> tuple[Fold, tuple[Check, ...]]:
    """The fold whose outputs are the piece's values as its table holds them, and the faults of those."""
    piece = bounded(piece, check, arg=False)
    algebra = totalling(piece.algebra, prod(piece.extents[name] for name in piece.reduced))
    term, valid = multiplied(algebra, [f._replace(element=algebra.lift(f.element)) for f in piece.factors])
    if piece.reduced:
        fold = reduction(piece, piece.reduced, term, valid, algebra.accumulator, facts)
    else:
        present = term if valid is TRUE else tuple(map(where, [valid] * len(term), term, algebra.zero))
        fold = Fold(piece.arrives, (), present, ())
    targets = tuple(array.at(*piece.subscripts) for array in piece.outputs)
    values, faults = stores_of(piece, algebra.result(fold.outputs), targets, check)
    pairs = zip(facts.simplified(values), targets, strict=True)
    return replace(fold, outputs=tuple(cast(value, target.dtype) for value, target in pairs)), faults


def _possible(checks: Sequence[Check], piece: Problem, facts: Facts) -> list[Check]:
    """The checks that the ranges and the dtypes do not settle."""
    facts &= Facts.within({name: n for name, n in piece.extents.items() if name not in piece.free})
    possible = []
    for check in checks:
        parts = conjuncts(*facts.simplified(narrowed([check.condition])))
        others = (part for part in parts if inequalities(part) is None)
        if not facts.given(*parts).is_empty and FALSE not in facts.given(*parts).simplified(others):
            possible.append(check._replace(condition=both(*parts)))
    return possible


def _evidence(fault: Check) -> Element:
    if not fault.witness:
        return (fault.condition,)
    witness = apply("min", apply("max", fault.witness, -(2**63)), 2**63 - 1)
    return fault.condition, where(fault.condition, cast(witness, "int64"), _NO_WITNESS)


def _search(piece: Problem, fault: Check, facts: Facts) -> Fold:
    """Looks through a cell's terms for one that has this fault."""
    term = _evidence(fault._replace(condition=TRUE))
    anywhere = folding((FALSE, _NO_WITNESS)[: len(term)], lambda a, b: tuple(map(apply, ("or", "max"), a, b)))
    names = [name for name in indices_in(_evidence(fault)) if name not in piece.free]
    return reduction(piece, names, term, fault.condition, anywhere, facts)


def _missing_zero(table: Table) -> Iterable[Check]:
    """An unsigned array may have no infinity for the cells that no piece covers."""
    for at, (zero, array) in enumerate(zip(table.zero, table.arrays, strict=True)):
        held = (piece.algebra.stored_as(at, array.dtype).bounds.infinities for piece in table.pieces)
        if array.dtype.startswith("uint") and isinf(zero.real) and not any(zero in ends for ends in held):
            uncovered = both(*(apply("not", piece.arrives) for piece in table.pieces))
            message = f"a cell of {table.name} holds {zero}, which {array.dtype} lacks; pass dtype='int64'"
            yield Check(uncovered, IntegerOverflowError, message)

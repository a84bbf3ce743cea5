"""Works out one visit of a walk: which term of the cell wins, and so which cells it is derived from."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial, reduce
from math import inf, prod
from typing import NamedTuple

from semigemm.planning.network import multiplied
from semigemm.planning.sweeps.folds import reduction
from semigemm.planning.sweeps.loops import length_of
from semigemm.planning.sweeps.sweep import Fold, register
from semigemm.problem.bounding import bounded
from semigemm.problem.limits import conjuncts
from semigemm.problem.problem import Problem
from semigemm.problem.walk import HAS_WINNER, NOWHERE, STREAM, Link, Stop, Walk, Way
from semigemm.scalar.affine import index, size
from semigemm.scalar.build import FALSE, TRUE, all_of, any_of, apply, cast, const, substitute, where
from semigemm.scalar.expr import Expr, indices_in, var, walk
from semigemm.scalar.facts import Facts
from semigemm.scalar.machine import both
from semigemm.scalar.noise import gumbel, substream
from semigemm.semiring.accumulator import Accumulator, Element, reducing, with_arg
from semigemm.semiring.algebra import Algebra

_NOWHERE = const(NOWHERE, "int64")


class Visit(NamedTuple):
    """Folds over a stop's axes and `STREAM`, and the results in which they leave what they have found."""

    folds: tuple[Fold, ...]
    counts: Expr  # whether the cell has a derivation
    links: tuple[Link, ...]  # as many as the walk has branches, each with as many axes as any stop
    winners: Element  # of the piece that the walk reports


def visit_of(plan: Walk, stop: Stop, axes: int) -> Visit:
    """At most one way arrives at a cell, and the fold of each passes on the results of the one before."""
    branches, reported = max(plan.branches, 1), plan.reported[1] if stop is plan.stops[plan.root] else 0
    nowhere = (_NOWHERE, *[const(0, "int64")] * axes)
    found: Element = (FALSE, *nowhere * branches, *[_NOWHERE] * reported)
    folds: list[Fold] = []
    for number, way in enumerate(stop.ways):
        tracer = _WayTracer(way, f"{stop.name} {number}", stop, plan.samples is not None)
        outputs = [way.counts]
        for link in way.links:
            leads_to, *position = tracer.resolved([link.stop, *link.position])
            outputs += where(way.counts, leads_to, _NOWHERE), *position, *nowhere[1 + len(position) :]
        outputs += nowhere * (branches - len(way.links))
        outputs += tracer.winners() if way.piece is plan.reported[0] else [_NOWHERE] * reported
        results = tuple(register(f"{tracer.name} found {at}", x.dtype) for at, x in enumerate(found))
        typed = tuple(cast(output, result.dtype) for output, result in zip(outputs, results, strict=True))
        folds += *tracer.folds, Fold(tracer.arrives, results, typed, found)
        found = results
    rows = (found[1 + at * len(nowhere) :][: len(nowhere)] for at in range(branches))
    links = tuple(Link(row[0], row[1:]) for row in rows)
    return Visit(tuple(folds), found[0], links, found[len(found) - reported :])


class _WayTracer:
    """Gathers the folds that give a value to each index and variable in one way's links."""

    def __init__(self, way: Way, name: str, stop: Stop, draws: bool) -> None:
        self.name, self.folds = name, list[Fold]()
        self._way, self._piece = way, way.piece
        self._facts = Facts.within(stop.extents).given(*conjuncts(way.piece.arrives))
        (self.arrives,) = Facts.within(stop.extents).simplified([way.piece.arrives])

        piece, self._values = way.piece, dict[Expr, Expr]()
        if not all(piece.extents[name] for name in piece.reduced):
            self._values = {HAS_WINNER: FALSE} | {index(name): const(0) for name in piece.reduced}
        elif way.winners:
            self._take([array.at(*stop.cell) for array in way.winners])
        elif way.selects:
            self._take(self._unravelled(self._search(draws)))
        else:
            self._values[HAS_WINNER] = both(*(valid for _, valid in piece.factors))
        read = walk(expr for link in way.links for expr in (link.stop, *link.position))
        if not set(piece.result).isdisjoint(read):
            self._values.update(zip(piece.result, self._total(), strict=True))

    def resolved(self, roots: Iterable[Expr]) -> tuple[Expr, ...]:
        """Parts of a link, in terms of the cell and of the folds' results."""
        terms = Facts.within({name: max(self._piece.extents[name], 1) for name in self._piece.reduced})
        return substitute((self._facts & terms).simplified(roots), self._values)

    def winners(self) -> list[Expr]:
        """The value of each reduced index, as the user counts it."""
        found = []
        for name in self._piece.reduced:
            value = apply("add", self._values[index(name)], size(f"{name}.start", self._piece.starts[name]))
            found.append(where(both(self._way.counts, self._values[HAS_WINNER]), value, _NOWHERE))
        return found

    def _added(self, what: str, fold: Fold, otherwise: Element) -> Element:
        results = tuple(register(f"{self.name} {what} {at}", x.dtype) for at, x in enumerate(otherwise))
        self.folds.append(replace(fold, guard=self.arrives, results=results, otherwise=otherwise))
        return results

    def _take(self, winners: Sequence[Expr]) -> None:
        """With no winner, the links still read some term, so that they stay in bounds."""
        self._values[HAS_WINNER] = apply("le", 0, winners[0])
        for name, winner in zip(self._piece.reduced, winners, strict=True):
            self._values[index(name)] = apply("max", winner, 0)

    def _search(self, draws: bool) -> Expr:
        """The winning term's number, in row-major order."""
        piece, number = _without_common_factors(self._piece, draws), const(0)
        for name in piece.reduced:
            number = apply("add", apply("mul", number, length_of(name, piece.extents[name])), index(name))
        if draws:
            noise = gumbel(substream(substream(STREAM, 0), number))
            term: Element = (apply("add", _log_weight(piece), noise),)
            valid, plus = all_of(valid for _, valid in piece.factors), reducing("max", const(-inf, "float64"))
        else:
            algebra, term, valid = _term_of(piece)
            plus = algebra.accumulator
        dtype = "int32" if prod(piece.extents[name] for name in piece.reduced) < 2**31 else "int64"
        fold = reduction(
            piece, piece.reduced, (*term, cast(number, dtype)), valid, _placed(plus, dtype), self._facts
        )
        return self._added("winner", replace(fold, outputs=(cast(fold.outputs[-1], "int64"),)), (_NOWHERE,))[
            0
        ]

    def _unravelled(self, number: Expr) -> list[Expr]:
        """The reduced indices of a term. The first is negative if the number is."""
        names, found = self._piece.reduced, []
        for at, name in enumerate(names):
            value = number
            if inner := [self._piece.extents[other] for other in names[at + 1 :]]:
                value = where(apply("lt", number, 0), number, apply("quot", number, size(name, prod(inner))))
            found.append(apply("rem", value, length_of(name, self._piece.extents[name])) if at else value)
        return found

    def _total(self) -> Element:
        """The value that the finaliser is given."""
        piece = self._piece
        algebra, term, valid = _term_of(piece)
        if self._way.winners or not piece.reduced:  # it is one term, which in a top-k is not the best
            present = (where(HAS_WINNER, *pair) for pair in zip(term, algebra.zero, strict=True))
            return algebra.result(substitute(present, self._values))
        fold = reduction(piece, piece.reduced, term, valid, algebra.accumulator, self._facts)
        return algebra.result(self._added("total", fold, algebra.zero))


def _without_common_factors(piece: Problem, draws: bool) -> Problem:
    """The piece, less the factors that all of a cell's terms share, where those cannot change the winner.

    Such a factor may be the zero, but then the cell has no path.
    """
    if piece.finaliser or not (draws or piece.algebra.traits.is_tropical):
        return piece
    reduced = set(piece.reduced)
    kept = [f for f in piece.factors if f.valid is not TRUE or reduced.intersection(indices_in(f.element))]
    return replace(piece, factors=tuple(kept) or piece.factors)


def _term_of(piece: Problem) -> tuple[Algebra, Element, Expr]:
    """An algebra that kernels can work in, the piece's term in it, and where the term counts."""
    algebra = bounded(piece, check=True, arg=True).algebra
    return algebra, *multiplied(algebra, [f._replace(element=algebra.lift(f.element)) for f in piece.factors])


def _log_weight(piece: Problem) -> Expr:
    """The logarithm of a term. It is taken factor by factor, so that no product underflows."""
    weights = (cast(element[0], "float64") for element, _ in piece.factors)
    logarithms = weights if piece.algebra.traits.is_log_sum else (apply("log", x) for x in weights)
    return reduce(partial(apply, "add"), logarithms)


def _placed(plus: Accumulator, dtype: str) -> Accumulator:
    """The accumulator that also finds the first winner's number, which is the last field of each term."""
    if plus.extremum:  # a plain comparison is quicker, and a NaN term leaves the cell with no path anyway
        (mine,), term = plus.state, var("t0", plus.dtypes[0])
        wins = apply("lt", mine, term) if plus.extremum == "max" else apply("lt", term, mine)
        values: Element = (where(wins, term, mine),)
    else:
        values, wins = plus.step, any_of(map(partial(apply, "ne"), plus.step, plus.state))
    ranked, count = with_arg(plus, dtype), len(plus.init)
    number, earlier = var(f"t{count}", dtype), ranked.state[count]
    return Accumulator(ranked.init, (*values, where(wins, number, earlier)), ranked.merge, ranked.state)

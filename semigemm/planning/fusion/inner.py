"""Turns a problem's inner statements into nests, each of which a fused kernel can work out in registers."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from semigemm.planning.checks import plan_checks
from semigemm.planning.contractions import nest_of
from semigemm.planning.nest import Nest, new_serial
from semigemm.planning.network import Purpose, contractions_of, network_of
from semigemm.planning.order import order_of_factors
from semigemm.planning.plan import Plan
from semigemm.planning.stores import stores_of
from semigemm.problem.bounding import bounded, with_bounds
from semigemm.problem.problem import Problem
from semigemm.scalar import dtypes
from semigemm.scalar.affine import index
from semigemm.scalar.bounds import Bounds, bounds_of
from semigemm.scalar.dtypes import EXACT
from semigemm.scalar.expr import Expr, is_load, loads_in, walk


class Unfusable(Exception):
    """The statements do not have the form of a fused step, so they run in blocks."""


class Inner:
    """The nests of some inner statements, and the `checks` of the data that must run before them."""

    def __init__(self, statements: Iterable[Problem], check: bool) -> None:
        self.nests: list[Nest] = []
        self.checks: Plan = []
        self.makers: dict[str, Nest] = {}  # by the name of each array that they make
        self._bounds: dict[str, Bounds] = {}  # of the integers among those arrays
        for statement in statements:
            self._add(bounded(self.informed(statement), check, arg=False), check)

    def informed(self, reader: Problem) -> Problem:
        """The reader, knowing the bounds of the inner integers. No survey could look at them."""
        checked = [check.condition for check in reader.checks]
        leaves = (e for e in walk([*reader.expressions, *checked]) if e.op == "decode" and is_load(e.args[0]))
        bounds: Mapping[Expr, Bounds] = {
            leaf: self._bounds[name] for leaf in leaves if (name := leaf.args[0].value.name) in self._bounds
        }
        return with_bounds(reader, bounds) if bounds else reader

    def loads_under(self, roots: Iterable[Expr]) -> list[Expr]:
        """The loads of real arrays in these expressions, and in the inner statements that they read."""
        found: list[Expr] = []
        for load in loads_in(roots):
            maker = self.makers.get(load.value.name)
            found += self.loads_under((maker.valid, *maker.term)) if maker else [load]
        return found

    def _add(self, statement: Problem, check: bool) -> None:
        shape = tuple(statement.extents[name] for name in statement.free)
        is_dense = statement.subscripts == tuple(map(index, statement.free))
        if statement.arg or statement.rank or not is_dense or statement.outputs[0].shape != shape:
            raise Unfusable
        if 0 in statement.extents.values():
            raise Unfusable
        algebra = statement.algebra
        order = order_of_factors(network_of(statement), statement.optimize, algebra.semiring.commutative)
        intermediates, last, _ = contractions_of(statement, order, serial=new_serial())
        for purpose, step, _ in intermediates:
            if purpose is not Purpose.CONTRACT or EXACT in algebra.dtypes:
                raise Unfusable
            self._add_nest(step, nest_of(step, shared=False, arg=False, scatters=False))
        nest = nest_of(last, shared=False, arg=False, scatters=False)
        result = algebra.result(nest.accumulator.finish)
        targets = tuple(array.at(*statement.subscripts) for array in statement.outputs)
        values, faults = stores_of(statement, result, targets, check)
        if faults:  # a kernel has nowhere to report that a score has overflowed
            raise Unfusable
        self._add_nest(statement, nest, values)
        if check:
            self.checks += plan_checks(statement.checks, statement.extents)
        for array, field in zip(statement.outputs, () if statement.finaliser else result, strict=False):
            if field.dtype == EXACT and dtypes.is_integer(array.dtype):
                bounds, (least, greatest) = bounds_of(field), dtypes.limits(array.dtype)
                if not bounds.infinities and least < bounds.low and bounds.high < greatest:
                    self._bounds[array.name] = bounds

    def _add_nest(self, statement: Problem, nest: Nest, values: Sequence[Expr] | None = None) -> None:
        """Adds the nest that writes the statement's outputs: its own result, unless `values` are given."""
        targets = [array.at(*statement.subscripts) for array in statement.outputs]
        nest = replace(nest, title=statement.title).writing(targets, values)
        self.nests.append(nest)
        self.makers.update((array.name, nest) for array in statement.outputs)

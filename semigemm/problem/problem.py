"""A statement with everything but its data known."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

from semigemm.errors import SemigemmError
from semigemm.problem.operands import Array
from semigemm.scalar.affine import affine
from semigemm.scalar.build import TRUE, rebuilt
from semigemm.scalar.expr import Expr, fold, loads_in, variables, walk
from semigemm.semiring.accumulator import Element
from semigemm.semiring.algebra import Algebra


class Factor(NamedTuple):
    """One operand of the outermost times. Terms where `valid` is false are left out of the reduction."""

    element: Element
    valid: Expr = TRUE


class Join(NamedTuple):
    """Says that the `result` in a term is the plus or the times of two elements, which a path must know."""

    is_sum: bool
    result: Element
    first: Element
    second: Element


class Check(NamedTuple):
    """An error to raise, before anything is written, if `condition` holds for any value of its indices."""

    condition: Expr
    error: type[SemigemmError]
    message: str
    witness: Expr | None = None  # an integer to report, from a position where the condition holds

    def rewritten(self, rewrite: Callable[[Sequence[Expr]], tuple[Expr, ...]]) -> "Check":
        witness = self.witness and rewrite([self.witness])[0]
        return self._replace(condition=rewrite([self.condition])[0], witness=witness)


@dataclass(frozen=True, eq=False)
class Problem:
    """`outputs[subscripts] <assignment> finaliser(⊕ over reduced of ⊗ of factors)`, for each of `free`.

    In the expressions every index runs from 0 to its extent; the user's index is that plus its start.
    """

    title: str
    extents: Mapping[str, int]
    starts: Mapping[str, int]
    free: tuple[str, ...]
    reduced: tuple[str, ...]
    algebra: Algebra
    factors: tuple[Factor, ...]  # in the algebra's `dtypes`
    finaliser: Element | None  # over the variables `result`
    outputs: tuple[Array, ...]  # one for each field; to be allocated if the assignment is ":="
    subscripts: tuple[Expr, ...]
    assignment: str
    checks: tuple[Check, ...] = ()
    totals: Algebra | None = None  # set if the outputs are partial sums, held as this algebra holds them
    arrives: Expr = TRUE  # false where the output's subscripts are padding, or outside a dependent range
    arg: bool = False  # whether it also writes its winners: see `arg_outputs`
    optimize: Any = "auto"  # the order of its factors, as the option of that name gives it
    shared: bool = False  # whether it is one of so many statements that they must share kernels
    is_top: bool = False  # whether it is a top-k: see `rank`
    inner: tuple["Problem", ...] = ()  # make arrays that only it reads, anew for each of its slices
    # The ends of a range that must be measured first, each with where it counts: see `problem.lengths`.
    unmeasured: Mapping[str, tuple[Expr, Expr]] = field(default_factory=dict)
    joins: tuple[Join, ...] = ()  # each ⊕ and ⊗ inside its factors and its finaliser

    @property
    def result(self) -> Element:
        return result_variables(self.algebra)

    @property
    def rank(self) -> str | None:
        """The index that numbers the terms which a top-k keeps, best first, in place of their sum.

        It is the last free index and the last subscript, and no term reads it. A top-k has one factor.
        """
        return self.free[-1] if self.is_top and self.reduced else None

    @property
    def scatters(self) -> bool:
        return is_scatter(self.subscripts, self.free)

    @property
    def spares_unreached(self) -> bool:
        """Whether it is a scatter with `=`, which leaves alone the positions that it does not reach."""
        return self.assignment == "=" and self.scatters

    @property
    def expressions(self) -> tuple[Expr, ...]:
        """Those of the factors, the finaliser and the output's subscripts."""
        terms = (expr for element, valid in self.factors for expr in (*element, valid))
        return (*terms, *(self.finaliser or ()), *self.subscripts)

    @property
    def loads(self) -> list[Expr]:
        """Every element that it reads, those of its checks included."""
        checked = (x for check in self.checks for x in (check.condition, check.witness) if x)
        return loads_in([*self.expressions, self.arrives, *checked])

    @cached_property
    def reads(self) -> dict[str, Array]:
        """The arrays that must exist before it runs, by name."""
        found = {load.value.name: load.value for load in self.loads}
        if self.assignment != ":=":
            found.update((array.name, array) for array in self.outputs)
        for statement in reversed(self.inner):
            made = {array.name for array in statement.makes}
            found = {name: array for name, array in found.items() if name not in made} | statement.reads
        return found

    @cached_property
    def makes(self) -> tuple[Array, ...]:
        """The new arrays that it writes."""
        new = self.outputs if self.assignment == ":=" else ()
        return (*new, *arg_outputs(self)) if self.arg else new

    def rewritten(self, rewrite: Callable[[Sequence[Expr]], tuple[Expr, ...]]) -> "Problem":
        """The problem with each group of its expressions rewritten."""
        live = set(walk(self.expressions)) if self.joins else set()
        joins = (join for join in self.joins if not live.isdisjoint(join.result))
        return replace(
            self,
            factors=tuple(Factor(rewrite(element), *rewrite([valid])) for element, valid in self.factors),
            finaliser=self.finaliser and rewrite(self.finaliser),
            subscripts=rewrite(self.subscripts),
            checks=tuple(check.rewritten(rewrite) for check in self.checks),
            arrives=rewrite([self.arrives])[0],
            joins=tuple(Join(join.is_sum, *map(rewrite, join[1:])) for join in joins),
        )

    def with_arrays(self, arrays: Mapping[str, Array]) -> "Problem":
        """The problem with these arrays, read or written, in place of those that have the names given."""
        problem = self if arrays.keys().isdisjoint(self.reads) else self.rewritten(partial(reading, arrays))
        return replace(problem, outputs=tuple(arrays.get(array.name, array) for array in self.outputs))


def reading(arrays: Mapping[str, Array], roots: Iterable[Expr]) -> tuple[Expr, ...]:
    """The expressions, with loads of these arrays in place of those that have the names given."""

    def visit(expr: Expr, args: list[Expr]) -> Expr:
        if expr.op == "load" and expr.value.name in arrays:
            return arrays[expr.value.name].at(*args)
        return rebuilt(expr, args)

    return fold(roots, visit)


def arg_outputs(problem: Problem) -> tuple[Array, ...]:
    """The array of winners for each reduced index."""
    (output, *_), names = problem.outputs, problem.reduced
    return tuple(Array.contiguous(f"#arg {name} of {output.name}", "int64", output.shape) for name in names)


def is_scatter(subscripts: Sequence[Expr], free: Collection[str]) -> bool:
    """Whether two values of the free indices may give one position of the output."""
    positions = [affine(subscript) for subscript in subscripts]
    if not all(position and len(position.coefficients) <= 1 for position in positions):
        return True
    return {name for position in positions if position for name in position.coefficients} != set(free)


def result_variables(algebra: Algebra) -> Element:
    """What a finaliser's `_` stands for."""
    return variables("r", algebra.dtypes)

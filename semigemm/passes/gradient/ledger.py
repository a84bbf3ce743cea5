"""Writes a backward pass out as statements: names each part of a gradient, and adds the parts up."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import count
from typing import NamedTuple

from semigemm.passes.gradient.adjoints import Backward
from semigemm.passes.gradient.problems import CHAIN, contraction, copied_array, extents_of, valid_of
from semigemm.problem.copies import elementwise
from semigemm.problem.graph import Either, Graph, Statement
from semigemm.problem.operands import Array
from semigemm.problem.problem import Factor, Problem
from semigemm.scalar import dtypes
from semigemm.scalar.affine import index
from semigemm.scalar.build import apply, const
from semigemm.scalar.derivatives import scaled
from semigemm.scalar.expr import Expr
from semigemm.semiring.algebra import algebra_for

_LEAST_DEPTH = 8  # terms for each element of a gradient, below which a look at it costs more than it saves


class Thresholds(NamedTuple):
    """The sizes from which a backward pass does something else than apply the general rule."""

    shifting: int  # terms of a log product, to look for a shortcut
    looking: int  # terms of a product, to run it with no guard against 0 * inf
    large: int  # bytes of a temporary that is never stored whole
    room: float  # bytes for what the pass keeps, beyond which a recurrence keeps checkpoints


class Ledger:
    """If the pass `chooses` by the data it is faster, but has no gradient itself."""

    def __init__(self, taken: Collection[str], thresholds: Thresholds, chooses: bool) -> None:
        self._taken, self.thresholds, self.chooses = set(taken), thresholds, chooses

    def leaving(self, backward: Backward, parts: Mapping[str, Array]) -> list[Statement]:
        """A backward pass whose whole gradient for each array ends in that array's part."""
        found: defaultdict[str, list[Array]] = defaultdict(list)
        statements = self.spelt_out(backward, {}, found)
        for name, part in parts.items():
            if len(found[name]) != 1:
                statements.append(summed(part, found[name]))
            else:
                statements = _with_array(statements, found[name][0], part)
        return statements

    def spelt_out(
        self, backward: Backward, seeds: Mapping[str, Array], parts: defaultdict[str, list[Array]]
    ) -> list[Statement]:
        """The statements of a pass. A part that is only a copy of one of the `seeds` is that seed."""
        statements: list[Statement] = list(backward.prelude)
        for name, problems in backward.adjoints:
            if len(problems) == 1 and (copied := copied_array(problems[0])) and copied in seeds:
                parts[name].append(seeds[copied])
                continue
            arrays = [self.new(problem.outputs[0], name) for problem in problems]
            for problem, array in zip(problems, arrays, strict=True):
                statements += self._product(replace(problem, outputs=(array,)), backward.is_finite)
            if len(arrays) == 2:
                whole = self.new(arrays[0]._replace(dtype=dtypes.promote(arrays[0].dtype, "complex")), name)
                statements.append(_from_parts(whole, *arrays))
                arrays = [whole]
            parts[name] += arrays
        return statements

    def adding(self, backward: Backward, totals: Mapping[str, Array]) -> list[Statement]:
        """The statements of a pass that adds each part to a total, touching only what the part reaches."""
        statements: list[Statement] = list(backward.prelude)
        for name, problems in backward.adjoints:
            for problem, direction in zip(problems, (1, 1j), strict=False):
                if not backward.is_finite and len(problem.factors) > 1:
                    problem = replace(problem, algebra=algebra_for(CHAIN, problem.algebra.dtypes))
                if len(problems) > 1:
                    problem = _along(problem, direction)
                statements.append(replace(problem, outputs=(totals[name],), assignment="+="))
        return statements

    def _product(self, problem: Problem, is_finite: bool) -> list[Statement]:
        """One contraction of a backward pass, in which zero times an infinite slope must be zero.

        A guarded multiplication is several times slower than a plain one, so a large product runs plainly,
        and again with the guard only if a NaN comes out.
        """
        if is_finite or len(problem.factors) == 1:
            return [problem]
        guarded, (output,) = (
            replace(problem, algebra=algebra_for(CHAIN, problem.algebra.dtypes)),
            problem.outputs,
        )
        least_work = max(self.thresholds.looking, _LEAST_DEPTH * math.prod(output.shape))
        if math.prod(extents_of(problem).values()) < least_work:
            return [guarded]
        if not self.chooses or output.nbytes > self.thresholds.large:
            return [guarded]
        extents = {f"axis {axis}": length for axis, length in enumerate(output.shape)}
        size = apply("abs", output.at(*map(index, extents)))
        total = Array.contiguous(f"size of {output.name}", size.dtype, ())
        look = contraction(f"look at {output.name}", total.at(), [Factor((size,))], extents)
        return [problem, look, Either(total, math.inf, (), (guarded,), (output,))]

    def total(self, array: Array, parts: Sequence[Array], statements: list[Statement]) -> Array:
        """The array that holds the sum of the parts. A statement is added if one is needed."""
        if len(parts) == 1:
            return parts[0]
        statements.append(summed(total := self.new(array), parts))
        return total

    def new(self, like: Array, name: str | None = None) -> Array:
        """A new array for a gradient."""
        return Array.contiguous(self.unique(f"gradient for {name or like.name}"), like.dtype, like.shape)

    def unique(self, name: str) -> str:
        """The name, with a number that no array of the graph has after it."""
        name = next(each for n in count() if (each := f"{name} {n}") not in self._taken)
        self._taken.add(name)
        return name


def _with_array(statements: Sequence[Statement], old: Array, new: Array) -> list[Statement]:
    renamed = Graph(tuple(statements), ()).mapped(lambda problem: problem.with_arrays({old.name: new}))
    return [
        replace(s, makes=(new,)) if isinstance(s, Either) and s.makes == (old,) else s
        for s in renamed.statements
    ]


def summed(total: Array, parts: Sequence[Array]) -> Problem:
    """The statement that adds up the parts of a gradient. With none, it gives zeros."""

    def value(*at: Expr) -> Expr:
        return reduce(partial(apply, "add"), (part.at(*at) for part in parts)) if parts else const(0)

    return elementwise(f"add up the {total.name}", total, value)


def _along(problem: Problem, direction: complex) -> Problem:
    """The sum's real part, as the real or the imaginary part of a complex number."""
    term = reduce(scaled, (value for (value,), _ in problem.factors))
    factor = Factor((apply("mul", apply("real", term), complex(direction)),), valid_of(problem))
    return contraction(
        problem.title, problem.outputs[0].at(*problem.subscripts), [factor], extents_of(problem)
    )


def _from_parts(whole: Array, real: Array, imaginary: Array) -> Problem:
    return elementwise(
        f"join the {whole.name}",
        whole,
        lambda *at: apply("add", real.at(*at), apply("mul", imaginary.at(*at), 1j)),
    )

"""The chain rule over a graph: the statements that take gradients from its outputs back to its inputs.

D[i,j] := (X[i,k] - C[j,k])**2           dD[i,j] := exp(D[i,j] - f[i]) * df[i]
(logsumexp) f[i] := D[i,j]       -->     dX[i,k] := 2 * (X[i,k] - C[j,k]) * dD[i,j]
"""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

from semigemm.passes.gradient import rules
from semigemm.passes.gradient.adjoints import Backward
from semigemm.passes.gradient.problems import CHAIN, contraction, copied_array, extents_of
from semigemm.passes.gradient.shifted import is_shiftable, shortcuts
from semigemm.passes.gradient.weights import with_correction
from semigemm.problem.copies import elementwise
from semigemm.problem.graph import Either, Graph, Statement
from semigemm.problem.operands import Array
from semigemm.problem.problem import Factor, Problem, arg_outputs
from semigemm.scalar import dtypes
from semigemm.scalar.affine import index
from semigemm.scalar.build import apply, const
from semigemm.scalar.expr import Expr, valued_loads
from semigemm.semiring.algebra import algebra_for

_LEAST_DEPTH = 8  # terms for each element of a gradient, below which a look at it costs more than it saves


class Thresholds(NamedTuple):
    """The sizes from which a backward pass does something else than apply the general rule."""

    shifting: int  # terms of a log product, to look for a shortcut
    looking: int  # terms of a product, to run it with no guard against 0 * inf
    may_wait: bool  # whether the host may then look for a NaN, and run it again with the guard
    large: int  # bytes of a temporary that is never stored whole


def depends_on(problem: Problem, names: Collection[str]) -> bool:
    """Whether a gradient can pass from the problem's outputs to one of these arrays."""
    values = (*(field for element, _ in problem.factors for field in element), *(problem.finaliser or ()))
    is_continuous = any(dtypes.kind(array.dtype) > 1 for array in problem.outputs)
    return is_continuous and any(load.value.name in names for load in valued_loads(values))


def dependents(graph: Graph, wanted: Collection[str]) -> set[str]:
    """The wanted inputs, and the float arrays that are computed from them."""
    names = set(wanted)
    for problem in graph.problems:
        if depends_on(problem, names):
            names.update(array.name for array in problem.outputs if dtypes.kind(array.dtype) > 1)
    return names


def completed(graph: Graph) -> Graph:
    """The graph, in which a statement also writes its winners or its correction if anything reads them."""
    read = {array.name for array in graph.outputs}.union(*(problem.reads for problem in graph.problems))

    def complete(problem: Problem) -> Problem:
        if problem.reduced and arg_outputs(problem)[0].name in read:
            return replace(problem, arg=True)
        if (
            rules.needs_correction(problem)
            and (corrected := with_correction(problem)).outputs[1].name in read
        ):
            return replace(corrected, optimize="auto")  # its factors are fused, so there is no order to give
        return problem

    return graph.mapped(complete)


def backward(
    graph: Graph, wanted: Sequence[Array], seeds: Mapping[str, Array], thresholds: Thresholds, chooses: bool
) -> Graph:
    """The statements that give the gradients of `wanted`, from the `seeds` of some of the graph's arrays.

    The graph must be in stages. If the pass `chooses` by the data it is faster, but has no gradient itself.
    """
    return _Chain(graph, seeds, thresholds, chooses).to(wanted)


class _Chain:
    def __init__(
        self, graph: Graph, seeds: Mapping[str, Array], thresholds: Thresholds, chooses: bool
    ) -> None:
        self._graph, self._thresholds, self._chooses = graph, thresholds, chooses
        self._parts = defaultdict(list, {name: [seed] for name, seed in seeds.items()})
        made = [array for statement in graph.statements for array in statement.makes]
        self._taken = {*graph.inputs, *(array.name for array in (*made, *seeds.values()))}
        self._large = {a.name for a in made if a.nbytes > thresholds.large and a not in graph.outputs}

    def to(self, wanted: Sequence[Array]) -> Graph:
        active, statements = dependents(self._graph, [array.name for array in wanted]), list[Statement]()
        for problem in reversed(list(self._graph.problems)):
            if not (
                any(self._parts[array.name] for array in problem.outputs) and depends_on(problem, active)
            ):
                continue
            seeds = {
                f"gradient of {array.name}": self._total(array, self._parts.pop(array.name, []), statements)
                for array in problem.outputs
                if dtypes.kind(array.dtype) > 1
            }
            found = Graph(tuple(self._through(problem, active.intersection(problem.reads), seeds)), ())
            statements += found.mapped(partial(_as_derived, problem, seeds)).statements
        gradients = tuple(self._total(array, self._parts[array.name], statements) for array in wanted)
        return Graph(tuple(statements), gradients)

    def _through(self, problem: Problem, wanted: set[str], seeds: Mapping[str, Array]) -> list[Statement]:
        """The statements that add the problem's parts to the gradients of the `wanted` arrays."""
        is_small = self._large.isdisjoint([*problem.reads, problem.outputs[0].name])
        shifts = is_small and is_shiftable(problem, self._thresholds.shifting)
        general = rules.backward(problem, wanted, rules.needs_correction(problem) and not shifts)
        if not (shifts and self._chooses):
            return self._spelt_out(general, seeds, self._parts)

        # Each shortcut is tried in turn. Whichever runs leaves one part for each array.
        parts = {name: self._new(problem.reads[name]) for name in sorted(wanted)}
        faster, risks = shortcuts(problem, wanted), list[Array]()
        for shortcut in faster:
            risks.append(shortcut.survey[-1].outputs[0] if shortcut.survey else risks[-1])
        statements = self._leaving(general, parts)
        for (survey, most, shortcut_pass), risk in zip(reversed(faster), reversed(risks), strict=True):
            then = self._leaving(shortcut_pass, parts)
            statements = [*survey, Either(risk, most, tuple(then), tuple(statements), tuple(parts.values()))]
        for name, part in parts.items():
            self._parts[name].append(part)
        return statements

    def _leaving(self, backward: Backward, parts: Mapping[str, Array]) -> list[Statement]:
        """A backward pass whose whole gradient for each array ends in that array's part."""
        found: defaultdict[str, list[Array]] = defaultdict(list)
        statements = self._spelt_out(backward, {}, found)
        for name, part in parts.items():
            if len(found[name]) != 1:
                statements.append(_summed(part, found[name]))
            else:
                statements = _with_array(statements, found[name][0], part)
        return statements

    def _spelt_out(
        self, backward: Backward, seeds: Mapping[str, Array], parts: defaultdict[str, list[Array]]
    ) -> list[Statement]:
        statements: list[Statement] = list(backward.prelude)
        for name, problems in backward.adjoints:
            if len(problems) == 1 and (copied := copied_array(problems[0])) and copied in seeds:
                parts[name].append(seeds[copied])
                continue
            arrays = [self._new(problem.outputs[0], name) for problem in problems]
            for problem, array in zip(problems, arrays, strict=True):
                statements += self._product(replace(problem, outputs=(array,)), backward.is_finite)
            if len(arrays) == 2:
                whole = self._new(arrays[0]._replace(dtype=dtypes.promote(arrays[0].dtype, "complex")), name)
                statements.append(_from_parts(whole, *arrays))
                arrays = [whole]
            parts[name] += arrays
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
        least_work = max(self._thresholds.looking, _LEAST_DEPTH * math.prod(output.shape))
        if math.prod(extents_of(problem).values()) < least_work:
            return [guarded]
        if not self._thresholds.may_wait:
            return [problem]
        if not self._chooses or output.nbytes > self._thresholds.large:
            return [guarded]
        extents = {f"axis {axis}": length for axis, length in enumerate(output.shape)}
        size = apply("abs", output.at(*map(index, extents)))
        total = Array.contiguous(f"size of {output.name}", size.dtype, ())
        look = contraction(f"look at {output.name}", total.at(), [Factor((size,))], extents)
        return [problem, look, Either(total, math.inf, (), (guarded,), (output,))]

    def _total(self, array: Array, parts: Sequence[Array], statements: list[Statement]) -> Array:
        """The array that holds the sum of the parts. A statement is added if one is needed."""
        if len(parts) == 1:
            return parts[0]
        statements.append(_summed(total := self._new(array), parts))
        return total

    def _new(self, like: Array, name: str | None = None) -> Array:
        name = f"gradient for {name or like.name}"
        name = next(each for n in range(len(self._taken) + 1) if (each := f"{name} {n}") not in self._taken)
        self._taken.add(name)
        return Array.contiguous(name, like.dtype, like.shape)


def _as_derived(source: Problem, seeds: Mapping[str, Array], problem: Problem) -> Problem:
    return replace(problem.with_arrays(seeds), optimize="auto", shared=source.shared)


def _with_array(statements: Sequence[Statement], old: Array, new: Array) -> list[Statement]:
    renamed = Graph(tuple(statements), ()).mapped(lambda problem: problem.with_arrays({old.name: new}))
    return [
        replace(s, makes=(new,)) if isinstance(s, Either) and s.makes == (old,) else s
        for s in renamed.statements
    ]


def _summed(total: Array, parts: Sequence[Array]) -> Problem:
    def value(*at: Expr) -> Expr:
        return reduce(partial(apply, "add"), (part.at(*at) for part in parts)) if parts else const(0)

    return elementwise(f"add up the {total.name}", total, value)


def _from_parts(whole: Array, real: Array, imaginary: Array) -> Problem:
    return elementwise(
        f"join the {whole.name}",
        whole,
        lambda *at: apply("add", real.at(*at), apply("mul", imaginary.at(*at), 1j)),
    )

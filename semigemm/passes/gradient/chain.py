"""The chain rule over a graph: the statements that take gradients from its outputs back to its inputs.

D[i,j] := (X[i,k] - C[j,k])**2           dD[i,j] := exp(D[i,j] - f[i]) * df[i]
(logsumexp) f[i] := D[i,j]       -->     dX[i,k] := 2 * (X[i,k] - C[j,k]) * dD[i,j]
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from semigemm.passes.gradient import rules, thin
from semigemm.passes.gradient.activity import dependents, depends_on
from semigemm.passes.gradient.adjoints import Adjoint, Backward
from semigemm.passes.gradient.ledger import Ledger, Thresholds
from semigemm.passes.gradient.recurrent.backward import through_recurrence
from semigemm.passes.gradient.recurrent.windows import with_kept
from semigemm.passes.gradient.shifted import is_shiftable, shortcuts
from semigemm.passes.gradient.weights import with_correction
from semigemm.problem.graph import Either, Graph, Statement
from semigemm.problem.operands import Array
from semigemm.problem.problem import Problem, arg_outputs
from semigemm.problem.recurrence import Recurrence
from semigemm.scalar import dtypes


def completed(graph: Graph) -> Graph:
    """The graph, in which a statement also writes its winners, correction or tables if they are read."""
    read = {array.name: array for array in graph.outputs}
    for leaf in graph.leaves:
        read.update(leaf.reads)

    def complete(problem: Problem) -> Problem:
        if problem.reduced and arg_outputs(problem)[0].name in read:
            return replace(problem, arg=True)
        if (
            rules.needs_correction(problem)
            and (corrected := with_correction(problem)).outputs[1].name in read
        ):
            return replace(corrected, optimize="auto")  # its factors are fused, so there is no order to give
        return problem

    statements = (with_kept(s, read) if isinstance(s, Recurrence) else s for s in graph.statements)
    return Graph(tuple(statements), graph.outputs).mapped(complete)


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
        self._recurrences = [leaf for leaf in graph.leaves if isinstance(leaf, Recurrence)]
        tables = (name for recurrence in self._recurrences for name in recurrence.owners)
        taken = {*graph.inputs, *tables, *(array.name for array in (*made, *seeds.values()))}
        self._ledger = Ledger(taken, thresholds, chooses)
        self._large = {a.name for a in made if a.nbytes > thresholds.large and a not in graph.outputs}
        self._makers = {problem.outputs[0].name: problem for problem in graph.problems}
        self._thin: defaultdict[str, list[Problem]] = defaultdict(list)  # parts that are never made
        self._active: set[str] = set()  # the arrays that depend on those whose gradients are wanted

    def to(self, wanted: Sequence[Array]) -> Graph:
        self._active = active = dependents(self._graph, [array.name for array in wanted])
        statements: list[Statement] = []
        for problem in reversed(list(self._graph.leaves)):
            if isinstance(problem, Recurrence):
                room = self._thresholds.room / len(self._recurrences)
                statements += through_recurrence(problem, active, self._parts, self._ledger, room)
                continue
            if not depends_on(problem, active):
                continue
            for part in self._thin.pop(problem.outputs[0].name, []):
                reached = thin.carried(problem, self._general(problem), part)
                found = Graph(tuple(self._spelt_out(problem, reached, {})), ())
                statements += found.mapped(partial(_as_derived, problem, {})).statements
            if not any(self._parts[array.name] for array in problem.outputs):
                continue
            seeds = {
                f"gradient of {array.name}": self._ledger.total(
                    array, self._parts.pop(array.name, []), statements
                )
                for array in problem.outputs
                if dtypes.kind(array.dtype) > 1
            }
            found = Graph(tuple(self._through(problem, active.intersection(problem.reads), seeds)), ())
            statements += found.mapped(partial(_as_derived, problem, seeds)).statements
        gradients = tuple(self._ledger.total(array, self._parts[array.name], statements) for array in wanted)
        return Graph(tuple(statements), gradients)

    def _through(self, problem: Problem, wanted: set[str], seeds: Mapping[str, Array]) -> list[Statement]:
        """The statements that add the problem's parts to the gradients of the `wanted` arrays."""
        is_small = self._large.isdisjoint([*problem.reads, problem.outputs[0].name])
        shifts = is_small and is_shiftable(problem, self._thresholds.shifting)
        general = rules.backward(problem, wanted, rules.needs_correction(problem) and not shifts)
        if not (shifts and self._chooses):
            return self._spelt_out(problem, general, seeds)

        # Each shortcut is tried in turn. Whichever runs leaves one part for each array.
        parts = {name: self._ledger.new(problem.reads[name]) for name in sorted(wanted)}
        faster, risks = shortcuts(problem, wanted), list[Array]()
        for shortcut in faster:
            risks.append(shortcut.survey[-1].outputs[0] if shortcut.survey else risks[-1])
        statements = self._ledger.leaving(general, parts)
        for (survey, most, shortcut_pass), risk in zip(reversed(faster), reversed(risks), strict=True):
            then = self._ledger.leaving(shortcut_pass, parts)
            statements = [*survey, Either(risk, most, tuple(then), tuple(statements), tuple(parts.values()))]
        for name, part in parts.items():
            self._parts[name].append(part)
        return statements

    def _general(self, problem: Problem) -> Backward:
        return rules.backward(
            problem, self._active.intersection(problem.reads), rules.needs_correction(problem)
        )

    def _spelt_out(self, problem: Problem, backward: Backward, seeds: Mapping[str, Array]) -> list[Statement]:
        """The statements of the problem's pass, less the thin parts, which wait for their arrays' makers."""
        made = []
        for adjoint in backward.adjoints:
            if self._is_carried(adjoint):
                self._thin[adjoint.array].append(_as_derived(problem, seeds, adjoint.parts[0]))
            else:
                made.append(adjoint)
        return self._ledger.spelt_out(backward._replace(adjoints=tuple(made)), seeds, self._parts)

    def _is_carried(self, adjoint: Adjoint) -> bool:
        maker, least = self._makers.get(adjoint.array), min(thin.LEAST_SIZE, self._thresholds.large)
        if not maker or maker.outputs[0].nbytes <= least or not thin.is_thin(adjoint):
            return False
        return thin.can_carry(maker, self._general(maker))


def _as_derived(source: Problem, seeds: Mapping[str, Array], problem: Problem) -> Problem:
    return replace(problem.with_arrays(seeds), optimize="auto", shared=source.shared)

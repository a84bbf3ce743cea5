"""Makes one statement of several that reduce a temporary along the same axis, so that one pass serves all.

(min) a[i] := D[i,j]
(logsumexp) b[p] := -D[p,q]      -->     a[i], b[i] := (D[i,j], -D[i,j])     over min, logsumexp
"""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace

from semigemm.planning.network import multiplied
from semigemm.problem.graph import Graph, Statement
from semigemm.problem.problem import Factor, Problem, result_variables
from semigemm.scalar import dtypes
from semigemm.scalar.affine import index, size
from semigemm.scalar.build import rebuilt, substitute
from semigemm.scalar.expr import Expr, fold, indices_in
from semigemm.semiring.joint import joint, reducer_of

_MOST_SIBLINGS = 4  # each takes registers from the tile of scores


def with_siblings_joined(graph: Graph, temporaries: Collection[str]) -> Graph:
    """The graph in which each group of siblings is one statement, in the place of its last."""
    statements: list[Statement] = []
    groups: dict[Hashable, list[Problem]] = {}
    standing: dict[Hashable, Problem] = {}  # the statement that stands for each group so far
    for statement in graph.statements:
        # A group takes no more members once this statement keeps it from moving later.
        for key in [key for key, group in standing.items() if _must_precede(group, statement)]:
            del groups[key], standing[key]
        if isinstance(statement, Problem) and (key := _kinship(statement, temporaries)):
            if 0 < len(groups.get(key, ())) < _MOST_SIBLINGS:
                statements.remove(standing[key])
                groups[key].append(statement)
                statement = joined(groups[key])
            else:
                groups[key] = [statement]
            standing[key] = statement
        statements.append(statement)
    return Graph(tuple(statements), graph.outputs)


def _must_precede(first: Problem, second: Statement) -> bool:
    """Whether the second reads what the first makes, or may write over what it reads."""
    only_makes = isinstance(second, Problem) and second.assignment == ":="
    return not only_makes or any(array.name in second.reads for array in first.outputs)


def _kinship(problem: Problem, temporaries: Collection[str]) -> Hashable:
    """What siblings have in common: their loops, their range and the elements of temporaries that they read.

    It is None for a statement that can have no sibling.
    """
    is_plain = problem.assignment == ":=" and not (problem.arg or problem.is_top or problem.scatters)
    if not (is_plain and reducer_of(problem.algebra) and dtypes.is_float(problem.outputs[0].dtype)):
        return None
    loops = (*problem.free, *problem.reduced)
    if len(problem.reduced) != 1 or len(problem.outputs) > 1 or problem.reads.keys().isdisjoint(temporaries):
        return None
    checked = (x for check in problem.checks for x in (check.condition, check.witness) if x)
    if not set(indices_in([*problem.expressions, problem.arrives, *checked])) <= set(loops):
        return None  # a stage of a network checks the whole network's ranges
    own = renamed(problem, [str(at) for at in range(len(loops))])
    scores = frozenset(load for load in own.loads if load.value.name in temporaries)
    if len(indices_in(scores)) != len(loops):
        return None
    valid, ranges = multiplied(own.algebra, own.factors).valid, tuple(own.extents.items())
    return scores, valid, own.arrives, own.subscripts, ranges, own.outputs[0].shape, own.algebra.dtypes


def joined(siblings: Sequence[Problem]) -> Problem:
    """The statement that has a field for each sibling, over the first one's indices."""
    first = siblings[0]
    members = [renamed(each, (*first.free, *first.reduced)) for each in siblings]
    reducers = tuple(filter(None, (reducer_of(each.algebra) for each in members)))
    algebra = joint(reducers, first.algebra.dtypes[0])
    terms = [multiplied(each.algebra, each.factors) for each in members]
    finaliser = (
        substitute(each.finaliser or each.result, {each.result[0]: result})[0]
        for each, result in zip(members, result_variables(algebra), strict=True)
    )
    return replace(
        members[0],
        title=" and ".join(each.title for each in members),
        algebra=algebra,
        factors=(Factor(tuple(term.element[0] for term in terms), terms[0].valid),),
        finaliser=tuple(finaliser),
        outputs=tuple(each.outputs[0] for each in members),
        checks=tuple(check for each in members for check in each.checks),
        optimize="auto",
        joins=(),
    )


def renamed(problem: Problem, names: Sequence[str]) -> Problem:
    """The problem with these names for its free and its reduced indices, and sizes named by their values."""
    new = dict(zip((*problem.free, *problem.reduced), names, strict=True))

    def visit(expr: Expr, args: list[Expr]) -> Expr:
        if expr.op == "index":
            return index(new.get(expr.value, expr.value))
        return size(str(expr.value[1]), expr.value[1]) if expr.op == "size" else rebuilt(expr, args)

    return replace(
        problem.rewritten(lambda roots: fold(roots, visit)),
        extents={name: problem.extents[old] for old, name in new.items()},
        starts={name: problem.starts[old] for old, name in new.items()},
        free=tuple(new[name] for name in problem.free),
        reduced=tuple(new[name] for name in problem.reduced),
    )

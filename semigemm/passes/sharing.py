"""Does equal work once.

(min) d[i] := D[i,j]                     (min) d[i] := D[i,j], with its winners
(argmin) label[a] := D[a,b]      -->     and those winners are `label`
"""

from collections.abc import Hashable
from dataclasses import replace

from semigemm.problem.graph import Graph, Leaf
from semigemm.problem.operands import Array
from semigemm.problem.problem import Problem, arg_outputs
from semigemm.scalar.affine import index, size
from semigemm.scalar.build import rebuilt
from semigemm.scalar.expr import Expr, fold


def shared(graph: Graph) -> Graph:
    """The graph without repeated statements."""
    outputs, read = {array.name for array in graph.outputs}, {n for s in graph.statements for n in s.reads}
    kept: list[Leaf] = []
    places: dict[Hashable, list[int]] = {}
    same: dict[str, Array] = {}
    returned = set(outputs)  # two results must not be one array

    def is_idle(statement: Problem) -> bool:
        """Whether only its winners are wanted."""
        return statement.arg and not any(a.name in read or a.name in outputs for a in statement.outputs)

    for leaf in graph.leaves:
        statement = leaf.with_arrays(same)
        if not isinstance(statement, Problem):
            kept.append(statement)
            continue
        candidates = places.setdefault(_sum(statement), []) if statement.assignment == ":=" else []
        for at in candidates:
            first = kept[at]
            assert isinstance(first, Problem)
            if not (is_idle(first) or is_idle(statement) or _ending(first) == _ending(statement)):
                continue
            if not statement.reads.keys() <= first.reads.keys():  # its finaliser's arrays may not exist yet
                continue
            both = replace(statement if is_idle(first) else first, arg=first.arg or statement.arg)
            pairs = [pair for each in (first, statement) for pair in _counterparts(each, both, is_idle(each))]
            wanted = [new.name for old, new in pairs if old.name in returned]
            if len(set(wanted)) == len(wanted):
                returned.update(wanted)
                same = {name: dict(pairs).get(array, array) for name, array in same.items()}
                same.update((old.name, new) for old, new in pairs if old != new)
                kept[at] = both
                read.update(new.name for old, new in pairs if old.name in read)
                break
        else:
            candidates.append(len(kept))
            kept.append(statement)
    statements = tuple(statement.with_arrays(same) for statement in kept)
    return Graph(statements, tuple(same.get(array.name, array) for array in graph.outputs))


def _counterparts(statement: Problem, other: Problem, is_idle: bool) -> list[tuple[Array, Array]]:
    values = [] if is_idle else list(zip(statement.outputs, other.outputs, strict=True))
    winners = zip(arg_outputs(statement), arg_outputs(other), strict=True)
    return [*values, *winners] if statement.arg else values


def _sum(problem: Problem) -> Hashable:
    """What a statement adds up, and where the sums go. It does not depend on the names of the indices."""
    plain, names = _anonymous(problem), (*problem.free, *problem.reduced)
    ranges = tuple((problem.starts[name], problem.extents[name]) for name in names)
    algebra = problem.algebra.semiring, problem.algebra.dtypes, problem.algebra.has_reducer
    is_top = problem.rank is not None
    return plain.factors, plain.subscripts, plain.arrives, algebra, ranges, problem.outputs[0].shape, is_top


def _ending(problem: Problem) -> Hashable:
    return _anonymous(problem).finaliser, tuple(array.dtype for array in problem.outputs)


def _anonymous(problem: Problem) -> Problem:
    numbers = {name: str(at) for at, name in enumerate((*problem.free, *problem.reduced))}

    def visit(expr: Expr, args: list[Expr]) -> Expr:
        if expr.op == "index":
            return index(numbers.get(expr.value, expr.value))  # a check may have an index of its own
        return size("", expr.value[1]) if expr.op == "size" else rebuilt(expr, args)

    return problem.rewritten(lambda roots: fold(roots, visit))

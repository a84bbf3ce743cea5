"""Readies a graph for the chain rule: every statement makes new arrays, and has a rule for its gradient."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from semigemm.passes.gradient.activity import active_in, depends_on
from semigemm.passes.gradient.overwrites import added_to_old, keeps_old_values, laid_over_old, old_name
from semigemm.passes.gradient.recurrent.reductions import check_differentiable
from semigemm.passes.gradient.stages import stages_of
from semigemm.passes.recurrent.factoring import factored
from semigemm.passes.recurrent.taps import with_narrow_taps
from semigemm.planning.network import MOST_FUSED, network_of
from semigemm.planning.order import order_of_factors
from semigemm.problem.copies import copying, elementwise
from semigemm.problem.graph import Graph, Leaf
from semigemm.problem.operands import Array
from semigemm.problem.problem import Problem, arg_outputs
from semigemm.problem.recurrence import Recurrence
from semigemm.scalar import dtypes
from semigemm.scalar.affine import size
from semigemm.scalar.build import apply, where
from semigemm.scalar.dtypes import EXACT
from semigemm.scalar.expr import Expr


def in_stages(graph: Graph, wanted: Collection[str]) -> Graph:
    """The graph in stages, for gradients of the wanted inputs. A given output becomes a new array."""
    active, statements = set(wanted), list[Leaf]()
    made: dict[str, Array] = {}  # what now stands for each array that a statement makes
    written: dict[str, Array] = {}  # and the latest value of each that one writes into
    for number, leaf in enumerate(_readied(graph)):
        problem = leaf.with_arrays(made)
        if isinstance(problem, Recurrence):
            active.update(active_in(problem, active))
            check_differentiable(problem, active)
            statements.append(problem)
            continue
        is_write = problem.assignment != ":="
        old = [written.get(array.name, array) for array in problem.outputs if is_write]
        if depends_on(problem, active) or any(array.name in active for array in old):
            stages = _stages(problem, number, old, active)
            for stage in stages:
                if depends_on(stage, active):
                    active.update(array.name for array in stage.outputs if dtypes.kind(array.dtype) > 1)
            statements += [*stages, *_winners(problem, stages[0])]
            results = stages[-1].outputs
        elif is_write:
            results = tuple(Array.contiguous(f"{a.name} after {number}", a.dtype, a.shape) for a in old)
            statements += [copying(*pair, ":=") for pair in zip(old, results, strict=True)]
            write = replace(problem, outputs=results)
            statements += [write, *_winners(problem, write)]
        else:
            statements.append(problem)
            continue
        (written if is_write else made).update(zip((a.name for a in problem.outputs), results, strict=True))
    return Graph(tuple(statements), tuple((made | written).get(array.name, array) for array in graph.outputs))


def _readied(graph: Graph) -> Iterator[Leaf]:
    """The statements, with recurrences whose seeds are small and whose costly pieces are cut into steps."""
    for leaf in with_narrow_taps(graph).leaves:
        if isinstance(leaf, Recurrence) and any(map(_is_network, leaf.pieces)):
            yield from Graph(tuple(factored(leaf)), ()).leaves
        else:
            yield leaf


def _is_network(piece: Problem) -> bool:
    """Whether a good order of the piece's factors saves at least half of its work."""
    if len(piece.factors) <= 2 or 0 in piece.extents.values():
        return False
    network = network_of(piece)
    order = order_of_factors(network, "auto", piece.algebra.semiring.commutative)
    return 2 * network.cost(order) <= network.volume((*piece.free, *piece.reduced))


def _stages(problem: Problem, number: int, old: list[Array], active: Collection[str]) -> list[Problem]:
    """The stages of one statement. The last one's outputs are its result."""
    results = []
    for field, output in enumerate(problem.outputs):
        dtype = dtypes.computed_in(output.dtype) if problem.assignment == "+=" else output.dtype
        results.append(Array.contiguous(f"result {field}", dtype, output.shape))
    apart = replace(
        problem,
        outputs=tuple(results),
        assignment=":=",
        starts=dict.fromkeys(problem.starts, 0),  # so that -1 can only mean no winner
        arg=False,
    )
    reduces = problem.algebra.dtypes != (EXACT,) and depends_on(replace(apart, finaliser=None), active)
    stages = stages_of(apart, reduces, problem.optimize)
    if problem.assignment == "+=":
        stages += added_to_old(apart, *(output.dtype for output in problem.outputs))
    elif keeps_old_values(problem):
        stages += laid_over_old(apart)

    names = {a.name: a._replace(name=f"{a.name} in {number}") for stage in stages for a in stage.outputs}
    names.update((old_name(field), array) for field, array in enumerate(old))
    return [
        replace(
            stage.with_arrays(names),
            optimize=problem.optimize if stage.factors is problem.factors else "auto",
            shared=len(problem.factors) > MOST_FUSED,
        )
        for stage in stages
    ]


def _winners(problem: Problem, reduction: Problem) -> list[Problem]:
    """The statements that give a problem with arg its winners, from those of its first stage."""
    if not problem.arg:
        return []
    shifts = (problem.starts[name] - reduction.starts[name] for name in problem.reduced)
    pairs = zip(arg_outputs(problem), arg_outputs(reduction), shifts, strict=True)
    return [_shifted(wanted, found, shift) for wanted, found, shift in pairs]


def _shifted(wanted: Array, found: Array, shift: int) -> Problem:
    def value(*at: Expr) -> Expr:
        winner = found.at(*at)
        return where(apply("lt", winner, 0), winner, apply("add", winner, size("start", shift)))

    return elementwise("write the winners", wanted, value)

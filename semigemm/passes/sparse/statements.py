"""Rewrites one statement so that it runs over entries, and then recovers the winners of the user's indices.

(max) y[i] := A[i,j] + x[j]       -->       (max) y[i] := values[e] + x[columns[e]]  (e in row i)
with the winning j                          the winning j[i] := columns[the winning e[i]]
"""

from collections.abc import Iterator
from dataclasses import replace

from semigemm.passes.gradient.problems import is_log_sum, is_sum
from semigemm.passes.sparse.absence import check_finaliser
from semigemm.passes.sparse.entries import Entries
from semigemm.passes.sparse.matrices import Matrices, Read
from semigemm.passes.sparse.results import Places, is_whole, register
from semigemm.planning.network import multiplied, new_elements
from semigemm.problem.copies import elementwise
from semigemm.problem.operands import Array
from semigemm.problem.problem import Check, Factor, Problem, arg_outputs
from semigemm.scalar.affine import affine, index, size
from semigemm.scalar.build import apply, const, substitute, where
from semigemm.scalar.exact import Fault, fails
from semigemm.scalar.expr import Expr, indices_in, is_load, walk
from semigemm.scalar.machine import both, either
from semigemm.scalar.narrowing import possible_faults


def over_entries(problem: Problem, matrices: Matrices, may_scatter: bool) -> list[Problem]:
    """The statements that do the work of a problem that has been through `absence.with_presence`.

    With `may_scatter`, a product with a transposed matrix scatters its terms, and needs no transpose.
    """
    if not matrices.loads(problem.loads):
        return [problem]
    reads = matrices.required(valid for _, valid in problem.factors)
    pushed = _pushed_index(problem, reads) if may_scatter else None
    is_finished_by_it = pushed is not None and pushed in indices_in(problem.finaliser or ())
    reduction, finishing = problem, list[Problem]()
    if is_finished_by_it or (problem.assignment == "=" and (pushed or problem.arg)):
        reduction, *finishing = _apart(problem)
    rewritten, entries = rewritten_statement(reduction, matrices, register(problem, matrices), pushed)
    winners = _winners(problem, rewritten, entries, matrices) if problem.arg else ()
    return [rewritten, *winners, *finishing]


def rewritten_statement(
    problem: Problem, matrices: Matrices, places: Places | None, pushed: str | None
) -> tuple[Problem, Entries]:
    """The problem over entries, with one factor. It scatters along the index that is `pushed`, if any."""
    reads, entries = matrices.required(valid for _, valid in problem.factors), Entries(problem, matrices)
    scattered = [pushed] if pushed else _scattered_indices(problem)

    # 1. A sparse output has one index, which runs over its entries.
    free, subscripts, outputs = problem.free, problem.subscripts, problem.outputs
    if places:
        check_finaliser(problem)
        if len(places.given) == 1:
            free = (entries.over_all(places.read),)
        else:
            free = (entries.over_product(*places.turned, given=places.given),)
        subscripts, outputs = (index(free[0]),), tuple(matrices.values[array.name] for array in outputs)

    # 2. The other indices run along rows where they can.
    in_order = problem.algebra.is_selective and not scattered
    entries.along_rows(reads, (*scattered, *problem.reduced), in_order)
    free, reduced = (
        tuple(entries.replacements.get(name, name) for name in names) for names in (free, problem.reduced)
    )
    arrives = problem.arrives
    if not entries.replacements.keys().isdisjoint(scattered):  # each entry is then a term of a scatter
        arrives = both(arrives, *(matrices.presence(r) for r in reads if not r.indices.isdisjoint(scattered)))
        moved = [name for name in reduced if name in indices_in(entries.rewrite([arrives]))]
        free, reduced = (*moved, *free), tuple(name for name in reduced if name not in moved)

    # 3. The factors become one, since a product of only some of them would be as large as a dense matrix.
    term = multiplied(problem.algebra, problem.factors)
    faults = _checks_of_product(problem, term) if len(problem.factors) > 1 else ()
    checks = tuple(
        _check_over_entries(check, problem, entries, matrices) for check in (*problem.checks, *faults)
    )
    whole = replace(problem, factors=(term,), subscripts=subscripts, arrives=arrives, checks=())
    rewritten = replace(
        whole.rewritten(entries.rewrite),
        extents=entries.extents,
        starts=dict.fromkeys(entries.extents, 0) | dict(problem.starts),
        free=free,
        reduced=reduced,
        outputs=outputs,
        checks=checks,
        optimize="auto",
    )
    return rewritten, entries


def _pushed_index(problem: Problem, reads: list[Read]) -> str | None:
    """The output's index, if it is the column of the one sparse matrix, and the row is reduced."""
    if len(reads) != 1 or not is_whole(read := reads[0], problem):
        return None
    has_gradient = is_sum(problem) or is_log_sum(problem) or problem.algebra.is_selective
    is_transposed = read.row.value in problem.reduced and problem.subscripts.count(read.column) == 1
    is_plain = all(at.op == "index" for at in problem.subscripts) and not problem.scatters
    may_be_pushed = has_gradient and is_transposed and is_plain and not (problem.arg or problem.is_top)
    return read.column.value if may_be_pushed else None


def _scattered_indices(problem: Problem) -> list[str]:
    """The free indices that only say where a term goes, so that they may as well run over entries."""
    placed = (form for at in problem.subscripts if (form := affine(at)) and len(form.coefficients) == 1)
    whole = {name for form in placed for name in form.coefficients}
    return [name for name in problem.free if name not in whole]


def _apart(problem: Problem) -> tuple[Problem, Problem]:
    """The problem's sums into a temporary, and the statement that takes them through its finaliser."""
    output = problem.outputs[0]
    sums, element = new_elements(f"sums for {output.name}", problem.algebra, output.shape, problem.subscripts)
    reduction = replace(problem, finaliser=None, outputs=sums, assignment=":=")
    finishing = replace(problem, reduced=(), factors=(Factor(element),), checks=(), arg=False, joins=())
    return reduction, replace(finishing, optimize="auto")


def _checks_of_product(problem: Problem, term: Factor) -> Iterator[Check]:
    """Checks that the product of integers has a value, which a kernel does itself for separate factors."""
    possible = possible_faults(term.element)
    for fault in (fault for fault in Fault if fault in possible):
        occurs = both(term.valid, either(fails(field, fault) for field in term.element))
        yield Check(occurs, fault.error, f"in {problem.title}, {fault.value}")


def only_load(check: Check, matrices: Matrices) -> Expr | None:
    """The element of a sparse matrix, if that is all that the check looks at."""
    roots = [root for root in (check.condition, check.witness) if root]
    leaves = [expr for expr in walk(roots, is_load) if expr.op in ("load", "index")]
    return (
        leaves[0]
        if len(leaves) == 1 and is_load(leaves[0]) and leaves[0].value.name in matrices.values
        else None
    )


def _check_over_entries(check: Check, problem: Problem, entries: Entries, matrices: Matrices) -> Check:
    """The check, made only where the statement has terms, unless it is cheaper to make as it is."""
    roots = [root for root in (check.condition, check.witness) if root]
    loads, reads = matrices.loads(roots), matrices.required(valid for _, valid in problem.factors)
    sparse_indices = {name for read in reads for name in read.indices}.intersection(indices_in(roots))
    if not loads and len(sparse_indices) < 2:
        return check
    if (load := only_load(check, matrices)) and is_whole(matrices.read_of(load), problem):
        values = matrices.values[load.value.name]
        stored = {load: values.at(index(entries.new_index(values.shape[0])))}
        return check.rewritten(lambda roots: substitute(roots, stored))
    has_term = both(*map(matrices.presence, reads))
    return check._replace(condition=both(has_term, check.condition)).rewritten(entries.rewrite)


def _winners(problem: Problem, rewritten: Problem, entries: Entries, matrices: Matrices) -> Iterator[Problem]:
    """The statements that write those of the problem's winners that the rewritten one does not."""
    found = dict(zip(rewritten.reduced, arg_outputs(rewritten), strict=False))
    for name, wanted in zip(problem.reduced, arg_outputs(problem), strict=True):
        target, source = matrices.values.get(wanted.name, wanted), entries.replacements.get(name, name)
        if source in found and target != found[source]:
            yield _winner(problem, name, target, found[source], entries)


def _winner(problem: Problem, name: str, target: Array, source: Array, entries: Entries) -> Problem:
    def value(*at: Expr) -> Expr:
        winner = source.at(*at)
        if name not in entries.replacements:
            return winner
        if not entries.extents[entries.replacements[name]]:
            return const(-1)
        entry = {index(entries.replacements[name]): apply("max", winner, 0)}
        (own,) = substitute([entries.values[index(name)]], entry)
        return where(
            apply("lt", winner, 0), -1, apply("add", own, size(f"{name}.start", problem.starts[name]))
        )

    return elementwise(f"find the winning {name} of {problem.title}", target, value)

"""Keeps the slices of a statement over a sparse matrix from costing its rows times its entries."""

from semigemm.planning.rows.lowering import starts_in
from semigemm.problem.limits import conjuncts, limits_in
from semigemm.problem.problem import Problem


def kept_whole(problem: Problem) -> set[str]:
    """The indices not to cut: the entries, or the rows if an inner statement makes a value for each entry."""
    made = {name for inner in problem.inner for name in inner.free}
    found = limits_in(conjuncts(*(valid for _, valid in problem.factors)))
    whole: set[str] = set()
    for limits in filter(starts_in, found):
        whole.update(limits.rows if limits.name in made or limits.name in problem.free else [limits.name])
    return whole

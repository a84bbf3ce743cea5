"""Binds a script as if its sparse operands were dense, and then takes it through the sparse pass."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import dropwhile
from typing import Any, NamedTuple

from semigemm.errors import DomainError, NotationError
from semigemm.passes.sparse.absence import check_places
from semigemm.passes.sparse.matrices import Matrices
from semigemm.passes.sparse.pipeline import without_sparse
from semigemm.problem.operands import Array, Operand
from semigemm.problem.problem import Problem
from semigemm.problem.scripts import BoundScript
from semigemm.problem.sparse import Sparse, values_name
from semigemm.runtime.stage import Method, Site
from semigemm.semiring.laws import OF_REGROUPING, Law


class Binding(NamedTuple):
    """A bound script whose statements, operands and results are all dense arrays."""

    script: BoundScript
    operands: Mapping[str, Operand]  # in which a sparse matrix's values stand for it
    sparse: Mapping[str, Sparse]  # the matrix that each array of values belongs to, by the array's name
    laws: tuple[Law, ...]  # that the statements rely on, beyond those of each one


def bind_with_sparse(
    bind: Callable[[Mapping[str, Operand]], BoundScript],
    operands: Mapping[str, Any],
    site: Site,
    method: Method,
    has_indices: bool,
) -> Binding:
    """Raises `MissingParts` if the statements need arrays that are not among the operands."""
    given = {name: operand for name, operand in operands.items() if isinstance(operand, Sparse)}
    if not given:
        return Binding(bind(operands), operands, {}, method.laws)
    if not (method.can_be_sliced or method.for_sparse):
        raise DomainError(
            f"{method.name} takes no sparse matrix; pass a dense array, with the zero in its gaps"
        )
    matrices, as_dense, as_values = Matrices(operands), dict(operands), dict(operands)
    for name, sparse in given.items():
        values = as_values[name] = operands[values_name(name)]
        as_dense[name] = Array.contiguous(name, values.dtype, sparse.shape)  # which has no memory
        matrices.add(name, sparse, values)
    bound, in_order = bind(as_dense), site.backend.scatters_in_order
    if method.for_sparse:
        assert isinstance(bound.last, Problem)
        problem = method.for_sparse(bound.last, matrices, in_order)
        return Binding(bound._replace(statements=(problem,), last=problem), as_values, {}, method.laws)

    # A statement whose shape is yet to be measured is bound again once it has been.
    sized = bound.statements if bound.unsized is None else bound.statements[:-1]
    statements, regroups = without_sparse(sized, matrices, may_scatter=in_order)
    if has_indices:
        _check_paths(bound, matrices)
    for unsized in bound.statements[len(sized) :]:
        assert isinstance(unsized, Problem)
        check_places(unsized, matrices)
        statements += (unsized,)

    def stored(arrays: tuple[Array, ...]) -> tuple[Array, ...]:
        return tuple(matrices.values.get(array.name, array) for array in arrays)

    results = {name: result._replace(arrays=stored(result.arrays)) for name, result in bound.results.items()}
    last = (
        replace(bound.last, outputs=stored(bound.last.outputs))
        if isinstance(bound.last, Problem)
        else bound.last
    )
    owners = {values.name: matrices.formats[name] for name, values in matrices.values.items()}
    laws = (*method.laws, *OF_REGROUPING) if regroups else method.laws
    return Binding(BoundScript(statements, results, last, bound.unsized), as_values, owners, laws)


def _check_paths(bound: BoundScript, matrices: Matrices) -> None:
    """A path follows a recurrence through a sparse matrix, but would give entries as the last winners."""
    onwards = list(dropwhile(lambda statement: isinstance(statement, Problem), bound.statements))
    for statement in (each for each in onwards if isinstance(each, Problem) or each is bound.last):
        if not matrices.formats.keys().isdisjoint(statement.reads):
            raise NotationError(
                "arg and sample follow a sparse matrix only inside a recurrence, and the program must end "
                f"with statements that read none, unlike {statement.title}"
            )

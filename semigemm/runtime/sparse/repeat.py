"""The short way through a call whose sparse matrices are laid out just like those of the call before.

It serves a call that reads only its matrices' own arrays, and makes one dense array. Whatever is amiss with a
matrix is left for the long way to find again.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, cast

from semigemm.problem.sparse import Part, Role, Sparse, values_name
from semigemm.runtime.arguments import Arguments
from semigemm.runtime.bound import Call
from semigemm.runtime.direct import Direct
from semigemm.runtime.repeat import Repeat, never, repeat_of
from semigemm.runtime.sparse.call import SparseArguments
from semigemm.runtime.sparse.patterns import Compressed, Findings
from semigemm.runtime.sparse.structure import format_of


def sparse_repeat_of(call: Call, arguments: SparseArguments) -> Repeat:
    """For a call that has just succeeded."""
    if not isinstance(call, Direct):
        return never
    call.repeat = call.repeat or _new_repeat(call, arguments)
    return cast(Repeat, call.repeat)


def _new_repeat(call: Direct, arguments: SparseArguments) -> Repeat:
    bound, given, keywords = call.bound, arguments.given, arguments.as_passed
    matrices = {name: value for name, value in given.items() if isinstance(value, Sparse)}
    names = {name: _names_of(name, sparse) for name, sparse in matrices.items()}
    arrays = {name: value for name, value in given.items() if name not in matrices}
    own = {*keywords, *(each for three in names.values() for each in three)}
    has_sparse_result = bound.results[0].arrays[0].name in bound.sparse
    if own != given.keys() or has_sparse_result or bound.has_recurrence or bound.method.for_sparse:
        return never
    if any(sparse.pattern.name != name for name, sparse in matrices.items()):  # one matrix has two names
        return never
    library, device, check = bound.site.library, bound.site.device, bound.options.check
    if (dense := repeat_of(call, Arguments(bound.script, bound.options.semiring, arrays))) is never:
        return never
    readers = {name: library.reader(array, bound.signatures[name], False) for name, array in arrays.items()}
    formats = {name: arguments.structure.format(sparse.pattern) for name, sparse in matrices.items()}
    adapters = {name: type(matrix) for name, matrix in formats.items()}
    surveyors = {
        name: formats[name].patterns.surveyor(
            Compressed(matrices[name].pattern.shape, given[starts], given[columns])
        )
        for name, (_, starts, columns) in names.items()
    }
    looks_first = any(sparse.pattern.is_checked for sparse in matrices.values())  # as its kernels trust it

    def repeat(operands: Mapping[str, Any]) -> Any:
        # 1. Take each matrix apart.
        flat, due = dict(operands), []
        for name, adapter in adapters.items():
            matrix = format_of(flat.pop(name, None), name)
            if type(matrix) is not adapter or not (stored := matrix.own()):
                return None
            (values, starts, columns), sparse = names[name], matrices[name]
            shape, flat[starts], flat[columns] = stored.pattern
            flat[values] = stored.values
            if (shape, stored.is_transposed) != (sparse.pattern.shape, sparse.is_transposed):
                return None
            if check or looks_first or not stored.is_vouched_for:
                addresses = readers[starts](flat[starts]), readers[columns](flat[columns])
                if not all(addresses):
                    return None
                stream = 0 if device == "cpu" else library.stream(flat[starts], device)
                due.append(partial(surveyors[name], *addresses, stream))

        # 2. Look at the patterns, before the kernels or beside them.
        looks = [start() for start in due]
        if looks_first:
            return dense(flat) if _are_tidy(looks) else None
        try:
            result = dense(flat)
        except Exception:
            if _are_tidy(looks):
                raise
            return None
        return result if _are_tidy(looks) else None

    return repeat


def _names_of(name: str, sparse: Sparse) -> tuple[str, str, str]:
    return values_name(name), Part(Role.STARTS, sparse.pattern).name, Part(Role.COLUMNS, sparse.pattern).name


def _are_tidy(looks: list[Callable[[], Findings]]) -> bool:
    """Waits for all of the looks."""
    found = [look() for look in looks]
    return all(each.has_rows and each.is_inside and each.is_sorted for each in found)

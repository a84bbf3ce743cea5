"""Matrix functions over a semiring."""

import operator
from inspect import unwrap
from typing import Any

from semigemm.api import cached_program, einsum, shape_of
from semigemm.errors import DomainError, ShapeError
from semigemm.networks.exact import brought_to_host
from semigemm.notation.script import parse_script
from semigemm.passes.gradient.paths import along_best_paths, power_0
from semigemm.passes.sparse.paths import over_sparse_edges, refuse_gradients
from semigemm.planning.closure import plan_closure, plan_identity, predecessors
from semigemm.planning.paths.planner import plan_paths
from semigemm.program import Program
from semigemm.runtime.eager import is_compiling, one_node, recorded
from semigemm.runtime.forks import imported
from semigemm.runtime.labels import check_square_labels, without_dimension_names
from semigemm.runtime.options import Options, is_object
from semigemm.runtime.sparse.sources import sources_for
from semigemm.runtime.stage import CONTRACTION, Method
from semigemm.scalar import dtypes
from semigemm.semiring.laws import OF_PLUS, OF_REGROUPING


def _closure_by_chunks(*arguments: Any) -> list[Any]:
    """The closure of a Dask array, whose tasks call this module's functions on its chunks."""
    return imported("semigemm.frameworks.dask.closure").closure_by_chunks(*arguments, closure, matmul)


_CLOSURE = Method(
    "closure", plan_closure, predecessors, (*OF_PLUS, *OF_REGROUPING), along_best_paths, _closure_by_chunks
)
_ROWS_OF_CLOSURE = _CLOSURE._replace(
    plan=plan_paths, for_gradients=refuse_gradients, for_dask=None, for_sparse=over_sparse_edges
)
_IDENTITY = Method("identity", plan_identity, for_gradients=power_0)
_plain_einsum = unwrap(einsum)  # for a caller that has already asked whether PyTorch is compiling
_MATMUL = {
    (True, True): "...ik,...kj->...ij",
    (True, False): "...ik,k->...i",
    (False, True): "k,...kj->...j",
    (False, False): "k,k->",
}


def matmul(a: Any, b: Any, out: Any = None, **options: Any) -> Any:
    """`numpy.matmul` over a semiring: vectors, matrices, and stacks of them that broadcast.

    >>> sg.matmul([[1.0, 5.0]], [4.0, 1.0], semiring="max_plus")
    array([6.])
    """
    if is_compiling():  # as `one_node` does, without its second passing of the operands
        return recorded(matmul, (a, b, out), options)
    left, right = shape_of(a, options), shape_of(b, options)
    if not left or not right:
        raise ShapeError(f"matmul takes vectors and matrices, but the shapes are {left} and {right}")
    if left[-1] != right[-2:][0]:
        raise ShapeError(
            f"the inner lengths {left[-1]} and {right[-2:][0]} differ: the shapes are {left} and {right}"
        )
    a, b = without_dimension_names(a), without_dimension_names(b)
    return _plain_einsum(_MATMUL[len(left) > 1, len(right) > 1], a, b, out=out, **options)


@one_node
def tensordot(a: Any, b: Any, axes: Any = 2, **options: Any) -> Any:
    """`numpy.tensordot` over a semiring: `axes` is a count, or a pair of axes or of lists of axes."""
    left, right = shape_of(a, options), shape_of(b, options)
    refusal = ShapeError(
        f"axes={axes!r} does not pair distinct axes of equal lengths in the shapes {left} and {right}"
    )
    try:
        if hasattr(axes, "__len__"):
            mine, theirs = (list(side) if hasattr(side, "__len__") else [side] for side in axes)
        else:
            mine, theirs = list(range(-axes, 0)), list(range(axes))
        pairs = {range(len(right))[y]: range(len(left))[x] for x, y in zip(mine, theirs, strict=True)}
    except (TypeError, ValueError, IndexError):
        raise refusal from None
    if len(set(pairs.values())) != len(mine) or any(left[x] != right[y] for y, x in pairs.items()):
        raise refusal
    labels = [pairs.get(axis, len(left) + axis) for axis in range(len(right))]
    return einsum(a, range(len(left)), b, labels, **options)


@one_node
def matrix_power(a: Any, n: int, **options: Any) -> Any:
    """`a ⊗ a ⊗ …`, n times, by repeated squaring. The power 0 is the semiring's identity matrix."""
    if not hasattr(n, "__index__") or getattr(n, "shape", None) or (n := operator.index(n)) < 0:
        raise DomainError(
            f"the power must be a whole number from 0 up, since a semiring has no inverse, not {n!r}"
        )
    a = without_dimension_names(a)
    if is_object(options.get("dtype")):  # the powers are on the host, but a GPU's array is multiplied there
        (a,), parsed = brought_to_host([a], Options.parse(options))
        options["device"] = parsed.device
    method = CONTRACTION._replace(laws=OF_REGROUPING if n > 2 else ()) if n else _IDENTITY
    copy = _on_square_matrices("matrix_power", a, options, method)
    if n < 2:
        return copy(a=a)
    squares = [square for bit in bin(n)[3:] for square in ((True, False) if bit == "1" else (True,))]
    on_the_way = last = options
    if len(squares) > 1 and not is_object(options.get("dtype")) and not isinstance(first := copy(a=a), tuple):
        dtype = dtypes.name_of(first.dtype)
        if dtypes.widest(dtype) != dtype:  # only the result must fit a narrow integer dtype
            on_the_way, last = {**options, "dtype": dtypes.widest(dtype)}, {**options, "dtype": dtype}
    result = a
    for count, square in enumerate(squares, 1):
        result = matmul(result, result if square else a, **(last if count == len(squares) else on_the_way))
    return result


@one_node
def closure(a: Any, sources: Any = None, **options: Any) -> Any:
    """`one ⊕ a ⊕ a² ⊕ …` over an idempotent semiring, in O(n³): the best path between any two vertices.

    `a[i, j]` is the edge from i to j, or the zero for none. A diverging cycle raises `DomainError`.
    With `sources`, only their rows are found, by a search whose cost follows the edges of a sparse `a`.

    >>> sg.closure([[math.inf, 2.0], [3.0, math.inf]], semiring="min_plus")
    array([[0., 2.],
           [3., 0.]])
    """
    program, operands = _closure_call("closure", a, sources, options)
    return program(**operands)


@one_node
def argclosure(a: Any, sources: Any = None, **options: Any) -> tuple[Any, Any]:
    """The closure, and for each i and j the vertex before j on the best path from i, or -1 for none."""
    program, operands = _closure_call("argclosure", a, sources, options)
    values, (before,) = program._arg(operands)
    return values, before


def _closure_call(
    function: str, a: Any, sources: Any, options: dict[str, Any]
) -> tuple[Program, dict[str, Any]]:
    check_square_labels(function, a)
    a = without_dimension_names(a)
    shape = shape_of(a, options)
    if (sources := sources_for(function, a, shape, sources)) is None:
        return _on_square_matrices(function, a, options, _CLOSURE), {"a": a}
    stack = "".join(f"b{axis}," for axis in range(len(shape) - 2))
    script = parse_script(f"{function}[{stack}s,j] := a[{stack}sources[s],j]")
    return cached_program(script, options, _ROWS_OF_CLOSURE), {"a": a, "sources": sources}


def _on_square_matrices(function: str, a: Any, options: dict[str, Any], method: Method) -> Program:
    """A program that copies a stack of square matrices, or does what `method` plans instead."""
    shape = shape_of(a, options)
    if len(shape) < 2 or shape[-1] != shape[-2]:
        raise ShapeError(f"{function} takes a square matrix or a stack of them, but the shape is {shape}")
    indices = ",".join([*(f"b{axis}" for axis in range(len(shape) - 2)), "i", "j"])
    return cached_program(parse_script(f"{function}[{indices}] := a[{indices}]"), options, method)

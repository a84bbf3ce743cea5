"""The closure of a Dask array: Floyd-Warshall on its chunks, a row and a column of them in each round."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize

from semigemm import api
from semigemm.frameworks.dask.graphs import arrays_from, checked, finest, name_of
from semigemm.runtime.bound import Bound
from semigemm.scalar import dtypes

Options = Mapping[str, Any]
Function = Callable[..., Any]


def closure_by_chunks(
    fields: Sequence[Any], bound: Bound, kind: Any, closure: Function, matmul: Function
) -> list[da.Array]:
    """`fields` are the operand's arrays, and `bound` is the call as it would be on the host.

    `closure` and `matmul` are the public functions, which the tasks call on chunks.
    """
    semiring = bound.problems[0].algebra.semiring
    shape, result = fields[0].shape, [array.dtype for array in bound.graph.outputs]
    options = {name: getattr(bound.options, name) for name in ("device", "check", "schedule", "tune")}
    options |= {"semiring": semiring, "progress": False}
    empty = tuple(np.empty((0, 0), array.dtype) for array in fields)
    closure(_operand(empty, options), semiring=semiring)  # refuses a semiring that has none

    lazy = [array for array in fields if isinstance(array, da.Array)]
    side = finest((chunks for array in lazy for chunks in array.chunks[-2:]), shape[-1])
    chunks = [*(finest([own], sum(own)) for own in lazy[0].chunks[:-2]), side, side]
    aligned = [da.asanyarray(array).rechunk(tuple(chunks)) for array in fields]
    token = tokenize(aligned, semiring, result, str(options))

    # A path that a later one improves on need not fit the result's dtype, so the rounds use a wider one.
    working = dtypes.widest(dtypes.computed_in(result[0]))
    layer: dict[Any, Any] = {}
    keys, names = {}, [name_of(array) for array in aligned]
    for block in np.ndindex(*map(len, chunks)):
        lengths = [sizes[at] for sizes, at in zip(chunks, block, strict=True)]
        task = partial(_start, options, result[0], working, lengths, [array.dtype.name for array in aligned])
        keys[block] = (f"semigemm-edges-{token}", *block)
        layer[keys[block]] = (task, *((name, *block) for name in names))
    for pivot in range(len(side)):
        keys = _round(layer, keys, pivot, options, f"semigemm-paths-{token}", closure, matmul)
    name = f"semigemm-closure-{token}"
    layer |= {(name, *block): (partial(_finish, options, result[0]), key) for block, key in keys.items()}
    return arrays_from(name, layer, aligned, chunks, result, kind)


def _round(
    layer: dict[Any, Any],
    old: Mapping[Any, Any],
    pivot: int,
    options: Options,
    name: str,
    closure: Function,
    matmul: Function,
) -> Any:
    """Adds the tasks that let paths pass through one chunk of vertices, and returns their keys by block."""
    new = {block: (name, pivot, *block) for block in old}
    for block, key in new.items():
        *batch, i, j = block
        star, row, column = new[*batch, pivot, pivot], new[*batch, pivot, j], old[*batch, i, pivot]
        if i == j == pivot:
            layer[key] = (partial(closure, **options), old[block])
        elif pivot in (i, j):
            factors = (star, old[block]) if i == pivot else (old[block], star)
            layer[key] = (partial(matmul, **options), *factors)
        else:
            layer[key] = (partial(_relax, options), old[block], column, row)
    return new


def _start(
    options: Options, dtype: str, working: str, shape: Sequence[int], declared: Sequence[str], *blocks: Any
) -> Any:
    fields = tuple(checked(block, shape, kind) for block, kind in zip(blocks, declared, strict=True))
    return _converted(_converted(_operand(fields, options), dtype, options), working, options)


def _relax(options: Options, paths: Any, column: Any, row: Any) -> Any:
    """paths ⊕ column ⊗ row, in a copy, since a task may be run again."""
    copy = _operand(tuple(field.copy() for field in _fields(paths)), options)
    batch = "".join(f"b{axis}," for axis in range(_fields(paths)[0].ndim - 2))
    return api.contract(f"C[{batch}i,j] += A[{batch}i,k] * B[{batch}k,j]", C=copy, A=column, B=row, **options)


def _finish(options: Options, dtype: str, paths: Any) -> tuple[Any, ...]:
    return _fields(_converted(paths, dtype, options))


def _converted(block: Any, dtype: str, options: Options) -> Any:
    """The block as elements of the semiring, with its zero kept and an overflow refused."""
    copying: Options = {**options, "dtype": dtype, "schedule": None}
    return api.einsum("...->...", block, **copying)


def _fields(block: Any) -> tuple[Any, ...]:
    return block if isinstance(block, tuple) else (block,)


def _operand(fields: tuple[Any, ...], options: Options) -> Any:
    return fields if len(fields) == len(options["semiring"].fields or ()) else fields[0]

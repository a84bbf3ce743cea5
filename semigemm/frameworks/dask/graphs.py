"""What the graphs of statements and of closures share."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph

from semigemm.errors import DeviceError, DomainError

Chunks = tuple[int, ...]


def finest(candidates: Iterable[Chunks], length: int) -> Chunks:
    """An index's chunks. Cutting at the boundaries of every operand instead would leave slivers."""
    nonempty = (tuple(size for size in chunks if size) for chunks in candidates)
    return max(nonempty, key=len, default=()) or (length,)


def block_kind(arrays: Mapping[str, Any]) -> Any:
    """An empty array of the kind that all blocks are."""
    metas = {name: meta_from_array(array, ndim=1) for name, array in arrays.items()}
    kinds = {type(meta).__module__.partition(".")[0]: name for name, meta in metas.items()}
    if unknown := kinds.keys() - {"numpy", "cupy"}:
        name = kinds[unknown.pop()]
        found = type(metas[name] if isinstance(arrays[name], da.Array) else arrays[name])
        raise DomainError(
            f"beside Dask arrays, blocks are NumPy's or CuPy's, but {name} has "
            f"{found.__module__}.{found.__name__}"
        )
    if len(kinds) > 1:
        places = f"{kinds['numpy']} has NumPy's and {kinds['cupy']} has CuPy's"
        raise DeviceError(f"the blocks must be of one kind, but {places}")
    return np.empty_like(next(iter(metas.values())), dtype=bool)  # which casts to any dtype with no warning


def checked(block: Any, shape: Sequence[int], dtype: str) -> Any:
    """The block as its array declares it. Dask lets the two differ, and a kernel would read out of bounds."""
    block = block if hasattr(block, "shape") else np.asarray(block)
    if block.shape != tuple(shape) or not np.can_cast(block.dtype, dtype, "safe"):
        found, declared = f"{block.shape} of {block.dtype}", f"{tuple(shape)} of {dtype}"
        raise DomainError(f"a block is {found}, but its Dask array declares {declared}")
    return block.astype(dtype, copy=False)


def name_of(array: da.Array) -> str:
    """The name in the keys of the array's blocks, which under query planning is not `array.name`."""
    return next(flatten(array.__dask_keys__()))[0]


def arrays_from(
    name: str,
    layer: Mapping[Any, Any],
    operands: Sequence[Any],
    chunks: Sequence[Chunks],
    dtypes: Sequence[str],
    kind: Any,
) -> list[da.Array]:
    """One array for each field, from a layer whose task `(name, *block)` gives a block of every field."""
    graph = HighLevelGraph.from_collections(name, layer, dependencies=operands)
    metas = [meta_from_array(kind, len(chunks), dtype) for dtype in dtypes]
    return [_field_array(graph, name, at, chunks, meta) for at, meta in enumerate(metas)]


def _field_array(graph: HighLevelGraph, name: str, at: int, chunks: Sequence[Chunks], meta: Any) -> da.Array:
    """Replaces the tasks of a stand-in, as `persist` does: under query planning, `da.Array` takes no graph.

    The stand-in never runs. Its function's argument makes its keys this field's alone.
    """
    blank = da.empty(tuple(map(sum, chunks)), chunks=tuple(chunks), dtype=meta.dtype)
    stand_in = blank.map_blocks(_field, f"field {at} of {name}", dtype=meta.dtype, meta=meta)
    field, take = name_of(stand_in), partial(_field, at, meta.dtype)
    tasks: Any = {(field, *block): (take, (name, *block)) for block in np.ndindex(*map(len, chunks))}
    whole = HighLevelGraph({**graph.layers, field: tasks}, {**graph.dependencies, field: {name}})
    rebuild, details = stand_in.__dask_postpersist__()
    return rebuild(whole, *details)


def _field(at: int, dtype: np.dtype, blocks: Sequence[Any]) -> Any:
    return blocks[at].view(dtype)  # a task gives bfloat16 as its bits

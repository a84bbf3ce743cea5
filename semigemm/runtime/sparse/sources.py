"""Readies the `sources=` of a closure."""

import sys
from typing import Any

import numpy as np

from semigemm.errors import DomainError, ShapeError
from semigemm.runtime.libraries import library_of
from semigemm.runtime.libraries.numpy import NUMPY, as_array
from semigemm.runtime.sparse.structure import format_of


def sources_for(function: str, graph: Any, shape: tuple[int, ...], sources: Any) -> Any:
    """The sources as an array with one axis, or None if the whole closure of a dense graph is wanted."""
    matrix = format_of(graph, "a")
    if sources is None and not matrix:
        return None
    if len(shape) < 2 or shape[-1] != shape[-2]:
        raise ShapeError(f"{function} takes a square matrix or a stack of them, but the shape is {shape}")
    first = graph[0] if isinstance(graph, tuple) and graph else graph
    if library_of(first).name == "Dask" or library_of(sources).name == "Dask":
        raise DomainError(f"{function} with sources= takes no Dask array; leave it out, and take the rows")
    if library_of(sources) is not NUMPY:
        return sources
    array = np.arange(shape[0]) if sources is None else as_array(sources, "sources")
    if array.ndim != 1:
        raise ShapeError(
            f"sources must be a list of vertices, as in sources=[0], but its shape is {array.shape}"
        )
    array = array if array.size else array.astype(np.int64)
    if matrix:
        return matrix.adopted(array)
    if getattr(first, "is_cuda", False):
        return sys.modules["torch"].as_tensor(array, device=first.device)
    return sys.modules["cupy"].asarray(array) if library_of(first).name == "CuPy" else array

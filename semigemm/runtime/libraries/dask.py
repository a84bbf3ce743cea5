"""Dask's arrays, which have no memory here: a call on them is handed to `frameworks.dask`."""

from typing import Any

import dask.array as da

from semigemm.errors import DomainError, ShapeError
from semigemm.problem.operands import Array
from semigemm.runtime.libraries.base import Library, Signature, View
from semigemm.scalar import dtypes


class Dask(Library):
    name = "Dask"

    def view(self, array: Any, name: str) -> View:
        if not isinstance(array, da.Array):
            raise DomainError(f"{name} is a {type(array).__name__}; of Dask's collections, pass an array")
        if not all(isinstance(length, int) for length in array.shape):
            raise ShapeError(f"the chunks of {name} have unknown sizes; call its compute_chunk_sizes() first")
        dtype = dtypes.name_of(array.dtype, f"the dtype of {name}")
        layout = Array.contiguous(name, dtype, array.shape)
        return Signature(self, "dask", dtype, layout.shape, layout.strides), 0, array

    def empty(self, shape: tuple[int, ...], dtype: str, device: str) -> tuple[Any, int]:
        raise TypeError("a Dask array is made from its graph")


LIBRARY = Dask()

"""Copies tables between the host and the library and device where a tree runs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from semigemm.backends import backend_for
from semigemm.networks.resident import Resident, residence
from semigemm.networks.steps import program_for
from semigemm.networks.tables import NUMBERS, Table, can_stack, each, fields_of
from semigemm.problem.operands import Array
from semigemm.runtime import layouts
from semigemm.runtime.libraries import library_of
from semigemm.runtime.libraries.base import Signature
from semigemm.runtime.options import Options
from semigemm.runtime.placement import Streams


def is_contiguous(signature: Signature) -> bool:
    expected = Array.contiguous("", signature.dtype, signature.shape).strides
    axes = zip(signature.shape, signature.strides, expected, strict=True)
    return signature.strides == expected or all(length <= 1 or own == other for length, own, other in axes)


def on_host(array: Any, options: Options) -> np.ndarray:
    """An array of any library as one of NumPy's. On a GPU, this waits for it."""
    if isinstance(array, np.ndarray | np.generic):
        return np.asarray(array)
    signature, address, owner = library_of(array).view(array, "a table")
    values = np.empty(signature.shape, signature.dtype)
    if not values.size:
        return values
    if not is_contiguous(signature):
        axes = ",".join(f"i{axis}" for axis in range(values.ndim))
        copy = program_for(f"out[{axes}] := a[{axes}]", Options(stream=options.stream), None)
        return on_host(copy(a=array), options)
    if isinstance(array, Resident):
        return array.home.read(array)
    if signature.device == "cpu":
        flat = Array.contiguous("", signature.dtype, [values.size])
        values.reshape(-1)[:] = layouts.host_view(flat, address).view(signature.dtype)
    else:
        backend = backend_for(signature.device)
        streams = Streams({"": signature}, (), backend, options.stream)
        streams.run(lambda stream: backend.read(address, values, stream), {"": owner})
    return values


def made_resident(tables: Sequence[Table], options: Options) -> list[Table]:
    """NumPy's tables on the GPU that `device=` names. Numbers stay as they are."""
    arrays = [field for table in tables for field in fields_of(table) if isinstance(field, np.ndarray)]
    copies = iter(residence(backend_for(options.device), options.stream).copies(arrays))
    return [each(lambda x: next(copies) if isinstance(x, np.ndarray) else x, table) for table in tables]


def without_numbers(tables: Sequence[Table], options: Options) -> list[Table]:
    """The tables with each number as an array beside the others.

    A step on a number alone runs on the host. If that gives a tuple, no step on a GPU could take it.
    """
    like = next((table for table in tables if not isinstance(table, NUMBERS)), np.empty(0))
    copy = beside(like, options)
    return [copy(np.asarray(table)) if isinstance(table, NUMBERS) else table for table in tables]


def returned(table: Table, options: Options) -> Table:
    """A table as the user gets it: one that was made resident comes back to the host."""

    def field_of(field: Any) -> Any:
        field = on_host(field, options) if isinstance(field, Resident) else field
        return field[()] if isinstance(field, np.ndarray) and not field.ndim else field

    return each(field_of, table)


def beside(table: Table, options: Options) -> Callable[[np.ndarray], Any]:
    """What gives a contiguous NumPy array the library and the device in which this table is returned."""
    like = fields_of(table)[0]
    if isinstance(like, np.ndarray | np.generic | Resident):
        return lambda values: values
    signature, _, owner = library_of(like).view(like, "a table")
    backend = backend_for(signature.device)
    streams = Streams({"": signature}, (), backend, options.stream)

    def copy(values: np.ndarray) -> Any:
        def write(stream: int) -> Any:
            array, address = streams.library.empty(values.shape, values.dtype.name, signature.device)
            if values.size:
                backend.write(address, values, stream)
            return streams.library.result(array, stream)

        with streams.made_current():
            return streams.run(write, {"": owner})[0]

    return copy


def rows_beside(table: Table, matrix: np.ndarray, options: Options) -> list[Any]:
    """The rows of a contiguous matrix, copied as by `beside`: at once, if the library can split them."""
    copy = beside(table, options)
    return list(copy(matrix) if can_stack(table) else map(copy, matrix))

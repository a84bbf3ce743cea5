"""What a tree does to tables besides contracting them: it describes, stacks, cuts and moves them.

A table is an array of any library, a number, or a tuple with an array for each field of the semiring.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from semigemm.errors import DomainError, ShapeError
from semigemm.networks.resident import Resident
from semigemm.runtime.libraries import library_of
from semigemm.runtime.libraries.base import TRACED, Signature
from semigemm.runtime.libraries.numpy import NUMPY, as_array
from semigemm.runtime.options import Options
from semigemm.semiring.families import Polynomial

Table = Any
NUMBERS = (int, float, complex, np.number, np.bool_)
_STACKING = {"NumPy": "numpy", "PyTorch": "torch", "CuPy": "cupy"}  # the libraries that stack quickly


def fields_of(table: Table) -> tuple[Any, ...]:
    return table if isinstance(table, tuple) else (table,)


def each(function: Callable[..., Any], *tables: Table) -> Table:
    """The function of the tables, field by field."""
    if not isinstance(first := tables[0], tuple):
        return function(*tables)
    return getattr(first, "_make", tuple)(map(function, *tables))


def is_sparse(operand: Any) -> bool:
    return hasattr(operand, "toarray") or "sparse" in str(getattr(operand, "layout", ""))


def adopted(operand: Any, name: str, fields: Sequence[str] | None) -> Table:
    """The operand as a table. Lists become NumPy's arrays."""
    if fields and isinstance(operand, tuple):
        table = tuple([adopted(field, name, None) for field in operand])
        if len(table) != len(fields) or len({getattr(field, "shape", ()) for field in table}) > 1:
            raise ShapeError(f"{name} must be an array, or arrays of one shape for {', '.join(fields)}")
        return each(lambda field: np.asarray(field) if isinstance(field, NUMBERS) else field, table)
    if isinstance(operand, NUMBERS):
        return operand
    if is_sparse(operand):
        raise DomainError(f"{name} is sparse, and this call takes dense arrays; fill it with the zero")
    library = library_of(operand)
    if library.name == "Dask":
        raise DomainError(f"{name} is a Dask array, which this call does not take; compute it first")
    if library is NUMPY:
        return as_array(operand, name)
    if not hasattr(operand, "__getitem__"):
        raise DomainError(f"{name} is a {type(operand).__name__}, and this call needs to index it")
    return operand


def shape_of(table: Table) -> tuple[int, ...]:
    return tuple(map(int, getattr(fields_of(table)[0], "shape", ())))


def labelled_shape(operand: Any, options: Options) -> tuple[int, ...]:
    """The shape of an operand as the user gave it, less the axis of a polynomial's coefficients."""
    if isinstance(operand, tuple) and operand and options.semiring and options.semiring.fields:
        operand = operand[0]
    if not hasattr(operand, "shape") and not isinstance(operand, NUMBERS):
        operand = as_array(operand, "an operand")
    shape = tuple(getattr(operand, "shape", ()))
    return shape[:-1] if isinstance(options.semiring, Polynomial) else shape


def kind_of(table: Table) -> tuple[Any, ...]:
    """A value that is equal for tables of one library, device and dtype."""
    if isinstance(table, tuple):
        return tuple(map(kind_of, table))
    return type(table), getattr(table, "dtype", None), str(getattr(table, "device", ""))


def signature_of(array: Any) -> Signature:
    return library_of(array).view(array, "an operand")[0]


def is_traced(table: Table) -> bool:
    return any(not isinstance(x, NUMBERS) and signature_of(x).device is TRACED for x in fields_of(table))


def can_stack(table: Table) -> bool:
    return all(not isinstance(x, NUMBERS) and library_of(x).name in _STACKING for x in fields_of(table))


def stacked(tables: Sequence[Table]) -> Table:
    """The tables along a new first axis."""
    return each(lambda *xs: np.array(xs) if type(xs[0]) is np.ndarray else _module(xs[0]).stack(xs), *tables)


def concatenated(tables: Sequence[Table]) -> Table:
    def joined(*arrays: Any) -> Any:
        return (
            Resident.joined(arrays) if type(arrays[0]) is Resident else _module(arrays[0]).concatenate(arrays)
        )

    return each(joined, *tables) if tables[1:] else tables[0]


def part_of(table: Table, position: Any) -> Table:
    return each(lambda array: array[position], table)


def _module(array: Any) -> Any:
    if module := _STACKING.get(library_of(array).name):
        return sys.modules[module]
    if not hasattr(array, "__array_namespace__"):
        raise DomainError(f"to fit its memory this call joins arrays, and a {type(array).__name__} cannot be")
    return array.__array_namespace__()

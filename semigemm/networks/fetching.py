"""Lets the host read the tables of a slice, wherever they are, as `sample` and `best` must.

NumPy's tables are read in place. Of another library's, the small ones are fetched together. A large one on a
GPU stays there: a kernel gathers the few entries that are asked for.
"""

from collections import defaultdict
from collections.abc import Iterator
from math import inf, prod
from typing import Any

import numpy as np

from semigemm.backends import backend_for
from semigemm.networks import moving, tables
from semigemm.networks.resident import residence
from semigemm.networks.solver import Solver
from semigemm.networks.steps import program_for
from semigemm.networks.tables import NUMBERS, Table
from semigemm.runtime.libraries import library_of
from semigemm.runtime.libraries.base import wait
from semigemm.runtime.options import Options

_SMALL = 1 << 15  # elements, which take as long to copy as one gather takes
_LARGEST_PARCEL = 1 << 22  # bytes of small tables that are fetched at once
_LEAST_GATHERED = 1 << 12  # entries; their number is rounded up to a power of two, so that plans are shared


class Distant:
    """A large contiguous array on a GPU, with the methods of a NumPy vector that a pass needs."""

    def __init__(self, array: Any, options: Options) -> None:
        signature, address, owner = library_of(array).view(array, "a table")
        backend, self.size = backend_for(signature.device), prod(signature.shape)
        if options.stream is None:  # it is read on the default stream, and was made on its library's
            wait(backend, signature.library.stream(owner, signature.device))
        self._options = Options(stream=options.stream, check=False)
        self._vector = residence(backend, options.stream).vector(
            self.size, signature.dtype, address, (array, owner)
        )
        self._spent = 0  # on gathers, as the elements that could have been copied in that time
        self._whole: np.ndarray | None = None

    def take(self, places: np.ndarray) -> np.ndarray:
        """The entries at these places. Once gathers have cost as much as a copy would, it makes that copy."""
        count = max(1 << (places.size - 1).bit_length(), _LEAST_GATHERED)
        self._spent += _SMALL + 2 * count
        if self._spent >= self.size:
            if self._whole is None:
                self._whole = moving.on_host(self._vector, self._options)
            return self._whole.take(places)
        padded = np.zeros(count, np.int64)
        padded[: places.size] = places.ravel()
        gather = program_for("out[n] := a[at[n]]", self._options, (self.size, count))
        entries = gather(a=self._vector, at=self._vector.home.copy(padded))
        return moving.on_host(entries, self._options)[: places.size].reshape(places.shape)

    def min(self, initial: float) -> Any:
        return min(self.reduced("(min) out := a[n]"), initial)

    def reduced(self, text: str, **numbers: Any) -> Any:
        """The number that a statement makes of the vector, which it calls `a`."""
        found = program_for(text, self._options, self.size)(a=self._vector, **numbers)
        return moving.on_host(found, self._options)[()]


Vector = np.ndarray | Distant


def fetched(solver: Solver, made: list[Table]) -> list[list[Vector]]:
    """Each field of each table as a vector in the working dtype. They take the place of `made`'s tables."""
    found: list[list[Any]] = []
    working = solver.dtypes.working
    plain = np.dtype(working[0]) if len(working) == 1 else None
    small = defaultdict(list)  # of each kind of array: the fields that are to be fetched together
    joinable: set[tuple[type, Any]] = set()
    for at, table in enumerate(made):
        made[at] = None
        if type(table) is np.ndarray and table.dtype is plain:
            found.append([table.ravel()])
            continue
        if at < len(solver.tree.leaves) and not _is_readable(solver, table, joinable):
            table = solver.copy(table, len(solver.tree.scopes[at]))
        found.append(fields := list(tables.fields_of(table)))
        for number, field in enumerate(fields):
            if isinstance(field, np.ndarray | np.generic):
                fields[number] = field.ravel()
            elif (size := prod(field.shape)) <= _SMALL:
                small[type(field), field.dtype].append((fields, number, size))
            elif tables.signature_of(field).device != "cpu":
                fields[number] = Distant(field, solver.options)
            else:
                fields[number] = moving.on_host(field, solver.options).ravel()
    for places in small.values():
        for parcel in _parcels(solver, places):
            _fetch(solver, parcel)
    return found


def _is_readable(solver: Solver, leaf: Table, joinable: set[tuple[type, Any]]) -> bool:
    """Whether the leaf can be read as it is: it has the working dtype, and is contiguous or will be joined.

    `joinable` collects the kinds of array that can be joined, so that each is looked at once.
    """
    if isinstance(leaf, (tuple, *NUMBERS)):
        return False
    if (kind := (type(leaf), leaf.dtype)) in joinable and prod(leaf.shape) <= _SMALL:
        return True
    signature = tables.signature_of(leaf)
    if (signature.dtype,) != solver.dtypes.working:
        return False
    if _can_join(solver, leaf):
        joinable.add(kind)
    return moving.is_contiguous(signature)


_Place = tuple[list[Any], int, int]
"""The fields of a table, the number of one, and its size."""


def _can_join(solver: Solver, array: Any) -> bool:
    """Whether the array's library may join it to others, which it would do on its own stream."""
    return solver.options.stream is None and tables.can_stack(array)


def _parcels(solver: Solver, places: list[_Place]) -> Iterator[list[_Place]]:
    """Arrays of one kind, in groups that fit the spare memory."""
    fields, number, _ = places[0]
    spare = inf if solver.options.memory_limit is None else solver.fitted.spare // 3
    room = min(_LARGEST_PARCEL, spare) // solver.dtypes.itemsize if _can_join(solver, fields[number]) else 0
    parcel: list[_Place] = []
    filled = 0
    for place in places:
        if parcel and filled + place[2] >= room:
            yield parcel
            parcel, filled = [], 0
        parcel.append(place)
        filled += place[2]
    yield parcel


def _fetch(solver: Solver, parcel: list[_Place]) -> None:
    """Replaces each array with a vector on the host."""
    arrays = [fields[number] for fields, number, _ in parcel]
    if _can_join(solver, arrays[0]):
        arrays = [tables.concatenated([array.ravel() for array in arrays])]
    values, start = moving.on_host(arrays[0], solver.options).ravel(), 0
    for fields, number, size in parcel:
        fields[number] = values[start : (start := start + size)]

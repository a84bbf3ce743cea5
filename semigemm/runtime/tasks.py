"""The phases of a slice as functions from arrays to arrays, which any thread or process can run."""

import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial, reduce
from typing import Any, NamedTuple

from semigemm.errors import DeviceError
from semigemm.planning.hypergraph import Groups
from semigemm.planning.plan import Settings
from semigemm.planning.slices import Shape, Slice, Slicing
from semigemm.problem.operands import Array
from semigemm.problem.problem import Problem
from semigemm.runtime import layouts, staging
from semigemm.runtime.backend import Backend, Frame, Preferences
from semigemm.runtime.executable import Executable
from semigemm.runtime.libraries import library_of
from semigemm.runtime.libraries.numpy import NUMPY
from semigemm.runtime.sampling import LawCheck

Blocks = Sequence[Any]
"""NumPy or CuPy arrays whose elements, in row-major order, are those of a slice's packed arrays."""


class _Recipe(NamedTuple):
    problem: Problem
    order: Groups
    widths: Mapping[str, int]
    check: bool
    arg: bool
    preferences: Preferences


@dataclass(frozen=True)
class Job:
    """A sliced problem, pickled once however many tasks carry it. Each process plans it once."""

    recipe: bytes
    device: Any  # the option
    backend_for: Callable[[str], Backend]

    @classmethod
    def of(
        cls, slicing: Slicing, preferences: Preferences, device: Any, backend_for: Callable[[str], Backend]
    ) -> "Job":
        settings, quietly = slicing.settings, replace(preferences, progress=False)
        recipe = slicing.problem, slicing.order, slicing.widths, settings.check, settings.arg, quietly
        return cls(pickle.dumps(_Recipe(*recipe)), device, backend_for)

    def sum(self, shape: Shape, scalars: Mapping[str, Any], windows: Blocks) -> Blocks:
        """The totals of one slice, from its `summed` windows."""
        return self._run(shape, "alone", scalars, windows)

    def merge(self, shape: Shape, *totals: Blocks) -> Blocks:
        """The ⊕ of these totals, from left to right."""
        return reduce(lambda mine, theirs: self._run(shape, "merge", {}, theirs, mine), totals)

    def end(
        self, shape: Shape, scalars: Mapping[str, Any], totals: Blocks, windows: Blocks, old: Blocks = ()
    ) -> Blocks:
        """A tile's outputs, from its totals, its `finalised` windows and, if it `keeps_old`, those values."""
        return self._run(shape, "end", scalars, [*totals, *windows], old)

    def _run(
        self, shape: Shape, phase: str, scalars: Mapping[str, Any], given: Blocks, old: Blocks = ()
    ) -> Blocks:
        contiguous = [block if block.flags.c_contiguous else block.copy() for block in given]
        views = [library_of(block).view(block, "a block") for block in (*contiguous, *old)]
        places = {(signature.library, signature.device) for signature, _, _ in views} or {(NUMPY, "cpu")}
        if len(places) > 1:
            found = " and ".join(sorted(f"{library.name} on {device}" for library, device in places))
            raise DeviceError(f"the blocks of one task must be of one kind, but they are of {found}")
        [(library, place)] = places
        backend: Any = self._backend(place)
        executable, reads, writes = _prepared(self.recipe, backend, shape, phase)

        results = [block.copy() for block in old]  # inputs never change, since a task may be run again
        results += [library.empty(a.shape, _container(a), place)[0] for a in writes[len(old) :]]
        addresses = [address for _, address, _ in views[: len(given)]]
        addresses += [library.view(block, "a block")[1] for block in results]
        host = dict(zip((array.name for array in (*reads, *writes)), addresses, strict=True))
        if place == "cpu":
            frame = Frame(dict(host), dict(scalars), 0, partial(backend.allocate, stream=0))
        else:
            stream = library.stream(results[0], place)
            frame = Frame(host, dict(scalars), stream, lambda size: library.empty((size,), "uint8", place))
        if phase == "alone" and (laws := _law_check(self.recipe, backend, shape)).is_due:
            laws({array.name: array for array in reads}, frame, None if place == "cpu" else backend)
        if place != "cpu" or backend.shares_host_memory:
            executable(frame)
        else:
            staging.run(executable, frame, (*reads, *writes[: len(old)]), writes)
        return results

    def _backend(self, place: str) -> Backend:
        if place != "cpu" and self.device not in (None, "cuda", place):
            raise DeviceError(f"the blocks are on {place}, but device={self.device!r}; move them first")
        device = self.device or "cpu" if place == "cpu" else place
        return self.backend_for(device) if isinstance(device, str) else device


def _container(array: Array) -> str:
    """A dtype of the same size that NumPy always has."""
    return {"int128": "complex128", "bfloat16": "uint16"}.get(array.dtype, array.dtype)


@lru_cache(maxsize=16)
def _slicing(pickled: bytes) -> tuple[Slicing, Preferences]:
    recipe = pickle.loads(pickled)
    settings = Settings(recipe.check, recipe.arg)
    return Slicing(recipe.problem, recipe.order, recipe.widths, settings, layouts.packed), recipe.preferences


@lru_cache(maxsize=256)
def _prepared(
    pickled: bytes, backend: Any, shape: Shape, phase: str
) -> tuple[Executable, Sequence[Array], Sequence[Array]]:
    slicing, preferences = _slicing(pickled)
    slice = slicing.slice(shape)
    return Executable.of(getattr(slice, phase), slice.given, backend, preferences), *_arrays(slice, phase)


@lru_cache(maxsize=256)
def _law_check(pickled: bytes, backend: Any, shape: Shape) -> LawCheck:
    """A lazy array's values are first seen in a task."""
    slicing, _ = _slicing(pickled)
    return LawCheck(slicing.slice(shape)._sum, slicing.settings.check)


def _arrays(slice: Slice, phase: str) -> tuple[Sequence[Array], Sequence[Array]]:
    """What a phase reads, and what it writes."""
    if phase == "alone":
        return [window.array for window in slice.summed], slice.totals.arrays
    if phase == "merge":
        return slice.others.arrays, slice.totals.arrays
    finalised = (window.array for window in slice.finalised)
    return [*slice.totals.arrays, *finalised], [window.array for window in slice.outputs]

"""A statement on Dask arrays: a task for each combination of chunks, and a tree of ⊕ for each result."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import accumulate, product
from typing import Any, Self

import dask.array as da
from dask.array.core import normalize_chunks
from dask.base import tokenize

from semigemm.errors import NotationError
from semigemm.frameworks.dask.graphs import Chunks, arrays_from, block_kind, checked, finest, name_of
from semigemm.notation.contraction import HOLE, Contraction, Node, counts_from_end, is_hole
from semigemm.notation.script import Script
from semigemm.planning.plan import Settings
from semigemm.planning.planner import order_of
from semigemm.planning.slices import Shape, Slicing
from semigemm.planning.windows import Window, scalars_at
from semigemm.problem.bounding import bounded
from semigemm.problem.operands import Array
from semigemm.problem.problem import Problem
from semigemm.runtime import layouts
from semigemm.runtime.arguments import Arguments, Fields
from semigemm.runtime.backend import Backend
from semigemm.runtime.bound import Bound, Key, Request
from semigemm.runtime.libraries.base import Signature
from semigemm.runtime.libraries.numpy import NUMPY
from semigemm.runtime.options import Options
from semigemm.runtime.stage import Method, Site
from semigemm.runtime.tasks import Blocks, Job

_FAN_IN = 4  # totals that one task combines
_NOT_WITH_DASK = {
    "memory_limit": "the chunks decide the memory that a task takes",
    "executor": "Dask's scheduler runs the tasks; choose it in compute()",
    "stream": "each task runs on its worker's current stream",
}


class Distributed:
    """Bound as if to host arrays. A faulty statement raises at once, and faulty data in a task."""

    def __init__(
        self,
        script: Script,
        options: Options,
        key: Key,
        backend_for: Callable[[str], Backend],
        method: Method,
        request: Request,
    ) -> None:
        arrays = [*(name for name, described in key if isinstance(described, Signature)), *script.defined]
        for group in script.groups_for(dict(key)):
            if group.is_recurrence:
                message = "a recurrence cannot be distributed over Dask arrays"
                advice = "to share out a batch, call it from dask.array.map_blocks"
                raise NotationError(script.pointing(message, [group.statements[-1].target], advice))
        for statement in script.statements:
            _check_distributable(statement, options, arrays, method, request)
        on_host = tuple((name, _as_host_array(described)) for name, described in key)
        self.bound = Bound(script, options, on_host, backend_for, method, request)
        if self.bound.unsized is not None:
            ranges = script.statements[self.bound.unsized].ranges
            message = (
                "this cannot be distributed over Dask arrays: only the data tells how far a range reaches"
            )
            raise NotationError(script.pointing(message, [given.index for given in ranges]))

    def __call__(self, arguments: Arguments) -> Any:
        bound = self.bound
        arrays = {name: arguments.owners[name] for name in bound.arrays}
        kind = block_kind(arrays)
        bound.convert(arguments.scalars)
        if bound.method.for_dask:
            return bound.returned(bound.method.for_dask(list(arrays.values()), bound, kind))
        for problem in bound.graph.problems:  # Dask makes a temporary a chunk at a time, as it does any array
            is_temporary = set(problem.makes).isdisjoint(bound.graph.outputs)
            made = _Tasks(problem, bound.site, arrays, arguments.scalars, is_temporary).arrays(kind)
            arrays.update(zip((array.name for array in problem.makes), made, strict=True))
        return bound.returned([arrays[array.name] for array in bound.graph.outputs])

    def resolved(self, arguments: Arguments) -> Self:
        return self


class _Tasks:
    """Every index is cut at its chunks, so each window of a slice is a block of a rechunked operand."""

    def __init__(
        self,
        problem: Problem,
        site: Site,
        operands: Mapping[str, Any],
        scalars: Mapping[str, Any],
        is_temporary: bool,
    ) -> None:
        options = site.options
        self.problem, self.scalars = bounded(problem, options.check, problem.arg), dict(scalars)
        settings = Settings(options.check, problem.arg, problem.optimize)
        order = order_of(self.problem, settings)
        self.slicing = Slicing(self.problem, order, self.problem.extents, settings, layouts.packed)
        self.job = Job.of(self.slicing, options.preferences, options.device, site.backend_for)
        windows = self.slicing.full.inputs
        self.chunks = {name: self._chunks(name, windows, operands) for name in self.problem.extents}
        if is_temporary and problem.free and 0 not in problem.outputs[0].shape:
            self.chunks.update(self._modest_chunks())
        self.starts = {name: [0, *accumulate(chunks)] for name, chunks in self.chunks.items()}
        self.sources = {w.array.name: self._aligned(w, operands[w.source]) for w in windows}
        self.names = {window: name_of(array) for window, array in self.sources.items()}
        self.token = tokenize(self.job.recipe, str(options.device), self.scalars, self.chunks, self.names)
        self.layer: dict[Any, Any] = {}

    def arrays(self, kind: Any) -> list[da.Array]:
        problem, name = self.problem, f"semigemm-{self.token}"
        chunks = [self.chunks[index] for index in problem.free]
        if 0 in problem.outputs[0].shape:
            blocks = (kind.astype(array.dtype).reshape(array.shape) for array in problem.makes)
            return [da.from_array(block, chunks=-1, asarray=False) for block in blocks]
        for tile in self._combinations(problem.free):
            parts = [self._sum({**tile, **part}) for part in self._combinations(problem.reduced)]
            self.layer[name, *tile.values()] = self._end(tile, parts)
        dtypes = [array.dtype for array in problem.makes]
        return arrays_from(name, self.layer, list(self.sources.values()), chunks, dtypes, kind)

    def _chunks(self, name: str, windows: Sequence[Window], operands: Mapping[str, Any]) -> Chunks:
        lazy = ((w, operands[w.source]) for w in windows if isinstance(operands[w.source], da.Array))
        found = (
            chunks
            for window, array in lazy
            for index, chunks in zip(_indices(window), array.chunks, strict=True)
            if index == name
        )
        return finest(found, self.problem.extents[name])

    def _modest_chunks(self) -> dict[str, Chunks]:
        """The chunks of the output's indices, cut further where one would pass Dask's `array.chunk-size`."""
        names, dtype = self.problem.free, self.problem.outputs[0].dtype
        largest = tuple(max(self.chunks[name]) for name in names)
        widths = map(max, normalize_chunks("auto", largest, dtype=dtype))
        return {
            name: tuple(part for chunk in self.chunks[name] for part in normalize_chunks(width, (chunk,))[0])
            for name, width in zip(names, widths, strict=True)
            if name != self.problem.rank
        }

    def _aligned(self, window: Window, operand: Any) -> da.Array:
        """The operand in the chunks of its indices, and cut down to length 1 at a fixed position."""
        pairs = list(zip(_indices(window), window.corner, strict=True))
        parts = tuple(slice(None) if index else slice(at.constant, at.constant + 1) for index, at in pairs)
        used = operand[*parts, ...]
        chunks = tuple(self.chunks[index] if index else (1,) for index, _ in pairs)
        return (
            used.rechunk(chunks) if isinstance(used, da.Array) else da.from_array(used, chunks, asarray=False)
        )

    def _combinations(self, names: Sequence[str]) -> list[dict[str, int]]:
        numbers = product(*(range(len(self.chunks[name])) for name in names))
        return [dict(zip(names, chosen, strict=True)) for chosen in numbers]

    def _locate(self, chosen: Mapping[str, int]) -> tuple[Shape, dict[str, Any]]:
        """The shape and the scalars of the slice with these chunks, and the first of any other index."""
        shape = tuple(chunks[chosen.get(name, 0)] for name, chunks in self.chunks.items())
        position = {name: self.starts[name][number] for name, number in chosen.items()}
        return shape, {**self.scalars, **scalars_at(position)}

    def _blocks(self, windows: Sequence[Window], chosen: Mapping[str, int]) -> list[Any]:
        return [
            (self.names[w.array.name], *(chosen[index] if index else 0 for index in _indices(w)))
            for w in windows
        ]

    def _sum(self, chosen: Mapping[str, int]) -> Any:
        shape, scalars = self._locate(chosen)
        key, windows = (f"semigemm-sum-{self.token}", *chosen.values()), self.slicing.slice(shape).summed
        task = partial(_sum, self.job, shape, scalars, [window.array for window in windows])
        self.layer[key] = (task, *self._blocks(windows, chosen))
        return key

    def _end(self, tile: Mapping[str, int], parts: list[Any]) -> Any:
        (shape, scalars), level = self._locate(tile), 0
        while len(parts) > _FAN_IN:
            groups, level = [parts[at : at + _FAN_IN] for at in range(0, len(parts), _FAN_IN)], level + 1
            parts = [(f"semigemm-plus-{self.token}", *tile.values(), level, at) for at in range(len(groups))]
            for key, group in zip(parts, groups, strict=True):
                self.layer[key] = (partial(self.job.merge, shape), *group)
        windows = self.slicing.slice(shape).finalised
        task = partial(_end, self.job, shape, scalars, [window.array for window in windows])
        return task, parts, self._blocks(windows, tile)


def _sum(job: Job, shape: Shape, scalars: Mapping[str, Any], arrays: Sequence[Array], *blocks: Any) -> Blocks:
    return job.sum(shape, scalars, _all_checked(blocks, arrays))


def _end(
    job: Job,
    shape: Shape,
    scalars: Mapping[str, Any],
    arrays: Sequence[Array],
    totals: Sequence[Blocks],
    blocks: Blocks,
) -> Blocks:
    return job.end(shape, scalars, job.merge(shape, *totals), _all_checked(blocks, arrays))


def _all_checked(blocks: Blocks, arrays: Sequence[Array]) -> Blocks:
    return [checked(block, array.shape, array.dtype) for block, array in zip(blocks, arrays, strict=True)]


def _indices(window: Window) -> list[str | None]:
    """The index of each axis, or None at a fixed position."""
    return [next(iter(start.coefficients), None) for start in window.corner]


def _as_host_array(described: Any) -> Any:
    if isinstance(described, Fields):
        return Fields(tuple((name, _as_host_array(part)) for name, part in described.signatures))
    if not isinstance(described, Signature):
        return described
    strides = Array.contiguous("", described.dtype, described.shape).strides
    return Signature(NUMPY, "cpu", described.dtype, described.shape, strides)


def _check_distributable(
    statement: Contraction, options: Options, arrays: Sequence[str], method: Method, request: Request
) -> None:
    def refuse(reason: str, *nodes: Node) -> NotationError:
        return NotationError(
            statement.pointing(f"this cannot be distributed over Dask arrays: {reason}", nodes)
        )

    def is_index(node: Node) -> bool:
        return node.kind == "name" and node.value != HOLE

    for option, reason in _NOT_WITH_DASK.items():
        if getattr(options, option) is not None:
            raise refuse(f"{option}= does not apply, since {reason}")
    if request.gradients:
        raise refuse("grad is not supported; pass NumPy arrays and executor=, which takes a Dask client")
    if request.arg and method.for_dask:  # which gives values alone
        raise refuse(f"arg{method.name} is not supported; pass a NumPy or CuPy array")
    if not (method.can_be_sliced or method.for_dask):
        raise refuse(f"an {method.name} matrix reads no block; make it from a NumPy array")
    if statement.assignment != ":=":
        raise refuse(
            "the result is lazy, so it cannot be written in place; use := and no out=", statement.target
        )
    for name in arrays:
        if name in statement.positional:
            reason = f"{name} decides which chunks are read, so it must be a number; compute it first"
            raise refuse(reason, statement.mentions[name])
    for access in statement.accesses:
        for subscript in access.children:
            is_position = (
                subscript.kind in ("number", "given") or counts_from_end(subscript) or is_hole(subscript)
            )
            is_fixed = is_position and access is not statement.target
            if not (is_index(subscript) or is_fixed):
                reason = "this subscript may reach into other chunks; only plain indices stay within one"
                raise refuse(reason, subscript)
    if len(statement.free) < len(statement.target.children):
        raise refuse("the output has a diagonal, so most of its chunks get no term", statement.target)

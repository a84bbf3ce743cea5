"""PyTorch's sparse tensors. Gradients reach a tensor through its `values()`."""

from dataclasses import dataclass
from typing import Any

import torch

from semigemm.errors import DomainError, ShapeError
from semigemm.runtime.sparse.formats import Format, Stored, device_patterns, host_patterns
from semigemm.runtime.sparse.patterns import Compressed, Patterns
from semigemm.runtime.sparse.sorting import SortingPatterns


class Torch(Format):
    def __init__(self, matrix: Any, name: str) -> None:
        super().__init__(matrix, name)
        if matrix.dense_dim():
            raise ShapeError(f"{name} is sparse, so both of its axes must be, but it has a dense one")
        if matrix.is_meta:
            raise DomainError(f"{name} is sparse, so its pattern must be read, but a meta tensor has no data")

    @property
    def _sorting(self) -> SortingPatterns:
        return SortingPatterns(Operations(self.matrix.device))

    @property
    def patterns(self) -> Patterns:
        return host_patterns() if self.matrix.is_cpu else device_patterns(Operations(self.matrix.device))

    def own(self) -> Stored | None:
        return self._as_it_is() if self.matrix.layout in (torch.sparse_csr, torch.sparse_csc) else None

    def stored(self) -> Stored:
        matrix, layout = self.matrix, self.matrix.layout
        if layout is torch.sparse_coo:
            self.check_coordinates(matrix._values(), *matrix._indices())
            return self._compressed(matrix, is_transposed=False)
        (shape, starts, columns), values, is_transposed, _ = self._as_it_is()
        pattern = Compressed(shape, _readable(starts), _readable(columns))
        if layout in (torch.sparse_csr, torch.sparse_csc):
            return self.check_compressed(Stored(pattern, values, is_transposed, is_vouched_for=True))
        return self._of_blocks(pattern, values.transpose(1, 2) if is_transposed else values, is_transposed)

    def tidied(self, stored: Stored) -> Stored:
        rows, columns = self._sorting.rows(stored.pattern), stored.pattern.columns.long()
        return self._of_entries(rows, columns, stored.values, stored.pattern.shape, stored.is_transposed)

    def adopted(self, array: Any) -> Any:
        if isinstance(array, torch.Tensor) and array.device == self.matrix.device:
            return array
        return torch.as_tensor(array, device=self.matrix.device)

    def built(self, pattern: Compressed, values: Any, is_transposed: bool, copy: bool) -> Any:
        starts, columns = (self.adopted(array) for array in pattern[1:])
        dtype = torch.promote_types(starts.dtype, columns.dtype)
        indices = starts.to(dtype, copy=copy), columns.to(dtype, copy=copy)
        shape = pattern.shape[:: -1 if is_transposed else 1]
        return _Compress.apply(self.adopted(values), *indices, shape, is_transposed)

    def _as_it_is(self) -> Stored:
        """The arrays of any layout but COO."""
        matrix, (rows, columns) = self.matrix, self.matrix.shape
        if is_transposed := matrix.layout in (torch.sparse_csc, torch.sparse_bsc):
            pattern = Compressed((columns, rows), matrix.ccol_indices(), matrix.row_indices())
        else:
            pattern = Compressed((rows, columns), matrix.crow_indices(), matrix.col_indices())
        return Stored(pattern, matrix.values(), is_transposed, is_vouched_for=True)

    def _of_blocks(self, blocks: Compressed, values: Any, is_transposed: bool) -> Stored:
        """Every element of a stored block is an entry."""
        _, height, width = values.shape
        shape, blocks = (
            blocks.shape,
            blocks._replace(shape=(blocks.shape[0] // height, blocks.shape[1] // width)),
        )
        stored = self.check_compressed(Stored(blocks, values[:, 0, 0], is_transposed, is_vouched_for=False))
        self.check_findings(stored, self.patterns.survey(blocks))
        down, across = (torch.arange(length, device=values.device) for length in (height, width))
        rows = self._sorting.rows(blocks)[:, None, None] * height + down[:, None]
        columns = blocks.columns.long()[:, None, None] * width + across
        rows, columns = (indices.expand(values.shape).reshape(-1) for indices in (rows, columns))
        return self._of_entries(rows, columns, values.reshape(-1), shape, is_transposed)

    def _of_entries(self, rows: Any, columns: Any, values: Any, shape: Any, is_transposed: bool) -> Stored:
        entries = torch.sparse_coo_tensor(torch.stack([rows, columns]), values, shape, check_invariants=False)
        return self._compressed(entries, is_transposed)

    def _compressed(self, entries: Any, is_transposed: bool) -> Stored:
        entries = entries.coalesce()
        rows, columns = entries.indices().contiguous()
        if bool((rows[1:] < rows[:-1]).any()):
            raise self.malformed("it is marked as coalesced, but its rows are not in order")
        shape = entries.shape[0], entries.shape[1]
        pattern = Compressed(shape, self._sorting.starts_of(rows, shape[0]), columns)
        return Stored(pattern, entries.values(), is_transposed, is_vouched_for=True)


def _readable(indices: Any) -> Any:
    """Indices as kernels take them: contiguous, and of 32 or 64 bits. Floats are refused later."""
    is_kept = indices.dtype is torch.int32 or indices.is_floating_point()
    return (indices if is_kept else indices.long()).contiguous()


class _Compress(torch.autograd.Function):
    """Makes a sparse tensor of values. The gradient of PyTorch's own constructor goes through a dense one."""

    @staticmethod
    def forward(ctx: Any, values: Any, starts: Any, columns: Any, shape: Any, is_transposed: bool) -> Any:
        ctx.save_for_backward(starts, columns)
        ctx.layout = torch.sparse_csc if is_transposed else torch.sparse_csr
        return torch.sparse_compressed_tensor(
            starts, columns, values, shape, layout=ctx.layout, check_invariants=False
        )

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        starts, columns = ctx.saved_tensors
        rows = SortingPatterns(Operations(starts.device)).rows(Compressed((0, 0), starts, columns))
        if ctx.layout is torch.sparse_csc:
            rows, columns = columns, rows
        if gradient.layout is torch.strided:
            return gradient[rows, columns], None, None, None, None

        # Each place is looked up among the gradient's entries. One more, past them all, holds a zero.
        entries, (height, width) = gradient.to_sparse_coo().coalesce(), gradient.shape
        places = entries.indices()[0] * width + entries.indices()[1]
        places = torch.cat([places, places.new_full([1], height * width)])
        values, wanted = (
            torch.cat([entries.values(), entries.values().new_zeros(1)]),
            rows.long() * width + columns,
        )
        found = torch.searchsorted(places, wanted)
        return values[torch.where(places[found] == wanted, found, -1)], None, None, None, None


@dataclass(frozen=True)
class Operations:
    """NumPy's functions, as `SortingPatterns` uses them, for tensors on a device."""

    device: Any

    def arange(self, stop: int) -> Any:
        return torch.arange(stop, device=self.device)

    def zeros(self, length: int, dtype: Any) -> Any:
        return torch.zeros(length, dtype=getattr(torch, dtype), device=self.device)

    def argsort(self, keys: Any, *, kind: str) -> Any:
        return torch.argsort(keys, stable=kind == "stable")

    def searchsorted(self, ordered: Any, values: Any, *, side: str) -> Any:
        return torch.searchsorted(ordered, values, side=side)

    def flatnonzero(self, flags: Any) -> Any:
        return flags.nonzero()[:, 0]

    def asarray(self, array: Any, dtype: Any) -> Any:
        return array.to(getattr(torch, dtype))

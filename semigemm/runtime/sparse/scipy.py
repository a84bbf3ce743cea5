"""SciPy's sparse arrays and matrices, and CuPy's, which have the same interface."""

import sys
from typing import Any

import numpy as np

from semigemm.errors import DeviceError, DomainError
from semigemm.runtime.sparse.formats import Format, Stored, device_patterns, host_patterns
from semigemm.runtime.sparse.patterns import Compressed, Patterns
from semigemm.scalar import dtypes


class SciPy(Format):
    package, arrays = "scipy.sparse", "numpy"
    lacks: tuple[str, ...] = ("float16", "bfloat16")  # dtypes that its matrices cannot work with

    @property
    def patterns(self) -> Patterns:
        return host_patterns()

    def own(self) -> Stored | None:
        matrix = self.matrix
        if matrix.format not in ("csr", "csc"):
            return None
        is_transposed = matrix.format == "csc"
        pattern = Compressed(matrix.shape[:: -1 if is_transposed else 1], matrix.indptr, matrix.indices)
        is_vouched_for = bool(getattr(matrix, "_has_canonical_format", False))  # the property would read wild
        return Stored(pattern, matrix.data, is_transposed, is_vouched_for)

    def stored(self) -> Stored:
        if (stored := self.own()) is None:
            self._check_dtype(self.matrix.dtype)
            self._check_before_conversion()
            return type(self)(self.matrix.tocsr(copy=True), self.name).stored()
        (shape, starts, columns), values = stored.pattern, stored.values
        if isinstance(starts, np.ndarray) and starts.size:  # SciPy allows room for more entries
            count = int(starts.flat[-1])
            if 0 <= count <= min(len(values), len(columns)):
                values, columns = values[:count], columns[:count]
        stored = self.check_compressed(
            stored._replace(pattern=Compressed(shape, starts, columns), values=values)
        )
        return stored._replace(pattern=Compressed(shape, self._readable(starts), self._readable(columns)))

    def tidied(self, stored: Stored) -> Stored:
        copy = self.built(stored.pattern, stored.values.copy(), stored.is_transposed, copy=True)
        copy.has_sorted_indices = copy.has_canonical_format = False
        copy.sum_duplicates()
        return type(self)(copy, self.name).stored()

    def adopted(self, array: Any) -> Any:
        if getattr(array, "requires_grad", False):
            raise DomainError(
                f"a sparse result is of {self.name}'s library, which would lose its gradient; "
                f"pass {self.name} as a sparse tensor"
            )
        return sys.modules[self.arrays].asarray(array)

    def built(self, pattern: Compressed, values: Any, is_transposed: bool, copy: bool) -> Any:
        self._check_dtype(values.dtype)
        package = sys.modules[self.package]
        kind = "matrix" if isinstance(self.matrix, package.spmatrix) else "array"
        make = getattr(package, f"{'csc' if is_transposed else 'csr'}_{kind}")
        columns, starts = (
            self.adopted(array.copy() if copy else array) for array in (pattern.columns, pattern.starts)
        )
        matrix = make(
            (self.adopted(values), columns, starts), shape=pattern.shape[:: -1 if is_transposed else 1]
        )
        matrix.has_canonical_format = True
        return matrix

    def _readable(self, indices: Any) -> Any:
        """Indices as kernels take them: contiguous and aligned, and of 32 or 64 bits."""
        is_plain = indices.dtype in (np.dtype(np.int32), np.dtype(np.int64)) and indices.flags.c_contiguous
        return indices if is_plain and getattr(indices.flags, "aligned", True) else indices.astype(np.int64)

    def _check_dtype(self, dtype: Any) -> None:
        if (name := dtypes.name_of(dtype, f"the dtype of {self.name}")) in self.lacks:
            raise DomainError(
                f"this call needs a sparse matrix of {name}, which {self.package} does not support; "
                f"use another dtype, or pass {self.name} as a sparse tensor of PyTorch"
            )

    def _check_before_conversion(self) -> None:
        matrix = self.matrix
        if matrix.format == "coo":
            self.check_coordinates(matrix.data, matrix.row, matrix.col)
        elif matrix.format == "lil":
            lengths = [list(map(len, lists)) for lists in (matrix.rows, matrix.data)]
            if lengths[0] != lengths[1] or len(lengths[0]) != matrix.shape[0]:
                raise self.malformed("each row must have as many values as indices")
        elif matrix.format == "dia" and (matrix.data.ndim != 2 or len(matrix.data) != len(matrix.offsets)):
            raise self.malformed("it must have a row of values for each offset")
        elif matrix.format == "bsr":
            blocks = (matrix.shape[0] // matrix.blocksize[0], matrix.shape[1] // matrix.blocksize[1])
            stored = Stored(
                Compressed(blocks, matrix.indptr, matrix.indices), matrix.data[:, 0, 0], False, False
            )
            pattern = Compressed(blocks, *map(self._readable, self.check_compressed(stored).pattern[1:]))
            self.check_findings(stored, self.patterns.survey(pattern))


class CuPy(SciPy):
    package, arrays = "cupyx.scipy.sparse", "cupy"
    lacks = (*SciPy.lacks, *filter(dtypes.is_integer, dtypes.SUPPORTED))

    def __init__(self, matrix: Any, name: str) -> None:
        """CuPy makes new arrays on the current device, wherever the matrix is."""
        super().__init__(matrix, name)
        own, current = matrix.data.device.id, sys.modules[self.arrays].cuda.Device().id
        if own != current:
            raise DeviceError(
                f"{name} is on cuda:{own}, but CuPy's current device is cuda:{current}; "
                f"call inside `with cupy.cuda.Device({own}):`"
            )

    @property
    def patterns(self) -> Patterns:
        return device_patterns(sys.modules[self.arrays])

    def storable(self, winners: Any) -> Any:
        """CuPy's matrices hold no integers, but float64 holds any position exactly."""
        return self.adopted(winners).astype("float64")

"""Index notation over any semiring, compiled to tiled Numba CUDA kernels and SIMD kernels."""

from semigemm.api import argcontract, argeinsum, compile, contract, einsum
from semigemm.errors import DeviceError, DomainError, NotationError, SemigemmError, SemiringError, ShapeError
from semigemm.linalg import argclosure, closure, matmul, matrix_power, tensordot
from semigemm.program import Program
from semigemm.semiring.catalogue import register_semiring, semirings
from semigemm.semiring.definition import Semiring

__version__ = "0.1.0"
__all__ = [
    "DeviceError",
    "DomainError",
    "NotationError",
    "Program",
    "SemigemmError",
    "Semiring",
    "SemiringError",
    "ShapeError",
    "argclosure",
    "argcontract",
    "argeinsum",
    "closure",
    "compile",
    "contract",
    "einsum",
    "matmul",
    "matrix_power",
    "register_semiring",
    "semirings",
    "tensordot",
]

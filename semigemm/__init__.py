"""Index notation over any semiring, compiled to tiled Numba CUDA kernels and SIMD kernels."""

from semigemm.api import argcontract, argeinsum, compile, contract, einsum
from semigemm.errors import DeviceError, DomainError, NotationError, SemigemmError, SemiringError, ShapeError
from semigemm.linalg import argclosure, closure, matmul, matrix_power, tensordot
from semigemm.program import Program
from semigemm.questions import best, explain, marginals, sample
from semigemm.semiring.catalogue import register_semiring, semirings
from semigemm.semiring.definition import Semiring
from semigemm.semiring.families import modular, polynomial
from semigemm.version import __version__ as __version__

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
    "best",
    "closure",
    "compile",
    "contract",
    "einsum",
    "explain",
    "marginals",
    "matmul",
    "matrix_power",
    "modular",
    "polynomial",
    "register_semiring",
    "sample",
    "semirings",
    "tensordot",
]

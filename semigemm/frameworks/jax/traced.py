"""A call in which some operand is one of JAX's tracers."""

from typing import Any

import jax
import numpy as np

from semigemm.backends import backend_for
from semigemm.errors import IntegerOverflowError
from semigemm.frameworks.jax.buffers import Scalars, default_device
from semigemm.frameworks.jax.primitive import apply
from semigemm.runtime.arguments import Arguments
from semigemm.runtime.libraries.jax import XLA
from semigemm.runtime.operations.template import Host, Unbound

_WITH_64_BITS = Host(XLA, backend_for)
_WITH_32_BITS = Host(
    XLA,
    backend_for,
    (("int64", "int32"), ("uint64", "uint32"), ("float64", "float32"), ("complex128", "complex64")),
)


def call(unbound: Unbound, arguments: Arguments) -> Any:
    template, operands = unbound.split(arguments, default_device(), _adopted)
    host = _WITH_64_BITS if jax.dtypes.canonicalize_dtype(np.int64) == np.int64 else _WITH_32_BITS
    operation = template.operation(host, tuple(map(int, operands.sizes)))
    scalars = Scalars(template.scalars(operands.integers, operands.reals))
    operation.bound.convert(dict(scalars.values))  # which raises now, if one does not fit
    return operation.bound.returned(apply(operation, scalars, operands.arrays))


def _adopted(array: np.ndarray) -> Any:
    """A copy in the dtype that JAX would give it. JAX itself would let a large integer wrap."""
    copy = array.astype(jax.dtypes.canonicalize_dtype(array.dtype))
    if array.dtype.kind in "iu" and not np.array_equal(array, copy):
        raise IntegerOverflowError(f"an operand does not fit {copy.dtype}, and jax_enable_x64 is off")
    return jax.numpy.asarray(copy)

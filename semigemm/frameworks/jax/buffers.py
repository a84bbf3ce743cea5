"""Runs an operation inside an XLA computation, on XLA's buffers and stream."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from semigemm.frameworks.jax.subnormals import with_subnormals
from semigemm.problem.operands import Array
from semigemm.runtime.libraries import capsules
from semigemm.runtime.operations.arena import Arena, room_for
from semigemm.runtime.operations.operation import Operation
from semigemm.runtime.operations.running import placed
from semigemm.scalar import dtypes


class Scalars:
    """A call's scalars, as a parameter of a primitive. Their text tells -0.0 from 0.0."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values, self._text = values, repr(values)

    def __repr__(self) -> str:
        return self._text

    def __hash__(self) -> int:
        return hash(self._text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Scalars) and self._text == other._text


def default_device() -> str:
    """The device for which to plan while JAX traces, when it has not yet said where the call will run."""
    return _first_device("cuda" if jax.default_backend() == "gpu" else "cpu")


def _first_device(platform: str) -> str:
    return "cpu" if platform == "cpu" else f"cuda:{jax.local_devices(backend='gpu')[0].local_hardware_id}"


def output_types(operation: Operation) -> list[jax.ShapeDtypeStruct]:
    results, tape = operation.outputs[: operation.results], operation.outputs[operation.results :]
    return [*(jax.ShapeDtypeStruct(array.shape, array.dtype) for array in results), *map(_taped, tape)]


def _taped(array: Array) -> jax.ShapeDtypeStruct:
    """JAX only carries a tape, and may have no 64-bit dtypes, so a wide element is held as several words."""
    words = dtypes.itemsize(array.dtype) // 4
    if words > 1:
        return jax.ShapeDtypeStruct((*array.shape, words), np.uint32)
    return jax.ShapeDtypeStruct(array.shape, array.dtype)


def run_on(platform: str, *arrays: Any, operation: Operation, scalars: Scalars) -> list[Any]:
    """The operation's outputs. One more output, which nothing reads, is the memory for its temporaries."""
    size = room_for(placed(operation, _first_device(platform)).temporary_memory)
    types = [*output_types(operation), jax.ShapeDtypeStruct((max(size, 1),), np.uint8)]
    return buffer_callback(partial(_run, operation, scalars, platform == "cpu"), types)(*arrays)[:-1]


@with_subnormals()
def _run(
    operation: Operation, scalars: Scalars, on_host: bool, context: Any, written: Sequence[Any], *read: Any
) -> None:
    """XLA calls this each time the computation runs, once for each device that has a shard."""
    *outputs, scratch = written
    device, stream = ("cpu", 0) if on_host else (f"cuda:{scratch.__dlpack_device__()[1]}", context.stream)
    run = placed(operation, device)
    allocate = Arena(_address(scratch), scratch.shape[0], partial(run.site.backend.allocate, stream=stream))
    run([*map(_address, read)], [*map(_address, outputs)], scalars.values, stream, allocate)


def _address(buffer: Any) -> int:
    return capsules.address_in(buffer.__dlpack__())

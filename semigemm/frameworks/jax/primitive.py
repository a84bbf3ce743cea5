"""The primitive that runs an operation. Each of its rules applies it again, to a derived operation."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.sharding import PartitionSpec

from semigemm.frameworks.jax.buffers import Scalars, output_types, run_on
from semigemm.runtime.operations.batched import batched
from semigemm.runtime.operations.derivatives import Tangent, can_vary, derivative
from semigemm.runtime.operations.operation import Operation

semigemm_p = Primitive("semigemm")
semigemm_p.multiple_results = True


def apply(operation: Operation, scalars: Scalars, arrays: Sequence[Any]) -> list[Any]:
    """Under `shard_map`, every input is first made to vary over the mesh axes over which any of them does."""
    varying = [_varying_axes(array) for array in arrays]
    every = frozenset().union(*varying)
    arrays = [_vary(a, tuple(sorted(every - own))) for a, own in zip(arrays, varying, strict=True)]
    return semigemm_p.bind(*arrays, operation=operation, scalars=scalars)


def _varying_axes(array: Any) -> frozenset[str]:
    kind = jax.typeof(array)
    return kind.manual_axis_type.varying if hasattr(kind, "manual_axis_type") else kind.vma  # before JAX 0.10


def _vary(array: Any, axes: tuple[str, ...]) -> Any:
    if not axes:
        return array
    lax: Any = jax.lax
    return (
        lax.pcast(array, axes, to="varying") if hasattr(lax, "pcast") else lax.pvary(array, axes)
    )  # JAX 0.8


@semigemm_p.def_abstract_eval
def _types(first: Any, *others: Any, operation: Operation, scalars: Scalars) -> list[Any]:
    whole = first.sharding.update(spec=PartitionSpec())
    return [
        first.update(shape=kind.shape, dtype=kind.dtype, weak_type=False, sharding=whole)
        for kind in output_types(operation)
    ]


@semigemm_p.def_impl
def _eagerly(*arrays: Any, operation: Operation, scalars: Scalars) -> list[Any]:
    with jax.disable_jit(False):
        return _jitted(operation, scalars)(*arrays)


@lru_cache(maxsize=512)
def _jitted(operation: Operation, scalars: Scalars) -> Any:
    return jax.jit(partial(semigemm_p.bind, operation=operation, scalars=scalars))


def _batch(arrays: Sequence[Any], axes: Sequence[int | None], operation: Operation, scalars: Scalars) -> Any:
    pairs = list(zip(arrays, axes, strict=True))
    arrays = [array if axis is None else jnp.moveaxis(array, axis, 0) for array, axis in pairs]
    places = tuple(at for at, axis in enumerate(axes) if axis is not None)
    many = batched(operation, places, arrays[places[0]].shape[0])
    return apply(many, scalars, arrays), [0 if has_axis else None for has_axis in many.has_axis]


def _jvp(arrays: Sequence[Any], tangents: Sequence[Any], operation: Operation, scalars: Scalars) -> Any:
    given = (at for at, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero))
    wanted = tuple(at for at in given if can_vary(operation, at))
    slope = derivative(operation, wanted, True) if wanted else None
    if slope is None or not slope.varying:
        outputs, found = apply(operation, scalars, arrays), {}
    else:
        outputs = apply(slope.forward, scalars, arrays)
        inputs = *arrays[: operation.arguments], *(tangents[at] for at in wanted)
        varied = apply(slope.tangent, scalars, [*inputs, *(outputs[at] for at in slope.taped)])
        found = dict(zip(slope.varying, varied, strict=True))
    outputs = outputs[: len(operation.outputs)]
    zeros = (ad.Zero(jax.typeof(output).to_tangent_aval()) for output in outputs)
    return outputs, [found.get(at, zero) for at, zero in enumerate(zeros)]


def _transpose(seeds: Sequence[Any], *arrays: Any, operation: Operation, scalars: Scalars) -> list[Any]:
    """The operation is linear in its undefined inputs. JAX's cotangents are conjugates of gradients."""
    linear = tuple(at for at, array in enumerate(arrays) if ad.is_undefined_primal(array))
    if isinstance(operation, Tangent):  # whose backward pass is at hand, and reads the tape
        slope, first = operation.derivative, operation.derivative.operation.arguments
        places, needed = slope.varying, tuple(slope.wanted[at - first] for at in linear)
        arguments, tape = arrays[:first], arrays[operation.arguments :]
    else:
        slope, places, needed = derivative(operation, linear, False), tuple(range(len(seeds))), linear
        known = (jnp.ones(a.aval.shape, a.aval.dtype) if at in linear else a for at, a in enumerate(arrays))
        arguments, tape = tuple(known)[: operation.arguments], ()
    given = {at: seed for at, seed in zip(places, seeds, strict=True) if not isinstance(seed, ad.Zero)}
    inputs = [*arguments, *map(_conjugate, given.values()), *tape]
    gradients = apply(slope.backward(tuple(given), needed), scalars, inputs)
    return [*map(dict(zip(linear, map(_conjugate, gradients), strict=True)).get, range(len(arrays)))]


def _conjugate(array: Any) -> Any:
    return jnp.conj(array) if jnp.iscomplexobj(array) else array


batching.primitive_batchers[semigemm_p] = _batch
ad.primitive_jvps[semigemm_p] = _jvp
ad.primitive_transposes[semigemm_p] = _transpose
for _platform in ("cpu", "cuda"):
    mlir.register_lowering(semigemm_p, mlir.lower_fun(partial(run_on, _platform)), platform=_platform)

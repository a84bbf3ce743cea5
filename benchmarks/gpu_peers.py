"""What a Python user would pick instead. Each is checked once, as it is built."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from benchmarks.gpu_common import FORMULAS, Tensor, checker, lazily
from benchmarks.harness import Call, Peer, cuda_events

SIZE = 4096  # for the peers that would take seconds at 8192
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def _smaller(build: Callable[[Tensor, Tensor], Call], formula: str, a: Tensor, b: Tensor) -> Peer:
    def checked() -> Call:
        x, y = a[:SIZE, :SIZE].contiguous(), b[:SIZE, :SIZE].contiguous()
        call = build(x, y)
        result = call()
        assert checker(formula, x, y)(torch.from_dlpack(result[0] if isinstance(result, tuple) else result))
        return call

    return Peer(lazily(checked), operations=2 * min(len(a), SIZE) ** 3)


def torch_compile(formula: str, a: Tensor, b: Tensor, arg: bool = False) -> Peer:
    def build(x: Tensor, y: Tensor) -> Call:
        body = (lambda x, y: tuple((x + y).max(1))) if arg else FORMULAS[formula]
        return partial(torch.compile(body, dynamic=False), x[:, :, None], y)

    return _smaller(build, formula, a, b)


def jax_jit(formula: str, a: Tensor, b: Tensor) -> Peer:
    def build(x: Tensor, y: Tensor) -> Call:
        import jax

        reduce = {"max_plus": jax.numpy.max, "log": jax.nn.logsumexp}[formula]
        compiled = jax.jit(lambda x, y: reduce(x[:, :, None] + y, 1))
        p, q = jax.numpy.from_dlpack(x), jax.numpy.from_dlpack(y)
        return lambda: compiled(p, q).block_until_ready()

    return _smaller(build, formula, a, b)


def naive_numba(a: Tensor, b: Tensor) -> Peer:
    """Max-plus with one thread for each output."""

    def build(x: Tensor, y: Tensor) -> Call:
        from semigemm.cuda.primitives import cuda, float32, inf  # as numba's own, but loads under NumPy 2.5

        @cuda.jit
        def kernel(a: Any, b: Any, c: Any) -> None:
            j, i = cuda.grid(2)
            best = float32(-inf)
            for k in range(a.shape[1]):
                best = max(best, a[i, k] + b[k, j])
            c[i, j] = best

        result = torch.empty_like(x)
        arrays = [cuda.as_cuda_array(tensor) for tensor in (x, y, result)]
        launch = kernel[(len(x) // 16, len(x) // 16), (16, 16)]
        return lambda: launch(*arrays) or result

    return _smaller(build, "max_plus", a, b)


def tuned_triton(a: Tensor, b: Tensor) -> Call:
    """Max-plus, with the fastest of several tilings."""

    def build() -> Call:
        from benchmarks.triton_kernel import TILINGS, max_plus

        calls = [partial(max_plus, a, b, *tiling) for tiling in TILINGS]
        assert all(checker("max_plus", a, b)(call()) for call in calls)
        return min(calls, key=lambda call: cuda_events(call, 1))

    return lazily(build)

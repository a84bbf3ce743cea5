"""Numba's passes from a kernel's Python to LLVM IR, less the costly ones that our kernels do not need."""

from typing import Any

from numba.cuda import types, utils
from numba.cuda.compiler import CUDACompiler, compile_extra
from numba.cuda.core.callconv import CUDACallConv
from numba.cuda.core.typed_passes import NopythonRewrites
from numba.cuda.core.untyped_passes import InlineClosureLikes
from numba.cuda.descriptor import cuda_target
from numba.cuda.flags import CUDAFlags

_IDLE = InlineClosureLikes, NopythonRewrites  # a kernel has no closure, comprehension or array expression


class _Pipeline(CUDACompiler):
    def define_pipelines(self) -> list[Any]:
        [manager] = super().define_pipelines()
        manager.passes = [(kind, title) for kind, title in manager.passes if kind not in _IDLE]
        manager.finalize()
        return [manager]


def lowered(function: Any, argument: Any, capability: tuple[int, int]) -> Any:
    """Numba's result for a function of one argument, as `compile_cuda` would give it."""
    flags: Any = CUDAFlags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.error_model, flags.nvvm_options, flags.compute_capability = "numpy", {"opt": 3}, capability
    typing, target = cuda_target.typing_context, cuda_target.target_context
    with utils.numba_target_override():
        compiled = compile_extra(
            typing,
            target,
            function,
            (argument,),
            types.void,
            flags,
            {},
            None,
            _Pipeline,
            CUDACallConv(target),
            {},
        )
    compiled.library.finalize()
    return compiled

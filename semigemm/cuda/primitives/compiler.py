"""Compiles a generated module with Numba, for any architecture, with or without a GPU."""

from typing import Any

from cuda.bindings import nvjitlink
from llvmlite import ir
from numba.cuda import types
from numba.cuda.compiler import compile_cuda, kernel_fixup
from numba.cuda.core.compiler_lock import global_compiler_lock
from numba.cuda.cudadrv import nvvm

from semigemm.cuda.primitives.lowering import I32, current
from semigemm.cuda.primitives.memory import Words


class _UntypedByValue(ir.ArgumentAttributes):
    def _to_list(self, kind: Any) -> list[str]:
        return ["byval"]  # NVVM reads LLVM 7 below sm_100, where this takes no type


@global_compiler_lock
def to_ptx(source: str, capability: tuple[int, int]) -> str:
    """The PTX of the module's `kernel`, which keeps that name."""
    module: dict[str, Any] = {"__name__": "semigemm_kernel"}
    exec(compile(source, "<semigemm kernel>", "exec"), module)
    current.capability, current.unrolling = capability, {}
    arguments = (Words(module["WORDS"]),)
    compiled = compile_cuda(module["kernel"], types.void, arguments, nvvm_options={"opt": 3}, cc=capability)
    kernel = compiled.library.get_function(compiled.fndesc.llvm_func_name)
    kernel_fixup(kernel, debug=False)
    kernel.args[0].attributes = (_UntypedByValue if capability < (10, 0) else ir.ArgumentAttributes)(
        ["byval"]
    )
    nvvm.set_launch_bounds(kernel, module["LAUNCH_BOUNDS"])
    _mark_loops(kernel)
    return compiled.library.get_asm_str(cc=capability).replace(kernel.name, "kernel")


def to_cubin(ptx: str, capability: tuple[int, int]) -> bytes:
    """The machine code."""
    linker = nvjitlink.create(1, ["-arch=sm_{}{}".format(*capability)])
    try:
        text = ptx.encode()
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, text, len(text), "kernel")
        nvjitlink.complete(linker)
        cubin = bytearray(nvjitlink.get_linked_cubin_size(linker))
        nvjitlink.get_linked_cubin(linker, cubin)
        return bytes(cubin)
    finally:
        nvjitlink.destroy(linker)


def _mark_loops(kernel: ir.Function) -> None:
    """Puts what `#pragma unroll` would on each branch back to the header of an `unrolled` or a `loop`."""
    module, marks = kernel.module, {}
    for block in kernel.blocks:
        if block in current.unrolling:
            count = current.unrolling[block]
            hint = {0: ["llvm.loop.unroll.full"], 1: ["llvm.loop.unroll.disable"]}.get(count)
            request = module.add_metadata(hint or ["llvm.loop.unroll.count", I32(count)])
            marks[block] = mark = module.add_metadata([block.name, request])
            mark.operands = (mark, request)  # a loop's identity is a node that refers to itself
        for target in block.terminator.operands:
            if isinstance(target, ir.Block) and target in marks:
                block.terminator.set_metadata("llvm.loop", marks[target])

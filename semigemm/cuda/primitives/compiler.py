"""Compiles a generated module with Numba, for any architecture, with or without a GPU."""

from typing import Any

from cuda.bindings import nvjitlink
from llvmlite import ir
from numba.cuda.compiler import kernel_fixup
from numba.cuda.core.compiler_lock import global_compiler_lock
from numba.cuda.cudadrv import nvvm
from numba.cuda.descriptor import cuda_target

from semigemm.cuda.primitives.lowering import I32, current
from semigemm.cuda.primitives.memory import Words
from semigemm.cuda.primitives.pipeline import lowered
from semigemm.runtime.overloads import resolved_once


class _UntypedByValue(ir.ArgumentAttributes):
    def _to_list(self, kind: Any) -> list[str]:
        return ["byval"]  # NVVM reads LLVM 7 below sm_100, where this takes no type


@global_compiler_lock
def to_ptx(source: str, capability: tuple[int, int]) -> str:
    """The PTX of the module's `kernel`, which keeps that name."""
    module: dict[str, Any] = {"__name__": "semigemm_kernel"}
    exec(compile(source, "<semigemm kernel>", "exec"), module)
    current.capability, current.loops = capability, {}
    with resolved_once(cuda_target.typing_context):
        compiled = lowered(module["kernel"], Words(module["WORDS"]), capability)
    kernel = compiled.library.get_function(compiled.fndesc.llvm_func_name)
    kernel_fixup(kernel, debug=False)
    kernel.args[0].attributes = (_UntypedByValue if capability < (10, 0) else ir.ArgumentAttributes)(
        ["byval"]
    )
    nvvm.set_launch_bounds(kernel, module["LAUNCH_BOUNDS"])
    _close_loops(kernel)
    ptx = compiled.library.get_asm_str(cc=capability).replace(kernel.name, "kernel")
    return _for_hopper(ptx, module.get("CLUSTER_BLOCKS", 1)) if "wgmma." in ptx else ptx


def _for_hopper(ptx: str, cluster: int) -> str:
    """Says what Numba cannot: that only sm_90 runs this, the alignment of maps, and the cluster's size."""
    ptx = ptx.replace(".target sm_90", ".target sm_90a").replace(
        ".param .align 8 .b8", ".param .align 64 .b8"
    )
    return ptx.replace(".maxntid", f".reqnctapercluster {cluster}, 1, 1\n.maxntid") if cluster > 1 else ptx


def to_cubin(ptx: str, capability: tuple[int, int]) -> bytes:
    """The machine code."""
    options, kind, code = ["-arch=sm_{}{}".format(*capability)], nvjitlink.InputType.PTX, ptx.encode()
    if ".target sm_90a" in ptx:
        options, kind, code = ["-arch=sm_90a", "-lto"], nvjitlink.InputType.LTOIR, _as_whole_program(ptx)
    linker = nvjitlink.create(len(options), options)
    try:
        nvjitlink.add_data(linker, kind, code, len(code), "kernel")
        nvjitlink.complete(linker)
        cubin = bytearray(nvjitlink.get_linked_cubin_size(linker))
        nvjitlink.get_linked_cubin(linker, cubin)
        return bytes(cubin)
    finally:
        nvjitlink.destroy(linker)


def _as_whole_program(ptx: str) -> bytes:
    """The PTX as the text of a module for link-time optimisation, which is assembled as a whole program.

    The linker assembles plain PTX as one unit among several. It then ignores `setmaxnreg`, and a division
    becomes a call to another unit, which makes a kernel wait for each `wgmma` before it starts the next.
    """
    module = cuda_target.target_context.create_module("kernel")
    text = ptx.partition(".address_size 64")[2].replace('"', r"\22").replace("\n", r"\0A")
    return nvvm.compile_ir(f'{module}\nmodule asm "{text}"', arch="compute_90a", **{"gen-lto": None})


def _close_loops(kernel: ir.Function) -> None:
    """Ends each turn of an `unrolled` or a `loop` as a C compiler would under `#pragma unroll`."""
    for header, (counter, unroll) in current.loops.items():
        while len(sources := [block for block in kernel.blocks if header in block.terminator.operands]) == 1:
            [header] = sources  # a long loop starts a block early, at an EXTENDED_ARG
        latch, outside = ir.IRBuilder(ir.Block(kernel, f"{header.name}.latch")), _reached_before(header)
        assert not outside.issuperset(sources), "a loop must have a way back to its header"
        for block in sources:
            if block not in outside:
                block.terminator.replace_usage(header, latch.block)
        turn = latch.load(counter)
        latch.store(latch.add(turn, turn.type(1), flags=["nsw"]), counter)
        hint = {0: ["llvm.loop.unroll.full"], 1: ["llvm.loop.unroll.disable"]}.get(unroll)
        request = kernel.module.add_metadata(hint or ["llvm.loop.unroll.count", I32(unroll)])
        mark = kernel.module.add_metadata([header.name, request])
        mark.operands = (mark, request)  # a loop's identity is a node that refers to itself
        latch.branch(header).set_metadata("llvm.loop", mark)
        kernel.blocks.append(latch.block)


def _reached_before(header: ir.Block) -> set[ir.Block]:
    found, pending = set(), [header.function.entry_basic_block]
    while pending:
        block = pending.pop()
        if block is not header and block not in found:
            found.add(block)
            pending += (target for target in block.terminator.operands if isinstance(target, ir.Block))
    return found

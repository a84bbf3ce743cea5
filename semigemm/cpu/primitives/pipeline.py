"""Compiles a generated module: Numba types and lowers it, and LLVM makes object code for a processor.

Kernels are plain loops over primitives, so most of Numba's passes have nothing to do and are left out.
A variable therefore keeps one type throughout a kernel.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from llvmlite import binding as llvm
from llvmlite import ir
from numba.core import compiler, types, untyped_passes
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import PassManager
from numba.core.cpu_options import FastMathOptions
from numba.core.registry import cpu_target
from numba.core.typed_passes import IRLegalization, NativeLowering, NopythonTypeInference

from semigemm.cpu.primitives.values import INT64
from semigemm.cpu.processor import Processor
from semigemm.runtime.overloads import resolved_once


@dataclass(frozen=True)
class kernel:
    """Marks a function of two argument blocks' addresses as an entry point of its module."""

    function: Callable[[int, int], None]


class _Pipeline(compiler.CompilerBase):
    def define_pipelines(self) -> list[PassManager]:
        passes = PassManager("kernel")
        reading = untyped_passes.TranslateByteCode, untyped_passes.FixupArgs, untyped_passes.IRProcessing
        for stage in (*reading, NopythonTypeInference, IRLegalization, NativeLowering):
            passes.add_pass(stage)
        passes.finalize()
        return [passes]


def optimised(source: str, processor: Processor) -> llvm.ModuleRef:
    """The module in LLVM IR, with a C function `void name(call, setup)` for each kernel."""
    namespace: dict[str, Any] = {"__name__": "generated"}
    exec(compile(source, "<semigemm kernel>", "exec"), namespace)
    with global_compiler_lock, resolved_once(cpu_target.typing_context):
        entries = [entry for entry in namespace.values() if isinstance(entry, kernel)]
        texts = [str(_lowered(entry.function, processor)) for entry in entries]
    module, *others = map(llvm.parse_assembly, texts)
    for other in others:
        module.link_in(other)
    machine = processor.machine()
    module.data_layout = str(machine.target_data)
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = False
    builder = llvm.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)
    return module


def _lowered(function: Callable[[int, int], None], processor: Processor) -> ir.Module:
    flags: Any = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.nrt, flags.error_model, flags.fastmath = False, "numpy", FastMathOptions({"contract"})

    # The library hands over Numba's IR as it is, to be optimised for `processor` and not for this host.
    module = ir.Module(function.__name__)
    module.triple, module.processor = processor.triple, processor  # primitives ask it what the processor has
    library = cpu_target.target_context.codegen().create_library(function.__name__)
    library.create_ir_module, library.add_ir_module = lambda _: module, lambda _: None
    contexts = cpu_target.typing_context, cpu_target.target_context
    compiler.compile_extra(
        *contexts, function, (types.int64,) * 2, types.none, flags, {}, library, pipeline_class=_Pipeline
    )

    # Numba promises LLVM that signed integers never overflow, but ours wrap as NumPy's do.
    (inner,) = (defined for defined in module.functions if not defined.is_declaration)
    for instruction in (instruction for block in inner.blocks for instruction in block.instructions):
        instruction.flags = [flag for flag in instruction.flags if flag != "nsw"]

    # Numba's functions take the addresses of a result and of an exception first. Kernels raise none.
    inner.linkage = "internal"
    inner.attributes.add("alwaysinline")
    entry = ir.Function(module, ir.FunctionType(ir.VoidType(), [INT64] * 2), function.__name__)
    builder = ir.IRBuilder(entry.append_basic_block())
    builder.call(inner, [*(builder.alloca(arg.type.pointee) for arg in inner.args[:2]), *entry.args])
    builder.ret_void()
    return module

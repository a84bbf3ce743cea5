"""Turns generated source into functions, through object code that is kept in the disk cache.

A process that finds its kernels there never imports Numba.
"""

import ctypes
from functools import cache, lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from llvmlite import binding as llvm

from semigemm.cpu.processor import Processor, host
from semigemm.runtime import cache as disk
from semigemm.runtime import forks


class Module:
    """Loaded object code, which is unloaded with the last reference to it or to one of its functions."""

    def __init__(self, code: bytes) -> None:
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), host().machine())
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    def function(self, name: str) -> Any:
        """An entry point. It takes two argument blocks as `bytes`, and releases the GIL while it runs."""
        with forks.loading():
            function: Any = ctypes.CFUNCTYPE(None)(self._engine.get_function_address(name))
        function.argtypes, function.module = None, self
        return function


@lru_cache(maxsize=512)
def load(source: str, processor: Processor) -> Module:
    with forks.loading():
        name = f"cpu-{disk.digest(source, repr(processor), _toolchain())}.o"
        return Module(disk.cached(name, lambda: _compiled(source, processor)))


def _compiled(source: str, processor: Processor) -> bytes:
    from semigemm.cpu.primitives.pipeline import optimised

    return processor.machine().emit_object(optimised(source, processor))


@cache
def _toolchain() -> str:
    """All besides the source and the processor that decides the object code."""
    here = Path(__file__).parent
    files = [here / "runs.py", here / "processor.py", *sorted((here / "primitives").glob("*.py"))]
    return disk.digest(version("numba"), version("llvmlite"), *(file.read_text("utf-8") for file in files))

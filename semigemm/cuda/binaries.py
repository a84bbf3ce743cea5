"""Machine code for generated modules. Numba is imported only when the disk cache lacks it."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import metadata
from pathlib import Path

from semigemm.errors import DeviceError
from semigemm.runtime import cache as disk
from semigemm.runtime import forks

INSTALL = 'in a clone of semigemm, run: pip install ".[cu13]" (or ".[cu12]" with a CUDA 12 driver)'
OLDEST = (7, 5)


def cubin(source: str, capability: tuple[int, int]) -> bytes:
    if capability < OLDEST:
        raise DeviceError(
            "kernels need compute capability {}.{}; this GPU has {}.{}".format(*OLDEST, *capability)
        )

    @_without_collection()
    def build() -> bytes:
        from semigemm.cuda.primitives import compiler

        return compiler.to_cubin(compiler.to_ptx(source, capability), capability)

    with forks.loading():
        return disk.cached(f"cuda-{disk.digest(source, str(capability), _toolchain())}.cubin", build)


def versions() -> dict[str, str]:
    try:
        return {name: metadata.version(name) for name in ("numba-cuda", "cuda-bindings")}
    except metadata.PackageNotFoundError as error:
        raise DeviceError(f"{error.name} is not installed: {INSTALL}") from error


@contextmanager
def _without_collection() -> Iterator[None]:
    """Numba makes so many objects that the cycle collector would take a tenth of a compile."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@cache
def _toolchain() -> str:
    found = versions()
    primitives = sorted(Path(__file__).with_name("primitives").glob("*.py"))
    return disk.digest(
        found["numba-cuda"],
        found["cuda-bindings"].partition(".")[0],
        *(path.read_text("utf-8") for path in primitives),
    )

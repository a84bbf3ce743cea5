"""The processor that kernels are compiled for."""

from dataclasses import dataclass
from functools import cache

from llvmlite import binding as llvm

from semigemm.runtime import forks


@dataclass(frozen=True)
class Processor:
    """A processor, as LLVM names it."""

    triple: str
    cpu: str
    features: str  # such as "+avx2,+fma,-avx512f"

    def has(self, feature: str) -> bool:
        return f"+{feature}," in self.features + ","

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512bw") else 32 if self.has("avx2") else 16

    @property
    def registers(self) -> int:
        """The number of vector registers."""
        return 32 if self.has("avx512bw") or not self.triple.startswith("x86") else 16

    @property
    def level2(self) -> int:
        """The bytes of a core's level 2 cache, as is usual for processors with these features."""
        return 2 << 20 if self.has("avx512fp16") else 1 << 20 if self.has("avx512bw") else 1 << 19

    @property
    def extrema_share_adders(self) -> bool:
        """Whether max and min run on the adders' pipes, while multiplication has pipes of its own.

        That is so on AMD's cores (which alone have SSE4a) from Zen 5 (which added VP2INTERSECT).
        """
        return self.has("sse4a") and self.has("avx512vp2intersect")

    def machine(self) -> llvm.TargetMachine:
        _initialise()
        # These are Numba's own settings. They let code, constants and the C library lie at any distance.
        reloc = "static" if self.triple.startswith("x86") else "default"
        return llvm.Target.from_triple(self.triple).create_target_machine(
            self.cpu, self.features, opt=2, reloc=reloc, codemodel="jitdefault", jit=True
        )


@cache
def host() -> Processor:
    with forks.loading():
        features = llvm.get_host_cpu_features().flatten()
        return Processor(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


@cache
def _initialise() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()

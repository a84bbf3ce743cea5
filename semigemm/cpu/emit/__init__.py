"""Writes a kernel's Numba module."""

from semigemm.codegen.names import Names
from semigemm.cpu.emit import direct, packed
from semigemm.cpu.emit.fused.kernel import fused
from semigemm.cpu.emit.fused.ranks import RankedPhases
from semigemm.cpu.emit.phases import Phases
from semigemm.cpu.emit.variant import FusedVariant, Variant


def module(variant: Variant, names: Names, heading: str = "") -> str:
    """The source, with these names for the buffers and forms."""
    kernel = Phases(variant, names)
    if isinstance(variant, FusedVariant) and variant.spec.ranking:
        kernel = RankedPhases(variant, names)
    kernel.out.comment(heading)
    kernel.preamble()
    families = {
        "scalar": direct.scalar,
        "depth": direct.along_depth,
        "outputs": direct.along_outputs,
        "packed": packed.packed,
        "fused": fused,
    }
    families[variant.family](kernel)
    if variant.split:
        kernel.gather_pieces()
    return kernel.out.text()

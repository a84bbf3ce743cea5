"""The names that generated source gives to a sweep's buffers and parameters."""

from typing import NamedTuple

from semigemm.codegen.names import buffer_names, identifiers
from semigemm.planning.sweeps.sweep import Sweep, SweepSpec


class SweepNames(NamedTuple):
    """An identifier for each buffer and local, such as `A_ptr`, and for each parameter, such as `steps_`.

    A buffer's ends in `_ptr` and a parameter's in `_`, so neither clashes with another name of a kernel.
    """

    buffers: tuple[str, ...]
    parameters: tuple[str, ...]

    @classmethod
    def anonymous(cls, spec: SweepSpec) -> "SweepNames":
        """The names in the source that is compiled, so that recurrences share kernels."""
        buffers = buffer_names(f"x{at}" for at in range(len(spec.buffers) + len(spec.locals)))
        return cls(buffers, tuple(f"p{at}_" for at in range(len(spec.parameters))))

    @classmethod
    def shown(cls, sweep: Sweep) -> "SweepNames":
        """The names that a user sees."""
        buffers = buffer_names([*sweep.buffers, *(array.name for array in sweep.locals)])
        if not sweep.parameter_names:
            return cls(buffers, cls.anonymous(sweep.spec).parameters)
        return cls(buffers, tuple(f"{stem}_" for stem in identifiers(sweep.parameter_names)))

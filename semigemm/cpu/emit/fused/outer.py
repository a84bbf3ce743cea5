"""The outer reduction of the fused kernel. Nothing else in that kernel touches its states."""

from semigemm.cpu.emit.phases import Phases
from semigemm.cpu.emit.variant import FusedVariant
from semigemm.scalar.expr import Expr, loads_in


class Outer:
    """Keeps a state of the accumulator for each row and channel of a block, in the planes of `Phases`."""

    def __init__(self, kernel: Phases, variant: FusedVariant) -> None:
        self.kernel, self.variant, self.spec, self.out = kernel, variant, variant.spec, kernel.out

    def start(self) -> None:
        self.kernel.fill("0", "height * pitch")

    def fold(self) -> None:
        """Folds the run's columns into the `LANES` rows from `j`, whose scores are in their panels."""
        kernel, out, spec = self.kernel, self.out, self.spec
        if spec.has_channels and spec.a:
            with out.block("for k in range(terms):"):
                out(*(f"store({name}_panel, k * LANES, {name})" for name in self.weights().values()))
        lines = ["i", *(f"(i + {line})" for line in range(1, self.variant.channels))]
        states = {line: kernel.names("s", f"_{at}") for at, line in enumerate(lines)}
        with out.block("for i in range(0, height, CHANNELS):"):
            for line, state in states.items():
                kernel.resume(state, f"{line} * pitch + j")
            with out.block("for k in range(terms):"):
                stored = {a: f"load({a.value}_panel, k * LANES, LANES)" for a in spec.a}
                known = stored if spec.has_channels else self.weights()
                for line, state in states.items():
                    known |= {b: f"load({b.value}_panel, {line} * TERMS + k)" for b in spec.b}
                    known |= {u: f"load({u.value}_panel, {line} * pitch + j, LANES)" for u in spec.u}
                    kernel.assign(state, kernel.update(state, known | kernel.position()))
            for line, state in states.items():
                kernel.suspend(state, f"{line} * pitch + j")

    def store(self) -> None:
        self.kernel.store_lines()

    def weights(self) -> dict[Expr, str]:
        """Computes the weights of column `k`, and gives the source of each."""
        spec = self.spec
        known = {z: f"load({z.value}_panel, k * LANES, LANES)" for z in spec.z}
        known |= {x: f"load({x.value}_panel, j, LANES)" for x in spec.x}
        known |= {y: f"load({y.value}_panel, k)" for y in spec.y}
        for load in loads_in(spec.left):
            (offset,) = self.kernel.values(load.args, known)
            known[load] = f"load({self.kernel.buffers[load.value]}, {offset}, prefix(width - j, LANES))"
        for a, source in zip(spec.a, self.kernel.values(spec.left, known), strict=True):
            self.out(f"{a.value} = broadcast({source}, LANES)")
        return {a: a.value for a in spec.a}

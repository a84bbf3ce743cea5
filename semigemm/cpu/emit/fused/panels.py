"""The panels of the fused kernel, and the packing that fills them.

left0_a0[j * deep0 + d * LANES + lane]      the left side of product 0, packed once for the block
right0_b0[k * deep0 + d]                    its right side, or at [d * TERMS + k] if it is shallow
z0_panel[k * LANES + lane]                  the scores, and `a0_panel` likewise the weights
x0_panel[j], y0_panel[k]                    the values of rows and of columns
u0_panel[i * pitch + j], b0_panel[i * TERMS + k]
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from semigemm.codegen.scalars import type_name
from semigemm.cpu.blocking import GATHER_LANES
from semigemm.cpu.emit.phases import Phases
from semigemm.cpu.emit.printer import Lanes
from semigemm.cpu.emit.variant import FusedVariant
from semigemm.cpu.runs import round_up
from semigemm.planning.fusion.fused import FusedSpec
from semigemm.scalar.dtypes import itemsize
from semigemm.scalar.expr import Expr, var

_LINE = 64  # bytes of a cache line, on which each panel starts
_REACH = var("first", "int32"), var("last", "int32")


def fused_panel_bytes(variant: FusedVariant, pitch: int, held: int, depths: Sequence[int]) -> int:
    sizes = {"1": 1, "LANES": variant.lanes, "TERMS": room(variant), "pitch": pitch, "held": held}
    for number, depth in enumerate(depths):
        sizes |= {f"deep{number}": depth, f"room{number}": depth + GATHER_LANES}
    return sum(
        round_up(itemsize(dtype) * sizes[first] * sizes[second], _LINE)
        for _, dtype, first, second in _panels(variant.spec)
    )


def room(variant: FusedVariant) -> int:
    """The columns that a panel has room for, with those of a last tile or vector that runs past the edge."""
    return round_up(variant.terms + variant.rows, GATHER_LANES)


def _panels(spec: FusedSpec) -> Iterator[tuple[str, str, str, str]]:
    """The name, the dtype and the two sides of each panel."""
    for number, product in enumerate(spec.products):
        yield from ((f"left{number}_{a.value}", a.dtype, "pitch", f"deep{number}") for a in product.a)
        yield from ((f"right{number}_{b.value}", b.dtype, "TERMS", f"room{number}") for b in product.b)
    if spec.ranking:  # see `ranks`
        entry = list(enumerate(spec.ranking.dtypes))
        yield from ((f"bar{at}_panel", dtype, "pitch", "1") for at, dtype in entry)
        yield from ((f"value{at}_panel", dtype, "TERMS", "LANES") for at, dtype in entry[:-1])
        yield from ((f"{name}_panel", "int64", "TERMS", "1") for name in ("found", "column"))
    for variables, first, second in (
        ((*spec.z, *(spec.a if spec.has_channels else ())), "TERMS", "LANES"),
        ((*spec.x, *(_REACH if spec.reach else ())), "pitch", "1"),
        (spec.y, "TERMS", "1"),
        (spec.u, "held", "pitch"),
        (spec.b, "held", "TERMS"),
    ):
        yield from ((f"{variable.value}_panel", variable.dtype, first, second) for variable in variables)


class Panels:
    """Writes the passages that place the panels and fill them."""

    def __init__(self, kernel: Phases, variant: FusedVariant) -> None:
        self.kernel, self.variant, self.spec, self.out = kernel, variant, variant.spec, kernel.out

    def place(self) -> None:
        out = self.out
        for number in range(len(self.spec.products)):
            out(f"""
                product{number} = word(setup, ORIGINS + FORMS + {number})
                deep{number} = length(product{number}, 0)
                room{number} = deep{number} + {GATHER_LANES}  # since the last vector may run past the edge
            """)
        out("free = word(call, WORKSPACE)")
        for name, dtype, first, second in _panels(self.spec):
            size = f"{itemsize(dtype)} * {first} * {second}".removesuffix(" * 1")
            out(f"{name} = pointer(free, {type_name(dtype)})", f"free += {size} + {_LINE - 1} & -{_LINE}")

    def pack_rows(self) -> None:
        out, spec = self.out, self.spec
        with out.block("for j in range(0, width + LANES - 1 & -LANES, PACK_LANES):"):
            out("source = minimum(j, width - 1 & -PACK_LANES)  # past the edge, repeat the last vector")
            out("live, f = prefix(width - source, PACK_LANES), corner")
            rows = self._lanes("across", "source")
            self._pack(_named(spec.x, spec.row_values) | _named(_REACH, spec.reach), rows, "j")
            for number, product in enumerate(spec.products):
                with out.block(f"for d in range(deep{number}):"):
                    out(f"f = move(corner, product{number}, d)")
                    at = f"(j & -LANES) * deep{number} + d * LANES + (j & LANES - 1)"
                    self._pack(_named(product.a, product.left, f"left{number}_{{}}"), rows, at)
            if spec.own:
                with out.block("for i in range(height):"):
                    out("f = move(corner, lines, i)")
                    self._pack(_named(spec.u, spec.own), rows, "i * pitch + j")

    def pack_columns(self) -> None:
        out, spec, columns = self.out, self.spec, self._lanes("depth", "k")
        for number, product in enumerate(spec.products):
            values, deep = _named(product.b, product.right, f"right{number}_{{}}"), f"deep{number}"
            at = self.right_place(number, "k")
            if self.variant.shallow[number]:
                with self._each_vector_of_columns(), out.block(f"for d in range({deep}):"):
                    out(f"f = move(slab, product{number}, d)")
                    self._pack(values, columns, at)
            else:
                with (
                    out.block("for k in range(terms):"),
                    out.block(f"for d in range(0, {deep}, PACK_LANES):"),
                ):
                    out(f"live, f = prefix({deep} - d, PACK_LANES), move(slab, depth, k)")
                    self._pack(values, self._lanes(f"product{number}", "d"), at)
        if spec.y or spec.b:
            with self._each_vector_of_columns():
                out("f = slab")
                self._pack(_named(spec.y, spec.column_values), columns, "k")
                if spec.b:
                    with out.block("for i in range(height):"):
                        out("f = move(slab, lines, i)")
                        self._pack(_named(spec.b, spec.right), columns, "i * TERMS + k")

    def right_place(self, number: int, column: str) -> str:
        """Where a product's right panel has term `d` of this column."""
        return f"d * TERMS + {column}" if self.variant.shallow[number] else f"{column} * deep{number} + d"

    def _lanes(self, group: str, position: str) -> Lanes:
        return Lanes(group, position, "PACK_LANES", self.variant.pattern)

    @contextmanager
    def _each_vector_of_columns(self) -> Iterator[None]:
        with self.out.block("for k in range(0, terms, PACK_LANES):"):
            self.out("live = prefix(terms - k, PACK_LANES)")
            yield

    def _pack(self, values: Mapping[str, Expr], lanes: Lanes, at: str) -> None:
        """Evaluates one vector of each value, and writes it to the panel of its name."""
        for panel, source in zip(values, self.kernel.values(values.values(), lanes=lanes), strict=True):
            self.out(f"store({panel}, {at}, broadcast({source}, PACK_LANES))")


def _named(variables: Sequence[Expr], values: Sequence[Expr], panel: str = "{}_panel") -> dict[str, Expr]:
    """Each value, by the name of its variable's panel."""
    return {panel.format(variable.value): value for variable, value in zip(variables, values, strict=False)}

"""Boolean products on words of 32 terms."""

from dataclasses import replace

from semigemm.planning.lowering import lower
from semigemm.planning.nest import Nest, Write, temporaries
from semigemm.planning.plan import Plan
from semigemm.planning.sides import Sides
from semigemm.scalar.affine import index, size
from semigemm.scalar.build import apply, cast, const, substitute
from semigemm.scalar.expr import Expr, indices_in, var
from semigemm.semiring.accumulator import reducing

_WORD = 32


def bit_packed(nest: Nest, sides: Sides) -> Plan | None:
    """None if the nest is not an or-and or xor-and product of booleans with a long reduction."""
    plus, a, b = nest.accumulator.operation, var("a0", "bool"), var("b0", "bool")
    if plus not in ("or", "xor") or sides.roots[1:] != (apply("and", a, b),) or not nest.reduced:
        return None
    packed = max(nest.reduced, key=nest.extents.__getitem__)
    whole, rest = divmod(nest.extents[packed], _WORD)
    if whole < 2:
        return None
    extents, zero = {**nest.extents, packed: whole + bool(rest)}, const(0, "uint32")
    plan: Plan = []
    words = []
    for name, value in (("left bits", sides.left[0]), ("right bits", sides.right[0])):
        indices = tuple(dict.fromkeys((*indices_in([value]), packed)))
        _, (word,) = temporaries(name, extents, indices, ["uint32"])
        for first, count, bits in ((0, whole, _WORD), (whole, 1, rest)):
            at = apply("add", index(packed), size("first word", first))
            (bit,) = substitute(
                [value], {index(packed): apply("add", apply("mul", at, _WORD), index("#bit"))}
            )
            term = apply("shl", cast(bit, "uint32"), cast(index("#bit"), "uint32"))
            loops = {**extents, packed: count, "#bit": bits}
            packing = Nest(
                f"pack the {name}", loops, indices, ("#bit",), (term,), reducing("or", zero), auxiliary=True
            )
            plan += [lower(packing.writing(substitute([word], {index(packed): at})))] * bool(bits)
        words.append(word)
    total = reducing(plus, zero)
    truth = cast(_parity(*total.state) if plus == "xor" else total.state[0], "bool")
    writes = tuple(
        Write(t, *substitute([value], {nest.accumulator.state[0]: truth})) for t, value in nest.writes
    )
    product = replace(nest, extents=extents, term=(apply("and", *words),), accumulator=total, writes=writes)
    return [*plan, lower(product)]


def _parity(word: Expr) -> Expr:
    for shift in (16, 8, 4, 2, 1):
        word = apply("xor", word, apply("shr", word, shift))
    return apply("and", word, 1)

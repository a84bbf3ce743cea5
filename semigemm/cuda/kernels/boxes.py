"""Counts through a small box of three indices, in an order that is data, with 32-bit arithmetic."""

from collections.abc import Mapping, Sequence

from semigemm.cuda.kernels.limits import require
from semigemm.cuda.kernels.module import Module, Words
from semigemm.scalar.affine import ceil_div

_MOST_ELEMENTS = 46_000  # whose square is below 2**31, which keeps `shrunk` exact


def words(box: str, extents: Sequence[int], order: Sequence[int], sums: Mapping[str, Sequence[int]]) -> Words:
    """`order` lists the indices from the fastest. Each of `sums` is a coefficient for every index."""
    first, second, third = (extents[index] for index in order)
    count = first * second * third
    require(count <= _MOST_ELEMENTS, f"a block holds {_MOST_ELEMENTS:,} elements of an array at most")
    found: Words = {f"{box}_COUNT": count}
    found |= {f"{box}_BY_{at}": ceil_div(2**31, max(1, extent)) for at, extent in enumerate((first, second))}
    for name, coefficients in sums.items():
        reach = sum(abs(weight) * (extent - 1) for weight, extent in zip(coefficients, extents, strict=True))
        require(reach < 2**31, f"a block's elements must lie within {2**31:,} of one another")
        x, y, z = (coefficients[index] for index in order)
        found[f"{box}_{name.upper()}"] = [x, y - x * first, z - y * second]
    return found


def decode(out: Module, box: str, count: str, sums: Sequence[str]) -> None:
    """Sets each of `sums` to its value at element `count` of the box."""
    out.takes(f"{box}_BY_0", f"{box}_BY_1")
    out("# Divide by the box's two inner extents, as products with their reciprocals.")
    out(f"rest = shrunk({count}, {box}_BY_0)", f"last = shrunk(rest, {box}_BY_1)")
    for name in sums:
        at = out.table(f"{box}_{name.upper()}", 3, f"the three coefficients of `{name}`")
        out(f"{name} = narrow({count} * words[{at}] + rest * words[{at} + 1] + last * words[{at} + 2])")

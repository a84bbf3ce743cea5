"""The words of a kernel's `call`: how a launch packs them, and how the kernel reads them."""

import struct
from collections.abc import Callable, Sequence

from semigemm.codegen.scalars import type_name
from semigemm.codegen.writer import Writer
from semigemm.scalar.dtypes import is_float, is_signed


def packer(words: int, parameters: Sequence[str]) -> Callable[..., bytes]:
    """What packs so many addresses and sizes, and then parameters of these dtypes, a word each."""
    codes = (
        "d" if is_float(dtype) else "q" if is_signed(dtype) else "?7x" if dtype == "bool" else "Q"
        for dtype in parameters
    )
    return struct.Struct(f"={words}Q{''.join(codes)}").pack


def declare(
    out: Writer, first: int, pointers: Sequence[str], kinds: Sequence[str], parameters: Sequence[str]
) -> None:
    """Reads pointers of these names and dtypes from word `first` on, and then the parameters `p0, p1, …`."""
    for at, (name, dtype) in enumerate(zip(pointers, kinds, strict=True), first):
        out(f"{name} = pointer(word(call, {at}), {type_name(dtype)})")
    for at, dtype in enumerate(parameters):
        word = f"{'real' if is_float(dtype) else 'word'}(call, {first + len(pointers) + at})"
        out(f"p{at} = {type_name(dtype)}({word})")

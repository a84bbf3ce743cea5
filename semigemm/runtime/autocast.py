"""Follows `torch.autocast`, which lowers the precision of matrix products and leaves most else alone."""

from collections.abc import Mapping

from semigemm.notation.contraction import Contraction
from semigemm.runtime.libraries.base import Signature
from semigemm.semiring.catalogue import DEFAULT
from semigemm.semiring.definition import Semiring

_ELIGIBLE = ("float16", "bfloat16", "float32")


def autocast_dtype(
    statement: Contraction, semiring: Semiring, signatures: Mapping[str, Signature]
) -> str | None:
    """The `dtype=` that autocast implies: its own for what `torch.einsum` could compute, or else None."""
    wanted = next((signature.autocast for signature in signatures.values() if signature.autocast), None)
    if not wanted or any(signature.dtype not in _ELIGIBLE for signature in signatures.values()):
        return None
    factors = statement.term.terms("*", "⊗")
    is_product = len(factors) > 1 and all(factor.kind == "access" for factor in factors)
    is_summed = semiring == DEFAULT and bool(statement.reduced)
    is_plain = statement.assignment == ":=" and not statement.finalisers
    return wanted if is_product and is_summed and is_plain else None

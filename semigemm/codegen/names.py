"""Names for a kernel's buffers."""

import re
import unicodedata
from collections.abc import Iterable


def buffer_names(names: Iterable[str]) -> list[str]:
    """Distinct identifiers that resemble the user's names.

    Each ends in `_ptr`, as no keyword and no other generated name does.
    """
    taken: list[str] = []
    for name in names:
        stem = re.sub(r"\W+", "_", unicodedata.normalize("NFKC", name)).strip("_")[:40]
        stem = stem if stem.isidentifier() else "array"
        candidates = (f"{stem}{copy or ''}_ptr" for copy in range(len(taken) + 1))
        taken.append(next(candidate for candidate in candidates if candidate not in taken))
    return taken


def anonymous_names(count: int) -> list[str]:
    """The names in the source that is compiled, so that statements which differ in names share a kernel."""
    return buffer_names(f"x{at}" for at in range(count))

"""Names for a kernel's buffers."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable


def buffer_names(names: Iterable[str]) -> list[str]:
    """Distinct identifiers that resemble the user's names.

    Each ends in `_ptr`, as no keyword and no other generated name does.
    """
    taken: dict[str, None] = {}  # an ordered set
    copies: Counter[str] = Counter()
    for name in names:
        stem = re.sub(r"\W+", "_", unicodedata.normalize("NFKC", name)).strip("_")[:40]
        stem = stem if stem.isidentifier() else "array"
        while (candidate := f"{stem}{copies[stem] or ''}_ptr") in taken:
            copies[stem] += 1
        taken[candidate] = None
    return list(taken)


def anonymous_names(count: int) -> list[str]:
    """The names in the source that is compiled, so that statements which differ in names share a kernel."""
    return buffer_names(f"x{at}" for at in range(count))

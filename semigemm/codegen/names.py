"""The names that generated source gives to a kernel's buffers and forms."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from semigemm.planning.step import KernelSpec, Step, is_plain
from semigemm.scalar.expr import walk

_LONGEST = 40  # characters that are kept of a user's name


class Names(NamedTuple):
    """An identifier for each buffer, such as `A_ptr`, and a stem for each form's names, such as `A`.

    Source always adds a suffix to a stem, as in `A_STRIDE_K`, so it cannot clash with another name.
    """

    buffers: tuple[str, ...]
    forms: tuple[str, ...]

    @classmethod
    def anonymous(cls, spec: KernelSpec) -> "Names":
        """The names in the source that is compiled, so that statements share kernels."""
        buffers = buffer_names(f"x{at}" for at in range(len(spec.buffers)))
        return cls(buffers, tuple(f"F{form}" for form in range(len(spec.forms))))

    @classmethod
    def shown(cls, step: Step) -> "Names":
        """The names that a user sees. A form is named after its array, unless many steps share the kernel."""
        spec, stems = step.spec, list(cls.anonymous(step.spec).forms)
        if not step.shared:
            for form, buffer in _buffers_by_form(spec).items():
                stems[form] = step.buffers[buffer]
        return cls(buffer_names(step.buffers), identifiers(stems))


def buffer_names(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(f"{stem}_ptr" for stem in identifiers(names))


def identifiers(names: Iterable[str]) -> tuple[str, ...]:
    """Distinct identifiers that resemble these names."""
    taken: dict[str, None] = {}  # an ordered set
    copies: Counter[str] = Counter()
    for name in names:
        stem = re.sub(r"\W+", "_", unicodedata.normalize("NFKC", name)).strip("_")[:_LONGEST]
        stem = stem if stem.isidentifier() else "array"
        while (candidate := f"{stem}{copies[stem] or ''}") in taken:
            copies[stem] += 1
        taken[candidate] = None
    return tuple(taken)


def _buffers_by_form(spec: KernelSpec) -> dict[int, int]:
    """For each form that is the whole offset of a load or a store, the buffer of one of them."""
    roots = [
        *spec.operands,
        *(root for store in spec.stores for root in (store.offset, store.value)),
    ]
    loaded = {load.args[0].value: load.value for load in walk(roots) if is_plain(load)}
    stored = {
        store.offset.value: store.buffer for store in reversed(spec.stores) if store.offset.op == "form"
    }
    return loaded | stored

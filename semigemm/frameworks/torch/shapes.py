"""Gives a call's outputs symbolic shapes, where its sizes are symbols.

Binding takes numbers, so the call is bound at some sizes around the traced ones. If every length of an output
is then an affine function of the sizes, that function is its symbol. If not, as for `x[2i]`, the sizes that
are to blame are fixed at their traced values. Each run checks the shapes again: see `operators`.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import lru_cache
from itertools import count
from typing import Any

import torch

from semigemm.errors import SemigemmError
from semigemm.frameworks.torch.nodes import HOST, Shape, hint
from semigemm.runtime.operations.template import Template

_LEAST = 2  # PyTorch traces the sizes 0 and 1 apart
_FAR = 101  # how far a probe goes beyond twice the greatest size
_FARTHEST = 1_000_003  # and another beyond that, to find a long stride or a large bound in the text


def output_shapes(template: Template, sizes: Sequence[Any]) -> list[Shape]:
    """Also tells PyTorch what the shapes assume of the sizes."""
    hints = tuple(map(hint, sizes))
    outputs = template.operation(HOST, hints).outputs
    lengths: list[Any] = [length for array in outputs for length in array.shape]
    if all(isinstance(size, int) for size in sizes):
        return [array.shape for array in outputs]
    for group in _groups(template, sizes):
        first, *others = (sizes[at] for at in group)
        for other in others:
            torch._check(first == other)
        if any(isinstance(size, int) for size in (first, *others)):
            continue
        if (slopes := _slopes(template, hints, group)) is None:
            torch._check(first == hints[group[0]])
            continue
        growth = first - hints[group[0]]
        lengths = [n + slope * growth if slope else n for n, slope in zip(lengths, slopes, strict=True)]
    for length in lengths:
        torch._check(length >= 0)
    rest = iter(lengths)
    return [tuple(next(rest) for _ in array.shape) for array in outputs]


def _groups(template: Template, sizes: Sequence[Any]) -> list[tuple[int, ...]]:
    """The places of the sizes, in groups that vary together: those of one symbol, or of one index."""
    places, script = count(), template.script
    axes = {(slot.name, axis): next(places) for slot in template.slots for axis in range(slot.axes)}
    links: list[tuple[Hashable, Hashable]] = []
    links += ((at, str(size)) for at, size in enumerate(sizes) if not isinstance(size, int))
    for (name, axis), at in axes.items():
        links.append((at, (name if name in script.mentions else name.rpartition(".")[0], axis)))
    for statement in script.statements:
        reads_own_name = statement.assignment == ":=" and statement.target.value in dict(template.operands)
        for access in statement.accesses[1:] if reads_own_name else statement.accesses:
            bare = (
                (axis, node.value) for axis, node in enumerate(access.children) if statement.is_index(node)
            )
            links += (((access.value, axis), (statement, index)) for axis, index in bare)

    sets: dict[Hashable, set[Hashable]] = {}
    for a, b in links:
        joined = sets.get(a, {a}) | sets.get(b, {b})
        sets.update(dict.fromkeys(joined, joined))
    groups = defaultdict(list)
    for at, size in enumerate(sizes):  # lengths that differ, as where einsum stretches one, stay apart
        groups[id(sets.setdefault(at, {at})), hint(size)].append(at)
    return [tuple(group) for group in groups.values()]


@lru_cache(maxsize=512)
def _slopes(template: Template, hints: tuple[int, ...], group: tuple[int, ...]) -> list[int] | None:
    """How fast each length of the outputs grows with a group's size, unless that is not constant."""
    traced, base = hints[group[0]], _lengths(template, hints)
    probes = list(_probes(template, hints, group))
    if not probes or abs(probes[0][0] - traced) != 1:
        return None
    nearest, found = probes[0]
    slopes = [(new - old) * (nearest - traced) for new, old in zip(found, base, strict=True)]
    for size, found in probes:
        if found != [max(0, old + slope * (size - traced)) for old, slope in zip(base, slopes, strict=True)]:
            return None
    return slopes


def _probes(
    template: Template, hints: tuple[int, ...], group: tuple[int, ...]
) -> Iterator[tuple[int, list[int]]]:
    """Some other sizes of a group that fit the script, the nearest first, each with the outputs' lengths."""
    traced, far = hints[group[0]], 2 * max(map(abs, hints)) + _FAR
    for size in dict.fromkeys((traced + 1, traced - 1, far, far + _FARTHEST, _LEAST)):
        if size != traced and size >= min(traced, _LEAST):
            try:
                yield (
                    size,
                    _lengths(template, tuple(size if at in group else n for at, n in enumerate(hints))),
                )
            except SemigemmError:  # a run with such a size raises this too
                continue


def _lengths(template: Template, sizes: tuple[int, ...]) -> list[int]:
    return [length for array in template.operation(HOST, sizes).outputs for length in array.shape]

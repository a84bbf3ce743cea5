"""Splits a call's keywords into what its plan depends on and what its kernels are given."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from semigemm.errors import NotationError, ShapeError, suggestion
from semigemm.notation.script import Script
from semigemm.problem.operands import Number
from semigemm.problem.sparse import Sparse, is_part
from semigemm.runtime.functions import traced
from semigemm.runtime.labels import check_labels, is_labelled
from semigemm.runtime.libraries import BY_TYPE, library_of
from semigemm.runtime.libraries.base import TRACED, Signature
from semigemm.runtime.options import NAMES
from semigemm.scalar import dtypes
from semigemm.scalar.build import weak_dtype
from semigemm.scalar.trace import Traced
from semigemm.semiring.definition import Semiring


class Fields(NamedTuple):
    """The arrays of a tuple-valued operand, by their names in the frame."""

    signatures: tuple[tuple[str, Signature], ...]


class Arguments:
    """A call's operands. `key` gives each name a `Signature`, `Fields`, `Number`, `Traced` or `Sparse`."""

    __slots__ = ("_functions", "_labelled", "addresses", "given", "key", "owners", "scalars", "tracer")

    def __init__(self, script: Script, semiring: Semiring | None, given: Mapping[str, Any]) -> None:
        if script.aliases:
            given = {script.aliases.get(name, name): value for name, value in given.items()}
        self.given = given
        self.addresses: dict[str, int] = {}
        self.owners: dict[str, Any] = {}
        self.scalars: dict[str, Any] = {}
        self.tracer: Any = None  # the library that is tracing the call, if one is
        self._functions: dict[str, Traced] | None = None
        self._labelled: list[tuple[str, Any]] = []
        key: list[tuple[str, Hashable]] = []
        for name, value in given.items():
            library = BY_TYPE.get(type(value))
            if library and name not in script.positional:
                signature, self.addresses[name], self.owners[name] = library.view(value, name)
                key.append((name, signature))
                if signature.device is TRACED:
                    self.tracer = library
            else:
                key.append((name, self._describe(script, semiring, name, value)))
        self.key = tuple(key)
        if self._labelled:
            check_labels(script, self._labelled)

    def _describe(self, script: Script, semiring: Semiring | None, name: str, value: Any) -> Hashable:
        check_known(script, name)
        if isinstance(value, Sparse):
            return value
        if name in script.positional:
            is_number = getattr(value, "shape", None) == () and hasattr(value, "item")
            value = value.item() if is_number and not library_of(value).is_traced(value) else value
            if isinstance(value, int):
                self.scalars[name] = value
                return Number.of("int", int(value), is_position=True)
        if isinstance(value, np.number | np.bool_):
            self.scalars[name] = value.item()
            return Number.of(dtypes.name_of(value.dtype, f"the dtype of {name}"), value.item())
        if isinstance(value, int | float | complex):
            self.scalars[name] = value
            return Number.of(weak_dtype(value), value)
        if callable(value):
            self._functions = self._functions or traced(script, semiring, self.given)
            return self._functions[name]
        if semiring and semiring.fields and isinstance(value, tuple):
            if len(value) != len(semiring.fields):
                wanted = f"an array, or a tuple of arrays for {', '.join(semiring.fields)}"
                raise ShapeError(
                    f"{name} is a tuple of {len(value)}; under {semiring.name} it must be {wanted}"
                )
            names = [f"{name}.{field}" for field in semiring.fields]
            return Fields(
                tuple((part, self._view(name, part, array)) for part, array in zip(names, value, strict=True))
            )
        return self._view(name, name, value)

    def _view(self, operand: str, name: str, value: Any) -> Signature:
        signature, self.addresses[name], self.owners[name] = library_of(value).view(value, name)
        if signature.device is TRACED:
            self.tracer = signature.library
        if is_labelled(value):
            self._labelled.append((operand, value))
        return signature


def check_known(script: Script, name: str) -> None:
    """Refuses a keyword that the text has no use for."""
    if name in script.mentions or is_part(name):
        return
    script.check_given([name])
    indices = {index: node for statement in script.statements for index, node in statement.indices.items()}
    target = script.statements[-1].target
    if name in indices:
        node, message = indices[name], f"{name} is an index here; to use the value given, write ${name}"
    elif name == target.value:
        node, message = target, f":= makes a new {name}; to write into the one given, write ="
    elif name == "out":
        node, message = target, f"there is no out= here; write = in the text, and pass {target.value}=…"
    elif name in NAMES:
        raise NotationError(f"{name} is an option, which belongs in compile()")
    else:
        guess = suggestion(name, [*script.mentions, *NAMES])
        raise NotationError(f"{name} is neither in the text nor an option{guess}")
    raise NotationError(script.pointing(message, [node]))

"""A traced call without its sizes, from which its operation is made for any sizes."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from semigemm.errors import DomainError, NotationError
from semigemm.notation.script import Script
from semigemm.problem.operands import Array, Number
from semigemm.runtime.arguments import Arguments, Fields
from semigemm.runtime.backend import Backend
from semigemm.runtime.bound import Bound, Request
from semigemm.runtime.libraries.base import Library, Signature
from semigemm.runtime.libraries.numpy import NUMPY
from semigemm.runtime.operations.whole import Whole
from semigemm.runtime.options import Options
from semigemm.runtime.stage import Method
from semigemm.scalar import dtypes

_MOST_OPERATIONS = 512  # whose plans are kept


class Slot(NamedTuple):
    """What a template knows of an array."""

    name: str
    dtype: str
    axes: int
    writable: bool
    autocast: str | None


class Operands(NamedTuple):
    """What a template leaves open. A framework may give symbols for the lengths and the integers."""

    arrays: list[Any]
    integers: list[Any]
    reals: list[float]

    @property
    def sizes(self) -> list[Any]:
        """The lengths of all the axes, and then the integers."""
        return [*(length for array in self.arrays for length in array.shape), *self.integers]


class Host(NamedTuple):
    """The framework that runs an operation. It names `narrower` dtypes for outputs that it cannot hold."""

    library: Library
    backend_for: Callable[[str], Backend]
    narrower: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class Template:
    """`operands` is a call's key with a `Slot` for each array. Scalars of other kinds are `constants`."""

    script: Script
    options: Options
    method: Method
    request: Request
    device: str
    operands: tuple[tuple[str, Hashable], ...]
    integers: tuple[str, ...]
    reals: tuple[str, ...]
    constants: tuple[tuple[str, Any], ...]

    @property
    def slots(self) -> list[Slot]:
        return list(_arrays_in(self.operands))

    def operation(self, host: Host, sizes: tuple[int, ...]) -> Whole:
        """Raises, with a caret, if arrays of these sizes do not fit the script."""
        return _operation(self, host, sizes)

    def scalars(self, integers: Sequence[int], reals: Sequence[float]) -> dict[str, Any]:
        """The scalars of a run, by name."""
        open_ones = zip((*self.integers, *self.reals), (*integers, *reals), strict=True)
        return {**dict(self.constants), **dict(open_ones)}


class Unbound(NamedTuple):
    """A program's call, before its operands are looked at."""

    script: Script
    options: Options
    method: Method
    request: Request

    def split(
        self, arguments: Arguments, device: str, adopt: Callable[[Any], Any]
    ) -> tuple[Template, Operands]:
        """The template, and the rest. `adopt` makes a NumPy array one of the framework's."""
        self._check_options()
        found, key, integers, reals = Operands([], [], []), list[tuple[str, Hashable]](), [], []
        scalars = dict(arguments.scalars)

        def slot(name: str, signature: Signature, given: Any) -> Slot:
            if signature.library is NUMPY:
                given = adopt(arguments.owners[name])
            elif signature.library.name != arguments.tracer.name:
                raise DomainError(
                    f"{name} is not an array of {arguments.tracer.name}, which traces this call"
                )
            found.arrays.append(given)
            writable = signature.writable and signature.library is not NUMPY
            return Slot(name, dtypes.name_of(given.dtype), len(signature.shape), writable, signature.autocast)

        for name, described in arguments.key:
            given = arguments.given[name]
            if isinstance(described, Signature) and described.dtype in ("int", "float"):  # a symbolic number
                described, scalars[name] = Number(described.dtype), given
            if isinstance(described, Fields):
                parts = zip(described.signatures, given, strict=True)
                described = Fields(tuple((p, slot(p, s, array)) for (p, s), array in parts))  # type: ignore[misc]
            elif isinstance(described, Signature):
                self._check_not_positional(name)
                described = slot(name, described, given)
            elif isinstance(described, Number) and dtypes.is_float(described.dtype):
                reals.append(name)
                found.reals.append(float(scalars.pop(name)))
            elif isinstance(described, Number) and _is_size(described, scalars[name]):
                integers.append(name)
                found.integers.append(scalars.pop(name))
                described = Number(described.dtype)
            key.append((name, described))
        template = Template(*self, device, tuple(key), tuple(integers), tuple(reals), tuple(scalars.items()))
        return template, found

    def _check_options(self) -> None:
        if self.options.stream is not None:
            raise NotationError("a traced call runs on its framework's stream, so it takes no stream=")
        if self.options.executor is not None:
            raise NotationError("a traced call runs in its framework's process, so it takes no executor=")

    def _check_not_positional(self, name: str) -> None:
        if name in self.script.positional:
            message = f"{name} shapes the loops, so it cannot be a traced array"
            advice = f"pass a Python integer; or pass an array of one element, and write {name}[0]"
            raise DomainError(self.script.pointing(message, [self.script.mentions[name]], advice))


def _is_size(number: Number, value: Any) -> bool:
    """Whether a scalar is a symbol, or an integer that could have been one."""
    if not dtypes.is_integer(number.dtype) or isinstance(value, bool):
        return False
    return not isinstance(value, int) or abs(value) < 2**62


def _arrays_in(key: Sequence[tuple[str, Hashable]]) -> Iterator[Slot]:
    for _, described in key:
        if isinstance(described, Fields):
            yield from _arrays_in(described.signatures)
        elif isinstance(described, Slot):
            yield described


@lru_cache(maxsize=_MOST_OPERATIONS)
def _operation(template: Template, host: Host, sizes: tuple[int, ...]) -> Whole:
    rest, signatures = iter(sizes), {}
    for name, dtype, axes, writable, autocast in template.slots:
        array = Array.contiguous(name, dtype, tuple(islice(rest, axes)))
        signatures[name] = Signature(
            host.library, template.device, dtype, array.shape, array.strides, writable, autocast=autocast
        )
    integers: Mapping[str, int] = dict(zip(template.integers, rest, strict=True))

    def filled(name: str, described: Any) -> Hashable:
        if isinstance(described, Fields):
            return Fields(tuple((part, signatures[part]) for part, _ in described.signatures))
        if name in integers:
            return Number.of(described.dtype, integers[name], name in template.script.positional)
        return signatures.get(name, described)

    key = tuple((name, filled(name, described)) for name, described in template.operands)
    bound = Bound(template.script, template.options, key, host.backend_for, template.method, template.request)
    return Whole(bound, dict(host.narrower))

"""The public `Semiring`."""

import copyreg
from collections import namedtuple
from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from semigemm.errors import SemiringError
from semigemm.scalar.trace import Traced, as_extremum, trace
from semigemm.semiring import display, laws, triples
from semigemm.semiring.traits import Traits
from semigemm.semiring.trials import find_wrong_identity


class Semiring:
    """A plus and a times, given as plain Python functions, with their identities.

    The functions are traced once, here. They may use operators, `if`, `max`, `min`, `abs`, NumPy's
    elementwise functions and helpers. With `fields`, an element is a named tuple. With
    `commutative=False`, times keeps the written order of its factors; plus must always commute.
    The laws are tried on the zero and the one here, and on a few of the operands' values in a first call.

    >>> import math
    >>> widest = Semiring("widest", plus=max, times=min, zero=-math.inf, one=math.inf)
    >>> widest.check_laws([1.0, 2.0, 5.0])
    """

    def __init__(
        self,
        name: str,
        plus: Callable[[Any, Any], Any],
        times: Callable[[Any, Any], Any],
        zero: Any,
        one: Any,
        *,
        fields: Sequence[str] | None = None,
        commutative: bool = True,
    ) -> None:
        if not isinstance(name, str):
            raise SemiringError(f"a semiring's name must be a string, not {name!r}")
        self.name, self.plus, self.times, self.commutative = name, plus, times, bool(commutative)
        self.fields = None if fields is None else _checked_fields(fields)
        self._zero, self._one = self._numbers(zero, "zero"), self._numbers(one, "one")
        self._plus, self._times = self._traced(plus, "plus"), self._traced(times, "times")
        self._functions = laws.Functions(self._plus, self._times, self._zero, self._one)
        self.traits = Traits.of(self._functions)
        if breach := find_wrong_identity(self._functions, self.commutative):
            raise SemiringError(f"in semiring {name}, {breach}")

    @property
    def zero(self) -> Any:
        """The identity of plus."""
        return pack(self.fields, self._zero)

    @property
    def one(self) -> Any:
        """The identity of times."""
        return pack(self.fields, self._one)

    def check_laws(self, samples: Iterable[Any]) -> None:
        """Tries the semiring laws on these elements. Raises `SemiringError` with a counter-example."""
        if not np.iterable(samples):
            raise SemiringError(f"check_laws takes a list of elements, not {samples!r}")
        elements = [self._numbers(sample, "a sample") for sample in samples]
        triples.check_laws(self.name, self._functions, self.commutative, elements)

    def __repr__(self) -> str:
        return f"<Semiring {self.name}>"

    def _repr_html_(self) -> str:
        return display.table(self.name, self._functions, self.fields, self.commutative)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Semiring) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash((self.name, self._plus.results))

    def __getstate__(self) -> dict[str, Any]:
        """The traces stand in for the functions, so that a lambda from a notebook can be pickled."""
        functions = {
            "plus": partial(_evaluated, self._plus, self.fields),
            "times": partial(_evaluated, self._times, self.fields),
        }
        return {**self.__dict__, **functions}

    @cached_property
    def _identity(self) -> tuple[Any, ...]:
        return (
            self.name,
            self._plus,
            self._times,
            repr((self._zero, self._one)),
            self.fields,
            self.commutative,
        )

    def _numbers(self, element: Any, role: str) -> tuple[Any, ...]:
        values = tuple(element) if self.fields and np.iterable(element) else (element,)
        numeric = all(isinstance(value, int | float | complex | np.number | np.bool_) for value in values)
        if not numeric or len(values) != len(self.fields or "x"):
            wanted = f"a tuple of {len(self.fields)} numbers" if self.fields else "a number (or give fields=)"
            raise SemiringError(f"{role} of semiring {self.name} must be {wanted}, not {element!r}")
        return tuple(value.item() if isinstance(value, np.generic) else value for value in values)

    def _traced(self, function: Callable[..., Any], role: str) -> Traced:
        role = f"{role} of semiring {self.name}"
        traced = trace(function, [self.fields and element_type(self.fields)] * 2, role)
        if len(traced.results) != len(self._zero):
            raise SemiringError(f"{role} returns {len(traced.results)} fields instead of {len(self._zero)}")
        results = tuple(as_extremum(*r.args) if r.op == "where" else r for r in traced.results)
        return Traced(results, traced.width)


@cache
def element_type(fields: tuple[str, ...]) -> Any:
    """The named tuple of a tuple-valued semiring's elements and results."""
    element = namedtuple("Element", fields)  # type: ignore[misc]
    copyreg.pickle(element, lambda value: (pack, (fields, tuple(value))))  # it cannot be imported by name
    return element


def pack(fields: tuple[str, ...] | None, values: Sequence[Any]) -> Any:
    """An element as users see it: a named tuple, or the one value of a plain semiring or a finaliser."""
    return element_type(fields)(*values) if fields and len(values) == len(fields) else values[0]


def _checked_fields(fields: Sequence[str]) -> tuple[str, ...]:
    try:
        if isinstance(fields, str) or not fields:
            raise ValueError("give a sequence of one or more names")
        return element_type(tuple(fields))._fields
    except (TypeError, ValueError) as error:
        raise SemiringError(f"fields={fields!r} cannot name a tuple's fields: {error}") from None


def _evaluated(function: Traced, fields: tuple[str, ...] | None, a: Any, b: Any) -> Any:
    return pack(fields, function.evaluate(*((*a, *b) if fields else (a, b))))

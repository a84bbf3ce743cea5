"""The options that every public function takes."""

import operator
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from semigemm.errors import DeviceError, NotationError, suggestion
from semigemm.runtime.backend import Preferences
from semigemm.runtime.streams import Stream
from semigemm.scalar import dtypes
from semigemm.scalar.build import const
from semigemm.scalar.expr import Expr
from semigemm.semiring.catalogue import resolve
from semigemm.semiring.definition import Semiring
from semigemm.semiring.families import Polynomial


@dataclass(frozen=True)
class Options:
    """Checked, and hashable so that programs can be cached by them."""

    semiring: Semiring | None = None
    dtype: str | None = None  # a step of a network has one for each field, with commas between
    pad: Expr | None = None  # a constant
    device: Any = None  # "cpu", "cuda", "cuda:N" or a `Backend`
    stream: Stream | None = None
    check: bool = True
    memory_limit: int | None = None
    executor: Any = None  # whose `submit` runs slices
    optimize: Any = "auto"
    schedule: Any = None
    tune: bool = False
    progress: bool | None = None
    is_step: bool = False  # no option, but set by `networks`: see `Problem.shared`
    is_frugal: bool = False  # no option, but set by `fitting` where memory is short

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> "Options":
        for name in given:
            if name not in NAMES:
                raise NotationError(
                    f"unknown option {name}{suggestion(name, NAMES)}; the options are {', '.join(NAMES)}"
                )
        present = {name: value for name, value in given.items() if value is not None}
        return cls(**{name: _PARSERS.get(name, _flag)(value, name) for name, value in present.items()})

    @property
    def has_long_elements(self) -> bool:
        """Whether an element takes a whole axis of numbers, as a polynomial or an exact integer does."""
        return self.dtype == "object" or isinstance(self.semiring, Polynomial)

    @property
    def long_elements(self) -> str:
        """The option that asks for those."""
        return self.semiring.name if isinstance(self.semiring, Polynomial) else "dtype=object"

    @property
    def preferences(self) -> Preferences:
        return Preferences(self.schedule, self.tune, self.progress, self.check, not self.is_frugal)


NAMES = tuple(field.name for field in fields(Options) if field.name not in ("is_step", "is_frugal"))


def is_object(dtype: Any) -> bool:
    """Whether `dtype=` asks for Python's integers."""
    return dtype is object or (isinstance(dtype, str | np.dtype) and dtype in ("object", "O"))


def _flag(value: Any, name: str) -> bool:
    if type(value).__name__ != "bool" and not (isinstance(value, int) and value in (0, 1)):
        raise NotationError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def _number(value: Any, name: str) -> Expr:
    if not isinstance(value, int | float | complex | np.number | np.bool_):
        raise NotationError(f"{name} must be a number, not {value!r}")
    return const(value)


def _device(value: Any, name: str) -> Any:
    if hasattr(value, "prepare"):
        return value
    if not re.fullmatch(r"cpu|cuda(:[0-9]{1,4})?", str(value)):
        raise DeviceError(f"unknown device {value!r}; use 'cpu', 'cuda' or 'cuda:N'")
    return str(value)


def _bytes(value: Any, name: str) -> int:
    try:
        size = int(value) if isinstance(value, float) else operator.index(value)
    except (TypeError, ValueError, OverflowError):
        size = -1
    if size < 0:
        raise NotationError(f"{name} must be a number of bytes, not {value!r}")
    return size


def _executor(value: Any, name: str) -> Any:
    if isinstance(value, type) or not callable(getattr(value, "submit", None)):
        raise NotationError(f"{name} must be a concurrent.futures executor or a Dask client, not {value!r}")
    return _hashable(value, name)


def _hashable(value: Any, name: str) -> Any:
    if isinstance(value, list | tuple):
        return tuple(_hashable(item, name) for item in value)
    if value.__hash__ is None:
        raise NotationError(f"{name} cannot be {value!r}")
    return value


def _order(value: Any, name: str) -> Any:
    """cotengra's trees give their paths, and an elimination order may be any sequence of labels."""
    if hasattr(value, "get_path"):
        value = value.get_path()
    if isinstance(value, np.ndarray):
        value = value.tolist()
    return _hashable(list(value) if isinstance(value, range) else value, name)


_PARSERS = {
    "semiring": lambda value, name: resolve(value),
    "dtype": lambda value, name: "object" if is_object(value) else dtypes.name_of(value, name),
    "pad": _number,
    "device": _device,
    "stream": lambda value, name: Stream.of(value),
    "memory_limit": _bytes,
    "executor": _executor,
    "optimize": _order,
    "schedule": _hashable,
}

"""Turns a plain Python function of numbers into expressions.

Handing the function to Numba instead would turn `float32 * 2` into float64, and Numba's disk cache would
miss edits to its helpers.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count, islice
from typing import Any, NoReturn

import numpy as np

from semigemm.errors import SemigemmError, SemiringError
from semigemm.scalar.build import apply, rebuilt, substitute, where
from semigemm.scalar.dtypes import UNKNOWN
from semigemm.scalar.evaluate import evaluate
from semigemm.scalar.expr import Expr, variables
from semigemm.scalar.extrema import with_numpy_extrema
from semigemm.scalar.symbolic import Symbolic, as_expr

_MOST_DECISIONS = 40  # along one path
_MOST_PATHS = 1024
_SAMPLES = (2, 3, 0, 1, -2, 5, 1, -1, 3, 0, 7, 2, 2)


@dataclass(frozen=True)
class Traced:
    """A function's results, over the untyped variables `x0, x1, …`: its arguments' fields in order."""

    results: tuple[Expr, ...]
    width: int

    @property
    def arguments(self) -> tuple[Expr, ...]:
        return variables("x", [UNKNOWN] * self.width)

    def __call__(self, *fields: Expr) -> tuple[Expr, ...]:
        """The typed results for these arguments."""
        return substitute(self.results, dict(zip(self.arguments, fields, strict=True)))

    def evaluate(self, *fields: Any) -> tuple[Any, ...]:
        """The results for these numbers or NumPy arrays."""
        return evaluate(self.results, dict(zip(self.arguments, fields, strict=True)))

    @property
    def operation(self) -> str | None:
        """The name of the operation on its arguments that is the whole function, if there is one."""
        whole = len(self.results) == 1 and set(self.results[0].args) == set(self.arguments)
        return self.results[0].op if whole else None


def trace(function: Callable[..., Any], kinds: Sequence[Any], role: str) -> Traced:
    """Traces `function`. `kinds` has a named tuple class for each argument that is one, and else None.

    Raises `SemiringError`, which speaks of the function as `role`.
    """
    width = sum(len(kind._fields) if kind else 1 for kind in kinds)

    def flat(function: Callable[..., Any], fields: Sequence[Any]) -> tuple[Any, ...]:
        rest = iter(fields)
        result = function(*[kind(*islice(rest, len(kind._fields))) if kind else next(rest) for kind in kinds])
        return tuple(result) if isinstance(result, tuple | list) else (result,)

    try:
        arguments = variables("x", [UNKNOWN] * width)
        traced = Traced(_explore(partial(flat, with_numpy_extrema(function)), arguments), len(arguments))
        _compare(traced, partial(flat, function))
    except Exception as error:
        cause = error if isinstance(error, SemigemmError) else f"it raised {error!r}"
        raise SemiringError(f"{role} cannot be traced: {cause}") from error
    return traced


def as_extremum(condition: Expr, yes: Expr, no: Expr) -> Expr:
    """`where`, or the max or min that it spells. These differ only in that max and min propagate NaN."""
    if condition.op in ("lt", "le") and set(condition.args) == {yes, no} and yes is not no:
        return apply("max" if condition.args[1] is yes else "min", *sorted((yes, no), key=_constants_last))
    return where(condition, yes, no)


def _constants_last(expr: Expr) -> tuple[bool, str]:
    return expr.op == "const", expr.value if expr.op == "var" else ""


class _Path:
    """One run of the function. A condition that has no answer yet is taken to hold."""

    def __init__(self, assumed: dict[Expr, bool], number: int) -> None:
        self.answers, self._number = dict(assumed), number
        self.refusal: Exception | None = None

    def decide(self, condition: Expr) -> bool:
        if len(self.answers) > _MOST_DECISIONS or self._number > _MOST_PATHS:
            message = (
                "it has a loop or a recursion that depends on the data, or too many branches; "
                "loop a fixed number of times, and choose with np.where"
            )
            self.refuse(SemiringError(message))
        return self.answers.setdefault(condition, True)

    def refuse(self, error: Exception) -> NoReturn:
        self.refusal = self.refusal or error
        raise error


def _explore(function: Callable[..., tuple[Any, ...]], arguments: tuple[Expr, ...]) -> tuple[Expr, ...]:
    """Runs the function once for each way that its conditions can go, and merges the results."""
    numbers = count(1)

    def run(assumed: dict[Expr, bool]) -> tuple[Expr, ...]:
        path = _Path(assumed, next(numbers))
        returned = function([Symbolic(argument, path) for argument in arguments])
        if path.refusal:  # which the function caught, so that it returned what it would not for a number
            raise path.refusal
        results, taken = tuple(map(as_expr, returned)), list(path.answers.items())
        for depth in reversed(range(len(assumed), len(taken))):
            condition = taken[depth][0]
            others = run({**dict(taken[:depth]), condition: False})
            if len(others) != len(results):
                raise SemiringError("its branches return different numbers of fields")
            results = tuple(_merge(condition, yes, no) for yes, no in zip(results, others, strict=True))
        return results

    return run({})


def _merge(condition: Expr, yes: Expr, no: Expr) -> Expr:
    """Selects as deep inside the two as it can, which recovers a builtin `max` from its two outcomes."""
    if yes is no:
        return yes
    if yes.args and (yes.op, yes.value) == (no.op, no.value) and set(condition.args) != {yes, no}:
        pairs = list(zip(yes.args, no.args, strict=True))
        if len({(a, b) for a, b in pairs if a is not b}) == 1:
            return rebuilt(yes, [_merge(condition, a, b) for a, b in pairs])
    return as_extremum(condition, yes, no)


def _compare(traced: Traced, function: Callable[..., tuple[Any, ...]]) -> None:
    """Checks the trace against the function, on samples of each dtype that the function takes."""
    for dtype, scale in ((np.float64, 0.75), (np.int64, 1)):
        columns = [np.roll(_SAMPLES, 3 * at).astype(dtype) * scale for at in range(traced.width)]
        samples = [tuple(column[at] for column in columns) for at in range(len(_SAMPLES))]
        try:
            with np.errstate(all="ignore"):
                wanted = list(map(function, samples))
            found = np.broadcast_arrays(*traced.evaluate(*columns), _SAMPLES)[:-1]
        except (TypeError, ValueError, ArithmeticError):
            continue
        for sample, expected, got in zip(samples, wanted, np.transpose(found), strict=True):
            if not np.isfinite(got).all():
                _check_no_handler(function, sample, expected)
            elif not np.allclose(expected, got):
                raise SemiringError(
                    f"on {_plain(sample)} it returns {_plain(expected)} but its trace gives {_plain(got)}; "
                    "it must depend on its arguments' values alone, not on their types or on state"
                )


def _check_no_handler(function: Callable[..., Any], sample: tuple[Any, ...], expected: Any) -> None:
    """Refuses a function that catches an error of Python's numbers, which kernels do not raise."""
    try:
        with np.errstate(all="ignore"):
            handled = np.array(function([number.item() for number in sample]), float)
    except (TypeError, ValueError, ArithmeticError, AttributeError):
        return
    if np.isfinite(handled).all() and not np.isfinite(expected).all():
        raise SemiringError(
            f"on {_plain(sample)} it returns {_plain(handled)} for Python's numbers but {_plain(expected)} "
            "for NumPy's, as kernels would; test the arguments with `if` instead of catching an error"
        )


def _plain(values: Iterable[Any]) -> str:
    return ", ".join(map(str, values))

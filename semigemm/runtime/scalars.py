"""Readies a call's scalars for its kernels."""

from typing import Any

from semigemm.errors import IntegerOverflowError
from semigemm.notation.contraction import Contraction
from semigemm.problem.problem import Problem
from semigemm.scalar import dtypes
from semigemm.scalar.build import convert
from semigemm.scalar.expr import walk


class ScalarConverter:
    """Checks that each scalar fits every dtype that it is used in, and adds the parts of complex ones."""

    def __init__(self, statement: Contraction, problem: Problem) -> None:
        nodes = walk(problem.expressions)
        self._statement = statement
        self._uses = [(e.value, dtypes.WEAK.get(e.dtype, e.dtype)) for e in nodes if e.op == "scalar"]

    def __call__(self, scalars: dict[str, Any]) -> None:
        for name, dtype in self._uses:
            try:
                value = convert(scalars[name], dtype)
            except IntegerOverflowError as error:
                mention = self._statement.mentions[name]
                raise IntegerOverflowError(self._statement.pointing(f"{name}: {error}", [mention])) from None
            if dtypes.is_complex(dtype):
                scalars[f"{name}.real"], scalars[f"{name}.imag"] = value.real, value.imag

"""Readies a call's scalars for its kernels."""

from collections.abc import Iterable
from typing import Any

from semigemm.errors import IntegerOverflowError
from semigemm.notation.script import Script
from semigemm.problem.problem import Problem
from semigemm.scalar import dtypes
from semigemm.scalar.build import convert
from semigemm.scalar.expr import walk


class ScalarConverter:
    """Checks that scalars fit the dtypes that kernels take them in, and adds the parts of complex ones."""

    def __init__(self, script: Script, problems: Iterable[Problem]) -> None:
        scalars = (
            expr
            for expr in walk(x for problem in problems for x in problem.expressions)
            if expr.op == "scalar"
        )
        self._script = script
        self._uses = [(expr.value, dtypes.WEAK.get(expr.dtype, expr.dtype)) for expr in scalars]

    def __call__(self, scalars: dict[str, Any]) -> None:
        for name, dtype in self._uses:
            try:
                value = convert(scalars[name], dtype)
            except IntegerOverflowError as error:
                message = self._script.pointing(f"{name}: {error}", [self._script.mentions[name]])
                raise IntegerOverflowError(message) from None
            if dtypes.is_complex(dtype):
                scalars[f"{name}.real"], scalars[f"{name}.imag"] = value.real, value.imag

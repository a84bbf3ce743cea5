"""Readies a call's scalars for its kernels."""

from typing import Any

from semigemm.errors import IntegerOverflowError
from semigemm.notation.contraction import Contraction
from semigemm.problem.guards import misfit_message, narrowings
from semigemm.problem.problem import Problem
from semigemm.scalar import dtypes
from semigemm.scalar.build import convert
from semigemm.scalar.expr import walk
from semigemm.scalar.intervals import intervals


class ScalarConverter:
    """Checks that scalars and the arithmetic on them fit their dtypes, and adds the parts of complex ones."""

    def __init__(self, statement: Contraction, problem: Problem) -> None:
        nodes = walk(problem.expressions)
        operands = dict.fromkeys(arg for expr in nodes if expr.dtype == "int" for arg in expr.args)
        self._statement, self._problem = statement, problem
        self._uses = [(e.value, dtypes.WEAK.get(e.dtype, e.dtype)) for e in nodes if e.op == "scalar"]
        self._integers = [e.value for e in operands if (e.op, e.dtype) == ("scalar", "int")]
        self._fitting: list[int] = []  # the values of those that were last found to fit

    def __call__(self, scalars: dict[str, Any]) -> None:
        for name, dtype in self._uses:
            try:
                value = convert(scalars[name], dtype)
            except IntegerOverflowError as error:
                raise self._blamed(f"{name}: {error}", [name]) from None
            if dtypes.is_complex(dtype):
                scalars[f"{name}.real"], scalars[f"{name}.imag"] = value.real, value.imag
        if self._integers and (values := [int(scalars[name]) for name in self._integers]) != self._fitting:
            self._check_arithmetic(dict(zip(self._integers, values, strict=True)))
            self._fitting = values

    def _check_arithmetic(self, integers: dict[str, int]) -> None:
        roots, loops = self._problem.expressions, {n: range(e) for n, e in self._problem.extents.items()}
        try:
            known = intervals(roots, loops, integers)
        except IntegerOverflowError as error:
            raise self._blamed(str(error), self._integers) from None
        for narrowed in narrowings(known, roots):
            if names := [e.value for e in walk(narrowed.args) if e.op == "scalar" and e in known]:
                raise self._blamed(misfit_message(narrowed.dtype), names)

    def _blamed(self, message: str, names: list[str]) -> IntegerOverflowError:
        mentions = [self._statement.mentions[name] for name in names]
        return IntegerOverflowError(self._statement.pointing(message, mentions))

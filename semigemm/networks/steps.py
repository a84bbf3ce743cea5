"""The programs of a tree's steps. Each form of step is one short statement:

    out[i0,i2] := a[i0,i1] ⊗ b[i1,i2]

An element that is more than a number has axes after the labels': `d` for a polynomial's coefficients, and `q`
for the primes modulo which an exact integer is held.

    out[i0,d,q] := a[i0,i1,e,q] ⊗ b[i1,pad(d-e,4,4),q] |> _ - p[q] * round(_ / p[q])   (d in 0:9, e in 0:5)
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from semigemm.networks.tables import NUMBERS, Table, fields_of, shape_of, signature_of
from semigemm.networks.tree import Form
from semigemm.notation.einsum import interleaved_subscripts, operand_name, to_contraction
from semigemm.notation.script import parse_script
from semigemm.problem.bind import bind
from semigemm.problem.operands import Array, Number, Operand, operand_of
from semigemm.program import Program
from semigemm.runtime.options import Options
from semigemm.scalar import dtypes
from semigemm.scalar.build import weak_dtype
from semigemm.semiring.catalogue import DEFAULT
from semigemm.semiring.definition import Semiring

_REDUCED = "_ - p[q] * round(_ / p[q])"  # a residue of either sign, and at most half of its prime
_LEAST_DELEGATED = 1 << 26  # the terms of a step that is worth sending to an executor


class Dtypes(NamedTuple):
    """For each field, the dtype of a network's tables and that of its results: einsum's own."""

    semiring: Semiring  # of the steps, where that of booleans has taken the place of plus_times
    working: tuple[str, ...]
    results: tuple[str, ...]

    @classmethod
    def of(cls, tables: Sequence[Table], options: Options) -> "Dtypes":
        """`tables` has each kind of operand. They are bound as the three or more factors of one einsum."""
        tables = [*tables, *[tables[0]] * (3 - len(tables))]
        ranks = tuple(0 if isinstance(table, NUMBERS) else 1 for table in tables)
        subscripts = interleaved_subscripts(tuple(("k",) * rank for rank in ranks), ())
        operands = {operand_name(at): _described(at, table) for at, table in enumerate(tables)}
        statement, semiring = (
            to_contraction(subscripts, ranks, ":=", False, False),
            options.semiring or DEFAULT,
        )
        problem = bind(statement, operands, semiring, options.dtype, None, False, {}, {})
        results = tuple(array.dtype for array in problem.outputs)
        working = (
            _widened(result) if dtype == dtypes.EXACT else dtype
            for dtype, result in zip(problem.algebra.working, results, strict=True)
        )
        return cls(problem.algebra.semiring, tuple(working), results)

    @property
    def itemsize(self) -> int:
        return sum(map(dtypes.itemsize, self.working))


def _widened(dtype: str) -> str:
    return "int64" if dtype == "bool" else dtypes.computed_in(dtypes.widest(dtype))


def _described(at: int, table: Table) -> Operand:
    if isinstance(table, NUMBERS):
        dtype = dtypes.name_of(table.dtype) if isinstance(table, np.generic) else weak_dtype(table)
        return Number.of(dtype, 1)
    name, fields = operand_name(at), [signature_of(field).dtype for field in fields_of(table)]
    return operand_of([Array.contiguous(f"{name}.{n}", dtype, [2], name) for n, dtype in enumerate(fields)])


@lru_cache(maxsize=4096)
def program_for(text: str, options: Options, shapes: object) -> Program:
    """A program repeats its last call fastest, so there is one for each set of `shapes`."""
    return Program(parse_script(text), options)


@dataclass(frozen=True, eq=False)
class Steps:
    """Makes the function of each form. It takes the tables as `a` and `b`, and gives the new one."""

    options: Options  # which have the steps' own semiring and dtypes
    coefficients: int | None = None  # the most that a polynomial has
    primes: Any = None  # a vector, on the device of the tables

    def __call__(self, form: Form, operator: str = "⊗") -> Callable[..., Table]:
        if self.coefficients is None and self.primes is None:
            return self.program(form, operator, ())

        def step(**tables: Table) -> Table:
            lengths = [shape_of(t)[len(s)] for t, s in zip(tables.values(), form.scopes, strict=True)]
            program = self.program(form, operator, lengths)
            if "p" in program._script.mentions:
                return program(**tables, p=self.primes)
            result = program(**tables)
            return result if self.primes is None else result._replace(counts=self._reduced(result.counts))

        return step

    def padded(self, form: Form, table: Table) -> Table:
        """A copy of a table of polynomials, with every coefficient that they can have."""
        missing = max((self.coefficients or 0) - shape_of(table)[len(form.output)], 0)
        primes = "" if self.primes is None else ",q"
        text = replace(self, primes=None)._text(form, "", ["d" + primes, f"pad(d, 0, {missing})" + primes])
        return program_for(f"{text}  (d in 0:{self.coefficients})", self.options, None)(a=table)

    def storing(self, kinds: Iterable[str]) -> "Steps":
        """The same steps, which convert their operands and results to these dtypes."""
        return replace(self, options=replace(self.options, dtype=",".join(kinds)))

    def program(self, form: Form, operator: str, lengths: Sequence[int]) -> Program:
        """`lengths` are those of the tables' axes of coefficients, if they have such."""
        options = self.options
        if options.executor is not None and form.terms < _LEAST_DELEGATED:
            options = replace(options, executor=None)
        if self.coefficients is None:
            return program_for(self._text(form, operator, [""] * 3), options, form.extents)
        axes, ranges = _convolution(lengths, operator, self.coefficients)
        return program_for(self._text(form, operator, axes) + ranges, options, (form.extents, *lengths))

    def _text(self, form: Form, operator: str, axes: Sequence[str]) -> str:
        def access(name: str, scope: Sequence[int], axis: str) -> str:
            subscripts = [*(f"i{label}" for label in scope), axis, "" if self.primes is None else "q"]
            return f"{name}[{','.join(filter(None, subscripts))}]".removesuffix("[]")

        factors = list(map(access, "ab", form.scopes, axes[1:]))
        if form.is_tall and not self.coefficients and (self.options.semiring or DEFAULT).commutative:
            factors.reverse()  # the kernels that steps share have their vector lanes along the second
        term = f" {operator} ".join(factors)
        is_reduced = self.primes is not None and not (self.options.semiring or DEFAULT).fields
        return f"{access('out', form.output, axes[0])} := {term}{f' |> {_REDUCED}' if is_reduced else ''}"

    def _reduced(self, counts: Any) -> Any:
        """A finaliser cannot change one field of a tuple, so that takes a step of its own."""
        text = "out[i,q] := " + _REDUCED.replace("_", "a[i,q]")
        options = replace(self.options, semiring=None, dtype=None, executor=None)
        rows = counts.reshape((prod(counts.shape[:-1]), counts.shape[-1]))
        return program_for(text, options, rows.shape)(a=rows, p=self.primes).reshape(counts.shape)


def _convolution(lengths: Sequence[int], operator: str, most: int) -> tuple[list[str], str]:
    """The subscripts of the coefficients of a result and of its operands, and their ranges."""
    if len(lengths) == 1 or operator != "⊗":
        return ["d"] * 3, f"  (d in 0:{min(*lengths, most)})"
    count, shorter = min(sum(lengths) - 1, most), min(*lengths, most)
    other = f"pad(d-e, {shorter - 1}, {max(count - max(lengths), 0)})"
    axes = ["d", "e", other] if lengths[0] <= lengths[1] else ["d", other, "e"]
    return axes, f"  (d in 0:{count}, e in 0:{shorter})"

"""The statement's dtypes: those that its floats are worked in, and those of a new output."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from semigemm.errors import DomainError
from semigemm.notation.contraction import Contraction, outside_subscripts
from semigemm.problem.operands import Array, Number, Operand, arrays_of
from semigemm.scalar import dtypes
from semigemm.scalar.bounds import Bounds
from semigemm.scalar.dtypes import EXACT, WEAK
from semigemm.scalar.encoding import Encoding
from semigemm.scalar.expr import Expr, valued_loads, variables, walk
from semigemm.semiring.accumulator import Element
from semigemm.semiring.algebra import Algebra, algebra_for, sources, stored_as, values_in
from semigemm.semiring.definition import Semiring


@dataclass(frozen=True)
class Promotion:
    """`base` has each field's dtype: `numpy.result_type` of the arrays, unless `dtype=` has `forced` it."""

    statement: Contraction
    semiring: Semiring
    base: tuple[str, ...]
    forced: bool
    fields: Mapping[Array, int]  # for each array that is used as a value, the field that it holds
    made: Mapping[str, Bounds]  # how earlier statements have stored their integers, by the arrays' names

    @classmethod
    def of(
        cls,
        statement: Contraction,
        operands: Mapping[str, Operand],
        semiring: Semiring,
        dtype: str | None,
        made: Mapping[str, Bounds],
    ) -> "Promotion":
        nodes = (n for root in (statement.term, *statement.finalisers) for n in root.walk(outside_subscripts))
        values = [operands[n.value] for n in nodes if n.value in operands and not statement.is_index(n)]
        numbers = [value.dtype for value in values if isinstance(value, Number)]
        output = [] if statement.assignment == ":=" else arrays_of(operands[statement.target.value])
        base = []
        for at in range(len(semiring._zero)):
            found = [arrays[at].dtype for arrays in map(arrays_of, values) if at < len(arrays)]
            if len(output) == len(semiring._zero):
                found.append(output[at].dtype)
            if at == 0 and not found:
                found = ["bool", *numbers]
            elif at == 0 and statement.is_einsum:
                found += [number for number in numbers if number not in WEAK]
            common = dtypes.promote(*found) if found else "float64"
            if len(output) == len(semiring._zero) and all(dtypes.kind(each) < 2 for each in found):
                common = common if dtypes.kind(common) < 2 else output[at].dtype  # int64 and uint64 meet
            first = dtype and dtype.partition(",")[0]
            drops = at == 0 and first and dtypes.is_complex(common) and not dtypes.is_complex(first)
            if drops and not statement.casts_unsafely:
                raise DomainError(f"dtype={dtype} would drop the imaginary parts of {common} operands")
            if dtype and "," in dtype:  # one for each field
                common = dtype.split(",")[at]
            elif dtype and (at == 0 or (found and dtypes.kind(common) == dtypes.kind(dtype))):
                common = dtype
            base.append(WEAK.get(common, common))
        fields = {array: at for value in values for at, array in enumerate(arrays_of(value))}
        return cls(statement, semiring, tuple(base), dtype is not None, fields, made)

    def stored_as(self, at: int, dtype: str) -> Encoding:
        return stored_as(self.semiring, at, dtype, self.statement.reducer is not None)

    def bounds_of(self, array: Array) -> Bounds:
        """What an array of integers may hold. A temporary's limits mean what they meant where it was made."""
        return self.made.get(array.name) or self.stored_as(self.fields.get(array, 0), array.dtype).bounds

    def algebra(self, elements: Sequence[Element], adds: bool = True, multiplies: bool = True) -> Algebra:
        """The algebra in which these elements, plain or tuples, can be combined."""
        given = [self._given(at, elements) for at in range(len(self.base))]
        for at, dtype in enumerate(given):
            if dtypes.kind(dtype) > 1:  # beside int32, float32 becomes float64
                given[at] = dtypes.promote(dtype, *(self.base[n] for n in sources(self.semiring, at) - {at}))
        algebra = algebra_for(self.semiring, tuple(given), adds, multiplies)
        return replace(algebra, has_reducer=self.statement.reducer is not None)

    def _given(self, at: int, elements: Sequence[Element]) -> str:
        base, found = self.base[at], [element[at].dtype for element in elements if at < len(element)]
        highest = max(map(dtypes.kind, found), default=0)
        if self.forced or not found:
            return base
        if highest > 1:
            if highest > dtypes.kind(base):
                base = dtypes.promote(base, *found)
            return base if any(map(dtypes.is_complex, found)) else dtypes.real_part(base)
        # Integers stay exact, unless a long product, which could outgrow them, goes straight into floats.
        is_long = not self.statement.finalisers and (len(elements) > 2 or self.semiring.traits.is_product)
        multiplies = self.semiring.traits.times_is_product or self.semiring.traits.times_is_power
        if dtypes.kind(base) > 1 and is_long and multiplies:
            return dtypes.real_part(base)
        return "bool" if base == "bool" and highest == 0 else EXACT

    def stored(self, at: int | None, value: Expr, sums: bool) -> str:
        """The dtype of a new output for this field's values, or for a plain value if `at` is None.

        `sums` says that terms are added up or multiplied together.
        """
        dtype = WEAK.get(value.dtype, value.dtype)
        read = self._fields_in(value) if at is None else sources(self.semiring, at)
        base = dtypes.promote(*(self.base[n] for n in read))
        if at is not None and max(dtypes.kind(dtype), dtypes.kind(base)) > 1:
            base = self.base[at]
        if dtypes.kind(dtype) > 1:
            is_kept = dtype == dtypes.computed_in(base)
            return base if is_kept or (self.forced and dtypes.kind(dtype) <= dtypes.kind(base)) else dtype
        if self.forced or self.statement.is_einsum:
            return base
        if dtype == "bool" and base == "bool":
            return base
        reads_data = any(expr.op in ("load", "var") for expr in values_in(value))
        widens = sums and dtypes.is_integer(base) and base != "uint64"
        return "int64" if widens or base == "bool" or not (reads_data or dtype == "bool") else base

    def _fields_in(self, value: Expr) -> frozenset[int]:
        names = {expr.value for expr in walk([value]) if expr.op == "var"}
        read = {n for n, result in enumerate(variables("r", self.base)) if result.value in names}
        read |= {self.fields.get(load.value, 0) for load in valued_loads([value])}
        return frozenset(read or {0})

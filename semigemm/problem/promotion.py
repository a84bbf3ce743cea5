"""The statement's dtypes, and how values come to have them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import inf

from semigemm.errors import DomainError
from semigemm.notation.contraction import Contraction, Node, outside_subscripts
from semigemm.problem.operands import Array, Number, Operand, arrays_of
from semigemm.problem.sentinels import compared
from semigemm.problem.subscripts import with_sizes_known
from semigemm.scalar import dtypes
from semigemm.scalar.build import apply, cast, const, rebuilt, where
from semigemm.scalar.expr import Expr, fold, valued_loads, variables, walk
from semigemm.scalar.operations import OPERATIONS
from semigemm.scalar.trace import Traced
from semigemm.semiring.accumulator import Element
from semigemm.semiring.algebra import Algebra, algebra_for, identity
from semigemm.semiring.catalogue import REDUCERS
from semigemm.semiring.definition import Semiring
from semigemm.semiring.infinities import carried

_EXACT = ("add", "sub", "neg", "abs", "max", "min", "where", "mod", "floordiv")


@dataclass(frozen=True)
class Promotion:
    """`base` has each field's dtype: `numpy.result_type` of the arrays, unless `dtype=` has `forced` it."""

    semiring: Semiring
    base: tuple[str, ...]
    forced: bool
    has_reducer: bool
    fields: Mapping[Array, int]  # of the arrays that come in tuples

    @classmethod
    def of(
        cls, statement: Contraction, operands: Mapping[str, Operand], semiring: Semiring, dtype: str | None
    ) -> "Promotion":
        nodes = (n for root in (statement.term, *statement.finalisers) for n in root.walk(outside_subscripts))
        values = [operands[n.value] for n in nodes if n.value in operands and not statement.is_index(n)]
        output = [] if statement.assignment == ":=" else arrays_of(operands[statement.target.value])
        base = []
        for at, zero in enumerate(semiring._zero):
            found = [arrays[at].dtype for arrays in map(arrays_of, values) if at < len(arrays)]
            # An integer's infinite zero is its dtype's limit, which a float output must not make finite.
            has_sentinel = abs(zero) == inf and _has_integer_zeros(statement, found)
            if len(output) == len(semiring._zero) and not has_sentinel:
                found.append(output[at].dtype)
            if not found and not at:
                found = ["bool", *(value.dtype for value in values if isinstance(value, Number))]
            common = dtypes.promote(*found) if found else "float64"
            if dtype and not at and dtypes.is_complex(common) and not dtypes.is_complex(dtype):
                raise DomainError(f"dtype={dtype} would drop the imaginary parts of {common} operands")
            if dtype and (not at or (found and dtypes.kind(common) == dtypes.kind(dtype))):
                common = dtype
            base.append(dtypes.WEAK.get(common, common))
        fields = {array: at for value in values for at, array in enumerate(arrays_of(value))}
        return cls(semiring, tuple(base), dtype is not None, statement.reducer is not None, fields)

    def widened(self, field: Expr) -> Expr:
        """An array's element or a condition, in the statement's dtype for it. A real one stays real."""
        base = dtypes.computed_in(self.base[self.fields.get(field.value, 0) if field.op == "load" else 0])
        is_pending = field.op == "load" or field.dtype == "bool" or self.keeps_digits([field])
        if not is_pending:
            return field
        return cast(field, base if dtypes.is_complex(field.dtype) else dtypes.real_part(base))

    def keeps_digits(self, fields: Sequence[Expr]) -> bool:
        """Whether these are integers, some of 64 bits or more, which the statement's floats would round."""
        wide = any(field.dtype in ("int64", "uint64", "int128") for field in fields)
        among_floats = dtypes.kind(self.base[0]) > 1 and not (self.forced or self.semiring.fields)
        return wide and among_floats and all(dtypes.is_integer(field.dtype) for field in fields)

    def arguments(self, op: str | None, fields: Sequence[Expr]) -> list[Expr]:
        """Those of arithmetic: widened, unless it is exact on integers and that keeps more digits."""
        if op not in _EXACT or not self.keeps_digits(fields):
            return list(map(self.widened, fields))
        found = {field.dtype for field in fields}
        if op in ("mod", "floordiv"):
            if "int128" in found:
                message = "beside floats, % and // cannot follow signed arithmetic on uint64; use int64"
                raise DomainError(message)
        elif "int128" in found or ("uint64" in found and has_sign(op, fields)):
            return [cast(field, "int128") for field in fields]
        return list(fields)

    def compared(self, expr: Expr) -> Expr:
        """Among integers, a comparison with `inf` finds the limit that stands for the zero or the one."""
        ends = (x.real for x in (*self.semiring._zero, *self.semiring._one) if abs(x) == inf)
        among_integers = dtypes.is_integer(self.base[0])
        return compared(expr, sorted(set(ends)), not self.has_reducer) if among_integers else expr

    def called(self, function: Traced, arguments: Sequence[Element]) -> Element:
        """The results of a function given by keyword. Conditions reach it as they are."""
        fields = (field for argument in arguments for field in argument)
        given = (x if x.dtype == "bool" or self.keeps_digits([x]) else self.widened(x) for x in fields)
        leaves = dict(zip(function.arguments, given, strict=True))

        def visit(expr: Expr, args: list[Expr]) -> Expr:
            first = expr.op == "where"
            computes = expr.op in OPERATIONS and OPERATIONS[expr.op].rule not in ("compare", "bits")
            if computes and any(self.keeps_digits([arg]) for arg in args[first:]):
                args[first:] = self.arguments(expr.op, args[first:])
            return leaves.get(expr) or self.compared(rebuilt(expr, args))

        return fold(function.results, visit)

    def branch(self, field: Expr) -> Expr:
        """A branch of `where`. Among integers, an infinity that is the zero is the dtype's limit."""
        zero, base = self.semiring._zero[0], self.base[0]
        if abs(zero) != inf or not dtypes.is_integer(base):
            return self.widened(field)
        if field is const(zero):
            return cast(field, base)
        if field.op == "load" and field.dtype != base and _can_hold_a_zero(field.dtype):
            return carried([zero.real], field, cast(field, base))
        return self.widened(field)

    def algebra(self, elements: Sequence[Element]) -> Algebra:
        """The algebra in which these elements, plain or tuples, can be combined."""
        given = []
        for at, base in enumerate(self.base):
            found = [element[at].dtype for element in elements if at < len(element)]
            highest = max(map(dtypes.kind, found), default=0)
            if highest > dtypes.kind(base):
                base = dtypes.promote(base, *found)
            given.append(base if any(map(dtypes.is_complex, found)) else dtypes.real_part(base))
        return algebra_for(self.semiring, tuple(given))

    def stored(self, at: int | None, value: Expr) -> str:
        """The dtype of a new output for this field's values, or for a plain value if `at` is None."""
        dtype = dtypes.WEAK.get(value.dtype, value.dtype)
        base = self._base_of_fields_in(value) if at is None else self.base[at]
        kept = dtype in (dtypes.computed_in(base), "bool")
        return base if kept or (self.forced and dtypes.kind(dtype) <= dtypes.kind(base)) else dtype

    def _base_of_fields_in(self, value: Expr) -> str:
        results = {expr.value for expr in walk([value]) if expr.op == "var"}
        read = {n for n, result in enumerate(variables("r", self.base)) if result.value in results}
        read |= {self.fields.get(load.value, 0) for load in valued_loads([value])}
        return dtypes.promote(*(self.base[n] for n in read or {0}))


def admit(element: Element, algebra: Algebra, base: Sequence[str]) -> tuple[Element, Expr]:
    """The element in the algebra's dtypes, and whether it does not fit them.

    A plain value gets the other fields of one, or of zero. In the statement's `base` dtype for its field, an
    unsigned limit is the zero too, and stays so where the semiring mixes that field with a wider one.
    """
    fields, narrowed = [], []
    for at, (field, dtype) in enumerate(zip(element, algebra.dtypes, strict=False)):
        strong = field.dtype not in dtypes.WEAK
        has_zero = _can_hold_a_zero(field.dtype) or field.dtype == base[at]
        keeps_zero = strong and has_zero and dtypes.is_integer(dtype)
        fields.append(algebra.convert(at, field, dtype) if keeps_zero else cast(field, dtype))
        narrowed.append(field if strong and dtypes.promote(field.dtype, dtype) != dtype else fields[-1])
    zero = tuple(map(identity, algebra.semiring._zero, algebra.dtypes))
    one = tuple(map(identity, algebra.semiring._one, algebra.dtypes))
    rest = (where(apply("eq", fields[0], zero[0]), zero[at], one[at]) for at in range(len(fields), len(zero)))
    return (*fields, *rest), algebra.misfit(tuple(narrowed), algebra.dtypes[: len(fields)])


def has_sign(op: str | None, fields: Sequence[Expr]) -> bool:
    """Whether this arithmetic may meet or make a negative number, which a uint64 cannot hold."""
    return op in ("sub", "neg") or not all(map(_is_natural, fields))


def _is_natural(field: Expr) -> bool:
    """Whether it is unsigned, or a number that is known not to be negative."""
    if field.dtype != "int":
        return not dtypes.is_signed(field.dtype)
    known = with_sizes_known(field)
    return known.op == "const" and known.value >= 0


def _can_hold_a_zero(dtype: str) -> bool:
    """Whether an infinite zero in this dtype stays the zero in another. An unsigned limit is a number."""
    return dtypes.is_float(dtype) or dtypes.is_signed(dtype)


def _has_integer_zeros(statement: Contraction, found: Sequence[str]) -> bool:
    """Whether arrays of these dtypes are a semiring's integer elements, rather than plain numbers."""
    reducer = statement.reducer
    if not found or not all(map(dtypes.is_signed if reducer else dtypes.is_integer, found)):
        return False
    operators = (REDUCERS[reducer.value][1],) if reducer else ("*", "⊗", "⊕")

    def elements(node: Node) -> tuple[Node, ...]:
        if (node.kind, node.value) == ("call", "where"):
            return node.children[1:]
        return node.children if node.kind == "operator" and node.value in operators else ()

    parts = (node for node in statement.term.walk(elements) if node.kind != "access" and not elements(node))
    return not any(node.kind == "access" for part in parts for node in part.walk())

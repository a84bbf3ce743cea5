"""A statement's ordinary arithmetic: exact among integers, and in the statement's dtype among floats."""

from collections.abc import Mapping, Sequence

from semigemm.errors import DomainError, IntegerOverflowError
from semigemm.problem.operands import Number
from semigemm.problem.promotion import Promotion
from semigemm.scalar import dtypes
from semigemm.scalar.affine import affine
from semigemm.scalar.bounds import Bounds, bounds_of
from semigemm.scalar.build import FALSE, apply, cast, const, where
from semigemm.scalar.dtypes import EXACT
from semigemm.scalar.exact import Fault, computed, decoded, is_infinity, whole
from semigemm.scalar.expr import Expr, fold, indices_in, is_load, node
from semigemm.scalar.machine import both, either
from semigemm.scalar.operations import OPERATIONS
from semigemm.semiring.accumulator import Element
from semigemm.semiring.algebra import Algebra, add, values_in
from semigemm.semiring.families import Modular

_ROUNDINGS = ("floor", "ceil", "rint")


class Arithmetic:
    """Types each operation of a statement. In a `subscript` there are no infinities, and `dtype=` has no say.

    The weak type "int" is kept for literals, a lone scalar and affine forms of the indices, which kernels
    follow at no cost. Every other integer is `EXACT`.
    """

    def __init__(self, promotion: Promotion, numbers: Mapping[str, Number], subscript: bool) -> None:
        self._promotion, self._numbers, self._subscript = promotion, numbers, subscript
        self._forced = promotion.forced and not subscript
        self.loops: Mapping[str, range] = {}  # each index's range, once that has been inferred

    def element(self, load: Expr) -> Expr:
        """The value of an array's element."""
        if not dtypes.is_integer(load.dtype):
            return load
        is_plain = self._subscript or load.op != "load"
        return decoded(
            load, Bounds.of_dtype(load.dtype) if is_plain else self._promotion.bounds_of(load.value)
        )

    def scalar(self, name: str) -> Expr:
        """The value of a number that is given with each call. One of NumPy's may be an infinity."""
        dtype = self._numbers[name].dtype
        if dtype in dtypes.INTEGERS and (own := self._bounds(dtype)).infinities:
            low, high = self._numbers[name].bounds
            ends = (end for end in own.infinities if low <= const(end, dtype).value <= high)
            bounds = Bounds(max(low, own.low), min(high, own.high), frozenset(ends))
            return decoded(node("scalar", (), dtype, name), bounds)
        return node("scalar", (), dtypes.weakened(dtype), name)

    def __call__(self, op: str, *args: Expr) -> Expr:
        if op == "where":
            return self.selected(*args)
        rule = OPERATIONS[op].rule
        if rule == "compare":
            return self._compared(op, *args)
        if rule != "bits" and op not in _ROUNDINGS:
            args = tuple(map(self.converted, args))
        if _is_affine(op, args):
            return apply(op, *args)
        is_fraction = op == "pow" and args[1].op == "const" and args[1].value.real < 0
        if rule == "float" or is_fraction or any(dtypes.kind(arg.dtype) > 1 for arg in args):
            return apply(op, *map(self.among_floats, args))
        return computed(op, *map(self.exact, args))

    def selected(self, condition: Expr, yes: Expr, no: Expr) -> Expr:
        condition = self.truth(condition)
        yes, no = (self.converted(self.branch(*pair)) for pair in ((yes, no), (no, yes)))
        if dtypes.kind(yes.dtype) > 1 or dtypes.kind(no.dtype) > 1:
            return where(condition, self.among_floats(yes), self.among_floats(no))
        return computed("where", condition, self.exact(yes), self.exact(no))

    def truth(self, value: Expr) -> Expr:
        return value if value.dtype == "bool" else self._compared("ne", value, const(0))

    def exact(self, value: Expr) -> Expr:
        """An index or a scalar as an exact integer. Anything else is left as it is."""
        if value.dtype != "int" or value.op == "const":
            return value
        if value.op == "scalar":
            bounds = Bounds(*self._numbers[value.value].bounds)
            dtype = "int64" if bounds.high < 2**63 else "uint64"
            return decoded(cast(value, dtype), bounds)
        form = affine(value)
        assert form
        bounds = Bounds(*form.bounds({name: self.loops.get(name) or range(1) for name in form.coefficients}))
        if not bounds.fits("int64"):
            raise IntegerOverflowError(Fault.OVERFLOW.value)
        return decoded(value, bounds)

    def converted(self, value: Expr) -> Expr:
        """An array's element as `dtype=` converts it, on its way into arithmetic."""
        element = value.args[0] if value.op == "decode" else value
        if not (self._forced and is_load(element)):
            return value
        dtype = self._promotion.base[self._promotion.fields.get(element.value, 0)]
        if dtype == "bool":
            return self.truth(value)
        if dtypes.is_integer(dtype):
            return self.integer(value, dtype)
        return self.among_floats(value)

    def integer(self, value: Expr, dtype: str) -> Expr:
        """The value as an integer, on its way to this dtype. A float must be whole."""
        if dtypes.kind(value.dtype) < 2:
            return cast(self.exact(value), EXACT)
        if value.op == "const" and (is_infinity(value) or value.value.real % 1 == 0):
            return const(value.value, EXACT)
        return whole(value, dtype, truncates=self._promotion.statement.casts_unsafely)

    def among_floats(self, value: Expr) -> Expr:
        """An argument of arithmetic on floats. What comes from an array takes the statement's dtype."""
        element = value.args[0] if value.op == "decode" else value
        at = self._promotion.fields.get(element.value, 0) if is_load(element) else 0
        base = dtypes.computed_in(self._promotion.base[at])
        if dtypes.kind(base) < 2 or self._subscript:
            return as_float(value, "float64") if value.dtype == EXACT and _reads_data(value) else value
        if dtypes.is_complex(value.dtype):
            return cast(value, base) if is_load(value) else value
        if is_load(value) or value.dtype == "bool" or (value.dtype == EXACT and _reads_data(value)):
            return as_float(value, dtypes.real_part(base))
        return value

    def admitted(self, element: Element, algebra: Algebra) -> Element:
        """The element in the algebra's dtypes. A plain value gets the other fields of one, or of zero."""
        fields = []
        for at, (field, dtype) in enumerate(zip(element, algebra.dtypes, strict=False)):
            if dtype == EXACT:
                fields.append(self.integer(field, self._promotion.base[at]))
            elif dtype == "bool" and len(algebra.dtypes) == 1 and not (self._forced and self._is_logical):
                # The semiring's plus says what a number means: gf2 takes it modulo 2.
                fields.append(
                    cast(add(algebra.semiring, algebra.exact_zero, (self._number(field),))[0], dtype)
                )
            else:
                fields.append(self.truth(field) if dtype == "bool" else as_float(field, dtype))
        if isinstance(algebra.semiring, Modular):
            if algebra.dtypes != (EXACT,):
                raise DomainError(
                    f"{algebra.semiring.name} takes integers; for whole floats, pass dtype='int64'"
                )
            return (computed("mod", *fields, const(algebra.semiring.modulus)),)
        pairs = list(zip(algebra.exact_zero, algebra.exact_one, strict=True))[len(fields) :]
        rest = (where(computed("eq", fields[0], algebra.exact_zero[0]), zero, one) for zero, one in pairs)
        return (*fields, *rest)

    @property
    def _is_logical(self) -> bool:
        return self._promotion.base[0] == "bool"

    def _number(self, value: Expr) -> Expr:
        return cast(self.exact(value), EXACT) if dtypes.is_integer(value.dtype) else value

    def _bounds(self, dtype: str) -> Bounds:
        return Bounds.of_dtype(dtype) if self._subscript else self._promotion.stored_as(0, dtype).bounds

    def branch(self, value: Expr, other: Expr) -> Expr:
        """A branch of `where`. Among integers, it may be the semiring's infinity, by name or as a limit."""
        base, zero = self._promotion.base[0], self._promotion.semiring._zero[0]
        is_among_integers = other.dtype == EXACT or (dtypes.is_integer(base) and dtypes.kind(other.dtype) < 2)
        if self._subscript or not is_among_integers:
            return value
        if is_infinity(value):
            return const(zero, EXACT) if value.value == zero and self._bounds("int64").infinities else value
        for end, is_limit in self._limits(value).items():
            value = computed("where", is_limit, const(end, EXACT), self.exact(value))
        return value

    def _limits(self, number: Expr) -> dict[float, Expr]:
        """For each infinity, whether a literal or a scalar is the limit that stands for it in an operand."""
        if self._subscript or number.dtype != "int" or number.op not in ("const", "scalar"):
            return {}
        low, high = (number.value,) * 2 if number.op == "const" else self._numbers[number.value].bounds
        found: dict[float, Expr] = {}
        arrays = (array for array in self._promotion.fields if dtypes.is_integer(array.dtype))
        for dtype, bounds in dict.fromkeys(
            (array.dtype, self._promotion.bounds_of(array)) for array in arrays
        ):
            for end in sorted(bounds.infinities):
                if low <= (limit := const(end, dtype).value) <= high:
                    is_limit = computed("eq", self.exact(number), const(limit))
                    found[end] = either([found.get(end, FALSE), is_limit])
        return found

    def _compared(self, op: str, a: Expr, b: Expr) -> Expr:
        if _is_affine(op, (a, b)):
            return apply(op, a, b)
        if any(dtypes.kind(x.dtype) > 1 and not is_infinity(x) for x in (a, b)):
            return apply(op, _beside_float(a, b), _beside_float(b, a))
        result = computed(op, self.exact(a), self.exact(b))
        for value, number in ((a, b), (b, a)):  # an element that prints as the limit equals it
            for end, is_limit in self._limits(number).items() if value.dtype == EXACT else ():
                is_same = both(is_limit, apply("eq", value, const(end, EXACT)))
                result = where(is_same, const(op in ("eq", "le")), result)
        return result


def as_float(value: Expr, dtype: str) -> Expr:
    """The value in a float or complex dtype. A product of arrays is taken there, and cannot overflow."""

    def is_whole(expr: Expr) -> bool:
        return expr.dtype != EXACT or expr.op not in ("mul", "pow") or not _reads_data(expr)

    def visit(expr: Expr, args: list[Expr]) -> Expr:
        if args:
            return apply(expr.op, *args)
        is_plain = expr.dtype == EXACT and expr.op in ("decode", "cast") and not bounds_of(expr).infinities
        return cast(expr.args[0] if is_plain else expr, dtype)

    return fold([value], visit, is_whole)[0]


def _beside_float(value: Expr, other: Expr) -> Expr:
    """One side of a comparison with a float, in a dtype that does not round it if there is one."""
    if value.dtype != EXACT:
        return value
    is_small = bounds_of(value).magnitude <= 2**24 and other.dtype == "float32"
    return as_float(value, "float32" if is_small else "float64")


def _reads_data(value: Expr) -> bool:
    """Whether the value comes from an array, rather than from indices and Python numbers alone."""
    return any(expr.op in ("load", "var") for expr in values_in(value))


def _is_affine(op: str, args: Sequence[Expr]) -> bool:
    """Whether this is a sum, a scaling or a comparison of affine forms of the indices."""
    if any(arg.dtype != "int" or arg.op == "scalar" for arg in args):
        return False
    if op == "mul":
        return not all(indices_in([arg]) for arg in args)
    return op in ("add", "sub", "neg") or OPERATIONS[op].rule == "compare"

"""Translates the statement's syntax into typed scalar expressions."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import inf

from semigemm.errors import DomainError, IntegerOverflowError, NotationError, OutOfBoundsError, SemigemmError
from semigemm.notation.contraction import BOUNDARIES, HOLE, Contraction, Node, outside_subscripts
from semigemm.problem.functions import BINARY_OPERATORS, CONSTANTS, FUNCTIONS, PREFIX_OPERATORS, Function
from semigemm.problem.operands import Number, Operand, arrays_of
from semigemm.problem.problem import Check
from semigemm.scalar import dtypes
from semigemm.scalar.affine import affine, index, size
from semigemm.scalar.build import FALSE, all_of, apply, cast, const, substitute, where
from semigemm.scalar.expr import Expr, indices_in, node
from semigemm.scalar.trace import Traced
from semigemm.semiring.accumulator import Element
from semigemm.semiring.algebra import Algebra, algebra_for, identity
from semigemm.semiring.definition import Semiring


class Translator:
    """Translates the parts of one statement, and collects the checks and masks that they need.

    `base` has the statement's dtype for each field. `ranges` may be left empty until it is inferred, for
    subscripts with no array in them.
    """

    def __init__(
        self, statement: Contraction, operands: Mapping[str, Operand], semiring: Semiring, base: Sequence[str]
    ) -> None:
        self.statement, self.operands, self.semiring, self.base = statement, operands, semiring, base
        self.ranges: Mapping[str, range] = {}
        self.checks: list[Check] = []
        self.masks: list[Expr] = []  # the conditions of each `pad` met, for the caller to take

    def value(self, root: Node, hole: Element | None = None, subscript: bool = False) -> Element:
        """The fields of an expression. `hole` is a finaliser's `_`."""
        plain = subscript or hole is not None or self.statement.reducer is not None
        values: dict[Node, Element] = {}
        for part in reversed(list(root.walk(outside_subscripts))):
            if part.kind == "access":
                values[part] = self._load(part)
            elif part.value == HOLE and part.kind == "name":
                values[part] = hole or self._misplaced_hole(part)
            else:
                args = [values.pop(child) for child in part.children]
                with self._blaming(part):
                    values[part] = self._combine(part, args, plain, subscript)
        return values[root]

    def integer(self, root: Node, what: str) -> Expr:
        value, *fields = self.value(root, subscript=True)
        if fields or not dtypes.is_integer(value.dtype):
            message = f"{what} must be an integer, but this one is {'a tuple' if fields else value.dtype}"
            error = DomainError if value.op == "load" else NotationError
            raise error(self.statement.pointing(message, [root]))
        return value if value.dtype == "int" else cast(value, "int64")

    def constant(self, root: Node, what: str) -> int:
        """A margin or a range's end."""
        known = not any(part.kind == "access" for part in root.walk())
        numbers = {}
        for part in root.walk():
            operand = self.operands.get(part.value) if part.kind in ("name", "given") else None
            if isinstance(operand, Number) and operand.value is not None:
                numbers[size(part.value, operand.value)] = const(operand.value)
        with self._blaming(root):
            value = substitute([self.integer(root, what)], numbers)[0] if known else None
        if value is None or value.op != "const" or abs(value.value) >= 2**62:
            message = f"{what} must be made of numbers and scalars, and be below 2**62"
            raise NotationError(self.statement.pointing(message, [root]))
        return value.value

    def margins(self, pad: Node) -> tuple[int, int]:
        if len(pad.children) not in (2, 3):
            message = "pad takes a subscript and its margins, as in pad(i+a, 2) or pad(i+a, 1, 3)"
            raise NotationError(self.statement.pointing(message, [pad]))
        low, high = (self.constant(pad.children[at], "a margin") for at in (1, -1))
        if min(low, high) < 0:
            raise NotationError(self.statement.pointing("a margin cannot be negative", pad.children[1:]))
        return low, high

    def position(self, access: Node, axis: int, length: int) -> Expr:
        """A subscript, kept within an axis of this length unless that is empty."""
        subscript = access.children[axis]
        if subscript.kind == "name" and subscript.value != HOLE:
            stretched = self.statement.broadcasts and len(self.ranges[subscript.value]) != length
            return const(0) if stretched else self._named(subscript, subscript=True)[0]
        boundary = subscript.value if is_boundary(subscript) else None
        wanted = self.integer(subscript.children[0] if boundary else subscript, "a subscript")
        if not boundary and affine(wanted):
            return wanted
        end = size(f"{access.value}.shape[{axis}]", length)
        inside = all_of([apply("le", 0, wanted), apply("lt", wanted, end)])
        message = f"this subscript of {access.value} leaves its axis, which has length {length}"
        if boundary == "pad":
            self.masks.append(inside if length else FALSE)
        elif not length and all(self.ranges[name] for name in indices_in([wanted])):
            raise OutOfBoundsError(self.statement.pointing(message, [subscript]))
        if not boundary or (boundary == "pad" and not affine(wanted)):
            low, high = self.margins(subscript) if boundary else (0, 0)
            outside = apply(
                "or", apply("lt", wanted, -low), apply("le", apply("add", end, high) if high else end, wanted)
            )
            message = self.statement.pointing(message, [subscript])
            self.checks.append(Check(outside, OutOfBoundsError, message, witness=wanted))
        if boundary == "mod":
            return apply("mod", wanted, end)
        return apply("min", apply("max", wanted, 0), size(f"{access.value}.last[{axis}]", length - 1))

    def algebra(self, elements: Sequence[Element]) -> Algebra:
        """The algebra in which these elements, plain or tuples, can be combined."""
        given = []
        for at, base in enumerate(self.base):
            found = [element[at].dtype for element in elements if at < len(element)]
            highest = max(map(dtypes.kind, found), default=0)
            if highest > dtypes.kind(base):
                base = dtypes.promote(base, *found)
            given.append(base if highest == 3 else dtypes.real_part(base))
        return algebra_for(self.semiring, tuple(given))

    def admit(self, element: Element, algebra: Algebra, origin: Node) -> Element:
        """The element in the algebra's dtypes. A plain value gets the other fields of one, or of zero."""
        fields = []
        for at, (field, dtype) in enumerate(zip(element, algebra.dtypes, strict=False)):
            keeps_zero = dtypes.is_integer(dtype) and (
                dtypes.is_float(field.dtype) or dtypes.is_signed(field.dtype)
            )
            with self._blaming(origin):
                keeps_zero &= field.dtype not in dtypes.WEAK
                fields.append(algebra.convert(at, field, dtype) if keeps_zero else cast(field, dtype))
        narrowed = tuple(
            f if _narrows(f.dtype, new.dtype) else new for f, new in zip(element, fields, strict=True)
        )
        self._check_fit(algebra.misfit(narrowed, algebra.dtypes[: len(fields)]), algebra, origin)
        zero, one = (
            tuple(map(identity, values, algebra.dtypes))
            for values in (self.semiring._zero, self.semiring._one)
        )
        rest = range(len(fields), len(zero))
        return (*fields, *(where(apply("eq", fields[0], zero[0]), zero[at], one[at]) for at in rest))

    def _check_fit(self, misfit: Expr, algebra: Algebra, origin: Node) -> None:
        if misfit is not FALSE:
            message = self.statement.pointing(
                f"a finite value here does not fit {algebra.dtypes[0]}", [origin]
            )
            self.checks.append(Check(all_of([misfit, *self.masks]), IntegerOverflowError, message))

    def _load(self, access: Node) -> Element:
        operand = self.operands[access.value]
        if isinstance(operand, Number):
            return (node("scalar", (), weak(operand.dtype), access.value),)
        arrays = arrays_of(operand)
        subscripts = [self.position(access, axis, length) for axis, length in enumerate(arrays[0].shape)]
        empty = 0 in arrays[0].shape and FALSE in self.masks
        return tuple(const(0, dtypes.computed_in(a.dtype)) if empty else a.at(*subscripts) for a in arrays)

    def _combine(self, part: Node, args: list[Element], plain: bool, subscript: bool) -> Element:
        if part.kind == "number":
            return (const(part.value),)
        if part.kind in ("name", "given"):
            return self._named(part, subscript)
        if part.kind == "operator" and (part.value in ("⊗", "⊕") or (part.value == "*" and not plain)):
            return self._in_semiring(part, args)
        given = self.operands.get(part.value) if part.kind == "call" else None
        if isinstance(given, Traced):
            fields = [field for arg in args for field in arg]
            if len(fields) != given.width:
                raise NotationError(f"{part.value} is used with different numbers of arguments or fields")
            return given(*(f if f.dtype == "bool" or subscript else self._in_base(f) for f in fields))
        function = self._function(part)
        if part.value == "where":
            return self._choose(part, args, subscript)
        if any(len(arg) > 1 for arg in args):
            raise NotationError(f"ordinary arithmetic does not take the tuples of {self.semiring.name}")
        if subscript:
            args = [
                (cast(f, "int64") if f.op == "load" and dtypes.is_integer(f.dtype) else f,) for (f,) in args
            ]
        promoted = function.arithmetic and not subscript
        return (function.build(*(self._in_base(field) if promoted else field for (field,) in args)),)

    def _named(self, part: Node, subscript: bool) -> Element:
        if part.kind == "name" and part.value in self.statement.indices:
            start = self.ranges[part.value].start if self.ranges else 0
            shifted = apply("add", index(part.value), size(f"{part.value}.start", start))
            return (shifted if start else index(part.value),)
        operand = self.operands.get(part.value)
        if operand is None:
            return (const(CONSTANTS[part.value]),)
        if isinstance(operand, Number) and subscript and operand.value is not None:
            return (size(part.value, operand.value),)
        return self._load(Node("access", part.value, part.span))

    def _in_semiring(self, part: Node, args: list[Element]) -> Element:
        if (
            part.value != "⊕"
            and self.semiring._times.operation == "mul"
            and self.semiring._plus.operation == "add"
        ):
            return (apply("mul", *(self._in_base(field) for (field,) in args)),)
        if (
            part.value == "*"
            and self.semiring._times.operation == "mul"
            and all(f.dtype in dtypes.WEAK for (f,) in args)
        ):
            return (apply("mul", *args[0], *args[1]),)
        algebra = self.algebra(args)
        a, b = (algebra.lift(self.admit(arg, algebra, part)) for arg in args)
        result = algebra.plus(a, b) if part.value == "⊕" else algebra.times(a, b)
        self._check_fit(algebra.misfit(result, algebra.dtypes), algebra, part)
        return algebra.lower(result, algebra.dtypes)

    def _choose(self, part: Node, args: list[Element], subscript: bool) -> Element:
        (condition, *fields), *branches = args
        if fields:
            raise NotationError("the condition of where cannot be a tuple")
        if max(map(len, branches)) > 1:
            branches = [self.admit(branch, self.algebra(branches), part) for branch in branches]
        elif not subscript and any(field.dtype != "bool" for (field,) in branches):
            branches = [(self._in_base(self._as_zero(field)),) for (field,) in branches]
        return tuple(where(condition, yes, no) for yes, no in zip(*branches, strict=True))

    def _function(self, part: Node) -> Function:
        if part.kind == "operator":
            return (PREFIX_OPERATORS if len(part.children) == 1 else BINARY_OPERATORS)[part.value]
        if is_boundary(part):
            raise NotationError(f"{part.value}(…) must be a whole subscript, as in x[{part.value}(i+a)]")
        if part.value not in FUNCTIONS:
            guess = "".join(
                f" did you mean {name}?" for name in difflib.get_close_matches(part.value, FUNCTIONS, 1)
            )
            raise NotationError(
                f"unknown function {part.value};{guess} a Python function can be passed as {part.value}=…"
            )
        function = FUNCTIONS[part.value]
        if len(part.children) not in function.arities:
            wanted = f"{function.arities[0]}{' or more' if len(function.arities) > 1 else ''}"
            raise NotationError(f"{part.value} takes {wanted} arguments, not {len(part.children)}")
        return function

    def _in_base(self, field: Expr) -> Expr:
        """An array's element or a condition, in the statement's dtype. A real one stays real."""
        base = dtypes.computed_in(self.base[0])
        if field.op != "load" and field.dtype != "bool":
            return field
        return cast(field, base if dtypes.is_complex(field.dtype) else dtypes.real_part(base))

    def _as_zero(self, field: Expr) -> Expr:
        """Among integers, an infinity that is the semiring's zero is the dtype's limit, and needs no floats."""
        is_zero = field is const(self.semiring._zero[0]) and field.value in (inf, -inf)
        return cast(field, self.base[0]) if is_zero and dtypes.is_integer(self.base[0]) else field

    def _misplaced_hole(self, part: Node) -> Element:
        message = "_ belongs in a finaliser, or at the end of a subscript on the left, as in y[i+_]"
        raise NotationError(self.statement.pointing(message, [part]))

    @contextmanager
    def _blaming(self, part: Node) -> Iterator[None]:
        """Gives a caret to an error that has none."""
        try:
            yield
        except SemigemmError as error:
            if "\n" in str(error):
                raise
            raise type(error)(self.statement.pointing(str(error), [part])) from None


def is_boundary(subscript: Node) -> bool:
    """Whether this is `mod(…)`, `clamp(…)` or `pad(…)`, rather than the ordinary function of that name."""
    named = subscript.kind == "call" and subscript.value in BOUNDARIES
    return named and (subscript.value == "pad" or len(subscript.children) == 1)


def weak(dtype: str) -> str:
    return ("bool", "int", "float", "complex")[dtypes.kind(dtype)]


def _narrows(source: str, target: str) -> bool:
    return source not in dtypes.WEAK and dtypes.promote(source, target) != target

"""Translates the statement's syntax into typed scalar expressions."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property

from semigemm.errors import IntegerOverflowError, NotationError, SemigemmError
from semigemm.notation.contraction import HOLE, Contraction, Node, outside_subscripts
from semigemm.problem.functions import CONSTANTS, function_of
from semigemm.problem.operands import Number, Operand, arrays_of
from semigemm.problem.problem import Check
from semigemm.problem.promotion import Promotion, admit, has_sign
from semigemm.problem.sentinels import through_selections
from semigemm.problem.subscripts import position, with_sizes_known
from semigemm.scalar import affine, dtypes
from semigemm.scalar.build import FALSE, all_of, apply, cast, const, rebuilt, where
from semigemm.scalar.expr import Expr, fold, node
from semigemm.scalar.operations import OPERATIONS
from semigemm.scalar.trace import Traced
from semigemm.semiring.accumulator import Element
from semigemm.semiring.algebra import Algebra


class Translator:
    """Translates the parts of one statement, and collects the checks and masks that they need.

    Until `ranges` has been inferred, it can translate only subscripts with no array in them.
    """

    def __init__(self, statement: Contraction, operands: Mapping[str, Operand], promotion: Promotion) -> None:
        self.statement, self.operands, self.promotion = statement, operands, promotion
        self.ranges: Mapping[str, range] = {}
        self.checks: list[Check] = []
        self.masks: list[Expr] = []  # the conditions of each `pad` met, for the caller to take

    def value(self, root: Node, hole: Element | None = None, subscript: bool = False) -> Element:
        """The fields of an expression. `hole` is a finaliser's `_`."""
        ordinary = subscript or hole is not None or self.statement.reducer is not None
        values: dict[Node, Element] = {}
        for part in reversed(list(root.walk(outside_subscripts))):
            with self.blaming(part):
                if part.kind not in ("operator", "call"):
                    values[part] = self._leaf(part, hole, subscript)
                    continue
                args = [values.pop(child) for child in part.children]
                if part.value in ("⊗", "⊕") or (part.value == "*" and not ordinary):
                    values[part] = self._in_semiring(part, args)
                else:
                    values[part] = self._applied(part, args, subscript)
        return values[root]

    @cached_property
    def loops(self) -> dict[str, range]:
        """Each index's range in the expressions, which starts at 0."""
        return {name: range(len(span)) for name, span in self.ranges.items()}

    def index(self, name: str) -> Expr:
        """The user's value of an index."""
        start = self.ranges[name].start if self.ranges else 0
        return (
            apply("add", affine.index(name), affine.size(f"{name}.start", start))
            if start
            else affine.index(name)
        )

    def admitted(self, element: Element, algebra: Algebra, origin: Node) -> Element:
        with self.blaming(origin):
            if not self.statement.reducer:
                fields = enumerate(element[: len(algebra.dtypes)])
                element = tuple(through_selections(at, field, algebra) for at, field in fields)
            element, misfit = admit(element, algebra, self.promotion.base)
        self._check_fit(misfit, algebra, origin)
        return element

    @contextmanager
    def blaming(self, part: Node) -> Iterator[None]:
        """Gives a caret to an error that has none."""
        try:
            yield
        except SemigemmError as error:
            if "\n" in str(error):
                raise
            raise type(error)(self.statement.pointing(str(error), [part])) from None

    def _check_fit(self, misfit: Expr, algebra: Algebra, origin: Node) -> None:
        if misfit is not FALSE:
            message = self.statement.pointing(f"a value here does not fit {algebra.dtypes[0]}", [origin])
            self.checks.append(Check(all_of([misfit, *self.masks]), IntegerOverflowError, message))

    def _leaf(self, part: Node, hole: Element | None, subscript: bool) -> Element:
        if part.kind == "number":
            return (const(part.value),)
        if self.statement.is_index(part):
            return (self.index(part.value),)
        if (part.kind, part.value) == ("name", HOLE):
            if subscript:
                raise NotationError("in a subscript, _ can only shift the output to start at 0, as in y[i+_]")
            if hole is None:
                raise NotationError(
                    "_ belongs in a finaliser, or at the end of a subscript on the left, as in y[i+_]"
                )
            return hole
        operand = self.operands.get(part.value)
        if operand is None:
            return (const(CONSTANTS[part.value]),)
        if isinstance(operand, Number):
            if subscript and operand.value is not None:
                fits = abs(operand.value) < 2**63  # a kernel's sizes are int64
                return (affine.size(part.value, operand.value) if fits else const(operand.value),)
            return (node("scalar", (), dtypes.weakened(operand.dtype), part.value),)
        arrays = arrays_of(operand)
        subscripts = [position(self, part, axis, length) for axis, length in enumerate(arrays[0].shape)]
        if 0 in arrays[0].shape and FALSE in self.masks:  # all padding, with nothing to load
            return tuple(const(0, dtypes.computed_in(array.dtype)) for array in arrays)
        return tuple(array.at(*subscripts) for array in arrays)

    def _applied(self, part: Node, args: list[Element], subscript: bool) -> Element:
        """An ordinary operator or function."""
        given = self.operands.get(part.value) if part.kind == "call" else None
        if isinstance(given, Traced):
            fields = [field for arg in args for field in arg]
            if len(fields) != given.width:
                raise NotationError(f"{part.value} is used with different numbers of arguments or fields")
            return (
                self._called_in_subscript(given, fields, part)
                if subscript
                else self.promotion.called(given, args)
            )
        function = function_of(part)
        if part.value == "where" and not subscript and len(args[0]) == 1:
            return tuple(
                where(args[0][0], yes, no) for yes, no in zip(*self._branches(part, args[1:]), strict=True)
            )
        if any(len(arg) > 1 for arg in args):
            raise NotationError(
                f"ordinary arithmetic does not take the tuples of {self.promotion.semiring.name}"
            )
        fields = [field for (field,) in args]
        if subscript:
            if function.arithmetic or function.op:
                fields = self._positions(function.op, fields, part)
            return (_settled(function.build(*fields), part),)
        fields = self.promotion.arguments(function.op, fields) if function.arithmetic else fields
        return (self.promotion.compared(function.build(*fields)),)

    def _called_in_subscript(self, function: Traced, fields: list[Expr], origin: Node) -> Element:
        leaves = dict(zip(function.arguments, fields, strict=True))

        def visit(expr: Expr, args: list[Expr]) -> Expr:
            return leaves.get(expr) or rebuilt(expr, self._positions(expr.op, args, origin))

        return fold(function.results, visit)

    def _branches(self, part: Node, branches: list[Element]) -> list[Element]:
        if max(map(len, branches)) > 1:
            branches = [b if len(b) > 1 else (self.promotion.branch(*b),) for b in branches]
            return [self.admitted(branch, self.promotion.algebra(branches), part) for branch in branches]
        if all(field.dtype == "bool" for (field,) in branches):
            return branches
        if self.promotion.keeps_digits(fields := [field for (field,) in branches]):
            return [(field,) for field in self.promotion.arguments("where", fields)]
        return [(self.promotion.branch(field),) for field in fields]

    def _positions(self, op: str | None, fields: list[Expr], origin: Node) -> list[Expr]:
        """In a subscript, arrays' integers are widened so as not to wrap. A uint64 hash keeps its top bit."""
        if op in OPERATIONS and OPERATIONS[op].rule == "compare":
            return fields
        hashes = [field for field in fields if field.dtype == "uint64"]
        if hashes and not has_sign(op, fields):
            return fields
        for field in hashes:
            message = self.statement.pointing(
                "this is signed arithmetic, and a uint64 does not fit it", [origin]
            )
            self.checks.append(Check(apply("le", 2**63, field), IntegerOverflowError, message))
        return [cast(field, "int64") if field.dtype in dtypes.INTEGERS else field for field in fields]

    def _in_semiring(self, part: Node, args: list[Element]) -> Element:
        semiring = self.promotion.semiring
        if part.value != "⊕" and (semiring._plus.operation, semiring._times.operation) == ("add", "mul"):
            return (apply("mul", *(self.promotion.widened(field) for (field,) in args)),)
        algebra = self.promotion.algebra(args)
        a, b = (algebra.lift(self.admitted(arg, algebra, part)) for arg in args)
        result = algebra.plus(a, b) if part.value == "⊕" else algebra.times(a, b)
        self._check_fit(algebra.misfit(result, algebra.dtypes), algebra, part)
        return algebra.lower(result, algebra.dtypes)


def _settled(value: Expr, part: Node) -> Expr:
    """Works out a piece of a subscript such as `$n // 2`, so that the whole can be affine."""
    if value.dtype != "int" or affine.affine(value):
        return value
    known = with_sizes_known(value)
    is_known = known.op == "const" and abs(known.value) < 2**62
    return affine.size(f"at {part.span.start}", known.value) if is_known else value

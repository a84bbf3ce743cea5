"""Translates the statement's syntax into typed scalar expressions."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, partial, reduce

from semigemm.errors import NotationError, SemigemmError
from semigemm.notation.contraction import Contraction, Node, counts_back, is_hole, outside_subscripts
from semigemm.problem import absence
from semigemm.problem.absence import Value
from semigemm.problem.arithmetic import Arithmetic
from semigemm.problem.functions import CONSTANTS, function_of
from semigemm.problem.operands import Number, Operand, arrays_of
from semigemm.problem.problem import Check, Join
from semigemm.problem.promotion import Promotion
from semigemm.problem.subscripts import position, position_counted_back, with_sizes_known
from semigemm.scalar import affine, dtypes
from semigemm.scalar.build import FALSE, TRUE, apply, cast, const, where
from semigemm.scalar.exact import Fault, called, fails
from semigemm.scalar.expr import Expr, indices_in, walk
from semigemm.scalar.machine import both, either
from semigemm.scalar.narrowing import possible_faults
from semigemm.scalar.trace import Traced
from semigemm.semiring.accumulator import Element
from semigemm.semiring.algebra import add, multiply


class Translator:
    """Translates the parts of one statement, and collects the checks and masks that they need.

    Until it is given the ranges, it can translate only subscripts with no array in them.
    """

    def __init__(
        self,
        statement: Contraction,
        operands: Mapping[str, Operand],
        promotion: Promotion,
        pad: Expr | None,
        dependent: Collection[str],
        zeros: Mapping[str, tuple[complex, ...]],
    ) -> None:
        self.zeros = zeros  # of each array that a recurrence makes, which lies before its first cell
        self.statement, self.operands, self.promotion, self._pad = statement, operands, promotion, pad
        numbers = {name: operand for name, operand in operands.items() if isinstance(operand, Number)}
        self.arithmetic = Arithmetic(promotion, numbers, subscript=False)
        self.positions = Arithmetic(promotion, numbers, subscript=True)
        self.ranges: Mapping[str, range] = {}
        self.loops: Mapping[str, range] = {}  # each index's range in the expressions, which starts at 0
        self.dependent = frozenset(dependent)  # the indices whose ranges depend on indices or arrays
        self.unfitted = frozenset[Node]()  # affine subscripts that the ranges were not made to fit
        self.guard = TRUE  # where what is being translated is worked out; elsewhere no check of it can fail
        self.checks: list[Check] = []
        self.joins: list[Join] = []
        self.masks: list[Expr] = []  # where each value that was asked for is present, for the caller to take
        self._is_sum = promotion.semiring.traits.is_sum
        self._linear = absence.linear_parts(statement.term) if self._is_sum else set()

    def set_ranges(self, ranges: Mapping[str, range]) -> None:
        self.ranges = ranges
        self.loops = {name: range(len(span)) for name, span in ranges.items()}
        self.arithmetic.loops = self.positions.loops = self.loops

    def value(self, root: Node, hole: Element | None = None, subscript: bool = False) -> Element:
        """The fields of an expression. `hole` is a finaliser's `_`."""
        ordinary = subscript or hole is not None or self.statement.reducer is not None
        values: dict[Node, Value] = {}
        first_check: dict[Node, int] = {}  # a part's checks follow one another, from right to left
        for part in reversed(list(root.walk(outside_subscripts))):
            below = outside_subscripts(part)
            first_check[part] = first_check[below[-1]] if below else len(self.checks)
            with self.blaming(part):
                if part.kind not in ("operator", "call"):
                    values[part] = self._leaf(part, hole, subscript)
                    continue
                args = [values.pop(child) for child in part.children]
                if part.value in ("⊗", "⊕") or (part.value == "*" and not ordinary):
                    values[part] = self._in_semiring(part, args)
                else:
                    values[part] = self._applied(part, args, subscript)
                if self._is_where(part):
                    end, yes, no = (first_check[child] for child in part.children)
                    self._check_only_if_taken(args[0], range(yes, end), range(no, yes), subscript)
        if values[root].present is not TRUE:
            self.masks.append(values[root].present)
        return values[root].element

    def index(self, name: str) -> Expr:
        """The user's value of an index."""
        start = self.ranges[name].start if self.ranges else 0
        return (
            apply("add", affine.index(name), affine.size(f"{name}.start", start))
            if start
            else affine.index(name)
        )

    def check(self, check: Check) -> None:
        """Adds a check, which applies where `guard` holds."""
        self.checks.append(check._replace(condition=both(self.guard, check.condition)))

    def check_faults(self, origin: Node, element: Element, valid: Expr = TRUE) -> None:
        """Adds a check for each way in which the element's integers may have no value.

        These come before the checks of subscripts, which such an integer would send anywhere.
        """
        faults = possible_faults((*element, valid))
        for fault in (fault for fault in reversed(Fault) if fault in faults):
            occurs = either(
                [fails(valid, fault), both(valid, either(fails(field, fault) for field in element))]
            )
            message = self.statement.pointing(fault.value, [origin])
            self.checks.insert(0, Check(both(self.guard, occurs), fault.error, message))

    def position(self, access: Node, axis: int, length: int) -> Expr:
        """A subscript of an array that is read."""
        return position(self, access, axis, length)

    def note_loads(self, access: Node, loads: list[Expr]) -> None:
        """Is told of each read, for a subclass that must point to one later."""

    def always_reads(self, access: Node) -> bool:
        """Whether neither a range nor a `where` can spare the statement this read."""
        return not self.dependent and access not in self.in_branches

    @cached_property
    def in_branches(self) -> set[Node]:
        """The nodes that are inside a branch of a `where`."""
        branches = (
            child for node in self.statement.nodes if self._is_where(node) for child in node.children[1:]
        )
        return {node for branch in branches for node in branch.walk()}

    def _is_where(self, part: Node) -> bool:
        return (part.kind, part.value) == ("call", "where") and "where" not in self.operands

    def _check_only_if_taken(self, condition: Value, yes: range, no: range, subscript: bool) -> None:
        """Confines the checks of each branch of a `where`, given by their numbers, to where it is taken."""
        holds = (self.positions if subscript else self.arithmetic).truth(condition.element[0])
        if any(expr.op == "var" for expr in walk([holds])):
            return  # it depends on a finaliser's `_`, which is not known yet when the checks run
        for numbers, taken in ((yes, holds), (no, apply("not", holds))):
            for at in numbers:
                check = self.checks[at]
                self.checks[at] = check._replace(condition=both(check.condition, condition.present, taken))

    @contextmanager
    def blaming(self, part: Node) -> Iterator[None]:
        """Gives a caret to an error that has none."""
        try:
            yield
        except SemigemmError as error:
            if "\n" in str(error):
                raise
            raise type(error)(self.statement.pointing(str(error), [part])) from None

    def _leaf(self, part: Node, hole: Element | None, subscript: bool) -> Value:
        if part.kind == "number":
            return Value((const(part.value),))
        if self.statement.is_index(part):
            return Value((self.index(part.value),))
        if is_hole(part):
            if subscript:
                raise NotationError("in a subscript, _ can only shift the output to start at 0, as in y[i+_]")
            if hole is None:
                raise NotationError(
                    "_ belongs in a finaliser, or at the end of a subscript on the left, as in y[i+_]"
                )
            return Value(hole)
        operand, arithmetic = self.operands.get(part.value), self.positions if subscript else self.arithmetic
        if operand is None:
            return Value((const(CONSTANTS[part.value]),))
        if not isinstance(operand, Number):
            return self._read(part, arithmetic)
        if subscript and operand.value is not None:
            fits = abs(operand.value) < 2**63  # a kernel's sizes are int64
            return Value((affine.size(part.value, operand.value) if fits else const(operand.value),))
        return Value((arithmetic.scalar(part.value),))

    def _read(self, access: Node, arithmetic: Arithmetic) -> Value:
        arrays, first = arrays_of(self.operands[access.value]), len(self.masks)
        subscripts, has_begun = [], TRUE
        for axis, length in enumerate(arrays[0].shape):
            if access.value in self.zeros and counts_back(access.children[axis]):
                at, is_inside = position_counted_back(self, access, axis, length)
                subscripts.append(at)
                has_begun = both(has_begun, is_inside)
            else:
                subscripts.append(self.position(access, axis, length))
        present, self.masks[first:] = both(*self.masks[first:]), []
        empty_axes = (at for at, length in zip(subscripts, arrays[0].shape, strict=True) if not length)
        is_reached = any(all(self.ranges[name] for name in indices_in([at])) for at in empty_axes)
        is_absent = both(present, has_begun) is FALSE
        if 0 in arrays[0].shape and (is_absent or (is_reached and not self.always_reads(access))):
            # There is nothing to load: the read is all padding, or its check fails wherever it is made.
            loads = [const(0, dtypes.computed_in(array.dtype)) for array in arrays]
        else:
            loads = [array.at(*subscripts) for array in arrays]
        self.note_loads(access, loads)
        if 0 in arrays[0].shape and arithmetic is self.positions:  # NumPy makes `[]` an array of floats
            loads = [cast(load, "int64") if load.dtype == "float64" else load for load in loads]
        element = tuple(map(arithmetic.element, loads))
        if has_begun is not TRUE:
            pairs = zip(element, self.zeros[access.value], strict=False)
            element = tuple(where(has_begun, field, const(zero, field.dtype)) for field, zero in pairs)
        if self._pad is None or present is TRUE:
            return Value(element, present)
        return Value(self._selected(arithmetic, present, element, (self._pad,)))

    def _applied(self, part: Node, args: list[Value], subscript: bool) -> Value:
        """An ordinary operator or function."""
        arithmetic = self.positions if subscript else self.arithmetic
        fields = [field for arg in args for field in arg.element]
        given = self.operands.get(part.value) if part.kind == "call" else None
        if isinstance(given, Traced):
            if len(fields) != given.width:
                raise NotationError(f"{part.value} is used with different numbers of arguments or fields")
            return absence.spreading(_call(given, fields, arithmetic), args)
        function = function_of(part)
        if part.value == "where" and len(args[0].element) == 1:
            condition = arithmetic.truth(args[0].element[0])
            element = self._selected(arithmetic, condition, args[1].element, args[2].element)
            return absence.branching(element, condition, args)
        if len(fields) > len(args):
            raise NotationError(
                f"ordinary arithmetic does not take the tuples of {self.promotion.semiring.name}"
            )
        if any(arg.present is not TRUE for arg in args):
            if part.value in ("max", "min"):
                return reduce(partial(self._extremum, arithmetic, part.value), args)
            if part.value in ("+", "-") and len(args) == 2 and self._is_sum and not subscript:
                return self._padded_sum(part, function, *args)
        if subscript and (settled := _settled(part, function, fields)):
            return Value((settled,))
        return absence.spreading(_call(function, fields, arithmetic), args)

    def _extremum(self, arithmetic: Arithmetic, op: str, a: Value, b: Value) -> Value:
        element = (arithmetic(op, *a.element, *b.element),)
        return absence.choosing(element, a, b, partial(self._selected, arithmetic))

    def _padded_sum(self, part: Node, function: Traced, a: Value, b: Value) -> Value:
        """A `+` or a `-` under a sum, with an addend that may be absent."""
        if part in self._linear:
            addends = [self.arithmetic.selected(x.present, x.element[0], const(0)) for x in (a, b)]
            return Value(_call(function, addends, self.arithmetic), either([a.present, b.present]))
        masks = {with_sizes_known(x.present) for x in (a, b)}
        if len(masks - {TRUE}) > 1:
            raise absence.refuse_ambiguous_sum()
        return absence.spreading(_call(function, [*a.element, *b.element], self.arithmetic), (a, b))

    def _selected(self, arithmetic: Arithmetic, condition: Expr, yes: Element, no: Element) -> Element:
        """`where`. Beside a tuple, a plain value stands for an element."""
        if len(yes) == len(no) == 1:
            return (arithmetic.selected(condition, *yes, *no),)
        yes, no = ((arithmetic.branch(x[0], y[0]), *x[1:]) for x, y in ((yes, no), (no, yes)))
        algebra = self.promotion.algebra([yes, no])
        pairs = zip(arithmetic.admitted(yes, algebra), arithmetic.admitted(no, algebra), strict=True)
        return tuple(apply("where", condition, *pair) for pair in pairs)

    def _in_semiring(self, part: Node, args: list[Value]) -> Value:
        semiring, elements = self.promotion.semiring, [arg.element for arg in args]
        if part.value != "⊕" and semiring.traits.is_plus_times:
            return absence.spreading((self.arithmetic("mul", *(field for (field,) in elements)),), args)
        algebra = self.promotion.algebra(elements)
        a, b = (arg._replace(element=self.arithmetic.admitted(arg.element, algebra)) for arg in args)
        combine = add if part.value == "⊕" else multiply
        element = tuple(map(cast, combine(semiring, a.element, b.element), algebra.dtypes))
        self.joins.append(Join(part.value == "⊕", element, a.element, b.element))
        if part.value == "⊕":
            return absence.choosing(element, a, b, partial(self._selected, self.arithmetic))
        return absence.spreading(element, args)


def _call(function: Traced, fields: list[Expr], arithmetic: Arithmetic) -> Element:
    return called(function.results, dict(zip(function.arguments, fields, strict=True)), arithmetic)


def _settled(part: Node, function: Traced, fields: list[Expr]) -> Expr | None:
    """A piece of a subscript such as `$n // 2`, worked out so that the whole can be affine."""
    forms = [affine.affine(field) if field.dtype == "int" else None for field in fields]
    if all(field.op == "const" for field in fields) or not all(f and not f.coefficients for f in forms):
        return None
    (known,) = function(*map(with_sizes_known, fields))
    if known.op != "const":  # an index times 0 is still in it
        return None
    if known.dtype != "int" or abs(known.value) >= 2**62:
        return known
    return affine.size(f"at {part.span.start}", known.value)

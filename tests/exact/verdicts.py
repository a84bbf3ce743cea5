"""What a generated call must do with given operands: the exact result, and the refusals that are allowed."""

from collections import defaultdict
from functools import reduce
from itertools import product

import numpy as np

from tests.exact.reductions import REDUCTIONS, to_float
from tests.exact.storage import decoded, encoded, fields, infinities, reduces_booleans, result_dtypes
from tests.exact.terms import ABSENT, NO_ANSWER, Evaluator, is_ambiguous, is_infinite, operands_of
from tests.oracle import inf

ROOM = 2**63  # a call may raise OverflowError if a value on the way is this large
EXACT_IN_FLOATS = 2**53


def points(call, indices):
    ranges = (range(call.lengths[index]) for index in indices)
    return [dict(zip(indices, values, strict=True)) for values in product(*ranges)]


def magnitude(element, like):
    """At least 1 in each field, so that a product's magnitude also bounds that of any part of it."""
    numbers = fields(like if element is ABSENT else element)
    sizes = tuple(max(1, abs(x)) if x == x and not is_infinite(x) else 1 for x in numbers)
    return sizes if isinstance(like, tuple) else sizes[0]


class Verdict:
    """The judgement of one call.

    `required` names the refusal that the call must make, if any: "overflow", "domain" or "notation".
    `allowed` holds every refusal that it may make. If it makes none, its output is `expected`, a tuple of
    one array for each field, to within `tolerance`, which is 0 for integers.
    """

    def __init__(self, call, operands):
        self.call, self.reduction, self.dtypes = call, call.reduction, result_dtypes(call)
        if call.as_einsum and call.reduction.is_sum and self.dtypes == (np.dtype(bool),):
            self.reduction = REDUCTIONS["boolean"]
        self.required, self.allowed = None, set()
        self.values = {
            name: decoded(self.reduction, operand) if name in call.arrays else operand
            for name, operand in operands.items()
        }
        self.evaluator = Evaluator(self.reduction, self.values, self.ends())
        self.factors = operands_of(call.term, self.reduction.joint)

        self.judge_padding()
        self.gather_terms()
        self.judge_conversions()
        self.store(self.results())
        if self.evaluator.largest >= ROOM:
            self.allowed.add("overflow")
        if self.evaluator.doubtful:
            self.allowed |= {"domain", "overflow"}

    def ends(self):
        """Maps each limit that stands for an infinity in one of the arrays that are read to that infinity."""
        read = [
            array for name, array in self.call.arrays.items() if name != "out" and not self.call.float_dtype
        ]
        pairs = (pair for array in read for pair in infinities(self.reduction, array.dtypes[0]).items())
        return {limit: end for end, limit in pairs}

    @property
    def holds_unchecked(self):
        """With `check=False` a sum wraps in 64 bits, which shows in a float or after a finaliser."""
        shows = self.call.finaliser or any(dtype.kind == "f" for dtype in self.dtypes)
        return not (shows and self.evaluator.largest >= ROOM)

    def require(self, refusal):
        self.required = self.required or refusal
        self.allowed |= {refusal, "overflow"} if refusal == "domain" else {refusal}

    def judge_padding(self):
        if "pad" in self.values:
            return
        if self.reduction.is_sum and is_ambiguous(self.call.term, linear=True):
            self.require("notation")
        if not self.reduction.is_sum and any(is_ambiguous(factor, linear=False) for factor in self.factors):
            self.allowed.add("notation")

    def gather_terms(self):
        """Finds each output's terms, in order, and a bound on what any order of work meets on the way."""
        call, evaluator, linear = self.call, self.evaluator, self.reduction.is_sum
        plus, _ = self.reduction.growth
        self.terms, self.free_at, self.bounds = defaultdict(list), {}, {}
        for outer in points(call, call.free):
            place = tuple(subscript.value(outer) for subscript in call.left)
            self.free_at[place], sizes = outer, []
            for inner in points(call, call.reduced):
                at = outer | inner
                self.terms[place].append(evaluator.element(call.term, at, linear))
                sizes.append(self.size(call.term, at))
                factors = [evaluator.value(factor, at, linear) for factor in self.factors]
                if any(x != x for x in factors) and self.terms[place][-1] is not ABSENT:
                    self.no_answer(among_integers=not call.float_dtype)
            if sizes:
                earlier = [self.bounds[place]] if place in self.bounds else []
                self.bounds[place] = evaluator.note(reduce(plus, earlier + sizes))

    def size(self, node, at):
        """A bound on the magnitude of a term, and of any product of some of its factors."""
        plus, times = self.reduction.growth
        if node.op in ("⊕", self.reduction.joint):
            return (plus if node.op == "⊕" else times)(*(self.size(argument, at) for argument in node.args))
        return magnitude(self.evaluator.value(node, at, self.reduction.is_sum), self.reduction.algebra.zero)

    def no_answer(self, among_integers):
        """Integers must raise. Floats have NaN, which later arithmetic may hide."""
        if among_integers:
            self.require("domain")
        self.evaluator.doubtful = True

    def judge_conversions(self):
        """`dtype=` converts the operands, so it may refuse one that does not fit."""
        if self.call.dtype is None:
            return
        for name in self.call.arrays:
            for number in self.values[name].flat:
                if self.call.float_dtype:
                    self.evaluator.note(number)
                elif encoded(self.reduction, number, self.call.dtype) is None:
                    self.allowed.add("overflow")

    def present(self, place):
        return [term for term in self.terms[place] if term is not ABSENT]

    def total(self, place):
        algebra, terms = self.reduction.algebra, self.present(place)
        return NO_ANSWER if any(term != term for term in terms) else reduce(algebra.plus, terms, algebra.zero)

    def results(self):
        """Maps each position that the call writes to its exact value and the error allowed to floats."""
        call, results = self.call, {}
        for place, at in self.free_at.items():
            value = self.total(place)
            if is_infinite(value) and (call.finaliser or call.to_float) and reduces_booleans(call):
                value = int(value > 0)
            error = 1e-13 * to_float(max(fields(self.bounds.get(place, 0))))
            if call.finaliser:
                value = self.evaluator.value(call.finaliser, at | {"_": value}) if value == value else value
                error = 0
            if call.to_float and value == value:
                value = call.to_float.function(to_float(value))
            if call.assignment == "+=" and value == value:
                old = self.reduction.admit(self.values["out"][place])
                error += 1e-13 * sum(to_float(x) for x in fields(magnitude(old, old)))
                value = self.evaluator.note(self.reduction.algebra.plus(old, value))
            if value != value:
                self.no_answer(among_integers=not call.has_floats)
            results[place] = value, error
        return results

    def store(self, results):
        call, zero = self.call, self.reduction.algebra.zero
        shape = call.shape
        if call.assignment == ":=":
            results = {place: results.get(place, (zero, 0)) for place in np.ndindex(*shape)}
        self.written = np.zeros(shape, bool)
        self.expected = tuple(np.zeros(shape, dtype) for dtype in self.dtypes)
        self.tolerance = np.zeros(shape)
        rounded = self.evaluator.largest > EXACT_IN_FLOATS and (
            call.float_dtype or (call.has_floats and call.finaliser)
        )
        for place, (value, error) in results.items():
            self.written[place] = True
            if value != value or rounded:
                self.tolerance[place] = inf
                continue
            for field, (number, dtype) in enumerate(zip(fields(value), self.dtypes, strict=True)):
                stored = encoded(self.reduction, number, dtype, field)
                if stored is None:
                    self.require("overflow")
                    continue
                self.expected[field][place] = stored
                if dtype.kind == "f" and not is_infinite(stored):
                    self.tolerance[place] = max(self.tolerance[place], error + 1e-13 * abs(stored))
                if call.dtype is not None and not call.to_float:
                    self.judge_by_way_of(call.dtype, number)

    def judge_by_way_of(self, dtype, number):
        if encoded(self.reduction, number, dtype) is None:
            self.allowed.add("overflow")

    def winners(self, place):
        """The positions among an output's terms that arg may give: none means -1."""
        total, zero = self.total(place), self.reduction.algebra.zero
        if total == zero:  # the zeros of the reducers that have an arg are infinite
            return []
        best = [position for position, term in enumerate(self.terms[place]) if term == total]
        is_network = len(operands_of(self.call.term, self.call.term.op)) > 2
        return best if is_network else best[:1]

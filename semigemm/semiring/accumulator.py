"""The accumulator: all that a kernel knows of a reduction.

Sums, extrema, log-sum-exp, tuples and arg differ only in these expressions, so a kernel has no case for
any of them.
"""

from collections.abc import Callable
from dataclasses import dataclass

from semigemm.scalar.build import all_of, any_of, apply, cast, const, substitute, where
from semigemm.scalar.expr import Expr, var, variables

Element = tuple[Expr, ...]
"""One value of a semiring: an expression for each field."""


@dataclass(frozen=True)
class Accumulator:
    """A state `s0, s1, …` and the four things done with it.

    - `init`: constants, the state of an empty reduction.
    - `step`: the state after one more term `t0, t1, …`, which is the `k`-th of the reduction. Each
      partial state must take its terms in rising order of `k`, though it may skip some.
    - `merge`: the state that combines this one with another, `o0, o1, …`, in either order.
    - `finish`: the result's fields.

    `ranked` is set for arg. The state is then that of `ranked`, followed by the `k` of the first term
    that attains it (-1 while no term has changed it), and a back end may find that `k` as it likes.
    """

    init: Element
    step: Element
    merge: Element
    finish: Element
    ranked: "Accumulator | None" = None

    @property
    def dtypes(self) -> tuple[str, ...]:
        return tuple(field.dtype for field in self.init)

    @property
    def state(self) -> Element:
        return variables("s", self.dtypes)

    @property
    def other(self) -> Element:
        return variables("o", self.dtypes)

    @property
    def position(self) -> Expr:
        """The variable `k`, which only arg reads."""
        return var("k", self.dtypes[-1] if self.ranked else "int64")

    @property
    def operation(self) -> str | None:
        """The name of the one operation that is the whole step, such as `add` or `max`, if there is one."""
        step, term = self.step[0], variables("t", self.dtypes)
        whole = len(self.step) == 1 and len(step.args) == 2 and set(step.args) == {*self.state, *term}
        return step.op if whole else None

    @property
    def is_sum(self) -> bool:
        """Whether the whole step is an addition."""
        return self.operation == "add"

    @property
    def extremum(self) -> str | None:
        """The operation `max` or `min`, if that is the whole step."""
        return self.operation if self.operation in ("max", "min") else None

    def merging(self) -> "Accumulator":
        """The accumulator whose terms are this one's partial states: the second pass of split-K."""
        terms = dict(zip(self.other, variables("t", self.dtypes), strict=True))
        return Accumulator(self.init, substitute(self.merge, terms), self.merge, self.finish)


def folding(zero: Element, plus: Callable[[Element, Element], Element]) -> Accumulator:
    """Applies `plus` to one term after another."""
    state, term, other = (variables(prefix, [field.dtype for field in zero]) for prefix in "sto")
    return Accumulator(zero, plus(state, term), plus(state, other), state)


def reducing(op: str, zero: Expr) -> Accumulator:
    """Folds one field with one operation."""
    return folding((zero,), lambda a, b: (apply(op, *a, *b),))


def log_sum_exp(dtype: str) -> Accumulator:
    """Keeps the largest term and the sum of exp(term - largest), at the cost of one exp a term."""
    peak, total = variables("s", [dtype] * 2)

    def including(other_peak: Expr, other_total: Expr | None) -> Element:
        # Equal infinities have a NaN difference; their weights are equal.
        gap = apply("neg", apply("abs", apply("sub", other_peak, peak)))
        ratio = where(apply("eq", other_peak, peak), 1, apply("decay", gap))
        rises = apply("add", apply("mul", total, ratio), other_total or 1)
        stays = apply("add", total, apply("mul", other_total, ratio) if other_total else ratio)
        return apply("max", peak, other_peak), where(apply("lt", peak, other_peak), rises, stays)

    return Accumulator(
        init=(const(float("-inf"), dtype), const(0, dtype)),
        step=including(var("t0", dtype), None),
        merge=including(*variables("o", [dtype] * 2)),
        finish=(apply("add", peak, apply("log", total)),),
    )


def with_arg(ranked: Accumulator, index_dtype: str) -> Accumulator:
    """Adds the winner's position to a `folding` accumulator whose plus picks one of its arguments."""
    dtypes = [*ranked.dtypes, index_dtype]
    (*mine, at), (*theirs, their_at) = variables("s", dtypes), variables("o", dtypes)
    term = variables("t", ranked.dtypes)
    if ranked.extremum == "max":
        wins = apply("lt", mine[0], term[0])
    elif ranked.extremum == "min":
        wins = apply("lt", term[0], mine[0])
    else:
        wins = any_of(apply("ne", new, old) for new, old in zip(ranked.step, mine, strict=True))

    # The state with the earlier winner goes first; as an unsigned number, -1 is the latest of all.
    swap = apply("lt", cast(their_at, "u" + index_dtype), cast(at, "u" + index_dtype))
    pairs = list(zip([*mine, at], [*theirs, their_at], strict=True))
    *first, first_at = (where(swap, b, a) for a, b in pairs)
    *second, second_at = (where(swap, a, b) for a, b in pairs)
    merged = substitute(ranked.merge, dict(zip([*mine, *theirs], [*first, *second], strict=True)))
    kept = all_of(apply("eq", new, old) for new, old in zip(merged, first, strict=True))

    undefined = any_of(apply("ne", field, field) for field in mine if field.dtype.startswith("float"))
    return Accumulator(
        init=(*ranked.init, const(-1, index_dtype)),
        step=(*ranked.step, where(wins, var("k", index_dtype), at)),
        merge=(*merged, where(kept, first_at, second_at)),
        finish=(*mine, where(undefined, -1, at)),
        ranked=ranked,
    )

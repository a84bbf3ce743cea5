"""The traits of a semiring: the facts about its plus and times that the rest of the compiler asks for.

They are read from the traced functions and never from a name, so a user's semiring has the same traits as
the built-in one that it resembles. Whether plus is selective or idempotent depends on the dtypes too, so
an `Algebra` answers that.
"""

import cmath
import math
from dataclasses import dataclass

from semigemm.semiring.laws import Functions


@dataclass(frozen=True)
class Traits:
    """What kind of semiring this is.

    `plus` and `times` name the row of `scalar.operations` that is the whole function, if one is. They are
    keys for tables, such as that of the signs in a formula. To decide something, ask a property.

    >>> import semigemm as sg
    >>> traits = sg.Semiring("mine", max, lambda a, b: b + a, -math.inf, 0).traits
    >>> traits.is_tropical, traits.is_sum, traits.has_finite_zero
    (True, False, False)
    """

    plus: str | None
    times: str | None
    zero: tuple[complex, ...]
    adds_fields: bool  # whether plus is ordinary addition, of numbers or of each field of a tuple

    @classmethod
    def of(cls, functions: Functions) -> "Traits":
        plus, count = functions.plus, len(functions.zero)
        adds_fields = all(
            result.op == "add" and set(result.args) == set(plus.arguments[at::count])
            for at, result in enumerate(plus.results)
        )
        return cls(plus.operation, functions.times.operation, tuple(functions.zero), adds_fields)

    @property
    def is_sum(self) -> bool:
        """Whether plus is ordinary addition."""
        return self.plus == "add"

    @property
    def is_product(self) -> bool:
        """Whether plus is ordinary multiplication, as under the reducer `(*)`."""
        return self.plus == "mul"

    @property
    def is_log_sum(self) -> bool:
        """Whether plus is log(exp(a) + exp(b))."""
        return self.plus == "logaddexp"

    @property
    def is_extremum(self) -> bool:
        """Whether plus is a max or a min."""
        return self.plus in ("max", "min")

    @property
    def is_conjunction(self) -> bool:
        """Whether plus is `&`, of booleans or of bits."""
        return self.plus == "and"

    @property
    def is_disjunction(self) -> bool:
        """Whether plus is `|`, of booleans or of bits."""
        return self.plus == "or"

    @property
    def times_is_sum(self) -> bool:
        """Whether times is ordinary addition."""
        return self.times == "add"

    @property
    def times_is_product(self) -> bool:
        """Whether times is ordinary multiplication."""
        return self.times == "mul"

    @property
    def times_is_power(self) -> bool:
        """Whether times raises one argument to the power of the other."""
        return self.times == "pow"

    @property
    def is_plus_times(self) -> bool:
        """Whether this is ordinary arithmetic."""
        return self.is_sum and self.times_is_product

    @property
    def is_tropical(self) -> bool:
        """Whether this is max-plus or min-plus, with an infinite zero."""
        return self.times_is_sum and (self.plus, self.zero) in (("max", (-math.inf,)), ("min", (math.inf,)))

    @property
    def has_finite_zero(self) -> bool:
        """Whether the zero, or a tuple's first field of it, is an ordinary number."""
        return cmath.isfinite(self.zero[0])

    @property
    def refuses_negatives(self) -> bool:
        """Whether elements must not be negative: a negative factor reverses the order that plus goes by."""
        return self.is_extremum and self.times_is_product

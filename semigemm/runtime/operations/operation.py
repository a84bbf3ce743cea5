"""What every operation has."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from functools import cached_property, wraps
from typing import Any, NamedTuple, TypeVar, cast

from semigemm.problem.graph import Graph
from semigemm.problem.operands import Array
from semigemm.runtime.bound import Bound
from semigemm.runtime.stage import CONTRACTION, Method

Function = TypeVar("Function", bound=Callable[..., Any])


class Solver(NamedTuple):
    """Statements that have no gradient, as those of a closure or of a walk. Their outputs are constants."""

    graph: Graph
    method: Method = CONTRACTION
    must_check: bool = False  # whether it looks at the data even under `check=False`


class Form(NamedTuple):
    """One way to compute an operation's outputs, which are the graph's. The solver runs first."""

    graph: Graph
    solver: Solver | None = None
    large: int | None = None  # the bytes above which a temporary is not stored whole


class Operation(ABC):
    """A function of contiguous arrays, which are known by their places.

    The last inputs or outputs may be a tape: what a forward pass leaves for a backward pass, to save it work.
    The other inputs determine a tape, so a derivative is taken through those, and never through the tape.
    """

    def __init__(self, bound: Bound, inputs: tuple[Array, ...], order: int = 0) -> None:
        self.bound, self.inputs = bound, inputs
        self.order = order  # how many times the call has been differentiated
        self.arguments = len(inputs)  # how many of the inputs are not a tape

    @cached_property
    def outputs(self) -> tuple[Array, ...]:
        return self.form.graph.outputs

    @cached_property
    def results(self) -> int:
        """How many of the outputs are not a tape."""
        return len(self.outputs)

    @property
    def title(self) -> str:
        return self.bound.problems[-1].title

    @cached_property
    def form(self) -> Form:
        """The form that runs."""
        return self.fastest()

    @abstractmethod
    def fastest(self) -> Form:
        """Works out `form`."""

    @abstractmethod
    def in_stages(self, wanted: frozenset[str]) -> Form:
        """A form with no tape, through which the chain rule can go to the inputs of these names."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__.lower()}: {self.title}>"


def remembered(function: Function) -> Function:
    """Keeps each result with the function's first argument, so that equal requests get one object."""

    @wraps(function)
    def call(owner: Any, *key: Hashable) -> Any:
        known = owner.__dict__.setdefault(f"results of {function.__name__}", {})
        return known[key] if key in known else known.setdefault(key, function(owner, *key))

    return cast(Function, call)

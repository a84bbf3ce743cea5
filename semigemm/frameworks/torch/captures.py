"""Has `torch.compile` compile again when a function that a statement calls would compute something else.

A graph holds the function's trace, with every value that it took from outside as a constant. So before each
run, a guard traces the function again, as a plain call does, and compares.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from torch._dynamo.guards import install_guard
from torch._dynamo.source import GlobalStateSource

from semigemm.errors import SemigemmError
from semigemm.notation.script import Script
from semigemm.runtime.arguments import Arguments
from semigemm.runtime.functions import traced
from semigemm.scalar.trace import Traced
from semigemm.semiring.definition import Semiring


@dataclass
class _Watch:
    """`source` is where Dynamo finds the function in each run. One that is made inside has none."""

    function: Any
    source: Any
    checks: list[Callable[[Any], bool]] = field(default_factory=list)

    def holds(self, function: Any) -> bool:
        """Whether this function, and the one that the graph keeps, still have the graph's trace."""
        functions = (function,) if function is self.function else (function, self.function)
        return all(check(each) for check in self.checks for each in functions)

    def add_to(self, builder: Any, guard: Any) -> None:
        code = [f"traces_alike({builder.arg_ref(guard) if self.source else 'function'})"]
        names = {"traces_alike": self.holds, "function": self.function}
        builder.add_python_lambda_leaf_guard_to_root(code, code, closure_vars=names)


_watches: list[_Watch] = []  # of the call that Dynamo is reading; it compiles in one thread at a time


def begin_call(context: Any) -> None:
    _watches.clear()


def watch(function: Any, source: Any) -> None:
    _watches.append(_Watch(function, source))


def note_traces(script: Script, semiring: Semiring | None, arguments: Arguments) -> None:
    """Tells the watches how a traced call has used their functions."""
    given = arguments.given
    for name, trace in arguments.key:
        for own in _watches if isinstance(trace, Traced) else ():
            if own.function is given[name]:
                kinds = {
                    n: x if callable(x) else () if isinstance(x, tuple) else None for n, x in given.items()
                }
                own.checks.append(partial(_traces_as, trace, script, semiring, kinds, name))


def end_call(context: Any) -> None:
    """Guards the functions that the call has traced."""
    for own in _watches:
        if own.checks:
            install_guard((own.source or GlobalStateSource()).make_guard(own.add_to))
    _watches.clear()


def _traces_as(
    trace: Any, script: Script, semiring: Semiring | None, given: Mapping[str, Any], name: str, function: Any
) -> bool:
    try:
        return bool(callable(function) and traced(script, semiring, {**given, name: function})[name] == trace)
    except SemigemmError:  # which compiling again will report
        return False

"""`Program`: a statement that has been parsed once and can be called many times."""

from collections.abc import Hashable, Mapping
from functools import lru_cache, partial
from pickle import PicklingError
from typing import Any

from semigemm.errors import HostMemoryError, NotationError
from semigemm.notation.contraction import Contraction
from semigemm.notation.statement import parse_statement
from semigemm.notation.traps import check_traps
from semigemm.planning.lengths import measured_axes
from semigemm.runtime.arguments import Arguments
from semigemm.runtime.backend import Backend
from semigemm.runtime.bound import Bound, Method, signatures_in
from semigemm.runtime.eager import eager, is_traced, untraced
from semigemm.runtime.explanation import Explanation
from semigemm.runtime.forks import imported
from semigemm.runtime.options import Options
from semigemm.runtime.repeat import Repeat, never, repeat_of
from semigemm.runtime.sliding import Offsets
from semigemm.runtime.unsized import Unsized
from semigemm.semiring.catalogue import DEFAULT, REDUCERS

_MOST_SHAPES = 64  # whose plans one program keeps


class Program:
    """Made by `compile`. Its methods take the operands by keyword, and no options.

    >>> step = sg.compile("C[i,j] := A[i,k] * B[k,j]", semiring="min_plus")
    >>> step(A=[[1.0, 5.0]], B=[[4.0], [1.0]])
    array([[5.]])
    """

    def __init__(self, statement: Contraction, options: Options, method: Method = Method()) -> None:  # noqa: B008
        if statement.reducer and options.semiring:
            message = "a reducer and semiring= cannot be used together: drop one of them"
            raise NotationError(statement.pointing(message, [statement.reducer]))
        named = REDUCERS[statement.reducer.value][0] if statement.reducer else None
        self._statement, self._options, self._method = statement, options, method
        self._semiring = named or options.semiring or DEFAULT
        check_traps(statement, self._semiring)
        self._repeat: Repeat = never
        self._bind = lru_cache(maxsize=_MOST_SHAPES)(partial(_bind, self._semiring, options, method))
        self._offsets = Offsets(statement)

    def __call__(self, /, **operands: Any) -> Any:
        """Runs the statement and returns its output."""
        if is_traced():  # as `eager` does, without its second passing of the operands
            return untraced(Program.__call__)(self, **operands)
        try:
            if (result := self._repeat(operands)) is not None:
                return result
        except MemoryError as error:
            raise HostMemoryError.of(error) from error
        arguments = Arguments(self._statement, self._semiring, operands)
        bound = self._bound(arguments)
        result = self._run(bound, arguments)
        self._repeat = bound.repeat = bound.repeat or repeat_of(bound, arguments)
        return result

    @eager
    def arg(self, /, **operands: Any) -> tuple[Any, dict[Hashable, Any]]:
        """The output, and for each reduced index an int64 array of the values that won, -1 for none."""
        values, winners = self._arg(operands)
        labels = (self._statement.labels.get(name, name) for name in self._statement.reduced)
        return values, dict(zip(labels, winners, strict=True))

    def explain(self, /, **operands: Any) -> Explanation:
        """The steps, schedules, cost and memory of a call with these operands.

        Nothing is compiled or run, except the scan that finds the shape of a scatter's new output.
        """
        arguments = Arguments(self._statement, self._semiring, operands)
        bound = self._bound(arguments).resolved(arguments)
        executable = bound.executable(bound.comparable_addresses(arguments))
        return Explanation.of(bound.problem, executable, bound.memory(executable))

    def source(self, /, **operands: Any) -> str:
        """The Numba modules that are generated for a call with these operands."""
        return self.explain(**operands).source

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles as its text and options, the semiring's traces among them."""
        for name in ("stream", "executor"):
            if getattr(self._options, name) is not None:
                raise PicklingError(f"{self!r} cannot be pickled: its {name}= belongs to this process")
        return _parsed, (self._statement.text, self._options)

    def __repr__(self) -> str:
        return f"<Program {self._statement.text!r} over {self._semiring.name}>"

    def _repr_latex_(self) -> str:
        return imported("semigemm.frameworks.display.formula").formula(self._statement, self._semiring)

    def _bound(self, arguments: Arguments, arg: bool = False) -> Bound:
        """Host arrays go to the thread's current device, which may have changed since the last call."""
        follows = self._options.device == "cuda" and _on_host(arguments.key)
        current = _backend("cuda").name if follows else None
        if self._offsets.names:
            return self._offsets.bound(arguments, self._bind, arg, current)
        return self._bind(self._statement, arguments.key, arg, current)

    def _arg(self, operands: Mapping[str, Any]) -> tuple[Any, list[Any]]:
        arguments = Arguments(self._statement, self._semiring, operands)
        return self._run(self._bound(arguments, arg=True), arguments)

    def _run(self, bound: Bound, arguments: Arguments) -> Any:
        try:
            if self._options.stream is None:
                return bound(arguments)
            with bound.streams.made_current():
                # Viewing may copy an operand, as it does a conjugated tensor, so it is redone on this stream.
                return bound(Arguments(self._statement, self._semiring, arguments.given))
        except MemoryError as error:
            raise HostMemoryError.of(error) from error


def _parsed(text: str, options: Options) -> Program:
    return Program(parse_statement(text), options)


def _bind(
    semiring: Any,
    options: Options,
    method: Method,
    statement: Contraction,
    key: Any,
    arg: bool,
    current: str | None,
) -> Bound:
    """`current` only keeps apart the plans for different devices."""
    signatures, kind = signatures_in(key).values(), Bound
    if any(signature.device == "dask" for signature in signatures):
        kind = imported("semigemm.frameworks.dask.statements").Distributed
    elif any(signature.tracked for signature in signatures):
        if options.executor is not None:
            raise NotationError("executor= records no gradients; call it under torch.no_grad(), or drop it")
        kind = imported("semigemm.frameworks.torch.call").Tracked
    bound = kind(statement, semiring, options, key, _backend, method, arg)
    return Unsized(bound, key) if measured_axes(bound.problem) else bound


def _on_host(key: Any) -> bool:
    return all(signature.device == "cpu" for signature in signatures_in(key).values())


def _backend(device: str) -> Backend:
    """Back ends are imported when first used, since Numba and CUDA take long to load."""
    kind, _, ordinal = device.partition(":")
    module = imported(f"semigemm.{kind}.backend")
    return module.get() if kind == "cpu" else module.get(int(ordinal) if ordinal else None)

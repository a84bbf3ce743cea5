"""`Program`: a text that has been parsed once and can be called many times."""

from collections.abc import Hashable, Mapping
from functools import lru_cache, partial
from pickle import PicklingError
from typing import Any

from semigemm.backends import backend_for as _backend
from semigemm.errors import DomainError, HostMemoryError, NotationError
from semigemm.notation.script import Script, parse_script
from semigemm.notation.traps import check_traps
from semigemm.passes.scatters import competing
from semigemm.problem.scripts import semiring_of
from semigemm.problem.walk import SEED
from semigemm.runtime.arguments import Arguments
from semigemm.runtime.bound import Bound, Call, Key, Request, signatures_in
from semigemm.runtime.direct import Direct, WithPaths
from semigemm.runtime.draws import count_of, seed_from
from semigemm.runtime.eager import is_compiling, one_node, recorded
from semigemm.runtime.explanation import Explanation
from semigemm.runtime.forks import imported
from semigemm.runtime.operations.template import Unbound
from semigemm.runtime.options import Options
from semigemm.runtime.repeat import Repeat, never, repeat_of
from semigemm.runtime.sliding import Offsets
from semigemm.runtime.sparse.call import SparseArguments, SparseCalls, has_sparse
from semigemm.runtime.sparse.repeat import sparse_repeat_of
from semigemm.runtime.stage import CONTRACTION, Method
from semigemm.runtime.unsized import Unsized

_MOST_SHAPES = 64  # whose plans one program keeps
_VALUES, _WINNERS = Request(), Request(arg=True)


class Program:
    """Made by `compile`. Its methods take the operands by keyword, and no options.

    >>> step = sg.compile("C[i,j] := A[i,k] * B[k,j]", semiring="min_plus")
    >>> step(A=[[1.0, 5.0]], B=[[4.0], [1.0]])
    array([[5.]])
    """

    def __init__(self, script: Script, options: Options, method: Method = CONTRACTION) -> None:
        self._check_options(script, options)
        if options.semiring and all(statement.reducer for statement in script.statements):
            message = "a reducer and semiring= cannot be used together: drop one of them"
            raise NotationError(script.pointing(message, [s.reducer for s in script.statements if s.reducer]))
        for statement in script.statements:
            check_traps(statement, semiring_of(statement, options.semiring))
        self._script, self._options, self._method = script, options, method
        self._repeat: Repeat = never
        self._repeat_arg: Repeat = never
        self._bind = lru_cache(maxsize=_MOST_SHAPES)(partial(_bind, options, method))
        self._offsets, self._sparse = Offsets(script), SparseCalls()
        self._index_names = lru_cache(partial(_index_names, script))

    def __call__(self, /, **operands: Any) -> Any:
        """Runs the statements, and returns the last one's output or what `return` names."""
        if is_compiling():  # as `one_node` does, without its second passing of the operands
            return recorded(Program.__call__, (self,), operands)
        if (result := self._repeat(operands)) is not None:
            return result
        return self._result(self._arguments(operands), _VALUES)

    @one_node
    def arg(self, /, **operands: Any) -> tuple[Any, dict[Hashable, Any]]:
        """The output, and for each index that the last statement reduces, the values that won or -1.

        Under the name of each array of a recurrence are the positions of its cells on the winning path.

        >>> text = "a[0,j] := E[0,j];  a[t,j] := a[t-1,i] * A[i,j] * E[t,j];  z := a[-1,j]"
        >>> viterbi = sg.compile(text, semiring="max_plus")
        >>> viterbi.arg(A=[[0, -1], [-1, 0]], E=[[0, -5], [0, -1], [-5, 0]])[1]["a"][:, 1]
        array([0, 0, 1])
        """
        values, winners = self._arg(operands)
        return values, self._named(winners, operands)

    @one_node
    def sample(self, size: Any = None, rng: Any = None, /, **operands: Any) -> dict[Hashable, Any]:
        """Draws `size` paths through the recurrences, each in proportion to its weight, as `arg` gives one.

        `rng` is a seed or anything else that `numpy.random.default_rng` takes.

        >>> text = "a[0,j] := E[0,j];  a[t,j] := a[t-1,i] * A[i,j] * E[t,j];  z := a[-1,j]"
        >>> sg.compile(text).sample(2, 0, A=[[0.0, 1], [1, 0]], E=[[1.0, 0], [1, 1], [1, 1]])["a"][:, :, 1]
        array([[0, 1, 0],
               [0, 1, 0]])
        """
        if size is None and "size" not in self._script.mentions:
            size = operands.pop("size", None)
        if rng is None and "rng" not in self._script.mentions:
            rng = operands.pop("rng", None)
        self._check_one_result("sample")
        arguments = self._arguments(operands)
        if not self._script.recurrent_for(arguments.given):
            raise NotationError("sample draws paths through a recurrence, and this program has none")
        request = Request(samples=count_of(size))
        arguments.scalars[SEED] = seed_from(rng, is_traced=bool(arguments.tracer))
        return self._named(self._result(arguments, request)[1], operands)

    @one_node
    def grad(self, /, *names: str, **operands: Any) -> tuple[Any, dict[str, Any]]:
        """The output, and the gradient of its sum with respect to each operand that is named.

        >>> sg.compile("s := x[i] * y[i]").grad("x", x=[1.0, 2.0], y=[3.0, 4.0])
        (np.float64(11.0), {'x': array([3., 4.])})
        """
        request = self._gradients(names)
        return self._result(self._arguments(operands), request)

    def explain(self, /, *names: str, **operands: Any) -> Explanation:
        """The steps, schedules, cost and memory of a call with these operands; with `names`, those of `grad`.

        Nothing is compiled or run, except what finds the shape of a scatter's new output.
        """
        arguments = self._arguments(operands)
        if arguments.tracer:
            raise NotationError("explain takes arrays that hold data; call it outside the traced function")
        if any(signature.device == "dask" for signature in signatures_in(arguments.key).values()):
            raise NotationError(
                "a call on Dask arrays is explained by its graph; or explain one block of each"
            )
        call = self._call(arguments, self._gradients(names) if names else _VALUES).resolved(arguments)
        direct = call if isinstance(call, Direct) else Direct(call.bound)  # the call itself keeps the plans
        return Explanation.of(direct, direct.overlaps(arguments))

    def source(self, /, **operands: Any) -> str:
        """The Numba modules that are generated for a call with these operands."""
        return self.explain(**operands).source

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles as its text and options, the semiring's traces among them."""
        for name in ("stream", "executor"):
            if getattr(self._options, name) is not None:
                raise PicklingError(f"{self!r} cannot be pickled: its {name}= belongs to this process")
        return _parsed, (self._script.text, self._options)

    def __repr__(self) -> str:
        semiring = self._options.semiring or semiring_of(self._script.statements[-1], None)
        return f"<Program {self._script.text!r} over {semiring.name}>"

    def _repr_latex_(self) -> str:
        return imported("semigemm.frameworks.display.formula").formula(self._script, self._options.semiring)

    def _check_options(self, script: Script, options: Options) -> None:
        if options.has_long_elements:  # see `networks.statements`
            message = (
                f"{options.long_elements} is for sums of products that make a new array in row-major order"
            )
            raise NotationError(f"{message}; it takes no arg, closure, power 0, out=, order= or casting=")

    def _arguments(self, operands: Mapping[str, Any]) -> Arguments:
        try:
            return Arguments(self._script, self._options.semiring, operands)
        except DomainError:  # no library views a sparse matrix, so a dense call need not look for one
            if not has_sparse(operands):
                raise
        return SparseArguments(self._script, self._options, operands)

    def _gradients(self, names: tuple[str, ...]) -> Request:
        if not names or not all(isinstance(name, str) for name in names):
            raise NotationError('grad takes the names of operands first, as in program.grad("A", A=A, B=B)')
        return Request(gradients=tuple(dict.fromkeys(self._script.aliases.get(name, name) for name in names)))

    def _result(self, arguments: Arguments, request: Request) -> Any:
        if arguments.tracer:
            adapter = imported(f"semigemm.frameworks.{arguments.tracer.framework}.traced")
            return adapter.call(Unbound(self._script, self._options, self._method, request), arguments)
        call = self._call(arguments, request)
        result = self._run(call, arguments)
        if request is _VALUES:
            self._repeat = _repeat_for(call, arguments) or self._repeat
        elif request is _WINNERS:
            self._repeat_arg = _repeat_for(call, arguments) or self._repeat_arg
        return result

    def _call(self, arguments: Arguments, request: Request) -> Call:
        """Host arrays go to the thread's current device, which may have changed since the last call."""
        follows = self._options.device == "cuda" and _on_host(arguments.key)
        current = _backend("cuda").name if follows else None
        if isinstance(arguments, SparseArguments):
            return self._sparse.call(
                arguments, request, lambda key: self._bind(self._script, key, request, current)
            )
        if self._offsets.names:
            return self._offsets.call(arguments, self._bind, request, current)
        return self._bind(self._script, arguments.key, request, current)

    def _arg(self, operands: Mapping[str, Any]) -> tuple[Any, list[Any]]:
        if (result := self._repeat_arg(operands)) is not None:
            return result
        self._check_one_result("arg")
        return self._result(self._arguments(operands), _WINNERS)

    def _check_one_result(self, method: str) -> None:
        if self._script.returns:
            message = f"{method} gives the winners of the last statement, so it takes no return"
            advice = "for a position among several results, write a statement with (argmin) or (argmax)"
            raise NotationError(self._script.pointing(message, self._script.returns[:1], advice))

    def _named(self, indices: list[Any], operands: Mapping[str, Any]) -> dict[Hashable, Any]:
        return dict(zip(self._index_names(tuple(operands)), indices, strict=True))

    def _run(self, call: Call, arguments: Arguments) -> Any:
        try:
            if self._options.stream is None:
                return call(arguments)
            with call.bound.streams.made_current():
                # Viewing may copy an operand, as it does a conjugated tensor, so it is redone on this stream.
                viewed = self._arguments(arguments.given)
                viewed.scalars = arguments.scalars
                return call(viewed)
        except MemoryError as error:
            raise HostMemoryError.of(error) from error


def _repeat_for(call: Call, arguments: Arguments) -> Repeat | None:
    """The short way through a call that has just succeeded, unless that kind of call has none."""
    if isinstance(arguments, SparseArguments):
        return sparse_repeat_of(call.resolved(arguments), arguments)
    if not isinstance(call, Direct):
        return None
    repeat: Repeat = call.repeat or repeat_of(call, arguments)
    call.repeat = repeat
    return repeat


def _parsed(text: str, options: Options) -> Program:
    return Program(parse_script(text), options)


def _bind(
    options: Options, method: Method, script: Script, key: Key, request: Request, current: str | None
) -> Call:
    """`current` only keeps apart the plans for different devices."""
    signatures = signatures_in(key).values()
    if any(signature.device == "dask" for signature in signatures):
        distributed = imported("semigemm.frameworks.dask.statements").Distributed
        return distributed(script, options, key, _backend, method, request)
    bound = Bound(script, options, key, _backend, method, request)
    if bound.unsized is not None:
        return Unsized(bound, lambda sized: _bind(options, method, sized, key, request, current))
    if any(signature.tracked for signature in signatures) and request.samples is None:
        if request.arg and bound.has_recurrence:
            return WithPaths(_bind(options, method, script, key, _VALUES, current), bound)
        return imported("semigemm.frameworks.torch.call").Tracked(bound)
    return Direct(bound)


def _index_names(script: Script, keywords: tuple[str, ...]) -> tuple[Hashable, ...]:
    """The keys of arg's indices: the last statement's reduced indices, and then the recurrent arrays."""
    last, given = script.statements[-1], [script.aliases.get(name, name) for name in keywords]
    return *(last.labels.get(name, name) for name in competing(last)), *script.recurrent_for(given)


def _on_host(key: Any) -> bool:
    return all(signature.device == "cpu" for signature in signatures_in(key).values())

"""A call with sparse operands is an ordinary call on their arrays, whose sparse results are put together."""

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache, partial
from typing import Any

from semigemm.errors import DomainError, NotationError
from semigemm.notation.script import Script
from semigemm.passes.sparse.pulling import parts_to_pull
from semigemm.problem.sparse import MissingParts, Part, Role, Sparse, values_name
from semigemm.runtime.arguments import Arguments, check_known
from semigemm.runtime.bound import Bound, Call, Key, Request, signatures_in
from semigemm.runtime.options import Options
from semigemm.runtime.sparse.structure import Structure, Untidy, format_of

_MOST_SHAPES = 64  # whose parts one program remembers


def has_sparse(operands: Mapping[str, Any]) -> bool:
    return any(format_of(value, name) for name, value in operands.items())


class SparseArguments(Arguments):
    """Arguments in which each sparse matrix is a `Sparse`, with its arrays as further operands."""

    __slots__ = ("_options", "_script", "as_passed", "structure")

    def __init__(self, script: Script, options: Options, given: Mapping[str, Any]) -> None:
        self._script, self._options, self.as_passed = script, options, given
        self._take_apart(Structure(options, may_defer=not script.recurrent_for(given)))  # a sweep trusts rows

    def tidy(self) -> None:
        """Starts over, and looks at each matrix at once, so that an untidy one is replaced by a copy."""
        scalars = self.scalars
        self._take_apart(Structure(self._options, may_defer=False))
        self.scalars = scalars | self.scalars  # a caller may have added a seed

    def _take_apart(self, structure: Structure) -> None:
        script, options, given = self._script, self._options, self.as_passed
        self.structure, operands = structure, dict(given)
        taken_apart: dict[int, tuple[Sparse, Any]] = {}  # so that a matrix under two names has one pattern
        written = {statement.target.value for statement in script.statements if statement.assignment != ":="}
        for keyword, value in given.items():
            name = script.aliases.get(keyword, keyword)
            if (matrix := format_of(value, name)) is None:
                continue
            check_known(script, name)
            if name in written:
                raise DomainError(
                    f"{name} is sparse, so it cannot be written into; write := for a new matrix"
                )
            if id(value) not in taken_apart:
                taken_apart[id(value)] = self.structure.add(matrix)
            operands[keyword], operands[values_name(name)] = taken_apart[id(value)]
            columns = Part(Role.COLUMNS, operands[keyword].pattern)
            operands[columns.name] = self.structure.part(columns)
        super().__init__(script, options.semiring, operands)
        if options.stream is not None:
            raise NotationError(
                "stream= takes no sparse matrix; make the stream the library's current one instead"
            )
        if self.tracer or any(signature.device == "dask" for signature in signatures_in(self.key).values()):
            raise DomainError(
                "a call with a sparse matrix cannot be traced by PyTorch or JAX, or take a Dask array"
            )

    def add(self, parts: Iterable[Part]) -> None:
        """Makes these parts operands too."""
        more = Arguments(self._script, None, {part.name: self.structure.part(part) for part in parts})
        self.given, self.key = {**self.given, **more.given}, (*self.key, *more.key)
        self.addresses.update(more.addresses)
        self.owners.update(more.owners)


class SparseCalls:
    """Binds a program's calls, and remembers which parts of the patterns each kind of call needs."""

    def __init__(self) -> None:
        self._needs: Callable[[Key, Request], dict[Part, None]] = lru_cache(_MOST_SHAPES)(lambda *_: {})

    def call(self, arguments: SparseArguments, request: Request, bind: Callable[[Key], Call]) -> Call:
        again = partial(self._tidied_call, arguments, request, bind)
        try:
            return _Assembling(self._bound_call(arguments, request, bind), again)
        except Untidy:
            return again()

    def _tidied_call(self, arguments: SparseArguments, request: Request, bind: Callable[[Key], Call]) -> Call:
        arguments.tidy()
        return self.call(arguments, request, bind)

    def _bound_call(self, arguments: SparseArguments, request: Request, bind: Callable[[Key], Call]) -> Call:
        needs = self._needs(arguments.key, request)
        arguments.add(list(needs))
        while True:
            try:
                call = bind(arguments.key).resolved(arguments)
                if missing_parts := _parts_for_gradients(call.bound, arguments.structure):
                    raise MissingParts(*missing_parts)
                return call
            except MissingParts as missing:
                needs.update(dict.fromkeys(missing.parts))
                arguments.add(missing.parts)


def _parts_for_gradients(bound: Bound, structure: Structure) -> list[Part]:
    """The parts that a backward pass on a GPU will read, and that the call lacks."""
    wanted = [array.name for operand in bound.wanted for array in operand.arrays]
    wanted += [name for name, signature in bound.signatures.items() if signature.tracked]
    if not wanted or bound.site.backend.scatters_in_order:
        return []
    return [
        part for part in parts_to_pull(bound.graph, wanted, structure.parts) if part.name not in bound.arrays
    ]


class _Assembling:
    """Makes a call, and gives each array of values that it returns the pattern that it belongs to."""

    def __init__(self, call: Call, again: Callable[[], Call]) -> None:
        self.bound, self._call, self._again = call.bound, call, again

    def resolved(self, arguments: Arguments) -> Call:
        assert isinstance(arguments, SparseArguments)
        try:
            arguments.structure.start_looks()()
        except Untidy:
            return self._again().resolved(arguments)
        return self._call

    def __call__(self, arguments: Arguments) -> Any:
        assert isinstance(arguments, SparseArguments)
        try:
            return self._assembled(self._result(arguments), arguments)
        except Untidy:
            again = self._again()
            self._call = again.resolved(arguments)
            return again(arguments)

    def _result(self, arguments: SparseArguments) -> Any:
        """A call runs beside the looks at its matrices, unless it writes to the user's arrays or searches."""
        bound, finish_looks = self.bound, arguments.structure.start_looks()
        if bound.given_outputs or bound.method.for_sparse:
            finish_looks()
            return self._call(arguments)
        try:
            result = self._call(arguments)
        except Exception:
            finish_looks()  # whose error comes before any that a faulty matrix has caused
            raise
        finish_looks()
        return result

    def _assembled(self, result: Any, arguments: SparseArguments) -> Any:
        bound = self.bound

        def assembled(array_name: str, value: Any, are_winners: bool = False) -> Any:
            if (sparse := bound.sparse.get(array_name)) is None:
                return value
            if are_winners:
                value = arguments.structure.format(sparse.pattern).storable(value)
            if bound.script.statements[-1].transposed:
                sparse = Sparse(sparse.pattern, not sparse.is_transposed)
            if isinstance(value, tuple):
                return type(value)(*(arguments.structure.built(sparse, field) for field in value))
            return arguments.structure.built(sparse, value)

        names, has_more = [each.arrays[0].name for each in bound.results], bound.request != Request()
        values, more = result if has_more else (result, None)
        values = type(values)(*map(assembled, names, values)) if names[1:] else assembled(names[0], values)
        if isinstance(more, dict):
            return values, {
                each.name: assembled(each.arrays[0].name, more[each.name]) for each in bound.wanted
            }
        if isinstance(more, list):
            return values, [
                assembled(array.name, value, are_winners=True)
                for array, value in zip(bound.winners, more, strict=False)
            ]
        return values

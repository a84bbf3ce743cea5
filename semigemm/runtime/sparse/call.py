"""A call with sparse operands is an ordinary call on their arrays, whose sparse results are put together."""

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any

from semigemm.errors import DomainError, NotationError
from semigemm.notation.script import Script
from semigemm.problem.sparse import MissingParts, Part, Role, Sparse, values_name
from semigemm.runtime.arguments import Arguments, check_known
from semigemm.runtime.bound import Call, Key, Request, signatures_in
from semigemm.runtime.options import Options
from semigemm.runtime.sparse.structure import Structure, format_of

_MOST_SHAPES = 64  # whose parts one program remembers


def has_sparse(operands: Mapping[str, Any]) -> bool:
    return any(format_of(value, name) for name, value in operands.items())


class SparseArguments(Arguments):
    """Arguments in which each sparse matrix is a `Sparse`, with its arrays as further operands."""

    __slots__ = ("_script", "structure")

    def __init__(self, script: Script, options: Options, given: Mapping[str, Any]) -> None:
        self.structure, self._script, operands = Structure(options), script, dict(given)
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
        needs = self._needs(arguments.key, request)
        arguments.add(list(needs))
        while True:
            try:
                return _Assembling(bind(arguments.key).resolved(arguments))
            except MissingParts as missing:
                needs.update(dict.fromkeys(missing.parts))
                arguments.add(missing.parts)


class _Assembling:
    """Makes a call, and gives each array of values that it returns the pattern that it belongs to."""

    def __init__(self, call: Call) -> None:
        self.bound, self._call = call.bound, call

    def resolved(self, arguments: Arguments) -> Call:
        return self._call

    def __call__(self, arguments: Arguments) -> Any:
        assert isinstance(arguments, SparseArguments)
        bound, result = self.bound, self._call(arguments)

        def assembled(array_name: str, value: Any) -> Any:
            if (sparse := bound.sparse.get(array_name)) is None:
                return value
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
            return values, list(map(assembled, [array.name for array in bound.winners], more))
        return values

"""A script bound to the signatures of its operands: its graph, where it runs, and what it returns."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple, Protocol

from semigemm.errors import DomainError, NotationError, ShapeError
from semigemm.notation.contraction import Contraction
from semigemm.notation.script import Script
from semigemm.passes.scatters import with_winners_of_scatter
from semigemm.passes.sharing import shared
from semigemm.problem.graph import Graph, Leaf
from semigemm.problem.operands import Array, Operand, arrays_of
from semigemm.problem.problem import Problem
from semigemm.problem.recurrence import Recurrence
from semigemm.problem.scripts import BoundScript, Result, bind_script, semiring_of
from semigemm.runtime import layouts
from semigemm.runtime.arguments import Arguments, Fields, check_known
from semigemm.runtime.autocast import autocast_dtype
from semigemm.runtime.backend import Backend, Frame
from semigemm.runtime.libraries.base import Signature
from semigemm.runtime.options import Options
from semigemm.runtime.placement import Streams, backend_of, common_device
from semigemm.runtime.results import named_results
from semigemm.runtime.sampling import LawCheck
from semigemm.runtime.scalars import ScalarConverter
from semigemm.runtime.sparse.binding import bind_with_sparse
from semigemm.runtime.stage import Method, Site
from semigemm.runtime.walking import with_walk
from semigemm.scalar import dtypes
from semigemm.semiring.definition import pack

Key = tuple[tuple[str, Hashable], ...]


class Request(NamedTuple):
    """What a call returns beside its values: the winners, the gradients of some operands, or samples."""

    arg: bool = False
    gradients: tuple[str, ...] = ()
    samples: int | None = None

    @property
    def has_indices(self) -> bool:
        return self.arg or self.samples is not None


class Call(Protocol):
    """A way to run a bound script. It holds no array."""

    bound: "Bound"

    def __call__(self, arguments: Arguments) -> Any:
        """The values, paired with whatever else is requested."""

    def resolved(self, arguments: Arguments) -> "Call":
        """The call that does the work for these very arguments, which it may point elsewhere."""


def signatures_in(key: Key) -> dict[str, Signature]:
    """Every array of a call, by its name in the frame."""
    pairs = (
        pair for entry in key for pair in (entry[1].signatures if isinstance(entry[1], Fields) else [entry])
    )
    return {name: described for name, described in pairs if isinstance(described, Signature)}


class Bound:
    """Raises as it is made if the operands do not fit the script.

    The graph's outputs are the arrays of the results, the winners if those are requested, and then any other
    arrays that are written into.
    """

    def __init__(
        self,
        script: Script,
        options: Options,
        key: Key,
        backend_for: Callable[[str], Backend],
        method: Method,
        request: Request,
    ) -> None:
        script.check_given(name for name, _ in key)
        for name, _ in key:
            check_known(script, name)
        self.script, self.options, self.key, self.method, self.request = script, options, key, method, request
        self.signatures = signatures_in(key)
        tuples = {
            part: name for name, entry in key if isinstance(entry, Fields) for part, _ in entry.signatures
        }
        self.arrays = {
            name: Array(name, s.dtype, s.shape, s.strides, field_of=tuples.get(name, ""))
            for name, s in self.signatures.items()
        }

        # 1. Where it runs.
        self.given_outputs = self._given_outputs()
        device = common_device(self.signatures)
        backend = backend_of(device, options, backend_for)
        self.streams = Streams(self.signatures, self.given_outputs, backend, options.stream)
        self.site = Site(device, backend, backend_for, self.streams.library, options, self.arrays)

        # 2. Its statements.
        operands = {name: self._operand(name, described) for name, described in key}
        binding = bind_with_sparse(self._bound, operands, self.site, method, request.has_indices)
        bound, self._operands, self.sparse, laws = binding
        self.statements = bound.statements
        self.problems = tuple(
            p for s in self.statements for p in (s.pieces if isinstance(s, Recurrence) else [s])
        )
        self.convert = ScalarConverter(script, self.problems)
        self.unsized = bound.unsized
        if self.unsized is not None:  # see `runtime.unsized`
            return

        # 3. What it returns.
        names = [node.value for node in script.returns or [script.statements[-1].target]]
        self.results = [bound.results[name] for name in names]
        self.winners: tuple[Array, ...] = ()
        if request.arg and not self.has_recurrence:
            assert isinstance(bound.last, Problem)
            self.winners = method.winners(bound.last)
        self.wanted = [self._wanted(name) for name in request.gradients]
        returned = (*(array for result in self.results for array in result.arrays), *self.winners)
        written = (
            array for problem in self.problems if problem.assignment != ":=" for array in problem.outputs
        )
        graph = bound.graph((*returned, *set(written).difference(returned)))
        self.as_written = graph
        self.graph: Graph = shared(graph) if len(self.statements) > 1 else graph
        if request.has_indices and self.has_recurrence:
            names = script.recurrent_for(self._operands)
            traced, self.winners = with_walk(self.graph, script, options.semiring, names, request.samples)
            values, others = traced.outputs[: len(returned)], traced.outputs[len(returned) :]
            self.graph = replace(traced, outputs=(*values, *self.winners, *others))
        self._laws = [check for p in self.problems if (check := LawCheck(p, options.check, laws)).is_due]
        self._check_axes()

    @property
    def has_recurrence(self) -> bool:
        return any(isinstance(statement, Recurrence) for statement in self.statements)

    def check_laws(self, arguments: Arguments) -> None:
        """Reads a few of the operands' elements where they lie, after the work queued on their streams."""

        def check(stream: int) -> None:
            frame = Frame(arguments.addresses, arguments.scalars, stream, self.streams.allocator(stream))
            self.check_laws_in(frame, self.site)

        if self._laws:
            self.streams.run(check, arguments.owners)

    def check_laws_in(self, frame: Frame, site: Site) -> None:
        """The same, for operands that are in a frame."""
        for laws in self._laws:
            laws(self.arrays, frame, None if site.device == "cpu" else site.backend)
        self._laws = []

    def returned(self, outputs: Sequence[Any]) -> Any:
        """What the call returns, given an array for each of the graph's outputs and then each gradient."""
        if self.script.statements[-1].transposed:
            outputs = [self.site.library.transposed(array) for array in outputs]
        rest = iter(outputs)
        values = [pack(result.fields, list(islice(rest, len(result.arrays)))) for result in self.results]
        value = named_results([result.name for result in self.results], values) if values[1:] else values[0]
        if self.request.has_indices:
            return value, list(islice(rest, len(self.winners)))
        if not self.request.gradients:
            return value
        return value, {
            wanted.name: pack(wanted.fields, list(islice(rest, len(wanted.arrays)))) for wanted in self.wanted
        }

    def given_array(self, name: str, arguments: Arguments) -> Any:
        """The user's own array that is written into under this name."""
        keyword, field = self.given_outputs[name]
        given = arguments.given[keyword]
        return given[field] if isinstance(given, tuple) else given

    def _given_outputs(self) -> dict[str, tuple[str, int]]:
        """For each array that is written into, its keyword and its place in that keyword's tuple."""
        described, found = dict(self.key), {}
        for target in (s.target for s in self.script.statements if s.assignment != ":="):
            entry = ((target.value, described.get(target.value)),)
            for field, (name, signature) in enumerate(signatures_in(entry).items()):
                if not signature.writable:
                    causes = (
                        "it is read-only, immutable, a list, or an inference tensor outside inference mode"
                    )
                    advice = "write := or drop out= for a new array, and use it as in y.at[…].set(new)"
                    notes = [advice] if signature.library.framework == "jax" else []
                    raise DomainError(
                        self.script.pointing(f"{name} is not a writable array: {causes}", [target], *notes)
                    )
                found[name] = target.value, field
        return found

    def _operand(self, name: str, described: Any) -> Operand:
        if isinstance(described, Fields):
            return [self._operand(*pair) for pair in described.signatures]  # type: ignore[misc]
        if not isinstance(described, Signature):
            return described
        return layouts.packed(self.arrays[name]) if self.site.staged else self.arrays[name]

    def _bound(self, operands: Mapping[str, Operand]) -> BoundScript:
        options = self.options
        bound = bind_script(
            self.script, operands, options.semiring, self._dtype, options.pad, self.request.arg
        )
        bound = with_winners_of_scatter(bound, self.script.statements[-1])
        return bound._replace(statements=tuple(map(self._ordered, bound.statements)))

    def _dtype(self, statement: Contraction) -> str | None:
        semiring = semiring_of(statement, self.options.semiring)
        return self.options.dtype or autocast_dtype(statement, semiring, self.signatures)

    def _ordered(self, problem: Leaf) -> Leaf:
        """`optimize=` is for a lone statement, or for a program's networks."""
        if isinstance(problem, Recurrence):
            return problem
        if self.options.is_step:
            return replace(
                problem, shared=True, title=f"a step of the network over {problem.algebra.semiring.name}"
            )
        applies = len(self.script.statements) == 1 or len(problem.factors) > 2
        return replace(problem, optimize=self.options.optimize) if applies else problem

    def _wanted(self, name: str) -> Result:
        """The arrays of an operand whose gradient is requested."""
        arrays = arrays_of(self._operands[name]) if name in self._operands else []
        if not arrays:
            known = ", ".join(key for key, operand in self._operands.items() if arrays_of(operand))
            advice = "for a number, pass a 0-d array" if name in self._operands else f"the arrays are {known}"
            raise NotationError(f"grad needs the names of array operands, and {name} is not one; {advice}")
        if self.given_outputs or len(self.results) > 1:
            raise NotationError("grad needs one new output, so it takes no =, += or return of several names")
        for array in (*arrays, max(self.results[0].arrays, key=lambda array: dtypes.kind(array.dtype))):
            if dtypes.kind(array.dtype) < 2:
                what = array.name if array in arrays else "the output"
                raise DomainError(f"{what} is {array.dtype}, which has no gradient")
        fields = self.options.semiring.fields if self.options.semiring else None
        return Result(name, fields, tuple(arrays))

    def _check_axes(self) -> None:
        library = self.site.library
        for result in self.results:
            if (axes := len(result.arrays[0].shape)) > library.most_axes:
                most = f"an array of {library.name} has at most {library.most_axes}"
                message = f"the output has {axes} axes, and {most}"
                target = next(s.target for s in self.script.statements if s.target.value == result.name)
                raise ShapeError(self.script.pointing(message, [target]))

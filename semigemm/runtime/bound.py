"""A statement bound to the signatures of its operands: everything that warm calls reuse."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any, NamedTuple

from semigemm.errors import DomainError, ShapeError
from semigemm.notation.contraction import Contraction
from semigemm.planning.output import arg_outputs
from semigemm.planning.plan import Plan, Settings
from semigemm.planning.planner import plan
from semigemm.problem.bind import bind
from semigemm.problem.bounding import bounded
from semigemm.problem.operands import Array, Operand, size_of
from semigemm.problem.problem import Problem
from semigemm.runtime import fitting, layouts, mappings, staging
from semigemm.runtime.arguments import Arguments, Fields, check_known
from semigemm.runtime.autocast import autocast_dtype
from semigemm.runtime.backend import Backend, Frame, Target
from semigemm.runtime.executable import Executable
from semigemm.runtime.libraries.base import Signature
from semigemm.runtime.options import Options
from semigemm.runtime.overlap import OverlapFinder, Overlaps
from semigemm.runtime.placement import Streams, backend_of, common_device
from semigemm.runtime.sampling import LawCheck
from semigemm.runtime.scalars import ScalarConverter
from semigemm.semiring.definition import Semiring, pack
from semigemm.semiring.laws import Law


class Method(NamedTuple):
    """How a problem is planned, and the arrays that its arg form returns beside the values."""

    plan: Callable[[Problem, Settings], Plan] = plan
    winners: Callable[[Problem], tuple[Array, ...]] = arg_outputs
    laws: tuple[Law, ...] = ()  # that the plan relies on, beyond those of the problem itself


def signatures_in(key: tuple[tuple[str, Hashable], ...]) -> dict[str, Signature]:
    """Every array of a call, by its name in the frame."""
    pairs = (
        pair for entry in key for pair in (entry[1].signatures if isinstance(entry[1], Fields) else [entry])
    )
    return {name: described for name, described in pairs if isinstance(described, Signature)}


class Bound:
    """Raises as it is made if the operands do not fit the statement. It holds no array."""

    def __init__(
        self,
        statement: Contraction,
        semiring: Semiring,
        options: Options,
        key: tuple[tuple[str, Hashable], ...],
        backend_for: Callable[[str], Backend],
        method: Method,
        arg: bool,
    ) -> None:
        for name, _ in key:
            check_known(statement, name)
        self.statement, self.semiring, self.options = statement, semiring, options
        self.method, self.arg, self.backend_for = method, arg, backend_for
        self.signatures = signatures_in(key)
        self.device = common_device(self.signatures)
        self.backend = backend_of(self.device, options, backend_for)
        self.staged = self.device == "cpu" and not self.backend.shares_host_memory
        self.arrays = {name: Array(name, s.dtype, s.shape, s.strides) for name, s in self.signatures.items()}
        for name, signature in self.signatures.items() if statement.assignment != ":=" else ():
            if name.partition(".")[0] == statement.target.value and not signature.writable:
                causes = "it is read-only, immutable, a list, or an inference tensor outside inference mode"
                message = f"{name} is not a writable array: {causes}"
                raise DomainError(statement.pointing(message, [statement.target]))
        dtype = options.dtype or autocast_dtype(statement, semiring, self.signatures)
        operands = {name: self._operand(name, described) for name, described in key}
        self.problem = bounded(
            bind(statement, operands, semiring, dtype, options.pad, arg), options.check, arg
        )
        self.winners = method.winners(self.problem) if arg else ()
        self.given_outputs = (
            () if statement.assignment == ":=" else tuple(a.name for a in self.problem.outputs)
        )
        self.new_outputs = (*self.problem.outputs * (not self.given_outputs), *self.winners)
        self.streams = Streams(self.signatures, self.given_outputs, self.backend, options.stream)
        self.library = self.streams.library
        if (axes := len(self.problem.outputs[0].shape)) > (most := self.library.most_axes):
            message = f"the output has {axes} axes, and an array of {self.library.name} has at most {most}"
            raise ShapeError(statement.pointing(message, [statement.target]))
        self.repeat: Callable[[Mapping[str, Any]], Any] | None = None  # see `runtime.repeat`
        self._convert = ScalarConverter(statement, self.problem)
        self._laws = LawCheck(self.problem, options.check, method.laws)
        self._overlaps = OverlapFinder(self.arrays, self.given_outputs, self.staged)
        self._executables: dict[Overlaps, Executable] = {}

    def __call__(self, arguments: Arguments) -> Any:
        """The values; with arg, paired with the winners."""
        executable = self.executable(self.comparable_addresses(arguments))
        if not executable.fits:
            fitting.require(self, self.memory(executable), sliced=bool(executable.division))
        self._convert(arguments.scalars)
        if self._laws.is_due:
            self._check_laws(arguments)
        try:
            made, stream = self.streams.run(partial(self._run, executable, arguments), arguments.owners)
        except KeyboardInterrupt as interrupt:
            if self.given_outputs:
                interrupt.add_note(
                    f"semigemm was stopped, and {self.statement.target.value} may be partly written"
                )
            raise
        return self._results(arguments, [self.library.result(array, stream) for array in made])

    def resolved(self, arguments: Arguments) -> "Bound":
        """The call to plan and run: this one, but see `runtime.sliding` and `runtime.unsized`."""
        return self

    @property
    def is_simple(self) -> bool:
        """Whether a call only makes one new array and runs the plan, on one library's current stream."""
        plain = not (self.given_outputs or self.arg or self.semiring.fields or self.statement.transposed)
        direct = bool(self.signatures) and not self.staged and self.options.executor is None
        return type(self) is Bound and plain and direct and self.streams.is_simple

    def comparable_addresses(self, arguments: Arguments) -> Mapping[str, int]:
        """Addresses from which to tell what overlaps the output. Kernels cannot use them."""
        if not self.given_outputs or self.device != "cpu":
            return arguments.addresses
        return mappings.comparable(arguments.addresses, arguments.owners, self.given_outputs)

    def executable(self, addresses: Mapping[str, int]) -> Executable:
        """The plan for operands at these addresses, which matter only where they overlap the output."""
        overlaps = self._overlaps(addresses)
        if overlaps not in self._executables:
            options, target = self.options, Target(self.backend, self.options.preferences)
            settings = Settings(
                target, options.check, self.arg, options.optimize, options.memory_limit, *overlaps
            )
            whole = Executable(self.method.plan(self.problem, settings), *target)
            if not (fitted := fitting.fitted(self, whole, settings)).fits:
                return fitted  # not kept, since more memory may be free next time
            self._executables[overlaps] = fitted
        return self._executables[overlaps]

    def memory(self, executable: Executable) -> int:
        """The most bytes that a call adds to the device's use, new outputs included."""
        if executable.takes_host_arrays:
            return executable.temporary_memory()
        copies = sum(layouts.stored_size(array) for array in self.arrays.values() if self.staged)
        return copies + size_of(self.new_outputs) + executable.temporary_memory()

    def _check_laws(self, arguments: Arguments) -> None:
        """Reads the operands where they lie, after the work that is queued on their streams."""

        def check(stream: int) -> None:
            frame = Frame(arguments.addresses, arguments.scalars, stream, self.streams.allocator(stream))
            self._laws(self.arrays, frame, None if self.device == "cpu" else self.backend)

        self.streams.run(check, arguments.owners)

    def _run(self, executable: Executable, arguments: Arguments, stream: int) -> list[Any]:
        """Makes the new outputs, and runs the plan."""
        addresses, made = arguments.addresses, []
        for array in self.new_outputs:
            owner, addresses[array.name] = self.library.empty(array.shape, array.dtype, self.device)
            made.append(owner)
        allocate, allow_reordering = self.streams.allocator(stream), self.library.allow_reordering
        frame = Frame(addresses, arguments.scalars, stream, allocate, arguments.owners, allow_reordering)
        if self.staged and not executable.takes_host_arrays:
            outputs = (*map(self.arrays.__getitem__, self.given_outputs), *self.new_outputs)
            staging.run(executable, frame, list(self.arrays.values()), outputs)
        else:
            executable(frame)
        return made

    def _results(self, arguments: Arguments, made: list[Any]) -> Any:
        made = [self.library.transposed(array) for array in made] if self.statement.transposed else made
        values, winners = made[: len(made) - len(self.winners)], made[len(made) - len(self.winners) :]
        if self.given_outputs:
            given = arguments.given[self.statement.target.value]
            values = list(given) if isinstance(given, tuple) else [given]
            for name, array in zip(self.given_outputs, values, strict=True):
                self.signatures[name].library.written(array, arguments.owners[name])
        result = pack(self.semiring.fields, values)
        return (result, winners) if self.arg else result

    def _operand(self, name: str, described: Any) -> Operand:
        if isinstance(described, Fields):
            return [self._operand(*pair) for pair in described.signatures]  # type: ignore[misc]
        if not isinstance(described, Signature):
            return described
        return layouts.packed(self.arrays[name]) if self.staged else self.arrays[name]

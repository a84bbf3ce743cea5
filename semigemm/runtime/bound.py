"""A statement bound to the signatures of its operands: everything that warm calls reuse."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any, NamedTuple

from semigemm.errors import DeviceError, DomainError, IntegerOverflowError
from semigemm.notation.contraction import Contraction
from semigemm.planning.output import arg_outputs
from semigemm.planning.plan import Plan, Settings
from semigemm.planning.planner import plan
from semigemm.problem.bind import bind
from semigemm.problem.operands import Array, Operand
from semigemm.problem.problem import Problem
from semigemm.runtime import fitting, staging
from semigemm.runtime.arguments import Arguments, Fields, check_known
from semigemm.runtime.backend import Backend, Frame, Target
from semigemm.runtime.executable import Executable
from semigemm.runtime.libraries.base import Library, Signature, wait
from semigemm.runtime.libraries.numpy import NUMPY
from semigemm.runtime.options import Options
from semigemm.scalar import dtypes
from semigemm.scalar.build import convert
from semigemm.scalar.expr import walk
from semigemm.semiring.definition import Semiring, pack

Overlaps = tuple[frozenset[str], frozenset[str]]
_APART: Overlaps = frozenset(), frozenset()


class Method(NamedTuple):
    """How a problem is planned, and the arrays that its arg form returns beside the values."""

    plan: Callable[[Problem, Settings], Plan] = plan
    winners: Callable[[Problem], tuple[Array, ...]] = arg_outputs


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
        self.statement, self.semiring, self.options, self.method, self.arg = (
            statement,
            semiring,
            options,
            method,
            arg,
        )
        self.signatures = signatures_in(key)
        self.device = _common_device(self.signatures)
        self.backend, self.backend_for = self._backend(backend_for), backend_for
        self.staged = self.device == "cpu" and not self.backend.shares_host_memory
        self.arrays = {name: Array(name, s.dtype, s.shape, s.strides) for name, s in self.signatures.items()}
        for name, signature in self.signatures.items() if statement.assignment != ":=" else ():
            if name.partition(".")[0] == statement.target.value and not signature.writable:
                message = f"{name} is not a writable array: it is read-only, immutable or a list"
                raise DomainError(statement.pointing(message, [statement.target]))
        self.problem = bind(
            statement, {name: self._operand(name, d) for name, d in key}, semiring, options.dtype
        )
        self.winners = method.winners(self.problem) if arg else ()
        self.given_outputs = (
            () if statement.assignment == ":=" else tuple(a.name for a in self.problem.outputs)
        )
        self.new_outputs = (*self.problem.outputs * (not self.given_outputs), *self.winners)
        # The result belongs to the output's library, or else to the first that is not NumPy.
        names = sorted(
            self.signatures, key=lambda n: (n not in self.given_outputs, self.signatures[n].library is NUMPY)
        )
        self._leader = names[0] if names else ""
        self.library: Library = self.signatures[self._leader].library if names else NUMPY
        self.library = self.library.served_by(self.backend)
        self._followers = [n for n in names if not self.library.shares_stream(self.signatures[n].library)]
        self._waits = self.device != "cpu" and not all(
            signature.library.follows_streams for signature in self.signatures.values()
        )
        self._is_plain = not (self.given_outputs or arg or semiring.fields or statement.transposed)
        self._scalars = _scalar_dtypes(self.problem)
        self._ranges = {name: staging.byte_range(array) for name, array in self.arrays.items()}
        self._executables: dict[Overlaps, Executable] = {}
        self.repeat: Callable[[Mapping[str, Any]], Any] | None = None  # see `runtime.repeat`

    def __call__(self, arguments: Arguments) -> Any:
        """The values; with arg, paired with the winners."""
        if self.device == "cpu":
            stream = self.options.stream or 0
            return self._run(arguments, stream, partial(self.backend.allocate, stream=stream))
        owners, chosen = arguments.owners, self.options.stream
        stream = self.library.stream(owners[self._leader], self.device) if chosen is None else chosen
        others = {self.signatures[n].library.stream(owners[n], self.device) for n in self._followers} - {
            stream
        }
        for other in others:
            self.backend.order(other, stream)
        if not self.library.has_pool:
            result = self._run(arguments, stream, partial(self.backend.allocate, stream=stream))
        elif chosen is None:
            result = self._run(arguments, stream, self.allocate)
        else:
            with self.library.using(stream, self.device):
                result = self._run(arguments, stream, self.allocate)
        for other in others:
            self.backend.order(stream, other)
        return result

    @property
    def is_simple(self) -> bool:
        """Whether a call only makes one new array and runs the plan, on its one library's current stream."""
        libraries = {signature.library for signature in self.signatures.values()}
        usual = libraries == {self.library} and self.library.has_pool and self.library.follows_streams
        direct = not (
            self.staged or self._followers or self.options.stream is not None or self.options.executor
        )
        return type(self) is Bound and self._is_plain and usual and direct

    def executable(self, addresses: Mapping[str, int]) -> Executable:
        """The plan for operands at these addresses, which matter only where they overlap the output."""
        overlaps = self._overlaps(addresses) if self.given_outputs else _APART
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
        copies = sum(staging.stored_size(array) for array in self.arrays.values() if self.staged)
        return copies + sum(array.nbytes for array in self.new_outputs) + executable.temporary_memory()

    def _run(self, arguments: Arguments, stream: int, allocate: Callable[[int], tuple[Any, int]]) -> Any:
        addresses, library = arguments.addresses, self.library
        executable = self.executable(addresses)
        if not executable.fits:
            fitting.require(self, self.memory(executable), sliced=bool(executable.division))
        if self._scalars:
            self._convert(arguments.scalars)
        made = []
        for array in self.new_outputs:
            owner, addresses[array.name] = library.empty(array.shape, array.dtype, self.device)
            made.append(owner)
        frame = Frame(addresses, arguments.scalars, stream, allocate, arguments.owners)
        if self.staged and not executable.takes_host_arrays:
            outputs = (*map(self.arrays.__getitem__, self.given_outputs), *self.new_outputs)
            staging.run(executable, frame, list(self.arrays.values()), outputs)
        else:
            executable(frame)
        if self._waits:
            wait(self.backend, stream)
        if self._is_plain:
            return library.result(made[0], stream)
        return self._results(arguments, [library.result(array, stream) for array in made])

    def _results(self, arguments: Arguments, made: list[Any]) -> Any:
        made = [self.library.transposed(array) for array in made] if self.statement.transposed else made
        values, winners = made[: len(made) - len(self.winners)], made[len(made) - len(self.winners) :]
        if self.given_outputs:
            given = arguments.given[self.statement.target.value]
            values = list(given) if isinstance(given, tuple) else [given]
            for name, array in zip(self.given_outputs, values, strict=True):
                self.signatures[name].library.written(array, arguments.owners[name])
        fields = self.semiring.fields
        result = pack(fields if len(values) == len(fields or ()) else None, values)
        return (result, winners) if self.arg else result

    def allocate(self, size: int) -> tuple[Any, int]:
        return self.library.empty((size,), "uint8", self.device)

    def _backend(self, backend_for: Callable[[str], Backend]) -> Backend:
        wanted = self.options.device
        if self.device != "cpu" and wanted not in (None, "cuda", self.device):
            raise DeviceError(f"the operands are on {self.device}, but device={wanted!r}; move them first")
        if self.device != "cpu" or wanted is None or isinstance(wanted, str):
            backend = backend_for(self.device if self.device != "cpu" else wanted or "cpu")
            if backend.name == "cpu" and self.options.stream is not None:
                raise DeviceError("stream= is for CUDA, but this call runs on the CPU")
            return backend
        return wanted

    def _operand(self, name: str, described: Any) -> Operand:
        if isinstance(described, Fields):
            return [self._operand(*pair) for pair in described.signatures]  # type: ignore[misc]
        if not isinstance(described, Signature):
            return described
        return staging.packed(self.arrays[name]) if self.staged else self.arrays[name]

    def _overlaps(self, addresses: Mapping[str, int]) -> Overlaps:
        overlapping, identical = [], []
        for output in self.given_outputs:
            start, (low, high) = addresses[output], self._ranges[output]
            for name, (first, end) in self._ranges.items():
                gap = addresses[name] - start
                if gap + first < high and low < gap + end and (name == output or not self.staged):
                    overlapping.append(name)
                    if not gap and self.arrays[name][1:] == self.arrays[output][1:]:
                        identical.append(name)
        return frozenset(overlapping), frozenset(name for name in identical if overlapping.count(name) == 1)

    def _convert(self, scalars: dict[str, Any]) -> None:
        for name, dtype in self._scalars:
            try:
                value = convert(scalars[name], dtype)
            except IntegerOverflowError as error:
                raise IntegerOverflowError(
                    self.statement.pointing(
                        f"{name}: {error}", [self.statement.mentions.get(name, self.statement.target)]
                    )
                ) from None
            if dtypes.is_complex(dtype):
                scalars[f"{name}.real"], scalars[f"{name}.imag"] = value.real, value.imag

    def _require_memory(self, needed: int) -> None:
        fitting.require(self, needed, sliced=False)


def _common_device(signatures: Mapping[str, Signature]) -> str:
    devices = {signature.device: name for name, signature in signatures.items()}
    if len(devices) > 1:
        places = ", ".join(f"{name} is on {device}" for device, name in devices.items())
        raise DeviceError(f"the operands must be on one device, but {places}")
    return next(iter(devices), "cpu")


def _scalar_dtypes(problem: Problem) -> list[tuple[str, str]]:
    """Each dtype that a scalar must fit."""
    terms = (expr for factor in problem.factors for expr in (*factor.element, factor.valid))
    leaves = (
        expr
        for expr in walk((*terms, *(problem.finaliser or ()), *problem.subscripts))
        if expr.op == "scalar"
    )
    return [(leaf.value, dtypes.WEAK.get(leaf.dtype, leaf.dtype)) for leaf in leaves]

"""The short way through a call whose arrays are laid out just like those of the call before."""

from collections.abc import Callable, Mapping
from typing import Any

from semigemm.errors import HostMemoryError
from semigemm.runtime.arguments import Arguments
from semigemm.runtime.backend import Frame
from semigemm.runtime.direct import Direct
from semigemm.runtime.runs import APART, Step

Repeat = Callable[[Mapping[str, Any]], Any]
"""Returns what the call does, or None if the operands are not of the kind that it was made for."""


def never(operands: Mapping[str, Any]) -> None:
    return None


def repeat_of(call: Direct, arguments: Arguments) -> Repeat:
    """For a call that has just succeeded. Only one library's plain arrays, and one new output, qualify."""
    bound, given, (step, *others) = call.bound, arguments.given, call.run.steps
    library, device = bound.site.library, bound.site.device
    is_direct = (
        bound.signatures and bound.streams.is_simple and not (bound.site.staged or bound.options.executor)
    )
    is_plain = not (
        others or bound.given_outputs or bound.results[0].fields or bound.script.statements[0].transposed
    )
    if not (is_direct and is_plain and isinstance(step, Step)):
        return never
    if step.stage.new_outputs != (*bound.results[0].arrays, *bound.winners):
        return never
    if any(arguments.owners.get(name) is not array for name, array in given.items()):
        return never
    executable, (output, *winners) = step.executable(APART), step.stage.new_outputs
    count, leader, on_host = len(given), next(iter(given)), device == "cpu"
    readers = [(name, library.reader(given[name], bound.signatures[name], name == leader)) for name in given]
    allocate = bound.streams.allocator(0)  # a library with a pool allocates for its current stream
    empty = library.maker(output.shape, output.dtype, device)
    has_winners = bound.request.has_indices
    more = [(array.name, library.maker(array.shape, array.dtype, device)) for array in winners]
    finished, is_deterministic = library.result, library.is_deterministic
    run = executable.runner

    def repeat(operands: Mapping[str, Any]) -> Any:
        if len(operands) != count:
            return None
        addresses = {}
        for name, address_of in readers:
            address = addresses[name] = address_of(operands.get(name))
            if not address:
                return None
        stream = 0 if on_host else library.stream(operands[leader], device)
        positions = {}
        try:
            result, addresses[output.name] = empty()
            for name, make in more:
                positions[name], addresses[name] = make()
            run(Frame(addresses, {}, stream, allocate, {}, is_deterministic))
        except MemoryError as error:
            raise HostMemoryError.of(error) from error
        if not has_winners:
            return finished(result, stream)
        return finished(result, stream), [finished(array, stream) for array in positions.values()]

    return repeat if executable.fits else never

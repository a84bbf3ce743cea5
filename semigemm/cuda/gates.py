"""Lets the device choose between kernels, so that the host need not wait to learn the choice.

The host queues the kernels of every branch. Each is behind a gate: it first reads the number of the branch
that an earlier kernel has chosen, and returns at once unless that is its own.
"""

import re
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import local
from typing import Any, cast

from semigemm.cuda.kernels.module import Geometry, Source
from semigemm.cuda.launch import Runner

_LENGTH, _START = re.compile(r"^WORDS = (\d+)", re.MULTILINE), "def kernel(words):\n"
_GATE = """\
    if pointer(words[{address}], "int32")[0] != words[{number}]:  # the device has chosen another branch
        return
"""


def behind_gate(source: Source) -> tuple[Source, int]:
    """The kernel with a gate, and where that gate's two words start: they come after all others."""
    length = int(_LENGTH.findall(source.text)[0])
    text = _LENGTH.sub(f"WORDS = {length + 2}", source.text, count=1)
    head, body = text.split(_START)
    return Source(
        head + _START + _GATE.format(address=length, number=length + 1) + body, source.words
    ), length


class Gate(local):
    """The branch whose kernels a thread is queueing."""

    words: tuple[int, int]

    @contextmanager
    def branch(self, address: int, number: int) -> Iterator[None]:
        """Kernels that are queued inside run only if the int32 at this address is then this number."""
        self.words = address, number
        try:
            yield
        finally:
            del self.words


class GatedRunner:
    """A `Runner` whose kernels are all behind a gate. Around another of its kind, they are behind both."""

    def __init__(self, runner: Runner, gate: Gate) -> None:
        self._runner, self._gate = runner, gate

    @classmethod
    def around(cls, runner: Runner, gate: Gate) -> Runner:
        return cast(Runner, cls(runner, gate))

    def launcher(self, source: Source, geometry: Geometry) -> Callable[[bytes, int], None]:
        gated, length = behind_gate(source)
        launch, pack = self._runner.launcher(gated, geometry), struct.Struct(f"<{8 * length}s2q").pack
        return lambda words, stream: launch(pack(words, *self._gate.words), stream)

    def read(self, *arguments: Any) -> None:
        raise AssertionError("the host cannot read what a branch may never have written")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._runner, name)

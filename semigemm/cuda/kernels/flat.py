"""The generated module of a kernel whose spec has no forms, so that its offsets are ordinary expressions."""

from collections.abc import Iterable, Mapping, Sequence

from semigemm.codegen import scalars
from semigemm.codegen.names import buffer_names
from semigemm.cuda.kernels.module import Body, Source
from semigemm.scalar.expr import Expr


class FlatModule(Body):
    """Collects the body of a kernel that takes buffers and parameters of these dtypes, and its own words.

    With no `names`, the buffers are anonymous.
    """

    def __init__(self, buffers: Sequence[str], parameters: Sequence[str], names: Sequence[str]) -> None:
        super().__init__()
        self._buffer_dtypes, self._parameter_dtypes = buffers, parameters
        self._names = buffer_names(names or [f"x{at}" for at in range(len(buffers))])
        self._buffers: set[int] = set()
        self._parameters: set[int] = set()
        self._passages = 0

    def buffer(self, number: int) -> str:
        """Declares that the body uses a buffer, and gives the name of the pointer to it."""
        self._buffers.add(number)
        return self._names[number]

    def values(self, roots: Iterable[Expr], known: Mapping[Expr, str] | None = None) -> list[str]:
        self._passages += 1
        return scalars.emit(self, roots, known or {}, self._spell, f"v{self._passages}_")

    def _spell(self, expr: Expr, args: list[str]) -> str:
        if expr.op == "load":
            return f"{self.buffer(expr.value)}[{args[0]}]"
        if expr.op == "parameter":
            self._parameters.add(expr.value)
            return f"p{expr.value}"
        if expr.dtype == "int64" and expr.op in ("add", "sub", "mul"):
            args = [f"uint64({arg})" for arg in args]  # Numba tells LLVM that signed arithmetic never wraps
        return str(expr.value) if expr.op == "var" else scalars.spell(expr, args)

    def finished(self, threads: int, heading: str, resident: int = 1) -> Source:
        """The kernel keeps to as few registers as let so many blocks be `resident` at once."""
        buffers, parameters = self._buffer_dtypes, self._parameter_dtypes
        first = len(buffers) + len(parameters)
        out = self._opening(heading, first + len(self._words), threads, resident)
        with out.block("def kernel(words):"):
            for at in sorted(self._buffers):
                out(f'{self._names[at]} = pointer(words[{at}], "{buffers[at]}")')
            for at in sorted(self._parameters):
                out(f'p{at} = reinterpret(words[{len(buffers) + at}], "{parameters[at]}")')
            out(*(f"{name} = words[{at}]" for at, name in enumerate(self._words.values(), first)))
            out("thread = cuda.threadIdx.x", "", self.text())
        return Source(out.text(), tuple((key, 1) for key in self._words))

"""The patterns of one call: its operands' own, and those that it derives from them on demand."""

import sys
from collections.abc import Callable
from typing import Any

from semigemm.errors import DeviceError
from semigemm.problem.sparse import Part, Pattern, Role, Sparse
from semigemm.runtime.forks import imported
from semigemm.runtime.libraries import library_of
from semigemm.runtime.options import Options
from semigemm.runtime.sparse.formats import Format, Stored, host_patterns
from semigemm.runtime.sparse.patterns import Compressed, Findings


def format_of(value: Any, name: str) -> Format | None:
    """The adapter for a sparse matrix, or None for anything else. It imports no library."""
    for package, adapter in (("scipy.sparse", "SciPy"), ("cupyx.scipy.sparse", "CuPy")):
        if package in sys.modules and sys.modules[package].issparse(value):
            return getattr(imported("semigemm.runtime.sparse.scipy"), adapter)(value, name)  # type: ignore[no-any-return]
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor) and "sparse" in str(value.layout):
        return imported("semigemm.runtime.sparse.torch").Torch(value, name)  # type: ignore[no-any-return]
    return None


class Untidy(Exception):
    """Says that a matrix is unsorted or has repeats after all, so the call must start over."""


class Structure:
    """With `may_defer`, a GPU's call takes each matrix to be tidy, and its kernels keep indices in bounds.

    The look at the matrix is then due, and can run beside those kernels. With `check` off, none is due for
    a matrix that its library vouches for. No pattern is derived from one that has not been looked at.
    """

    def __init__(self, options: Options, may_defer: bool = True) -> None:
        self._options, self._may_defer = options, may_defer
        self._formats: dict[Pattern, Format] = {}  # of the operands' patterns
        self._unchecked: dict[Pattern, Stored] = {}
        self._patterns: dict[Pattern, Compressed] = {}
        self.parts: dict[Part, Any] = {}  # that have been made so far
        self._given: set[Pattern] = set()  # whose arrays a result has, which may change them in place

    def add(self, matrix: Format) -> tuple[Sparse, Any]:
        """What the compiler is told of a matrix, and its values."""
        stored, findings = matrix.stored(), None
        on_cpu = self._options.device in (None, "cpu") and matrix.patterns is host_patterns()
        if on_cpu or not self._may_defer:
            matrix.check_findings(stored, findings := matrix.patterns.survey(stored.pattern))
            if not findings.is_sorted:
                stored = matrix.tidied(stored)
        pattern = Pattern(matrix.name, stored.pattern.shape, is_checked=findings is not None)
        self._formats[pattern], self._patterns[pattern] = matrix, stored.pattern
        if findings:
            self.parts[Part(Role.LONGEST, pattern)] = findings.longest
        else:
            self._unchecked[pattern] = stored
        return Sparse(pattern, stored.is_transposed), stored.values

    def start_looks(self) -> Callable[[], None]:
        """Starts the looks that are due. The result waits for them, and raises if one has found a fault."""
        started = [
            (pattern, self._formats[pattern].patterns.start_survey(stored.pattern))
            for pattern, stored in self._unchecked.items()
            if self._is_due(pattern)
        ]

        def finish() -> None:
            for pattern, findings in [(pattern, wait()) for pattern, wait in started]:
                self._judge(pattern, findings)

        return finish

    def part(self, part: Part) -> Any:
        """An array of the pattern's library, or a number."""
        if part not in self.parts:
            pattern, matrix = self._compressed(part.pattern), self.format(part.pattern)
            if part.role in (Role.STARTS, Role.COLUMNS):
                self.parts[part] = pattern.starts if part.role is Role.STARTS else pattern.columns
            elif part.role is Role.ROWS:
                self.parts[part] = matrix.patterns.rows(self._checked(part.pattern))
            elif part.role is Role.LONGEST:
                self._checked(part.pattern)  # which notes an operand's
                if part not in self.parts:
                    self.parts[part] = matrix.patterns.survey(pattern).longest
        found = self.parts[part]
        return found if isinstance(found, int) else self.format(part.pattern).adopted(found)

    def built(self, sparse: Sparse, values: Any) -> Any:
        """A matrix with these values, of the library of the operand that its pattern comes from."""
        pattern, is_taken = sparse.pattern, sparse.pattern in self._formats or sparse.pattern in self._given
        self._given.add(pattern)
        return self.format(pattern).built(self._checked(pattern), values, sparse.is_transposed, copy=is_taken)

    def format(self, pattern: Pattern) -> Format:
        """The adapter of the operand that the pattern comes from."""
        return self.format(pattern.sources[0]) if pattern.sources else self._formats[pattern]

    def _is_due(self, unchecked: Pattern) -> bool:
        return self._options.check or not self._unchecked[unchecked].is_vouched_for

    def _checked(self, pattern: Pattern) -> Compressed:
        if stored := self._unchecked.get(pattern):
            self._judge(pattern, self._formats[pattern].patterns.survey(stored.pattern))
        return self._compressed(pattern)

    def _judge(self, pattern: Pattern, findings: Findings) -> None:
        matrix = self._formats[pattern]
        matrix.check_findings(self._unchecked[pattern], findings)
        if not findings.is_sorted:
            if self._is_due(pattern):
                raise Untidy
            raise matrix.malformed("its indices are unsorted or repeated, and check=False relies on them")
        del self._unchecked[pattern]
        self.parts[Part(Role.LONGEST, pattern)] = findings.longest

    def _compressed(self, pattern: Pattern) -> Compressed:
        if pattern in self._patterns:
            return self._patterns[pattern]
        matrix, sources = self.format(pattern), [self._checked(source) for source in pattern.sources]
        if len(sources) == 1:
            self._patterns[pattern], self.parts[Part(Role.ORDER, pattern)] = matrix.patterns.transposed(
                *sources
            )
            return self._patterns[pattern]
        devices = [library_of(source.starts).view(source.starts, "")[0].device for source in sources]
        if devices[0] != devices[1]:
            raise DeviceError(f"the operands must be on one device, but some are on {' and '.join(devices)}")
        second = Compressed(sources[1].shape, *map(matrix.adopted, sources[1][1:]))
        self._patterns[pattern], *arrays = matrix.patterns.product(sources[0], second)
        for role, array in zip((Role.TERMS, Role.LEFT, Role.RIGHT), arrays, strict=True):
            self.parts[Part(role, pattern)] = array
        return self._patterns[pattern]

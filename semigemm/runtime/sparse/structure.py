"""The patterns of one call: its operands' own, and those that it derives from them on demand."""

import sys
from typing import Any

from semigemm.errors import DeviceError
from semigemm.problem.sparse import Part, Pattern, Role, Sparse
from semigemm.runtime.forks import imported
from semigemm.runtime.libraries import library_of
from semigemm.runtime.options import Options
from semigemm.runtime.sparse.formats import Format, Stored, host_patterns
from semigemm.runtime.sparse.patterns import Compressed


def format_of(value: Any, name: str) -> Format | None:
    """The adapter for a sparse matrix, or None for anything else. It imports no library."""
    for package, adapter in (("scipy.sparse", "SciPy"), ("cupyx.scipy.sparse", "CuPy")):
        if package in sys.modules and sys.modules[package].issparse(value):
            return getattr(imported("semigemm.runtime.sparse.scipy"), adapter)(value, name)  # type: ignore[no-any-return]
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor) and "sparse" in str(value.layout):
        return imported("semigemm.runtime.sparse.torch").Torch(value, name)  # type: ignore[no-any-return]
    return None


class Structure:
    """With `check` off, a matrix that its library vouches for is not looked at until a pattern is derived.

    That is for a GPU. On the CPU, the look costs less than keeping each column in bounds would.
    """

    def __init__(self, options: Options) -> None:
        self._options = options
        self._formats: dict[Pattern, Format] = {}  # of the operands' patterns
        self._unchecked: dict[Pattern, Stored] = {}
        self._patterns: dict[Pattern, Compressed] = {}
        self._parts: dict[Part, Any] = {}
        self._given: set[Pattern] = set()  # whose arrays a result has, which may change them in place

    def add(self, matrix: Format) -> tuple[Sparse, Any]:
        """What the compiler is told of a matrix, and its values. Raises if the matrix is malformed."""
        stored, findings = matrix.stored(), None
        on_cpu = self._options.device in (None, "cpu") and matrix.patterns is host_patterns()
        if self._options.check or on_cpu or not stored.is_vouched_for:
            matrix.check_findings(stored, findings := matrix.patterns.survey(stored.pattern))
            if not findings.is_sorted:
                stored = matrix.tidied(stored)
        is_checked = findings is not None
        pattern = Pattern(matrix.name, stored.pattern.shape, is_checked=is_checked)
        self._formats[pattern], self._patterns[pattern] = matrix, stored.pattern
        if findings:
            self._parts[Part(Role.LONGEST, pattern)] = findings.longest
        else:
            self._unchecked[pattern] = stored
        return Sparse(pattern, stored.is_transposed), stored.values

    def part(self, part: Part) -> Any:
        """An array of the pattern's library, or a number."""
        if part not in self._parts:
            pattern, matrix = self._compressed(part.pattern), self._format(part.pattern)
            if part.role in (Role.STARTS, Role.COLUMNS):
                self._parts[part] = pattern.starts if part.role is Role.STARTS else pattern.columns
            elif part.role is Role.ROWS:
                self._parts[part] = matrix.patterns.rows(self._checked(part.pattern))
            elif part.role is Role.LONGEST:
                self._parts[part] = matrix.patterns.survey(self._checked(part.pattern)).longest
        found = self._parts[part]
        return found if isinstance(found, int) else self._format(part.pattern).adopted(found)

    def built(self, sparse: Sparse, values: Any) -> Any:
        """A matrix with these values, of the library of the operand that its pattern comes from."""
        pattern, is_taken = sparse.pattern, sparse.pattern in self._formats or sparse.pattern in self._given
        self._given.add(pattern)
        return self._format(pattern).built(
            self._checked(pattern), values, sparse.is_transposed, copy=is_taken
        )

    def _format(self, pattern: Pattern) -> Format:
        return self._format(pattern.sources[0]) if pattern.sources else self._formats[pattern]

    def _checked(self, pattern: Pattern) -> Compressed:
        if stored := self._unchecked.pop(pattern, None):
            matrix = self._formats[pattern]
            matrix.check_findings(stored, findings := matrix.patterns.survey(stored.pattern))
            if not findings.is_sorted:
                raise matrix.malformed("its indices are unsorted or repeated, and check=False relies on them")
        return self._compressed(pattern)

    def _compressed(self, pattern: Pattern) -> Compressed:
        if pattern in self._patterns:
            return self._patterns[pattern]
        matrix, sources = self._format(pattern), [self._checked(source) for source in pattern.sources]
        if len(sources) == 1:
            self._patterns[pattern], self._parts[Part(Role.ORDER, pattern)] = matrix.patterns.transposed(
                *sources
            )
            return self._patterns[pattern]
        devices = [library_of(source.starts).view(source.starts, "")[0].device for source in sources]
        if devices[0] != devices[1]:
            raise DeviceError(f"the operands must be on one device, but some are on {' and '.join(devices)}")
        second = Compressed(sources[1].shape, *map(matrix.adopted, sources[1][1:]))
        self._patterns[pattern], *arrays = matrix.patterns.product(sources[0], second)
        for role, array in zip((Role.TERMS, Role.LEFT, Role.RIGHT), arrays, strict=True):
            self._parts[Part(role, pattern)] = array
        return self._patterns[pattern]

"""Breaks the generator on purpose, one way at a time, and checks that the tests notice.

    python -m tests.mutations

Each breakage is made in a temporary copy of the checkout. It counts as caught only if a test fails there that
passes here.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parent.parent
CPU = ["tests/test_conformance.py", "-k", "cpu and packed"]
TILED = ["tests/test_conformance.py", "-k", "simulator and tiled"]
EXACT = ["tests/problem/test_exact_calls.py", "-k", "test_call and simulator"]


class Breakage(NamedTuple):
    name: str
    file: str
    right: str
    wrong: str
    tests: list[str]


BREAKAGES = [
    Breakage(
        "drop the main loop's barrier",
        "cuda/kernels/tiled.py",
        'out("cuda.syncthreads()")',
        'out("pass")',
        TILED,
    ),
    Breakage(
        "do not wait for asynchronous copies",
        "cuda/kernels/mma.py",
        "wait_for_copies({self.schedule.stages - 2})",
        "wait_for_copies({self.schedule.stages})",
        ["tests/test_conformance.py", "-k", "simulator and mma"],
    ),
    Breakage("drop the last K tile", "cuda/kernels/tiled.py", "narrow(depth - whole)", "narrow(0)", TILED),
    Breakage(
        "drop a stride",
        "cuda/kernels/staging.py",
        "_next += BLOCK_K * {out.stride(form, 'K')}",
        "_next += BLOCK_K",
        TILED,
    ),
    Breakage(
        "drop a split of K",
        "cuda/kernels/split.py",
        "depth = Axis(splits,",
        "depth = Axis(splits - 1,",
        TILED,
    ),
    Breakage(
        "swap a tie's winner",
        "semiring/accumulator.py",
        "where(kept, first_at, second_at)",
        "where(all_of(map(apply, ['eq'] * len(merged), merged, second)), second_at, first_at)",
        ["tests/test_conformance.py", "-k", "split and arg"],
    ),
    Breakage(
        "rank two terms as one",
        "cuda/kernels/folds.py",
        "ranked and not can_search(step)",
        "ranked and False",
        ["tests/test_conformance.py", "-k", "test_form and simulator"],
    ),
    Breakage("drop the NaN check", "cpu/emit/packed.py", "if {quick.hazard}:", "if 0 > width:", CPU),
    Breakage(
        "pad K with 0",
        "cpu/emit/direct.py",
        'f"where(mask(live), {new}, {old})"',
        "new",
        ["tests/test_conformance.py", "-k", "cpu and depth"],
    ),
    Breakage(
        "store past the edge",
        "cpu/emit/phases.py",
        "prefix(width - j, STORE_LANES)",
        "prefix(width - j + 1, STORE_LANES)",
        CPU,
    ),
    Breakage(
        "trust exponentials that underflow",
        "planning/shifted.py",
        '"float32": 80',
        '"float32": 160',
        ["tests/planning/test_strategies.py", "-k", "shifted"],
    ),
    Breakage(
        "drop the last word of packed bits",
        "planning/bits.py",
        "whole + bool(rest)",
        "whole",
        ["tests/planning/test_strategies.py", "-k", "bits"],
    ),
    Breakage(
        "ignore an output that overlaps an input",
        "planning/output.py",
        "if not at_risk:",
        "if True:",
        ["tests/runtime/test_arrays.py", "-k", "read_before"],
    ),
    Breakage("bound a sum too tightly", "scalar/bounds.py", "a.high + b.high", "a.high", EXACT),
    Breakage(
        "store an infinity that a dtype lacks",
        "scalar/encoding.py",
        "integer.is_infinite(*lacking) if lacking else FALSE",
        "FALSE",
        EXACT,
    ),
    Breakage(
        "spread absence from a branch not taken",
        "problem/absence.py",
        "both(asked, where(condition, yes, no))",
        "both(asked, yes, no)",
        ["tests/problem/test_exact_cases.py", "-k", "simulator and where"],
    ),
]


def pytest(folder, *arguments):
    command = [sys.executable, "-B", "-m", "pytest", "-xv", "--tb=no", "-m", "not gpu", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def catcher(breakage):
    """The test that notices the breakage, or None."""
    with tempfile.TemporaryDirectory() as folder:
        for name in ("semigemm", "grammar", "tests"):
            shutil.copytree(ROOT / name, Path(folder, name), ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy(ROOT / "pyproject.toml", folder)
        path = Path(folder, "semigemm", breakage.file)
        source = path.read_text("utf-8")
        if breakage.right not in source:
            sys.exit(f"{breakage.file} no longer has {breakage.right!r}: update {breakage.name!r}")
        path.write_text(source.replace(breakage.right, breakage.wrong), "utf-8")
        broken = pytest(folder, *breakage.tests)

    started = re.findall(r"^(tests/\S+::.*?) (?:PASSED|FAILED|$)", broken.stdout, re.MULTILINE)
    failed = started and (broken.returncode == 1 or broken.returncode < 0)  # a failed test, or a crash
    return started[-1] if failed and pytest(ROOT, started[-1]).returncode == 0 else None


def main():
    missed = 0
    for breakage in BREAKAGES:
        test = catcher(breakage)
        missed += test is None
        print(f"{breakage.name:42}{test or 'NOT CAUGHT'}", flush=True)
    print(f"{len(BREAKAGES) - missed} of {len(BREAKAGES)} caught")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())

"""A progress bar that costs nothing until it is needed."""

import sys
import time
import warnings
from collections.abc import Generator, Iterable, Sequence
from contextlib import AbstractContextManager, closing
from typing import Any, TypeVar

from semigemm.runtime.forks import imported

T = TypeVar("T")
_PATIENCE = 2.0  # seconds


def with_progress(items: Sequence[T], progress: bool | None) -> AbstractContextManager[Iterable[T]]:
    """Iterates with a bar, on a terminal or in a notebook: from the start, or if None once it takes long."""
    return closing(_counted(items, progress))


def _counted(items: Sequence[T], progress: bool | None) -> Generator[T, None, None]:
    done, deadline = 0, time.monotonic() + _PATIENCE
    while done < len(items) and not progress and (progress is False or time.monotonic() < deadline):
        yield items[done]
        done += 1
    if done < len(items):
        with progress_bar(len(items), progress, "semigemm", done) as bar:
            for item in items[done:]:
                yield item
                bar.update()


def progress_bar(total: int, progress: bool | None, title: str, done: int = 0) -> Any:
    """A tqdm bar. If `progress` is None, it shows only where somebody can be watching."""
    with warnings.catch_warnings(action="ignore"):  # that a notebook with no widgets gets a bar of text
        tqdm = imported("tqdm.auto").tqdm

    watched = "ipykernel" in sys.modules or sys.stderr.isatty()
    hidden = not (watched if progress is None else progress)
    return tqdm(total=total, initial=done, desc=title, unit="step", leave=False, disable=hidden)

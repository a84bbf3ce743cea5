"""A progress bar that costs nothing until it is needed."""

import time
from collections.abc import Generator, Iterable, Sequence
from contextlib import AbstractContextManager, closing
from typing import TypeVar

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
        from tqdm.auto import tqdm

        hidden = False if progress else None  # None hides it where the output is a file
        with tqdm(
            total=len(items), initial=done, desc="semigemm", unit="step", leave=False, disable=hidden
        ) as bar:
            for item in items[done:]:
                yield item
                bar.update()

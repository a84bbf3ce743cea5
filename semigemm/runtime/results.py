"""The named tuple in which a program returns several results."""

import copyreg
from collections import namedtuple
from collections.abc import Sequence
from functools import lru_cache
from typing import Any


def named_results(names: Sequence[str], values: Sequence[Any]) -> Any:
    return _results_type(tuple(names))(*values)


@lru_cache(maxsize=256)
def _results_type(names: tuple[str, ...]) -> Any:
    results = namedtuple("Results", names, rename=True)  # type: ignore[misc]
    copyreg.pickle(
        results, lambda values: (named_results, (names, tuple(values)))
    )  # it has no importable name
    return results

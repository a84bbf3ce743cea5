"""Ways to force the forms of a backward pass that only large calls take."""

from dataclasses import replace

import pytest

from semigemm.passes.gradient.recurrent import backward
from semigemm.passes.gradient.recurrent.windows import cuts_of
from semigemm.runtime.gradients import WORTH_SHIFTING


@pytest.fixture
def plain(monkeypatch):
    """Every fold that has a plain form tries it first."""
    for kind in WORTH_SHIFTING:
        monkeypatch.setitem(WORTH_SHIFTING, kind, 1)


@pytest.fixture
def in_windows(monkeypatch):
    """Given a number, makes calls take three windows along that one of their cuts. Returns their options."""

    def force(number):
        def best_cut(recurrence, whole, room):
            cuts = (replace(cut, count=3) for cut in cuts_of(recurrence))
            possible = [cut for cut in cuts if cut.is_possible]
            return possible[number % len(possible)] if possible else None

        monkeypatch.setattr(backward, "best_cut", best_cut)
        monkeypatch.setattr(backward, "_SHARE", 0)
        return {"memory_limit": 2**30}

    return force

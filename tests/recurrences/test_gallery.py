"""Each recurrence of the gallery gives what the textbook's loops do."""

import random

import numpy as np
import pytest

from tests.devices import assert_same
from tests.recurrences.gallery import GALLERY
from tests.statements import strided


@pytest.mark.parametrize("name", GALLERY)
def test_the_gallery_matches_its_plain_loops(on, name):
    entry = GALLERY[name]
    for size in (1, 2, 13):
        operands = entry.operands(size)
        found = on.contract(entry.text, **operands, **entry.options)
        assert_same(found, entry.reference(**operands), tolerance=entry.tolerance)


@pytest.mark.full
@pytest.mark.parametrize("name", GALLERY)
def test_the_gallery_on_larger_views(on, name):
    entry, rng = GALLERY[name], random.Random(name)
    for size in (33, 70):
        operands = entry.operands(size, seed=size)
        views = {key: strided(x, rng) if isinstance(x, np.ndarray) else x for key, x in operands.items()}
        found = on.contract(entry.text, **views, **entry.options)
        assert_same(found, entry.reference(**operands), tolerance=entry.tolerance)

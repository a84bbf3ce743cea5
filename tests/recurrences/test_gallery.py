"""Each textbook recurrence against its plain loops."""

import pytest

from tests.devices import assert_same
from tests.recurrences.gallery import GALLERY


@pytest.mark.parametrize("name", GALLERY)
def test_the_gallery_matches_its_plain_loops(on, name):
    entry = GALLERY[name]
    operands = entry.operands(size=11)
    found = on.contract(entry.text, **operands, **entry.options)
    assert_same(found, entry.reference(**operands), tolerance=entry.tolerance)

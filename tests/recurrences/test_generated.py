"""Generated recurrences give what the model does."""

import pytest

from tests.devices import On, device_named, seeds
from tests.recurrences.checks import check_values
from tests.recurrences.generator import Generated


@pytest.mark.parametrize(("name", "seed"), seeds("cpu", 12, 600))
def test_values(name, seed):
    check_values(Generated(seed), On(device_named(name)))

"""Generated recurrences give what the model does, on their own data and on harsher data."""

import pytest

from tests.devices import On, device_named, seeds
from tests.recurrences.checks import check_arg, check_gradients, check_values
from tests.recurrences.generator import Generated
from tests.recurrences.harsh import harsher


def check_all(check, case, name):
    for each in (case, *harsher(case)):
        check(each, On(device_named(name)))


@pytest.mark.parametrize(("name", "seed"), seeds("cpu", 10, 600))
def test_values(name, seed):
    check_all(check_values, Generated(seed), name)


@pytest.mark.parametrize(("name", "seed"), seeds("cpu", 2, 100))
def test_gradients(name, seed):
    check_all(check_gradients, Generated(2000 + seed, smooth=True), name)


@pytest.mark.parametrize(("name", "seed"), seeds("cpu", 2, 100))
def test_derivations(name, seed):
    check_all(check_arg, Generated(5000 + seed, smooth=True, semirings=["max_plus", "min_plus"]), name)

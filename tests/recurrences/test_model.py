"""The model that generated recurrences are compared with agrees with the textbook's loops."""

import numpy as np
import pytest

from tests import algebras
from tests.devices import assert_same
from tests.recurrences.gallery import GALLERY
from tests.recurrences.model.tables import Cycle, Tables


@pytest.mark.parametrize("size", [1, 2, 5])
@pytest.mark.parametrize("name", GALLERY)
def test_the_model_gives_what_the_textbook_does(name, size):
    entry = GALLERY[name]
    operands = entry.operands(size)
    tables = Tables(entry.text, operands, entry.semiring)
    found = algebras.arrays(entry.semiring or "plus_times", tables.array(tables.results[0]), "float64")
    assert_same(found, entry.reference(**operands), tolerance=entry.tolerance)


def test_the_model_traces_slopes_and_derivations():
    entry = GALLERY["dtw"]
    operands = {"x": np.array([0.0, 5.0]), "y": np.array([1.0, 2.0, 4.0])}
    cost = Tables(entry.text, operands, entry.semiring, trace=True).cells["cost", ()]
    assert sorted(cell for _, cell in cost.cells) == [(0, 0), (1, 1), (1, 2), (2, 3)]
    assert [cost.slopes["x", (i,)] for i in range(2)] == [-2, 1]


def test_the_model_finds_a_cycle():
    with pytest.raises(Cycle):
        Tables("f[i] := f[mod(i+1)] + x[i]", {"x": np.ones(3)})
